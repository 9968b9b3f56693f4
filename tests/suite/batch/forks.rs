//! `--fork-at` and `--init` with the command's other options.

use super::*;

const FORKED: &str = "batch steps.wasm --fork-at stdin --stdin-lines -";

impl Folder {
    fn stat(&self, key: &str) -> u64 {
        json_lines(&self.read("stats.json"))[0][key].as_u64().unwrap()
    }
}

#[test]
fn the_start_has_the_common_arguments_and_no_index() {
    let folder = Folder::with_steps();
    let steps = "env K env GPUWASM_INDEX env GPUWASM_COUNT script";
    let printed = folder.stdout(&format!("{FORKED} --env K=V {steps}"), "index\nenv GPUWASM_INDEX\n");
    assert_eq!(printed, "V (null) (null) 0 .\nV (null) (null) (null) .\n");
    let printed = folder.stdout(&format!("run steps.wasm --lanes 2 --fork-at STDIN {steps}"), "index");
    assert_eq!(printed, "(null) (null) 2 0 .\n(null) (null) 2 1 .\n");
    assert_eq!(
        folder.stdout("run steps.wasm --fork-at stdin --max-output 3 say live flush script", "say on"),
        "live on .\n"
    );
    folder.assert_fails(
        "batch steps.wasm --fork-at stdin script say ::: a b",
        "",
        1,
        "has read the arguments",
    );
    folder.assert_fails(
        "run steps.wasm --fork-at stdin say a",
        "",
        125,
        "ended before it read stdin (--fork-at)",
    );
    folder.assert_fails("run steps.wasm --fork-at main", "", 2, "possible values: stdin");
    folder.assert_fails("run steps.wasm --init setup", "", 125, "exports no function \"setup\"");
}

#[test]
fn seed_only_and_verify_give_the_same_jobs() {
    let (folder, scripts) = (Folder::with_steps(), "random\nrandom\nrandom\n");
    let words = format!("{FORKED} --seed 3 random script");
    let all = folder.run(&words, scripts);
    assert_eq!(all.stderr.matches("drew random bytes").count(), 1, "{all:?}");
    assert_eq!(
        folder.run(&format!("{words} --only 2"), scripts).stdout,
        format!("{}\n", all.stdout.lines().last().unwrap())
    );
    let verified = folder.run(&format!("{words} --verify 100 {}", INTERPRETED.flags().join(" ")), scripts);
    assert!(
        verified.code == 0 && verified.stdout == all.stdout && verified.stderr.contains("3 job(s) ran again"),
        "{verified:?}"
    );
}

#[test]
fn a_row_holds_while_its_flags_and_what_the_start_saw_are_the_same() {
    let folder = Folder::with_steps();
    let resume = |flags: &str, scripts: &str| {
        let options = "--dir d::/d --stdin-lines - --results rows.jsonl --resume --stats-json stats.json";
        let steps = "cat /d/table env K open-log /d/log script";
        let stdout = folder.run(&format!("batch steps.wasm {options} {flags} {steps}"), scripts).stdout;
        (stdout.replace(" (null)", "").replace(" .\n", "|"), folder.stat("jobs"))
    };
    folder.write("d/table", "old");
    assert_eq!(resume("--fork-at stdin", "say a\nemit x\n"), ("old a|old|".into(), 2));
    assert_eq!(resume("--fork-at stdin", "say b\nemit x\nsay a\n"), ("old b|old|old a|".into(), 1));
    assert_eq!(resume("--fork-at stdin", "say b\nemit x\nsay a\n").1 + folder.stat("shared_fuel"), 0);
    folder.write("d/table", "newer");
    assert_eq!(resume("--fork-at stdin", "say b\n"), ("newer b|".into(), 1));
    assert_eq!(resume("", "say b\n"), ("newer b|".into(), 1));
    assert_eq!(folder.read("d/log"), "x");
}

#[test]
fn stats_name_the_flag_that_would_save_most() {
    let folder = Folder::with_steps();
    let advice = |words: &str| {
        let finished = folder.run(
            &format!("batch --stdin-lines - --stats --stats-json stats.json {words}"),
            "spin 1000\n".repeat(9),
        );
        assert_eq!(finished.code, 0, "{finished:?}");
        finished.stderr.lines().find(|line| line.contains("would save")).map(String::from)
    };
    assert!(advice("steps.wasm time spin 99000 script").unwrap().contains("--fork-at stdin would save 8"));
    assert_eq!(advice("steps.wasm time script spin 99000"), None);
    for flag in ["", "--fork-at stdin"] {
        assert_eq!(advice(&format!("steps.wasm {flag} spin 99000 script")), None);
        assert!(folder.stat("shared_fuel") > 99_000);
    }
    assert!(
        advice("steps.wasm --no-shared-start spin 99000 script").is_some() && folder.stat("shared_fuel") == 0
    );
    folder.write(
        "reactor.wat",
        r#"(module (import "gpuwasm" "index" (func $index (result i32))) (func (export "f"))
          (func (export "_initialize") (local $n i32) (local.set $n (i32.add (call $index) (i32.const 9000)))
            (loop $l (br_if $l (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))))"#,
    );
    assert!(advice("reactor.wat --invoke f").unwrap().contains("--init _initialize"));
}

#[test]
fn call_logs_and_profiles_include_the_start() {
    let folder = Folder::with_steps();
    let log = folder.run(&format!("{FORKED} --trace-calls script"), "pass\npass\n").stderr;
    let count = |start: &str, call: &str| {
        log.lines().filter(|line| line.starts_with(start) && line.contains(call)).count()
    };
    assert!(
        count("start:", "args_get") > 0 && count("job", "args_get") == 0 && count("job 1:", "fd_read") > 0,
        "{log}"
    );
    let profile = folder.run(&format!("{FORKED} --profile spin 300000 script"), "pass\npass\n").stderr;
    assert!(profile.lines().nth(2).unwrap().ends_with("spin") && profile.contains("args_get"), "{profile}");
}

#[test]
fn a_job_that_was_unlike_the_first_runs_again_on_resume() {
    let folder = Folder::with_steps();
    let words = "batch steps.wasm --fork-at stdin --jobs-file - --results rows.jsonl --resume -- script";
    let plain = r#"{"stdin": "say plain"}"#;
    let with_file = r#"{"stdin": "say first", "files": {"/own": "steps.wasm"}}"#;
    folder.assert_fails(words, format!("{with_file}\n{plain}\n"), 1, "seen which folders");
    assert_eq!(folder.run(words, plain).stdout, "plain .\n");
}
