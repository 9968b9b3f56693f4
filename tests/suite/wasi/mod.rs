//! WASI preview 1, a file for each family of calls.

mod clocks;
mod files;
mod fuzz;
mod process;
pub mod script;
mod stdio;
mod transcripts;
mod waiting;
