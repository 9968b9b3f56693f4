//! Outcomes that wait on disk, in sorted runs that are merged as they are read.
//!
//! Each outcome is a [`Header`], a [`Record`], its stdout and its stderr. Memory holds only each run's
//! next header, and a run gives its room back as it is read.

use crate::memory::{HostMemory, Spilled};
use crate::model::{Frame, Outcome, Status, Trap, Value};
use anyhow::Result;
use gpuwasm_cl::TrapCode;
use gpuwasm_compiler::ValueType;
use std::collections::BTreeMap;
use std::io::{BufWriter, Write};

/// A position, and the lengths of the three parts that follow. A record of length 0 ends a run.
type Header = [u64; 4];
/// An outcome up to this size is read in one piece, with the next header.
const SMALL_BYTES: u64 = 64 << 10;

/// The runs, by the position of the next outcome in each.
#[derive(Default)]
pub(super) struct Spill(BTreeMap<u64, Run>);

struct Run {
    bytes: Spilled,
    /// The next outcome's header, and the offset of what follows it.
    header: Header,
    offset: u64,
}

impl Run {
    fn read(&mut self, length: u64) -> Result<Vec<u8>> {
        let bytes = self.bytes.read_vec(self.offset, length)?;
        self.offset += length;
        Ok(bytes)
    }

    fn next_outcome(&mut self) -> Result<Outcome> {
        let [position, record, stdout, stderr] = self.header;
        let lengths = [record, stdout, stderr, size_of::<Header>() as u64];
        let parts = if stdout + stderr <= SMALL_BYTES {
            let all = self.read(lengths.iter().sum())?;
            let mut rest = &all[..];
            lengths.map(|length| Ok(rest.split_off(..length as usize).unwrap_or_default().to_vec()))
        } else {
            lengths.map(|length| self.read(length))
        };
        let [record, stdout, stderr, header] = parts;
        self.header = bytemuck::pod_read_unaligned(&header?);
        self.bytes.free_before(self.offset);
        Ok(Outcome { position, stdout: stdout?, stderr: stderr?, ..decode(&record?)? })
    }
}

impl Spill {
    /// The outcomes must come in rising order.
    pub fn add_run(&mut self, memory: &HostMemory, outcomes: impl Iterator<Item = Outcome>) -> Result<()> {
        let (mut writer, mut first_header) =
            (BufWriter::with_capacity(SMALL_BYTES as usize, memory.new_spilled()), None);
        for mut outcome in outcomes {
            let [stdout, stderr] = [&mut outcome.stdout, &mut outcome.stderr].map(std::mem::take);
            let (position, record) = (outcome.position, encode(outcome)?);
            let header: Header = [position, record.len() as u64, stdout.len() as u64, stderr.len() as u64];
            first_header.get_or_insert(header);
            [bytemuck::bytes_of(&header), &record, &stdout, &stderr]
                .iter()
                .try_for_each(|part| writer.write_all(part))?;
        }
        writer.write_all(bytemuck::bytes_of(&Header::default()))?;
        let (bytes, offset) =
            (writer.into_inner().map_err(|error| error.into_error())?, size_of::<Header>() as u64);
        self.0.extend(first_header.map(|header| (header[0], Run { bytes, header, offset })));
        Ok(())
    }

    /// The outcome at `position`, if it is here. No earlier one may be.
    pub fn take(&mut self, position: u64) -> Option<Result<Outcome>> {
        let mut run = self.0.remove(&position)?;
        let outcome = run.next_outcome();
        let [next_position, record_bytes, ..] = run.header;
        if outcome.is_ok() && record_bytes > 0 {
            self.0.insert(next_position, run);
        }
        Some(outcome)
    }
}

/// An outcome without its output, in plain types, since the public ones promise no serialised form.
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
    fuel: u64,
    seconds: f64,
    memory_limit_hit: bool,
    interruptions: Vec<[usize; 2]>,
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
    Ok(Outcome {
        index: record.index,
        status: Status::ALL[record.status],
        exit_code: record.exit_code,
        trap,
        message: record.message,
        frames: frames(record.frames),
        frames_omitted: record.frames_omitted,
        values: record.values.into_iter().map(value).collect(),
        fuel: record.fuel,
        seconds: record.seconds,
        memory_limit_hit: record.memory_limit_hit,
        interruptions: record.interruptions,
        ..Outcome::default()
    })
}
