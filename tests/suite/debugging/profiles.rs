//! `--profile`, `--flamegraph` and `--trace`.

use super::*;
use serde_json::Value;

/// The words of the first line that ends in `name`, from `heading` on.
fn line<'a>(report: &'a str, heading: &str, name: &str) -> Vec<&'a str> {
    let mut lines = report.split_once(heading).unwrap_or_else(|| panic!("{report}")).1.lines();
    let found = lines.find(|line| line.split(" at 0x").next().unwrap().ends_with(name));
    found.unwrap_or_else(|| panic!("no {name} in {report}")).split_whitespace().collect()
}

fn percent(word: &str) -> f64 {
    word.trim_end_matches('%').parse().unwrap()
}

#[test]
fn a_profile_finds_the_work_its_tier_divergence_and_hypercalls() {
    let folder = Folder::new(GUEST);
    for config in [SIM, INTERPRETED, INTERPRETED_WARPS, COMPILED, COMPILED_WARPS, CPU] {
        let (turns, tier) =
            if config.1 == gpuwasm::Tier::Compile { (200_000, "compiled") } else { (20_000, "interpreted") };
        let words = format!("run m.wat --lanes 32 --invoke work {turns}");
        let finished = folder.on(config, &format!("{words} --profile"));
        assert_eq!(finished.stdout, folder.run(&words).stdout);
        let report = &finished.stderr;
        for (name, share) in [("heavy", 75.0), ("light", 25.0)] {
            let words = line(report, "profile", name);
            assert!((percent(words[0]) - share).abs() < 10.0 && words[2] == tier, "{config:?}: {report}");
        }
        assert_eq!(line(report, "hypercalls", "index")[..2], ["32", "0"]);
        assert_eq!(line(report, "hypercalls", "fd_write")[..2], ["0", "96"], "{config:?}");
        if config.2 == gpuwasm::Layout::Interleaved {
            // Half of the lanes wait there, until they are favoured and have ended.
            assert!(
                (10.0..50.0).contains(&percent(line(report, "divergence", "heavy")[0])),
                "{config:?}: {report}"
            );
        } else if config == SIM {
            assert_has(report, &["no lanes diverge"]);
        }
    }
}

#[test]
fn a_function_with_no_loop_is_charged_for_its_own_work() {
    let steps = "(i32.const 3) (i32.mul) ".repeat(100);
    let folder = Folder::new(format!(
        r#"(module (func $leaf (param i32) (result i32) (local.get 0) {steps})
             (func $caller (export "f") (param $n i32)
               (loop (drop (call $leaf (local.get $n))) (br_if 0 (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))))"#
    ));
    let report = folder.run("run m.wat --profile --invoke f 10000").stderr;
    assert!(percent(line(&report, "profile", "leaf")[0]) > 85.0, "{report}");
}

#[test]
fn a_flame_graph_has_the_stacks_and_names_stay_text() {
    let module = GUEST.replace("(func $heavy", &format!("(func $heavy {NASTY}"));
    let folder = Folder::new(module);
    let finished = folder.run("run m.wat --lanes 4 --invoke work 20000 --flamegraph f.svg --profile");
    let svg = folder.read("f.svg");
    assert_has(&svg, &["<title>work (", "<title>light (", r"[31m\n&lt;/text&gt;&lt;script&gt;&amp;"]);
    assert!(!svg.contains("<script>") && !svg.contains('\x1b') && !finished.stderr.contains('\x1b'));
    assert_eq!(svg.matches("<title>").count(), 4, "all, work and its two callees");

    assert_eq!(folder.run("run m.wat --invoke vote --lanes 2 --trace t.json --flamegraph f.svg").code, 0);
    assert_has(&folder.read("t.json"), &[r#""count":1"#]);
    assert_has(&folder.read("f.svg"), &["</svg>"]);
    for flag in ["--flamegraph", "--trace"] {
        assert_eq!(folder.run(&format!("run m.wat --invoke work 1 {flag} -")).code, 2);
        for path in ["m.wat/inside", "/dev/full"] {
            assert_eq!(
                folder.run(&format!("run m.wat --invoke work 1 {flag} {path}")).code,
                125,
                "{flag} {path}"
            );
        }
    }
}

#[test]
fn a_hypercall_has_the_name_that_it_is_imported_by() {
    let report =
        gpuwasm("run target/samples/words-g.wasm 1 30 --lanes 2 --verify 50 --profile --device sim").finish();
    assert!(
        line(&report.stderr, "hypercalls", " fd_write")[..2].iter().all(|count| *count != "0"),
        "{report:?}"
    );

    let name = &NASTY["(@name ".len()..NASTY.len() - 1];
    let folder = Folder::new(format!(
        r#"(module (import "env" {name} (func $f)) (func (export "_start") (call $f)))"#
    ));
    let finished = folder.run("run m.wat --trap-unknown-imports --trace t.json --profile");
    assert_has(&folder.read("t.json"), &[r#""\u001b[31m\n</text><script>&\"*/;# 7":1"#]);
    assert!(!finished.stderr.contains('\x1b'), "{finished:?}");
}

#[test]
fn a_timeline_has_every_launch_and_its_spans_nest() {
    let folder = Folder::new(GUEST);
    folder.on(COMPILED, "run m.wat --lanes 100 --invoke vote --trace t.json --stats-json stats");
    let events: Vec<Value> = serde_json::from_str(&folder.read("t.json")).unwrap();
    let stats = &json_lines(&folder.read("stats"))[0];
    let named = |name: &'static str| events.iter().filter(move |event| event["name"] == name);
    let launches = named("launch").count();
    assert!(launches > 5 && named("build").chain(named("load")).count() > 0);
    assert_eq!(["kernel", "transfers", "hypercall service"].map(|name| named(name).count()), [launches; 3]);
    let calls = named("hypercall service").flat_map(|event| event["args"]["hypercalls"].as_object().unwrap());
    let calls: u64 =
        calls.filter(|(name, _)| *name != "proc_exit").map(|(_, count)| count.as_u64().unwrap()).sum();
    assert_eq!(stats["hypercalls"], calls);
    let span =
        |event: &Value| [0, event["dur"].as_u64().unwrap()].map(|part| part + event["ts"].as_u64().unwrap());
    let spans: Vec<_> =
        events.iter().filter(|event| event["ph"] == "X").map(|event| (&event["tid"], span(event))).collect();
    for (track, [start, end]) in &spans {
        let straddles =
            |(other, [a, b]): &(&Value, [u64; 2])| other == track && a < start && start < b && b < end;
        assert!(!spans.iter().any(straddles));
    }
}
