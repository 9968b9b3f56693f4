//! Sources and placeholders.

use super::*;
use serde_json::json;

#[test]
fn each_source_reaches_the_guest() {
    let folder = Folder::new();
    folder.write("a.txt", "A\n");
    for (words, stdin, first, second) in [
        ("x ::: a ::: 1 2", "", "x\na\n1\n@", "x\na\n2\n@"),
        ("x", " a b \n{}\n", "x\n a b \n@", "x\n{}\n@"),
        ("--args-file -", "a,1\nb,\n", "a\n1\n@", "b\n\n@"),
        ("x --stdin-lines -", "a\nb", "x\n@a\n", "x\n@b\n"),
        ("--stdin-lines - --lines-per-job 2", "a\n\nb\nc\n", "@a\nb\n", "@c\n"),
        ("--stdin-files -", "a.txt\na.txt\n", "@A\n", "@A\n"),
        ("--repeat 2", "unread\n", "@", "@"),
        ("-0", "a\nb\0c\r\0", "a\nb\n@", "c\r\n@"),
        (
            "x --jobs-file -",
            "{\"args\":[\"{}\",1.10],\"env\":{\"A\":\"1\"},\"stdin\":\"s\"}\n{\"stdin_base64\":\"dA==\"}",
            "x\n{}\n1.10\nA=1\n@s",
            "x\n@t",
        ),
    ] {
        let job = |index, text: &str| {
            format!("echo.wat\n{}", text.replace('@', &format!("GPUWASM_INDEX={index}\n")))
        };
        assert_eq!(folder.stdout(&format!("batch echo.wat {words}"), stdin), job(0, first) + &job(1, second));
    }
}

#[test]
fn many_jobs_keep_their_order_on_a_device() {
    let (folder, lines) = (Folder::new(), numbers(3000));
    folder.write("lines", &lines);
    for source in ["-", "lines"] {
        let mut command = folder.command(&format!("batch guest.wat --stdin-lines {source}"));
        assert!(command.args(INTERPRETED.flags()).finish_with(lines.as_bytes()).parts() == (0, &lines, ""));
    }
}

#[test]
fn placeholders() {
    let folder = Folder::new();
    for (words, expected) in [
        (
            "{.} {/} {//} {/.} ::: d.e/a.b.c plain /x d.e/f/",
            "d.e/a.b a.b.c d.e a.b|plain plain . plain|/x x / x|d.e/f/  d.e ",
        ),
        ("{2}-{1} {#}/{#0} ::: a b ::: c", "c-a 1/0|c-b 2/1"),
        ("{1/.} {2.} ::: a/b.c ::: d.e", "b d"),
        ("{{{}}} }} ::: {1}", "{{1}} }"),
        ("{{}} ::: a", "{} a"),
        ("{#} ::: a b", "1|2"),
        ("{} --repeat 2 {#0} ::: a b", "a 0|a 1|b 2|b 3"),
        ("-- -v {} ::: -x --y", "-v -x|-v --y"),
        ("-5 ::: -1e-3 -0 007", "-5 -1e-3|-5 -0|-5 007"),
        ("--header {B} {a} ::: A 1 ::: b 2 3", "2 1|3 1"),
        ("::: a b :::", ""),
        ("--only 2 ::: a b ::: c d", "b c"),
    ] {
        assert_eq!(folder.arguments(words, ""), expected, "{words}");
    }
    assert_eq!(folder.arguments("{/.} --stdin-files -", "d/a.md"), "a");
    assert_eq!(folder.arguments("{id} --jobs-file -", r#"{"id":"x","args":["y"]}"#), "x y");
    let whole = folder.stdout("batch echo.wat --dry-run {} ={} ::: a ::: b", "");
    assert_eq!(json_lines(&whole), [json!({"args": ["a", "b", "=a b"]})]);
    assert_eq!(folder.stdout("run echo.wat {x} :::", ""), "echo.wat\n{x}\n:::\n");
}

#[test]
fn wrong_usage_leaves_no_results_file() {
    let folder = Folder::new();
    for (words, cause) in [
        ("{nope} ::: a", "unknown placeholder {nope}"),
        ("{2} ::: a", "has 1 column"),
        ("{0} ::: a", "unknown placeholder {0}"),
        ("{ ::: a", "not closed"),
        ("{} --repeat 2", "no input"),
        ("--stdout-file {x} ::: a", "unknown placeholder {x}"),
        ("{c} --header --args-file -", "stdin, line 1, has the columns [\"a\", \"b\"]"),
        ("--args-lines - ::: a", "one source"),
        ("--args-lines - --stdin-lines -", "cannot be used with"),
        ("--lines-per-job 2", "needs --stdin-lines"),
        ("--only 2 ::: a b", "there are 2 job(s)"),
        ("-v ::: a", "use '-- -v'"),
    ] {
        folder.assert_fails(&format!("batch echo.wat --results rows.jsonl {words}"), "a,b\n1,2\n", 2, cause);
        assert!(!folder.path("rows.jsonl").exists(), "{words}");
    }
}

#[test]
fn a_dry_run_is_a_jobs_file() {
    let folder = Folder::new();
    folder.write("a.txt", "A\n");
    for (source, stdin) in
        [("--stdin-lines", &b"a\n\xff\n"[..]), ("--stdin-files", b"a.txt"), ("--args-file", b"a;b")]
    {
        let rows = |words: &str, stdin| {
            sorted_rows(&folder.stdout(&format!("batch echo.wat --results - {words} -"), stdin))
        };
        let words = format!("x{{#}} --repeat 2 {source}");
        let jobs = folder.stdout(&format!("batch echo.wat --dry-run {words} -"), stdin);
        let (direct, again) = (rows(&words, stdin), rows("--jobs-file", jobs.as_bytes()));
        for key in ["id", "key", "args", "stdout", "stdout_base64"] {
            assert_eq!(column(&direct, key), column(&again, key), "{source}");
        }
    }
}

#[test]
fn a_missing_input_fails_its_job_alone() {
    let folder = Folder::new();
    folder.write("a", "A");
    let finished = folder.run("batch guest.wat --stdin-files - --results rows.jsonl", "a\ngone\na\nlost\n");
    assert_eq!((finished.code, &*finished.stdout), (1, "AA"));
    assert!(finished.stderr.contains("2 jobs (1, 3) ended with errors"), "{finished:?}");
    assert_eq!(column(&folder.rows(), "status"), "exit error exit error");
    assert!(plain(&folder.rows()[3]["message"]).contains("lost"));
}
