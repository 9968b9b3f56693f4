//! Rations the process's descriptors, since there may be far more jobs in flight than those.
//!
//! Jobs open files freely until they hold half of the process's limit. Then they are parked until
//! some are closed, all but one: the *favoured* job may use the other half until it ends. So jobs
//! that each hold some descriptors and need more cannot all wait for one another.

use crate::sync::{lock, ticket};
use rustix::process::{Resource, getrlimit};
use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};
use std::task::Waker;

static BUDGET: LazyLock<Mutex<Budget>> = LazyLock::new(|| {
    let common = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2;
    Mutex::new(Budget { common, held: 0, favoured: None, waiting: BTreeMap::new() })
});

struct Budget {
    common: u64,
    held: u64,
    favoured: Option<u64>,
    /// By ticket, so the oldest job goes first.
    waiting: BTreeMap<u64, Waker>,
}

impl Budget {
    /// Wakes one job, which passes the turn on when it has had it or has ended.
    fn offer(&self) {
        let room = self.held < self.common || self.favoured.is_none();
        self.waiting.values().take(room.into()).for_each(Waker::wake_by_ref);
    }
}

/// Stands for one descriptor while it is open.
pub(super) struct Held(());

impl Held {
    pub fn new() -> Self {
        lock(&BUDGET).held += 1;
        Self(())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut budget = lock(&BUDGET);
        budget.held -= 1;
        budget.offer();
    }
}

/// One job's standing.
pub(super) struct Account {
    /// Taken when the job first asks.
    ticket: Option<u64>,
    /// A warm instance does not end, nor does a job at a barrier, so it could wait for its like for ever.
    may_wait: bool,
}

impl Account {
    pub fn new(may_wait: bool) -> Self {
        Self { ticket: None, may_wait }
    }

    /// Whether the job may open a file now. If not, `waker` is woken when it should ask again.
    pub fn admit(&mut self, waker: &Waker) -> bool {
        if !self.may_wait {
            return true;
        }
        let ticket = *self.ticket.get_or_insert_with(ticket);
        let mut budget = lock(&BUDGET);
        let admitted = budget.held < budget.common || *budget.favoured.get_or_insert(ticket) == ticket;
        if !admitted {
            budget.waiting.insert(ticket, waker.clone());
        } else if budget.waiting.remove(&ticket).is_some() {
            budget.offer();
        }
        admitted
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let mut budget = lock(&BUDGET);
        budget.waiting.remove(&ticket);
        budget.favoured.take_if(|favoured| *favoured == ticket);
        budget.offer();
    }
}
