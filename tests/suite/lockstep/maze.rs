//! Seeded modules made to try masks: deep nests of loops and branches, on values of which some are
//! equal in all lanes and some are not. `wasm-smith` makes few loops that go round.

use crate::generated::Part;
use fastrand::Rng;

/// Of `i32`. The first two are parameters, and the next holds a pointer.
const LOCALS: u32 = 8;
const FUNCTIONS: u32 = 6;

struct Maze {
    random: Rng,
    function: u32,
    /// The blocks and loops that are open.
    labels: u32,
    loops: u32,
    statements: u32,
}

pub fn generate(seed: u64) -> Part {
    let mut text = String::from(
        r#"(module (memory 1 2) (global $g (export "g") (mut i32) (i32.const 64))
           (type $t (func (param i32 i32) (result i32 i64))) (table funcref (elem 0 1))"#,
    );
    for function in 0..FUNCTIONS {
        let mut maze = Maze {
            random: Rng::with_seed(seed << 8 | u64::from(function)),
            function,
            labels: 0,
            loops: 0,
            statements: 22,
        };
        let body: String = std::iter::from_fn(|| (maze.statements > 0).then(|| maze.statement())).collect();
        let sum = (0..LOCALS).fold("(i32.const 1)".into(), |sum, local| {
            format!("(i32.add (i32.mul {sum} (i32.const 31)) (local.get {local}))")
        });
        text += &format!(
            r#"(func (export "{function}") (export "{function} again") (type $t)
                 (local i32 i32 i32 i32 i32 i32) (local $wide i64) (local $c0 i32) (local $c1 i32) (local $c2 i32)
                 (local.set 2 (global.get $g)) {body} {sum} (local.get $wide))"#
        );
    }
    Part { seed, wasm: wat::parse_str(text + ")").unwrap(), window: None, has_exceptions: false }
}

