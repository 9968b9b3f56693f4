//! Each command in `docs/guests.md` builds a guest that runs. `make test-guests` installs the compilers.

use crate::support::*;
use gpuwasm::{Job, Value};
use std::process::Command;

/// Runs the manual's one command that names this file of `wasm-samples/languages/`.
fn build(source: &str, toolchain: Option<&str>) -> Vec<u8> {
    let manual = read("docs/guests.md");
    let commands: Vec<_> = text(&manual)
        .split('`')
        .filter(|code| !code.contains('\n') && code.contains(' '))
        .filter(|code| code.split(' ').any(|word| word == source))
        .collect();
    let [command] = commands[..] else { panic!("{source} has the commands {commands:?}") };

    let dir = tempfile::tempdir().unwrap();
    let source = dir.path().join(source);
    std::fs::copy(root().join("wasm-samples/languages").join(source.file_name().unwrap()), &source).unwrap();
    let mut shell = Command::new("sh");
    if let Some(toolchain) = toolchain {
        let home = root().join("target/toolchains").join(toolchain);
        assert!(home.exists(), "`make test-guests` installs {toolchain}");
        shell.env("PATH", format!("{}/bin:{}", home.display(), std::env::var("PATH").unwrap()));
        if home.join("node_modules").exists() {
            std::os::unix::fs::symlink(home.join("node_modules"), dir.path().join("node_modules")).unwrap();
        }
    }
    let output = shell.args(["-c", command]).current_dir(dir.path()).output().unwrap();
    assert!(output.status.success(), "{command}: {}", text(&output.stderr));
    std::fs::read(source.with_extension("wasm")).unwrap()
}

fn check_count(source: &str, toolchain: Option<&str>) {
    let wasm = build(source, toolchain);
    // The last is longer than the guests' buffers.
    let long = "fig\npear\n".repeat(3000);
    let inputs =
        [("pear", "pear\nfig\npear"), ("fig", ""), ("açaí berry", "açaí berry\naçaí\n"), ("fig", &long)];
    let expected = [
        (0, "job 0: 2 pear\n"),
        (3, "job 1: 0 fig\n"),
        (0, "job 2: 1 açaí berry\n"),
        (0, "job 3: 3000 fig\n"),
    ];
    for config in [SIM, INTERPRETED] {
        let jobs =
            indexed(inputs.len()).zip(inputs).map(|(job, (word, stdin))| job.args([word]).stdin(stdin));
        let outcomes = run(config.module(&wasm).batch(), jobs);
        let seen: Vec<_> =
            outcomes.iter().map(|outcome| (outcome.exit_code, text(&outcome.stdout))).collect();
        assert_eq!(seen, expected.map(|(code, stdout)| (Some(code), stdout)), "{config:?}: {outcomes:?}");
    }
}

macro_rules! languages {
    ($($language:ident: $source:literal, $toolchain:expr;)*) => {$(
        #[test]
        #[ignore = "needs the language's compiler"]
        fn $language() {
            check_count($source, $toolchain);
        }
    )*};
}

languages! {
    c: "count.c", None;
    cpp: "count.cpp", None;
    rust: "count.rs", Some("rust");
    go: "count.go", Some("go");
    zig: "count.zig", Some("zig");
    assemblyscript: "count.ts", Some("assemblyscript");
}

#[test]
#[ignore = "needs clang"]
fn a_reactor_is_initialised_before_its_export_is_called() {
    let wasm = build("reactor.c", None);
    for config in [SIM, INTERPRETED] {
        let jobs = [Job::new().args(["99"]), Job::new().args(["99"]).env("MODULUS", "97")];
        let outcomes = run(config.module(&wasm).batch().invoke("square"), jobs);
        let values: Vec<_> = outcomes.into_iter().map(|outcome| outcome.values).collect();
        assert_eq!(values, [[Value::I32(801)], [Value::I32(4)]]);
    }
}

/// The outputs are wasmtime's.
#[test]
#[ignore = "needs Rust's wasm32-wasip1 target"]
fn the_rust_sample() {
    for config in [SIM, INTERPRETED] {
        let piped = Job::new().args(["-"]).stdin("The cat, the DOG; the été cat\n");
        let jobs = indexed(35).map(|job| job.args(["300"])).chain([piped]);
        let outcomes = run(config.module(sample("huffman")).batch(), jobs);
        assert_eq!(
            [0, 34, 35].map(|index| text(&outcomes[index].stdout).trim_end()),
            [
                r#"300 words, 187 different, most often "ne", 7.107 bits each"#,
                r#"300 words, 162 different, most often "vi", 6.733 bits each"#,
                r#"7 words, 4 different, most often "the", 1.857 bits each"#,
            ]
        );
    }
}
