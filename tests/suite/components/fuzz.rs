//! Calls every function of the adapter with seeded values, most of them near something that is valid.

use super::*;
use std::fmt::Write;
use wasmparser::{FuncType, Parser, Payload, TypeRef};

/// Each function's interface, name and core type, from the adapter's source.
fn functions() -> Vec<(String, String, FuncType)> {
    let dir = root().join("compiler/src/component/adapter");
    let mut paths: Vec<_> = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().unwrap() == "wat" && !path.ends_with("state.wat"));
    paths.sort_by_key(|path| (!path.ends_with("imports.wat"), path.clone()));
    let fields: String = paths.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect();
    let (wasm, mut types, mut typed, mut found) =
        (wat::parse_str(fields).unwrap(), Vec::new(), Vec::new(), Vec::new());
    for payload in Parser::new(0).parse_all(&wasm) {
        match payload.unwrap() {
            Payload::TypeSection(all) => types.extend(all.into_iter_err_on_gc_types().flatten()),
            Payload::ImportSection(all) => {
                typed.extend(all.into_imports().flatten().filter_map(|import| match import.ty {
                    TypeRef::Func(ty) => Some(ty),
                    _ => None,
                }))
            }
            Payload::FunctionSection(all) => typed.extend(all.into_iter().flatten()),
            Payload::ExportSection(all) => found.extend(all.into_iter().flatten().filter_map(|export| {
                let (interface, name) =
                    export.name.split_once('#').filter(|(interface, _)| !interface.ends_with("/exit"))?;
                Some((interface.into(), name.into(), types[typed[export.index as usize] as usize].clone()))
            })),
            _ => {}
        }
    }
    found
}

