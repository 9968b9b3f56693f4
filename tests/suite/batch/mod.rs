//! `gpuwasm batch`, and the options that it shares with `run`, through the binary.

mod caches;
mod clashes;
mod forks;
mod fuzz;
mod job_files;
mod losses;
mod options;
mod output;
mod results;
mod sources;
mod stale;
mod stopping;
mod version_1;

use crate::support::*;
use serde_json::Value;
use std::path::PathBuf;
use std::process::Command;

/// A working folder that holds `echo.wat`, `troubles.wat` and this folder's `guest.wat`.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("guest.wat", include_str!("guest.wat"));
        for name in ["echo", "troubles"] {
            folder.write(&format!("{name}.wat"), guest(name));
        }
        folder
    }

    /// With `steps.wasm` too, from `tests/guests/steps.c`.
    fn with_steps() -> Self {
        let folder = Self::new();
        folder.write("steps.wasm", sample("steps"));
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// What is in one of its folders, sorted.
    fn list(&self, name: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(name)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The binary, on the simulator unless the words say otherwise.
    fn command(&self, words: &str) -> Command {
        let mut command = gpuwasm(words);
        command.current_dir(self.0.path()).env("GPUWASM_DEVICE", "sim");
        command
    }

    /// A shell script, in which `$0` is the binary.
    fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).arg(&*BINARY).current_dir(self.0.path());
        let piped = std::process::Stdio::piped;
        shell.env("GPUWASM_DEVICE", "sim").stdin(piped()).stdout(piped()).stderr(piped());
        shell
    }

    fn run(&self, words: &str, stdin: impl AsRef<[u8]>) -> Finished {
        self.command(words).finish_with(stdin.as_ref())
    }

    /// The stdout of a command that must succeed and say nothing.
    fn stdout(&self, words: &str, stdin: impl AsRef<[u8]>) -> String {
        let finished = self.run(words, stdin);
        assert_eq!((finished.code, &*finished.stderr), (0, ""), "{words}");
        finished.stdout
    }

    fn assert_fails(&self, words: &str, stdin: impl AsRef<[u8]>, code: i32, cause: &str) {
        let finished = self.run(words, stdin);
        assert!(
            finished.code == code && finished.stderr.contains(cause),
            "{words}: no {cause:?} in {finished:?}"
        );
    }

    /// Each job's arguments, as `a b|c d`.
    fn arguments(&self, words: &str, stdin: impl AsRef<[u8]>) -> String {
        let jobs = json_lines(&self.stdout(&format!("batch --dry-run echo.wat {words}"), stdin));
        let words =
            |job: &Value| job["args"].as_array().unwrap().iter().map(plain).collect::<Vec<_>>().join(" ");
        jobs.iter().map(words).collect::<Vec<_>>().join("|")
    }

    /// The rows of `rows.jsonl`.
    fn rows(&self) -> Vec<Value> {
        sorted_rows(&self.read("rows.jsonl"))
    }
}

fn sorted_rows(text: &str) -> Vec<Value> {
    let mut rows = json_lines(text);
    rows.sort_by_key(|row| row["index"].as_u64());
    rows
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// One key of each row, as `a b c`.
fn column(rows: &[Value], key: &str) -> String {
    rows.iter().map(|row| plain(&row[key]).trim_end().to_owned()).collect::<Vec<_>>().join(" ")
}

/// The numbers from 0, a line each.
fn numbers(count: usize) -> String {
    (0..count).map(|number| format!("{number}\n")).collect()
}
