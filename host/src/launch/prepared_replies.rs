//! The replies that are the same for every job, which lanes give themselves. See `replay.cl`.

use crate::memory::HostMemory;
use crate::model::Job;
use crate::spec::RunSpec;
use crate::wasi::{Context, Reply, Request};
use gpuwasm_cl::abi::{FixedReply, PAGE_BYTES};
use gpuwasm_cl::hypercall::Wasi;
use std::task::Waker;

/// The last holds only for a job with no mounts.
pub(crate) struct PreparedReplies(pub(super) Vec<FixedReply>);

impl PreparedReplies {
    /// `None` if the host must take every call.
    pub fn new(spec: &RunSpec, memory: &HostMemory) -> Option<Self> {
        // A device checks pointers against the whole heap.
        if spec.tuning.no_replay || !spec.module.exports_memory || spec.program().hidden_pages().is_some() {
            return None;
        }
        let mut wasi = Context::new(&spec.wasi, 0, &mut Job::new()).ok()?;
        let of_stream = |fd| {
            let seeks = (0..3).map(move |whence| (Wasi::fd_seek, fd, whence));
            seeks.chain([(Wasi::fd_fdstat_get, fd, 0)])
        };
        let calls = (0..3).flat_map(of_stream).chain([(Wasi::fd_prestat_get, 3, 0)]);
        calls.map(|call| fixed_reply(&mut wasi, memory, call)).collect::<Option<_>>().map(Self)
    }

    /// How many of them hold for a job.
    pub(super) fn count_for(&self, wasi: &Context) -> u32 {
        self.0.len() as u32 - u32::from(wasi.has_preopens())
    }
}

/// What WASI itself says to a call whose result goes to address 0.
fn fixed_reply(
    wasi: &mut Context,
    host_memory: &HostMemory,
    (call, fd, third): (Wasi, u32, u32),
) -> Option<FixedReply> {
    let args: [u64; 4] = [fd.into(), 0, third.into(), 0];
    let bytes = bytemuck::cast_slice(&args[..call.param_types().count()]);
    let (memory_bytes, waker) = (PAGE_BYTES.into(), Waker::noop());
    let request = Request { call, bytes, memory_bytes, max_gather: 0, fuel: 0, waker, host_memory };
    let Reply::Errno(errno, writes) = wasi.call(request).ok()? else { return None };
    let mut reply =
        FixedReply { call: call.number(), fd, third, error: errno as u32, ..FixedReply::default() };
    for (address, byte) in writes.into_iter().flat_map(|(start, bytes)| (start..).zip(bytes)) {
        *reply.result.get_mut(address as usize)? = byte;
        reply.written |= 1 << address;
    }
    Some(reply)
}
