//! Ends calls on instances from another thread.

use crate::sync::lock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;

/// A switch for [`crate::Batch::canceller`]. While it is set, calls end as [`crate::Status::Cancelled`] at the
/// end of their launch. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Canceller(Arc<(AtomicBool, Mutex<Option<Waker>>)>);

impl Canceller {
    /// Sets it, or clears it for the next call.
    pub fn set(&self, cancels: bool) {
        self.0.0.store(cancels, Ordering::SeqCst);
        if let Some(waker) = lock(&self.0.1).as_ref().filter(|_| cancels) {
            waker.wake_by_ref();
        }
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.0.load(Ordering::SeqCst)
    }

    /// `waker` is woken whenever it is set.
    pub(crate) fn watch(&self, waker: &Waker) {
        *lock(&self.0.1) = Some(waker.clone());
    }
}
