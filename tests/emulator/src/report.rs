//! Writes what was counted, to the files that `SASS_LOG` and `SASS_PROFILE` name.

use crate::code::{INSTRUCTION_BYTES, Kernel};
use crate::settings::SETTINGS;
use std::fs::File;
use std::io::Write;
use std::path::Path;

/// What one instruction did.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// How often a warp issued it, and the lanes that were active then, whatever its guard said.
    pub issues: u64,
    pub active_lanes: u64,
    /// The 32-byte sectors of global memory that it touched. They are counted only for a profile.
    pub sectors: u64,
    pub cycles: u64,
}

/// Adds a line to the log. `entry` is called only if there is one.
pub fn log(entry: impl FnOnce() -> serde_json::Value) {
    if let Some(path) = &SETTINGS.log {
        append(path, &format!("{}\n", entry()));
    }
}

/// The issues and the active lanes of all instructions.
pub fn totals(counts: &[Counts]) -> [u64; 2] {
    counts
        .iter()
        .fold([0; 2], |[issues, lanes], counts| [issues + counts.issues, lanes + counts.active_lanes])
}

/// Adds a row to the profile for each of a kernel's instructions that ran.
pub fn profile(kernel: &Kernel, counts: &[Counts]) {
    let Some(path) = &SETTINGS.profile else { return };
    let rows = counts.iter().enumerate().filter(|(_, counts)| counts.issues > 0).map(|(pc, counts)| {
        let Counts { issues, active_lanes, sectors, cycles } = counts;
        let place = format!("{}\t{}\t{:x}", kernel.name, kernel.function_at(pc), pc * INSTRUCTION_BYTES);
        format!("{place}\t{issues}\t{active_lanes}\t{sectors}\t{cycles}\t{}\n", kernel.code[pc].text)
    });
    append(path, &rows.collect::<String>());
}

fn append(path: &Path, text: &str) {
    let file = File::options().append(true).create(true).open(path);
    let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
    written.unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
}
