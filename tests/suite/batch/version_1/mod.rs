//! Results files of version 1. The released commit e9b730f wrote those in this folder, with the commands below.

use super::*;

const PLAIN: &str = "batch guest.wat --stdin-lines -";
const RUN: &str = "run guest.wat --lanes 2";
const READS: &str = "batch guest.wat --invoke load --repeat 1 --dir-ro d";
const WRITES: &str = "batch guest.wat --invoke save --stdin-lines - --dir d";

fn with_rows(name: &str) -> Folder {
    let folder = Folder::new();
    folder.write("guest.wat", read("tests/suite/batch/version_1/guest.wat"));
    folder.write("rows.jsonl", read(&format!("tests/suite/batch/version_1/{name}.jsonl")));
    folder.write("d/note", "new");
    folder
}

fn resume(folder: &Folder, words: &str, stdin: &str) -> Finished {
    folder.run(&format!("{words} --results rows.jsonl --resume"), stdin)
}

#[test]
fn a_row_is_kept_at_its_own_index() {
    let folder = with_rows("plain");
    let before = folder.read("rows.jsonl");
    let finished = resume(&folder, PLAIN, "a\n?b\nc\nd\n");
    assert_eq!((finished.code, &*finished.stdout), (1, "a\n?b\nc\nd\n"));
    assert!(folder.read("rows.jsonl").starts_with(&before));
    assert_eq!(column(&folder.rows(), "v"), "1 1 1 2");

    assert_eq!(resume(&folder, PLAIN, "a\nd\n?b\nc\n").stdout, "a\nd\n?b\nc\n");
    assert_eq!(column(&folder.rows(), "v"), "1 2 2 2");
    assert_eq!(column(&sorted_rows(&folder.read("rows.jsonl.old")), "stdout"), "?b c");
}

#[test]
fn a_job_with_something_that_its_row_left_out_runs_again() {
    for (name, words, expected) in [("run", RUN, "newnew"), ("reads", READS, "new")] {
        let folder = with_rows(name);
        let before = folder.read("rows.jsonl");
        assert_eq!(resume(&folder, words, "new").stdout, expected);
        assert_eq!(folder.read("rows.jsonl.old"), before);
        let kept = resume(&with_rows(name), &format!("{words} --old-rows keep"), "new");
        assert_eq!(kept.stdout, expected.replace("new", "old"));
    }
}

#[test]
fn writes_to_a_mount_are_not_repeated_unasked() {
    for (choice, note, version) in [("keep", "new", "1"), ("rerun", "old\n", "2")] {
        let folder = with_rows("writes");
        let (before, refused) = (folder.read("rows.jsonl"), resume(&folder, WRITES, "old\n"));
        assert!(refused.code == 2 && refused.stderr.contains("--old-rows keep"), "{refused:?}");
        assert_eq!((folder.read("rows.jsonl"), folder.read("d/note")), (before, "new".into()));
        assert_eq!(resume(&folder, &format!("{WRITES} --old-rows {choice}"), "old\n").code, 0);
        assert_eq!((&*folder.read("d/note"), &*column(&folder.rows(), "v")), (note, version));
    }
}
