//! Stdin in each of its forms, and live stdio.

use super::script::{self, check};
use crate::support::*;
use gpuwasm::{Job, SharedInput, Status};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;

#[test]
fn stdin_that_cannot_be_read_is_an_error_and_not_an_end() {
    let input = SharedInput::new(File::open(root()).unwrap());
    for outcome in run(INTERPRETED.module(guest("echo")).batch(), vec![Job::new().shared_stdin(&input); 2]) {
        assert!(outcome.message.unwrap().starts_with("cannot read stdin: Is a directory"));
    }
}

#[test]
fn a_read_fills_every_buffer_and_may_have_none() {
    let script = "fd_read 0 0 0 @0 => 0 00000000
        fd_read 0 16 1 @0 => 0 00000000
        fd_read 0 0 1 @0 => 0 03000000........696e70";
    check(script, |batch| (batch, Job::new().stdin("input")));
    let source = r#"(module
      (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
      (memory (export "memory") 1)
      (data (i32.const 0) "\24\00\00\00\01\00\00\00" "\20\00\00\00\02\00\00\00")
      (func (export "f") (result i32 i64)
        (drop (call $read (i32.const 0) (i32.const 0) (i32.const 2) (i32.const 16)))
        (i32.load (i32.const 16)) (i64.load (i32.const 32))))"#;
    let outcome = run_one(INTERPRETED.module(source).batch().invoke("f"), Job::new().stdin([1, 2, 3, 4]));
    assert_eq!(outcome.values, [gpuwasm::Value::I32(3), gpuwasm::Value::I64(0x01_0000_0302)]);
}

#[test]
fn a_file_on_stdin_arrives_whole_and_a_bad_one_fails_its_job_alone() {
    let dir = tempfile::tempdir().unwrap();
    let sizes = [0, 1, (32 << 10) - 1, 32 << 10, (32 << 10) + 1, 300_000];
    let content = |size: usize| (0..size).map(|at| (at % 251) as u8).collect::<Vec<_>>();
    sizes.iter().for_each(|size| fs::write(dir.path().join(size.to_string()), content(*size)).unwrap());
    rustix::fs::mkfifoat(rustix::fs::CWD, dir.path().join("pipe"), rustix::fs::Mode::RWXU).unwrap();
    let bad = [("missing", "No such file"), (".", "Is a directory"), ("pipe", "it is a pipe")];
    let names = bad.map(|(name, _)| name.to_string()).into_iter().chain(sizes.map(|size| size.to_string()));
    for config in [SIM, INTERPRETED] {
        let jobs = names.clone().map(|name| Job::new().stdin_file(dir.path().join(name)));
        let outcomes = run(config.module(guest("echo")).batch(), jobs);
        for (outcome, (name, cause)) in outcomes.iter().zip(bad) {
            let message = format!("cannot read {:?}: {cause}", dir.path().join(name));
            assert_eq!(outcome.status, Status::Error);
            assert!(outcome.message.as_ref().unwrap().starts_with(&message), "{outcome:?}");
        }
        for (outcome, size) in outcomes[bad.len()..].iter().zip(sizes) {
            assert!(outcome.stdout == [&b"main.wasm\n"[..], &content(size)].concat(), "{size}");
        }
    }
}

#[test]
fn a_huge_file_on_stdin_is_not_loaded() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(1 << 40).unwrap();
    check("fd_read 0 <2 @0 => 0 02000000........0000", |batch| (batch, Job::new().stdin_file(file.path())));
}

/// The binary, running this script as its one job.
fn live(config: Config, script: &str, dir: &tempfile::TempDir) -> std::process::Command {
    let path = dir.path().join("script.wat");
    fs::write(&path, script::module(&script::calls(script))).unwrap();
    let mut command = gpuwasm("run");
    command.arg(path).args(config.flags());
    command
}

#[test]
fn a_live_job_leaves_the_rest_of_stdin_unread() {
    let script = "poll_oneoff [read:0] @8 1 @0 / 0..4 => 0 01000000
        fd_read 0 <2 @0 => 0 02000000........696e
        poll_oneoff [read:0] @8 1 @0 / 0..4 => 0 01000000";
    let (dir, calls) = (tempfile::tempdir().unwrap(), script::calls(script));
    for config in [SIM, INTERPRETED] {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(b"input").unwrap();
        drop(writer);
        let output = live(config, script, &dir).stdin(reader.try_clone().unwrap()).output().unwrap();
        assert_eq!(script::answers(&calls, &output.stdout, None), calls);
        assert_eq!(std::io::read_to_string(reader).unwrap(), "put");
    }
}

#[test]
fn a_job_on_a_terminal_prompts_before_it_reads() {
    // Its reports go to a pipe, and its prompt to the terminal on stderr.
    let script = "fd_fdstat_get 0 @0 / 0..1 => 0 02
        fd_filestat_get 2 @0 / 16..17 => 0 02
        fd_fdstat_get 1 @0 / 0..1 => 0 00
        poll_oneoff [read:0,clock:1:1000000:0] @8 2 @0 / 0..9 => 0 01000000........02
        fd_write 2 >name? @0 => 0 05000000
        fd_read 0 <99 @0 => 0 04000000........4164610a";
    let (dir, calls) = (tempfile::tempdir().unwrap(), script::calls(script));
    for config in [SIM, INTERPRETED] {
        let mut master =
            File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap());
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let name = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
        let no_control = rustix::fs::OFlags::NOCTTY.bits() as i32;
        let terminal =
            || File::options().read(true).write(true).custom_flags(no_control).open(&name).unwrap();
        let child = live(config, script, &dir).stdin(terminal()).stderr(terminal()).spawn().unwrap();
        let mut shown = Vec::new();
        while !shown.ends_with(b"name?") {
            let mut byte = [0];
            master.read_exact(&mut byte).unwrap();
            shown.extend(byte);
        }
        master.write_all(b"Ada\n").unwrap();
        assert_eq!(script::answers(&calls, &child.wait_with_output().unwrap().stdout, None), calls);
    }
}
