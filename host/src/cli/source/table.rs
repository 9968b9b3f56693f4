//! `--args-file`: an input for each row of a CSV or TSV file.
//!
//! `csv` parses the rows. It is handed a line at a time, so that a row's line number and its text as
//! written are known: those tell the separator, and a quote that `csv` would let swallow other rows.

use super::lines::{BYTE_ORDER_MARK, HAS_MARK, Lines, NOT_TEXT, TOO_MANY_VALUES};
use super::quotes::{Padding, Scan};
use super::{Input, Inputs, Kind, Schema, column_names};
use anyhow::Result;
use csv::{ByteRecord, ReaderBuilder, Terminator};
use std::io::{self, Read};

const TITLE_ADVICE: &str = "if that is a title above the header, remove it";

/// The text of the row that is being parsed.
struct RowText {
    lines: Lines,
    bytes: Vec<u8>,
    /// How much of it the parser has been given.
    given: usize,
    first_line: u64,
    ended: bool,
    /// Whether the first row has been read.
    has_rows: bool,
    delimiter: Option<u8>,
    /// Of all that the parser has been given.
    scan: Scan,
    padding: Padding,
}

impl RowText {
    fn extend(&mut self) -> Result<bool> {
        if self.bytes.iter().all(|&byte| matches!(byte, b'\r' | b'\n') || byte == self.lines.end) {
            self.bytes.drain(..std::mem::take(&mut self.given));
            self.first_line = self.lines.number + 1;
        }
        let start = self.bytes.len();
        self.ended = self.ended || !self.lines.append(&mut self.bytes)?;
        if !self.padding.scan.quoted
            && let Some(named) = named_separator(&self.bytes[start..])
        {
            if self.delimiter.replace(named).map_or(self.has_rows, |known| known != named) {
                return Err(self
                    .lines
                    .error(self.lines.number, "it names another separator than the table has"));
            }
            // What is left is an empty line.
            self.bytes.truncate(start);
            self.bytes.push(self.lines.end);
        }
        self.padding.strip(&mut self.bytes, start, self.lines.number, self.delimiter);
        Ok(!self.ended)
    }

    /// Reads up to the first row that is not blank, and counts the lone empty cells before it.
    fn skip_blank_rows(&mut self) -> Result<usize> {
        let (is_blank, mut empty_cells) =
            (|byte: &u8| byte.is_ascii_whitespace() || b",;\"\0".contains(byte), 0);
        let is_blank_row = |text: &Self| {
            let is_quoted_text = text
                .bytes
                .split(|&byte| byte == b'"')
                .skip(1)
                .step_by(2)
                .any(|cell| !cell.trim_ascii().is_empty());
            text.bytes.iter().all(is_blank) && !text.padding.scan.quoted && !is_quoted_text
        };
        while self.extend()? && is_blank_row(self) {
            empty_cells += usize::from(is_lone_empty_cell(&self.bytes));
            self.bytes.clear();
        }
        Ok(empty_cells)
    }

