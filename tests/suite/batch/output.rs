//! Where output goes: tags, files, the progress bar and the report of failures.

use super::*;
use std::io::{BufRead, BufReader, Write};

#[test]
fn tags() {
    let folder = Folder::new();
    let jobs = "{\"id\":\"a\\tb\",\"stdin\":\"1\\n\\n2\"}\n{\"id\":7}\n{\"stdin\":\"3\\n\"}";
    assert_eq!(
        folder.stdout("batch guest.wat --jobs-file - --tag", jobs),
        "a\\tb\t1\na\\tb\t\na\\tb\t2\n2\t3\n"
    );
    assert_eq!(folder.stdout("run guest.wat --tag", "x"), "0\tx\n");
    let chatter = folder.run("batch troubles.wat --invoke end --tag --max-output 10 ::: 0 6", "");
    assert_eq!(chatter.stdout, "0\ttick\n0\t42\n1\ttick\n");
    assert!(chatter.stderr.starts_with("1\ttick\ngpuwasm: job 1 passed"), "{chatter:?}");
}

#[test]
fn ids_wait_on_disk_behind_a_slow_job() {
    let folder = Folder::new();
    let job = |id| format!("{{\"id\":{id},\"stdin\":\"{}\"}}\n", if id == 0 { "~" } else { "x" });
    let jobs: String = (0..9000).map(job).collect();
    let finished = folder.run("batch guest.wat --jobs-file - --tag --timeout 500ms", jobs);
    assert!(finished.stdout.replace("\tx", "").replace("\t~", "") == numbers(9000));
}

#[test]
fn unordered_jobs_pass_a_slow_one() {
    let folder = Folder::new();
    let mut child = folder.command("batch guest.wat --jobs-file - --unordered --tag").spawn().unwrap();
    writeln!(child.stdin.take().unwrap(), "{{\"stdin\":\"~\"}}\n{{\"id\":\"b\",\"stdin\":\"x\"}}").unwrap();
    let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next();
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(line.unwrap().unwrap(), "b\tx");
}

#[test]
fn a_slow_source_holds_up_no_finished_job() {
    let folder = Folder::new();
    for source in ["--stdin-lines - guest.wat", "--args-file - troubles.wat --invoke depth"] {
        let mut child = folder.command(&format!("batch {source}")).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        for line in ["1", "2", "3"] {
            writeln!(child.stdin.as_ref().unwrap(), "{line}").unwrap();
            assert_eq!(lines.next().unwrap().unwrap(), line);
        }
        assert!(child.wait().unwrap().success());
    }
}

#[test]
fn stdout_files() {
    let folder = Folder::new();
    for (name, content) in [("d/a.md", "A"), ("d/a.txt", "twin"), ("b.md", "?"), ("c.md", ""), ("e.md", "E")]
    {
        folder.write(name, content);
    }
    folder.write("out/b.html", "old");
    folder.write("out/e.html/in the way", "");
    let words = "batch guest.wat --stdin-files - --stdout-file out/{.}.html";
    let list = "d/a.md\n./d//a.txt\nb.md\nc.md\ne.md\n";
    let finished = folder.run(&format!("{words} --results rows.jsonl"), list);
    assert_eq!((finished.code, &*finished.stdout), (1, ""));
    assert_eq!(column(&folder.rows(), "status"), "exit error exit exit error");
    assert_eq!(column(&folder.rows(), "stdout").trim(), "?  E");
    assert_eq!(["out/d/a.html", "out/b.html", "out/c.html"].map(|name| folder.read(name)), ["A", "old", ""]);
    assert_eq!(folder.list("out"), ["b.html", "c.html", "d", "e.html"]);
    folder.assert_fails(&format!("{words} --only 1"), list, 1, "an earlier job took that path");

    assert_eq!(folder.stdout("run troubles.wat --invoke end 0 --lanes 2 --stdout-file {#}.txt", ""), "");
    assert_eq!(folder.read("2.txt"), "tick\n42\n");
}

