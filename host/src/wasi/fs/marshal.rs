//! Stands a small scratch memory in for a guest's, since `wasi-common` needs one slice.
//!
//! Each region that a call uses gets a place in it, and its pointer is rewritten. What the call
//! wrote is checked against the guest's memory afterwards, which is when wasmtime checks it.

use crate::wasi::guest::{Buffers, Guest, MAX_READ_BYTES, Step, Stop};
use anyhow::{Result, anyhow};
use gpuwasm_cl::hypercall::{Param, Wasi};
use std::task::{Poll, Waker};
use wasi_common::WasiCtx;
use wasi_common::snapshots::preview_1::types::Errno;
use wasi_common::snapshots::preview_1::wasi_snapshot_preview1 as abi;
use wiggle::GuestMemory;

const MAX_ARGS: usize = 9;

/// Where the bytes that a call gives belong in the guest's memory.
enum Destination<'a> {
    Address(u32),
    Buffers(Buffers<'a>),
}

pub(super) struct Scratch<'a> {
    call: Wasi,
    pub args: [u64; MAX_ARGS],
    /// Words, since `wasi-common` checks alignment on host addresses. The call's result is at 0.
    memory: Vec<u64>,
    /// With their place here. Their count is the call's result.
    output: Option<(usize, Destination<'a>)>,
}

impl<'a> Scratch<'a> {
    /// Arguments that are left out are 0, which is where the result goes.
    pub fn new(call: Wasi, given: impl Iterator<Item = u64>) -> Self {
        let mut args = [0; MAX_ARGS];
        args.iter_mut().zip(given).for_each(|(arg, value)| *arg = value);
        Self { call, args, memory: vec![0; 8], output: None }
    }

    /// The guest's call, with `keys` for its descriptors.
    pub fn for_guest(guest: &mut Guest<'a>, keys: [u32; 2]) -> Step<Self> {
        let mut scratch = Self::new(guest.request.call, guest.args());
        let mut keys = keys.into_iter();
        for (at, param) in scratch.call.placed_params() {
            let rewritten: &[usize] = match param {
                Param::Fd => &[keys.next().unwrap_or_default() as usize],
                Param::Out(_) => &[0],
                Param::Path => &[scratch.copy(guest.path(at)?)],
                Param::OutBytes => {
                    // One more than the guest's memory holds is enough to find that it does not fit.
                    let most = (guest.request.memory_bytes + 1).min(MAX_READ_BYTES.into()) as u32;
                    let bytes = guest.word(at + 1).min(most) as usize;
                    &[scratch.room(bytes, Destination::Address(guest.word(at))), bytes]
                }
                Param::Iovecs => {
                    let buffers = guest.read_buffers()?;
                    let data = scratch.room(buffers.bytes as usize, Destination::Buffers(buffers));
                    &scratch.iovec(data, buffers.bytes as usize)
                }
                Param::Ciovecs => {
                    let bytes = guest.gather()?;
                    let data = scratch.copy(bytes);
                    &scratch.iovec(data, bytes.len())
                }
                _ => &[],
            };
            scratch.args[at..].iter_mut().zip(rewritten).for_each(|(arg, &value)| *arg = value as u64);
        }
        Ok(scratch)
    }

