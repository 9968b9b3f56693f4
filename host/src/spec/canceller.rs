//! Ends calls on instances from another thread.

use crate::sync::lock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;

/// A switch for [`crate::Batch::canceller`]. While it is set, calls end as [`crate::Status::Cancelled`] at the
/// end of their launch. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Canceller(Arc<(AtomicBool, Mutex<Vec<Weak<Waker>>>)>);

impl Canceller {
    /// Sets it, or clears it for the next call.
    pub fn set(&self, cancels: bool) {
        self.0.0.store(cancels, Ordering::SeqCst);
        if cancels {
            lock(&self.0.1).iter().filter_map(Weak::upgrade).for_each(|waker| waker.wake_by_ref());
        }
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.0.load(Ordering::SeqCst)
    }

    /// `waker` is woken whenever it is set, for as long as the caller keeps the result.
    pub(crate) fn watch(&self, waker: Waker) -> Arc<Waker> {
        let (mut wakers, waker) = (lock(&self.0.1), Arc::new(waker));
        wakers.retain(|waker| waker.strong_count() > 0);
        wakers.push(Arc::downgrade(&waker));
        waker
    }
}
