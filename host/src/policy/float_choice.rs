//! Whether jobs are better off on the CPU than on a GPU that computes some floats in software.
//!
//! Jobs start on the CPU, and samples show how much of their work such floats are. The choice is reviewed after each launch.

use super::{Activity, DeviceModel};
use gpuwasm_cl::abi::Instruction;
use gpuwasm_cl::{Class, Control, Op, Opcode, SoftFloats, Type, VectorOp};
use gpuwasm_compiler::Program;

/// How many other instructions one operator in software is worth.
const COST_OF_SOFT_OPERATOR: f64 = 40.0;
/// Below this, the estimate of the GPU's speed would decide, and not its floats.
const LEAST_SLOWDOWN: f64 = 1.25;
/// A GPU with this many lanes in one warp of each compute unit is as fast as a core. That holds for an H100.
const GPU_LANES_PER_CORE: f64 = 64.0;
/// A sample stands for the instructions this near to it.
const REACH: usize = 24;
const ENOUGH_SAMPLES: usize = 100;
/// Jobs may be long, or give few samples. After this much of the CPU's time the choice is made from what there is.
const ENOUGH_SECONDS: f64 = 0.5;
/// A choice is reversed only if the time in software is this many times past the point of balance.
const MARGIN: f64 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Preference {
    /// The CPU takes jobs meanwhile.
    Undecided,
    Gpu,
    Cpu,
}

pub(crate) struct FloatChoice {
    soft_floats: SoftFloats,
    /// The slowdown at which the GPU loses.
    most_slowdown: f64,
    /// The fuel that has been sampled, and the same with each part weighted by its slowdown.
    fuel: f64,
    slowed_fuel: f64,
    samples: usize,
    seconds: f64,
    is_final: bool,
    pub preference: Preference,
}

impl FloatChoice {
    /// If jobs `must_stay` where they start, the module's code alone decides.
    pub fn new(gpu: &DeviceModel, cpu: &DeviceModel, program: &Program, must_stay: bool) -> Self {
        let gpu_cores = (gpu.compute_units * u64::from(gpu.warp_lanes)) as f64 / GPU_LANES_PER_CORE;
        let mut choice = Self {
            soft_floats: gpu.soft_floats,
            most_slowdown: (gpu_cores / cpu.compute_units as f64).max(LEAST_SLOWDOWN),
            fuel: 1.0,
            slowed_fuel: 1.0,
            samples: 0,
            seconds: 0.0,
            is_final: false,
            preference: Preference::Undecided,
        };
        choice.slowed_fuel = choice.slowdown(program.code());
        choice.is_final = must_stay || choice.slowed_fuel == 1.0;
        if choice.is_final {
            choice.decide();
        }
        choice
    }

    /// Makes this the choice for good.
    pub fn keep_to(&mut self, preference: Preference) {
        (self.preference, self.is_final) = (preference, true);
    }

    /// Takes in a launch. Until a job `has_ended`, the samples may show only how jobs begin.
    pub fn record(&mut self, program: &Program, activity: &Activity, has_ended: bool) {
        if self.is_final {
            return;
        }
        let compiled = (activity.fuel - activity.interpreted).max(0);
        let stops = activity.stops.iter().map(|&pc| (pc, compiled as f64 / activity.stops.len() as f64));
        // Short compiled jobs never stop, and their few interpreted samples would stand for them wrongly.
        let is_fair = compiled <= activity.interpreted || !activity.stops.is_empty();
        for (pc, fuel) in activity.samples.iter().copied().chain(stops).filter(|_| is_fair) {
            let Some(function) = program.function_at(pc) else { continue };
            let (code, at) = (program.function_code(function), (pc - program.entry(function)) as usize);
            if at < code.len() {
                let near = &code[at.saturating_sub(REACH)..code.len().min(at + REACH)];
                self.slowed_fuel += fuel * self.slowdown(near);
                self.fuel += fuel;
                self.samples += 1;
            }
        }
        self.seconds += activity.seconds;
        if self.samples >= ENOUGH_SAMPLES && has_ended || self.seconds >= ENOUGH_SECONDS {
            self.decide();
        }
    }

