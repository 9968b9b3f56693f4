//! Builds the simulator: the interpreter's source as host C, once for each layout.

use gpuwasm_cl::{Code, Target, kernel_source};
use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    let [contiguous, interleaved] = [1, Target::WIDTH].map(Target::scalar);
    for (layout, target) in
        [("contiguous", contiguous), ("interleaved", interleaved), ("paged", contiguous.paged())]
    {
        let path = out.join(format!("{layout}.c"));
        std::fs::write(&path, kernel_source(target, Code::Interpreter { vectors: true }))?;
        cc::Build::new()
            .file(path)
            .define("SYMBOL(name)", format!("gpuwasm_{layout}_##name").as_str())
            .define("TRACES_CALLS", None)
            .opt_level(2)
            .flag("-ffp-contract=off")
            .flag("-fno-math-errno")
            .flag("-Wno-unused-parameter")
            .try_compile(&format!("gpuwasm_{layout}"))?;
    }
    Ok(())
}
