//! WASI preview 1. `wasi-common` decides what each call does, and no other module knows of it.

mod input;
mod marshal;
mod options;
mod stdio;

pub use input::SharedInput;
pub(crate) use options::Options;
pub(crate) use stdio::Stdio;

use crate::{Batch, Job, Outcome};
use anyhow::{Result, ensure};
use gpuwasm_cl::TrapCode;
use gpuwasm_cl::hypercall::Wasi;
use marshal::Scratch;
use std::future::Future;
use std::task::{Poll, Waker};
use stdio::Capture;
use wasi_common::snapshots::preview_1::types::Errno;
use wasi_common::snapshots::preview_1::wasi_snapshot_preview1 as abi;
use wasi_common::{Table, WasiCtx, sync};
use wiggle::{GuestError, GuestMemory};

/// A call that a lane has posted.
#[allow(dead_code)]
pub(crate) struct Request<'a> {
    pub call: Wasi,
    /// Its arguments, and the memory that it reads.
    pub bytes: &'a [u8],
    pub memory_bytes: u64,
    /// The most that it may gather from iovecs.
    pub max_gather: u32,
    /// What the job has used so far.
    pub fuel: u64,
    /// Has a parked call tried again.
    pub waker: &'a Waker,
}

/// What a call comes to.
pub(crate) enum Reply {
    /// It returns, once these bytes have been written at these addresses.
    Errno(i32, Vec<(u32, Vec<u8>)>),
    Exit(i32),
    /// With the bad pointer.
    Trap(TrapCode, u64),
    OutputLimit,
    /// The same request comes again after `until` or a wake, or sooner. A wait that `sleeps` counts
    /// towards the job's time.
    #[allow(dead_code)]
    Parked {
        until: Option<std::time::Instant>,
        sleeps: bool,
    },
}

/// One job's arguments, environment and descriptors.
pub(crate) struct Context {
    wasi: WasiCtx,
    capture: Option<Capture>,
}

impl Context {
    pub fn new(batch: &Batch, _index: u64, job: Job) -> Result<Self> {
        let random = cap_rand::rngs::OsRng::default(cap_std::ambient_authority());
        let mut wasi = WasiCtx::new(Box::new(random), sync::clocks_ctx(), sync::sched_ctx(), Table::new());
        for arg in [&batch.module.0.name].into_iter().chain(&job.args) {
            ensure!(!arg.contains('\0'), "the argument {arg:?} holds a NUL");
            wasi.push_arg(arg)?;
        }
        let env: Vec<_> = batch.env.iter().chain(&job.env).collect();
        for (position, (name, value)) in env.iter().enumerate() {
            ensure!(
                !name.contains(['\0', '=']) && !value.contains('\0'),
                "{name:?}={value:?} cannot be an environment variable"
            );
            if env[position + 1..].iter().all(|(later, _)| later != name) {
                wasi.push_env(name, value)?;
            }
        }
        let capture = job.stdio.connect(&wasi, batch.max_output)?;
        Ok(Self { wasi, capture })
    }

    pub fn call(&mut self, request: Request) -> Result<Reply> {
        let Request { call, bytes: request, memory_bytes, max_gather, .. } = request;
        let mut scratch = Scratch::new(call, request, memory_bytes, max_gather, &self.wasi);
        if call == Wasi::proc_exit {
            // `wasi-common` would lose a code of 126 or more.
            return Ok(Reply::Exit(scratch.args[0] as i32));
        }
        let (args, memory) = scratch.parts();
        let result = dispatch(&mut self.wasi, call, args, &mut GuestMemory::Unshared(memory));
        if self.capture.as_ref().is_some_and(Capture::overflowed) {
            return Ok(Reply::OutputLimit);
        }
        match (result, scratch.fault) {
            (Ok(0), _) => {
                if call == Wasi::fd_fdstat_get {
                    pass_rights_on(&mut scratch);
                }
                Ok(Reply::Errno(0, scratch.results()))
            }
            (Ok(errno), _) => Ok(Reply::Errno(errno, Vec::new())),
            (Err(_), Some((code, address))) => Ok(Reply::Trap(code, address)),
            (Err(error), None) if error.is::<GuestError>() => Ok(Reply::Trap(TrapCode::InvalidArgument, 0)),
            (Err(error), None) => Err(error),
        }
    }

    /// Moves what was captured into `outcome`.
    pub fn take_output(&self, outcome: &mut Outcome) {
        if let Some(capture) = &self.capture {
            capture.take(outcome);
        }
    }
}

/// wasmtime reports a stream's own rights as those that it passes on, and `wasi-common` none.
fn pass_rights_on(scratch: &mut Scratch) {
    let (args, memory) = scratch.parts();
    memory[args[1] as usize..].copy_within(8..16, 16);
}

fn dispatch(wasi: &mut WasiCtx, call: Wasi, args: &[u64], memory: &mut GuestMemory) -> Result<i32> {
    macro_rules! forward {
        ($($name:ident($($arg:literal),*);)*) => {
            match call {
                $(Wasi::$name => finish(abi::$name(wasi, memory $(, args[$arg] as _)*)),)*
                _ => Ok(Errno::Nosys as i32),
            }
        };
    }
    forward! {
        args_get(0, 1);
        args_sizes_get(0, 1);
        environ_get(0, 1);
        environ_sizes_get(0, 1);
        clock_res_get(0, 1);
        clock_time_get(0, 1, 2);
        fd_close(0);
        fd_fdstat_get(0, 1);
        fd_filestat_get(0, 1);
        fd_prestat_get(0, 1);
        fd_read(0, 1, 2, 3);
        fd_seek(0, 1, 2, 3);
        fd_tell(0, 1);
        fd_write(0, 1, 2, 3);
        random_get(0, 1);
        sched_yield();
    }
}

/// The calls are `async`, but none of them ever waits to be woken.
fn finish(call: impl Future<Output = Result<i32>>) -> Result<i32> {
    match std::pin::pin!(call).poll(&mut std::task::Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => anyhow::bail!("a WASI call did not finish"),
    }
}
