//! Builds the interpreter of the devices `cpu` and `sim`: the kernel's source as host C, once for each layout.

use gpuwasm_cl::{Code, Target, kernel_source};
use std::error::Error;
use std::path::PathBuf;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let layouts = [
        ("contiguous", Target::scalar(1)),
        ("interleaved", Target::scalar(Target::WIDTH)),
        ("paged", Target::scalar(1).paged()),
        ("lockstep8", Target::lockstep(8)),
        ("lockstep16", Target::lockstep(16)),
    ];
    let builds = layouts.map(|(layout, target)| std::thread::spawn(move || build(layout, target)));
    builds.into_iter().try_for_each(|build| build.join().map_err(|_| "a build panicked")?)
}

fn build(layout: &str, target: Target) -> Result<()> {
    let path = PathBuf::from(std::env::var("OUT_DIR")?).join(format!("{layout}.c"));
    std::fs::write(&path, kernel_source(target, Code::BuiltIn))?;
    let mut build = cc::Build::new();
    build.file(path).define("SYMBOL(name)", format!("gpuwasm_{layout}_##name").as_str());
    if !target.lockstep {
        build.define("TRACES_CALLS", None);
    }
    build
        .opt_level(2)
        .debug(false)
        .flag("-ffp-contract=off")
        .flag("-fno-math-errno")
        .flag("-Wno-unused-parameter")
        .flag("-Wno-unused-function");
    Ok(build.try_compile(&format!("gpuwasm_{layout}"))?)
}
