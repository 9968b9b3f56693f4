//! The options that change what a job sees.

use super::*;
use std::collections::HashSet;

#[test]
fn a_seed_follows_the_id_and_repeat_or_else_the_index() {
    let folder = Folder::new();
    let random = |words: &str, stdin: &str| -> Vec<String> {
        folder.stdout(&format!("{words} guest.wat --invoke random"), stdin).lines().map(Into::into).collect()
    };
    let by_index = random("batch --repeat 3 --seed 1", "");
    assert_eq!(random("run --lanes 3 --seed 1", ""), by_index);
    assert_eq!(random("run --lanes 3 --seed 1 --only 2", ""), by_index[2..]);
    assert_eq!(random("batch --repeat 3 --seed 1 --only 1", ""), by_index[1..2]);
    let by_id = random("batch --jobs-file - --repeat 2 --seed 1", "{\"id\":\"a\"}\n{\"id\":\"b\"}");
    assert_eq!(random("batch --jobs-file - --repeat 2 --seed 1", "{\"id\":\"b\"}"), by_id[2..]);
    let all: HashSet<_> =
        [by_index, by_id, random("batch --repeat 3 --seed 2", "")].concat().into_iter().collect();
    assert_eq!(all.len(), 10);
}

#[test]
fn a_virtual_clock_is_the_same_in_each_run() {
    let folder = Folder::new();
    let time = folder.stdout("run guest.wat --invoke clock --virtual-clock --threads 1", "");
    assert_eq!(
        folder.stdout("batch guest.wat --invoke clock --virtual-clock --repeat 2", ""),
        time.repeat(2)
    );
}

#[test]
fn mounts_and_files() {
    let folder = Folder::new();
    folder.write("data/other", "theirs");
    assert_eq!(folder.stdout("run guest.wat --invoke save --dir data::/data", "saved"), "");
    assert_eq!(folder.stdout("batch guest.wat --invoke load --dir-ro data --repeat 2", ""), "savedsaved");
    assert_eq!(folder.run("batch guest.wat --invoke save --dir-ro data --stdin-lines -", "x").code, 1);
    assert_eq!(folder.read("data/note"), "saved");
    let job = r#"{"files":{"/note":"data/other"}}"#;
    assert_eq!(folder.stdout("batch guest.wat --invoke load --jobs-file -", job), "theirs");
    folder.assert_fails("run guest.wat --dir gone", "", 125, "gone");
}

#[test]
fn unknown_imports_can_trap() {
    let folder = Folder::new();
    folder.write("odd.wat", r#"(module (import "env" "f" (func $f)) (func (export "_start") (call $f)))"#);
    folder.assert_fails("batch odd.wat --repeat 1", "", 125, "--trap-unknown-imports");
    folder.assert_fails("batch odd.wat --repeat 1 --trap-unknown-imports", "", 1, "job 0 trapped");
}

#[test]
fn only_keeps_the_index_and_lanes_caps_the_jobs_in_flight() {
    let folder = Folder::new();
    assert_eq!(
        folder.stdout("run echo.wat --lanes 9 --only 4", "in"),
        "echo.wat\nGPUWASM_INDEX=4\nGPUWASM_COUNT=9\nin"
    );
    assert_eq!(
        folder.stdout("batch echo.wat --only 1 --tag ::: a b", ""),
        "1\techo.wat\n1\tb\n1\tGPUWASM_INDEX=1\n"
    );
    folder.stdout("batch guest.wat --repeat 50 --lanes 3 --stats-json stats", "");
    let stats = json_lines(&folder.read("stats")).remove(0);
    assert!(stats["jobs"] == 50 && stats["lanes"].as_u64().unwrap() <= 3, "{stats}");
}
