//! `--resume` reuses a row only if what its job saw is unchanged, and what it wrote is still there.

use super::*;
use std::fs;
use std::time::{Duration, Instant};

impl Folder {
    /// Resumes `steps.wasm`, and gives its lines as `a|b` and how many jobs ran.
    fn resume_with(&self, words: &str, stdin: &str) -> (String, u64) {
        let (command, rest) = words.split_once(' ').unwrap();
        let options = "--results rows.jsonl --resume --stats-json stats.json";
        let finished = self.run(&format!("{command} steps.wasm {options} {rest}"), stdin);
        assert!(finished.code <= 1 && !finished.stderr.contains("error"), "{words}: {finished:?}");
        let lines: Vec<_> = finished.stdout.lines().map(|line| line.trim_end_matches([' ', '.'])).collect();
        (lines.join("|"), json_lines(&self.read("stats.json"))[0]["jobs"].as_u64().unwrap())
    }

    #[track_caller]
    fn assert_resumes(&self, words: &str, output: &str, ran: u64) {
        assert_eq!(self.resume_with(words, ""), (output.into(), ran));
    }

    /// Kills a batch once `is_ready` holds.
    fn kill(&self, words: &str, is_ready: impl Fn() -> bool) {
        let mut child =
            self.command(&format!("batch steps.wasm --results rows.jsonl {words}")).spawn().unwrap();
        let started = Instant::now();
        while !is_ready() {
            assert!(started.elapsed().as_secs() < 60 && child.try_wait().unwrap().is_none());
            std::thread::sleep(Duration::from_millis(10));
        }
        child.kill().and_then(|()| child.wait()).unwrap();
    }

    fn holds(&self, name: &str, content: &str) -> bool {
        fs::read_to_string(self.path(name)).is_ok_and(|text| text == content)
    }
}

#[test]
fn the_stdin_of_run_counts_as_far_as_it_was_read() {
    let folder = Folder::with_steps();
    for (stdin, output, ran) in [("apple", "app|app", 2), ("apply", "app|app", 0), ("pear", "pea|pea", 2)] {
        assert_eq!(folder.resume_with("run --lanes 2 stdin 3", stdin), (output.into(), ran), "{stdin}");
    }
    for (stdin, ran) in [("", 1), ("", 0), ("ab", 1), ("ab", 0), ("abc", 1), ("ab", 1)] {
        assert_eq!(folder.resume_with("run stdin 99", stdin), (stdin.into(), ran), "{stdin}");
    }
}

#[test]
fn a_stdin_that_no_job_read_is_not_waited_for() {
    let folder = Folder::with_steps();
    folder.assert_resumes("run say a", "a", 1);
    let mut child = folder.command("run steps.wasm say a --results rows.jsonl --resume").spawn().unwrap();
    let _open = child.stdin.take();
    assert_eq!(text(&child.wait_with_output().unwrap().stdout), "a .\n");
}

#[test]
fn the_index_and_the_count_matter_only_to_jobs_that_asked() {
    for device in ["--device sim", "--device opencl --tier interpret"] {
        let folder = Folder::with_steps();
        folder.assert_resumes(&format!("run {device} --lanes 2 env GPUWASM_COUNT"), "2|2", 2);
        folder.assert_resumes(&format!("run {device} --lanes 2 env GPUWASM_COUNT"), "2|2", 0);
        folder.assert_resumes(&format!("run {device} --lanes 3 env GPUWASM_COUNT"), "3|3|3", 3);
    }
    let folder = Folder::with_steps();
    folder.assert_resumes("run --lanes 2 count", "2|2", 2);
    folder.assert_resumes("run --lanes 3 count", "3|3|3", 3);
    folder.assert_resumes("run --lanes 2 index", "0|1", 2);
    folder.assert_resumes("run --lanes 3 index", "0|1|2", 1);
    folder.assert_resumes("run env GPUWASM_INDEX", "(null)", 1);
    folder.assert_resumes("run --lanes 1 env GPUWASM_INDEX", "0", 1);

    let lists = "::: say env ::: GPUWASM_INDEX";
    folder.assert_resumes(&format!("batch {lists}"), "GPUWASM_INDEX|1", 2);
    folder.assert_resumes(&format!("batch {}", lists.replace("say env", "env say")), "0|GPUWASM_INDEX", 1);
    folder.assert_resumes("batch ::: index pass index", "0||2", 3);
    folder.assert_resumes("batch ::: pass index index", "|1|2", 1);
    assert_eq!(column(&folder.rows(), "index"), "0 1 2");
}

