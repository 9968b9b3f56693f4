//! The `gpuwasm` command. As a crate of its own, it can use only the public library.

mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
