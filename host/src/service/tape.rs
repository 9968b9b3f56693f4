//! All that passed between a job and the host, so that it can run again with no host.

use crate::model::Value;
use crate::spec::RunSpec;
use anyhow::{Result, bail, ensure};
use gpuwasm_cl::abi::SLOT_BYTES;
use gpuwasm_compiler::slots;
use std::collections::VecDeque;

/// Past this, no more calls are taped, and a job is verified only that far.
const MAX_BYTES: usize = 64 << 20;

/// What a job showed of itself in one hypercall.
#[derive(Clone, Debug)]
pub(super) struct Call {
    function: u32,
    args: Vec<Value>,
    /// Of the memory that the call reads.
    hash: blake3::Hash,
    fuel: u64,
}

/// How a call returned.
#[derive(Clone, Debug, Default)]
pub(super) struct Reply {
    pub writes: Vec<(u64, Vec<u8>)>,
    /// `None` if it ended the job.
    pub results: Option<Vec<u64>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tape {
    /// The job's arguments, which under `invoke` reach it through no call.
    args: Vec<String>,
    calls: VecDeque<(Call, Reply)>,
    /// The memory that they take.
    pub bytes: usize,
    /// Whether calls were made after these.
    pub is_cut: bool,
    /// How many calls have been played, once it is being played.
    played: Option<u64>,
    /// Whether the job then made another call than the taped one.
    pub has_differed: bool,
}

impl Call {
    pub fn new(spec: &RunSpec, function: u32, request: &[u8], fuel: u64) -> Self {
        let params = &spec.program().signature(function).params;
        let (args, memory) = request.split_at(slots(params).count() * SLOT_BYTES as usize);
        Self { function, args: Value::from_slots(params, args), hash: blake3::hash(memory), fuel }
    }

    fn describe(&self, spec: &RunSpec) -> String {
        let args: Vec<_> = self.args.iter().map(Value::to_string).collect();
        format!("{}({})", spec.symbols().name(self.function).escape_debug(), args.join(", "))
    }
}

impl Tape {
    pub fn new(args: Vec<String>) -> Self {
        Self { args, ..Self::default() }
    }

    /// Gives the job's arguments.
    pub fn start_playing(&mut self) -> Vec<String> {
        self.played = Some(0);
        std::mem::take(&mut self.args)
    }

    /// Tapes a call, or gives the reply to it if the tape is being played. That fails if the job
    /// made another call the first time.
    pub(super) fn call(&mut self, spec: &RunSpec, call: Call) -> Result<Option<Reply>> {
        let Some(number) = &mut self.played else {
            self.bytes += size_of::<(Call, Reply)>() + size_of_val(&call.args[..]);
            self.is_cut |= self.bytes > MAX_BYTES;
            self.calls.extend((!self.is_cut).then(|| (call, Reply::default())));
            return Ok(None);
        };
        *number += 1;
        let Some((taped, reply)) = self.calls.pop_front() else {
            self.has_differed = !self.is_cut;
            ensure!(self.is_cut, "it ended, and on sim went on to call {}", call.describe(spec));
            return Ok(Some(Reply::default()));
        };
        let same_args = taped.args.iter().map(|arg| arg.bits()).eq(call.args.iter().map(|arg| arg.bits()));
        let difference = if taped.function != call.function || !same_args {
            format!("was {} on sim", call.describe(spec))
        } else if taped.hash != call.hash {
            "passed other bytes on sim".into()
        } else if taped.fuel != call.fuel {
            format!("came at fuel {}, and at {} on sim", taped.fuel, call.fuel)
        } else {
            return Ok(Some(reply));
        };
        self.has_differed = true;
        bail!("its hypercall {number}, {}, {difference}", taped.describe(spec))
    }

    /// The reply that is being taped.
    fn reply(&mut self) -> Option<&mut Reply> {
        self.calls.back_mut().filter(|_| self.played.is_none() && !self.is_cut).map(|(_, reply)| reply)
    }

    pub fn write(&mut self, address: u64, data: &[u8]) {
        self.bytes += size_of::<(u64, Vec<u8>)>() + data.len();
        if let Some(reply) = self.reply() {
            reply.writes.push((address, data.into()));
        }
    }

    pub fn resume(&mut self, results: &[u64]) {
        if let Some(reply) = self.reply() {
            reply.results = Some(results.into());
        }
    }

    /// Whether the job ended in its last call, or the tape did.
    pub fn is_open_ended(&self) -> bool {
        self.is_cut || self.calls.back().is_some_and(|(_, reply)| reply.results.is_none())
    }

    /// The next call, if any has not been played.
    pub fn unplayed(&self, spec: &RunSpec) -> Option<String> {
        self.calls.front().map(|(call, _)| call.describe(spec))
    }
}
