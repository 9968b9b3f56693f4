//! What each job sees and writes beyond its key: recorded as it runs, and checked before its row is reused.

mod attempts;
mod files;
mod journal;
mod record;
mod state;
mod stdin;
mod written;

pub use attempts::Leftover;
pub use journal::Journal;
pub use record::{Record, Saw, WrittenFile};
pub use state::resolve;

use crate::cli::args::Options;
use crate::cli::lock;
use crate::cli::plan::{Numbering, Plan};
use crate::cli::results::old_rows_path;
use anyhow::Result;
use files::Files;
use gpuwasm::{Access, FileAccess, FileUse, START_INDEX, SharedInput};
use state::Aspect;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use stdin::StdinHashes;
use written::Writer;

/// A path that has not been written for this long, or for twice as long at most, has its state noted.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Recorder {
    numbering: Numbering,
    /// How many jobs make a block, if the module has a barrier.
    block: Option<u64>,
    stdin: Option<StdinHashes>,
    files: Files,
    /// By index, the jobs in flight of which anything is known.
    jobs: Mutex<HashMap<u64, Arc<Mutex<Running>>>>,
}

#[derive(Default)]
struct Running {
    output: Option<OutputFolder>,
    saw: Saw,
    looked_at: BTreeSet<(PathBuf, Aspect, bool)>,
    /// How many bytes, and whether to the end.
    stdin: Option<(u64, bool)>,
    /// The real paths whose writes it has begun, and whether each is its output.
    writing: BTreeMap<PathBuf, bool>,
    /// The real path of each, by the path that the job last gave for it.
    real_paths: HashMap<PathBuf, PathBuf>,
}

struct OutputFolder {
    name: String,
    real: PathBuf,
    writer: Writer,
}

impl OutputFolder {
    fn of(plan: &Plan) -> Option<Self> {
        let name = plan.output_dir.clone()?;
        let writer = Writer::Job { folder: name.clone(), repeat: plan.repeat };
        Some(Self { real: resolve(name.as_ref(), true), name, writer })
    }

    fn name_of(&self, real: &Path) -> Option<PathBuf> {
        Some(Path::new(&self.name).join(real.strip_prefix(&self.real).ok()?))
    }
}

impl Recorder {
    pub fn new(
        options: &Options,
        journal: Journal,
        numbering: Numbering,
        block: Option<u64>,
        stdin: Option<SharedInput>,
    ) -> Result<Arc<Self>> {
        let mounts = options.guest.mounts();
        let files = Files::new(mounts.map(|mount| resolve(mount.host.as_ref(), true)).collect(), journal);
        let old_rows = options.output.results.as_deref().map(old_rows_path);
        let own_files = options.reports().chain(&old_rows).map(|path| resolve(path, true));
        for path in own_files.filter(|path| files.is_mounted(path)) {
            lock(&files.journal).hide(&path)?;
        }
        let stdin = stdin.map(StdinHashes::new);
        let recorder = Arc::new(Self { numbering, block, stdin, files, jobs: Mutex::default() });
        if !options.guest.dir.is_empty() || options.output.output_dir.is_some() {
            let recorder = Arc::downgrade(&recorder);
            // A journal that cannot be written fails the next write too.
            std::thread::spawn(move || {
                while recorder
                    .upgrade()
                    .is_some_and(|recorder| lock(&recorder.files.journal).note_pauses().is_ok())
                {
                    std::thread::sleep(PAUSE);
                }
            });
        }
        Ok(recorder)
    }

    pub fn end_run(&self) -> Result<()> {
        // Jobs may write to the files that a shared start has opened, so its writes end only now.
        let start = std::mem::take(&mut *lock(&self.job(START_INDEX)));
        let journal = &mut *lock(&self.files.journal);
        start.writing.keys().try_for_each(|path| journal.end_write(path))?;
        Ok(journal.note_contents()?)
    }

    fn job(&self, index: u64) -> Arc<Mutex<Running>> {
        lock(&self.jobs).entry(index).or_default().clone()
    }

    pub fn begin_job(&self, plan: &Plan) {
        if let Some(output) = OutputFolder::of(plan) {
            lock(&self.job(plan.index)).output = Some(output);
        }
    }

    pub fn add_access(&self, index: u64, access: Access) -> Result<()> {
        let job = self.job(index);
        let job = &mut *lock(&job);
        match access {
            Access::SharedStart => {
                let start = self.job(START_INDEX);
                let Running { saw, looked_at, real_paths, .. } = &*lock(&start);
                (job.saw.files, job.looked_at, job.real_paths) =
                    (saw.files.clone(), looked_at.clone(), real_paths.clone());
            }
            Access::Environment => job.saw.env = Some(self.variables(index)),
            Access::Index => job.saw.index = Some(index),
            Access::Count => job.saw.count = Some(self.numbering.count()),
            Access::SharedStdin { bytes, to_end } => job.stdin = Some((bytes, to_end)),
            Access::File(access) => self.add_file_access(job, access)?,
        }
        Ok(())
    }

