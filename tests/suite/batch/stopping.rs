//! Batches that are stopped: by `--halt`, a signal, a full disk or a closed stdout.

use super::*;
use std::io::{BufRead, BufReader, Write};

#[test]
fn halt_takes_no_more_jobs() {
    let folder = Folder::new();
    let endless = "--repeat 100000000000 --halt";
    folder.assert_fails(
        &format!("batch troubles.wat --invoke end {endless} ::: 1"),
        "",
        1,
        "exited with code 3",
    );
    folder.assert_fails(
        &format!("batch guest.wat --stdout-file echo.wat/{{#}} {endless}"),
        "",
        1,
        "cannot write to",
    );
    // Job 7 would spin, and job 2 is the first that fails.
    let finished = gpuwasm("run tests/guests/by_index.wat --lanes 8 --halt --device sim").finish();
    assert_eq!(finished.code, 2);
}

#[test]
fn a_killed_batch_resumes_with_one_row_and_one_file_for_each_job() {
    let (folder, lines) = (Folder::new(), numbers(1500));
    folder.write("lines", &lines);
    let words = "batch guest.wat --stdin-lines lines --stdout-file out/{#0} --results rows.jsonl --resume";
    let length = || folder.path("rows.jsonl").metadata().map_or(0, |file| file.len());
    for _ in 0..4 {
        let (before, mut child) = (length(), folder.command(words).spawn().unwrap());
        while length() <= before && child.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(3));
        }
        child.kill().and_then(|()| child.wait()).unwrap();
        for name in folder.list("out").iter().filter(|name| !name.starts_with('.')) {
            assert_eq!(folder.read(&format!("out/{name}")), format!("{name}\n"));
        }
    }
    folder.stdout(words, "");
    assert!(column(&folder.rows(), "index") == lines.trim_end().replace('\n', " "));
    assert_eq!(folder.list("out").len(), 1500);
}

#[test]
fn an_interrupt_keeps_finished_rows_and_a_second_writer_is_refused() {
    let folder = Folder::new();
    let words = "batch guest.wat --stdin-lines - --results rows.jsonl --resume";
    let mut child = folder.command(words).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    write!(stdin, "a\nb\n~\n").unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.by_ref().take(2).count(), 2);
    folder.assert_fails(words, "", 2, "another gpuwasm is writing to rows.jsonl");
    assert_eq!(folder.shell(&format!("kill -INT {}", child.id())).finish().code, 0);
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!(column(&folder.rows(), "stdout"), "a b");
}

#[test]
fn a_closed_stdout_ends_the_batch_and_keeps_its_rows() {
    let folder = Folder::new();
    for option in ["--results rows.jsonl", "--dry-run"] {
        let script =
            format!("(\"$0\" batch echo.wat --repeat 100000000000 {option}; echo $? >&2) | head -n 1");
        assert_eq!(folder.shell(&script).finish().stderr, "141\n");
    }
    assert_eq!(folder.rows()[0]["index"], 0);
}

#[test]
fn a_full_disk_ends_the_batch_and_leaves_whole_rows() {
    let folder = Folder::new();
    for (limit, option, cause) in [
        ("unlimited", "> /dev/full", "No space left"),
        ("unlimited", "--results /dev/full", "No space left"),
        ("9", "--results rows.jsonl", "File too large"),
        ("0", "--stdout-file out/{#}", "File too large"),
    ] {
        let script = format!("ulimit -f {limit}; \"$0\" batch echo.wat --repeat 100000000000 {option}");
        let finished = folder.shell(&script).finish();
        assert!(finished.code == 125 && finished.stderr.contains(cause), "{option}: {}", finished.stderr);
    }
    assert!(folder.rows().len() > 5 && folder.list("out").is_empty());
}
