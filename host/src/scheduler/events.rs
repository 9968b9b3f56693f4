//! What the scheduler sleeps on.

use crossbeam_channel::{Receiver, Sender};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::time::Instant;

pub(super) enum Event {
    /// The launch of the group with this number ended at this time.
    Completed(usize, Instant),
    /// A [`Bell`] has rung.
    Rung,
}

pub(super) struct Events {
    pub sender: Sender<Event>,
    receiver: Receiver<Event>,
    /// Rung when the source of jobs may have another, and when a parked job may go on.
    pub source: Bell,
    pub parked: Bell,
}

impl Events {
    pub fn new() -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Self { source: Bell::new(&sender), parked: Bell::new(&sender), sender, receiver }
    }

    pub fn poll(&self) -> Option<Event> {
        self.receiver.try_recv().ok()
    }

    pub fn wait(&self, deadline: Option<Instant>) -> Option<Event> {
        match deadline {
            Some(deadline) => self.receiver.recv_deadline(deadline).ok(),
            None => self.receiver.recv().ok(),
        }
    }
}

/// However often it is rung, it makes one event until it is answered.
pub(super) struct Bell {
    ringer: Arc<Ringer>,
    pub waker: Waker,
}

struct Ringer {
    rung: AtomicBool,
    events: Sender<Event>,
}

impl Wake for Ringer {
    fn wake(self: Arc<Self>) {
        if !self.rung.swap(true, Ordering::SeqCst) {
            _ = self.events.send(Event::Rung);
        }
    }
}

impl Bell {
    fn new(events: &Sender<Event>) -> Self {
        let ringer = Arc::new(Ringer { rung: AtomicBool::new(false), events: events.clone() });
        Self { waker: ringer.clone().into(), ringer }
    }

    /// Whether it has rung since this was last called.
    pub fn answer(&self) -> bool {
        self.ringer.rung.swap(false, Ordering::SeqCst)
    }
}
