//! `gpuwasm check`: what keeps a module from running, and how many lanes fit.

use super::*;

#[test]
fn every_problem_is_listed_at_once() {
    let folder = Folder::new(
        r#"(module (type $pair (struct (field i32)))
             (import "env" "first" (func (param i32))) (import "env" "\1b[2J\n" (func))
             (import "env" "table" (table 1 funcref)) (import "env" "take" (func (param (ref $pair))))
             (import "wasi_snapshot_preview1" "fd_close" (func)) (import "gpuwasm" "sync" (func (param i32)))
             (import "gpuwasm" "index" (func (result i32)))
             (memory 1 1 shared) (memory i64 1))"#,
    );
    let finished = folder.command("check m.wat").finish();
    assert_eq!((finished.code, finished.stdout.lines().count()), (125, 8), "{finished:?}");
    let proposals = ["garbage collection", "threads"];
    let imports = [
        r#""first", a function (i32) -> ()"#,
        r#""\u{1b}[2J\n""#,
        r#""table""#,
        r#""take""#,
        "fd_close is",
        "sync is",
    ];
    assert_has(&finished.stdout, &[&proposals[..], &imports].concat());

    let module =
        r#"(module (import "wasi_snapshot_preview1" "proc_exit" (func (param i32))) (memory 20000))"#;
    let finished = Folder::new(module).command("check m.wat").finish();
    assert_eq!(finished.code, 125);
    assert_has(&finished.stdout, &["--max-memory", r#"exports no "memory""#]);
    let finished = Folder::new(b"\0asm\x01\0\0\0\x01").command("check m.wat").finish();
    assert_eq!(finished.code, 125);
    assert_has(&finished.stderr, &["m.wat: the module is truncated"]);
}

#[test]
fn a_smaller_stack_is_advised_and_fits_more_lanes() {
    let check =
        |name| gpuwasm(&format!("check target/samples/{name}.wasm")).env_remove("GPUWASM_DEVICE").finish();
    let (small, large) = (check("hello"), check("hello-16MiB"));
    assert_eq!((small.code, large.code), (0, 0));
    assert_has(&large.stdout, &["can run", "starts with 16.", "-z,stack-size=65536"]);
    assert!(!small.stdout.contains("To fit more"), "{}", small.stdout);
    for device in ["cpu", "opencl:0", "sim"] {
        let lanes = |finished: &Finished| -> u64 {
            let line = finished.stdout.lines().find_map(|line| line.trim().strip_prefix(device)).unwrap();
            line.split_whitespace().next().unwrap().replace(',', "").parse().unwrap()
        };
        assert!(lanes(&large) > 0 && lanes(&small) > 30 * lanes(&large), "{}{}", small.stdout, large.stdout);
    }
    let roomy = Folder::new("(module (memory 256) (global (mut i32) (i32.const 65536)))")
        .command("check m.wat --device sim")
        .finish();
    assert_has(&roomy.stdout, &["99% of the memory", "--initial-memory"]);
}
