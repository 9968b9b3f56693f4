//! The report of the jobs that failed, grouped by cause and place.

use crate::cli::exit;
use crate::cli::results::Ending;
use crate::cli::terminal::say;
use gpuwasm::Status;
use std::collections::{BTreeMap, HashMap};

/// The most causes that are listed, and the most ranges of jobs for each.
const MAX_CAUSES: usize = 20;
const MAX_RANGES: usize = 8;
/// Jobs end out of order, so more of both are remembered.
const MAX_REMEMBERED: usize = 512;

#[derive(Default)]
struct Jobs {
    count: u64,
    /// From the first index to the last, for the lowest of them.
    ranges: BTreeMap<u64, u64>,
    /// What the lowest one's message has beside the cause, such as a file's name.
    detail: String,
}

#[derive(Default)]
pub struct Failures {
    causes: HashMap<String, Jobs>,
    /// Cancelled jobs aside.
    pub count: u64,
    cancelled: u64,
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
            return self.cancelled += 1;
        }
        self.count += 1;
        self.is_abrupt |= ending.exit_code.is_none();
        self.first = self.first.into_iter().chain([(index, exit::of_job(ending))]).min();
        let (cause, detail) = cause(ending);
        if self.causes.len() < MAX_REMEMBERED || self.causes.contains_key(&cause) {
            self.causes.entry(cause).or_default().add(index, detail);
        }
    }

    pub fn report(&self) {
        let mut causes: Vec<_> = self.causes.iter().collect();
        causes.sort_by_key(|(_, jobs)| jobs.ranges.first_key_value());
        causes.truncate(MAX_CAUSES);
        causes.iter().for_each(|(cause, jobs)| say(jobs.describe(cause)));
        let others = self.count - causes.iter().map(|(_, jobs)| jobs.count).sum::<u64>();
        if others > 0 {
            say(format!("{others} more failed in other ways"));
        }
        if self.cancelled > 0 {
            say(format!("{} job(s) were cancelled (--halt)", self.cancelled));
        }
    }
}

impl Jobs {
    fn add(&mut self, index: u64, detail: &str) {
        self.count += 1;
        if self.ranges.keys().next().is_none_or(|&lowest| index < lowest) {
            self.detail = detail.into();
        }
        let before = self.ranges.range(..index).next_back().filter(|&(_, last)| last + 1 == index);
        let first = before.map_or(index, |(&first, _)| first);
        let last = self.ranges.remove(&(index + 1)).unwrap_or(index);
        self.ranges.insert(first, last);
        if self.ranges.len() > MAX_REMEMBERED {
            self.ranges.pop_last();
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

/// What jobs are grouped by, and the whole message of an `error`.
fn cause<'a>(ending: &'a Ending) -> (String, &'a str) {
    let what = match (ending.exit_code, &ending.trap, &ending.message) {
        (Some(code), ..) => format!("exited with code {code}"),
        (_, Some(trap), _) => match trap.frames.first() {
            Some(frame) if frame.offset == 0 => {
                format!("trapped: {}, in {}", trap.kind, frame.function.escape_debug())
            }
            Some(frame) => {
                format!("trapped: {}, in {} at {:#x}", trap.kind, frame.function.escape_debug(), frame.offset)
            }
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
