//! What the scheduler sleeps on.

use super::GroupId;
use crossbeam_channel::{Receiver, Sender};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::time::Instant;

pub(super) enum Event {
    /// This group's launch ended at this time.
    Completed(GroupId, Instant),
    /// A [`Notifier`] has been woken.
    Notified,
}

#[derive(Clone)]
pub(super) struct Events {
    pub sender: Sender<Event>,
    receiver: Receiver<Event>,
    /// Woken when the source of jobs may have another, and when a parked job may go on.
    pub source: Notifier,
    pub parked: Notifier,
}

impl Events {
    pub fn new() -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Self { source: Notifier::new(&sender), parked: Notifier::new(&sender), sender, receiver }
    }

    pub fn is_empty(&self) -> bool {
        self.receiver.is_empty()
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

/// However often its waker is woken, it makes one event until the notification is taken.
#[derive(Clone)]
pub(super) struct Notifier {
    flag: Arc<Flag>,
    pub waker: Waker,
}

struct Flag {
    is_set: AtomicBool,
    events: Sender<Event>,
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        if !self.is_set.swap(true, Ordering::SeqCst) {
            _ = self.events.send(Event::Notified);
        }
    }
}

impl Notifier {
    fn new(events: &Sender<Event>) -> Self {
        let flag = Arc::new(Flag { is_set: AtomicBool::new(false), events: events.clone() });
        Self { waker: flag.clone().into(), flag }
    }

    /// Whether it has been woken since this was last called.
    pub fn take_notification(&self) -> bool {
        self.flag.is_set.swap(false, Ordering::SeqCst)
    }
}
