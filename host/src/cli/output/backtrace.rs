//! Frames as text. Names and paths are the module's, so each stays on its line.

use crate::cli::results::{Ending, Frame};
use std::fmt::Write;

/// A longer backtrace is whole only in its job's row of a results file.
const MAX_LINES: usize = 40;
const MAX_LOCALS: usize = 64;
const WIDTH: usize = 100;

/// A function and where in it.
pub fn place(frame: &Frame) -> String {
    let mut text = frame.function.escape_debug().to_string();
    _ = match frame.offset {
        _ if frame.inlined => write!(text, " (inlined)"),
        0 => Ok(()),
        offset => write!(text, " at {offset:#x}"),
    };
    frame.file.iter().for_each(|file| _ = write!(text, ", {}", file.escape_debug()));
    frame.file.iter().zip(frame.line).for_each(|(_, line)| _ = write!(text, ":{line}"));
    text
}

/// A line for each frame, or run of equal frames, with a newline ahead of it.
pub fn lines(ending: &Ending) -> String {
    let (frames, mut text, mut number) = (ending.backtrace(), String::new(), 0);
    for run in frames.chunk_by(|a, b| a == b).take(MAX_LINES) {
        _ = write!(text, "\n  {number:3}: {}", place(&run[0]));
        if run.len() > 1 {
            _ = write!(text, " ({} times)", run.len());
        }
        locals(&mut text, &run[0].locals);
        number += run.len();
    }
    if number < frames.len() || ending.frames_omitted {
        text.push_str("\n       and more frames");
    }
    text
}

fn locals(text: &mut String, locals: &[(String, String)]) {
    let shown =
        locals.iter().take(MAX_LOCALS).map(|(name, value)| format!("{} = {value}", name.escape_debug()));
    let more = (locals.len() > MAX_LOCALS).then(|| format!("and {} more", locals.len() - MAX_LOCALS));
    let mut room = 0;
    for item in shown.chain(more) {
        if item.len() > room {
            text.push_str("\n       ");
            room = WIDTH;
        }
        room = room.saturating_sub(item.len() + 2);
        _ = write!(text, "  {item}");
    }
}
