//! Streams jobs through a WASI program, each with its own stdin, and handles the one that fails.

use gpuwasm::{Engine, Job, Module, Result};

/// Reverses its input, and traps if there is none. Any `.wasm` file built for WASI works as well.
const GUEST: &str = r#"(module
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (data (i32.const 0) "\00\01\00\00\00\01\00\00" "\00\02\00\00")
  (func $reverse (export "_start") (local $length i32) (local $done i32)
    (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 12)))
    (if (i32.eqz (local.tee $length (i32.load (i32.const 12)))) (then unreachable))
    (loop $bytes
      (i32.store8 offset=512 (local.get $done)
        (i32.load8_u offset=255 (i32.sub (local.get $length) (local.get $done))))
      (br_if $bytes (i32.lt_u (local.tee $done (i32.add (local.get $done) (i32.const 1))) (local.get $length))))
    (drop (call $write (i32.const 1) (i32.const 8) (i32.const 1) (i32.const 16)))))"#;

fn main() -> Result<()> {
    let engine = Engine::auto()?;
    let module = Module::from_bytes(&engine, GUEST)?;
    let words = ["stressed", "", "drawer"];
    let mut outcomes = module.batch().fuel(1_000_000).run(words.map(|word| Job::new().stdin(word)));
    let mut results = Vec::new();
    for outcome in &mut outcomes {
        // Only a failure of the host or the device is an `Err`.
        let outcome = outcome?;
        let result = match outcome.trap {
            Some(trap) => format!("{} in {}", trap.kind, trap.frames[0].function),
            None => String::from_utf8(outcome.stdout)?,
        };
        println!("job {}: {result}", outcome.index);
        results.push(result);
    }
    assert_eq!(results, ["desserts", "unreachable in reverse", "reward"]);
    println!("{} jobs on {}", outcomes.stats().jobs, engine.device());
    Ok(())
}
