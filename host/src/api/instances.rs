//! Instances that stay on the device, for a harness.

use super::{Batch, Module};
use crate::model::{Job, Outcome, Stats, Value};
use crate::schedule::Scheduler;
use crate::service::{Call, Entry, exported_function};
use crate::spec::{Address, MAX_TOGETHER, checked_range};
use anyhow::{Context, Result, bail, ensure};
use gpuwasm_cl::abi::SPACE_HEAP;
use std::fmt;
use std::ops::Range;
use std::task::{Poll, Waker};

/// A read fetches the same range from its neighbours too, up to this much in all.
const MAX_FETCHED_BYTES: u64 = 64 << 20;

/// Warm instances of one module, from [`Batch::instantiate`]. Each call sees what the last left.
///
/// ```
/// # fn main() -> gpuwasm::Result<()> {
/// use gpuwasm::{Engine, Module, Value};
/// let source = r#"(module (memory 1) (func (export "double") (param $at i32)
///   (i32.store (local.get $at) (i32.shl (i32.load (local.get $at)) (i32.const 1)))))"#;
/// let mut instances = Module::from_bytes(&Engine::auto()?, source)?.batch().instantiate(100)?;
/// instances.write(7, 16, &21_u32.to_le_bytes())?;
/// instances.call("double", |_| [Value::I32(16)])?;
/// let mut result = [0; 4];
/// instances.read(7, 16, &mut result)?;
/// assert_eq!(u32::from_le_bytes(result), 42);
/// # Ok(())
/// # }
/// ```
pub struct Instances {
    scheduler: Scheduler,
    module: Module,
    memory_sizes: Vec<u64>,
    /// By instance, the writes that have not left yet.
    staged: Vec<Vec<(u64, Vec<u8>)>>,
    /// By instance, the last range that was read, while that is still what it holds.
    fetched: Vec<Option<(Range<u64>, Vec<u8>)>>,
    /// Whether the host or the device has failed, which may have lost instances.
    broken: bool,
}

impl Instances {
    pub(crate) fn checked(batch: Batch, count: usize) -> Result<Self> {
        batch.spec.wasi.check()?;
        let name = batch.module.guest.name.clone();
        let (instances, outcomes) = Self::new(batch, count).context(name.clone())?;
        match outcomes.iter().find(|outcome| !outcome.ok()) {
            Some(Outcome { index, trap: Some(trap), .. }) => {
                bail!("{name}: instance {index} trapped: {}", trap.kind)
            }
            Some(Outcome { index, message: Some(why), .. }) => {
                bail!("{name}: instance {index} failed: {why}")
            }
            Some(Outcome { index, status, .. }) => bail!("{name}: instance {index} ended with {status}"),
            None => Ok(instances),
        }
    }

