//! `--args-file`: an input for each row of a CSV or TSV file.
//!
//! `csv` parses the rows. It is handed a line at a time, so that a row's line number and its text as
//! written are known: those tell the separator, and a quote that `csv` would let swallow other rows.

use super::lines::{Lines, MAX_VALUES, NOT_TEXT, TOO_MANY_VALUES};
use super::{Input, Inputs, Kind, Schema, column_names};
use anyhow::Result;
use csv::{ByteRecord, ReaderBuilder, Terminator};
use std::io::{self, Read};

const SEPARATORS: [(u8, &str); 3] = [(b',', "comma"), (b';', "semicolon"), (b'\t', "tab")];
const TITLE_ADVICE: &str = "if that is a title above the header, remove it";

/// The text of the row that is being parsed.
struct RowText {
    lines: Lines,
    bytes: Vec<u8>,
    /// How much of it the parser has been given.
    given: usize,
    first_line: u64,
    ended: bool,
    delimiter: Option<u8>,
    /// Of all that the parser has been given.
    scan: Scan,
}

impl RowText {
    fn extend(&mut self) -> Result<bool> {
        if self.bytes.iter().all(|&byte| matches!(byte, b'\r' | b'\n') || byte == self.lines.end) {
            self.bytes.drain(..std::mem::take(&mut self.given));
            self.first_line = self.lines.number + 1;
        }
        self.ended = self.ended || !self.lines.append(&mut self.bytes)?;
        Ok(!self.ended)
    }

    /// Reads the first row that is not blank, and gives the separators in it.
    fn first_separators(&mut self) -> Result<Vec<(u8, &'static str)>> {
        let is_blank = |byte: &u8| byte.is_ascii_whitespace() || b",;\"\0".contains(byte);
        while self.extend()? && self.bytes.iter().all(is_blank) {
            self.bytes.clear();
        }
        let mut scan = Scan::default();
        loop {
            let scanned = self.bytes.len();
            scan.add(&self.bytes, None);
            if !scan.quoted || !self.extend()? || scanned == self.bytes.len() {
                return Ok(scan.separators());
            }
        }
    }
}

impl Read for RowText {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.given == self.bytes.len() {
            self.extend().map_err(|error| io::Error::other(format!("{error:#}")))?;
        }
        let count = (&self.bytes[self.given..]).read(buffer)?;
        (self.given, self.scan.position) = (self.given + count, 0);
        if self.scan.add(&buffer[..count], self.delimiter.or(Some(b','))).is_too_wide {
            return Err(io::Error::other(self.lines.error(self.first_line, TOO_MANY_VALUES).to_string()));
        }
        Ok(count)
    }
}

/// Follows a text in and out of quoted cells.
#[derive(Default)]
struct Scan {
    position: usize,
    quoted: bool,
    /// Within a cell, where a quote is just a character.
    inside: bool,
    /// After a cell's closing quote, and whether more than spaces has ever followed one.
    closed: bool,
    has_stray: bool,
    seen: [bool; SEPARATORS.len()],
    /// The cells that have ended in this row, and whether a row has had too many.
    cells: usize,
    is_too_wide: bool,
}

impl Scan {
    /// Goes on to the end of `text`. Cells end at `delimiter`, or else at any separator.
    fn add(&mut self, text: &[u8], delimiter: Option<u8>) -> &Self {
        for &byte in &text[std::mem::replace(&mut self.position, text.len())..] {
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
                self.has_stray |= self.closed && byte != b' ';
            }
        }
        self
    }

    fn separators(&self) -> Vec<(u8, &'static str)> {
        SEPARATORS
            .into_iter()
            .zip(self.seen)
            .filter_map(|(separator, seen)| seen.then_some(separator))
            .collect()
    }
}

struct Table {
    parser: csv::Reader<RowText>,
    record: ByteRecord,
    /// `None` if the first row has no separator, and none was given.
    delimiter: Option<u8>,
    /// The first row's line and width.
    first: Option<(u64, usize)>,
}

