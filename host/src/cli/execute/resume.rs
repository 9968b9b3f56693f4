//! What `--results` and `--resume` do before the first job and after the last.

use crate::cli::args::{OldRows, Options};
use crate::cli::exit::Usage;
use crate::cli::named_inputs::NamedInputs;
use crate::cli::output::Sink;
use crate::cli::plan::{Command, Keys, Numbering, Plan, Plans};
use crate::cli::results::{Checker, Earlier, Entry, Evidence, LineReader, Matcher, ResultsFile};
use crate::cli::seen::{Journal, Recorder};
use crate::cli::terminal::say;
use anyhow::{Context, Result, ensure};
use gpuwasm::{Module, SharedInput};
use std::path::Path;
use std::sync::Arc;

/// What jobs can see that their keys leave out.
pub struct Surroundings {
    pub numbering: Numbering,
    /// How many jobs make a block, if the module has a barrier.
    pub block: Option<u64>,
    pub stdin: Option<SharedInput>,
    pub inputs: Arc<NamedInputs>,
}

/// It is empty without `--results`.
#[derive(Default)]
pub struct Results {
    /// Also `None` if rows go to stdout.
    pub file: Option<ResultsFile>,
    pub earlier: Option<Earlier>,
    pub recorder: Option<Arc<Recorder>>,
}

/// Under `--results`, gives each plan its key, and the row that an earlier run left for it if that still holds.
pub fn open_results(
    options: &Options,
    module: &Module,
    plans: Plans,
    surroundings: Surroundings,
) -> Result<(Plans, Results)> {
    let (output, Surroundings { numbering, block, stdin, inputs }) = (&options.output, surroundings);
    let Some(path) = &output.results else { return Ok((plans, Results::default())) };
    let mut keys = Keys::new(options, module);
    let plans =
        Box::new(plans.map(move |plan| plan.and_then(|plan| Ok(Plan { key: keys.of(&plan)?, ..plan }))));
    let (continues, mut file) = (output.resumes() && path.exists(), ResultsFile::open(path, output)?);
    let cannot_resume = || format!("cannot resume from {}", path.display());
    let loaded =
        file.as_mut().filter(|_| output.resumes()).map(|file| Earlier::load(path, file, output.retry_failed));
    let (earlier, entries) = loaded.transpose().with_context(cannot_resume)?.unzip();
    check_old_rows(options, path, entries.as_deref().unwrap_or_default())?;

    let is_file = file.is_some() && path.is_file();
    let journal = if is_file {
        Journal::open(path, continues).with_context(cannot_resume)?
    } else {
        Journal::default()
    };
    let recorder = Recorder::new(options, journal, numbering, block, stdin)?;
    let results = Results { file, earlier, recorder: Some(recorder.clone()) };
    let Some(entries) = entries else { return Ok((plans, results)) };

    let matcher = Matcher::new(plans, entries);
    let plans = if options.only.is_some() { matcher.at_same_index_only() } else { Box::new(matcher) };
    let (rows, block) = (LineReader::open(path).with_context(cannot_resume)?, block.unwrap_or(1));
    let trusts_version_1 = trusts_version_1(options, numbering);
    Ok((Checker { plans, rows, recorder, inputs, trusts_version_1, block }.into_plans(), results))
}

/// Its rows say nothing of the stdin and count of `run`, of mounts, or of output files.
fn trusts_version_1(options: &Options, numbering: Numbering) -> bool {
    let (output, has_mounts) = (&options.output, options.guest.mounts().next().is_some());
    let is_whole = matches!(numbering.command, Command::Batch) && !has_mounts && !output.has_files();
    output.old_rows.map_or(is_whole, |choice| choice == OldRows::Keep)
}

fn check_old_rows(options: &Options, path: &Path, entries: &[Entry]) -> Result<()> {
    let has_old_rows =
        || entries.iter().any(|entry| entry.stored.evidence == Evidence::Version1 && !entry.stored.reruns);
    ensure!(
        options.guest.dir.is_empty() || options.output.old_rows.is_some() || !has_old_rows(),
        Usage(format!(
            "{} has version 1 rows, which do not say what their jobs saw, and running those again would repeat their \
             writes to --dir; give --old-rows keep if nothing has changed, or else --old-rows rerun",
            path.display()
        ))
    );
    Ok(())
}

/// Leaves a resumed file with a row for each job. One that no job matched may still be that of a
/// job that was not reached, so it stays unless its index is now another job's. An empty source is
/// more likely a slip than a new batch, and `--only` sees too little to judge any row.
pub fn settle(options: &Options, sink: &mut Sink, saw_every_job: bool) -> Result<()> {
    let Some(earlier) = &mut sink.earlier else { return Ok(()) };
    options.output.results.iter().try_for_each(|path| sink.writable.check(path))?;
    let is_whole = saw_every_job && sink.counts.admitted > 0;
    let stale =
        earlier.settle(|index| options.only.is_none() && (is_whole || index < sink.counts.admitted))?;
    if stale > 0 {
        let old = earlier.old_path.display();
        say(format!(
            "moved {stale} earlier row(s) that match none of these jobs, or no longer hold, to {old}"
        ));
    }
    Ok(())
}
