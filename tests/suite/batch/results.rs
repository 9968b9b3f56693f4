//! Rows, keys, and resuming.

use super::*;
use serde_json::json;
use std::collections::HashSet;

const LINES: &str = "batch guest.wat --stdin-lines - --results rows.jsonl";

impl Folder {
    /// Resumes, and gives the exit code, stdout and how many jobs ran.
    fn resume(&self, words: &str, stdin: &str) -> (i32, String, u64) {
        let finished = self.run(&format!("{words} --resume --stats-json stats"), stdin);
        (finished.code, finished.stdout, json_lines(&self.read("stats"))[0]["jobs"].as_u64().unwrap())
    }

    fn keep_rows(&self, indices: &[usize]) {
        let rows = self.rows();
        self.write(
            "rows.jsonl",
            indices.iter().map(|&index| format!("{}\n", rows[index])).collect::<String>(),
        );
    }
}

#[test]
fn a_row_tells_its_job() {
    let folder = Folder::new();
    for (words, stdin, expected) in [
        ("x ::: a ::: b", "", json!([null, ["a", "b"], ["x", "a", "b"]])),
        ("{b} --header --args-file -", " A ,b\n1,2", json!([null, {"a": "1", "b": "2"}, ["2"]])),
        ("--stdin-lines -", "secret", json!([null, null, []])),
        ("--stdin-files -", "echo.wat", json!(["echo.wat", ["echo.wat"], []])),
        ("--jobs-file -", r#"{"id":7,"args":["a"]}"#, json!([7, [], ["a"]])),
    ] {
        let row =
            json_lines(&folder.stdout(&format!("batch guest.wat --results - {words}"), stdin)).remove(0);
        assert_eq!(json!([row["id"], row["input"], row["args"]]), expected);
    }
}

#[test]
fn a_key_holds_what_a_job_is_given_and_no_limit() {
    let folder = Folder::new();
    let keys = |words: &str, job: &str| {
        let words = format!("batch guest.wat --jobs-file - --results - --repeat 2 {words}");
        let rows = sorted_rows(&folder.run(&words, job).stdout);
        [0, 1].map(|index| plain(&rows[index]["key"]))
    };
    let plain_keys = keys("", "{}");
    assert_eq!(keys("--fuel 1 --timeout 9s --max-memory 1MiB --lanes 1 --tag", "{}"), plain_keys);
    assert_eq!(plain_keys[0], plain_keys[1]);
    let mut seen = HashSet::from([plain_keys[0].clone()]);
    let options = [
        "x",
        "--env A=1",
        "--dir .",
        "--dir-ro .",
        "--dir .::/a",
        "--invoke clock",
        "--virtual-clock",
        "--output-dir o",
    ];
    options.iter().for_each(|words| assert!(seen.insert(keys(words, "{}")[0].clone()), "{words}"));
    for (words, job) in
        [("--seed 1", "{}"), ("--seed 2", "{}"), ("--seed 1", r#"{"id":"a"}"#), ("--stdout-file o/{#}", "{}")]
    {
        assert!(keys(words, job).into_iter().all(|key| seen.insert(key)), "{words}");
    }
    for content in ["1", "2"] {
        folder.write("f", content);
        for job in [
            r#"{"id":"@"}"#,
            r#"{"env":{"B":"@"}}"#,
            r#"{"stdin":"x@"}"#,
            r#"{"stdin_file":"f"}"#,
            r#"{"files":{"/g":"f"}}"#,
        ] {
            assert!(seen.insert(keys("", &job.replace('@', content))[0].clone()), "{job}");
        }
    }
}

/// Stored rows are matched by their key, so its value is part of the format.
#[test]
fn keys_do_not_change() {
    let folder = Folder::new();
    folder.write("m.wat", r#"(module (func (export "_start")))"#);
    let job = r#"{"id":"a","args":["b"],"env":{"C":"d"},"stdin":"e","files":{"/f":"m.wat"}}"#;
    let words = "batch m.wat --jobs-file - --results - --seed 1 --virtual-clock --dir-ro .::/g --stdout-file h --output-dir i";
    assert_eq!(json_lines(&folder.stdout(words, job))[0]["key"], "dab10372b3f18127fa438729f78371d7");
}

#[test]
fn kept_rows_move_with_their_jobs() {
    let folder = Folder::new();
    assert_eq!(folder.resume(LINES, "a\nb\nc\nd\n"), (0, "a\nb\nc\nd\n".into(), 4));
    let before = folder.rows();
    folder.assert_fails(LINES, "a\n", 2, "--resume");
    assert_eq!(folder.resume(LINES, "new\nc\na\nb\nb\n"), (0, "new\nc\na\nb\nb\n".into(), 2));
    let after = folder.rows();
    assert_eq!((&*column(&after, "index"), &*column(&after, "stdout")), ("0 1 2 3 4", "new c a b b"));
    assert_eq!(after[1]["seconds"], before[2]["seconds"]);
    assert_eq!(folder.resume(&format!("{LINES} --tag --unordered"), "a\n"), (0, "0\ta\n".into(), 0));
    assert_eq!(folder.resume(LINES, ""), (0, "".into(), 0));
    assert_eq!(column(&folder.rows(), "stdout"), "a");
}

#[test]
fn equal_keys_match_at_the_same_index_first() {
    let folder = Folder::new();
    let words = "run echo.wat --lanes 6 --results rows.jsonl";
    let whole = folder.stdout(words, "");
    folder.keep_rows(&[5, 3, 1]);
    assert_eq!(folder.resume(words, ""), (0, whole.clone(), 3));
    assert_eq!(column(&folder.rows(), "index"), "0 1 2 3 4 5");
    folder.keep_rows(&[5, 0]);
    assert_eq!(folder.resume(&format!("{words} --only 2"), "").2, 1);
    assert_eq!(column(&folder.rows(), "index"), "0 2 5");
}

#[test]
fn a_long_list_can_be_turned_round() {
    let (folder, lines) = (Folder::new(), numbers(9000));
    folder.stdout(LINES, &lines);
    let reversed: String = lines.split_inclusive('\n').rev().collect();
    assert!(folder.resume(LINES, &reversed) == (0, reversed.clone(), 0));
    assert!(column(&folder.rows(), "stdout") == reversed.trim_end().replace('\n', " "));
}

#[test]
fn failed_jobs_are_kept_unless_they_are_retried() {
    let folder = Folder::new();
    let words = "batch troubles.wat --invoke count --results rows.jsonl ::: 1 9999 2";
    assert_eq!(folder.resume(&format!("{words} --fuel 100"), ""), (1, "0\n0\n".into(), 3));
    assert_eq!(folder.resume(words, ""), (1, "0\n0\n".into(), 0));
    folder.assert_fails(&format!("{words} --resume"), "", 1, "job 1 ran out of fuel");
    let failed = folder.rows().remove(1);
    assert_eq!(folder.resume(&format!("{words} --retry-failed"), ""), (0, "0\n0\n0\n".into(), 1));
    assert_eq!(column(&folder.rows(), "ok"), "true true true");
    // As if it had been killed before it removed the old row.
    folder.write("rows.jsonl", format!("{failed}\n{}", folder.read("rows.jsonl")));
    assert_eq!(folder.resume(words, ""), (0, "0\n0\n0\n".into(), 0));
    assert_eq!(folder.rows().len(), 3);
}

#[test]
fn a_torn_last_line_is_dropped_and_no_other() {
    let folder = Folder::new();
    folder.stdout(LINES, "a\nb\n");
    for (cut, reruns) in [(1, 0), (2, 1), (60, 1)] {
        let whole = folder.read("rows.jsonl");
        folder.write("rows.jsonl", &whole[..whole.len() - cut]);
        assert_eq!(folder.resume(LINES, "a\nb\n"), (0, "a\nb\n".into(), reruns));
        assert!(folder.rows().len() == 2 && folder.read("rows.jsonl").ends_with('\n'));
    }
    let rows = folder.read("rows.jsonl");
    for other in
        ["notes".into(), "{\"id\":1}".into(), format!("{{\n{rows}"), rows.replace("\"v\":2", "\"v\":3")]
    {
        folder.write("rows.jsonl", &other);
        folder.assert_fails(&format!("{LINES} --resume"), "a\n", 125, "rows.jsonl: line 1 is not a row");
        assert_eq!(folder.read("rows.jsonl"), other);
    }
    folder.write("rows.jsonl", rows.replace("\"stdout\":", "\"stdout_base64\":"));
    folder.assert_fails(&format!("{LINES} --resume"), "a\n", 125, "rows.jsonl: its output is not base64");
    folder.assert_fails("batch guest.wat --results - --resume", "", 2, "not a file");
    folder.assert_fails("batch guest.wat --resume", "", 2, "--results");
}

#[test]
fn rows_of_jobs_that_were_not_reached_stay() {
    let folder = Folder::new();
    let words = "batch guest.wat --jobs-file - --results rows.jsonl";
    folder.stdout(words, "{\"id\":1}\n{\"id\":2}\n");
    assert_eq!(folder.resume(words, "{\"id\":1}\noops\n{\"id\":2}\n").0, 125);
    assert_eq!(folder.resume(words, "{\"id\":1}\n{\"id\":2}\n").2, 0);
}

#[test]
fn cancelled_jobs_rerun() {
    let folder = Folder::new();
    folder.assert_fails(&format!("{LINES} --halt"), "~\n?\n", 1, "1 job(s) were cancelled");
    assert_eq!(column(&folder.rows(), "status"), "cancelled exit");
    assert_eq!(folder.resume(&format!("{LINES} --fuel 999"), "~\n?\n"), (1, "~\n?\n".into(), 1));
    assert_eq!(column(&folder.rows(), "status"), "out_of_fuel exit");
}

#[test]
fn rows_that_match_no_job_move_aside() {
    let folder = Folder::new();
    let old = || column(&json_lines(&folder.read("rows.jsonl.old")), "stdout");
    folder.stdout(&format!("{LINES} --lanes 1"), "a\nb\nc\n");
    folder.resume(&format!("{LINES} --only 0"), "new\na\nb\nc\n");
    assert!(folder.rows().len() == 4 && !folder.path("rows.jsonl.old").exists());
    folder.assert_fails(&format!("{LINES} --resume"), "b\n", 0, "moved 3 earlier row(s)");
    assert_eq!((&*column(&folder.rows(), "stdout"), &*old()), ("b", "a c new"));
    folder.resume(LINES, "d\n");
    assert_eq!(old(), "a c new b");
    folder.write("rows.jsonl", folder.read("rows.jsonl.old") + &folder.read("rows.jsonl"));
    assert_eq!(folder.resume(LINES, "a\nb\nc\nd\n"), (0, "a\nb\nc\nd\n".into(), 0));
}

#[test]
fn a_halted_batch_leaves_no_index_twice() {
    let folder = Folder::new();
    folder.stdout(LINES, "a\nb\n");
    folder.resume(&format!("{LINES} --halt --lanes 1"), "?\na\nb\n");
    assert_eq!((&*column(&folder.rows(), "index"), &*column(&folder.rows(), "stdout")), ("0 1", "? b"));
    assert_eq!(column(&json_lines(&folder.read("rows.jsonl.old")), "stdout"), "a");
}

#[test]
fn a_job_whose_stdout_file_is_gone_reruns() {
    let (folder, words) = (Folder::new(), format!("{LINES} --stdout-file out/{{#}}"));
    assert_eq!(folder.resume(&words, "a\nb\n?\n").2, 3);
    std::fs::remove_file(folder.path("out/2")).unwrap();
    assert_eq!(folder.resume(&words, "a\nb\n?\n").2, 1);
    assert_eq!((&*folder.read("out/2"), folder.rows().len()), ("b\n", 3));
}
