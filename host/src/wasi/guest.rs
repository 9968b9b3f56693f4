//! A guest's memory as one call sees it: what the lane has posted, and the writes that go back.
//!
//! The memory itself is on the device, so every pointer is checked here before it becomes a write.

use super::{Reply, Request};
use gpuwasm_cl::TrapCode;
use gpuwasm_cl::abi::MAX_IOVECS;
use gpuwasm_cl::hypercall::{MAX_PATH_BYTES, Param, Record, SIZE, WIDE, Wasi};
use std::time::Instant;
use wasi_common::snapshots::preview_1::types::{Errno, Rights};

/// The most that one call reads. A guest may offer all of its memory, and many times over.
pub(super) const MAX_READ_BYTES: u32 = 16 << 20;

/// Why a call does not return 0. An errno is a plain number, so it costs no backtrace.
pub(super) enum Stop {
    Errno(i32),
    Reply(Reply),
    /// The job ends as an error.
    Failed(anyhow::Error),
}

pub(super) type Step<T = ()> = Result<T, Stop>;

impl Stop {
    /// For something other than time, so the wait is not the job's own.
    pub const WAIT: Self = Self::Reply(Reply::Parked { until: None, sleeps: false, listens: true });

    pub fn sleep(until: Option<Instant>, listens: bool) -> Self {
        Self::Reply(Reply::Parked { until, sleeps: true, listens })
    }

    fn trap(code: TrapCode, address: u64) -> Self {
        Self::Reply(Reply::Trap(code, address))
    }
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Errno(errno as i32)
    }
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct Guest<'a> {
    pub request: Request<'a>,
    args: &'a [[u8; 8]],
    /// What has not been taken of the memory that the lane posted.
    input: &'a [u8],
    writes: Vec<(u32, Vec<u8>)>,
}

impl<'a> Guest<'a> {
    pub fn new(request: Request<'a>) -> Self {
        let (args, input) = request.bytes.split_at(8 * request.call.param_types().count());
        Self { request, args: args.as_chunks().0, input, writes: Vec::new() }
    }

    pub fn into_writes(self) -> Vec<(u32, Vec<u8>)> {
        self.writes
    }

    pub fn args(&self) -> impl Iterator<Item = u64> {
        self.args.iter().map(|&slot| u64::from_le_bytes(slot))
    }

    pub fn word(&self, argument: usize) -> u32 {
        u64::from_le_bytes(self.args[argument]) as u32
    }

    /// Traps on an enum or flags that are not WASI's, which wasmtime does before all else.
    pub fn check_values(&self) -> Step {
        let valid = self.request.call.placed_params().all(|(argument, param)| match param {
            Param::Below(limit) => self.word(argument) < limit,
            Param::Rights => Rights::from_bits(u64::from_le_bytes(self.args[argument])).is_some(),
            _ => true,
        });
        if valid { Ok(()) } else { Err(Stop::trap(TrapCode::InvalidArgument, 0)) }
    }

    fn in_bounds(&self, address: u64, bytes: u64) -> bool {
        bytes == 0 || address + bytes <= self.request.memory_bytes
    }

    pub fn check(&self, address: u64, bytes: u64, align: u32) -> Step {
        match (self.in_bounds(address, bytes), address % u64::from(align)) {
            (true, 0) => Ok(()),
            (true, _) => Err(Stop::trap(TrapCode::UnalignedPointer, address)),
            (false, _) => Err(Stop::trap(TrapCode::MemoryBounds, address)),
        }
    }