    fn decide(&mut self) {
        let margin = match self.preference {
            Preference::Undecided => 1.0,
            Preference::Gpu => MARGIN,
            Preference::Cpu => 1.0 / MARGIN,
        };
        let gpu_loses = self.slowed_fuel / self.fuel - 1.0 > (self.most_slowdown - 1.0) * margin;
        self.preference = if gpu_loses { Preference::Cpu } else { Preference::Gpu };
    }

    /// How many times longer this code takes for being in software, if each instruction runs once.
    fn slowdown(&self, code: &[Instruction]) -> f64 {
        let soft: usize = code.iter().map(|instruction| self.soft_operators(instruction)).sum();
        1.0 + COST_OF_SOFT_OPERATOR * soft as f64 / code.len().max(1) as f64
    }

    fn soft_operators(&self, instruction: &Instruction) -> usize {
        use VectorOp::*;
        let SoftFloats { f32, f64, fma } = self.soft_floats;
        match Opcode::all()[usize::from(instruction.op)] {
            // The device still does these itself, unless an operand is tiny.
            Opcode::Operator(Op::F32Add | Op::F32Sub | Op::F32Mul, _) => 0,
            // Without f64, few devices can round these exactly.
            Opcode::Operator(Op::F32Div | Op::F32Sqrt, _) => usize::from(f32 || f64),
            Opcode::Operator(op, _) if op.class() == Class::Arithmetic => {
                usize::from(if op.value() == Type::F32 { f32 } else { f64 })
            }
            Opcode::Control(Control::Vector) => match VectorOp::ALL[instruction.y as usize] {
                F64x2Add | F64x2Sub | F64x2Mul | F64x2Div | F64x2Sqrt if f64 => 2,
                F64x2RelaxedMadd | F64x2RelaxedNmadd if f64 || fma => 2,
                F32x4Div | F32x4Sqrt if f32 || f64 => 4,
                F32x4RelaxedMadd | F32x4RelaxedNmadd if f32 || fma => 4,
                _ => 0,
            },
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTEGERS: u32 = 0;
    const SINGLES: u32 = 1;
    const DOUBLES: u32 = 2;

    fn choice_for(compute_units: u64) -> (Program, FloatChoice) {
        let function = |ty| {
            format!(
                "(func (param {ty}) (result {ty}) local.get 0 {})",
                format!("local.get 0 {ty}.mul ").repeat(9)
            )
        };
        let wasm = wat::parse_str(["i64", "f32", "f64"].map(function).concat()).unwrap();
        let program = Program::new(wasm, &mut |_| unreachable!()).unwrap();
        let mut gpu = DeviceModel::LAPTOP_GPU;
        (gpu.compute_units, gpu.soft_floats) =
            (compute_units, SoftFloats { f32: true, f64: true, fma: false });
        let choice = FloatChoice::new(&gpu, &DeviceModel::CPU, &program, false);
        (program, choice)
    }

    fn launch_in(program: &Program, function: u32, fuel: i64) -> Activity {
        Activity { stops: vec![program.entry(function); 100], fuel, ..Activity::default() }
    }

    #[test]
    fn the_cpu_is_preferred_only_where_hot_floats_cost_the_gpu_its_lead() {
        for (compute_units, hot_function, expected) in [
            (20, INTEGERS, Preference::Gpu),
            (20, SINGLES, Preference::Gpu),
            (20, DOUBLES, Preference::Cpu),
            (2000, DOUBLES, Preference::Gpu),
        ] {
            let (program, mut choice) = choice_for(compute_units);
            choice.record(&program, &launch_in(&program, hot_function, 1 << 20), true);
            assert_eq!(choice.preference, expected, "{compute_units} {hot_function}");
        }
    }

    #[test]
    fn the_choice_follows_most_of_the_fuel() {
        let (program, mut choice) = choice_for(20);
        for (function, fuel, has_ended, expected) in [
            (INTEGERS, 1 << 20, false, Preference::Undecided),
            (DOUBLES, 1 << 10, true, Preference::Gpu),
            (DOUBLES, 1 << 22, true, Preference::Cpu),
            (INTEGERS, 1 << 36, true, Preference::Gpu),
        ] {
            choice.record(&program, &launch_in(&program, function, fuel), has_ended);
            assert_eq!(choice.preference, expected, "{function} {fuel}");
        }
    }
}
