//! count WORD: counts the lines of stdin that are WORD, and exits with 3 if there are none.

use std::process::ExitCode;
use std::{env, io};

fn main() -> ExitCode {
    let Some(word) = env::args().nth(1) else { return ExitCode::from(2) };
    let count = io::stdin().lines().map_while(Result::ok).filter(|line| *line == word).count();
    let job = env::var("GPUWASM_INDEX").unwrap_or("0".into());
    println!("job {job}: {count} {word}");
    ExitCode::from(if count > 0 { 0 } else { 3 })
}
