//! Carries what a pass knows forward through a function's blocks, one instruction after another.

use crate::ir::{Function, Kind, Label};
use std::collections::HashMap;

/// What is known at one point.
pub(super) trait Meet: Clone {
    /// Keeps what holds on another path too. The two join at the `End` that has this position.
    fn meet(&mut self, other: &Self, end: usize);
}

pub(super) struct Paths<'a, T> {
    function: &'a Function,
    /// `None` where no lane comes.
    pub current: Option<T>,
    /// What holds on all the jumps so far to the end of each block.
    jumps: HashMap<Label, T>,
}

impl<'a, T: Meet> Paths<'a, T> {
    pub fn new(function: &'a Function, start: T) -> Self {
        Self { function, current: Some(start), jumps: HashMap::new() }
    }

    /// Whether a jump passes over this point.
    pub fn has_open_jumps(&self) -> bool {
        !self.jumps.is_empty()
    }

    /// Ahead of an instruction: takes in the jumps that land there, and says whether there were any.
    pub fn arrive(&mut self, position: usize) -> bool {
        let Kind::End(label) = self.function.body[position].kind else { return false };
        let Some(mut joined) = self.jumps.remove(&label) else { return false };
        if let Some(current) = &self.current {
            joined.meet(current, position);
        }
        self.current = Some(joined);
        true
    }

    /// After an instruction: notes its jumps to the blocks that end ahead of position `limit`.
    pub fn leave(&mut self, position: usize, limit: usize) {
        let Some(current) = &self.current else { return };
        let kind = &self.function.body[position].kind;
        for label in kind.distinct_targets() {
            let end = self.function.labels[label.index()].position;
            if (position..limit).contains(&end) {
                self.jumps
                    .entry(label)
                    .and_modify(|joined| joined.meet(current, end))
                    .or_insert_with(|| current.clone());
            }
        }
        self.current.take_if(|_| !kind.falls_through());
    }
}
