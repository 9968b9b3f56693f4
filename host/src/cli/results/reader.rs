//! Reads the lines of a results file by their offsets, which mostly rise.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::path::Path;

pub struct LineReader {
    pub file: BufReader<File>,
    /// Where the last line ended.
    pub position: u64,
    pub line: Vec<u8>,
}

impl LineReader {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { file: BufReader::new(File::open(path)?), position: 0, line: Vec::new() })
    }

    /// False at the end of the file.
    pub fn read(&mut self, offset: u64) -> io::Result<bool> {
        self.file.seek_relative(offset as i64 - self.position as i64)?;
        self.line.clear();
        self.position = offset + self.file.read_until(b'\n', &mut self.line)? as u64;
        Ok(!self.line.is_empty())
    }

    /// Drops what is buffered, which may be gone from the file.
    pub fn rewind(&mut self) -> io::Result<()> {
        self.file.rewind().map(|()| self.position = 0)
    }
}
