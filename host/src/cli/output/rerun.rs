//! The command that runs one job again, for a POSIX shell.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// What concerns the whole run and its files, and whether each takes a value.
const LEFT_OUT: [(&str, bool); 10] = [
    ("--results", true),
    ("--stats-json", true),
    ("--flamegraph", true),
    ("--trace", true),
    ("--only", true),
    ("--old-rows", true),
    ("--overwrite", false),
    ("--resume", false),
    ("--retry-failed", false),
    ("--halt", false),
];

/// Our own command line, with `--only`.
pub fn command(index: u64) -> String {
    let mut given = crate::cli::invocation().words.iter().cloned();
    let mut words: Vec<OsString> = given.by_ref().take(2).collect();
    words.extend(["--only".into(), index.to_string().into()]);
    while let Some(word) = given.next() {
        let name = word.as_bytes().split(|&byte| byte == b'=').next().unwrap_or_default();
        match LEFT_OUT.iter().find(|(option, _)| option.as_bytes() == name) {
            Some(&(option, true)) if word == option => _ = given.next(),
            Some(_) => {}
            None if word == "--" => words.extend([word].into_iter().chain(&mut given)),
            None => words.push(word),
        }
    }
    words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
}

/// Bytes that a terminal would act on, or that are not text, are left to `printf`.
fn quote(word: &OsStr) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(byte);
    if !word.is_empty() && word.as_bytes().iter().all(is_plain) && !word.as_bytes().starts_with(b"=") {
        return word.to_string_lossy().into();
    }
    let printed = |bytes: &[u8]| -> String {
        bytes.iter().map(|byte| format!("'\"$(printf '\\{byte:03o}')\"'")).collect()
    };
    let mut quoted = String::from("'");
    for chunk in word.as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\'' => quoted.push_str("'\\''"),
                _ if character == '\n' || !character.is_control() => quoted.push(character),
                _ => quoted.push_str(&printed(character.to_string().as_bytes())),
            }
        }
        quoted.push_str(&printed(chunk.invalid()));
    }
    quoted + "'"
}
