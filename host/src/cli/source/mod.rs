//! Where a batch's inputs come from: lists on the command line, or a file that is read as it streams.

mod jobs_file;
mod lines;
mod lists;
mod quotes;
mod table;
mod utf16;

pub use jobs_file::{Id, JobLine};

use crate::cli::args::Sources;
use crate::cli::exit::Usage;
use anyhow::{Result, ensure};
use lines::{BYTE_ORDER_MARK, HAS_MARK, Lines, NOT_TEXT};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// What a source gives for one job.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Input {
    pub id: Option<Id>,
    pub columns: Vec<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub stdin: Stdin,
    /// From the guest's path to the host's.
    pub files: BTreeMap<String, String>,
    /// Why its job cannot run, if a column is not UTF-8. That then only stands for the real one.
    pub not_text: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Stdin {
    #[default]
    Empty,
    Bytes(Vec<u8>),
    File(OsString),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    /// Jobs that differ only in their index.
    #[default]
    Nothing,
    Values,
    StdinLines,
    StdinFiles,
    Jobs,
}

/// What all of a source's inputs have.
#[derive(Clone, Default)]
pub struct Schema {
    pub kind: Kind,
    /// How many columns; `None` for a table with no rows, which any placeholder suits.
    pub width: Option<usize>,
    /// Under `--header`, as [`column_name`] gives them.
    pub names: Option<Vec<String>>,
    /// Where the columns come from, for messages.
    pub origin: String,
}

impl Schema {
    fn new(kind: Kind, width: usize, origin: impl Into<String>) -> Self {
        Self { kind, width: Some(width), names: None, origin: origin.into() }
    }

    pub fn has_ids(&self) -> bool {
        matches!(self.kind, Kind::StdinFiles | Kind::Jobs)
    }
}

type Inputs = Box<dyn Iterator<Item = Result<Input>> + Send>;

pub struct Source {
    pub schema: Schema,
    /// An error must be the last that is read.
    pub inputs: Inputs,
    /// How many inputs, where that is known without reading them.
    pub count: Option<u64>,
    /// What they are read from, where `-` is stdin.
    pub file: Option<PathBuf>,
}

impl Source {
    /// `count` inputs that hold nothing.
    pub fn nothing(count: u64) -> Self {
        let schema = Schema::new(Kind::Nothing, 0, "a command with no source");
        Self {
            schema,
            inputs: Box::new((0..count).map(|_| Ok(Input::default()))),
            count: Some(count),
            file: None,
        }
    }

    /// The one source that the options and the `:::` lists give.
    pub fn open(options: &Sources, lists: Vec<Vec<OsString>>, repeats: bool) -> Result<Self> {
        check(options, !lists.is_empty())?;
        match options.file() {
            Some(path) => Self::read(options, path),
            None if !lists.is_empty() => lists::combinations(lists, options.header),
            None if repeats => Ok(Self::nothing(1)),
            None => Self::read(options, Path::new("-")),
        }
    }

    /// Reads `path` in the format that the options give.
    pub fn read(options: &Sources, path: &Path) -> Result<Self> {
        let mut lines = Lines::open(path, if options.null { 0 } else { b'\n' })?;
        let (kind, width, read): (_, _, fn(&mut Lines, u64) -> _) = match options {
            Sources { args_file: Some(_), .. } => {
                let (schema, inputs) = table::open(lines, options.header, options.delimiter)?;
                return Ok(Self { schema, inputs, count: None, file: Some(path.into()) });
            }
            Sources { stdin_lines: Some(_), .. } => (Kind::StdinLines, 1, stdin_lines),
            Sources { stdin_files: Some(_), .. } => (Kind::StdinFiles, 1, |lines, _| stdin_file(lines)),
            Sources { jobs_file: Some(_), .. } => (Kind::Jobs, 0, |lines, _| jobs_file::next(lines)),
            _ => (Kind::Values, 1, |lines, _| argument(lines)),
        };
        let (schema, per_job) = (Schema::new(kind, width, &lines.name), options.lines_per_job.unwrap_or(1));
        let inputs = Box::new(std::iter::from_fn(move || read(&mut lines, per_job).transpose()));
        Ok(Self { schema, inputs, count: None, file: Some(path.into()) })
    }
}

impl Sources {
    pub fn file(&self) -> Option<&Path> {
        [&self.args_lines, &self.args_file, &self.stdin_lines, &self.stdin_files, &self.jobs_file]
            .into_iter()
            .find_map(Option::as_deref)
    }
}

/// An option that the source would ignore is more likely a slip than a wish.
fn check(options: &Sources, has_lists: bool) -> Result<()> {
    let is_table = options.args_file.is_some();
    for (is_wrong, message) in [
        (has_lists && options.file().is_some(), "a batch has one source: give either ::: or a file"),
        (options.header && !is_table && !has_lists, "--header needs --args-file or :::"),
        (options.delimiter.is_some() && !is_table, "--delimiter needs --args-file"),
        (
            options.lines_per_job.is_some() && options.stdin_lines.is_none(),
            "--lines-per-job needs --stdin-lines",
        ),
    ] {
        ensure!(!is_wrong, Usage(message.into()));
    }
    Ok(())
}

/// The form in which names are compared, and written in rows.
pub fn column_name(cell: &str) -> String {
    cell.trim().to_lowercase()
}

/// A column with no name is called by its number.
fn column_names<'a>(cells: impl Iterator<Item = &'a String>) -> Result<Vec<String>> {
    let (mut names, mut seen) = (Vec::new(), std::collections::HashSet::new());
    for (number, name) in (1u32..).zip(cells.map(|cell| column_name(cell))) {
        let name = if name.is_empty() { number.to_string() } else { name };
        ensure!(seen.insert(name.clone()), "two columns are named {name:?}");
        names.push(name);
    }
    Ok(names)
}

/// A line may be a file's name, and one that is not text concerns its own job alone.
fn argument(lines: &mut Lines) -> Result<Option<Input>> {
    let Some(line) = lines.next()? else { return Ok(None) };
    let (text, is_text) = (String::from_utf8_lossy(line).into_owned(), str::from_utf8(line).is_ok());
    if text.contains(BYTE_ORDER_MARK) && lines.end != 0 {
        return Err(lines.error(lines.number, HAS_MARK));
    }
    let not_text = (!is_text).then(|| lines.error(lines.number, NOT_TEXT).to_string());
    Ok(Some(Input { columns: vec![text], not_text, ..Input::default() }))
}

fn stdin_lines(lines: &mut Lines, count: u64) -> Result<Option<Input>> {
    let mut bytes = Vec::new();
    for _ in 0..count {
        let Some(line) = lines.next()? else { break };
        bytes.reserve(line.len() + 1);
        bytes.extend_from_slice(line);
        bytes.push(b'\n');
    }
    Ok((!bytes.is_empty()).then(|| Input { stdin: Stdin::Bytes(bytes), ..Input::default() }))
}

/// A file's name need not be text to be read.
fn stdin_file(lines: &mut Lines) -> Result<Option<Input>> {
    Ok(lines.next()?.map(|path| {
        let text = String::from_utf8_lossy(path).into_owned();
        let stdin = Stdin::File(OsString::from_vec(path.into()));
        Input { columns: vec![text.clone()], id: Some(text.into()), stdin, ..Input::default() }
    }))
}