#[test]
fn files_listings_and_missing_paths_count() {
    let folder = Folder::with_steps();
    folder.write("d/a", "old");
    folder.write("d/sub/x", "");
    std::os::unix::fs::symlink("a", folder.path("d/link")).unwrap();
    folder.write("jobs", "cat,/d/a\ncat,/d/link\nsize,/d/a\nls,/d/sub\ncat,/d/no/such\n");
    let batch = "batch --dir-ro d::/d --args-file jobs";
    folder.assert_resumes(batch, "old|old|3|x|E44", 5);
    folder.write("d/unseen", "");
    folder.write("d/sub/x", "a listing has no content");
    folder.assert_resumes(batch, "old|old|3|x|E44", 0);

    let modified = folder.path("d/a").metadata().unwrap().modified().unwrap();
    let set_modified = |time| fs::File::open(folder.path("d/a")).unwrap().set_modified(time).unwrap();
    folder.write("d/a", "new");
    set_modified(modified);
    folder.assert_resumes(batch, "new|new|3|x|E44", 2);
    set_modified(modified - Duration::from_secs(9));
    folder.assert_resumes(batch, "new|new|3|x|E44", 1);

    folder.write("d/sub/y", "");
    folder.write("d/no/such", "found");
    fs::remove_file(folder.path("d/link")).unwrap();
    std::os::unix::fs::symlink("no/such", folder.path("d/link")).unwrap();
    folder.assert_resumes(batch, "new|found|3|x y|found", 3);
    assert_eq!(json_lines(&folder.read("rows.jsonl.old")).len(), 6);
}

#[test]
fn the_batchs_own_writes_never_make_a_row_stale() {
    let folder = Folder::with_steps();
    folder.write("log", "0");
    folder.write("tree/leaf", "");
    // The results, the statistics and the stdout files are in the mount too.
    let steps = "ls /d cat /d/tree/leaf cat /d/log add /d/log {} put /d/{} x mv /d/tree /d/moved";
    let batch = |inputs| format!("batch --lanes 1 --dir .::/d --stdout-file out/{{}} {steps} ::: {inputs}");
    folder.assert_resumes(&batch("a b"), "", 2);
    folder.assert_resumes(&batch("a b c"), "", 1);
    folder.assert_resumes(&batch("b a"), "", 0);
    folder.assert_resumes(&batch("b a"), "", 0);
    assert_eq!(folder.read("log"), "0abc");
    folder.write("log", "somebody else's");
    folder.assert_resumes(&batch("b a"), "", 2);
    folder.assert_resumes(&batch("b a"), "", 0);
    assert_eq!(folder.read("log"), "somebody else'sba");
}

#[test]
fn nor_do_those_of_a_job_that_was_killed() {
    let folder = Folder::with_steps();
    folder.write("d/log", "");
    let batch = "--lanes 1 --dir d::/d cat /d/log add /d/log x {} :::";
    folder.kill(&format!("{batch} pass hang"), || folder.holds("d/log", "xx") && !folder.rows().is_empty());
    folder.assert_resumes(&format!("batch {batch} pass"), "", 0);
    assert_eq!(folder.read("d/log"), "xx");
}

#[test]
fn outputs_must_still_hold_what_was_written() {
    let folder = Folder::with_steps();
    let batch =
        "batch --stdout-file text/{} --output-dir out/{} say {} mkdir /out/sub add /out/sub/f {} ::: a b c d";
    folder.assert_resumes(batch, "", 4);
    // A copy has the same content.
    assert_eq!(folder.shell("cp -r out copy && rm -r out && mv copy out").finish().code, 0);
    folder.assert_resumes(batch, "", 0);
    folder.write("text/a", "A .\n");
    folder.write("out/b/sub/f", "B");
    fs::remove_dir_all(folder.path("out/c")).unwrap();
    folder.assert_resumes(batch, "", 3);
    let files = ["text/a", "out/a/sub/f", "out/b/sub/f", "out/c/sub/f", "out/.gpuwasm-old/1/b/sub/f"];
    assert_eq!(files.map(|name| folder.read(name)), ["a .\n", "a", "b", "c", "B"]);
    folder.assert_resumes(batch, "", 0);
}

#[test]
fn a_change_by_somebody_else_counts_after_a_kill_too() {
    let folder = Folder::with_steps();
    folder.write("d/a", "old");
    folder.write("jobs", "cat,/d/a,pass,pass\nadd,/d/a,x,hang\n");
    let has_paused = || {
        folder.holds("d/a", "oldx")
            && folder.read(".gpuwasm-writes-rows.jsonl").contains("\"left\":\"4 bytes")
    };
    folder.kill("--lanes 1 --dir d::/d --args-file jobs", has_paused);
    let batch = "batch --dir d::/d cat /d/a pass ::: pass";
    folder.assert_resumes(batch, "old", 0);
    folder.write("d/a", "newer");
    folder.assert_resumes(batch, "newer", 1);
}