#[test]
fn inputs_stay_in_the_folder_of_the_template() {
    let folder = Folder::new();
    folder.write("out/a", "");
    folder.write("elsewhere/a", "");
    std::os::unix::fs::symlink("../elsewhere", folder.path("out/link")).unwrap();
    for option in ["--stdout-file", "--output-dir"] {
        for (template, input) in [
            ("out/{}", "../x"),
            ("out/{}", "b/../../x"),
            ("out/{}/x", ".."),
            ("out/{}", "link/x"),
            ("{}", "../x"),
        ] {
            folder.assert_fails(
                &format!("batch echo.wat {option} {template} ::: {input}"),
                "",
                1,
                "leads out of",
            );
        }
    }
    let outside = tempfile::tempdir().unwrap();
    let words = "batch guest.wat --stdout-file {}.out :::";
    folder.assert_fails(
        &format!("{words} {}/x", outside.path().display()),
        "",
        1,
        "leads out of the working folder",
    );
    folder.stdout(&format!("{words} {} out/y/../c", folder.path("out/b").display()), "");
    assert_eq!(folder.list("out"), ["a", "b.out", "c.out", "link"]);
    assert_eq!(folder.list("elsewhere"), ["a"]);
}

#[test]
fn an_output_folder_is_made_only_for_a_job_that_writes() {
    let folder = Folder::new();
    folder.stdout("batch guest.wat --stdin-lines - --output-dir quiet", "a\n");
    folder.stdout("batch guest.wat --stdin-lines - --output-dir out --invoke save", "a\nb\n");
    folder.stdout("run guest.wat --output-dir deep/er/{#} --invoke save", "c");
    assert_eq!(
        ["out/0/note", "out/1/note", "deep/er/1/note"].map(|name| folder.read(name)),
        ["a\n", "b\n", "c"]
    );
    assert!(!folder.path("quiet").exists());
}

#[test]
fn the_rerun_command_is_quoted_for_the_shell() {
    let folder = Folder::new();
    folder.write("odd '$x'.txt", "fine\n?\n!\n?\n");
    let mut command = folder.command("batch guest.wat --results=rows.jsonl --resume --stdin-lines");
    let finished = command.arg("odd '$x'.txt").finish();
    let (report, rerun) = finished.stderr.split_once("gpuwasm: to rerun job 1 alone:\n").unwrap();
    assert!(
        report.starts_with("gpuwasm: 2 jobs (1, 3) exited with code 3\ngpuwasm: job 2 trapped: unreachable")
    );
    assert_eq!(folder.shell(rerun).finish().parts(), (1, "?\n", "gpuwasm: job 1 exited with code 3\n"));

    let odd = ["a b", "", "`x` \"$(y)\" \\ *", "\u{1b}[0m\n\t'", "--resume"];
    let finished = folder.command("batch echo.wat --repeat 2 --max-output 50 --").args(odd).finish();
    let rerun = finished.stderr.split_once("alone:\n").unwrap().1;
    assert!(!rerun.contains('\u{1b}'));
    assert_eq!(folder.shell(rerun).finish().stdout.repeat(2), finished.stdout);
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    let folder = Folder::new();
    folder.write("lines", "a\n?\n~\n");
    let script =
        r#"TERM=xterm script -qec "'$0' batch guest.wat --stdin-lines lines --timeout 700ms" /dev/null"#;
    let shown = folder.shell(script).finish();
    let bar = shown
        .stdout
        .split('\r')
        .rfind(|line| line.contains("2/3 jobs, "))
        .unwrap_or_else(|| panic!("{shown:?}"));
    assert!(bar.contains("/s, 1 failed, ") && bar.contains("s left"), "{bar:?}");
}

#[test]
fn a_link_in_a_writable_mount_leads_none_of_our_files_out_of_it() {
    let dir = tempfile::tempdir().unwrap();
    ["mount", "outside"].iter().for_each(|name| std::fs::create_dir(dir.path().join(name)).unwrap());
    std::os::unix::fs::symlink("../outside", dir.path().join("mount/link")).unwrap();
    for option in ["--stdout-file", "--results", "--stats-json"] {
        let mut command = gpuwasm(&format!("run --device sim --dir mount {option} mount/link/file"));
        let finished = command.arg(root().join("wasm-samples/hello.wat")).current_dir(&dir).finish();
        assert!(finished.code == 125 && finished.stderr.contains("leads out of"), "{finished:?}");
        assert!(!dir.path().join("outside/file").exists());
    }
}
