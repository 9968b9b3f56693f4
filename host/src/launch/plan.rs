//! Chooses the warps of the next launch and writes their entries. It reads only the warps' masks.

use super::lane_table::{LaneTable, lanes_in};
use crate::policy::{MailboxLimits, Pace};
use gpuwasm_cl::abi::{Command, WarpEntry, sample_period};

/// Takes turns among warps, when one launch has no time or room for all of them.
#[derive(Default)]
pub(super) struct Planner {
    /// The warp that goes first in the next launch.
    next_warp: usize,
}

/// How many warps a launch has, and how many of their lanes get a command.
pub(super) struct Selection {
    pub warps: usize,
    pub commands: usize,
}

impl Planner {
    /// Sets each warp's `slice` and `commanded`. `None` if no lane has anything to do.
    pub fn select(
        &mut self,
        table: &mut LaneTable,
        pace: &Pace,
        limits: &MailboxLimits,
    ) -> Option<Selection> {
        let busy = table.warps.iter().filter(|warp| warp.has_work()).count();
        let (mut selection, mut work_left) = (Selection { warps: 0, commands: 0 }, pace.launch_work());
        let (first, mut first_left_out) = (self.next_warp.min(table.warps.len()), None);
        for number in (first..table.warps.len()).chain(0..first) {
            let warp = &mut table.warps[number];
            (warp.slice, warp.commanded, warp.launched, warp.longest_work) = (0, 0, 0, 0);
            if !warp.has_work() {
                continue;
            }
            let (has_time, has_room) = (work_left > 0.0, selection.commands < limits.max_commands());
            if !has_time || !has_room && warp.pending != 0 {
                first_left_out.get_or_insert(number);
            }
            // A warp's jobs start together, so it gets all its commands or none.
            let commanded = if has_room { warp.pending } else { 0 };
            let keep_running = warp.running & !warp.pending;
            if has_time && (commanded | keep_running) != 0 {
                warp.slice = pace.slice(std::mem::take(&mut warp.wanted_work), busy, fastrand::f64);
                warp.commanded = commanded;
                work_left -= f64::from(warp.slice);
                selection.warps += 1;
                selection.commands += commanded.count_ones() as usize;
            }
        }
        self.next_warp = first_left_out.unwrap_or(self.next_warp);
        (busy > 0).then_some(selection)
    }
}

/// The entries of the selected warps, once their commands are packed. `commands` in each counts bytes from
/// the first command. If `all_report` is not set, one lane of every `sample_stride`th warp is a sample.
pub(super) fn entries(table: &mut LaneTable, all_report: bool, sample_stride: usize) -> Vec<WarpEntry> {
    let (width, mut commands, mut entries) = (table.width, 0, Vec::new());
    let sampled_turn = fastrand::usize(..sample_stride);
    for (number, warp) in table.warps.iter_mut().enumerate().filter(|(_, warp)| warp.slice > 0) {
        // The host has changed a pending lane's task, so the lane must not run on before its command.
        let running = warp.running & (warp.commanded | !warp.pending);
        warp.launched = running | warp.commanded;
        warp.sampled = match all_report {
            true => warp.launched,
            false if entries.len() % sample_stride == sampled_turn => {
                let chosen = fastrand::u32(..warp.launched.count_ones());
                lanes_in(warp.launched).nth(chosen as usize).map_or(0, |lane| 1 << lane)
            }
            false => 0,
        };
        entries.push(WarpEntry {
            first_lane: (number * width) as u32,
            slice: warp.slice,
            sample_phase: if warp.sampled != 0 {
                fastrand::u32(..sample_period(warp.slice))
            } else {
                u32::MAX
            },
            running,
            commanded: warp.commanded,
            reporting: warp.sampled,
            counts_as_wait: 1,
            commands,
            padding: 0,
        });
        commands += warp.commanded.count_ones() * size_of::<Command>() as u32;
    }
    entries
}