#[test]
fn a_killed_attempts_output_is_moved_aside_and_no_other() {
    for (options, expected) in [
        ("--resume", ["kept", "old", "x", "x", "x"]),
        ("--overwrite", ["kept", "old", "x", "x", "x"]),
        ("--resume --keep-partial-output", ["kept", "oldx", "x", "xx", "xxx"]),
    ] {
        let folder = Folder::with_steps();
        folder.write("out/a/older", "kept");
        folder.write("out/a/log1", "old");
        let batch = "--output-dir out/{1} --repeat 2 add /out/{#0} x add /out/all x {2}";
        let killed = batch.replace("add /out/all", "add /out/log{#0} x add /out/all");
        folder.kill(&format!("{killed} ::: a ::: hang"), || folder.holds("out/a/all", "xx"));
        let words =
            format!("batch steps.wasm --results rows.jsonl {options} --only 1 {batch} ::: a ::: pass");
        let (finished, is_moved) = (folder.run(&words, ""), !options.contains("keep"));
        assert_eq!(finished.stderr.contains("to out/.gpuwasm-old/1"), is_moved, "{finished:?}");
        assert_eq!(
            ["older", "log1", "0", "1", "all"].map(|name| folder.read(&format!("out/a/{name}"))),
            expected
        );
        for (name, content) in [("1", "x"), ("log1", "oldx"), ("all", "xx")] {
            assert_eq!(folder.holds(&format!("out/.gpuwasm-old/1/a/{name}"), content), is_moved);
        }
    }
}

#[test]
fn an_earlier_output_that_is_now_an_input_stays() {
    let folder = Folder::with_steps();
    folder.assert_resumes("batch --output-dir out put /out/f ::: first", "", 1);
    let resumed = folder.resume_with("batch --output-dir out stdin 9 --stdin-files -", "out/0/f\n");
    assert_eq!(resumed, ("first".into(), 1));
}

#[test]
fn repeats_that_share_a_file_are_kept_or_run_again_together() {
    let folder = Folder::with_steps();
    let batch = "batch --output-dir out/{} --repeat 3 --lanes 1 add /out/log {} ::: a";
    folder.assert_resumes(batch, "||", 3);
    folder.assert_resumes(batch, "||", 0);
    assert_eq!(folder.shell("cp -r out copy && rm -r out && mv copy out").finish().code, 0);
    folder.assert_resumes(batch, "||", 0);
    fs::remove_file(folder.path("out/a/log")).unwrap();
    folder.assert_resumes(batch, "||", 3);
    assert_eq!(folder.read("out/a/log"), "aaa");
}

#[test]
fn another_jobs_stdout_file_never_stands_for_this_ones() {
    let folder = Folder::with_steps();
    let batch = |inputs| format!("batch --stdout-file out/{{#}} say {{}} {{}} ::: {inputs}");
    folder.assert_resumes(&batch("pass"), "", 1);
    folder.kill(&format!("--resume {}", &batch("index hang")[6..]), || folder.holds("out/1", "index 0 .\n"));
    folder.assert_resumes(&batch("pass"), "", 1);
    assert_eq!(folder.read("out/1"), "pass .\n");
    folder.assert_resumes(&batch("fail"), "", 1);
    assert_eq!(
        (folder.list("out"), folder.read("out/.gpuwasm-old/1/1")),
        (vec![".gpuwasm-old".into()], "pass .\n".into())
    );
    assert_eq!(column(&folder.rows(), "stdout"), "fail");

    // Without rows, the file itself says that a job made it.
    folder.stdout("batch steps.wasm --stdout-file plain/{#} ::: pass", "");
    folder.write("plain/2", "the user's");
    folder.assert_fails(
        "batch steps.wasm --stdout-file plain/{#} ::: fail fail",
        "",
        1,
        "to plain/.gpuwasm-old/1",
    );
    assert_eq!(folder.list("plain"), [".gpuwasm-old", "2"]);
}

#[test]
fn a_barriers_block_is_stale_as_a_whole() {
    let folder = Folder::new();
    let vote = r#"(module (import "gpuwasm" "sync_count" (func $sum (param i32) (result i32)))
        (func (export "f") (result i32) (call $sum (i32.const 1))))"#;
    folder.write("vote.wat", vote);
    for (options, sums) in
        [("--lanes 3 --block 2", "221"), ("--lanes 4 --block 2", "2222"), ("--lanes 4", "4444")]
    {
        let finished =
            folder.run(&format!("run vote.wat --invoke f --results rows.jsonl --resume {options}"), "");
        assert_eq!(finished.stdout.replace('\n', ""), sums);
    }
}
