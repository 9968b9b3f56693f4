//! A job file, as numbered lines. It never reads ahead of the line that is asked for, since the
//! other end of a pipe may be waiting for that line's result.

use super::utf16::Utf16;
use crate::cli::streams::STDIN;
use anyhow::{Context, Result, anyhow};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

const BUFFER_BYTES: usize = 64 << 10;
const MAX_LINE_BYTES: usize = 256 << 20;
/// In a line, where two bytes can make a value that takes a hundred.
pub const MAX_VALUES: usize = 1_000_000;
pub const TOO_MANY_VALUES: &str = "it holds more than the limit of 1000000 values";
pub const NOT_TEXT: &str = "it is not UTF-8; save the file as UTF-8, or as UTF-16 with a byte-order mark";
pub const BYTE_ORDER_MARK: &str = "\u{feff}";
pub const HAS_MARK: &str =
    "a byte-order mark stands within it; if files were joined, end each with a newline";
const NOT_UTF_16: &str =
    "it is cut short or is not UTF-16, as the file's start is; save the whole file as UTF-8";
/// Unicode has no such characters. They are a CRLF in UTF-8 and a mark of the other byte order, taken as UTF-16.
const NOT_CHARACTERS: [char; 2] = ['\u{a0d}', '\u{fffe}'];
const HAS_NUL: &str = "it holds a NUL; give -0 if NULs end its lines, or else save the file as UTF-8, or as UTF-16 \
                       with a byte-order mark";

pub struct Lines {
    pub name: String,
    /// Of the line that was read last, from 1.
    pub number: u64,
    /// NUL, or else a newline, for which CR and CRLF may stand.
    pub end: u8,
    reader: BufReader<Box<dyn Read + Send>>,
    line: Vec<u8>,
    follows_cr: bool,
    is_utf_16: bool,
}

impl Lines {
    /// `-` is stdin.
    pub fn open(path: &Path, end: u8) -> Result<Self> {
        let is_stdin = crate::cli::is_standard_stream(path);
        let name = if is_stdin { "stdin".into() } else { path.display().to_string() };
        let file: Box<dyn Read + Send> = match is_stdin {
            true => Box::new(STDIN),
            false => Box::new(File::open(path).with_context(|| format!("cannot read {name}"))?),
        };
        let reader = BufReader::with_capacity(BUFFER_BYTES, file);
        Ok(Self { name, number: 0, end, reader, line: Vec::new(), follows_cr: false, is_utf_16: false })
    }

    /// It looks only at what has come, so that a short first line is not waited on.
    fn decode(&mut self) -> io::Result<()> {
        if !self.is_utf_16
            && matches!(self.reader.fill_buf()?, [0xfe, 0xff, ..] | [0xff, 0xfe, ..] | [0xfe | 0xff])
        {
            let bytes = std::mem::replace(&mut self.reader, BufReader::new(Box::new(io::empty())));
            self.reader = BufReader::with_capacity(BUFFER_BYTES, Box::new(Utf16::new(bytes)));
            self.is_utf_16 = true;
        }
        Ok(())
    }

    /// Adds to `text` up to a line's ending, a NUL or the limit.
    fn read(&mut self, text: &mut Vec<u8>) -> io::Result<()> {
        let is_last = |&byte: &u8| byte == 0 || self.end != 0 && matches!(byte, b'\r' | b'\n');
        loop {
            let buffer = self.reader.fill_buf()?;
            let last = buffer.iter().position(is_last);
            let count = last.map_or(buffer.len(), |last| last + 1);
            text.extend_from_slice(&buffer[..count]);
            self.reader.consume(count);
            if last.is_some() || count == 0 || text.len() > MAX_LINE_BYTES {
                return Ok(());
            }
        }
    }

    /// Adds the next line to `text`, with its ending. False at the end of the file. The LF of a CRLF
    /// comes by itself, since after a CR there may be none to wait for.
    pub fn append(&mut self, text: &mut Vec<u8>) -> Result<bool> {
        let start = text.len();
        match if self.number == 0 { self.decode() } else { Ok(()) }.and_then(|()| self.read(text)) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return Err(self.error(self.number + 1, NOT_UTF_16));
            }
            read => read.with_context(|| format!("cannot read {}", self.name))?,
        }
        // Each of the files that `cat` has joined may start with a mark.
        let marks = text[start..]
            .chunks(BYTE_ORDER_MARK.len())
            .take_while(|&chunk| chunk == BYTE_ORDER_MARK.as_bytes());
        text.drain(start..start + marks.count() * BYTE_ORDER_MARK.len());
        let added = &text[start..];
        let ends_crlf = std::mem::replace(&mut self.follows_cr, added.ends_with(b"\r")) && added == b"\n";
        self.number += u64::from(!added.is_empty() && !ends_crlf);
        match added.last() {
            _ if text.len() > MAX_LINE_BYTES => {
                Err(self.error(self.number, "it is longer than the limit of 256 MiB"))
            }
            _ if self.is_utf_16 && str::from_utf8(added).is_ok_and(|line| line.contains(NOT_CHARACTERS)) => {
                Err(self.error(self.number, NOT_UTF_16))
            }
            Some(0) if self.end != 0 => Err(self.error(self.number, HAS_NUL)),
            last => Ok(last.is_some()),
        }
    }

    /// The next line that is not empty, without its ending.
    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        let mut line = std::mem::take(&mut self.line);
        line.clear();
        while line.is_empty() && self.append(&mut line)? {
            line.pop_if(|byte| *byte == self.end || *byte == b'\r' && self.end == b'\n');
        }
        self.line = line;
        Ok(Some(&self.line[..]).filter(|line| !line.is_empty()))
    }

    pub fn next_text(&mut self) -> Result<Option<&str>> {
        if self.next()?.is_none() {
            return Ok(None);
        }
        std::str::from_utf8(&self.line).map(Some).map_err(|_| self.error(self.number, NOT_TEXT))
    }

    pub fn error(&self, line: u64, cause: impl Display) -> anyhow::Error {
        anyhow!("{}, line {line}: {cause}", self.name)
    }
}
