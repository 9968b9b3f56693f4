//! The batch's own writes to mounts and output folders, in a hidden file beside the results.
//!
//! A path is noted before it is first written, with its *original* state, and again when its last writer
//! has ended, with the state that it was *left* in. While it stays as it was left, jobs count as seeing the
//! original. So the batch's writes never make a row stale, even those of a killed job that has no row, and
//! anybody else's do. The last line for a path counts.

use super::state::{Aspect, MISSING, OWN_ASPECTS, describe, resolve};
use crate::cli::replace::replace;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Who has written a path.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Writer {
    /// What was written has been moved aside.
    Nobody,
    /// One job, in its own output folder. Repeats of an input can share that.
    Job {
        folder: String,
        repeat: u64,
    },
    Shared,
}

#[derive(Serialize, Deserialize)]
pub struct Written {
    /// By each of [`OWN_ASPECTS`].
    pub original: [String; 3],
    /// Tells this series of writes from any other to the same path.
    pub series: u32,
    pub writer: Writer,
    /// `None` while it is being written.
    left: Option<String>,
    #[serde(skip)]
    writing_jobs: u64,
    #[serde(skip)]
    is_changed_by_others: bool,
}

#[derive(Default)]
pub struct Journal {
    /// `None` if rows go to a stream.
    path: Option<PathBuf>,
    /// Opened at the first write.
    file: Option<File>,
    /// By their real paths.
    written: BTreeMap<PathBuf, Written>,
}

impl Journal {
    /// Unless it `continues`, that of an earlier batch is dropped.
    pub fn open(results: &Path, continues: bool) -> io::Result<Self> {
        let (results, mut name) = (resolve(results, true), OsString::from(".gpuwasm-writes-"));
        name.extend(results.file_name());
        let path = results.with_file_name(name);
        let mut journal = Self { path: Some(path.clone()), ..Self::default() };
        if !continues {
            _ = fs::remove_file(&path);
        } else if path.is_file() {
            journal.load(&path)?;
        }
        Ok(journal)
    }

    /// Also rewrites the file with one line for each path.
    fn load(&mut self, path: &Path) -> io::Result<()> {
        for line in BufReader::new(File::open(path)?).split(b'\n') {
            // A kill may have torn the last line, whose write had then not begun or has not been closed.
            if let Ok((name, written)) = serde_json::from_slice::<(PathBuf, Written)>(&line?) {
                self.written.insert(self.folder().join(name), written);
            }
        }
        for (path, written) in &mut self.written {
            let now = describe(path, Aspect::Metadata);
            written.is_changed_by_others = *written.left.get_or_insert_with(|| now.clone()) != now;
        }
        replace(path, |file| {
            let mut file = BufWriter::new(file);
            self.written.keys().try_for_each(|path| file.write_all(&self.line(path)?))?;
            file.flush()
        })
    }

    /// Paths are stored from here, so that the whole can be moved.
    fn folder(&self) -> &Path {
        self.path.as_deref().and_then(Path::parent).unwrap_or(Path::new("/"))
    }

    fn line(&self, path: &Path) -> io::Result<Vec<u8>> {
        let name = path.strip_prefix(self.folder()).unwrap_or(path).to_string_lossy();
        Ok([serde_json::to_vec(&(name, &self.written[path]))?, b"\n".into()].concat())
    }

    fn note(&mut self, path: &Path) -> io::Result<()> {
        let (line, Some(own_path)) = (self.line(path)?, &self.path) else { return Ok(()) };
        // No user gave this name, so a link in its place may be a guest's.
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
        let open = || File::options().append(true).create(true).custom_flags(flags).open(own_path);
        let noted =
            self.file.take().map_or_else(open, Ok).and_then(|file| self.file.insert(file).write_all(&line));
        noted.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot write to {}: {error}", own_path.display()))
        })
    }

    /// `None` unless the path is as the batch left it.
    pub fn get(&self, path: &Path) -> Option<&Written> {
        self.written.get(path).filter(|written| !written.is_changed_by_others)
    }

    fn below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Written)> {
        self.written.range(folder.to_owned()..).take_while(move |(path, _)| path.starts_with(folder))
    }

    /// The name and the original presence of each entry of a folder that the batch has written.
    pub fn originals_in<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (OsString, String)> {
        let own = self
            .below(folder)
            .filter(move |(path, written)| path.parent() == Some(folder) && !written.is_changed_by_others);
        own.filter_map(|(path, written)| {
            Some((path.file_name()?.into(), written.original[Aspect::Presence as usize].clone()))
        })
    }

    /// What this writer alone has created in a folder, with each folder after its content.
    pub fn created_by(&self, writer: &Writer, folder: &Path) -> Vec<PathBuf> {
        let created = self
            .below(folder)
            .filter(|(_, written)| written.writer == *writer && written.original[0] == MISSING);
        let mut paths: Vec<_> = created.map(|(path, _)| path.clone()).collect();
        paths.reverse();
        paths
    }

    /// [`Journal::end_write`] must follow, unless the path is written until the run ends.
    pub fn begin_write(&mut self, path: &Path, writer: &Writer) -> io::Result<()> {
        let original = || OWN_ASPECTS.map(|aspect| describe(path, aspect));
        self.begin(path, writer, original)
    }

    /// For a file that the command itself has opened already. No job counts as seeing it.
    pub fn hide(&mut self, path: &Path) -> io::Result<()> {
        self.begin(path, &Writer::Shared, || OWN_ASPECTS.map(|_| MISSING.into()))
    }

    fn begin(
        &mut self,
        path: &Path,
        writer: &Writer,
        original: impl FnOnce() -> [String; 3],
    ) -> io::Result<()> {
        self.written
            .extract_if(path.to_owned()..=path.to_owned(), |_, written| written.is_changed_by_others)
            .for_each(drop);
        let written = self.written.entry(path.into()).or_insert_with(|| Written {
            original: original(),
            series: fastrand::u32(..),
            writer: Writer::Nobody,
            left: None,
            writing_jobs: 0,
            is_changed_by_others: false,
        });
        let is_alone = [&Writer::Nobody, writer].contains(&&written.writer);
        let earlier =
            std::mem::replace(&mut written.writer, if is_alone { writer.clone() } else { Writer::Shared });
        (written.left, written.writing_jobs) = (None, written.writing_jobs + 1);
        if written.writing_jobs == 1 || earlier != written.writer { self.note(path) } else { Ok(()) }
    }

    pub fn end_write(&mut self, path: &Path) -> io::Result<()> {
        let written = self.written.get_mut(path).ok_or(ErrorKind::NotFound)?;
        written.writing_jobs -= 1;
        if written.writing_jobs > 0 {
            return Ok(());
        }
        written.left = Some(describe(path, Aspect::Metadata));
        self.note(path)
    }

    /// Takes in that a path of [`Journal::created_by`] has been moved aside.
    pub fn release(&mut self, path: &Path) -> io::Result<()> {
        let written = self.written.get_mut(path).ok_or(ErrorKind::NotFound)?;
        (written.writer, written.is_changed_by_others) = (Writer::Nobody, false);
        written.left = Some(describe(path, Aspect::Metadata));
        self.note(path)
    }
}
