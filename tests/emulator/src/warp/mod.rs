//! Executes one warp's instructions.
//!
//! `Warp::run` fetches an instruction for the lanes that `divergence` says are active, and
//! `Step::execute` passes it to the file for its kind. Most instructions are computed for all 32
//! lanes, and their result is written only for those that execute them.

mod bits;
mod collective;
mod control;
mod convert;
mod divergence;
mod float;
mod integer;
mod load_store;
mod moves;
mod operands;
mod packed;
mod timing;

use crate::code::{INSTRUCTION_BYTES, Instruction, Kernel, Opcode, Predicate, Register};
use crate::memory::Memory;
use crate::report::Counts;
use divergence::Divergence;
use std::ops::Range;
use timing::Clock;

pub const LANES: usize = 32;
/// The generic addresses that stand for a thread's own local memory.
pub const LOCAL_WINDOW: Range<u64> = 0x1234_0100_0000..0x1234_0200_0000;

/// A value for each lane.
type Lanes<T> = [T; LANES];
/// A bit for each lane.
type Mask = u32;

#[inline(always)]
fn each_lane<T>(value: impl FnMut(usize) -> T) -> Lanes<T> {
    std::array::from_fn(value)
}

#[inline(always)]
fn mask_where(holds: impl Fn(usize) -> bool) -> Mask {
    (0..LANES).fold(0, |mask, lane| mask | if holds(lane) { 1 << lane } else { 0 })
}

#[inline(always)]
fn contains(mask: Mask, lane: usize) -> bool {
    mask & 1 << lane != 0
}

fn first_lane(mask: Mask) -> usize {
    mask.trailing_zeros() as usize
}

fn lanes_of(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| first_lane(mask));
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// What the warps of a block share.
pub struct Block<'a> {
    pub kernel: &'a Kernel,
    /// Constant bank 0, with this launch's values.
    pub first_bank: &'a [u8],
    pub index: u32,
    pub shared: Vec<u8>,
    pub memory: &'a mut Memory,
    pub counts: &'a mut [Counts],
}

pub struct Warp {
    /// The number of lane 0 within the block.
    first_thread: u32,
    /// A uniform register has the same value for each lane.
    registers: Vec<Lanes<u32>>,
    predicates: [Mask; Predicate::COUNT],
    /// Each lane's local memory.
    stacks: Lanes<Vec<u8>>,
    divergence: Divergence,
    clock: Clock,
}

impl Warp {
    /// Registers and stacks start with a marker, since a GPU does not clear them.
    pub fn new(first_thread: u32, stack_bytes: usize) -> Self {
        let register = |index| [if Register(index).is_zero() { 0 } else { 0xcdcd_cdcd }; LANES];
        let predicate = |index| if index % 8 == Predicate::TRUE.index { !0 } else { 0x5a5a_5a5a };
        Self {
            first_thread,
            registers: (0..Register::COUNT).map(register).collect(),
            predicates: std::array::from_fn(predicate),
            stacks: each_lane(|_| vec![0xcd; stack_bytes]),
            divergence: Divergence::new(),
            clock: Clock::default(),
        }
    }

    pub fn cycles(&self) -> u64 {
        self.clock.now
    }

    pub fn has_exited(&self) -> bool {
        self.divergence.alive == 0
    }

    /// Runs until every lane has exited, or until the block's next barrier.
    pub fn run(&mut self, block: &mut Block) {
        let kernel = block.kernel;
        while let Some((pc, active)) = self.divergence.fetch() {
            let instruction = &kernel.code[pc];
            let executing = active & self.predicate(instruction.guard);
            let counts = &mut block.counts[pc];
            counts.issues += 1;
            counts.active_lanes += u64::from(active.count_ones());
            counts.cycles += self.clock.issue(instruction, executing != 0);
            if executing != 0 {
                let _context = FaultContext { kernel, pc, executing };
                Step { warp: self, block, instruction, pc, executing }.execute();
                if instruction.opcode == Some(Opcode::SyncBlock) {
                    return;
                }
            }
        }
    }

    fn predicate(&self, predicate: Predicate) -> Mask {
        let mask = self.predicates[predicate.index];
        if predicate.inverted { !mask } else { mask }
    }
}