    /// Also gives the outcome of making each.
    pub(crate) fn new(mut batch: Batch, count: usize) -> Result<(Self, Vec<Outcome>)> {
        batch.spec.make_warm();
        batch.check_instantiation()?;
        ensure!(count as u64 <= MAX_TOGETHER, "{count} instances exceed the limit of {MAX_TOGETHER}");
        let (entry, module) = (Entry::new(&batch.spec)?, batch.module.clone());
        let (mut scheduler, mut jobs) =
            (batch.into_scheduler(entry, Some(count)), (0..count).map(|_| Job::new()));
        while scheduler.advance(&mut |_: &Waker| Poll::Ready(jobs.next()), &mut || Ok(()))? {}
        let (memory_sizes, staged, fetched) = (vec![0; count], vec![Vec::new(); count], vec![None; count]);
        let mut instances = Self { scheduler, module, memory_sizes, staged, fetched, broken: false };
        let outcomes = instances.finish()?;
        instances.take_stats();
        Ok((instances, outcomes))
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.memory_sizes.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes in an instance's memory.
    pub fn memory_size(&self, index: usize) -> Result<u64> {
        self.memory_sizes
            .get(index)
            .copied()
            .with_context(|| format!("there is no instance {index} among {}", self.len()))
    }

    /// Writes to an instance's memory. All writes travel together, with the next call or read.
    pub fn write(&mut self, index: usize, address: impl Address, bytes: &[u8]) -> Result<()> {
        let range = checked_range(address, bytes.len(), self.memory_size(index)?)?;
        self.staged[index].push((range.start, bytes.to_vec()));
        self.fetched[index] = None;
        Ok(())
    }

    /// Calls an export on every instance, with the arguments that `args` gives for its index, and
    /// gives an outcome for each, in order. An instance that traps can still be called again.
    pub fn call<A: AsRef<[Value]>>(
        &mut self,
        export: &str,
        mut args: impl FnMut(usize) -> A,
    ) -> Result<Vec<Outcome>> {
        let program = self.module.guest.program.clone();
        let function = exported_function(&program, export).with_context(|| self.module.guest.name.clone())?;
        let signature = program.signature(function);
        let call = |index| {
            let args = args(index);
            let args = args.as_ref();
            let types = args.iter().map(|value| value.ty());
            ensure!(
                types.eq(signature.params.iter().copied()),
                "{export:?} is {signature}, and was given {args:?}"
            );
            ensure!(args.iter().all(|&value| value.fits(&program)), "{args:?} holds a reference to nothing");
            Ok(Some(Call { function, args: Value::to_slots(args), wants_results: true }))
        };
        let mut calls = (0..self.len()).map(call).collect::<Result<Vec<_>>>()?;
        self.fetched.fill(None);
        self.send_writes();
        self.scheduler.visit_instances(|task| {
            if let Some(call) = calls[task.index as usize].take() {
                task.call_again(&program, call);
            }
        });
        self.finish()
    }

    /// Fills `buffer` from an instance's memory. Reading one range from each instance in turn takes
    /// few round trips, since that range is fetched from the later ones too.
    pub fn read(&mut self, index: usize, address: impl Address, buffer: &mut [u8]) -> Result<()> {
        let range = checked_range(address, buffer.len(), self.memory_size(index)?)?;
        let holds = |(held, _): &&(Range<u64>, _)| held.start <= range.start && range.end <= held.end;
        if range.is_empty() {
            return Ok(());
        }
        if self.fetched[index].as_ref().filter(holds).is_none() {
            let neighbours = (MAX_FETCHED_BYTES / buffer.len() as u64).max(1) as usize;
            self.fetch(SPACE_HEAP, range.clone(), index..index + neighbours)?;
        }
        let fetched = self.fetched[index].as_ref().filter(holds);
        let (held, content) = fetched.with_context(|| format!("instance {index} was lost"))?;
        buffer.copy_from_slice(&content[(range.start - held.start) as usize..][..buffer.len()]);
        Ok(())
    }

    /// Waits until the code that calls have shown to be hot is compiled, so that later calls are
    /// timed without the compiler. Before any call, it compiles all of a small module.
    pub fn settle(&mut self) -> Result<()> {
        self.module
            .kernels
            .iter()
            .flat_map(|kernels| kernels.all())
            .try_for_each(|kernels| kernels.lock().settle())?;
        self.scheduler.forget_builds();
        Ok(())
    }

    /// The statistics of the calls and reads since this was last called. Making the instances,
    /// [`Instances::settle`] and the time between calls are left out.
    pub fn take_stats(&mut self) -> Stats {
        self.scheduler.take_stats()
    }

    /// Reads a range of a space from those of these instances that have it.
    pub(crate) fn fetch(&mut self, space: u32, range: Range<u64>, indices: Range<usize>) -> Result<()> {
        let wanted = |index: u64, heap_bytes| {
            indices.contains(&(index as usize)) && (space != SPACE_HEAP || range.end <= heap_bytes)
        };
        self.send_writes();
        self.fetched.fill(None);
        self.scheduler.visit_instances(|task| {
            if wanted(task.index, task.heap_bytes()) {
                task.read(space, range.start, range.end - range.start);
            }
        });
        self.finish()?;
        self.scheduler.visit_instances(|task| {
            self.fetched[task.index as usize] =
                wanted(task.index, task.heap_bytes()).then(|| (range.clone(), task.take_read()))
        });
        Ok(())
    }

    /// What [`Instances::fetch`] read.
    #[cfg(feature = "unstable")]
    pub(crate) fn take_fetched(&mut self) -> impl Iterator<Item = Vec<u8>> {
        self.fetched.iter_mut().filter_map(|fetched| Some(fetched.take()?.1))
    }

    fn send_writes(&mut self) {
        self.scheduler.visit_instances(|task| {
            self.staged[task.index as usize].drain(..).for_each(|(address, bytes)| task.write(address, bytes))
        });
    }

    fn finish(&mut self) -> Result<Vec<Outcome>> {
        ensure!(!std::mem::replace(&mut self.broken, true), "the instances were lost in an earlier failure");
        while self.scheduler.advance(&mut |_: &Waker| Poll::Ready(None), &mut || Ok(()))? {}
        self.broken = false;
        self.scheduler.visit_instances(|task| self.memory_sizes[task.index as usize] = task.heap_bytes());
        let ended = std::mem::take(&mut self.scheduler.ended);
        let loaded =
            ended.with_attachments.into_iter().map(|(outcome, attachments)| attachments.complete(outcome));
        let mut outcomes: Vec<_> = ended.outcomes.into_iter().flatten().chain(loaded).collect();
        outcomes.sort_unstable_by_key(|outcome| outcome.index);
        Ok(outcomes)
    }
}

impl fmt::Debug for Instances {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Instances")
            .field("module", &self.module)
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
