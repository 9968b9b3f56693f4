//! The host's side of `replay.cl`: what a lane is given so that its commonest WASI calls need no
//! round trip, and what it has done with that.

use super::mailbox::Words;
use super::task::Task;
use crate::wasi::{Context, Reply, Request};
use crate::{Batch, Job};
use gpuwasm_cl::abi::{Answers, Lane, PAGE_BYTES, StockReply, Strings};
use gpuwasm_cl::hypercall::Wasi;
use std::task::Waker;

/// The log leaves this much of a window for a request.
const REQUEST_ROOM: u64 = 128;
const FIRST_STDIN_BYTES: u64 = 64 << 10;
const MAX_STDIN_BYTES: u64 = 1 << 20;
/// Programs look at their arguments and environment early, so long ones are not sent for ever.
const SHORT_STRINGS: usize = 256;
const EARLY_FUEL: u64 = 1 << 20;

pub(super) struct Answerer {
    /// The replies that are the same for every job. The last holds only for a job with no mounts.
    pub stock: Vec<StockReply>,
}

impl Answerer {
    /// `None` if the host must take every call.
    pub fn new(batch: &Batch) -> Option<Self> {
        if batch.tuning.no_replay || !batch.module.0.exports_memory {
            return None;
        }
        let mut wasi = Context::new(batch, 0, Job::new()).ok()?;
        let of_stream = |fd| {
            let seeks = (0..3).map(move |whence| (Wasi::fd_seek, fd, whence));
            seeks.chain([(Wasi::fd_fdstat_get, fd, 0)])
        };
        let calls = (0..3).flat_map(of_stream).chain([(Wasi::fd_prestat_get, 3, 0)]);
        let stock = calls.map(|(call, fd, third)| stock_reply(&mut wasi, call, fd, third));
        Some(Self { stock: stock.collect::<Option<_>>()? })
    }

    /// Adds a task's answers to a mailbox, in about `allowance` bytes, and says where they are.
    pub fn prepare(&self, words: &mut Words, task: &mut Task, window: u64, allowance: u64) -> u32 {
        let most = if task.fuel() < EARLY_FUEL { allowance as usize } else { SHORT_STRINGS };
        let [args, env] =
            [task.wasi.args(), task.wasi.env()].map(|(count, bytes)| match bytes.len() <= most {
                true => Strings { at: words.append(bytes), count, bytes: bytes.len() as u32 },
                false => Strings::default(),
            });
        let mut answers = Answers { args, env, ..Answers::default() };
        if task.wasi.stdio_is_plain() {
            answers.log_room = window.saturating_sub(REQUEST_ROOM).min(task.wasi.output_room()) as u32;
            answers.stock_count = self.stock.len() as u32 - u32::from(task.wasi.has_preopens());
            let most = task.appetite.stdin.unwrap_or(FIRST_STDIN_BYTES).min(allowance);
            let (stdin, ends) = task.wasi.stdin_ahead(most as usize);
            (answers.stdin_at, answers.stdin_bytes) = (words.append(stdin), stdin.len() as u32);
            answers.stdin_ends = ends.into();
        }
        words.append(&[answers])
    }
}

/// What WASI itself says to a call whose result goes to address 0.
fn stock_reply(wasi: &mut Context, call: Wasi, fd: u32, third: u32) -> Option<StockReply> {
    let args: [u64; 4] = [fd.into(), 0, third.into(), 0];
    let bytes = bytemuck::cast_slice(&args[..call.param_types().count()]);
    let request = Request {
        call,
        bytes,
        memory_bytes: PAGE_BYTES.into(),
        max_gather: 0,
        fuel: 0,
        waker: Waker::noop(),
    };
    let Reply::Errno(errno, writes) = wasi.call(request).ok()? else { return None };
    let mut reply =
        StockReply { call: call.number(), fd, third, error: errno as u32, ..StockReply::default() };
    for (address, byte) in writes.into_iter().flat_map(|(start, bytes)| (start..).zip(bytes)) {
        *reply.result.get_mut(address as usize)? = byte;
        reply.written |= 1 << address;
    }
    Some(reply)
}

/// Takes in what a lane has read and logged, ahead of any request that it has made since.
pub(super) fn settle(task: &mut Task, lane: &Lane, mut log: &[u8]) {
    while let Some((head, rest)) = log.split_first_chunk::<8>() {
        let [fd, bytes]: [u32; 2] = bytemuck::cast(*head);
        task.wasi.log(fd, &rest[..bytes as usize]);
        log = &rest[bytes.next_multiple_of(8) as usize..];
    }
    task.wasi.skip_stdin(lane.stdin_taken as usize);
    let offered = task.appetite.stdin.unwrap_or(FIRST_STDIN_BYTES);
    task.appetite.stdin = Some(match lane.hypercall_num == Wasi::fd_read.number() {
        true => (4 * offered).clamp(FIRST_STDIN_BYTES / 8, MAX_STDIN_BYTES),
        false => (offered / 2).max(2 * u64::from(lane.stdin_taken)).min(MAX_STDIN_BYTES),
    });
}
