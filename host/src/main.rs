//! The `gpuwasm` command. As a crate of its own, it can use only the public library.

mod cli;

fn main() -> std::process::ExitCode {
    let program = std::env::current_exe().ok().map(|program| (program, Vec::new()));
    cli::main(cli::Invocation { words: std::env::args_os().collect(), program })
}
