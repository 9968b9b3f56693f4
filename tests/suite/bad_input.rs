//! A module that cannot run gets one message that names the cause, and exit code 125.

use crate::support::*;

fn run_file(content: &[u8], flags: &str) -> Finished {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("guest"), content).unwrap();
    gpuwasm(&format!("run guest {flags}")).current_dir(dir.path()).finish()
}

#[track_caller]
fn assert_refused(finished: Finished, cause: &str) {
    assert_eq!((finished.code, finished.stdout.as_str()), (125, ""), "{finished:?}");
    assert!(finished.stderr.contains(cause), "{cause:?} is not in {finished:?}");
    assert_eq!(finished.stderr.matches("gpuwasm: ").count(), 1, "{finished:?}");
}

#[test]
fn files_that_are_no_module() {
    assert_refused(gpuwasm("run missing.wasm").finish(), "cannot read missing.wasm: No such file");
    assert_refused(gpuwasm("run docs").finish(), "Is a directory");
    assert_refused(gpuwasm("compile missing.wasm").finish(), "cannot read missing.wasm");
    assert_refused(run_file(b"", ""), "it is empty");
    assert_refused(run_file(b"\x7fELF\xff\xfe", ""), "not a WebAssembly module");
    assert_refused(run_file(b"int main() {}", ""), "not a WebAssembly module");
    assert_refused(run_file(b"(module\n (func i32.nonsense))", ""), ":2:8");
    assert_refused(run_file(b"\0asm\x0d\0\x01\0", ""), "a component");
    assert_refused(run_file(b"(component)", ""), "a component");
    let whole = sample("hello");
    for length in [2, 6, 9, 100, whole.len() / 2, whole.len() - 1] {
        assert_refused(run_file(&whole[..length], ""), "truncated");
    }
}

#[test]
fn modules_that_cannot_run() {
    for (fields, cause) in [
        ("(func (result i32))", "invalid module: type mismatch"),
        (r#"(import "env" "log" (func))"#, r#"unknown import "env" "log""#),
        (r#"(import "env" "memory" (memory 1))"#, r#"unknown import "env" "memory""#),
        (
            r#"(import "wasi_snapshot_preview1" "fork" (func))"#,
            r#"unknown import "wasi_snapshot_preview1" "fork""#,
        ),
        (
            r#"(import "wasi_snapshot_preview1" "fd_close" (func))"#,
            "fd_close is (i32) -> (i32), not () -> ()",
        ),
        (r#"(import "\1b[2J" "a\nb" (func))"#, r#""\u{1b}[2J" "a\nb""#),
        ("(memory 1 1 shared)", "unsupported proposal: threads"),
        ("(memory i64 0x10000_0000)", "the limit is just under 4 GiB"),
        ("(memory 16000) (memory 385)", "above the limit of 1073741824 (--max-memory)"),
        ("(func try catch_all end)", "unsupported proposal: legacy exceptions (compile with `-mllvm"),
        ("(type (struct))", "unsupported proposal: garbage collection"),
        (r#"(import "env" "e" (tag))"#, r#"unknown import "env" "e""#),
        ("(memory 16385)", "above the limit of 1073741824 (--max-memory)"),
        ("(table 9000000 funcref) (table 1 funcref)", "limit of 5000000 elements"),
        (r#"(func (export "_initialize") (param i32))"#, "`_initialize` must take no parameters"),
    ] {
        assert_refused(
            run_file(format!(r#"(module {fields} (func (export "_start")))"#).as_bytes(), ""),
            cause,
        );
    }
    assert_refused(run_file(b"(module)", ""), "no `_start`; name a function to call with --invoke");
    assert_refused(run_file(b"(module)", "--invoke f"), r#"exports no function "f""#);
    assert_refused(run_file(&sample("hello"), "--max-memory 64KiB"), "--max-memory");
    let deep = format!("(module (func {} unreachable))", "i32.const 0 ".repeat(70_000));
    assert_refused(run_file(deep.as_bytes(), ""), "limit of 60000 locals and operands");
    let (wide, values) = ("i32 ".repeat(1000), "i32.const 0 ".repeat(1000));
    let calls =
        format!("(module (func $f (param {wide}) (result {wide}) {values} {}))", "call $f ".repeat(1000));
    assert_refused(run_file(calls.as_bytes(), ""), "limit of 16 values moved per byte");
}

#[test]
fn devices_that_are_not_there() {
    assert_refused(gpuwasm("run wasm-samples/hello.wat --device opencl:99").finish(), "no device opencl:99");
    assert_refused(gpuwasm("run wasm-samples/hello.wat --device cuda:99").finish(), "no device cuda:99");
}

#[test]
fn text_as_editors_save_it() {
    let source = ";; é\r\n(module\r\n (func (export \"f\") (result i32) (i32.const 7)))\r\n";
    let marked = format!("\u{feff}{source}");
    let utf16: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in [source.as_bytes(), marked.as_bytes(), &utf16] {
        assert_eq!(run_file(content, "--invoke f").parts(), (0, "7\n", ""));
    }
}

#[test]
fn deep_nesting_is_no_trouble() {
    let (open, close) = ("block loop ".repeat(50_000), "end end ".repeat(50_000));
    let source = format!(r#"(module (func (export "f") (result i32) {open} {close} i32.const 7))"#);
    assert_eq!(run_file(source.as_bytes(), "--invoke f --tier compile").parts(), (0, "7\n", ""));
}
