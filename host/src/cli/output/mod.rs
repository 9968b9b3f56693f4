//! Where jobs go as they end: rows, files, our stdout and stderr, the progress bar and the report.
//!
//! Rows and output are buffered, and flushed before the library waits. Rows go first, so a job
//! whose output has been seen has its row.

pub mod backtrace;
mod console;
mod estimate;
mod failures;
mod output_dirs;
mod progress;
pub mod rerun;
mod set_aside;
mod stdout_file;

pub use progress::Progress;

use crate::cli::args::Options;
use crate::cli::execute::Results;
use crate::cli::links::Writable;
use crate::cli::named_inputs::NamedInputs;
use crate::cli::own_files::OwnFiles;
use crate::cli::plan::Plan;
use crate::cli::results::{Earlier, Ending, ResultsFile, Row, Stored};
use crate::cli::seen::{Record, Recorder};
use crate::cli::source::Schema;
use crate::cli::spool::Spool;
use anyhow::{Context, Result, bail};
use console::{Console, values_line};
use failures::Failures;
use gpuwasm::Outcome;
use output_dirs::OutputDirs;
use progress::Counts;
use serde::{Deserialize, Serialize};
use set_aside::SetAside;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use stdout_file::StdoutFiles;

const MAX_BUFFERED_BYTES: usize = 64 << 10;

/// A job that waits for its turn to be printed.
#[derive(Serialize, Deserialize)]
struct Place {
    index: u64,
    id: Option<String>,
    /// Its row, if it does not run again.
    kept: Option<Stored>,
}

#[derive(Clone, Copy, PartialEq)]
enum Printing {
    /// Rows take the place of the guests' output.
    Never,
    AsFinished,
    InOrder,
}

pub struct Sink {
    schema: Schema,
    printing: Printing,
    tags: bool,
    has_values: bool,
    pub has_rows: bool,
    stdout_files: Option<StdoutFiles>,
    /// The jobs whose stdout is in no file and no row, until it is printed.
    unsaved: HashSet<u64>,
    /// `None` also if the files of earlier attempts are to stay.
    output_dirs: Option<OutputDirs>,
    recorder: Option<Arc<Recorder>>,
    pub writable: Writable,
    /// `None` if there are no rows, or they go to stdout.
    results: Option<ResultsFile>,
    pub earlier: Option<Earlier>,
    console: Console,
    /// The jobs in flight, where more than its outcome is needed at a job's end.
    plans: Option<HashMap<u64, Plan>>,
    /// The jobs that have not been printed, where more than its outcome is needed to print one.
    places: Option<Spool<Place>>,
    pub failures: Failures,
    /// Whether a job's stdout could not be written to its file.
    pub has_lost_output: bool,
    pub counts: Counts,
    pub progress: Option<Progress>,
}

impl Sink {
    pub fn new(
        options: &Options,
        schema: Schema,
        Results { file: results, mut earlier, recorder }: Results,
        [stdout_folder, output_folder]: [Option<String>; 2],
        own: Arc<OwnFiles>,
        inputs: Arc<NamedInputs>,
    ) -> Self {
        let output = &options.output;
        let (has_rows, has_stdout_files) = (output.results.is_some(), output.stdout_file.is_some());
        let printing = match output.unordered {
            _ if has_rows && results.is_none() => Printing::Never,
            true => Printing::AsFinished,
            false => Printing::InOrder,
        };
        let writable = Writable::new(&options.guest.dir);
        let shows_ids = output.tag && schema.has_ids();
        let needs_plans = has_rows || has_stdout_files || shows_ids && printing == Printing::AsFinished;
        let needs_places = printing == Printing::InOrder && (shows_ids || earlier.is_some());
        Self {
            schema,
            printing,
            tags: output.tag,
            has_values: options.guest.invoke.is_some(),
            has_rows,
            stdout_files: stdout_folder.map(|folder| StdoutFiles {
                of_earlier_rows: earlier
                    .as_mut()
                    .map(|rows| std::mem::take(&mut rows.stdout_files))
                    .unwrap_or_default(),
                has_told_of_older_file: false,
                own,
                inputs: inputs.clone(),
                recorder: recorder.clone(),
                writable: writable.clone(),
                set_aside: SetAside::new(folder),
                stream: None,
            }),
            unsaved: HashSet::new(),
            output_dirs: output_folder.filter(|_| !output.keep_partial_output).map(|folder| OutputDirs {
                inputs,
                writable: writable.clone(),
                set_aside: SetAside::new(folder),
            }),
            recorder,
            writable,
            results,
            earlier,
            console: Console::new(),
            plans: needs_plans.then(HashMap::new),
            places: needs_places.then(Spool::default),
            failures: Failures::default(),
            has_lost_output: false,
            counts: Counts::default(),
            progress: None,
        }
    }

    /// Whether [`Sink::print`] is to be given each outcome, in the order of the jobs.
    pub fn is_ordered(&self) -> bool {
        self.printing == Printing::InOrder
    }

    /// Gives a job its place, and says whether it is to run.
    pub fn admit(&mut self, plan: &Plan) -> Result<bool> {
        self.counts.admitted += 1;
        let (index, kept) = (plan.index, plan.kept());
        let id = plan.input.id.as_ref().filter(|_| self.tags).map(|id| &id.text);
        match (kept, &self.recorder, self.stdout_files.as_mut().zip(plan.stdout_file.as_ref())) {
            (Some(stored), _, Some((files, name))) if !stored.ok => files.clear(name)?,
            (None, Some(recorder), _) => {
                self.output_dirs.as_mut().map_or(Ok(()), |dirs| dirs.prepare(plan, recorder))?;
                recorder.begin_job(plan);
            }
            _ => {}
        }
        if let Some(places) = &mut self.places {
            places.push(Place { index, id: id.cloned(), kept })?;
            self.print_kept_places()?;
        } else if let Some(stored) = kept {
            self.print_kept(index, id.map(String::as_str), stored)?;
        }
        Ok(kept.is_none())
    }