/// It reads records of 16 words from stdin: a function's number, then its arguments. It prints each result's first bytes.
///
/// Its imports have plain numbers for types, which lower as WASI's own do. Each is in an interface of a version of its own.
fn component(functions: &[(String, String, FuncType)]) -> String {
    let (mut lowered, mut imports, mut given, mut calls) =
        (String::new(), String::new(), String::new(), String::new());
    for (number, (interface, name, ty)) in functions.iter().enumerate() {
        let resource = name.strip_prefix("[method]").and_then(|name| name.split('.').next());
        let kind = |ty: &wasmparser::ValType| ty.to_string().replace('i', "u");
        let param = |(at, ty)| match resource {
            Some(_) if at == 0 => r#"(param "self" (borrow $r))"#.into(),
            _ => format!(r#"(param "p{at}" {})"#, kind(ty)),
        };
        let params: String = ty.params().iter().enumerate().map(param).collect();
        let result: String = ty.results().iter().map(|ty| format!("(result {})", kind(ty))).collect();
        write!(
            lowered,
            r#"(import "{interface}@0.2.{number}" (instance $i{number} (export "{}" (type $r (sub resource))) (export "{name}" (func {params} {result}))))
               (core func $f{number} (canon lower (func $i{number} "{name}") (memory $bytes) (realloc $realloc)))"#,
            resource.unwrap_or("unused")
        )
        .unwrap();
        write!(
            imports,
            r#"(import "" "{number}" {})"#,
            ty.to_string().replacen("func", &format!("func $f{number}"), 1)
        )
        .unwrap();
        write!(given, r#"(export "{number}" (func $f{number}))"#).unwrap();
        let load = |(at, ty)| format!("({ty}.load offset={} (local.get $at))", 8 + 8 * at);
        let args: String = ty.params().iter().enumerate().map(load).collect();
        write!(calls, "(if (i32.eq (i32.load (local.get $at)) (i32.const {number})) (then (call $f{number} {args}) (br 0)))").unwrap();
    }
    let number = |wanted: &str| functions.iter().position(|(_, name, _)| name.ends_with(wanted)).unwrap();
    let [stdin, stdout, mounts, read, write] =
        ["get-stdin", "get-stdout", "get-directories", "stream.blocking-read", "stream.write"].map(number);
    format!(
        r#"(component
          (core module $Memory (memory (export "memory") 1) (data (i32.const 512) "a..\ff/sub/../../outside")
            (func (export "realloc") (param i32 i32 i32 i32) (result i32) (i32.const 32768)))
          (core instance $memory (instantiate $Memory))
          (alias core export $memory "memory" (core memory $bytes)) (alias core export $memory "realloc" (core func $realloc))
          {lowered}
          (core module $Main (import "memory" "memory" (memory 1)) {imports}
            (func (export "run") (result i32) (local $at i32) (local $end i32)
              (call $f{mounts} (i32.const 256))
              (call $f{read} (call $f{stdin}) (i64.const 8192) (i32.const 256)) (drop (call $f{stdout}))
              (memory.copy (local.tee $at (i32.const 8192)) (i32.const 32768) (local.tee $end (i32.load (i32.const 264))))
              (loop $next {calls}
                (call $f{write} (i32.const 3) (i32.const 256) (i32.const 2) (i32.const 128))
                (local.set $at (i32.add (local.get $at) (i32.const 128)))
                (br_if $next (local.tee $end (i32.sub (local.get $end) (i32.const 128)))))
              (i32.const 0)))
          (core instance $main (instantiate $Main (with "memory" (instance $memory)) (with "" (instance {given}))))
          (func $run (result (result)) (canon lift (core func $main "run")))
          (instance $command (export "run" (func $run))) (export "wasi:cli/run@0.2.0" (instance $command)))"#
    )
}

fn script(random: &mut fastrand::Rng, functions: &[(String, String, FuncType)]) -> Vec<u8> {
    let mut record = || {
        let number = random.usize(..functions.len());
        let (_, name, ty) = &functions[number];
        let mut words = [0; 16].map(|_: u64| match random.u32(..20) {
            0 => random.u64(..),
            1 => 65536 - random.u64(..9),
            2..6 => random.choice([512, 513, 515, 517]).unwrap(),
            6 => 17,
            _ => random.u64(..3),
        });
        // Most have room for their result, and a handle of the right type: the mount, stdin or stdout.
        if random.u32(..8) > 0 {
            words[ty.params().len()] = 256;
            let types = ["[method]descriptor", "[method]input", "[method]output"];
            let handle = types.iter().position(|ty| name.starts_with(ty)).map_or(4, |at| at as u64 + 1);
            words[1] = if name.starts_with('[') { handle } else { words[1] };
        }
        words[0] = number as u64;
        words
    };
    (0..6).flat_map(|_| record()).flat_map(u64::to_le_bytes).collect()
}

#[test]
fn any_values_end_in_a_result_or_a_trap_and_stay_in_the_sandbox() {
    let (functions, mut random) = (functions(), fastrand::Rng::with_seed(7));
    assert!(functions.len() > 60);
    let (source, scripts) =
        (component(&functions), (0..100 * rounds()).map(|_| script(&mut random, &functions)));
    let jobs: Vec<_> = scripts.map(|script| Job::new().stdin(script)).collect();
    let dir = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(dir.path().join("mount/sub")).unwrap();
    ["mount/a", "outside"].iter().for_each(|name| std::fs::write(dir.path().join(name), "kept").unwrap());
    let batch = |config: Config| config.module(&source).batch().seed(1).virtual_clock(true);
    let endings = |outcomes: Vec<Outcome>| {
        let is_clean = |outcome: &Outcome| {
            outcome.ok() || outcome.trap.as_ref().is_some_and(|trap| trap.kind != "unreachable")
        };
        assert!(outcomes.iter().all(is_clean), "{:?}", outcomes.iter().find(|outcome| !is_clean(outcome)));
        assert!(outcomes.iter().filter(|outcome| outcome.stdout.len() > 2).count() > outcomes.len() / 5);
        outcomes
            .into_iter()
            .map(|outcome| (outcome.stdout, outcome.trap.map(|trap| trap.kind)))
            .collect::<Vec<_>>()
    };
    let [simulated, real] = [SIM, INTERPRETED_PAGED_WARPS]
        .map(|config| endings(run(batch(config).dir_ro(dir.path().join("mount"), "/"), jobs.clone())));
    assert!(simulated == real);
    endings(run(batch(SIM).dir(dir.path().join("mount"), "/"), jobs));
    assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 2);
    assert_eq!(std::fs::read(dir.path().join("outside")).unwrap(), b"kept");
}