impl Maze {
    fn pick<'a>(&mut self, words: &'a str) -> &'a str {
        self.random.choice(words.split(' ').collect::<Vec<_>>()).unwrap()
    }

    fn value(&mut self, depth: u32) -> String {
        match self.random.u32(..if depth == 0 { 5 } else { 11 }) {
            0 => format!("(i32.const {})", self.random.i32(-3..40)),
            1 => format!("(local.get $c{})", self.random.u32(..3)),
            2..5 => format!("(local.get {})", self.random.u32(..LOCALS)),
            5 => format!("(i32.{} {})", self.pick("load load load8_s load16_u"), self.address()),
            6 => format!("(select {} {} {})", self.value(0), self.value(0), self.condition()),
            _ => format!(
                "(i32.{} {} {})",
                self.pick("add add sub xor mul shr_u"),
                self.value(depth - 1),
                self.value(depth - 1)
            ),
        }
    }

    fn condition(&mut self) -> String {
        let bits = self.pick("1 1 2 3 7");
        format!("({} (i32.and {} (i32.const {bits})))", self.pick("i32.eqz i32.popcnt"), self.value(1))
    }

    fn address(&mut self) -> String {
        let base = match self.random.u32(..40) {
            0 => format!("(i32.and {} (i32.const 0x101ff))", self.value(0)),
            1..10 => format!("(i32.and {} (i32.const {}))", self.value(0), self.pick("255 252 12")),
            10..20 => format!(
                "(i32.add (local.get 2) (i32.shl (local.get $c{}) (i32.const 2)))",
                self.random.u32(..3)
            ),
            20..24 => "(i32.load (i32.const 1000))".into(),
            _ => "(local.get 2)".into(),
        };
        format!("offset={} {base}", self.pick("0 0 4 8 12 1 6"))
    }

    fn block(&mut self) -> String {
        self.labels += 1;
        let body = (0..self.random.u32(1..5)).map(|_| self.statement()).collect();
        self.labels -= 1;
        body
    }

    /// Any open label. Each loop counts its rounds at its top, so a jump back to it ends too.
    fn label(&mut self) -> u32 {
        self.random.u32(..self.labels)
    }

    fn statement(&mut self) -> String {
        self.statements = self.statements.saturating_sub(1);
        let (local, may_nest) = (self.pick("0 1 3 4 5 6 7"), self.statements > 0 && self.labels < 7);
        match self.random.u32(..24) {
            0..3 if may_nest => {
                format!("(if {} (then {}) (else {}))", self.condition(), self.block(), self.block())
            }
            3 if may_nest => format!("(block {})", self.block()),
            4..8 if may_nest && self.loops < 3 => self.repeat(),
            8..11 if self.labels > 0 => format!("(br_if {} {})", self.label(), self.condition()),
            11 if self.labels > 0 => format!(
                "(br_table {} {} {} (i32.and {} (i32.const 3)))",
                self.label(),
                self.label(),
                self.label(),
                self.value(1)
            ),
            12 if self.labels > 1 => {
                format!("(if {} (then (return {} (local.get $wide))))", self.condition(), self.value(1))
            }
            13 | 14 if self.function > 0 && self.loops < 2 => {
                let call = match self.function > 1 && self.random.u32(..3) == 0 {
                    true => format!(
                        "call_indirect (type $t) {} {} (i32.and {} (i32.const 1))",
                        self.value(0),
                        self.value(0),
                        self.value(0)
                    ),
                    false => format!(
                        "call {} {} {}",
                        self.random.u32(..self.function.min(3)),
                        self.value(0),
                        self.value(0)
                    ),
                };
                format!("({call}) (local.set $wide) (local.set {local})")
            }
            15 | 16 => format!(
                "(i32.{} {} {})",
                self.pick("store store store8 store16"),
                self.address(),
                self.value(1)
            ),
            17 => format!(
                "(i64.store {} (local.tee $wide (i64.mul (i64.load {}) (i64.const 77777777777))))",
                self.address(),
                self.address()
            ),
            18 => self.rarity(local),
            19 => format!("(local.set 2 (i32.add (local.get 2) (i32.and {} (i32.const 12))))", self.value(0)),
            20 if may_nest => {
                format!(
                    "(block {} (block (br 1)) (call_indirect (type $t) (local.get 0) (local.get 1) (i32.const 0)) (drop) (drop))",
                    self.rarity(local)
                )
            }
            _ => format!("(local.set {local} {})", self.value(2)),
        }
    }

    fn repeat(&mut self) -> String {
        let (counter, rounds) = (self.loops, self.random.u32(2..6));
        let goes_on = match self.random.bool() {
            true => format!("(i32.lt_u (local.get $c{counter}) (i32.const {rounds}))"),
            false => format!("(i32.lt_u (local.get $c{counter}) (i32.and {} (i32.const 7)))", self.value(0)),
        };
        (self.loops, self.labels) = (self.loops + 1, self.labels + 1);
        let body = self.block();
        (self.loops, self.labels) = (self.loops - 1, self.labels - 1);
        let last = ["", "", "(nop)"][self.random.usize(..3)];
        format!(
            "(local.set $c{counter} (i32.const 0))
             (block (loop
               (br_if 1 (i32.gt_u (local.tee $c{counter} (i32.add (local.get $c{counter}) (i32.const 1))) (i32.const 6)))
               {body} (br_if 0 {goes_on}) {last}))"
        )
    }

    fn rarity(&mut self, local: &str) -> String {
        let mut small = |bits| format!("(i32.and {} (i32.const {bits}))", self.value(0));
        let (to, from, bytes) = (small(63), small(63), small(31));
        match self.random.u32(..6) {
            0 => format!("(memory.copy {to} {from} {bytes})"),
            1 => format!("(memory.fill {to} {from} {bytes})"),
            2 => format!("(global.set $g (i32.shl {bytes} (i32.const 2)))"),
            3 => format!("(i32.store (i32.const 1000) {to})"),
            4 => format!("(local.set {local} (memory.grow (i32.eqz {bytes})))"),
            _ => format!("(local.set {local} (i32.div_s {} (i32.sub {bytes} (i32.const 9))))", self.value(1)),
        }
    }
}
