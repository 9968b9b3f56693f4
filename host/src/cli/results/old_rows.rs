//! The file beside a results file that takes the rows which no longer hold.

use rustix::fs::OFlags;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub fn old_rows_path(results: &Path) -> PathBuf {
    let mut name = results.as_os_str().to_owned();
    name.push(".old");
    name.into()
}

/// The file is created only when it gets its first row.
pub(super) struct OldRows<'a> {
    path: &'a Path,
    /// The results file's permissions.
    mode: u32,
    file: Option<BufWriter<File>>,
    count: u64,
}

impl<'a> OldRows<'a> {
    pub fn new(path: &'a Path, mode: u32) -> Self {
        Self { path, mode, file: None, count: 0 }
    }

    pub fn add(&mut self, row: &[u8]) -> io::Result<()> {
        self.count += 1;
        self.file().and_then(|file| file.write_all(row)).map_err(|error| self.explain(error))
    }

    /// Puts the rows on the disk, and gives how many they are.
    pub fn finish(mut self) -> io::Result<u64> {
        let sync = |file: &mut BufWriter<File>| file.flush().and_then(|()| file.get_ref().sync_all());
        self.file.iter_mut().try_for_each(sync).map_err(|error| self.explain(error))?;
        Ok(self.count)
    }

    fn file(&mut self) -> io::Result<&mut BufWriter<File>> {
        let file = self.file.take().map_or_else(|| self.open(), Ok)?;
        Ok(self.file.insert(file))
    }

    /// No user gave this name, so a link in its place may be a guest's.
    fn open(&self) -> io::Result<BufWriter<File>> {
        let mut options = File::options();
        options.read(true).append(true).create(true).mode(self.mode);
        let mut file = options.custom_flags(OFlags::NOFOLLOW.bits() as i32).open(self.path)?;
        // A kill may have torn its last line.
        let mut last = [b'\n'];
        file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
        if last != [b'\n'] {
            writeln!(file)?;
        }
        Ok(BufWriter::new(file))
    }

    fn explain(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("cannot write to {}: {error}", self.path.display()))
    }
}
