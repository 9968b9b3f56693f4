//! Hands plans to the library without making it wait. A source that can block is read on a thread,
//! so that finished jobs are printed while it does.

use super::{Plan, Plans};
use crate::cli::lock;
use crate::cli::source::Stdin;
use anyhow::Result;
use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Poll, Waker};

/// About how much the thread reads ahead.
const MAX_QUEUED_BYTES: usize = 1 << 20;

/// `None` is the end, and nothing follows an error.
type Item = Option<Result<Plan>>;

pub enum Feed {
    Direct(Plans),
    /// With what was last taken from the queue. It is taken whole, so the two threads rarely meet.
    Threaded(Arc<Channel>, VecDeque<Item>),
}

#[derive(Default)]
pub struct Channel {
    queue: Mutex<Queue>,
    emptied: Condvar,
}

#[derive(Default)]
struct Queue {
    items: VecDeque<Item>,
    bytes: usize,
    waiting: Option<Waker>,
}

impl Feed {
    pub fn new(mut plans: Plans, may_block: bool) -> Self {
        if !may_block {
            return Self::Direct(plans);
        }
        let channel = Arc::new(Channel::default());
        let sender = channel.clone();
        std::thread::spawn(move || while sender.send(plans.next()) {});
        Self::Threaded(channel, VecDeque::new())
    }

    pub fn poll(&mut self, waker: &Waker) -> Poll<Item> {
        match self {
            Self::Direct(plans) => Poll::Ready(plans.next()),
            Self::Threaded(channel, taken) => {
                if taken.is_empty() {
                    channel.receive(taken, waker);
                }
                taken.pop_front().map_or(Poll::Pending, Poll::Ready)
            }
        }
    }
}

impl Channel {
    /// Says whether more may follow.
    fn send(&self, item: Item) -> bool {
        let is_full = |queue: &mut Queue| queue.bytes >= MAX_QUEUED_BYTES;
        let mut queue =
            self.emptied.wait_while(lock(&self.queue), is_full).unwrap_or_else(PoisonError::into_inner);
        let bytes = if let Some(Ok(plan)) = &item { Some(weight(plan)) } else { None };
        queue.bytes += bytes.unwrap_or(0);
        queue.items.push_back(item);
        let waiting = queue.waiting.take();
        drop(queue);
        waiting.inspect(Waker::wake_by_ref);
        bytes.is_some()
    }

    fn receive(&self, taken: &mut VecDeque<Item>, waker: &Waker) {
        let mut queue = lock(&self.queue);
        std::mem::swap(&mut queue.items, taken);
        queue.waiting = taken.is_empty().then(|| waker.clone());
        if std::mem::take(&mut queue.bytes) >= MAX_QUEUED_BYTES {
            self.emptied.notify_one();
        }
    }
}

fn weight(plan: &Plan) -> usize {
    let stdin = if let Stdin::Bytes(bytes) = &plan.input.stdin { bytes.len() } else { 0 };
    size_of::<Plan>() + stdin + plan.input.args.iter().map(String::len).sum::<usize>()
}
