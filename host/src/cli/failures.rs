//! The report of the jobs that failed, grouped by cause and place.

use crate::exit;
use crate::terminal::say;
use gpuwasm::{Outcome, Status};
use std::collections::HashMap;

/// The most causes that are listed, and the most ranges of jobs for each.
const MAX_CAUSES: usize = 20;
const MAX_RANGES: usize = 8;

#[derive(Default)]
struct Jobs {
    count: u64,
    listed: u64,
    ranges: Vec<(u64, u64)>,
}

#[derive(Default)]
pub struct Failures {
    causes: HashMap<String, Jobs>,
    exit_code: u8,
}

impl Failures {
    /// Outcomes must come in the order of their jobs.
    pub fn add(&mut self, outcome: &Outcome) {
        if outcome.ok() {
            return;
        }
        if self.causes.is_empty() {
            self.exit_code = exit::of_job(outcome);
        }
        let jobs = self.causes.entry(cause(outcome)).or_default();
        jobs.count += 1;
        let full = jobs.ranges.len() == MAX_RANGES;
        match jobs.ranges.last_mut() {
            Some((_, last)) if *last + 1 == outcome.index => *last += 1,
            _ if full => return,
            _ => jobs.ranges.push((outcome.index, outcome.index)),
        }
        jobs.listed += 1;
    }

    /// That of the first job that failed, or 0.
    pub fn exit_code(&self) -> u8 {
        self.exit_code
    }

    pub fn report(&self) {
        let mut causes: Vec<_> = self.causes.iter().collect();
        causes.sort_by_key(|(_, jobs)| jobs.ranges[0]);
        for (cause, jobs) in causes.iter().take(MAX_CAUSES) {
            let range = |&(first, last): &(u64, u64)| {
                if first == last { first.to_string() } else { format!("{first}-{last}") }
            };
            let list = jobs.ranges.iter().map(range).collect::<Vec<_>>().join(", ");
            match (jobs.count, jobs.count - jobs.listed) {
                (1, _) => say(format!("job {list} {cause}")),
                (count, 0) => say(format!("{count} jobs ({list}) {cause}")),
                (count, more) => say(format!("{count} jobs ({list} and {more} more) {cause}")),
            }
        }
        if let Some(others) = causes.get(MAX_CAUSES..).filter(|others| !others.is_empty()) {
            let count: u64 = others.iter().map(|(_, jobs)| jobs.count).sum();
            say(format!("{count} more failed in {} other ways", others.len()));
        }
    }
}

fn cause(outcome: &Outcome) -> String {
    let what = match (outcome.status, outcome.exit_code, &outcome.trap) {
        (_, Some(code), _) => format!("exited with code {code}"),
        (_, _, Some(trap)) => match trap.frames.first() {
            Some(frame) if frame.offset == 0 => {
                format!("trapped: {}, in {}", trap.kind, frame.function.escape_debug())
            }
            Some(frame) => {
                format!("trapped: {}, in {} at {:#x}", trap.kind, frame.function.escape_debug(), frame.offset)
            }
            None => format!("trapped: {}, while the instance was made", trap.kind),
        },
        (Status::Timeout, ..) => "timed out (--timeout)".into(),
        (Status::OutOfFuel, ..) => "ran out of fuel (--fuel)".into(),
        (Status::OutputLimit, ..) => "passed the output limit (--max-output)".into(),
        (status, ..) => format!("ended with {status}: {}", outcome.message.as_deref().unwrap_or_default()),
    };
    if outcome.memory_limit_hit {
        what + ", after memory.grow met the module's maximum or --max-memory"
    } else {
        what
    }
}