    fn variables(&self, index: u64) -> BTreeMap<String, String> {
        self.numbering.variables(index).map(|(name, value)| (name.into(), value.to_string())).collect()
    }

    fn block_of(&self, index: u64) -> Option<(u64, u64)> {
        self.block
            .map(|size| (index - index % size, size.min(self.numbering.count() - (index - index % size))))
    }

    fn add_file_access(&self, job: &mut Running, access: FileAccess) -> io::Result<()> {
        let FileAccess { path, follows_link, .. } = access;
        let output = job.output.as_ref().map(|output| &*output.real);
        let aspect = match access.kind {
            FileUse::Presence => Aspect::Presence,
            FileUse::Metadata => Aspect::Metadata,
            FileUse::Content => Aspect::Content,
            FileUse::Listing => Aspect::Listing,
            FileUse::Write => return self.add_write(job, access),
            FileUse::WriteMore => {
                let real = job.real_paths.get(path);
                return real.map_or(Ok(()), |real| lock(&self.files.journal).continue_write(real));
            }
        };
        if job.looked_at.insert((path.into(), aspect, follows_link)) {
            job.saw.files.push(self.files.see(path, aspect, follows_link, output));
        }
        Ok(())
    }

    fn add_write(&self, job: &mut Running, access: FileAccess) -> io::Result<()> {
        let output = job.output.as_ref().map(|output| &*output.real);
        let Some(real) = self.files.reachable(access.path, access.follows_link, output) else {
            return Ok(());
        };
        let own = job.output.as_ref().filter(|_| access.is_output);
        let writer = own.filter(|own| own.real != real).map_or(&Writer::Others, |own| &own.writer);
        let new_folders = own.into_iter().flat_map(|own| self.files.missing_folders(&own.real));
        for (path, writer) in new_folders.map(|folder| (folder, &Writer::Others)).chain([(&*real, writer)]) {
            let journal = &mut *lock(&self.files.journal);
            if job.writing.contains_key(path) {
                journal.continue_write(path)?;
            } else {
                journal.begin_write(path, writer)?;
                job.writing.insert(path.into(), *writer != Writer::Others);
            }
        }
        job.real_paths.insert(access.path.into(), real);
        Ok(())
    }

    /// It must be called for every job that has run, with or without a row.
    pub fn end_job(&self, index: u64) -> Result<Record> {
        let job = lock(&self.jobs).remove(&index).map(|job| std::mem::take(&mut *lock(&job)));
        let Running { output, mut saw, stdin, writing, .. } = job.unwrap_or_default();
        saw.block = self.block_of(index);
        saw.stdin = stdin
            .zip(self.stdin.as_ref())
            .map(|((bytes, to_end), all)| all.see(bytes, to_end))
            .transpose()?;
        let mut wrote = Vec::new();
        for (real, is_output) in writing {
            lock(&self.files.journal).end_write(&real)?;
            let name = output.as_ref().filter(|_| is_output).and_then(|output| output.name_of(&real));
            wrote.extend(
                name.and_then(|name| self.files.describe_output(name.to_string_lossy().into(), &real)),
            );
        }
        Ok(Record { saw, wrote })
    }

    /// Makes a change of the command's own, which jobs may see if it is in a mount.
    pub fn as_own_write<T>(&self, path: &Path, change: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let Some(real) = self.files.reachable(path, false, None) else { return change() };
        let paths: Vec<_> = real
            .parent()
            .into_iter()
            .flat_map(|folder| self.files.missing_folders(folder))
            .chain([&*real])
            .collect();
        paths.iter().try_for_each(|path| lock(&self.files.journal).begin_write(path, &Writer::Others))?;
        let result = change();
        paths.iter().try_for_each(|path| lock(&self.files.journal).end_write(path)).and(result)
    }

    /// Has `take` move away what earlier attempts of this job left in its output folder.
    pub fn undo_earlier_attempts(
        &self,
        plan: &Plan,
        take: impl FnMut(&Path, Leftover) -> io::Result<bool>,
    ) -> io::Result<()> {
        OutputFolder::of(plan)
            .map_or(Ok(()), |output| attempts::undo(&mut lock(&self.files.journal), &output, take))
    }

    /// Whether this job would see what the row's job saw.
    pub fn is_as_seen(&self, plan: &Plan, saw: &Saw) -> Result<bool> {
        let output = plan.output_dir.as_ref().map(|name| resolve(name.as_ref(), true));
        let is_same_stdin = |seen| self.stdin.as_ref().map_or(Ok(false), |stdin| stdin.is_as_seen(seen));
        Ok(saw.env.as_ref().is_none_or(|env| *env == self.variables(plan.index))
            && saw.index.is_none_or(|index| index == plan.index)
            && saw.count.is_none_or(|count| count == self.numbering.count())
            && saw.block == self.block_of(plan.index)
            && saw.files.iter().all(|seen| self.files.is_as_seen(seen, output.as_deref()))
            && saw.stdin.as_ref().map_or(Ok(true), is_same_stdin)?)
    }

    pub fn is_as_written(&self, record: &Record) -> bool {
        record.wrote.iter().all(|file| self.files.is_as_written(file))
    }
}
