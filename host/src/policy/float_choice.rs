//! Whether jobs are better off on the CPU than on a GPU that computes some floats in software.
//!
//! Jobs start on the CPU, and its samples show how much of their work such floats are.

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
/// Short compiled jobs give few samples, so after this much of the CPU's time the choice is made from what there is.
const ENOUGH_SECONDS: f64 = 0.5;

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
    /// The sum of the samples' slowdowns.
    slowdowns: f64,
    samples: usize,
    seconds: f64,
    pub preference: Preference,
}

impl FloatChoice {
    /// If jobs `must_stay` where they start, the module's code alone decides.
    pub fn new(gpu: &DeviceModel, cpu: &DeviceModel, program: &Program, must_stay: bool) -> Self {
        let gpu_cores = (gpu.compute_units * u64::from(gpu.warp_lanes)) as f64 / GPU_LANES_PER_CORE;
        let most_slowdown = (gpu_cores / cpu.compute_units as f64).max(LEAST_SLOWDOWN);
        let (soft_floats, preference) = (gpu.soft_floats, Preference::Undecided);
        let mut choice =
            Self { soft_floats, most_slowdown, slowdowns: 0.0, samples: 0, seconds: 0.0, preference };
        if must_stay || choice.slowdown(program.code()) == 1.0 {
            choice.decide(program);
        }
        choice
    }

    /// Takes in a launch of the CPU.
    pub fn record(&mut self, program: &Program, activity: &Activity) {
        if self.preference != Preference::Undecided {
            return;
        }
        for pc in activity.samples.iter().map(|sample| sample.0).chain(activity.stops.iter().copied()) {
            let Some(function) = program.function_at(pc) else { continue };
            let (code, at) = (program.function_code(function), (pc - program.entry(function)) as usize);
            if at < code.len() {
                self.slowdowns += self.slowdown(&code[at.saturating_sub(REACH)..code.len().min(at + REACH)]);
                self.samples += 1;
            }
        }
        self.seconds += activity.seconds;
        if self.samples >= ENOUGH_SAMPLES || self.seconds >= ENOUGH_SECONDS {
            self.decide(program);
        }
    }

    fn decide(&mut self, program: &Program) {
        let slowdown = (self.slowdowns + self.slowdown(program.code())) / (self.samples + 1) as f64;
        self.preference = if slowdown > self.most_slowdown { Preference::Cpu } else { Preference::Gpu };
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
            Opcode::Operator(op, _) if op.class() == Class::Arithmetic => {
                usize::from(if op.value() == Type::F32 { f32 } else { f64 })
            }
            Opcode::Control(Control::Vector) => match VectorOp::ALL[instruction.y as usize] {
                F64x2Add | F64x2Sub | F64x2Mul | F64x2Div | F64x2Sqrt if f64 => 2,
                F64x2RelaxedMadd | F64x2RelaxedNmadd if f64 || fma => 2,
                F32x4Div | F32x4Sqrt if f32 => 4,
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

    #[test]
    fn the_cpu_is_preferred_only_where_hot_floats_cost_the_gpu_its_lead() {
        let function = |ty| {
            format!(
                "(func (param {ty}) (result {ty}) local.get 0 {})",
                format!("local.get 0 {ty}.mul ").repeat(9)
            )
        };
        let wasm = wat::parse_str(["i64", "f32", "f64"].map(function).concat()).unwrap();
        let program = Program::new(wasm, &mut |_| unreachable!()).unwrap();
        for (compute_units, hot_function, expected) in [
            (20, 0, Preference::Gpu),
            (20, 1, Preference::Gpu),
            (20, 2, Preference::Cpu),
            (2000, 2, Preference::Gpu),
        ] {
            let mut gpu = DeviceModel::LAPTOP_GPU;
            (gpu.compute_units, gpu.soft_floats) =
                (compute_units, SoftFloats { f32: true, f64: true, fma: false });
            let mut choice = FloatChoice::new(&gpu, &DeviceModel::CPU, &program, false);
            assert_eq!(choice.preference, Preference::Undecided);
            choice.record(
                &program,
                &Activity { stops: vec![program.entry(hot_function); 100], ..Activity::default() },
            );
            assert_eq!(choice.preference, expected, "{compute_units} {hot_function}");
        }
    }
}
