//! Estimates the cycles that a warp would take alone, if every load hit the first cache.
//!
//! The host sizes slices by how long launches take, so it needs some clock. This one is no measure of a GPU's speed.

use crate::code::Instruction;
use crate::code::Opcode::*;

const LOAD_CYCLES: u64 = 33;
/// Of any other instruction that holds a scoreboard.
const RESULT_CYCLES: u64 = 20;
const READ_CYCLES: u64 = 10;
const JUMP_CYCLES: u64 = 8;

#[derive(Default)]
pub struct Clock {
    pub now: u64,
    /// When each scoreboard is free again. Number 7 stands for none, and is never waited for.
    scoreboards: [u64; 8],
}

impl Clock {
    /// Gives the cycles that the instruction takes, its wait for earlier ones included.
    #[inline]
    pub fn issue(&mut self, instruction: &Instruction, is_executed: bool) -> u64 {
        let (before, schedule) = (self.now, instruction.schedule);
        for scoreboard in super::lanes_of(schedule.waits) {
            self.now = self.now.max(self.scoreboards[scoreboard]);
        }
        let (latency, penalty) = match instruction.opcode.filter(|_| is_executed) {
            Some(LoadConstant | LoadGeneric | LoadGlobal | LoadShared | LoadLocal) => (LOAD_CYCLES, 0),
            Some(Branch | BranchIndirect | Call | Return) => (RESULT_CYCLES, JUMP_CYCLES),
            _ => (RESULT_CYCLES, 0),
        };
        for (scoreboard, cycles) in
            [(schedule.write_scoreboard, latency), (schedule.read_scoreboard, READ_CYCLES)]
        {
            self.scoreboards[scoreboard] = self.scoreboards[scoreboard].max(self.now + cycles);
        }
        self.now += schedule.stall + penalty;
        self.now - before
    }
}
