//! Backtraces: their frames, names and lines, and one report for many failures.

use super::*;
use gpuwasm::Job;
use serde_json::json;

/// The guest imports a barrier, so in one block the first job to fail would cancel the others.
#[test]
fn a_backtrace_is_the_same_everywhere() {
    let folder = Folder::new(GUEST);
    let traces = |config| {
        ["2 7", "500 7", "100000 7 --max-stack 64KiB"].map(|args| {
            let rows =
                rows(&folder.on(
                    config,
                    &format!("run m.wat --lanes 3 --block 1 --results - --invoke descend {args}"),
                ));
            assert!(rows.iter().all(|row| row["trap"] == rows[0]["trap"]), "{config:?}");
            (rows[0]["trap"].clone(), rows[0]["frames_omitted"] == true)
        })
    };
    let expected = traces(SIM);
    let [(shallow, false), (deep, true), (exhausted, true)] = &expected else { panic!("{expected:?}") };
    assert_eq!(functions(&shallow["frames"]), ["divide", "middle", "descend", "descend", "descend"]);
    let wasm = wat::parse_str(GUEST).unwrap();
    let opcodes = shallow["frames"]
        .as_array()
        .unwrap()
        .iter()
        .map(|frame| wasm[frame["offset"].as_u64().unwrap() as usize]);
    assert!(opcodes.eq([0x6e, 0x10, 0x11, 0x10, 0x10]), "i32.div_u, call, call_indirect, call, call");
    assert_eq!(functions(&deep["frames"]).len(), 100);
    assert_eq!(
        (&exhausted["kind"], functions(&exhausted["frames"])),
        (&json!("call stack exhausted"), vec!["descend"; 100])
    );
    for config in &ALL[1..] {
        assert_eq!(traces(*config), expected, "{config:?}");
    }
}

#[test]
fn frames_larger_than_one_read_are_followed() {
    let locals = "i64 ".repeat(5000);
    let folder = Folder::new(format!(
        r#"(module (func $wide (export "wide") (param i32) (local {locals})
             (if (i32.eqz (local.get 0)) (then unreachable))
             (call $wide (i32.sub (local.get 0) (i32.const 1)))))"#
    ));
    let rows = rows(&folder.run("run m.wat --results - --invoke wide 5"));
    assert_eq!(functions(&rows[0]["trap"]["frames"]), ["wide"; 6]);
}

#[test]
fn ten_thousand_jobs_that_fail_at_one_place_make_one_report() {
    let report = Folder::new(GUEST).run("run m.wat --lanes 10000 --block 1 --invoke descend 3 7").stderr;
    let plain: Vec<_> = report.lines().map(|line| line.split(" at 0x").next().unwrap()).take(6).collect();
    let header = "gpuwasm: 10000 jobs (0-9999) trapped: integer divide by zero, in divide";
    assert_eq!(
        plain,
        [header, "  job 0:", "    0: divide", "    1: middle", "    2: descend", "    3: descend"]
    );
    assert_has(&report, &[" (3 times)\ngpuwasm: to rerun job 0 alone"]);
}

#[test]
fn aborts_are_told_apart_by_their_callers() {
    let folder = Folder::new(
        r#"(module (func $abort unreachable) (func $unwrap_failed (call $abort))
             (func $left (call $unwrap_failed)) (func $right (call $abort))
             (func $terminate_string (drop (i32.div_u (i32.const 1) (i32.const 0))))
             (func (export "g") (call $terminate_string))
             (func (export "f") (param i32) (if (local.get 0) (then (call $left)) (else (call $right)))))"#,
    );
    let report = folder.run("batch m.wat --invoke f ::: 1 0 1").stderr;
    assert_has(
        &report,
        &["2 jobs (0, 2) trapped: unreachable, in left", "job 1 trapped: unreachable, in right"],
    );
    assert_has(&folder.run("run m.wat --invoke g").stderr, &["by zero, in terminate_string"]);
}

#[test]
fn dwarf_gives_files_lines_and_inlined_functions() {
    let source = String::from_utf8(read("wasm-samples/debugging/speed.c")).unwrap();
    let line_of = |part| json!(source.lines().position(|line| line.contains(part)).unwrap() + 1);
    let finished = gpuwasm("run target/samples/speed-g.wasm 5 9:30 9:30 --device sim --results -").finish();
    let frames = &rows(&finished)[0]["trap"]["frames"];
    assert_eq!(functions(frames)[..3], ["per_hour", "speed", "main"]);
    for (number, part) in ["/ elapsed", "% 1440", "km/h"].into_iter().enumerate() {
        assert!(frames[number]["file"].as_str().unwrap().ends_with("debugging/speed.c"));
        assert_eq!(
            (&frames[number]["line"], frames[number]["inlined"] == true),
            (&line_of(part), number == 0)
        );
    }
    assert_has(&finished.stderr, &["0: per_hour (inlined), ", &format!("speed.c:{}\n", line_of("km/h"))]);
}