    /// Reads the rest of the first row, and gives the separators in it.
    fn first_separators(&mut self) -> Result<Vec<(u8, &'static str)>> {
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

/// That of Excel's line `sep=;`, which it may save in quotes or with empty cells after it.
fn named_separator(line: &[u8]) -> Option<u8> {
    let (word, rest) = line.strip_prefix(b"\"").unwrap_or(line).split_at_checked(4)?;
    let (&named, rest) = rest.split_first().filter(|_| word.eq_ignore_ascii_case(b"sep="))?;
    let is_filler = |byte: &u8| b"\"\r\n\0".contains(byte);
    (named.is_ascii()
        && !named.is_ascii_alphanumeric()
        && !is_filler(&named)
        && rest.iter().all(|byte| is_filler(byte) || [named, b' '].contains(byte)))
    .then_some(named)
}

/// Whether a row is written as `""`.
fn is_lone_empty_cell(row: &[u8]) -> bool {
    row.iter().filter(|byte| !b"\r\n\0".contains(byte)).eq(b"\"\"")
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

struct Table {
    parser: csv::Reader<RowText>,
    record: ByteRecord,
    /// `None` if the first row has no separator, and none was given.
    delimiter: Option<u8>,
    /// The first row's line and width.
    first: Option<(u64, usize)>,
    /// How many rows of one empty cell come before that. They count if the table has one column.
    empty_cells: usize,
}

pub fn open(lines: Lines, header: bool, delimiter: Option<u8>) -> Result<(Schema, Inputs)> {
    let mut table = Table::new(lines, delimiter)?;
    let first = table.row()?;
    let (line, width) = table.first.unzip();
    let (name, line) = (&table.parser.get_ref().lines.name, line.unwrap_or(1));
    let width = width.or((table.empty_cells > 0).then_some(1));
    let mut schema =
        Schema { kind: Kind::Values, width, names: None, origin: format!("{name}, line {line},") };
    let mut ahead = first;
    if header && width == Some(1) && table.empty_cells > 0 {
        // The column has no name.
        (schema.names, table.empty_cells) =
            (Some(column_names([String::new()].iter())?), table.empty_cells - 1);
    } else if let Some(cells) = ahead.take_if(|_| header) {
        // Names lose their blanks.
        table.parser.get_mut().padding.in_value = None;
        // Read now, so that a title is reported as one and not as a missing column.
        ahead = table.row()?;
        let filled = |cells: &[String]| cells.iter().filter(|cell| !cell.trim().is_empty()).count();
        let lines = &table.parser.get_ref().lines;
        if filled(&cells[1..]) == 0 && ahead.as_ref().is_some_and(|next| filled(&next[1..]) > 0) {
            return Err(lines.error(line, format!("only its first column has a name; {TITLE_ADVICE}")));
        }
        schema.names = Some(column_names(cells.iter()).map_err(|error| lines.error(line, error))?);
    }
    let empty_cells =
        std::iter::repeat_n(vec![String::new()], if width == Some(1) { table.empty_cells } else { 0 });
    let rows = empty_cells.chain(ahead).map(Ok).chain(std::iter::from_fn(move || table.row().transpose()));
    Ok((schema, Box::new(rows.map(|row| Ok(Input { columns: row?, ..Input::default() })))))
}

impl Table {
    fn new(lines: Lines, delimiter: Option<u8>) -> Result<Self> {
        let terminator = if lines.end == b'\n' { Terminator::CRLF } else { Terminator::Any(lines.end) };
        let mut text = RowText {
            lines,
            bytes: Vec::new(),
            given: 0,
            first_line: 1,
            ended: false,
            has_rows: false,
            delimiter,
            scan: Scan::default(),
            padding: Padding::default(),
        };
        let empty_cells = text.skip_blank_rows()?;
        if text.delimiter.is_none() {
            text.delimiter = match text.first_separators()?[..] {
                [(_, one), (_, other), ..] => {
                    let cause =
                        format!("it holds both a {one} and a {other}; give the separator with --delimiter");
                    return Err(text.lines.error(text.first_line, cause));
                }
                [(only, _)] => Some(only),
                [] => None,
            };
        }
        text.has_rows = true;
        let delimiter = text.delimiter;
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true).terminator(terminator).delimiter(delimiter.unwrap_or(b','));
        Ok(Self {
            parser: builder.from_reader(text),
            record: ByteRecord::new(),
            delimiter,
            first: None,
            empty_cells,
        })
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
        text.padding.check()?;
        let is_lone_column = width == 1 && self.first.is_some_and(|(_, first)| first == 1);
        let content = self.record.as_slice();
        if !is_lone_column && content.trim_ascii().is_empty() {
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
        let cells = self.record.iter().map(|cell| match String::from_utf8(cell.into()) {
            Ok(text) if text.contains(BYTE_ORDER_MARK) => Err(HAS_MARK.into()),
            text => text.map_err(|_| NOT_TEXT.into()),
        });
        cells.collect::<Result<_, _>>().map(Some)
    }
}