    /// Holds on to a job's plan until it ends.
    pub fn start(&mut self, plan: Plan) {
        if let Some(plans) = &mut self.plans {
            plans.insert(plan.index, plan);
        }
    }

    /// Records a job as soon as it has ended, and takes any stdout that will not be printed from its outcome.
    pub fn finish(&mut self, outcome: &mut Outcome) -> Result<()> {
        // A live guest has been told that its output was lost, and has taken no notice.
        if let Some(loss) = outcome.message.as_ref().filter(|_| outcome.ok()) {
            bail!("{loss}");
        }
        let plan = self.plans.as_mut().and_then(|plans| plans.remove(&outcome.index));
        match &plan {
            Some(plan) => self.record(plan, outcome)?,
            None if outcome.ok() => {}
            None => self.failures.add(outcome.index, &Ending::new(outcome, false)),
        }
        self.counts.ran += 1;
        if self.printing == Printing::AsFinished {
            let id = plan.as_ref().and_then(|plan| plan.input.id.as_ref());
            self.print_outcome(outcome, id.map(|id| id.text.as_str()));
        } else if self.stdout_files.is_some() && !self.unsaved.contains(&outcome.index) {
            outcome.stdout = Vec::new();
        }
        self.flush_if_full()
    }

    /// The file comes before the row that says that it is there.
    fn record(&mut self, plan: &Plan, outcome: &Outcome) -> Result<()> {
        let mut ending = Ending::new(outcome, self.has_values);
        let mut record = self.end_recording(plan.index)?;
        if let Some((files, name)) = self.stdout_files.as_mut().zip(plan.stdout_file.as_ref()) {
            files.write(name, outcome, &mut ending, &mut record)?;
            self.has_lost_output |= ending.ok != outcome.ok();
            self.unsaved.extend((!ending.ok && !self.has_rows).then_some(plan.index));
        }
        self.failures.add(plan.index, &ending);
        if self.has_rows {
            ending.set_output(
                if ending.stdout_file.is_some() { &[] } else { &outcome.stdout },
                &outcome.stderr,
            );
            let buffer = self.results.as_mut().map_or(self.console.stdout(), |file| &mut file.buffer);
            serde_json::to_writer(&mut *buffer, &Row::new(plan, &self.schema, &ending, &record))?;
            buffer.push(b'\n');
        }
        if let Some((earlier, stored)) = self.earlier.as_mut().zip(plan.stored) {
            earlier.supersede(stored);
        }
        Ok(())
    }

    pub fn end_recording(&self, index: u64) -> Result<Record> {
        self.recorder.as_ref().map_or(Ok(Record::default()), |recorder| recorder.end_job(index))
    }

    /// Prints a job in its turn, and the kept ones that follow it.
    pub fn print(&mut self, outcome: &Outcome) -> Result<()> {
        let place = self.places.as_mut().map_or(Ok(None), |places| places.pop_if(|_| true))?;
        self.print_outcome(outcome, place.and_then(|place| place.id).as_deref());
        self.print_kept_places()?;
        self.flush_if_full()
    }

    fn print_outcome(&mut self, outcome: &Outcome, id: Option<&str>) {
        if self.tags {
            self.console.set_tag(outcome.index, id);
        }
        match self.stdout_files.is_some() && !self.unsaved.remove(&outcome.index) {
            true => self.console.print_streams(&[], &outcome.stderr),
            false => self.console.print(outcome),
        }
    }

    fn print_kept_places(&mut self) -> Result<()> {
        while let Some(places) = &mut self.places
            && let Some(Place { index, id, kept: Some(stored) }) =
                places.pop_if(|place| place.kept.is_some())?
        {
            self.print_kept(index, id.as_deref(), stored)?;
        }
        Ok(())
    }

    fn print_kept(&mut self, index: u64, id: Option<&str>, stored: Stored) -> Result<()> {
        let earlier = self.earlier.as_mut().context("no results were read")?;
        let (ending, [mut stdout, stderr]) = earlier.keep(stored, index)?;
        self.counts.kept += 1;
        self.failures.add(index, &ending);
        if self.tags {
            self.console.set_tag(index, id);
        }
        stdout.extend(ending.values.iter().flat_map(|values| values_line(values).into_bytes()));
        self.console.print_streams(if self.stdout_files.is_some() { &[] } else { &stdout }, &stderr);
        self.flush_if_full()
    }

    fn flush_if_full(&mut self) -> Result<()> {
        let rows = self.results.as_ref().map_or(0, |file| file.buffer.len());
        if rows + self.console.buffered() > MAX_BUFFERED_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        let rows = self.results.as_mut().map_or(Ok(()), ResultsFile::flush);
        if let Some(progress) = self.progress.as_ref().filter(|_| self.console.would_show()) {
            progress.clear();
        }
        rows.and(self.console.flush())
    }

    /// Says whether there is a bar. It is not drawn over a line that a guest has not finished.
    pub fn draw_progress(&mut self) -> bool {
        if let Some(progress) = self.progress.as_mut().filter(|_| !self.console.is_mid_line) {
            progress.draw(&self.counts, self.failures.count);
        }
        self.progress.is_some()
    }
}