#[test]
fn names_are_demangled_and_stay_text() {
    // Each substitution doubles the one before.
    let doubling: String =
        "0123456789ABCDEFGHIJKLMNOPQRSTUVWXY".chars().map(|n| format!("S_IS{n}_S{n}_E")).collect();
    let folder = Folder::new(format!(
        r#"(module (func $a (@name "_ZN4core3fmt5write17h0123456789abcdefE") unreachable)
             (func $b (@name "_RNvCs1234_7mycrate3run") (call $a))
             (func $c (@name "_ZN5space3fooEic") (call $b))
             (func $d {NASTY} (call $c))
             (func $e (@name "_Z1f1AIiE{doubling}") (call $d))
             (func (export "_start") (call $e)))"#
    ));
    let finished = folder.run("run m.wat --results -");
    let row = &rows(&finished)[0];
    let names = functions(&row["trap"]["frames"]);
    assert_eq!(
        names[..4],
        ["core::fmt::write", "mycrate::run", "space::foo(int, char)", "\x1b[31m\n</text><script>&\"*/;# 7"]
    );
    assert!(names[4].starts_with("f(A<int>, A<A<int>") && names[4].len() < 1100, "{}", names[4]);
    assert_has(&finished.stderr, &["3: \\u{1b}[31m\\n</text>"]);
}

fn custom_sections(wasm: &[u8]) -> Vec<std::ops::Range<usize>> {
    let range = |payload| match payload {
        Ok(wasmparser::Payload::CustomSection(section)) => {
            Some(section.data_offset() as usize..section.data_offset() as usize + section.data().len())
        }
        _ => None,
    };
    wasmparser::Parser::new(0).parse_all(wasm).filter_map(range).filter(|range| !range.is_empty()).collect()
}

#[test]
fn broken_names_and_dwarf_change_no_outcome() {
    let (whole, mut random) = (sample("speed-g"), fastrand::Rng::with_seed(7));
    let offsets = |wasm: &[u8]| {
        let outcome = run_one(SIM.module(wasm).batch().debug(true), Job::new().args(["5", "1", "1"]));
        let frames = outcome.trap.unwrap().frames;
        frames.iter().filter(|frame| !frame.inlined).map(|frame| frame.offset).collect::<Vec<_>>()
    };
    let (expected, sections) = (offsets(&whole), custom_sections(&whole));
    assert!(sections.len() > 4 && expected.len() > 2);
    for _ in 0..100 {
        let mut wasm = whole.clone();
        for _ in 0..random.usize(1..30) {
            // The program's own unit comes early in each section.
            let section = &sections[random.usize(..sections.len())];
            wasm[section.start + random.usize(..section.len().min(600))] = random.u8(..);
        }
        assert_eq!(offsets(&wasm), expected);
    }
}

#[test]
fn dwarf_that_nests_without_end_overflows_no_stack() {
    let escaped = |bytes: &[u8]| bytes.iter().map(|byte| format!("\\{byte:02x}")).collect::<String>();
    // A unit, a function and an inlined function, each with children, an address and a length.
    let abbreviations =
        [(1, 0x11), (2, 0x2e), (3, 0x1d)].map(|(code, tag)| [code, tag, 1, 0x11, 1, 0x12, 0x0b, 0, 0]);
    let mut unit = vec![4, 0, 0, 0, 0, 0, 4];
    for code in [1, 2].into_iter().chain(std::iter::repeat_n(3, 200_000)) {
        unit.extend([code, 1, 0, 0, 0, 100]);
    }
    let folder = Folder::new(format!(
        r#"(module (func $only (export "_start") unreachable)
             (@custom ".debug_abbrev" "{}\00") (@custom ".debug_info" "{}{}"))"#,
        escaped(abbreviations.as_flattened()),
        escaped(&(unit.len() as u32).to_le_bytes()),
        escaped(&unit)
    ));
    let finished = folder.run("run m.wat --results -");
    assert_eq!((finished.code, functions(&rows(&finished)[0]["trap"]["frames"])), (134, vec!["only"]));
}