    /// The next bytes that the lane has posted.
    pub fn take(&mut self, bytes: u32) -> Step<&'a [u8]> {
        let taken = self.input.split_off(..bytes as usize);
        Ok(taken.ok_or_else(|| anyhow::anyhow!("the device posted too little of a request"))?)
    }

    /// The path whose pointer is this argument. Paths must be taken in order.
    pub fn path(&mut self, argument: usize) -> Step<&'a [u8]> {
        let (address, bytes) = (self.word(argument), self.word(argument + 1));
        // As in wasmtime, even an empty one must lie in memory.
        if u64::from(address) + u64::from(bytes) > self.request.memory_bytes {
            return Err(Stop::trap(TrapCode::MemoryBounds, address.into()));
        }
        if bytes > MAX_PATH_BYTES { Err(Errno::Nametoolong.into()) } else { self.take(bytes) }
    }

    pub fn write(&mut self, address: u32, bytes: impl Into<Vec<u8>>) -> Step {
        let bytes = bytes.into();
        self.check(address.into(), bytes.len() as u64, 1)?;
        self.writes.extend((!bytes.is_empty()).then_some((address, bytes)));
        Ok(())
    }

    pub fn write_record(&mut self, address: u64, record: Record, bytes: &[u8]) -> Step {
        self.check(address, record.fields.last().map_or(0, |&(_, end)| end.into()), record.align)?;
        for &(start, end) in record.fields {
            self.writes.push((address as u32 + start, bytes[start as usize..end as usize].to_vec()));
        }
        Ok(())
    }

    pub fn write_size(&mut self, argument: usize, size: usize) -> Step {
        self.write_record(self.word(argument).into(), SIZE, &(size as u32).to_le_bytes())
    }

    pub fn write_wide(&mut self, argument: usize, value: u64) -> Step {
        self.write_record(self.word(argument).into(), WIDE, &value.to_le_bytes())
    }

    /// Writes the record that the call's last parameter points to, if it has one.
    pub fn write_result(&mut self, bytes: &[u8]) -> Step {
        match self.request.call.placed_params().last() {
            Some((argument, Param::Out(record))) => {
                self.write_record(self.word(argument).into(), record, bytes)
            }
            _ => Ok(()),
        }
    }

    /// The buffers of a read, whose array and count are arguments 1 and 2.
    pub fn read_buffers(&mut self) -> Step<Buffers<'a>> {
        self.buffers(self.request.memory_bytes.min(MAX_READ_BYTES.into()) as u32)
    }

    /// The bytes of a write, whose array and count are arguments 1 and 2.
    pub fn gather(&mut self) -> Step<&'a [u8]> {
        let buffers = self.buffers(self.request.max_gather)?;
        self.take(buffers.bytes)
    }

    /// All the buffers count, so that a call is never short. As in wasmtime, which uses only the
    /// first that is not empty, a fault before the first byte traps; a later one ends the list.
    fn buffers(&mut self, room: u32) -> Step<Buffers<'a>> {
        let (array, count) = (u64::from(self.word(1)), u64::from(self.word(2).min(MAX_IOVECS)));
        if count == 0 {
            return Ok(Buffers::default());
        }
        self.check(array, 8, 4)?;
        let posted = count.min((self.request.memory_bytes - array) / 8);
        let mut buffers = Buffers { iovecs: self.take(8 * posted as u32)?.as_chunks().0, bytes: 0 };
        let mut obstacle = (posted < count).then_some(array + 8 * posted);
        for (address, length) in buffers.iovecs.iter().map(iovec) {
            if !self.in_bounds(address.into(), length.into()) {
                obstacle = Some(address.into());
                break;
            }
            buffers.bytes += length.min(room - buffers.bytes);
        }
        match obstacle.filter(|_| buffers.bytes == 0) {
            Some(address) => Err(Stop::trap(TrapCode::MemoryBounds, address)),
            None => Ok(buffers),
        }
    }

    /// Writes `bytes`, which are no more than the buffers hold, over them.
    pub fn scatter(&mut self, buffers: Buffers, mut bytes: &[u8]) -> Step {
        buffers.iovecs.iter().map(iovec).try_for_each(|(address, length)| {
            self.write(address, bytes.split_off(..bytes.len().min(length as usize)).unwrap_or_default())
        })
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Buffers<'a> {
    iovecs: &'a [[u8; 8]],
    /// How much of them may be used.
    pub bytes: u32,
}

/// Its address and length.
fn iovec(entry: &[u8; 8]) -> (u32, u32) {
    let entry = u64::from_le_bytes(*entry);
    (entry as u32, (entry >> 32) as u32)
}

/// The most bytes that a call can write to the guest, where its caller chooses that. `request` is as in [`Request`].
pub(crate) fn most_reply_bytes(call: Wasi, request: &[u8], memory_bytes: u64) -> u64 {
    let words = request.as_chunks::<8>().0;
    let argument =
        |index: usize| words.get(index).map_or(0, |&word| u64::from(u64::from_le_bytes(word) as u32));
    let offered = match call {
        Wasi::fd_read | Wasi::fd_pread => {
            let iovecs = words.iter().skip(call.param_types().count());
            iovecs.map(|words| u64::from(iovec(words).1)).sum::<u64>().min(MAX_READ_BYTES.into())
        }
        Wasi::random_get => argument(1),
        Wasi::fd_readdir => argument(2),
        _ => 0,
    };
    offered.min(memory_bytes)
}
