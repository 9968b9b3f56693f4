//! Guests cannot change a cache of native code, and builds stay within bounds.

use super::*;
use crate::cpu::Workshop;
use std::fs;
use std::os::unix::fs::symlink;
use std::time::{Duration, Instant};

const EPERM: &str = "E63 .\n";

/// The binary, with `home` as its home folder and no cache configured.
fn at_home(folder: &Folder, words: &str) -> Command {
    let mut command = folder.command(words);
    command.env("HOME", folder.path("home")).env_remove("XDG_CACHE_HOME");
    command.env_remove("GPUWASM_CACHE_DIR").env_remove("POCL_CACHE_DIR");
    command
}

#[test]
fn a_mounted_home_folder_works_but_for_its_caches() {
    let folder = Folder::with_steps();
    for file in
        ["store/cache/gpuwasm/entries/kernel", "store/cache/pocl/kernel.so", "placed/kernel.so", "own/file"]
    {
        folder.write(&format!("home/{file}"), "code");
    }
    symlink("store/cache", folder.path("home/.cache")).unwrap();
    symlink("../.cache/pocl/new.so", folder.path("home/own/dangling")).unwrap();
    let run = |steps: &str| {
        let mut command = at_home(&folder, &format!("run steps.wasm --dir home::/h {steps}"));
        command.env("GPUWASM_CACHE_DIR", "home/not/yet").env("POCL_CACHE_DIR", "home/placed").finish().stdout
    };
    for steps in [
        "put /h/.cache/gpuwasm/entries/kernel x",
        "add /h/store/cache/pocl/kernel.so x",
        "put /h/own/../placed/new x",
        "put /h/own/dangling x",
        "put-in /h/.cache/pocl new",
        "put-in /h/store cache/pocl/new",
        "symlink ../.cache/pocl /h/own/link put /h/own/link/kernel.so x",
        "link /h/placed/kernel.so /h/own/hard",
        "link /h/own/file /h/placed/hard",
        "symlink ../own/file /h/placed/soft",
        "mv /h/own/file /h/placed/kernel.so",
        "mv /h/placed/kernel.so /h/own/taken",
        "mv /h/store /h/elsewhere",
        "mv /h/store/cache/ /h/elsewhere",
        "mv /h/own /h/not",
        "symlink own /h/not",
        "rm /h/.cache",
        "rm /h/placed/kernel.so",
        "mkdir /h/.nv",
        "mkdir /h/not mkdir /h/not/yet",
    ] {
        assert_eq!(run(steps), EPERM, "{steps}");
    }
    let allowed = "put /h/.cache/other x mkdir /h/a/ mv /h/.cache/other /h/a/b symlink a/b /h/c add /h/c y cat /h/a/b \
                   link /h/a/b /h/d rm /h/d rm /h/a/b rm /h/a/ cat /h/placed/kernel.so";
    assert_eq!(run(allowed), "xy code .\n");
    for mount in ["--dir home/store/cache/pocl::/out", "--output-dir home/{}"] {
        let words = format!("batch steps.wasm {mount} put /out/pocl x say {{}} ::: store/cache/pocl");
        assert!(at_home(&folder, &words).finish().stdout.starts_with("E63 "), "{mount}");
    }
}

fn count_files(folder: &Folder, words: &str) -> usize {
    folder.shell(&format!("find {words}")).finish().stdout.lines().count()
}

