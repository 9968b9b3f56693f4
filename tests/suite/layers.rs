//! The host's folders import one way, and its policy is pure.

use crate::support::*;
use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// Each line of a folder's code, with its file. Comments may link to anything.
fn code_of(folder: &str) -> Vec<(PathBuf, String)> {
    let lines_of = |file: PathBuf| {
        let source = std::fs::read_to_string(&file).unwrap();
        let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
        code.map(|line| (file.clone(), line.to_string())).collect::<Vec<_>>()
    };
    sources(&root().join("host/src").join(folder)).into_iter().flat_map(lines_of).collect()
}

#[test]
fn a_folder_imports_only_those_before_it_in_lib_rs() {
    let lib = read("host/src/lib.rs");
    let layers: Vec<_> =
        text(&lib).lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    assert!(layers.len() > 10, "{layers:?}");
    for (place, layer) in layers.iter().enumerate() {
        for (file, line) in code_of(layer) {
            let is_allowed = |path: &str| {
                layers[..=place].iter().any(|lower| path.split([':', ')', ';']).next() == Some(lower))
            };
            assert!(line.split("crate::").skip(1).all(is_allowed), "{}: {line}", file.display());
        }
    }
}

#[test]
fn policy_has_no_lock_clock_randomness_or_device() {
    let impure =
        ["Mutex", "Atomic", "Instant", "SystemTime", "fastrand", "std::env", "std::fs", "std::thread"];
    for (file, line) in code_of("policy") {
        assert!(!impure.iter().any(|word| line.contains(word)), "{}: {line}", file.display());
    }
}
