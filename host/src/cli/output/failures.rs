//! The report of the jobs that failed, grouped by cause and place.

use super::backtrace;
use crate::cli::exit;
use crate::cli::results::{Ending, Frame};
use crate::cli::terminal::say;
use gpuwasm::Status;
use std::collections::{BTreeMap, HashMap};

/// The most causes that are listed, and the most ranges of jobs for each.
const MAX_CAUSES: usize = 20;
const MAX_RANGES: usize = 8;
/// Jobs end out of order, so more of both are remembered.
const MAX_REMEMBERED: usize = 512;
/// Parts of the names of the functions that a failed assertion or a panic goes through to its trap.
const ABORTING: &[&str] = &[
    "abort",
    "panic",
    "assert",
    "terminate",
    "rust_begin_unwind",
    "_end_short_backtrace",
    "unwrap_failed",
    "expect_failed",
    "core::slice::index::",
    "slice_error_fail",
    "len_mismatch_fail",
];

#[derive(Default)]
struct Jobs {
    count: u64,
    /// From the first index to the last, for the lowest of them.
    ranges: BTreeMap<u64, u64>,
    /// What the lowest one's message has beside the cause, such as a file's name.
    detail: String,
    /// The lowest one's backtrace, where that says more than the cause does.
    backtrace: String,
}

#[derive(Default)]
pub struct Failures {
    causes: HashMap<String, Jobs>,
    /// How many jobs failed, cancelled ones aside.
    pub count: u64,
    cancelled: u64,
    /// The jobs that a failure in their block cancelled, by what their messages say of it.
    blocks: HashMap<String, Jobs>,
    /// The index and the exit code of the failed job with the lowest index.
    pub first: Option<(u64, u8)>,
    /// Whether a job failed in another way than by exiting.
    pub is_abrupt: bool,
}

impl Failures {
    pub fn add(&mut self, index: u64, ending: &Ending) {
        if ending.ok {
            return;
        } else if ending.exit_code.is_none() && ending.is(Status::Cancelled) {
            match &ending.message {
                Some(message) => {
                    remember(&mut self.blocks, format!("cancelled: {message}"), index, "", ending)
                }
                None => self.cancelled += 1,
            }
            return;
        }
        self.count += 1;
        self.is_abrupt |= ending.exit_code.is_none();
        self.first = self.first.into_iter().chain([(index, exit::of_job(ending))]).min();
        let (cause, detail) = cause(ending);
        remember(&mut self.causes, cause, index, detail, ending);
    }

    /// That of the failed job with the lowest index. What cancelled a block may have no outcome here.
    pub fn exit_code(&self) -> Option<u8> {
        self.first.map(|(_, code)| code).or((!self.blocks.is_empty()).then_some(exit::FATAL))
    }

    pub fn report(&self) {
        let others = self.count - list(&self.causes);
        if others > 0 {
            say(format!("{others} more failed in other ways"));
        }
        list(&self.blocks);
        if self.blocks.len() > MAX_CAUSES {
            say("more blocks were cancelled");
        }
        if self.cancelled > 0 {
            say(format!("{} job(s) were cancelled (--halt)", self.cancelled));
        }
    }
}

fn remember(causes: &mut HashMap<String, Jobs>, cause: String, index: u64, detail: &str, ending: &Ending) {
    if causes.len() < MAX_REMEMBERED || causes.contains_key(&cause) {
        causes.entry(cause).or_default().add(index, detail, ending);
    }
}

/// Prints the first causes, and says how many jobs those have.
fn list(causes: &HashMap<String, Jobs>) -> u64 {
    let mut causes: Vec<_> = causes.iter().collect();
    causes.sort_by_key(|(_, jobs)| jobs.ranges.first_key_value());
    causes.truncate(MAX_CAUSES);
    causes.iter().for_each(|(cause, jobs)| say(jobs.describe(cause) + &jobs.backtrace()));
    causes.iter().map(|(_, jobs)| jobs.count).sum()
}

