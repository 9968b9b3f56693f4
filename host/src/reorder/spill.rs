//! Outcomes that wait in a temporary file, in sorted runs that are merged as they are read.
//!
//! Each record ends with the position and the length of the next in its run, so that one read
//! takes an outcome and memory holds only each run's head.

use crate::{Frame, Outcome, Status, Trap, Value};
use anyhow::{Context, Result};
use gpuwasm_cl::TrapCode;
use gpuwasm_compiler::ValueType;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;

/// A position and a length. Length 0 ends a run.
type Link = [u64; 2];

#[derive(Default)]
pub(super) struct Spill {
    file: Option<File>,
    end: u64,
    /// By position, the start and the length of each run's first record.
    heads: BTreeMap<u64, (u64, u64)>,
}

impl Spill {
    /// The outcomes must come in rising order.
    pub fn add_run(&mut self, outcomes: impl Iterator<Item = Outcome>) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        let (mut writer, mut head) = (BufWriter::new(file), None);
        for outcome in outcomes {
            let (position, record) = (outcome.position, encode(outcome)?);
            writer.write_all(bytemuck::bytes_of::<Link>(&[position, record.len() as u64]))?;
            writer.write_all(&record)?;
            self.end += size_of::<Link>() as u64;
            head.get_or_insert((position, (self.end, record.len() as u64)));
            self.end += record.len() as u64;
        }
        writer.write_all(bytemuck::bytes_of(&Link::default()))?;
        writer.flush()?;
        self.end += size_of::<Link>() as u64;
        self.heads.extend(head);
        Ok(())
    }

    /// The outcome at `position`, if it is here. No earlier one may be.
    pub fn take(&mut self, position: u64) -> Option<Result<Outcome>> {
        let (start, length) = self.heads.remove(&position)?;
        Some(self.read(start, length).map(|outcome| Outcome { position, ..outcome }))
    }

    fn read(&mut self, start: u64, length: u64) -> Result<Outcome> {
        let mut bytes = vec![0; length as usize + size_of::<Link>()];
        self.file.as_ref().context("the file is gone")?.read_exact_at(&mut bytes, start)?;
        let (record, link) = bytes.split_at(length as usize);
        let [position, length]: Link = bytemuck::pod_read_unaligned(link);
        if length > 0 {
            self.heads.insert(position, (start + bytes.len() as u64, length));
        } else if self.heads.is_empty() {
            *self = Self::default();
        }
        decode(record)
    }
}

/// An outcome in plain types, since the public ones promise no serialised form.
#[derive(serde::Serialize, serde::Deserialize)]
struct Record {
    index: u64,
    status: usize,
    exit_code: Option<i32>,
    trap: Option<(String, Option<u64>, Vec<PlainFrame>)>,
    frames: Vec<PlainFrame>,
    frames_omitted: bool,
    message: Option<String>,
    values: Vec<PlainValue>,
    streams: [Vec<u8>; 2],
    fuel: u64,
    seconds: f64,
    memory_limit_hit: bool,
    interruptions: Vec<(usize, usize)>,
}

type PlainValue = (usize, u128);
type PlainFrame = (String, u32, Option<String>, Option<u32>, bool, Vec<(String, PlainValue)>);

fn number_of<T: PartialEq>(all: &[T], one: T) -> usize {
    all.iter().take_while(|&other| *other != one).count()
}

fn plain_value(value: Value) -> PlainValue {
    (number_of(ValueType::ALL, value.ty()), value.bits())
}

fn value((ty, bits): PlainValue) -> Value {
    Value::from_bits(ValueType::ALL[ty], bits)
}

fn plain_frames(frames: Vec<Frame>) -> Vec<PlainFrame> {
    let plain = |Frame { function, offset, file, line, inlined, locals }| {
        (
            function,
            offset,
            file,
            line,
            inlined,
            locals.into_iter().map(|(name, local)| (name, plain_value(local))).collect(),
        )
    };
    frames.into_iter().map(plain).collect()
}

fn frames(plain: Vec<PlainFrame>) -> Vec<Frame> {
    let frame = |(function, offset, file, line, inlined, locals): PlainFrame| {
        let locals = locals.into_iter().map(|(name, local)| (name, value(local))).collect();
        Frame { function, offset, file, line, inlined, locals }
    };
    plain.into_iter().map(frame).collect()
}

fn encode(outcome: Outcome) -> Result<Vec<u8>> {
    Ok(postcard::to_stdvec(&Record {
        index: outcome.index,
        status: number_of(Status::ALL, outcome.status),
        exit_code: outcome.exit_code,
        trap: outcome.trap.map(|trap| (trap.kind.into(), trap.address, plain_frames(trap.frames))),
        frames: plain_frames(outcome.frames),
        frames_omitted: outcome.frames_omitted,
        message: outcome.message,
        values: outcome.values.into_iter().map(plain_value).collect(),
        streams: [outcome.stdout, outcome.stderr],
        fuel: outcome.fuel,
        seconds: outcome.seconds,
        memory_limit_hit: outcome.memory_limit_hit,
        interruptions: outcome.interruptions,
    })?)
}

fn decode(bytes: &[u8]) -> Result<Outcome> {
    let record: Record = postcard::from_bytes(bytes)?;
    let trap = record.trap.and_then(|(kind, address, plain)| {
        let kind = TrapCode::ALL.iter().map(|code| code.message()).find(|&message| message == kind)?;
        Some(Trap { kind, address, frames: frames(plain) })
    });
    let [stdout, stderr] = record.streams;
    Ok(Outcome {
        index: record.index,
        position: 0,
        status: Status::ALL[record.status],
        exit_code: record.exit_code,
        trap,
        message: record.message,
        frames: frames(record.frames),
        frames_omitted: record.frames_omitted,
        tape: None,
        values: record.values.into_iter().map(value).collect(),
        stdout,
        stderr,
        fuel: record.fuel,
        seconds: record.seconds,
        memory_limit_hit: record.memory_limit_hit,
        interruptions: record.interruptions,
    })
}
