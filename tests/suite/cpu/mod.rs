//! What only the device `cpu` has: the host's compiler, and kernels that are made of parts.

mod compilers;
mod links;
mod samples;

use crate::support::*;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// `count` goes round a loop that takes the same branches in every job. In `collatz` each job takes its own.
pub const GUEST: &str = r#"(module
  (func (export "count") (param $n i32) (result i32) (local $x i32)
    (loop $again
      (local.set $x (i32.xor (i32.mul (local.get $x) (i32.const 31)) (local.get $n)))
      (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
    (local.get $x))
  (func (export "collatz") (param $n i32) (result i64) (local $x i64) (local $steps i64)
    (loop $numbers
      (local.set $x (i64.extend_i32_u (local.get $n)))
      (loop $again
        (if (i32.wrap_i64 (i64.and (local.get $x) (i64.const 1)))
          (then (local.set $x (i64.add (i64.mul (local.get $x) (i64.const 3)) (i64.const 1))))
          (else (local.set $x (i64.shr_u (local.get $x) (i64.const 1)))))
        (local.set $steps (i64.add (local.get $steps) (i64.const 1)))
        (br_if $again (i64.gt_u (local.get $x) (i64.const 1))))
      (br_if $numbers (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
    (local.get $steps)))"#;

/// A folder with a guest, an empty cache, and a compiler that keeps each source that it is given.
pub struct Workshop(tempfile::TempDir);

impl Workshop {
    pub fn new(guest: &str) -> Self {
        let workshop = Self(tempfile::tempdir().unwrap());
        std::fs::write(workshop.path().join("guest.wat"), guest).unwrap();
        std::fs::create_dir(workshop.path().join("sources")).unwrap();
        workshop.set_compiler("", "clang");
        workshop
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The shell runs `before` ahead of each build.
    pub fn set_compiler(&self, before: &str, real: &str) {
        let (path, sources) = (self.path().join("compiler"), self.path().join("sources"));
        let script = format!(
            "#!/bin/sh\nfor word; do case $word in *.c) cp \"$word\" {}/$(date +%s%N).c; {before}\n;; esac; done\n\
             exec {real} \"$@\"\n",
            sources.display()
        );
        // A file that this process had open for writing could not be run by a child that another test has just forked.
        let mut writer = Command::new("sh");
        assert!(
            writer
                .args(["-c", "printf %s \"$1\" >\"$0\""])
                .arg(&path)
                .arg(script)
                .status()
                .unwrap()
                .success()
        );
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// On the device that `auto` takes.
    pub fn command(&self, words: &str) -> Command {
        let mut command = gpuwasm(words);
        command.current_dir(self.path()).env("GPUWASM_CACHE_DIR", self.path().join("cache"));
        command.env_remove("GPUWASM_DEVICE").env("GPUWASM_CC", self.path().join("compiler"));
        // Other tests' builds would keep ours waiting.
        command.env("GPUWASM_TEST_SLOTS", self.path().join("slots"));
        command
    }

    /// What a command that must succeed has printed, and its statistics. Its jobs each do all their work,
    /// even if they are alike.
    pub fn run(&self, words: &str) -> (Finished, serde_json::Value) {
        let finished = self.command(&format!("{words} --no-shared-start --stats-json stats.json")).finish();
        assert_eq!(finished.code, 0, "{finished:?}");
        (finished, json_lines(&std::fs::read_to_string(self.path().join("stats.json")).unwrap()).remove(0))
    }

    pub fn cached(&self, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.path().join("cache/entries")).unwrap().map(Result::unwrap);
        entries
            .filter(|entry| wanted(entry.file_name().to_str().unwrap()))
            .map(|entry| entry.path())
            .collect()
    }

    /// A helper holds its source locked until it is done.
    pub fn wait_for_builds(&self) {
        for source in self.cached(|name| name.ends_with(".cl")) {
            _ = std::fs::File::open(source).map(|file| file.lock());
        }
    }

    /// Those that the compiler has been given, oldest first.
    pub fn sources(&self) -> Vec<String> {
        let listing = std::fs::read_dir(self.path().join("sources")).unwrap();
        let mut paths: Vec<_> = listing.map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect()
    }
}

pub fn is_lockstep(source: &str) -> bool {
    gpuwasm_cl::Vectors::of(source) == gpuwasm_cl::Vectors::Lockstep
}
