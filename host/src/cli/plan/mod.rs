//! From a source's inputs to jobs: repeats, indices, placeholders, output paths and keys.

mod feed;
mod key;
mod numbering;
mod paths;
mod template;

pub use feed::Feed;
pub use key::{Key, Keys};
pub use numbering::{Command, INDEX_VARIABLE, Numbering};

use crate::cli::args::Output;
use crate::cli::exit::Usage;
use crate::cli::results::Stored;
use crate::cli::source::{Input, Kind, Schema, Source, Stdin};
use anyhow::Result;
use gpuwasm::Job;
use paths::OutputPath;
use serde::{Deserialize, Serialize};
use template::{Refusal, Template};

/// All that is known of a job before it runs.
#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    pub index: u64,
    pub repeat: u64,
    /// With all of the job's arguments.
    pub input: Input,
    /// How many of those, from the first, are [`Planner::common_args`].
    pub common_args: usize,
    pub stdout_file: Option<String>,
    pub output_dir: Option<String>,
    pub refusal: Option<Refusal>,
    /// Zeroes, unless there is a results file.
    pub key: Key,
    /// Its row from an earlier run.
    pub stored: Option<Stored>,
}

pub type Plans = Box<dyn Iterator<Item = Result<Plan>> + Send>;

impl Plan {
    /// Its earlier row, unless it is to run again.
    pub fn kept(&self) -> Option<Stored> {
        self.stored.filter(|stored| !stored.reruns)
    }

    /// Moves into `job` what only it needs. The arguments stay too if they are wanted for a row.
    pub fn job(&mut self, mut job: Job, keeps_args: bool) -> Job {
        if let Some(refusal) = self.refusal.take() {
            return Job::refused(refusal).index(self.index);
        }
        let input = &mut self.input;
        job = match keeps_args {
            true => job.args(&input.args[self.common_args..]),
            false => job.args(input.args.drain(self.common_args..)),
        };
        job = match std::mem::take(&mut input.stdin) {
            Stdin::Empty => job,
            Stdin::Bytes(bytes) => job.stdin(bytes),
            Stdin::File(path) => job.stdin_file(path),
        };
        job = std::mem::take(&mut input.env).into_iter().fold(job, |job, (name, value)| job.env(name, value));
        job = std::mem::take(&mut input.files)
            .into_iter()
            .fold(job, |job, (guest, host)| job.file(guest, host));
        job = input.id.iter().fold(job, |job, id| job.id(&id.text));
        job = self.output_dir.take().into_iter().fold(job, Job::output_dir);
        job.index(self.index).repeat(self.repeat)
    }
}

/// The arguments of the command line.
pub struct Arguments {
    templates: Vec<Template>,
    appends_columns: bool,
}

impl Arguments {
    /// Those of `run`, which reach the guest as they are.
    pub fn literal(words: &[String]) -> Self {
        Self { templates: words.iter().map(|word| Template::literal(word)).collect(), appends_columns: false }
    }

    pub fn parse(words: &[String], schema: &Schema) -> Result<Self, Usage> {
        let templates: Vec<_> =
            words.iter().map(|word| Template::parse(word, schema)).collect::<Result<_, _>>()?;
        let appends_columns = schema.kind == Kind::Values && !templates.iter().any(Template::has_placeholder);
        Ok(Self { templates, appends_columns })
    }

    fn common(&self) -> impl Iterator<Item = &str> {
        self.templates.iter().take_while(|template| !template.has_placeholder()).map(Template::prefix)
    }

    fn expand(&self, index: u64, input: &mut Input) -> Result<(), Refusal> {
        let mut args = Vec::with_capacity(self.templates.len() + input.args.len());
        for template in &self.templates {
            template.add_arguments(index, input, &mut args)?;
        }
        if self.appends_columns {
            args.extend_from_slice(&input.columns);
        }
        args.append(&mut input.args);
        input.args = args;
        Ok(())
    }
}

/// Gives the jobs of a source, in order.
pub struct Planner {
    pub source: Source,
    pub repeats: u64,
    arguments: Arguments,
    stdout_file: Option<OutputPath>,
    output_dir: Option<OutputPath>,
    next_index: u64,
    /// The input that has repeats to come.
    repeated: Option<Input>,
}

impl Planner {
    pub fn new(source: Source, arguments: Arguments, repeats: u64) -> Self {
        Self {
            source,
            repeats,
            arguments,
            stdout_file: None,
            output_dir: None,
            next_index: 0,
            repeated: None,
        }
    }

    /// Gives each job the paths of `--stdout-file` and `--output-dir`.
    pub fn with_output(self, output: &Output) -> Result<Self> {
        let schema = &self.source.schema;
        let stdout_file =
            output.stdout_file.as_ref().map(|text| OutputPath::file(text, schema)).transpose()?;
        let output_dir =
            output.output_dir.as_ref().map(|text| OutputPath::folder(text, schema)).transpose()?;
        Ok(Self { stdout_file, output_dir, ..self })
    }

    /// The first arguments, which are the same for all jobs. The batch is given them, and its jobs the rest.
    pub fn common_args(&self) -> impl Iterator<Item = &str> {
        self.arguments.common()
    }

    /// The fixed folders of `--stdout-file` and `--output-dir`.
    pub fn output_folders(&self) -> [Option<String>; 2] {
        [&self.stdout_file, &self.output_dir].map(|path| Some(path.as_ref()?.folder.clone()))
    }

    /// All the jobs, or only the one with this index.
    pub fn select(mut self, only: Option<u64>) -> Result<Plans> {
        let Some(index) = only else { return Ok(Box::new(self)) };
        let earlier_jobs_matter = self.stdout_file.iter().chain(&self.output_dir).any(OutputPath::remembers);
        while let Some(plan) = self.take_input()? {
            if plan.index == index {
                return Ok(Box::new([Ok(self.fill(plan))].into_iter()));
            } else if earlier_jobs_matter {
                self.fill(plan);
            }
        }
        Err(Usage(format!("--only {index}: there are {} job(s), and the first is 0", self.next_index)).into())
    }

    fn take_input(&mut self) -> Result<Option<Plan>> {
        let Some(repeat) = self.next_index.checked_rem(self.repeats) else { return Ok(None) };
        let input = self.repeated.take().map(Ok).or_else(|| self.source.inputs.next());
        let Some(input) = input.transpose()? else { return Ok(None) };
        self.repeated = (repeat + 1 < self.repeats).then(|| input.clone());
        self.next_index += 1;
        Ok(Some(Plan { index: self.next_index - 1, repeat, input, ..Plan::default() }))
    }

    fn fill(&mut self, mut plan: Plan) -> Plan {
        plan.refusal = self.expand(&mut plan).err();
        plan
    }

    fn expand(&mut self, plan: &mut Plan) -> Result<(), Refusal> {
        self.arguments.expand(plan.index, &mut plan.input)?;
        plan.common_args = self.arguments.common().count();
        plan.input.not_text.clone().map_or(Ok(()), Err)?;
        plan.output_dir = self.output_dir.as_mut().map(|path| path.take(plan)).transpose()?;
        plan.stdout_file = self.stdout_file.as_mut().map(|path| path.take(plan)).transpose()?;
        Ok(())
    }
}

impl Iterator for Planner {
    type Item = Result<Plan>;

    fn next(&mut self) -> Option<Result<Plan>> {
        self.take_input().map(|plan| Some(self.fill(plan?))).transpose()
    }
}