impl Jobs {
    fn add(&mut self, index: u64, detail: &str, ending: &Ending) {
        self.count += 1;
        if self.ranges.keys().next().is_none_or(|&lowest| index < lowest) {
            let says_more = match ending.backtrace() {
                [only] => ending.trap.is_none() || only.file.is_some() || !only.locals.is_empty(),
                _ => true,
            };
            self.detail = detail.into();
            self.backtrace = if says_more { backtrace::lines(ending) } else { String::new() };
        }
        let before = self.ranges.range(..index).next_back().filter(|&(_, last)| last + 1 == index);
        let first = before.map_or(index, |(&first, _)| first);
        let last = self.ranges.remove(&(index + 1)).unwrap_or(index);
        self.ranges.insert(first, last);
        if self.ranges.len() > MAX_REMEMBERED {
            self.ranges.pop_last();
        }
    }

    fn backtrace(&self) -> String {
        match self.ranges.keys().next() {
            Some(lowest) if self.count > 1 && !self.backtrace.is_empty() => {
                format!("\n  job {lowest}:{}", self.backtrace)
            }
            _ => self.backtrace.clone(),
        }
    }

    fn describe(&self, cause: &str) -> String {
        let ranges = self.ranges.iter().take(MAX_RANGES);
        let more = self.count - ranges.clone().map(|(first, last)| last - first + 1).sum::<u64>();
        let range =
            |(first, last)| if first == last { format!("{first}") } else { format!("{first}-{last}") };
        let list = ranges.map(range).collect::<Vec<_>>().join(", ");
        let jobs = match (self.count, more) {
            (1, _) => format!("job {list}"),
            (count, 0) => format!("{count} jobs ({list})"),
            (count, more) => format!("{count} jobs ({list} and {more} more)"),
        };
        match (&*self.detail, self.count) {
            ("", _) => format!("{jobs} {cause}"),
            (detail, 1) => format!("{jobs} ended with error: {detail}"),
            (detail, _) => format!("{jobs} ended with errors, the first: {detail}"),
        }
    }
}

/// Where a trap happened. All aborts end at one instruction, so theirs is the place that called for it.
fn culprit(kind: &str, frames: &[Frame]) -> Option<String> {
    let mut calls = frames.iter().filter(|frame| !frame.inlined);
    let innermost = calls.clone().next()?;
    let aborts =
        |frame: &Frame| kind == "unreachable" && ABORTING.iter().any(|part| frame.function.contains(part));
    let frame = calls.find(|frame| !aborts(frame)).unwrap_or(innermost);
    let offset = if frame.offset == 0 { String::new() } else { format!(" at {:#x}", frame.offset) };
    Some(format!("{}{offset}", frame.function.escape_debug()))
}

/// What jobs are grouped by, and the whole message of an `error`.
fn cause<'a>(ending: &'a Ending) -> (String, &'a str) {
    let what = match (ending.exit_code, &ending.trap, &ending.message) {
        (Some(code), ..) => format!("exited with code {code}"),
        (_, Some(trap), _) => match culprit(&trap.kind, &trap.frames) {
            Some(place) => format!("trapped: {}, in {place}", trap.kind),
            None => format!("trapped: {}, while the instance was made", trap.kind),
        },
        // A message names its job's file or value first, or in quotes.
        (.., Some(message)) => {
            return (
                message.rsplit(": ").next().unwrap_or_default().split('"').step_by(2).collect(),
                message,
            );
        }
        _ if ending.is(Status::Timeout) => "timed out (--timeout)".into(),
        _ if ending.is(Status::OutOfFuel) => "ran out of fuel (--fuel)".into(),
        _ if ending.is(Status::OutputLimit) => "passed the output limit (--max-output)".into(),
        _ => format!("ended with {}", ending.status),
    };
    match ending.memory_limit_hit {
        true => (what + ", after memory.grow met the module's maximum or --max-memory", ""),
        false => (what, ""),
    }
}
