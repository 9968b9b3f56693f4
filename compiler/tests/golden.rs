//! The code that is generated for each module in `golden/`, so that a change to it reads as a diff.
//! `make golden` rewrites the files.

use gpuwasm_cl::hypercall::Wasi;
use gpuwasm_compiler::{Linked, Program, Stores};

fn check(name: &str, forms: &str) {
    let wasm = wat::parse_file(format!("{}/tests/golden/{name}.wat", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let link = Linked::Hypercall(Wasi::fd_write.number(), Wasi::fd_write.input());
    let program = Program::new(wasm, &mut |_| Ok(link)).unwrap();
    let (all, calls, misses) = (0..program.function_count(), Default::default(), Default::default());
    let for_warps =
        |stores| program.compile_for_warps(all.clone(), &calls, stores, &misses, &[]).compiled.source;
    insta::with_settings!({ snapshot_path => "golden", prepend_module_to_snapshot => false, omit_expression => true }, {
        for form in forms.split(' ') {
            let text = match form {
                "ir" => program.ir_listing(),
                "bytecode" => program.bytecode_listing(),
                "cl" => program.compile(all.clone(), &calls, Stores::Marked).compiled.source,
                "warps.cl" => for_warps(Stores::Marked),
                "paged.cl" => for_warps(Stores::Paged),
                "lockstep.cl" => program.compile_lockstep(all.clone(), &calls, &misses).compiled.source,
                _ => panic!("{form} is no form"),
            };
            insta::assert_snapshot!(format!("{}.{form}", name.trim_start_matches("passes/")), text);
        }
    });
}

#[test]
fn loops() {
    check("loops", "ir bytecode cl lockstep.cl");
}

#[test]
fn calls() {
    check("calls", "ir bytecode cl");
}

#[test]
fn branches() {
    check("branches", "ir bytecode cl lockstep.cl");
}

#[test]
fn rounds() {
    check("passes/rounds", "warps.cl paged.cl");
}
