//! The code that is generated for each module in `golden/`, so that a change to it reads as a diff.
//! `make golden` rewrites the files.

use gpuwasm_cl::hypercall::Wasi;
use gpuwasm_compiler::{Linked, Program, Stores};

fn check(name: &str) {
    let wasm = wat::parse_file(format!("{}/tests/golden/{name}.wat", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let link = Linked::Hypercall(Wasi::fd_write.number(), Wasi::fd_write.input());
    let program = Program::new(wasm, &mut |_| Ok(link)).unwrap();
    let compiled = program.compile(0..program.function_count(), &Default::default(), Stores::Marked).compiled;
    insta::with_settings!({ snapshot_path => "golden", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(format!("{name}.ir"), program.ir_listing());
        insta::assert_snapshot!(format!("{name}.bytecode"), program.bytecode_listing());
        insta::assert_snapshot!(format!("{name}.cl"), compiled.source);
    });
}

#[test]
fn loops() {
    check("loops");
}

#[test]
fn calls() {
    check("calls");
}

#[test]
fn branches() {
    check("branches");
}