#[test]
fn the_drivers_cache_is_in_ours_and_is_cleared_once_nobody_uses_it() {
    let folder = Folder::with_steps();
    folder.write("one.wat", r#"(module (func (export "f") (param i32) (result i32) (local.get 0)))"#);
    let mut child =
        at_home(&folder, "batch one.wat --invoke f --device opencl --tier compile").spawn().unwrap();
    let (mut stdin, mut stdout) =
        (child.stdin.take().unwrap(), std::io::BufReader::new(child.stdout.take().unwrap()));
    let mut echoes = |line: &str| {
        let mut answer = String::new();
        std::io::Write::write_all(&mut stdin, line.as_bytes()).unwrap();
        std::io::BufRead::read_line(&mut stdout, &mut answer).unwrap();
        answer == line
    };
    assert!(echoes("1\n"));
    assert_eq!(folder.list("home/.cache"), ["gpuwasm"]);
    assert_eq!(at_home(&folder, "cache clear").finish().parts(), (0, "", ""));
    assert!(echoes("2\n") && count_files(&folder, "home -name '*.so'") > 0);
    drop(stdin);
    assert!(child.wait().unwrap().success());
    assert_eq!(at_home(&folder, "cache clear").finish().parts(), (0, "", ""));
    assert_eq!(count_files(&folder, "home -type f"), 0);
}

/// The compilers that work for this folder.
fn helpers(folder: &Folder) -> Vec<rustix::process::Pid> {
    let processes = fs::read_dir("/proc").unwrap().flatten().filter(|process| {
        let words = fs::read(process.path().join("cmdline")).unwrap_or_default();
        let is_helper = words.split(|&byte| byte == 0).any(|word| word == b"build-kernel");
        is_helper && process.path().join("cwd").read_link().is_ok_and(|cwd| cwd == folder.0.path())
    });
    processes
        .filter_map(|process| rustix::process::Pid::from_raw(process.file_name().to_str()?.parse().ok()?))
        .collect()
}

/// A run that never ends by itself, of a module that no cache has seen.
fn endless_run(folder: &Folder, options: &str, cache: &str) -> Command {
    let (name, factor) = (format!("{}.wat", fastrand::u32(..)), fastrand::u32(..));
    let step = format!("(i32.store (local.get 0) (i32.mul (i32.load (i32.const 8)) (i32.const {factor})))");
    folder.write(
        &name,
        format!(r#"(module (memory 1) (func (export "_start") (local i32) (loop {step} (br 0))))"#),
    );
    let mut command = folder.command(&format!("run {name} {options}"));
    command.env("GPUWASM_CACHE_DIR", cache);
    command
}

#[test]
fn short_runs_leave_few_compilers_and_killing_those_is_no_failure() {
    let (folder, workshop) = (Folder::new(), Workshop::new(""));
    workshop.set_compiler("sleep 60", "clang");
    let short_run = || {
        let mut command = endless_run(&folder, "--device cpu --timeout 300ms", "cache");
        command.env("GPUWASM_CC", workshop.path().join("compiler")).finish()
    };
    let (mut left, started) = (Vec::new(), Instant::now());
    // Other tests may hold every slot for a while.
    while left.is_empty() && started.elapsed() < Duration::from_secs(300) {
        (0..6).for_each(|_| assert_eq!(short_run().code, 124));
        left = helpers(&folder);
    }
    left.iter()
        .for_each(|&helper| _ = rustix::process::kill_process_group(helper, rustix::process::Signal::TERM));
    assert!((1..=4).contains(&left.len()), "{left:?}");
    assert_eq!(count_files(&folder, "cache -name '*.failed'"), 0);
}

#[test]
fn with_no_usable_cache_no_build_outlasts_the_run() {
    let folder = Folder::new();
    folder.write("file", "");
    let run = |seconds| {
        let mut command = endless_run(&folder, &format!("--device opencl --timeout {seconds}s"), "file");
        command.env("GPUWASM_LOG", "gpuwasm::tiering=info").finish()
    };
    // The first that is long enough to earn a build ends soon after that.
    let finished = (3..20).map(run).find(|run| run.stderr.contains("building a kernel with 1 hot")).unwrap();
    // A build in this process would have been waited for.
    assert!(
        !finished.stderr.contains("without a helper") && !finished.stderr.contains("running with"),
        "{finished:?}"
    );
    let started = Instant::now();
    while !helpers(&folder).is_empty() {
        assert!(started.elapsed() < Duration::from_secs(5), "the helper goes on");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn a_build_survives_the_clearing_of_its_cache() {
    let folder = Folder::new();
    let mut command = folder.command("run echo.wat --device opencl --tier compile");
    let mut child =
        command.env("GPUWASM_CACHE_DIR", "cache").stdin(std::process::Stdio::null()).spawn().unwrap();
    let mut builders = std::collections::HashSet::new();
    while child.try_wait().unwrap().is_none() {
        builders.extend(helpers(&folder));
        assert_eq!(
            folder.command("cache clear").env("GPUWASM_CACHE_DIR", "cache").finish().parts(),
            (0, "", "")
        );
        std::thread::sleep(Duration::from_millis(20));
    }
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty() && !builders.is_empty(), "{output:?}");
}
