//! Modules of nested expressions on variables, which try lowering where `wasm-smith` hardly does:
//! its code is mostly constants and unary operators, with few stores and fewer `select`s.

use super::merge::Part;
use fastrand::Rng;

const TYPES: [&str; 4] = ["i32", "i64", "f32", "f64"];
const ALL: &str = "i32 i64 f32 f64";

struct Writer {
    random: Rng,
    may_call: bool,
}

/// Each function has a parameter and a local of each type, and returns them all.
pub fn generate(seed: u64) -> Part {
    let mut writer = Writer { random: Rng::with_seed(seed), may_call: false };
    let mut text = String::from("(module (memory 1 1)");
    TYPES.iter().for_each(|ty| text += &format!("(global (mut {ty}) ({ty}.const 3))"));
    for function in 0..2 {
        let first: String =
            (0..4).map(|ty| format!("(local.set {} {})", ty + 4, writer.load(ty, 0))).collect();
        let body: String = (0..6).map(|_| writer.statement(2)).collect();
        let results: String = (0..8).map(|local| format!("(local.get {local})")).collect();
        text += &format!(
            r#"(func (export "{function}") (param {ALL}) (result {ALL} {ALL}) (local {ALL}) {first} {body} {results})"#
        );
        writer.may_call = true;
    }
    let window = writer.random.choice([0, 4000, 65240]);
    Part { seed, wasm: wat::parse_str(text + ")").unwrap(), window, has_exceptions: false }
}

impl Writer {
    fn pick<'a>(&mut self, words: &'a str) -> &'a str {
        self.random.choice(words.split(' ').collect::<Vec<_>>()).unwrap()
    }

    fn local(&mut self, ty: usize) -> usize {
        ty + 4 * self.random.usize(..2)
    }

    fn constant(&mut self, ty: usize) -> String {
        let edges = [
            "0 1 -1 2 7 31 32 33 255 0x7fffffff 0x80000000 0x12345678",
            "0 1 -1 2 63 64 0x7fffffff 0x80000000 -0x80000000 0xffffffff 0x8000000000000000 0x123456789abcdef",
            "0 -0 1 -1 0.5 2.5 -1000.1 0x1p31 0x1p-149 inf -nan:0x1234",
            "0 -0 1 -1 0.5 2.5 -1000.1 0x1p63 0x1p-1074 -inf nan:0x1234",
        ];
        format!("({}.const {})", TYPES[ty], self.pick(edges[ty]))
    }

    fn load(&mut self, ty: usize, depth: u32) -> String {
        let loads =
            ["load load8_s load8_u load16_s load16_u", "load load load8_s load16_u load32_s load32_u"];
        let load = self.pick(loads.get(ty).unwrap_or(&"load"));
        format!("({}.{load} offset={} {})", TYPES[ty], self.random.u32(..48), self.value(0, depth))
    }

    fn condition(&mut self, depth: u32) -> String {
        let ty = self.random.usize(..4);
        let comparisons = ["eq ne lt_s lt_u gt_s gt_u le_s le_u ge_s ge_u", "eq ne lt gt le ge"];
        match self.random.u32(..6) {
            0 => self.value(0, depth),
            1 if ty < 2 => format!("({}.eqz {})", TYPES[ty], self.value(ty, depth)),
            2 => format!("(i32.eqz {})", self.condition(depth)),
            _ => self.binary(ty, comparisons[ty / 2], depth),
        }
    }

    fn binary(&mut self, ty: usize, operators: &str, depth: u32) -> String {
        format!(
            "({}.{} {} {})",
            TYPES[ty],
            self.pick(operators),
            self.value(ty, depth),
            self.value(ty, depth)
        )
    }

    fn unary(&mut self, ty: usize, depth: u32) -> String {
        let operators = [
            "clz ctz popcnt extend8_s extend16_s wrap_i64 wrap_i64 reinterpret_f32 trunc_sat_f32_s trunc_sat_f64_u",
            "clz ctz popcnt extend32_s extend_i32_s extend_i32_u reinterpret_f64 trunc_sat_f32_u trunc_sat_f64_s",
            "abs neg sqrt ceil floor trunc nearest demote_f64 convert_i32_s convert_i64_u reinterpret_i32",
            "abs neg sqrt ceil floor trunc nearest promote_f32 convert_i32_u convert_i64_s reinterpret_i64",
        ];
        let operator = self.pick(operators[ty]);
        let from = TYPES.iter().position(|name| operator.contains(name)).unwrap_or(ty);
        format!("({}.{operator} {})", TYPES[ty], self.value(from, depth))
    }

    fn value(&mut self, ty: usize, depth: u32) -> String {
        let (name, below) = (TYPES[ty], depth.saturating_sub(1));
        let arithmetic =
            ["add add sub mul and or xor shl shr_s shr_u rotl rotr", "add sub mul div min max copysign"];
        match if depth == 0 { self.random.u32(..6) } else { self.random.u32(3..24) } {
            0 => format!("(global.get {ty})"),
            1 | 2 => self.constant(ty),
            3..6 => format!("(local.get {})", self.local(ty)),
            6 | 7 => format!("(local.tee {} {})", self.local(ty), self.value(ty, below)),
            8 | 9 => self.load(ty, below),
            10..13 => self.unary(ty, below),
            13 => format!("(select {} {} {})", self.value(ty, below), self.value(ty, 0), self.condition(0)),
            14 => {
                let (condition, then) = (self.condition(0), self.value(ty, below));
                format!("(if (result {name}) {condition} (then {then}) (else {}))", self.value(ty, 0))
            }
            // What is already on the stack must outlive a statement, and a branch over it.
            15 => {
                let branch = format!("(drop (br_if 0 {} {}))", self.value(ty, 0), self.condition(0));
                format!("(block (result {name}) {branch} {} {})", self.statement(0), self.value(ty, 0))
            }
            16 if ty == 0 => self.condition(below),
            17 if ty < 2 && self.random.bool() => self.binary(ty, "div_s div_u rem_s rem_u", below),
            _ => self.binary(ty, arithmetic[ty / 2], below),
        }
    }

    fn statement(&mut self, depth: u32) -> String {
        let ty = self.random.usize(..4);
        match self.random.u32(..if depth == 0 { 7 } else { 11 }) {
            0..4 => format!("(local.set {} {})", self.local(ty), self.value(ty, depth + 1)),
            4 => format!("(global.set {ty} {})", self.value(ty, depth)),
            5 | 6 => {
                let store = self.pick(["store store8 store16", "store store8 store32", "store", "store"][ty]);
                let (offset, address) = (self.random.u32(..48), self.value(0, depth.min(1)));
                format!("({}.{store} offset={offset} {address} {})", TYPES[ty], self.value(ty, depth))
            }
            7 => {
                // Once the budget is spent, a function gives only zeroes.
                let (body, condition) = (self.statement(depth - 1), self.condition(1));
                let count = "(i32.and (local.tee 4 (i32.add (local.get 4) (i32.const 1))) (i32.const 3))";
                format!("(loop {body} (if {count} (then (br_if 1 {condition}))))")
            }
            8 if self.may_call => {
                let args: String = (0..4).map(|ty| self.value(ty, 0)).collect();
                let sets: String = (0..8).rev().map(|local| format!("(local.set {local})")).collect();
                format!("(call 0 {args}) {sets}")
            }
            _ => {
                let (condition, then) = (self.condition(1), self.statement(depth - 1));
                format!("(if {condition} (then {then}) (else {}))", self.statement(depth - 1))
            }
        }
    }
}
