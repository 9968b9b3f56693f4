//! The code that is generated for each module in `golden/`, so that a change to it reads as a diff.
//! `make golden` rewrites the files.

use gpuwasm_cl::hypercall::Wasi;
use gpuwasm_compiler::{Linked, Part, Program, Stores};

/// Every branch was taken three times in four.
fn in_two_parts(program: &Program) -> String {
    let (mut code, mut source) = (program.code().to_vec(), String::new());
    for parity in 0..2 {
        let functions = (0..program.function_count()).filter(|function| function % 2 == parity).collect();
        let branches = (0..program.code().len() as u32).map(|pc| (pc, [300, 100])).collect();
        let hot =
            program.compile_part(&Part { functions, branches, ..Part::default() }, code, Stores::Unmarked);
        (code, source) = (hot.code, source + &hot.compiled.source);
    }
    source
}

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
                "parts.c" => in_two_parts(&program),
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
    check("calls", "ir bytecode cl parts.c");
}

#[test]
fn branches() {
    check("branches", "ir bytecode cl lockstep.cl");
}

#[test]
fn rounds() {
    check("passes/rounds", "warps.cl paged.cl");
}
