//! What `--results` and `--resume` do before the first job and after the last.

use crate::cli::args::Options;
use crate::cli::output::Sink;
use crate::cli::plan::{Keys, Plan, Plans};
use crate::cli::results::{Earlier, Matcher, ResultsFile};
use crate::cli::terminal::say;
use anyhow::{Context, Result};
use gpuwasm::Module;

/// Under `--results`, gives each plan its key, and the row that an earlier run left for it.
pub fn open_results(
    options: &Options,
    module: &Module,
    plans: Plans,
) -> Result<(Plans, Option<ResultsFile>, Option<Earlier>)> {
    let output = &options.output;
    let Some(path) = &output.results else { return Ok((plans, None, None)) };
    let mut keys = Keys::new(options, module);
    let plans =
        Box::new(plans.map(move |plan| plan.and_then(|plan| Ok(Plan { key: keys.of(&plan)?, ..plan }))));
    let mut results = ResultsFile::open(path, output)?;
    let Some(file) = results.as_mut().filter(|_| output.resumes()) else { return Ok((plans, results, None)) };
    let (earlier, entries) = Earlier::load(path, file, output.retry_failed)
        .with_context(|| format!("cannot resume from {}", path.display()))?;
    let matcher = Matcher::new(plans, entries);
    let plans = if options.only.is_some() { matcher.at_same_index_only() } else { Box::new(matcher) };
    Ok((plans, results, Some(earlier)))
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
        say(format!("moved {stale} earlier row(s) that match none of these jobs to {old}"));
    }
    Ok(())
}
