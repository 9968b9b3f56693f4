//! Backtraces, the simulator as a debugger, barriers, `check` and profiles, through the command line.

mod backtraces;
mod barriers;
mod check;
mod profiles;
mod simulator;
mod verify;

use crate::support::*;
use std::process::Command;
use tempfile::TempDir;

const GUEST: &str = include_str!("guest.wat");
/// Its name acts on a terminal, in XML, in JSON, in C and in folded stacks.
const NASTY: &str = r#"(@name "\1b[31m\n</text><script>&\"*/;# 7")"#;

/// A folder with a module in it, `m.wat`, which may be a binary too.
struct Folder(TempDir);

impl Folder {
    fn new(module: impl AsRef<[u8]>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("m.wat"), module).unwrap();
        Self(folder)
    }

    fn command(&self, words: &str) -> Command {
        let mut command = gpuwasm(words);
        command.current_dir(self.0.path()).env_remove("GPUWASM_DEVICE");
        command
    }

    fn on(&self, config: Config, words: &str) -> Finished {
        self.command(words).args(config.flags()).finish()
    }

    fn run(&self, words: &str) -> Finished {
        self.on(SIM, words)
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

/// The rows of `--results -`, by index.
fn rows(finished: &Finished) -> Vec<serde_json::Value> {
    let mut rows = json_lines(&finished.stdout);
    rows.sort_by_key(|row| row["index"].as_u64());
    rows
}

fn functions(frames: &serde_json::Value) -> Vec<&str> {
    frames.as_array().unwrap().iter().map(|frame| frame["function"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
