//! Which lanes of a warp run next.
//!
//! A branch can split the active lanes into groups, which run one after another. They join again
//! only where the code says so: `BSSY` notes the active lanes in a convergence barrier, and at
//! `BSYNC` each waits for the others. Lanes that merely reach the same instruction stay apart.

use super::{Lanes, Mask, contains, first_lane, lanes_of};
use crate::settings::{Order, SETTINGS};
use fastrand::Rng;

/// Whom a lane waits for.
#[derive(Clone, Copy, Debug)]
pub enum Wait {
    Barrier(usize),
    Lanes(Mask),
}

pub struct Divergence {
    /// The lanes that have not exited. Each is active, ready or waiting.
    pub alive: Mask,
    pub active: Mask,
    /// The active lanes' next instruction.
    pc: usize,
    /// That of each other lane.
    pcs: Lanes<usize>,
    /// Groups that could run. The last runs next.
    ready: Vec<Mask>,
    waiting: Mask,
    waits: Lanes<Wait>,
    /// The members of each convergence barrier, as each lane has noted them.
    pub barriers: [Lanes<Mask>; 16],
    random: Rng,
}

impl Divergence {
    pub fn new() -> Self {
        Self {
            alive: !0,
            active: !0,
            pc: 0,
            pcs: [0; _],
            ready: Vec::new(),
            waiting: 0,
            waits: [Wait::Lanes(0); _],
            barriers: [[0; _]; _],
            random: Rng::with_seed(1),
        }
    }

    /// The next instruction and the lanes that are active for it, or `None` once all have exited.
    #[inline]
    pub fn fetch(&mut self) -> Option<(usize, Mask)> {
        if self.active == 0 {
            if self.alive == 0 {
                return None;
            }
            let group = self.ready.pop();
            self.active =
                group.unwrap_or_else(|| panic!("a deadlock, at {:x?} for {:x?}", self.pcs, self.waits));
            self.pc = self.pcs[first_lane(self.active)];
        }
        self.pc += 1;
        Some((self.pc - 1, self.active))
    }

    /// Sends each of `taking` to its target. The other active lanes go on.
    #[inline]
    pub fn jump(&mut self, taking: Mask, target: impl Fn(usize) -> usize) {
        if taking == 0 {
            return;
        }
        let first = target(first_lane(taking));
        if taking == self.active && lanes_of(taking).all(|lane| target(lane) == first) {
            self.pc = first;
            return;
        }
        for lane in lanes_of(self.active) {
            self.pcs[lane] = if contains(taking, lane) { target(lane) } else { self.pc };
        }
        let lanes = std::mem::take(&mut self.active);
        self.make_ready(lanes);
    }

    pub fn exit(&mut self, lanes: Mask) {
        self.alive &= !lanes;
        self.active &= !lanes;
        self.release();
    }

    /// Has some of the active lanes wait, unless all that they would wait for are among them.
    #[inline]
    pub fn wait(&mut self, lanes: Mask, wait: impl Fn(usize) -> Wait) {
        if lanes == self.alive || lanes_of(lanes).all(|lane| self.awaited(lane, wait(lane)) & !lanes == 0) {
            return;
        }
        for lane in lanes_of(lanes) {
            (self.pcs[lane], self.waits[lane]) = (self.pc, wait(lane));
        }
        self.waiting |= lanes;
        self.active &= !lanes;
        self.release();
    }

    /// Takes lanes out of a barrier, so that its other members no longer wait for them.
    pub fn leave_barrier(&mut self, number: usize, lanes: Mask) {
        let barrier = &mut self.barriers[number];
        for member in lanes_of(lanes_of(lanes).fold(0, |members, lane| members | barrier[lane])) {
            barrier[member] &= !lanes;
        }
        self.release();
    }

    fn awaited(&self, lane: usize, wait: Wait) -> Mask {
        let members = match wait {
            Wait::Barrier(number) => self.barriers[number][lane],
            Wait::Lanes(mask) => mask,
        };
        (members | 1 << lane) & self.alive
    }

    /// Lets each group go on whose members all wait at one instruction.
    fn release(&mut self) {
        for lane in lanes_of(self.waiting) {
            let group = self.awaited(lane, self.waits[lane]);
            if group & !self.waiting == 0 && lanes_of(group).all(|other| self.pcs[other] == self.pcs[lane]) {
                self.waiting &= !group;
                self.make_ready(group);
            }
        }
    }

    /// Groups these lanes by their next instruction.
    fn make_ready(&mut self, mut lanes: Mask) {
        let earlier = self.ready.len();
        while lanes != 0 {
            let pc = self.pcs[first_lane(lanes)];
            let group =
                lanes_of(lanes).filter(|&lane| self.pcs[lane] == pc).fold(0, |group, lane| group | 1 << lane);
            self.ready.push(group);
            lanes &= !group;
        }
        self.ready[earlier..].sort_by_key(|&group| self.pcs[first_lane(group)]);
        match SETTINGS.order {
            Order::HighestAddress => {}
            Order::LowestAddress => self.ready[earlier..].reverse(),
            Order::Random => self.random.shuffle(&mut self.ready),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ODD: Mask = 0xaaaa_aaaa;

    /// The odd lanes jump from instruction 0 to 5, and all are members of barrier 0.
    fn split() -> Divergence {
        let mut warp = Divergence::new();
        warp.barriers[0] = [!0; _];
        warp.fetch();
        warp.jump(ODD, |_| 5);
        assert_eq!(warp.fetch(), Some((1, !ODD)));
        warp
    }

    #[test]
    fn lanes_join_at_a_barrier_and_not_before() {
        let mut warp = split();
        warp.jump(!ODD, |_| 5);
        for lanes in [!ODD, ODD] {
            assert_eq!(warp.fetch(), Some((5, lanes)));
            warp.wait(lanes, |_| Wait::Barrier(0));
        }
        assert_eq!(warp.fetch(), Some((6, !0)));
    }

    #[test]
    fn nobody_waits_for_lanes_that_have_exited() {
        let mut warp = split();
        warp.wait(!ODD, |_| Wait::Barrier(0));
        assert_eq!(warp.fetch(), Some((5, ODD)));
        warp.exit(ODD);
        assert_eq!(warp.fetch(), Some((2, !ODD)));
    }

    #[test]
    #[should_panic(expected = "a deadlock")]
    fn waiting_in_two_places_is_a_deadlock() {
        let mut warp = split();
        warp.wait(!ODD, |_| Wait::Barrier(0));
        warp.fetch();
        warp.wait(ODD, |_| Wait::Barrier(0));
        warp.fetch();
    }
}