/// Adds the instruction to the message of a panic, and ends the process.
struct FaultContext<'a> {
    kernel: &'a Kernel,
    pc: usize,
    executing: Mask,
}

impl Drop for FaultContext<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let Self { kernel, pc, executing } = *self;
            let (function, text) = (kernel.function_at(pc), &kernel.code[pc].text);
            eprintln!("in {function} at {:#x}, lanes {executing:08x}: {text}", pc * INSTRUCTION_BYTES);
            std::process::abort();
        }
    }
}

/// One instruction as it is executed.
struct Step<'a, 'b> {
    warp: &'a mut Warp,
    block: &'a mut Block<'b>,
    instruction: &'b Instruction,
    pc: usize,
    /// The active lanes that pass the guard.
    executing: Mask,
}

impl Step<'_, '_> {
    fn execute(&mut self) {
        use Opcode::*;
        use load_store::Space;
        match self
            .instruction
            .opcode
            .expect("this opcode, or one of its modifiers or operands, is not emulated")
        {
            Move => self.copy(),
            HalfMultiplyAdd => self.half_multiply_add(),
            ToUniform => self.copy_to_uniform(),
            ReadSpecial => self.read_special(false),
            ReadSpecialPair => self.read_special(true),
            Select => self.select(Self::bits),
            FloatSelect => self.select(Self::float_bits),
            PredicatesToRegister => self.predicates_to_register(),
            RegisterToPredicates => self.register_to_predicates(),

            Add if self.is_on_pairs() => panic!("adding pairs is not emulated"),
            MinMax | MinMaxThree | AddMinMax if self.is_on_pairs() => self.on_pairs(),
            DotProduct => self.dot_product(),
            Add => self.add(),
            AddThree => self.add_three(),
            MultiplyAdd => self.multiply_add(),
            ShiftAdd => self.shift_add(),
            Absolute => self.unary(|value| (value as i32).unsigned_abs()),
            MinMax | MinMaxThree | AddMinMax => self.min_max(),
            Compare => self.compare(),

            Logic => self.logic(),
            PredicateLogic => self.predicate_logic(),
            FunnelShift => self.funnel_shift(),
            PermuteBytes => self.permute_bytes(),
            CountBits => self.unary(u32::count_ones),
            ReverseBits => self.unary(u32::reverse_bits),
            FindLeadingOne => self.find_leading_one(),
            BitMask => self.bit_mask(),
            Extend => self.extend(),

            FloatAdd | FloatMultiply | FloatMultiplyAdd => self.float_arithmetic(),
            DoubleAdd | DoubleMultiply | DoubleMultiplyAdd => self.double_arithmetic(),
            FloatMinMax => self.float_min_max(),
            FloatCompare => self.float_compare(),
            FloatCompareToRegister => self.float_compare_to_register(),
            DoubleCompare => self.double_compare(),
            CheckDivision => self.check_division(),
            Approximate => self.approximate(),

            IntegerToFloat => self.integer_to_float(),
            FloatToInteger => self.float_to_integer(),
            FloatToFloat => self.float_to_float(),
            RoundFloat => self.round_float(),

            LoadConstant => self.load_constant(),
            LoadGeneric => self.load(Space::Generic),
            LoadGlobal => self.load(Space::Global),
            LoadShared => self.load(Space::Shared),
            LoadLocal => self.load(Space::Local),
            StoreGeneric => self.store(Space::Generic),
            StoreGlobal => self.store(Space::Global),
            StoreShared => self.store(Space::Shared),
            StoreLocal => self.store(Space::Local),
            AtomicGlobal => self.atomic(Space::Global),
            AtomicShared => self.atomic(Space::Shared),

            Vote => self.vote(),
            Shuffle => self.shuffle(),
            Reduce => self.reduce(),

            Branch | Call => self.branch(),
            BranchIndirect => self.branch_indirect(),
            Return => self.return_to_caller(),
            Exit => self.exit(),
            SetBarrier => self.set_barrier(),
            WaitAtBarrier => self.wait_at_barrier(),
            LeaveBarrier => self.leave_barrier(),
            MoveBarrier => self.move_barrier(),
            SyncWarp => self.sync_warp(),
            SyncBlock => self.sync_block(),

            NoEffect => {}
        }
    }
}
