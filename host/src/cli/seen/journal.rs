//! The batch's own writes to mounts and output folders, in a hidden file beside the results.
//!
//! A path is noted before it is written, with its *original* state, and again once writing has ended or
//! paused, with the state that it was *left* in. While it stays as it was left, jobs count as seeing the
//! original. So the batch's writes never make a row stale, even those of a killed job that has no row.
//! Anybody else's do, unless the batch was killed in the very moment of writing that path. The last line
//! for a path counts.

use super::state::{Aspect, MISSING, OWN_ASPECTS, describe, resolve};
use super::written::{Writer, Written};
use crate::cli::replace::replace;
use rustix::fs::OFlags;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Journal {
    /// `None` if rows go to a stream.
    path: Option<PathBuf>,
    /// Opened at the first write.
    file: Option<File>,
    /// By their real paths.
    written: BTreeMap<PathBuf, Written>,
    /// Those that are noted as being written, and whether they have been since [`Journal::note_pauses`].
    active: HashMap<PathBuf, bool>,
    /// What earlier runs wrote in output folders, and is for its writer to undo.
    earlier: HashMap<Writer, Vec<PathBuf>>,
}

impl Journal {
    /// Unless it `continues`, only the outputs of killed jobs are remembered from an earlier batch.
    pub fn open(results: &Path, continues: bool) -> io::Result<Self> {
        let (results, mut name) = (resolve(results, true), OsString::from(".gpuwasm-writes-"));
        name.extend(results.file_name());
        let path = results.with_file_name(name);
        let mut journal = Self { path: Some(path.clone()), ..Self::default() };
        if path.is_file() {
            journal.load(&path, continues)?;
        }
        Ok(journal)
    }

    /// Also rewrites the file with one line for each path.
    fn load(&mut self, path: &Path, continues: bool) -> io::Result<()> {
        for line in BufReader::new(File::open(path)?).split(b'\n') {
            // A kill may have torn the last line, whose write had then not begun or has not been closed.
            if let Ok((name, written)) = serde_json::from_slice::<(PathBuf, Written)>(&line?) {
                self.written.insert(self.folder().join(name), written);
            }
        }
        self.written.retain(|_, written| {
            continues || !written.has_finished_writer && written.writer != Writer::Others
        });
        for (path, written) in &mut self.written {
            written.compare_with(path);
            // A file that several repeats wrote is in the row of any that has finished.
            if !written.writer.is_several() || !written.has_finished_writer {
                self.earlier.entry(written.writer.clone()).or_default().push(path.clone());
            }
        }
        if self.written.is_empty() {
            return fs::remove_file(path);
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

    /// The paths that this writer wrote in earlier runs, with their original states. They are given once.
    pub fn take_earlier_writes(&mut self, writer: &Writer) -> Vec<(PathBuf, [String; 3])> {
        let paths = self.earlier.remove(writer).into_iter().flatten();
        let still_its_own = paths.filter(|path| self.written[path].writer == *writer);
        still_its_own.map(|path| (path.clone(), self.written[&path].original.clone())).collect()
    }

    /// Takes in that such a path is back in its original state.
    pub fn release(&mut self, path: &Path) -> io::Result<()> {
        let written = self.entry(path)?;
        (written.writer, written.has_finished_writer, written.is_changed_by_others) =
            (Writer::Nobody, false, false);
        self.note_left(path)
    }

    fn entry(&mut self, path: &Path) -> io::Result<&mut Written> {
        Ok(self.written.get_mut(path).ok_or(ErrorKind::NotFound)?)
    }

    /// For a file that the command has open for the whole run. No job counts as seeing it.
    pub fn hide(&mut self, path: &Path) -> io::Result<()> {
        let missing = Written::new(OWN_ASPECTS.map(|_| MISSING.into()));
        self.written
            .insert(path.into(), Written { writer: Writer::Others, writing_jobs: 1, write_id: 0, ..missing });
        self.note(path)
    }

    /// [`Journal::end_write`] must follow.
    pub fn begin_write(&mut self, path: &Path, writer: &Writer) -> io::Result<()> {
        if self.get(path).is_none() {
            self.written.insert(path.into(), Written::new(OWN_ASPECTS.map(|aspect| describe(path, aspect))));
        }
        let written = self.entry(path)?;
        let writers = written.writer.and(writer);
        written.writing_jobs += 1;
        if std::mem::replace(&mut written.writer, writers) != written.writer {
            self.active.remove(path);
        }
        self.continue_write(path)
    }

    /// Must come before each further write.
    pub fn continue_write(&mut self, path: &Path) -> io::Result<()> {
        if self.active.insert(path.into(), true).is_some() {
            return Ok(());
        }
        let written = self.entry(path)?;
        (written.left, written.left_content) = (None, None);
        self.note(path)
    }

    pub fn end_write(&mut self, path: &Path) -> io::Result<()> {
        let written = self.entry(path)?;
        written.writing_jobs -= 1;
        let is_first_to_finish = !std::mem::replace(&mut written.has_finished_writer, true);
        match written.writing_jobs {
            0 => self.note_left(path),
            _ if is_first_to_finish => self.note(path),
            _ => Ok(()),
        }
    }

    fn note_left(&mut self, path: &Path) -> io::Result<()> {
        self.active.remove(path);
        self.entry(path)?.left = Some(describe(path, Aspect::Metadata));
        self.note(path)
    }

    /// Notes the state of each path that has not been written since this was last called.
    pub fn note_pauses(&mut self) -> io::Result<()> {
        let paused = self.active.extract_if(|_, is_recent| !std::mem::take(is_recent));
        let paused: Vec<_> = paused.map(|(path, _)| path).collect();
        paused.iter().try_for_each(|path| self.note_left(path))
    }

    /// At the end of a run. No row has the last content of a file that several jobs wrote.
    pub fn note_contents(&mut self) -> io::Result<()> {
        let is_wanted = |written: &Written| {
            written.writer.is_several()
                && written.writing_jobs == 0
                && written.left_content.is_none()
                && !written.is_changed_by_others
        };
        let paths: Vec<_> = self
            .written
            .iter()
            .filter(|(_, written)| is_wanted(written))
            .map(|(path, _)| path.clone())
            .collect();
        for path in paths.iter().filter(|path| path.is_file()) {
            self.entry(path)?.left_content = Some(describe(path, Aspect::Content));
            self.note(path)?;
        }
        Ok(())
    }
}
