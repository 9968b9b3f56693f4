//! Outputs that would land on one another, on an input, or outside their folder.

use super::*;
use crate::wasi::script::module;
use std::os::unix::fs::FileTypeExt;

#[test]
fn a_guest_leads_nothing_out_of_the_output_folder() {
    let folder = Folder::new();
    folder.write("outside/a", "");
    folder.write(
        "link.wat",
        module(&[r#"path_symlink "../../outside" 3 "b""#, r#"path_create_directory 3 "made""#]),
    );
    folder.stdout("batch link.wat --lanes 1 --output-dir lo/{} --results - ::: a a/b", "");
    folder.stdout("batch link.wat --repeat 1 --output-dir lo --stdout-file lo/{#0}/b/stdout", "");
    assert!(folder.path("lo/a/b/made").exists() && folder.path("lo/0/b/stdout").exists());
    assert_eq!(folder.list("outside"), ["a"]);
}

#[test]
fn each_input_has_an_output_folder_of_its_own() {
    let folder = Folder::new();
    let statuses = |words: &str, jobs: &str| {
        let finished = folder.run(&format!("batch guest.wat --results - --output-dir {words}"), jobs);
        column(&sorted_rows(&finished.stdout), "status")
    };
    let ids = ["a", ".", "", "a/.."].map(|id| format!("{{\"id\":\"{id}\"}}\n")).concat();
    assert_eq!(statuses("out/{} --jobs-file -", &ids), "exit error error error");
    assert_eq!(statuses("out/{/} --repeat 2 ::: a/x b/x", ""), "exit exit error error");
    assert_eq!(statuses("out/{/} --only 1 ::: a/x b/x", ""), "error");
    assert_eq!(statuses("out ::: a a", ""), "exit exit");
    folder.assert_fails("batch guest.wat --output-dir out/{} ::: .", "", 1, "it is out/ itself");
}

#[test]
fn no_output_replaces_a_file_of_the_command() {
    let folder = Folder::new();
    let words = "batch guest.wat --stdin-lines lines";
    folder.write("lines", "a\n");
    std::fs::hard_link(folder.path("lines"), folder.path("twin")).unwrap();
    folder.stdout(&format!("{words} --results rows.jsonl --stats-json stats"), "");
    let contents = || ["guest.wat", "lines", "rows.jsonl", "stats"].map(|name| folder.read(name));
    let before = contents();
    for (options, code, cause) in [
        ("--results rows.jsonl --stats-json stats", 2, "rows.jsonl exists"),
        ("--stats-json twin", 2, "it is the job file"),
        ("--stats-json ./guest.wat", 2, "it is the module"),
        ("--results rows.jsonl --resume --stats-json ./rows.jsonl", 2, "it is the results file"),
        ("--results new/rows --stats-json ./new/rows", 2, "it is the results file"),
        ("--results lines --overwrite", 2, "it is the job file"),
        ("--stdout-file lines", 1, "it is the job file"),
        ("--stdout-file guest.wat", 1, "it is the module"),
        ("--results new/1 --stdout-file new/{#}", 1, "it is the results file"),
    ] {
        folder.assert_fails(&format!("{words} {options}"), "", code, cause);
        assert_eq!(contents(), before, "{options}");
    }
    assert_eq!(column(&json_lines(&folder.read("new/1")), "status"), "error");
    folder.stdout(&format!("{words} --stats-json stats"), "");
    assert_eq!(json_lines(&folder.read("stats")).len(), 1);
}

#[test]
fn a_pipe_or_device_takes_the_stdout_of_every_job() {
    let folder = Folder::new();
    let batch = r#"printf 'a\nb\nc\n' | "$0" batch guest.wat --lanes 1 --stdin-lines - --stdout-file"#;
    for (script, expected) in [
        (format!("{batch} /dev/null"), ""),
        (format!("mkfifo pipe && {{ timeout 60 cat pipe & {batch} pipe && wait; }}"), "a\nb\nc\n"),
        (format!("ln -s /proc/self/fd/1 ours && {batch} ours >file && cat file"), "a\nb\nc\n"),
    ] {
        assert_eq!(folder.shell(&script).finish().parts(), (0, expected, ""), "{script}");
    }
    assert!(folder.path("pipe").metadata().unwrap().file_type().is_fifo());
}

#[test]
fn a_name_that_is_not_text_names_no_output() {
    use std::os::unix::ffi::OsStrExt;
    let folder = Folder::new();
    std::fs::write(folder.0.path().join(std::ffi::OsStr::from_bytes(b"caf\xe9")), "a").unwrap();
    let words = "batch guest.wat --stdin-files -";
    assert_eq!(folder.stdout(words, b"caf\xe9"), "a");
    for option in ["--stdout-file out/{}", "--output-dir out/{id}", "{/}"] {
        folder.assert_fails(&format!("{words} {option}"), b"caf\xe9", 1, "name, which is not UTF-8");
    }
    assert!(!folder.path("out").exists());
}
