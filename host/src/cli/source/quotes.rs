//! Where a table's cells are quoted, which `csv` does not tell.

use super::lines::MAX_VALUES;

const SEPARATORS: [(u8, &str); 3] = [(b',', "comma"), (b';', "semicolon"), (b'\t', "tab")];

/// Follows a text in and out of quoted cells.
#[derive(Default)]
pub struct Scan {
    pub position: usize,
    pub quoted: bool,
    /// Within a cell, where a quote is just a character.
    inside: bool,
    /// After a cell's closing quote, and whether anything has ever followed one.
    closed: bool,
    pub has_stray: bool,
    seen: [bool; SEPARATORS.len()],
    /// The cells that have ended in this row, and whether a row has had too many.
    cells: usize,
    pub is_too_wide: bool,
}

impl Scan {
    /// Goes on to the end of `text`. Cells end at `delimiter`, or else at any separator.
    pub fn add(&mut self, text: &[u8], delimiter: Option<u8>) -> &Self {
        text[std::mem::replace(&mut self.position, text.len())..]
            .iter()
            .for_each(|&byte| self.step(byte, delimiter));
        self
    }

    fn step(&mut self, byte: u8, delimiter: Option<u8>) {
        if byte == b'"' && (self.quoted || !self.inside) {
            (self.quoted, self.closed, self.inside) = (!self.quoted, self.quoted, false);
        } else if !self.quoted {
            let separator = SEPARATORS.iter().position(|&(separator, _)| separator == byte);
            separator.inspect(|&which| self.seen[which] = true);
            let ends_cell = delimiter.map_or(separator.is_some(), |delimiter| delimiter == byte);
            self.inside = !ends_cell && !b"\r\n\0".contains(&byte);
            self.cells = if self.inside || ends_cell { self.cells + usize::from(ends_cell) } else { 0 };
            self.is_too_wide |= self.cells >= MAX_VALUES;
            self.closed &= self.inside;
            self.has_stray |= self.closed;
        }
    }

    pub fn separators(&self) -> Vec<(u8, &'static str)> {
        SEPARATORS
            .into_iter()
            .zip(self.seen)
            .filter_map(|(separator, seen)| seen.then_some(separator))
            .collect()
    }
}

/// Drops the blanks that people type around a quoted cell, as in `Anna, "big, slow"`. The line starts at `start`,
/// and `scan` has followed the lines before it.
pub fn strip_padding(text: &mut Vec<u8>, start: usize, scan: &mut Scan, delimiter: Option<u8>) {
    if !scan.quoted && !text[start..].contains(&b'"') {
        return;
    }
    let is_blank =
        |byte: u8| delimiter != Some(byte) && (byte == b' ' || byte == b'\t' && delimiter.is_some());
    let line = text.split_off(start);
    let mut runs = line.chunk_by(|&a, &b| is_blank(a) && is_blank(b)).peekable();
    while let Some(run) = runs.next() {
        let next = runs.peek().map(|next| next[0]);
        let is_padding = if scan.closed { next != Some(b'"') } else { !scan.inside && next == Some(b'"') };
        if scan.quoted || !is_blank(run[0]) || !is_padding {
            run.iter().for_each(|&byte| scan.step(byte, delimiter));
            text.extend(run);
        }
    }
}
