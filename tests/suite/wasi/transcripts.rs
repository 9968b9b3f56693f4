//! The scripts of `tests/guests/wasi/`, whose results are wasmtime 51's.
//!
//! Each paragraph is a job, with `input` on stdin and fresh folders at descriptors 3 (`/rw`) and
//! 4 (`/ro`, read-only). The lines after a trap are another. With `GPUWASM_TEST_RECORD` set, these
//! tests first write the results anew, from the `wasmtime` package of `python3`.

use super::script::{self, answers, answers_of, calls};
use crate::support::*;
use gpuwasm::{Batch, Job};
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

/// Two folders to mount, and beside them a file that no guest may reach.
pub struct Folders(TempDir);

impl Folders {
    pub fn new() -> Self {
        let top = tempfile::tempdir().unwrap();
        let secret = top.path().join("secret.txt");
        fs::write(&secret, "secret").unwrap();
        for mount in ["rw", "ro"].map(|name| top.path().join(name)) {
            ["one", "empty"].iter().for_each(|name| fs::create_dir_all(mount.join(name)).unwrap());
            fs::write(mount.join("a.txt"), "alpha").unwrap();
            fs::write(mount.join("one/only"), "1").unwrap();
            let links = [("link", "a.txt"), ("loop", "loop"), ("up", "../secret.txt"), ("top", "..")];
            for (name, target) in links.into_iter().chain([("absolute", secret.to_str().unwrap())]) {
                symlink(target, mount.join(name)).unwrap();
            }
        }
        Self(top)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn mount(&self, batch: Batch) -> Batch {
        batch.dir(self.path().join("rw"), "/rw").dir_ro(self.path().join("ro"), "/ro")
    }

    /// All that a guest must not change.
    fn outside_rw(&self) -> Vec<String> {
        let (mut paths, mut seen) = (vec![self.path().to_path_buf()], Vec::new());
        while let Some(path) = paths.pop() {
            let stat = path.symlink_metadata().unwrap();
            seen.push(format!("{path:?} {} {} {:?}", stat.len(), stat.nlink(), stat.modified()));
            if stat.is_dir() {
                let entries = path.read_dir().unwrap().map(|entry| entry.unwrap().path());
                paths.extend(entries.filter(|path| !path.ends_with("rw")));
            }
        }
        seen
    }
}

fn in_gpuwasm((config, replays): (Config, bool), calls: &[&str]) -> Vec<String> {
    let folders = Folders::new();
    let before = folders.outside_rw();
    let batch = folders.mount(config.module(script::module(calls)).batch());
    let batch = if replays { batch } else { gpuwasm::unstable::no_replay(batch) };
    let outcome = run_one(batch, Job::new().stdin("input"));
    assert_eq!(folders.outside_rw(), before, "{calls:?}");
    answers_of(calls, &outcome)
}

fn in_wasmtime(calls: &[&str]) -> Vec<String> {
    let folders = Folders::new();
    let [module, stdin] = ["main.wat", "stdin"].map(|name| folders.path().join(name));
    fs::write(&module, script::module(calls)).unwrap();
    fs::write(&stdin, "input").unwrap();
    let mut peer = Command::new("python3");
    peer.arg(root().join("tests/guests/wasi/peer.py")).arg(module).arg(folders.path());
    let output = peer.stdin(fs::File::open(stdin).unwrap()).output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 134)), "{}", text(&output.stderr));
    answers(calls, &output.stdout, (!output.status.success()).then(|| text(&output.stderr)))
}

/// The transcript with the results that `run` gives.
fn answered(transcript: &str, run: impl Fn(&[&str]) -> Vec<String>) -> String {
    let mut answers = Vec::new();
    for paragraph in transcript.split("\n\n").map(calls) {
        let mut rest = &paragraph[..];
        while !rest.is_empty() {
            let more = run(rest);
            assert!(!more.is_empty(), "{rest:?}");
            rest = &rest[more.len()..];
            answers.extend(more);
        }
    }
    let mut answers = answers.into_iter();
    let line = |line: &str| if calls(line).is_empty() { line.into() } else { answers.next().unwrap() } + "\n";
    transcript.lines().map(line).collect()
}

fn check(family: &str) {
    let path = root().join(format!("tests/guests/wasi/{family}.txt"));
    let mut expected = fs::read_to_string(&path).unwrap();
    if std::env::var_os("GPUWASM_TEST_RECORD").is_some() {
        expected = answered(&expected, in_wasmtime);
        fs::write(&path, &expected).unwrap();
    }
    // Each with the device answering what it can, and one with the host taking every call.
    for config in INTERPRETERS.map(|config| (config, true)).into_iter().chain([(SIM, false)]) {
        let seen = answered(&expected, |calls| in_gpuwasm(config, calls));
        let wrong = seen.lines().zip(expected.lines()).filter(|(seen, expected)| seen != expected);
        let wrong: String =
            wrong.map(|(seen, expected)| format!("wasmtime: {expected}\n gpuwasm: {seen}\n")).collect();
        assert!(wrong.is_empty(), "{config:?}\n{wrong}");
    }
}

macro_rules! families {
    ($($family:ident),*) => {$(
        #[test]
        fn $family() {
            check(stringify!($family));
        }
    )*};
}

families!(process, streams, descriptors, files, folders, paths, confinement, poll);

#[test]
fn every_call_that_returns_is_in_a_transcript() {
    let files = root().join("tests/guests/wasi").read_dir().unwrap();
    let all: String = files.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap()).collect();
    for call in gpuwasm_cl::hypercall::Wasi::ALL.iter().filter(|call| call.returns()) {
        assert!(all.contains(&format!("\n{} ", call.name())), "{call:?}");
    }
}