pub fn open(lines: Lines, header: bool, delimiter: Option<u8>) -> Result<(Schema, Inputs)> {
    let mut table = Table::new(lines, delimiter)?;
    let first = table.row()?;
    let (line, width) = table.first.unzip();
    let (name, line) = (&table.parser.get_ref().lines.name, line.unwrap_or(1));
    let mut schema =
        Schema { kind: Kind::Values, width, names: None, origin: format!("{name}, line {line},") };
    let mut ahead = first;
    if let Some(cells) = ahead.take_if(|_| header) {
        // Read now, so that a title is reported as one and not as a missing column.
        ahead = table.row()?;
        let filled = |cells: &[String]| cells.iter().filter(|cell| !cell.trim().is_empty()).count();
        let lines = &table.parser.get_ref().lines;
        if filled(&cells[1..]) == 0 && ahead.as_ref().is_some_and(|next| filled(&next[1..]) > 0) {
            return Err(lines.error(line, format!("only its first column has a name; {TITLE_ADVICE}")));
        }
        schema.names = Some(column_names(cells.iter()).map_err(|error| lines.error(line, error))?);
    }
    let rows = ahead.map(Ok).into_iter().chain(std::iter::from_fn(move || table.row().transpose()));
    Ok((schema, Box::new(rows.map(|row| Ok(Input { columns: row?, ..Input::default() })))))
}

impl Table {
    fn new(lines: Lines, mut delimiter: Option<u8>) -> Result<Self> {
        let terminator = if lines.end == b'\n' { Terminator::CRLF } else { Terminator::Any(lines.end) };
        let mut text = RowText {
            lines,
            bytes: Vec::new(),
            given: 0,
            first_line: 1,
            ended: false,
            delimiter,
            scan: Scan::default(),
        };
        if delimiter.is_none() {
            delimiter = match text.first_separators()?[..] {
                [(_, one), (_, other), ..] => {
                    let cause =
                        format!("it holds both a {one} and a {other}; give the separator with --delimiter");
                    return Err(text.lines.error(text.first_line, cause));
                }
                [(only, _)] => Some(only),
                [] => None,
            };
        }
        text.delimiter = delimiter;
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true).terminator(terminator).delimiter(delimiter.unwrap_or(b','));
        Ok(Self { parser: builder.from_reader(text), record: ByteRecord::new(), delimiter, first: None })
    }

    /// The next row that is not empty.
    fn row(&mut self) -> Result<Option<Vec<String>>> {
        while self.parser.read_byte_record(&mut self.record)? {
            let row = self.cells();
            let text = self.parser.get_mut();
            let row = row.map_err(|cause| text.lines.error(text.first_line, cause))?;
            text.bytes.drain(..std::mem::take(&mut text.given));
            if row.is_some() {
                return Ok(row);
            }
        }
        Ok(None)
    }

    /// Those of the row that has just been parsed.
    fn cells(&mut self) -> Result<Option<Vec<String>>, String> {
        let (text, width) = (self.parser.get_ref(), self.record.len());
        let mut scan = Scan::default();
        if scan.add(&text.bytes, self.delimiter).has_stray {
            return Err("text follows the quote that closes a cell; a quote is missing, or one within a cell is not doubled".into());
        }
        if scan.quoted {
            return Err("a quote is never closed".into());
        }
        let is_lone_column = width == 1 && self.first.is_some_and(|(_, first)| first == 1);
        let content = self.record.as_slice();
        if content.is_empty() || !is_lone_column && content.trim_ascii().is_empty() {
            return Ok(None);
        }
        let (line, expected) = *self.first.get_or_insert((text.first_line, width));
        if self.delimiter.is_none()
            && let [(_, name), ..] = scan.separators()[..]
        {
            return Err(format!(
                "it holds a {name}, but line {line} has one column; {TITLE_ADVICE}, or else quote the cell \
                 or give --delimiter"
            ));
        }
        if width != expected {
            let advice = if expected == 1 { format!("; {TITLE_ADVICE}") } else { String::new() };
            return Err(format!("it has {width} column(s), but line {line} has {expected}{advice}"));
        }
        let cells =
            self.record.iter().map(|cell| String::from_utf8(cell.into()).map_err(|_| NOT_TEXT.into()));
        cells.collect::<Result<_, _>>().map(Some)
    }
}
