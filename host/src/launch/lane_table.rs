//! Which job is on each lane of a group, and what each warp needs next.
//!
//! Each warp has a few masks, with a bit for each of its lanes. They are brought up to date whenever a
//! task is visited, so that a launch can be planned from them without looking at any task.

use super::{Phase, ServicePool};
use crate::service::{DirtyExtent, Task};

/// A lane's number in its group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct LaneId(pub(super) u32);

/// The masks are over the warp's lanes.
#[derive(Clone, Copy, Default)]
pub(super) struct Warp {
    /// Those with a job.
    pub occupied: u64,
    /// Those that need a command.
    pub pending: u64,
    /// Those that execute in the next launch, unless they are pending and get no command.
    pub running: u64,
    /// Those whose jobs wait for something other than the device.
    pub resting: u64,
    /// Those that get a command in the launch that is planned or under way, and all that take part in it.
    pub commanded: u64,
    pub launched: u64,
    /// Those of them that stand for others in the profile.
    pub sampled: u64,
    /// Those that have reported, until they are serviced.
    pub reported: u64,
    /// Its slice in that launch, or 0 if it is not in it.
    pub slice: u32,
    /// The most work that one of its lanes did in it, transfers included.
    pub longest_work: u32,
    /// The most work that one of its jobs would like next.
    pub wanted_work: u32,
    /// How many jobs it last started with.
    pub filled: u32,
}

impl Warp {
    pub fn has_work(&self) -> bool {
        self.pending | self.running != 0
    }

    fn note(&mut self, bit: u64, status: Status) {
        let masks = [&mut self.occupied, &mut self.pending, &mut self.running, &mut self.resting];
        for (mask, is_set) in masks.into_iter().zip(status.bits) {
            *mask = if is_set { *mask | bit } else { *mask & !bit };
        }
        self.wanted_work = self.wanted_work.max(status.wanted_work);
    }
}

/// One lane's part in its [`Warp`].
#[derive(Clone, Copy, Default)]
struct Status {
    /// Occupied, pending, running and resting.
    bits: [bool; 4],
    wanted_work: u32,
}

impl Status {
    fn of(task: Option<&Task>) -> Self {
        let Some(task) = task else { return Self::default() };
        let is_running = task.on_lane.is_running && task.is_calling();
        Self {
            bits: [true, task.has_work() && !task.keeps_running(), is_running, task.is_resting()],
            wanted_work: if task.has_work() { task.hints.work } else { 0 },
        }
    }
}

/// What the host keeps for one lane.
#[derive(Default)]
pub(super) struct Slot {
    pub id: LaneId,
    pub task: Option<Box<Task>>,
    pub dirty: DirtyExtent,
    /// The place of its report in the list, if its warp says that it has reported.
    pub report: u32,
}

/// A lane that a phase works on.
pub(super) struct Visit<'a> {
    pub slot: &'a mut Slot,
    /// Its warp's.
    pub slice: u32,
    id: LaneId,
    status: Status,
}

/// Which lanes to visit.
#[derive(Clone, Copy)]
pub(crate) enum Lanes {
    Occupied,
    Resting,
    Commanded,
    Reported,
}

impl Lanes {
    fn of(self, warp: &Warp) -> u64 {
        warp.occupied
            & match self {
                Self::Occupied => u64::MAX,
                Self::Resting => warp.resting,
                Self::Commanded => warp.commanded,
                Self::Reported => warp.reported,
            }
    }
}

pub(super) struct LaneTable {
    /// Lanes in a warp, which is a power of two and 64 at most.
    pub width: usize,
    pub slots: Vec<Slot>,
    pub warps: Vec<Warp>,
    /// How many lanes have a job.
    residents: usize,
}

