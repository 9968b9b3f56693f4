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

/// Drops the blanks that people type around a quoted cell, as in `Anna, "big, slow"`.
#[derive(Default)]
pub struct Padding {
    pub scan: Scan,
    /// A line where blanks stood between a separator and a quote, and one where they start an unquoted cell.
    before_quote: Option<u64>,
    pub in_value: Option<u64>,
}

impl Padding {
    /// Takes each line in turn. It starts at `start`.
    pub fn strip(&mut self, text: &mut Vec<u8>, start: usize, line_number: u64, delimiter: Option<u8>) {
        let is_blank =
            |byte: u8| delimiter != Some(byte) && (byte == b' ' || byte == b'\t' && delimiter.is_some());
        let (line, scan) = (text.split_off(start), &mut self.scan);
        let mut runs = line.chunk_by(|&a, &b| is_blank(a) && is_blank(b)).peekable();
        while let Some(run) = runs.next() {
            let (next, is_outside) = (runs.peek().map(|next| next[0]), !scan.quoted && is_blank(run[0]));
            let is_before_quote = next == Some(b'"');
            let follows_separator = is_outside && !scan.inside && !scan.closed && scan.cells > 0;
            if follows_separator && is_before_quote {
                self.before_quote = Some(line_number);
            } else if follows_separator
                && next.is_some_and(|next| !next.is_ascii_control() && Some(next) != delimiter)
            {
                self.in_value = Some(line_number);
            }
            if !is_outside || !(if scan.closed { !is_before_quote } else { !scan.inside && is_before_quote })
            {
                run.iter().for_each(|&byte| scan.step(byte, delimiter));
                text.extend(run);
            }
        }
    }

    /// Whoever types the one kind of blank may not mean the other to be part of a value.
    pub fn check(&self) -> Result<(), String> {
        let Some((quote, value)) = self.before_quote.zip(self.in_value) else { return Ok(()) };
        Err(format!(
            "a blank follows a separator before a quote in line {quote}, and before a value in line {value}, where it \
             would be part of that; remove the blanks, or quote the value"
        ))
    }
}