    fn bytes(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.memory)
    }

    /// Leaves a word to spare, so that one iovec can follow without a copy.
    fn allocate(&mut self, bytes: usize) -> usize {
        let start = self.memory.len();
        self.memory.reserve(bytes.div_ceil(8) + 1);
        self.memory.resize(start + bytes.div_ceil(8), 0);
        8 * start
    }

    fn copy(&mut self, bytes: &[u8]) -> usize {
        let at = self.allocate(bytes.len());
        self.bytes()[at..at + bytes.len()].copy_from_slice(bytes);
        at
    }

    fn room(&mut self, bytes: usize, destination: Destination<'a>) -> usize {
        let at = self.allocate(bytes);
        self.output = Some((at, destination));
        at
    }

    /// One buffer stands for all of the guest's, of which `wasi-common` would fill only the first.
    fn iovec(&mut self, data: usize, bytes: usize) -> [usize; 2] {
        self.memory.push(data as u64 | (bytes as u64) << 32);
        [8 * (self.memory.len() - 1), 1]
    }

    pub fn call(&mut self, wasi: &mut WasiCtx) -> Step {
        let memory = bytemuck::cast_slice_mut(&mut self.memory);
        match dispatch(wasi, self.call, &self.args, &mut GuestMemory::Unshared(memory)) {
            Ok(0) => Ok(()),
            // As an errno it would make this job's result depend on its neighbours.
            Ok(errno) if errno == Errno::Mfile as i32 || errno == Errno::Nfile as i32 => {
                Err(anyhow!("the host has too many open files; raise its limit (ulimit -n)").into())
            }
            Ok(errno) => Err(Stop::Errno(errno)),
            // A system error that `wasi-common` has no errno for, such as a rename between devices.
            Err(error) if error.is::<std::io::Error>() => Err(Errno::Io.into()),
            Err(error) => Err(error.into()),
        }
    }

    pub fn result(&mut self) -> &mut [u64; 8] {
        &mut self.memory.as_chunks_mut().0[0]
    }

    /// The bytes that the call gave.
    pub fn filled(&mut self) -> &mut [u8] {
        let (at, count) = self.output.as_ref().map_or((0, 0), |(at, _)| (*at, self.memory[0] as usize));
        &mut self.bytes()[at..at + count]
    }

    /// Writes what the call gave to the guest's memory.
    pub fn deliver(mut self, guest: &mut Guest) -> Step {
        match self.output {
            Some((_, Destination::Address(address))) => guest.write(address, self.filled())?,
            Some((_, Destination::Buffers(buffers))) => guest.scatter(buffers, self.filled())?,
            None => {}
        }
        guest.write_result(self.bytes())
    }
}

fn dispatch(wasi: &mut WasiCtx, call: Wasi, args: &[u64], memory: &mut GuestMemory) -> Result<i32> {
    macro_rules! forward {
        ($($name:ident($($arg:literal),*);)*) => {
            match call {
                $(Wasi::$name => finish(abi::$name(wasi, memory $(, args[$arg] as _)*)),)*
                _ => Err(anyhow!("{} is not a call on a file or folder", call.name())),
            }
        };
    }
    forward! {
        fd_advise(0, 1, 2, 3);
        fd_allocate(0, 1, 2);
        fd_close(0);
        fd_datasync(0);
        fd_fdstat_get(0, 1);
        fd_fdstat_set_flags(0, 1);
        fd_filestat_get(0, 1);
        fd_filestat_set_size(0, 1);
        fd_filestat_set_times(0, 1, 2, 3);
        fd_pread(0, 1, 2, 3, 4);
        fd_pwrite(0, 1, 2, 3, 4);
        fd_read(0, 1, 2, 3);
        fd_readdir(0, 1, 2, 3, 4);
        fd_seek(0, 1, 2, 3);
        fd_sync(0);
        fd_tell(0, 1);
        fd_write(0, 1, 2, 3);
        path_create_directory(0, 1, 2);
        path_filestat_get(0, 1, 2, 3, 4);
        path_filestat_set_times(0, 1, 2, 3, 4, 5, 6);
        path_link(0, 1, 2, 3, 4, 5, 6);
        path_open(0, 1, 2, 3, 4, 5, 6, 7, 8);
        path_readlink(0, 1, 2, 3, 4, 5);
        path_remove_directory(0, 1, 2);
        path_rename(0, 1, 2, 3, 4, 5);
        path_symlink(0, 1, 2, 3, 4);
        path_unlink_file(0, 1, 2);
    }
}

/// The calls are `async`, but none of them ever waits to be woken.
fn finish(call: impl Future<Output = Result<i32>>) -> Result<i32> {
    match std::pin::pin!(call).poll(&mut std::task::Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => Err(anyhow!("a WASI call did not finish")),
    }
}