/// The numbers of the bits that are set.
pub(super) fn lanes_in(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

impl LaneTable {
    pub fn new(lanes: usize, width: usize) -> Self {
        let mut table = Self { width, slots: Vec::new(), warps: Vec::new(), residents: 0 };
        table.resize(lanes);
        table
    }

    /// No lane that goes may have a job.
    pub fn resize(&mut self, lanes: usize) {
        self.slots.truncate(lanes);
        let added = self.slots.len() as u32..lanes as u32;
        self.slots.extend(added.map(|id| Slot { id: LaneId(id), ..Slot::default() }));
        self.warps.resize(lanes.div_ceil(self.width), Warp::default());
    }

    pub fn residents(&self) -> usize {
        self.residents
    }

    /// The number of a lane's warp, and its bit in that warp's masks.
    pub fn locate(&self, lane: LaneId) -> (usize, u64) {
        locate(lane, self.width)
    }

    /// How many of the first `open_lanes` can take a job. The jobs of a warp start together, so a warp
    /// takes jobs only when all its lanes are free.
    pub fn vacant_lanes(&self, open_lanes: usize) -> usize {
        let warps = self.warps.iter().zip((0..open_lanes).step_by(self.width));
        warps
            .filter(|(warp, _)| warp.occupied == 0)
            .map(|(_, first)| self.width.min(open_lanes - first))
            .sum()
    }

    /// The next of those, given the last that was filled in this round.
    pub fn vacancy(&self, last: Option<LaneId>, open_lanes: usize) -> Option<LaneId> {
        let mut next = last.map_or(0, |lane| lane.0 as usize + 1);
        while next < open_lanes
            && next & (self.width - 1) == 0
            && self.warps[self.locate(LaneId(next as u32)).0].occupied != 0
        {
            next += self.width;
        }
        (next < open_lanes).then_some(LaneId(next as u32))
    }

    /// It does not look at the task, which another thread has made and is in no cache of this one.
    pub fn assign(&mut self, lane: LaneId, task: Box<Task>) {
        let (number, bit) = self.locate(lane);
        let warp = &mut self.warps[number];
        warp.note(bit, Status { bits: [true, true, false, false], wanted_work: 0 });
        warp.filled = bit.trailing_zeros() + 1;
        self.slots[lane.0 as usize].task = Some(task);
        self.residents += 1;
    }

    /// Gives `work` these lanes in rising order, in parts, on as many threads as pays. It may take their tasks.
    pub fn update<R: Send>(
        &mut self,
        lanes: Lanes,
        (pool, phase): (&ServicePool, &mut Phase),
        work: impl Fn(&mut [Visit]) -> R + Sync,
    ) -> Vec<R> {
        self.visit(lanes, |visits| {
            pool.map_parts(phase, visits, |part| {
                let result = work(part);
                part.iter_mut().for_each(|visit| visit.status = Status::of(visit.slot.task.as_deref()));
                result
            })
        })
    }

    /// The same on the caller's thread, a lane at a time.
    pub fn for_each(&mut self, lanes: Lanes, mut work: impl FnMut(LaneId, &mut Option<Box<Task>>)) {
        self.visit(lanes, |visits| {
            for visit in visits {
                work(visit.id, &mut visit.slot.task);
                visit.status = Status::of(visit.slot.task.as_deref());
            }
        });
    }

    /// `work` must fill in each visit's status.
    fn visit<R>(&mut self, lanes: Lanes, work: impl FnOnce(&mut [Visit]) -> R) -> R {
        let count = self.warps.iter().map(|warp| lanes.of(warp).count_ones() as usize).sum();
        let mut visits = Vec::with_capacity(count);
        let warps = self.warps.iter().zip(self.slots.chunks_mut(self.width));
        for (warp, slots) in warps.filter(|(warp, _)| lanes.of(warp) != 0) {
            let (mask, slice) = (lanes.of(warp), warp.slice);
            let chosen = slots.iter_mut().zip(0..).filter(|(_, lane)| mask >> lane & 1 != 0);
            visits.extend(chosen.map(|(slot, _)| Visit {
                id: slot.id,
                slot,
                slice,
                status: Status::default(),
            }));
        }
        let result = work(&mut visits);
        for Visit { id, status, .. } in visits {
            let (number, bit) = locate(id, self.width);
            self.warps[number].note(bit, status);
            self.residents -= usize::from(!status.bits[0]);
        }
        result
    }
}

fn locate(lane: LaneId, width: usize) -> (usize, u64) {
    (lane.0 as usize >> width.trailing_zeros(), 1 << (lane.0 as usize & (width - 1)))
}

impl LaneId {
    /// The number of the first lane of its warp.
    pub fn first_of_warp(self, width: u32) -> u32 {
        self.0 / width * width
    }
}
