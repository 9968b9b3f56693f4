//! The part of the probe's kernel that tries deeply nested branches, which compiled code has.
//!
//! Mesa's llvmpipe ignores the conditions of all but the outer 80, and says nothing of it.

const DEPTH: u64 = 100;

/// Leaves in `result` how many branches the work-item has entered.
pub(super) fn code(result: &str) -> String {
    let count = format!("*(volatile GLOBAL u64 *)&{result}");
    let levels: String =
        (0..DEPTH).map(|level| format!("if (WORK_ITEM > {level}) {{ {count} += 1;\n")).collect();
    format!("{count} = 0;\n{levels}{}", "}".repeat(DEPTH as usize))
}

/// `results` has that of each work-item.
pub(super) fn is_right(results: impl Iterator<Item = u64>) -> bool {
    results.zip(0..).all(|(count, item)| count == DEPTH.min(item))
}
