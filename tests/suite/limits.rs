//! The limits of `docs/limits.md`. Each run has caps on memory and time that only a blow-up reaches.

use crate::support::*;
use std::fs::File;
use std::io::Write;
use tempfile::TempDir;

const HEADER: &[u8] = b"\0asm\x01\0\0\0";

fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, content)| std::fs::write(dir.path().join(name), content).unwrap());
    dir
}

fn capped(dir: &TempDir, words: &str) -> Finished {
    let command = gpuwasm(&format!("{words} --device sim --threads 1"));
    under(&["prlimit", "--data=1073741824", "--cpu=20"], &command).current_dir(dir).finish()
}

#[track_caller]
fn assert_names(finished: Finished, code: i32, limit: &str) {
    assert!(finished.code == code && finished.stderr.contains(limit), "no {limit:?} in {finished:?}");
}

fn run_module(module: impl AsRef<[u8]>) -> Finished {
    capped(&folder(&[("m", module.as_ref())]), "run m --invoke f")
}

/// The first function has `body`, and gives 7.
fn module(fields: &str, body: &str) -> String {
    format!(r#"(module (func (export "f") (result i32) {body} i32.const 7) {fields})"#)
}

fn number(value: usize) -> Vec<u8> {
    (0..5).map(|byte| (value >> (7 * byte)) as u8 & 0x7f | if byte < 4 { 0x80 } else { 0 }).collect()
}

/// Its functions all have type 0, which is `() -> ()`. Type 1 gives 1,000 values, and type 2 passes them on.
fn binary(functions: usize, body: &[u8]) -> Vec<u8> {
    let vector = |count, item: &[u8]| [number(count), item.repeat(count)].concat();
    let (none, wide) = (vec![0], vector(1000, &[0x7f]));
    let types =
        [(&none, &none), (&none, &wide), (&wide, &wide)].map(|(from, to)| [&[0x60], &from[..], to].concat());
    let sections = [
        (1, [vec![3], types.concat()].concat()),
        (2, b"\x01\x01m\x04wide\0\x01".to_vec()),
        (3, vector(functions, &[0])),
        (10, vector(functions, &[&number(body.len()), body].concat())),
    ];
    let sections = sections.map(|(id, content)| [vec![id], number(content.len()), content].concat());
    [HEADER, &sections.concat()].concat()
}

#[test]
fn a_module_at_a_limit_runs_and_one_past_it_is_refused() {
    type Make = fn(usize) -> String;
    let limits: [(usize, Make, &str); 5] = [
        (50_000, |n| module("", &format!("(local {})", "i32 ".repeat(n))), "limit of 50000 locals"),
        (200_000, |n| module("", &("block ".repeat(n) + &"end ".repeat(n))), "limit of 200000 nested blocks"),
        (1000, |n| module(&format!("(func (param {}))", "i32 ".repeat(n)), ""), "limit of 1000 parameters"),
        (10_000_000, |n| module(&format!("(table {n} funcref)"), ""), "limit of 10000000 elements"),
        // An indirect call must reach the last table, whose function alone does not trap.
        (
            256,
            |n| {
                let fields =
                    format!("{} (table funcref (elem $g)) (func $g)", "(table 1 funcref)".repeat(n - 1));
                module(&fields, &format!("(call_indirect {} (i32.const 0))", n - 1))
            },
            "limit of 256 tables",
        ),
    ];
    for (most, make, limit) in limits {
        assert_eq!(run_module(make(most)).parts(), (0, "7\n", ""), "{limit}");
        assert_names(run_module(make(most + 1)), 125, limit);
    }
}

#[test]
fn a_few_bytes_that_stand_for_much_are_refused() {
    let body = |parts: &[&[u8]]| [&[0], &parts.concat()[..], &[0, 0x0b]].concat();
    let (call, block) = ([0x10, 0], [0x02, 2]);
    for (module, limit) in [
        (binary(1, &body(&[&call.repeat(3_000_000)])), "limit of 60000 locals and operands"),
        (binary(1, &body(&[&call, &block.repeat(5000), &[0x0b; 5000]])), "limit of 16 values moved per byte"),
        (binary(1, &body(&[&[0x01; 7_654_321]])), "limit of 7654321"),
        (binary(1_000_001, &body(&[])), "limit of 1000000"),
        (
            binary(100_000, &[&[1], &number(50_000)[..], &[0x7f, 0x0b]].concat()),
            "limit of 16 locals and values",
        ),
    ] {
        assert_names(run_module(module), 125, limit);
    }
}

#[test]
fn files_past_their_limits_are_refused() {
    let dir = folder(&[("echo.wat", &guest("echo"))]);
    for (start, bytes, words, limit) in [
        (HEADER, 1 << 40, "run large", "limit of 1 GiB"),
        (b"(module", (256 << 20) + 1, "run large", "limit of 256 MiB for a module as text"),
    ] {
        let mut file = File::create(dir.path().join("large")).unwrap();
        file.write_all(start).and_then(|()| file.set_len(bytes)).unwrap();
        assert_names(capped(&dir, words), 125, limit);
    }
    let endless = "(echo first; tr '\\0' a </dev/zero) | prlimit --data=1073741824 --cpu=20 \"$@\"";
    let command = gpuwasm("batch echo.wat --stdin-lines - --device sim --threads 1");
    let finished = under(&["sh", "-c", endless, "sh"], &command).current_dir(&dir).finish();
    assert!(finished.stdout.ends_with("first\n"), "{finished:?}");
    assert_names(finished, 125, "stdin, line 2: it is longer than the limit of 256 MiB");
}

#[test]
fn a_job_may_have_many_arguments_and_variables_but_not_too_long() {
    let variables: serde_json::Map<_, _> = (0..200_000).map(|n| (format!("V{n}"), "1".into())).collect();
    let many = serde_json::json!({ "args": vec!["a"; 200_000], "env": variables }).to_string();
    let (start, long) = (br#"(module (func (export "_start")))"#, vec![b'a'; 1 << 20]);
    let dir = folder(&[("m", start), ("many", many.as_bytes()), ("long", &long)]);
    assert_eq!(capped(&dir, "batch m --jobs-file many").parts(), (0, "", ""));
    let times = |count| capped(&dir, &format!("batch m {} --args-lines long", "{} ".repeat(count)));
    assert_eq!(times(63).parts(), (0, "", ""));
    assert_names(times(64), 1, "limit of 64 MiB");
}

#[test]
fn only_jobs_that_must_live_together_are_limited_in_number() {
    let barrier =
        br#"(module (import "gpuwasm" "sync" (func)) (func (export "_start") (call 0) unreachable))"#;
    let dir = folder(&[("barrier", barrier), ("plain", br#"(module (func (export "_start") unreachable))"#)]);
    assert_names(capped(&dir, "run plain --lanes 1000000000000 --halt"), 134, "unreachable");
    assert_names(capped(&dir, "run barrier --lanes 1000000000000 --block 9 --halt"), 134, "unreachable");
    assert_names(capped(&dir, "run barrier --lanes 4194305"), 125, "limit of 4194304 jobs (--block)");
    let refusal = SIM.module("(module)").batch().instantiate(4_194_305).unwrap_err();
    assert!(format!("{refusal:#}").contains("limit of 4194304"), "{refusal:#}");
}
