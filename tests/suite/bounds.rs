//! Compiled code leaves out the checks that it can prove needless, and no other.

use crate::support::*;
use gpuwasm::{Job, unstable};
use gpuwasm_compiler::Stores;

/// `LAST` stands for a load of one byte at `$p`. With the offset that follows each body it is in bounds
/// whenever it is reached, and with one more it is not. `None` where no offset is safe.
const BODIES: &[(&str, Option<u32>)] = &[
    ("(drop (i32.load offset=8 $p)) (call $other) LAST", Some(11)),
    ("(i64.store offset=3 $p (i64.const 1)) (loop LAST (br_if 0 (call $again)))", Some(10)),
    ("(if $q (then (drop (i32.load offset=9 $p))) (else (drop (i32.load offset=2 $p)))) LAST", Some(5)),
    ("(block (block (drop (i32.load $p)) (br_table 0 1 $q)) (drop (i64.load $p))) LAST", Some(3)),
    ("(drop (i64.load $p)) (local.set 0 (i32.add $p (i32.const 5))) (call $other) LAST", Some(2)),
    (
        "(drop (i64.load $p)) (local.set 0 (i32.add $p (i32.and $q (i32.const 1)))) (call $other) LAST",
        Some(6),
    ),
    ("(local.set 0 (i32.and $p (i32.const 0xfff0))) LAST", Some(15)),
    ("(local.set 0 (i32.shl (i32.and $p (i32.const 255)) (i32.const 40))) LAST", Some(255)),
    ("(local.set 0 (i32.shr_u (i32.shl $p (i32.const 16)) (i32.const 17))) LAST", Some(32768)),
    ("(local.set 0 (i32.mul (i32.load8_u (i32.const 0)) (i32.const 257))) LAST", Some(0)),
    ("(local.set 0 (i32.load16_u (i32.const 0))) LAST", Some(0)),
    ("(local.set 0 (i32.load8_s (i32.const 0))) LAST", None),
    ("(if $q (then (drop (i32.load $p)))) LAST", None),
    (
        "(drop (i64.load $p)) (loop LAST (local.set 0 (i32.add $p (i32.const 9))) (br_if 0 (call $again)))",
        None,
    ),
    (
        "(drop (i32.load offset=65000 (local.tee 0 (i32.const 0)))) (local.set 0 (i32.add $p (i32.const -1))) LAST",
        None,
    ),
    ("(drop (i32.load $p)) (local.set 0 (call $far)) LAST", None),
];

fn module(cases: &[(&str, u32)]) -> String {
    let function = |(number, (body, offset)): (usize, &(&str, u32))| {
        let body = body.replace("LAST", &format!("(global.set $sum (i32.load8_u offset={offset} $p))"));
        let body = body.replace("$p", "(local.get 0)").replace("$q", "(local.get 1)");
        format!(r#"(func (export "{number}") (param i32 i32) {body})"#)
    };
    format!(
        r#"(module (memory 1) (data (i32.const 0) "\ff\ff\ff") (global $sum (mut i32) (i32.const 0))
             (global $turns (mut i32) (i32.const 0)) (func $other) (func $far (result i32) (i32.const 65536))
             (func $again (result i32) (global.set $turns (i32.eqz (global.get $turns))) (global.get $turns)) {})"#,
        cases.iter().enumerate().map(function).collect::<String>()
    )
}

fn unsafe_cases() -> Vec<(&'static str, u32)> {
    BODIES.iter().map(|&(body, safe)| (body, safe.map_or(0, |safe| safe + 1))).collect()
}

#[test]
fn a_check_is_left_out_up_to_the_last_safe_offset() {
    let checks = |body, offset| {
        let module = SIM.module(module(&[(body, offset)]));
        let source =
            unstable::program(&module).compile([3], &Default::default(), Stores::Marked).compiled.source;
        source.matches("CHECK_ACCESS").count()
    };
    for &(body, safe) in BODIES {
        let always = checks(body, 1 << 20);
        assert!(safe.is_none_or(|safe| checks(body, safe) == always - 1), "{body}");
        assert_eq!(checks(body, safe.map_or(0, |safe| safe + 1)), always, "{body}");
    }
}

/// One job at a time, since lockstep leaves pointers that differ to the interpreter.
fn one_byte_further_traps(config: Config) {
    let source = module(&unsafe_cases());
    let modules = [SIM.module(&source), config.module(&source)];
    for (number, (body, _)) in BODIES.iter().enumerate() {
        let (mut has_trapped, mut was_compiled) = (false, false);
        for args in (65520..65537).flat_map(|p| [[p, 0], [p, 1]]) {
            let job = Job::new().args(args.map(|n| n.to_string()));
            let [(expected, _), (actual, stats)] = modules
                .each_ref()
                .map(|module| run_with_stats(module.batch().invoke(number.to_string()), [job.clone()]));
            assert_eq!(essence(&actual[0]), essence(&expected[0]), "{body}, given {args:?}");
            has_trapped |= actual[0].trap.is_some();
            // A job that traps at once has been charged no fuel, and one that fails a guard at once is interpreted.
            was_compiled |= stats.compiled_share > 0.0 || stats.fuel == 0;
        }
        assert!(has_trapped && was_compiled, "{body}");
    }
}

test_in!(one_byte_further_traps: COMPILED, CPU, #[ignore = "slow"] LOCKSTEP, #[ignore = "slow"] CPU_LOCKSTEP);
