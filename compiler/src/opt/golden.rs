//! What each pass does to its module in `tests/golden/passes/`, and what the verifier refuses.
//! `make golden` rewrites the files.

use super::ssa::{Function, Inst, Kind, Operand, Ty};
use super::{CallRates, Lanes, Misses, Options, PASSES, Stores, build_all};
use crate::Program;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/passes");

/// The module's functions ahead of the pass that it is named for, and after it.
fn around(name: &str, lanes: Lanes, stores: Stores, calls: &CallRates) -> [Vec<Function>; 2] {
    let wasm = wat::parse_file(format!("{FOLDER}/{name}.wat")).unwrap();
    let program = Program::new(wasm, &mut |_| unreachable!()).unwrap();
    let misses = Misses::new();
    let options = Options::new(&program, lanes, stores, &misses);
    let mut after = build_all(0..program.function_count(), calls, options);
    let mut before = Vec::new();
    for (_, pass) in &PASSES[..PASSES.iter().position(|&(pass, _)| pass == name).map_or(0, |at| at + 1)] {
        before = after.clone();
        after.iter_mut().for_each(|function| pass(function, options));
    }
    [before, after]
}

fn check(name: &str, lanes: Lanes, stores: Stores, calls: &CallRates) {
    let [before, after] =
        around(name, lanes, stores, calls).map(|all| all.iter().map(Function::to_string).collect::<String>());
    assert_ne!(before, after, "the pass has nothing to do");
    let text = if before.is_empty() { after } else { format!("Before:\n{before}\nAfter:\n{after}") };
    let file = if name == "rounds" && stores == Stores::Paged { "rounds.paged" } else { name };
    insta::with_settings!({ snapshot_path => FOLDER, prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(file, text);
    });
}

#[test]
fn each_pass() {
    let counted = CallRates::from([(0, [(1, 1_000_000)].into())]);
    check("build", Lanes::OneByOne, Stores::Marked, &CallRates::new());
    for &(name, _) in PASSES {
        let (lanes, stores) = match name {
            "uniformity" => (Lanes::InLockstep, Stores::Unmarked),
            "page_views" | "paged_stores" => (Lanes::InWarps, Stores::Paged),
            _ => (Lanes::InWarps, Stores::Marked),
        };
        check(name, lanes, stores, &counted);
    }
    check("rounds", Lanes::InWarps, Stores::Paged, &counted);
}

fn position(function: &Function, is_wanted: fn(&Inst) -> bool) -> usize {
    function.body.iter().position(is_wanted).unwrap()
}

#[test]
fn the_verifier_names_each_broken_rule() {
    let refusal = |name, lanes, damage: fn(&mut Function)| {
        let [_, mut functions] = around(name, lanes, Stores::Marked, &CallRates::new());
        functions[0].verify().unwrap();
        damage(&mut functions[0]);
        format!("{:#}", functions[0].verify().unwrap_err())
    };
    let damages: [(_, _, fn(&mut Function), _); 7] = [
        (
            "build",
            Lanes::OneByOne,
            |function| {
                let at = position(function, |inst| matches!(inst.kind, Kind::Resume { .. }));
                function.body[at].state.as_mut().unwrap().slots.remove(0);
            },
            "is live but in no slot",
        ),
        (
            "build",
            Lanes::OneByOne,
            |function| {
                let loaded = function.body[position(function, |inst| inst.access().is_some())].results[0];
                function.body.last_mut().unwrap().args[0] = loaded.into();
            },
            "outlives its loop",
        ),
        (
            "nans",
            Lanes::OneByOne,
            |function| {
                let at = position(function, |inst| inst.op().is_some());
                function.body.swap(at, at + 1);
            },
            "is not defined on every path",
        ),
        (
            "build",
            Lanes::OneByOne,
            |function| {
                function.body.remove(position(function, |inst| matches!(inst.kind, Kind::Jump)));
            },
            "falls into it",
        ),
        (
            "build",
            Lanes::OneByOne,
            |function| {
                let at = position(function, |inst| inst.op().is_some());
                function.body[at].args[1] = Operand::Const(gpuwasm_cl::Type::I64, 1);
            },
            "wrong types",
        ),
        (
            "windows",
            Lanes::OneByOne,
            |function| {
                let window = function.body[position(function, |inst| inst.test().is_some())].results[0];
                let Ty::Window(bytes) = &mut function.values[window].ty else { panic!("no window") };
                *bytes -= 1;
            },
            "wrong types",
        ),
        (
            "uniformity",
            Lanes::InLockstep,
            |function| {
                function
                    .body
                    .iter_mut()
                    .flat_map(|inst| &mut inst.edges)
                    .for_each(|edge| edge.is_masked = false);
            },
            "without a mask",
        ),
    ];
    for (name, lanes, damage, complaint) in damages {
        let refusal = refusal(name, lanes, damage);
        assert!(refusal.contains(complaint), "{complaint}: {refusal}");
    }
}
