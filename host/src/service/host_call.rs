//! Calls a host function.
//!
//! A read of the guest's memory takes a round trip of its own. So each function's last reads are
//! remembered in terms of its arguments, and the like are fetched ahead for all lanes at once.

use super::task::{State, Task};
use crate::model::Value;
use crate::spec::{Caller, HostFunction, Memory};
use crate::sync::lock;
use anyhow::{Result, ensure};
use gpuwasm_cl::abi::SPACE_HEAP;
use gpuwasm_compiler::{Program, Signature};
use std::ops::Range;
use std::sync::Mutex;

const MAX_HINTS: usize = 4;
const MAX_FETCHED_BYTES: u64 = 1 << 20;

/// Reads a range of the job's heap at once, with a round trip of its own.
pub(crate) type ReadNow<'a> = &'a dyn Fn(Range<u64>) -> Result<Vec<u8>>;

/// A call whose reads are on their way.
pub(super) struct Fetching {
    /// The state to go back to.
    state: State,
    pub request: Vec<u8>,
    ranges: Vec<Range<u64>>,
}

/// The sum of a constant and, if there is an index, the call's argument at that index.
#[derive(Clone, Copy)]
struct Term(Option<usize>, u32);

impl Term {
    fn of(self, args: &[u32]) -> u64 {
        self.0.map_or(0, |argument| args[argument]).wrapping_add(self.1).into()
    }
}

/// The start and the length of each read that a function is likely to make.
#[derive(Default)]
pub(super) struct ReadHints(Mutex<Vec<[Term; 2]>>);

fn words(request: &[u8]) -> Vec<u32> {
    request.as_chunks().0.iter().map(|&slot| u64::from_le_bytes(slot) as u32).collect()
}

impl ReadHints {
    /// Queues the reads for a request, and says whether there are any to wait for.
    pub fn fetch(&self, task: &mut Task, request: &mut Vec<u8>) -> bool {
        let hints = lock(&self.0);
        let args = if hints.is_empty() { Vec::new() } else { words(request) };
        let ranges = hints.iter().map(|[start, bytes]| start.of(&args)..start.of(&args) + bytes.of(&args));
        let is_sound = |range: &Range<u64>| {
            range.end <= task.memory_bytes() && (1..=MAX_FETCHED_BYTES).contains(&(range.end - range.start))
        };
        let ranges: Vec<_> = ranges.filter(is_sound).collect();
        if ranges.is_empty() {
            return false;
        }
        for range in &ranges {
            task.transfers.read(SPACE_HEAP, range.start, range.end - range.start);
        }
        let state = std::mem::replace(&mut task.state, State::Idle);
        task.state = State::Fetching(Box::new(Fetching { state, request: std::mem::take(request), ranges }));
        true
    }

    fn learn(&self, request: &[u8], reads: &[Range<u64>]) {
        let args = if reads.is_empty() { Vec::new() } else { words(request) };
        let hint = |read: &Range<u64>| {
            let (start, bytes) = (read.start as u32, (read.end - read.start) as u32);
            let below = (0..args.len()).filter(|&i| args[i] <= start).max_by_key(|&i| args[i]);
            let base = below.filter(|&i| start - args[i] <= MAX_FETCHED_BYTES as u32 / 256);
            let length = (0..args.len()).find(|&i| args[i] == bytes && Some(i) != base);
            [(base, start), (length, bytes)]
                .map(|(argument, value)| Term(argument, value - argument.map_or(0, |i| args[i])))
        };
        *lock(&self.0) = reads.iter().take(MAX_HINTS).map(hint).collect();
    }
}

/// A lane's heap, as far as it has been fetched.
struct Fetched<'a> {
    ranges: &'a [Range<u64>],
    content: &'a [u8],
    read_now: ReadNow<'a>,
    reads: Vec<Range<u64>>,
    missed: bool,
}

impl Memory for Fetched<'_> {
    fn read(&mut self, start: u64, buffer: &mut [u8]) -> Result<()> {
        let (end, mut at) = (start + buffer.len() as u64, 0);
        self.reads.extend((self.reads.len() < MAX_HINTS).then_some(start..end));
        for range in self.ranges {
            if range.start <= start && end <= range.end {
                buffer.copy_from_slice(&self.content[(at + start - range.start) as usize..][..buffer.len()]);
                return Ok(());
            }
            at += range.end - range.start;
        }
        self.missed = true;
        buffer.copy_from_slice(&(self.read_now)(start..end)?);
        Ok(())
    }
}

/// Makes the call of `request`, or that which the task has been fetching for, and gives its results.
pub(super) fn call(
    (function, signature, hints): (&HostFunction, &Signature, &ReadHints),
    program: &Program,
    task: &mut Task,
    mut request: Vec<u8>,
    read_now: ReadNow,
) -> Result<Vec<u64>> {
    let mut ranges = Vec::new();
    match std::mem::replace(&mut task.state, State::Idle) {
        State::Fetching(fetching) => Fetching { state: task.state, request, ranges } = *fetching,
        state => task.state = state,
    }
    let content = task.take_read();
    let mut memory =
        Fetched { ranges: &ranges, content: &content, read_now, reads: Vec::new(), missed: false };
    let mut caller = Caller::new(task.index, task.memory_bytes(), &mut memory);
    let results = function(&mut caller, &Value::from_slots(&signature.params, &request))?;
    for (address, bytes) in caller.into_writes() {
        task.write(address, bytes);
    }
    if memory.missed || memory.reads.is_empty() && !ranges.is_empty() {
        hints.learn(&request, &memory.reads);
    }
    let types = results.iter().map(|value| value.ty());
    ensure!(
        types.eq(signature.results.iter().copied()),
        "a host function of type {signature} returned {results:?}"
    );
    ensure!(results.iter().all(|value| value.fits(program)), "{results:?} holds a reference to nothing");
    Ok(Value::to_slots(&results))
}
