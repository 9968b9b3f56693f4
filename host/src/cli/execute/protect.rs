//! Keeps a batch's outputs from replacing its inputs.

use crate::cli::args::Options;
use crate::cli::exit::Usage;
use crate::cli::named_inputs::NamedInputs;
use crate::cli::own_files::{OwnFiles, is_stream};
use crate::cli::plan::Plans;
use anyhow::{Context, Result};
use gpuwasm::{Access, FileAccess, FileUse};
use std::sync::Arc;

/// How many jobs of a file or a list are read before a report replaces a file.
const READ_AHEAD: usize = 4096;

/// Tells `inputs` of each job as it is planned. Fails if a report would replace the input of one of the first.
pub fn name_inputs(
    options: &Options,
    plans: Plans,
    is_streamed: bool,
    inputs: &Arc<NamedInputs>,
) -> Result<Plans> {
    let output = &options.output;
    let is_replaced = |path: &&_| output.overwrite || output.results.as_ref() != Some(path);
    let replaced: Vec<_> =
        options.reports().filter(is_replaced).filter(|path| path.is_file() && !is_stream(path)).collect();
    if !output.has_files() && replaced.is_empty() {
        return Ok(plans);
    }
    let named = inputs.clone();
    let mut plans = plans.map(move |plan| {
        let mut plan = plan?;
        named.add_job(&mut plan);
        Ok(plan)
    });
    let mut first: Vec<Result<_>> = Vec::new();
    // The writer of a pipe may be waiting for its first job's result.
    let wanted = if replaced.is_empty() {
        0
    } else if is_streamed {
        1
    } else {
        READ_AHEAD
    };
    while first.len() < wanted
        && first.last().is_none_or(Result::is_ok)
        && let Some(plan) = plans.next()
    {
        first.push(plan);
    }
    for path in replaced {
        let refusal = |error| Usage(format!("cannot write to {}: {error}", path.display()));
        inputs.write_output(path, || Ok(())).map_err(refusal)?;
    }
    let has_ended = first.len() < wanted;
    Ok(Box::new(first.into_iter().chain((!has_ended).then_some(plans).into_iter().flatten())))
}

/// What a job reads in a mount is an input too, and what it writes to `/out` is an output.
pub fn check_access(access: Access, inputs: &NamedInputs, own_files: &OwnFiles) -> Result<()> {
    match access {
        Access::File(FileAccess { kind: FileUse::Content, is_output: false, path, .. }) => {
            Ok(inputs.add(path)?)
        }
        Access::File(FileAccess { kind: FileUse::Write, is_output: true, path, .. }) => own_files
            .check(path)
            .and_then(|()| inputs.add_guest_output(path))
            .with_context(|| format!("cannot write to {path:?}")),
        _ => Ok(()),
    }
}
