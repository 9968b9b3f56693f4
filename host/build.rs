//! Builds the simulator: the interpreter's source as host C, once for each layout.

use gpuwasm_cl::{Target, kernel_source};
use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    for (layout, interleave) in [("contiguous", 1), ("interleaved", Target::WIDTH)] {
        let path = out.join(format!("{layout}.c"));
        std::fs::write(&path, kernel_source(Target::scalar(interleave), None))?;
        cc::Build::new()
            .file(path)
            .define("SYMBOL(name)", format!("gpuwasm_{layout}_##name").as_str())
            .opt_level(2)
            .flag("-ffp-contract=off")
            .flag("-fno-math-errno")
            .flag("-Wno-unused-parameter")
            .try_compile(&format!("gpuwasm_{layout}"))?;
    }
    Ok(())
}
