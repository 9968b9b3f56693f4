//! No input is replaced, and no output is dropped.

use super::*;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

const REFUSAL: &str = "it is an input of this batch";

#[test]
fn no_output_replaces_an_input_by_any_path() {
    let folder = Folder::with_steps();
    folder.write("d/notes.txt", "the only copy");
    folder.write("list", "d/notes.txt\n");
    folder.write("jobs", r#"{"files":{"/in":"soft"}}"#);
    assert_eq!(folder.shell("ln d/notes.txt hard && ln -s d/notes.txt soft && ln -s d via").finish().code, 0);
    for (words, code) in [
        ("--stdin-files list --stdout-file {.}.txt", 1),
        ("--stdin-files list --stdout-file via/{/}", 1),
        ("--stdin-files list --stdout-file hard", 1),
        ("--stdin-files list --stdout-file {} fail", 1),
        ("--jobs-file jobs --stdout-file d/notes.txt", 1),
        ("--dir-ro d::/m --stdout-file d/{/} say {} ::: /m/notes.txt", 1),
        ("--dir-ro . --stdout-file {} say {} ::: soft", 1),
        ("--stdin-files list --output-dir {//} put /out/notes.txt x", 1),
        ("--stdin-files list --output-dir {//} rm /out/notes.txt", 1),
        ("--stdin-files list --stats-json hard", 2),
        ("--stdin-files list --results soft --overwrite", 2),
    ] {
        let finished = folder.run(&format!("batch steps.wasm {words}"), "");
        assert!(
            finished.code == code && (finished.stderr.contains(REFUSAL) || words.ends_with("fail")),
            "{words}: {finished:?}"
        );
        assert_eq!(
            ["d/notes.txt", "hard", "soft"].map(|name| folder.read(name)),
            ["the only copy"; 3],
            "{words}"
        );
    }
    let finished = folder.shell("\"$0\" run steps.wasm stdin 9 --stdout-file hard <soft").finish();
    assert!(
        finished.stderr.contains("it is stdin") && folder.read("hard") == "the only copy",
        "{finished:?}"
    );
}

#[test]
fn a_later_input_that_was_overwritten_is_an_error_in_each_run() {
    for output in ["--stdout-file out/{#}/f", "--output-dir out/{#} put /out/t x mv /out/t /out/f"] {
        let folder = Folder::with_steps();
        folder.write("a", "first");
        folder.write("out/1/f", "second");
        let batch =
            format!("batch steps.wasm stdin 9 --stdin-files - {output} --results rows.jsonl --resume");
        let mut child = folder.command(&batch).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        writeln!(stdin, "a").unwrap();
        while folder.read("out/1/f") == "second" {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(Duration::from_millis(10));
        }
        writeln!(stdin, "out/1/f").unwrap();
        drop(stdin);
        assert_eq!(child.wait().unwrap().code(), Some(1));
        folder.assert_fails(&batch, "a\nout/1/f\n", 1, "this batch has overwritten its input \"out/1/f\"");
        assert!(!folder.path("out/2").exists());
    }
}

#[test]
fn a_job_may_read_its_own_output_through_a_mount() {
    let words =
        "batch steps.wasm --repeat 1 --dir-ro .::/d --output-dir k put /out/f a cat /d/k/0/f add /out/f b";
    assert_eq!(Folder::with_steps().stdout(words, ""), "a .\n");
}

#[test]
fn a_failed_jobs_stdout_is_in_its_row_or_printed() {
    let folder = Folder::with_steps();
    let batch = "batch steps.wasm --stdout-file out/{} say {} {}";
    for order in ["", "--unordered"] {
        assert_eq!(folder.run(&format!("{batch} {order} ::: pass fail"), "").stdout, "fail ");
    }
    for _ in 0..2 {
        assert_eq!(
            folder.run(&format!("{batch} --results rows.jsonl --resume ::: pass fail"), "").stdout,
            ""
        );
        assert_eq!(column(&folder.rows(), "stdout"), " fail");
    }
    folder.write("blocked", "");
    assert_eq!(folder.run("batch steps.wasm --stdout-file blocked/{} say {} ::: a", "").stdout, "a .\n");
}

#[test]
fn stderr_that_cannot_be_stored_fails_the_command() {
    let folder = Folder::with_steps();
    for command in
        ["batch steps.wasm warn ::: a b", "run steps.wasm warn a --lanes 2", "run steps.wasm warn a"]
    {
        assert_eq!(folder.shell(&format!("\"$0\" {command} 2>/dev/full")).finish().code, 125);
    }
}

fn set_non_blocking(pipe: impl AsFd) {
    rustix::fs::fcntl_setfl(pipe, rustix::fs::OFlags::NONBLOCK).unwrap();
}

#[test]
fn pipes_that_another_program_left_non_blocking() {
    let (folder, word) = (Folder::with_steps(), "x".repeat(100));
    let pause = || std::thread::sleep(Duration::from_millis(200));
    for (words, lines) in [
        (format!("batch steps.wasm say {word} say {{}}"), 2000),
        (format!("batch steps.wasm warn {word} say {{}} --stdout-file /dev/null"), 2000),
        ("batch steps.wasm say --results -".into(), 2000),
        (format!("batch steps.wasm say {word} --dry-run"), 2000),
        ("run steps.wasm stdin 4000 --lanes 2".into(), 2 * 1023),
    ] {
        let ((input, mut feed), (mut drain, output)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
        set_non_blocking(&input);
        set_non_blocking(&output);
        let mut child = folder
            .command(&words)
            .stdin(input)
            .stderr(output.try_clone().unwrap())
            .stdout(output)
            .spawn()
            .unwrap();
        pause();
        feed.write_all(numbers(2000).as_bytes()).unwrap();
        drop(feed);
        pause();
        let mut printed = String::new();
        drain.read_to_string(&mut printed).unwrap();
        assert_eq!((child.wait().unwrap().code(), printed.lines().count()), (Some(0), lines), "{words}");
    }
}

#[test]
fn a_name_that_is_not_utf_8_concerns_its_own_job() {
    let folder = Folder::with_steps();
    for script in [
        r#"printf 'a\nb\344r\nc\n' | "$0" $B"#,
        r#"printf 'a\0b\344r\0c\0' | "$0" $B -0"#,
        r#""$0" $B ::: a "$(printf 'b\344r')" c"#,
    ] {
        let finished = folder.shell(script).env("B", "batch steps.wasm say").finish();
        assert_eq!((finished.code, &*finished.stdout), (1, "a .\nc .\n"));
        assert!(
            finished.stderr.contains("job 1 ended with error") && finished.stderr.contains("not UTF-8"),
            "{finished:?}"
        );
    }
}

#[test]
fn the_export_with_no_name_runs_and_a_module_with_nothing_to_run_says_so() {
    let folder = Folder::new();
    let module = |exports: &str| {
        format!(
            r#"(module (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
        (memory (export "memory") 1) (func (export "_initialize")) {exports})"#
        )
    };
    folder.write(
        "both.wat",
        module(r#"(func (export "") (call $exit (i32.const 7))) (func (export "_start"))"#),
    );
    assert_eq!(folder.run("run both.wat", "").parts(), (7, "", ""));
    folder.write("idle.wat", module(r#"(func (export "f"))"#));
    folder.assert_fails(
        "run idle.wat",
        "",
        0,
        "only `_initialize` runs; name a function to call with --invoke",
    );
    assert_eq!(folder.stdout("run idle.wat --invoke f", ""), "");
}
