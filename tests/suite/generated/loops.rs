//! Modules of counted loops over memory, for the guards of `compiler/src/opt/`. Their accesses end at or just past
//! the ends of memory, their counters wrap, and their alignment hints are often wrong.

use super::merge::Part;
use fastrand::Rng;

const MEMORY_BYTES: i32 = 65536;
const LOADS: &str = "i32.load i32.load i32.load8_u i32.load8_s i32.load16_u i64.load i64.load32_u";
const STORES: &str = "i32.store i32.store i32.store8 i32.store16 i64.store";

struct Writer(Rng);

/// A local that each iteration of a loop moves.
struct Pointer {
    name: &'static str,
    stride: i32,
    /// How far past it the accesses so far reach.
    reach: i32,
}

pub fn generate(seed: u64) -> Part {
    let mut writer = Writer(Rng::with_seed(seed));
    let mut text = String::from("(module (memory 1 1) (func $other (loop (br_if 0 (i32.const 0))))");
    for start in [0, 4000, MEMORY_BYTES - 400] {
        let content: String = (0..400).map(|_| format!("\\{:02x}", writer.0.u8(..))).collect();
        text += &format!(r#"(data (i32.const {start}) "{content}")"#);
    }
    for function in 0..2 {
        let locals = ["i", "end", "p", "q", "fields", "sum", "again"];
        let declared: String = locals.iter().map(|name| format!("(local ${name} i32)")).collect();
        let results: String = locals.iter().map(|name| format!("(local.get ${name})")).collect();
        text += &format!(
            r#"(func (export "{function}") (param $a i32) (param $b i32) (result {}) {declared} {} {results})"#,
            "i32 ".repeat(locals.len()),
            writer.body()
        );
    }
    Part { seed, wasm: wat::parse_str(text + ")").unwrap(), window: None, has_exceptions: false }
}

fn sum(value: &str, addend: i32) -> String {
    format!("(i32.add {value} (i32.const {addend}))")
}

fn advance(name: &str, by: i32) -> String {
    format!("(local.set ${name} {})", sum(&format!("(local.get ${name})"), by))
}

impl Writer {
    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }

    fn word<'a>(&mut self, words: &'a str) -> &'a str {
        self.one_of(&words.split(' ').collect::<Vec<_>>())
    }

    /// A constant, or one that a parameter adds some of `bits` to.
    fn near(&mut self, value: i32, bits: i32) -> String {
        match self.word("a b none") {
            "none" => format!("(i32.const {value})"),
            param => sum(&format!("(i32.and (local.get ${param}) (i32.const {bits}))"), value),
        }
    }

    /// Accesses to a record, around a call, a branch and a counted loop, all perhaps within another loop.
    fn body(&mut self) -> String {
        let (start, bits) =
            (self.one_of(&[0, 4080, 4081, MEMORY_BYTES - 80]), self.one_of(&[1, 2, 3, 12, 12]));
        let record = format!("(local.set $fields {})", self.near(start, bits));
        let between = [
            "(call $other)".into(),
            advance("fields", self.one_of(&[1, 2, 4, 8])),
            format!(
                "(if (i32.and (local.get $b) (i32.const 4)) (then {}))",
                advance("fields", self.one_of(&[1, 4]))
            ),
            // The block's end is a resume point, and one way to it proves what the other only guesses.
            "(block (br_if 0 (i32.and (local.get $b) (i32.const 8)))
               (local.set $fields (i32.and (local.get $fields) (i32.const -4))) (call $other))"
                .into(),
            "(local.set $fields (i32.or (local.get $fields) (i32.const 2)))".into(),
            "(local.set $fields (i32.sub (local.get $fields) (i32.shl (local.get $again) (i32.const 2))))"
                .into(),
        ];
        let mut parts = vec![self.counted_loop(), between[0].clone()];
        parts.extend((0..2).map(|_| between[self.0.usize(..between.len())].clone()));
        parts.extend((0..4).map(|_| self.access("(local.get $fields)", 24).0));
        self.0.shuffle(&mut parts);
        let (first, rest) = (self.access("(local.get $fields)", 24).0, parts.concat());
        let again =
            format!("(br_if 0 (i32.lt_u (local.tee $again {}) (i32.const 3)))", sum("(local.get $again)", 1));
        if self.0.bool() {
            format!("{record} {first} (loop {rest} {again})")
        } else {
            record + &first + &rest
        }
    }

    /// Also gives how far past `address` it reaches.
    fn access(&mut self, address: &str, max_offset: i32) -> (String, i32) {
        let is_load = self.0.bool();
        let op = self.word(if is_load { LOADS } else { STORES });
        let narrow = [("8", 1), ("16", 2), ("32_", 4), ("i64", 8)];
        let bytes = narrow.iter().find(|(part, _)| op.contains(part)).map_or(4, |&(_, bytes)| bytes);
        let unit = if self.0.u32(..5) == 0 { 1 } else { bytes.min(4) };
        let (distance, hint) =
            (self.0.i32(0..=max_offset / unit) * unit, self.one_of(&["", "", "", "align=1"]));
        let place = match self.0.bool() {
            true => format!("offset={distance} {hint} {address}"),
            false => format!("{hint} {}", sum(address, distance)),
        };
        let text = match (is_load, op.starts_with("i64")) {
            (true, is_wide) => {
                let high = format!("(i32.wrap_i64 (i64.rem_u ({op} {place}) (i64.const 0xfffffffb)))");
                let value = if is_wide { high } else { format!("({op} {place})") };
                format!("(local.set $sum (i32.add (i32.rotl (local.get $sum) (i32.const 5)) {value}))")
            }
            (false, true) => {
                format!("({op} {place} (i64.mul (i64.extend_i32_u (local.get $sum)) (i64.const -7)))")
            }
            (false, false) => format!("({op} {place} (i32.xor (local.get $sum) (local.get $i)))"),
        };
        (text, distance + bytes)
    }

    fn byte_load(&mut self, pointer: &str, offset: i32) -> String {
        let load = format!("(i32.load8_{} offset={offset} (local.get ${pointer}))", self.word("s u u"));
        format!("(local.set $sum (i32.add (i32.mul (local.get $sum) (i32.const 31)) {load}))")
    }

    /// The settings of `$i` and `$end`, and what holds while the loop goes on and when it stops.
    fn counter(&mut self, iterations: i32, step: i32) -> (String, [String; 2]) {
        let travel = iterations * step;
        let edge = if step > 0 { self.one_of(&[i32::MAX, -1]) } else { self.one_of(&[i32::MIN, 0]) };
        let start =
            self.one_of(&[0, -travel, 5000, edge.wrapping_sub(travel), edge.wrapping_sub(travel / 2)]);
        let (rising, falling) = (["lt", "le"], ["gt", "ge"]);
        let (which, sign) = (self.0.usize(..2), self.word("s u"));
        let (towards, away) = if step > 0 { (rising, falling) } else { (falling, rising) };
        let (i, end) = ("(local.get $i)", "(local.get $end)");
        let (tests, slack) = match self.0.u32(..4) {
            0 | 1 => ([format!("ne {i} {end}"), format!("eq {end} {i}")], 0),
            2 => (
                [towards[which], away[1 - which]].map(|op| format!("{op}_{sign} {i} {end}")),
                self.0.i32(-1..2),
            ),
            _ => (
                [away[which], towards[1 - which]].map(|op| format!("{op}_{sign} {end} {i}")),
                self.0.i32(-1..2),
            ),
        };
        let first = self.near(start, 3);
        let settings = format!("(local.set $i {first}) (local.set $end {})", sum(i, travel + slack));
        (settings, tests.map(|test| format!("(i32.{test})")))
    }

    fn counted_loop(&mut self) -> String {
        let (iterations, step) =
            (self.one_of(&[1, 2, 3, 5, 9, 17, 40, 256, 257]), self.one_of(&[1, 1, 3, 4, -1, -4]));
        let strides = [0, 1, 2, 4, 4, 4, 8, 20, 200, -1, -4, -4, -24];
        let mut pointers = ["p", "q"].map(|name| Pointer { name, stride: self.one_of(&strides), reach: 0 });
        let mut parts: Vec<_> =
            (0..if iterations > 40 { 2 } else { 5 }).map(|_| self.statement(&mut pointers)).collect();
        let (mut settings, [goes_on, stops]) = self.counter(iterations, step);
        for pointer in &pointers {
            let travel = pointer.stride * (iterations - 1);
            let (lowest, highest) = (-travel.min(0), MEMORY_BYTES - pointer.reach - travel.max(0));
            let (margin, bits) = (self.one_of(&[0, 0, 0, -1, -4, 4, 224]), self.one_of(&[0, 0, 0, 1, 3, 4]));
            let start = self.one_of(&[lowest + margin, highest - margin, lowest + 4040, lowest + 8000]);
            settings += &format!("(local.set ${} {})", pointer.name, self.near(start, bits));
            let place = if self.0.u32(..4) == 0 { self.0.usize(..parts.len()) } else { parts.len() };
            parts.insert(place, advance(pointer.name, pointer.stride));
        }
        let counted = self.0.usize(..=parts.len());
        parts.insert(counted, advance("i", step));
        if self.0.bool() {
            let afterwards =
                if self.0.u32(..4) == 0 { self.access("(local.get $fields)", 8).0 } else { String::new() };
            parts.push(format!("(br_if $iteration {goes_on}) {afterwards}"));
        } else {
            parts.insert(self.0.usize(counted + 1..=parts.len()), format!("(br_if $out {stops})"));
            parts.push("(br $iteration)".into());
        }
        format!("{settings} (block $out (loop $iteration {}))", parts.concat())
    }

    fn statement(&mut self, pointers: &mut [Pointer; 2]) -> String {
        let pointer = &mut pointers[self.0.usize(..2)];
        let sometimes = |bits: i32| format!("(i32.eqz (i32.and (local.get $sum) (i32.const {bits})))");
        let (access, reach) = self.access(&format!("(local.get ${})", pointer.name), 16);
        let left = "(i32.sub (local.get $end) (local.get $i))";
        match self.0.u32(..16) {
            0 => format!("(br_if $out {})", sometimes(31)),
            1 => format!("(if {} (then {}))", sometimes(3), advance(pointer.name, 4)),
            2 => self.access("(i32.and (local.get $sum) (i32.const 0x1fe))", 8).0,
            3 => self.access(&sum(&format!("(i32.shl {left} (i32.const 2))"), 6000), 8).0,
            6 => {
                let (first, count) = (self.0.i32(0..6), self.0.i32(3..7));
                pointer.reach = pointer.reach.max(first + count);
                (first..first + count).map(|offset| self.byte_load(pointer.name, offset)).collect()
            }
            7 => format!("(if {} (then {} (br $iteration)))", sometimes(63), advance("sum", 1)),
            4 | 5 => format!("(if {} (then {access}))", sometimes(1)),
            _ => {
                pointer.reach = pointer.reach.max(reach);
                access
            }
        }
    }
}
