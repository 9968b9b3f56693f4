//! Instances that stay on the device, for a harness.

use super::{Batch, Module};
use crate::model::{Job, Outcome, Stats, Value};
use crate::schedule::Scheduler;
use crate::service::{Call, Entry, Task, exported_function};
use crate::spec::{Address, MAX_TOGETHER, checked_range};
use anyhow::{Context, Result, bail, ensure};
use gpuwasm_cl::abi::{SLOT_BYTES, SPACE_HEAP, SPACE_STACK};
use gpuwasm_compiler::ValueType;
use smallvec::SmallVec;
use std::fmt;
use std::mem::replace;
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
/// instances.reset();
/// assert_eq!(instances.read_each([(7, 16, 4)])?, [[0; 4]]);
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
    fetched: Vec<Option<Fetched>>,
    /// Whether the host or the device has failed, which may have lost instances.
    broken: bool,
}

/// A space, a range of it, and its bytes.
type Fetched = (u32, Range<u64>, Vec<u8>);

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
        let mut outcomes = instances.finish()?;
        outcomes.sort_unstable_by_key(|outcome| outcome.index);
        if instances.scheduler.shared.entry.leaves_instances_nothing_to_run() {
            let mut saved = Vec::new();
            instances.scheduler.visit_instances(|task| saved.push(task.save_unchanged()));
            saved.into_iter().collect::<Result<()>>()?;
        } else if outcomes.iter().all(Outcome::ok) {
            instances.snapshot()?;
        }
        instances.take_stats();
        Ok((instances, outcomes))
    }

    /// Lines for the user about the start that they shared. See [`crate::Outcomes::on_notice`].
    pub fn notices(&self) -> &[String] {
        &self.scheduler.notices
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
        args: impl FnMut(usize) -> A,
    ) -> Result<Vec<Outcome>> {
        self.call_on(0..self.len(), export, args)
    }

    /// The same for the instances with these indices. The outcomes come in their order.
    pub fn call_on<A: AsRef<[Value]>>(
        &mut self,
        indices: impl IntoIterator<Item = usize>,
        export: &str,
        mut args: impl FnMut(usize) -> A,
    ) -> Result<Vec<Outcome>> {
        let program = self.module.guest.program.clone();
        let function = exported_function(&program, export).with_context(|| self.module.guest.name.clone())?;
        let signature = program.signature(function);
        let mut call = |index| {
            let args = args(index);
            let args = args.as_ref();
            let types = args.iter().map(|value| value.ty());
            ensure!(
                types.eq(signature.params.iter().copied()),
                "{export:?} is {signature}, and was given {args:?}"
            );
            ensure!(args.iter().all(|&value| value.fits(&program)), "{args:?} holds a reference to nothing");
            Ok(Call { function, args: Value::to_slots(args), wants_results: true })
        };
        let (mut calls, mut places): (Vec<_>, Vec<_>) = (0..self.len()).map(|_| (None, 0)).unzip();
        for (place, index) in indices.into_iter().enumerate() {
            self.memory_size(index)?;
            ensure!(calls[index].replace(call(index)?).is_none(), "instance {index} is named twice");
            places[index] = place;
        }
        self.fetched.fill(None);
        self.visit_with_writes(|task| {
            if let Some(call) = calls[task.index as usize].take() {
                task.call_again(&program, call);
            }
        });
        let mut outcomes = self.finish()?;
        outcomes.sort_by_cached_key(|outcome| places[outcome.index as usize]);
        Ok(outcomes)
    }

    /// Makes each instance's present state the one that [`Instances::reset`] goes back to: its memory, tables, globals,
    /// open files and virtual clock. It reads what they have written, so it costs more than a reset.
    pub fn snapshot(&mut self) -> Result<()> {
        self.visit_with_writes(|_| {});
        self.guarded(Scheduler::save_instances)?;
        self.finish().map(drop)
    }

    /// Takes every instance back to the last snapshot, or else to its state after instantiation. That travels
    /// with the next call or read.
    pub fn reset(&mut self) {
        self.reset_where(|_| true);
    }

    /// The same for the instances with these indices.
    pub fn reset_on(&mut self, indices: impl IntoIterator<Item = usize>) -> Result<()> {
        let mut is_chosen = vec![false; self.len()];
        for index in indices {
            self.memory_size(index)?;
            is_chosen[index] = true;
        }
        self.reset_where(|index| is_chosen[index]);
        Ok(())
    }

    fn reset_where(&mut self, is_chosen: impl Fn(usize) -> bool) {
        self.scheduler.visit_instances(|task| {
            let index = task.index as usize;
            if is_chosen(index) {
                task.reset();
                self.staged[index].clear();
                (self.memory_sizes[index], self.fetched[index]) = (task.memory_bytes(), None);
            }
        });
    }

    /// Fills `buffer` from an instance's memory. Reading one range from each instance in turn takes
    /// few round trips, since that range is fetched from the later ones too.
    pub fn read(&mut self, index: usize, address: impl Address, buffer: &mut [u8]) -> Result<()> {
        let range = checked_range(address, buffer.len(), self.memory_size(index)?)?;
        if !range.is_empty() {
            buffer.copy_from_slice(self.read_ahead(index, SPACE_HEAP, range)?);
        }
        Ok(())
    }

    /// Reads many ranges in one round trip. Each is an instance's index, an address and a length.
    pub fn read_each<A: Address>(
        &mut self,
        ranges: impl IntoIterator<Item = (usize, A, usize)>,
    ) -> Result<Vec<Vec<u8>>> {
        let checked = |(index, address, bytes)| {
            let range = checked_range(address, bytes, self.memory_size(index)?);
            Ok((index, range.with_context(|| format!("instance {index}"))?))
        };
        let ranges = ranges.into_iter().map(checked).collect::<Result<Vec<_>>>()?;
        self.fetch(SPACE_HEAP, &ranges)
    }

    /// The value of the global that an instance exports as `name`. Asking each instance in turn takes one round trip.
    pub fn global(&mut self, index: usize, name: &str) -> Result<Value> {
        let (slot, ty) = self.module.exported_global(name)?;
        self.global_in_slot(index, slot, ty)
    }

    pub(crate) fn global_in_slot(&mut self, index: usize, slot: u32, ty: ValueType) -> Result<Value> {
        self.memory_size(index)?;
        let [start, end] = [slot, slot + ty.slots().len() as u32].map(|slot| u64::from(slot * SLOT_BYTES));
        Ok(Value::from_slots(&[ty], self.read_ahead(index, SPACE_STACK, start..end)?)[0])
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

    /// A range of a space. Unless it is at hand, it is fetched from the later instances that have it too.
    fn read_ahead(&mut self, index: usize, space: u32, range: Range<u64>) -> Result<&[u8]> {
        let holds = |(held_space, held, _): &Fetched| {
            *held_space == space && held.start <= range.start && range.end <= held.end
        };
        let length = range.end - range.start;
        if !self.fetched[index].as_ref().is_some_and(holds) {
            let has_it = |&other: &usize| space != SPACE_HEAP || range.end <= self.memory_sizes[other];
            let neighbours = (index..self.len()).take((MAX_FETCHED_BYTES / length).max(1) as usize);
            let ranges: Vec<_> = neighbours.filter(has_it).map(|other| (other, range.clone())).collect();
            self.fetched.fill(None);
            for (content, (other, range)) in self.fetch(space, &ranges)?.into_iter().zip(ranges) {
                self.fetched[other] = Some((space, range, content));
            }
        }
        let (_, held, content) = self.fetched[index].as_ref().context("the range was not read")?;
        Ok(&content[(range.start - held.start) as usize..][..length as usize])
    }

    /// Reads each range of a space from the instance that it goes with.
    fn fetch(&mut self, space: u32, ranges: &[(usize, Range<u64>)]) -> Result<Vec<Vec<u8>>> {
        let mut places = vec![SmallVec::<[usize; 1]>::new(); self.len()];
        for (place, (index, _)) in ranges.iter().enumerate().filter(|(_, (_, range))| !range.is_empty()) {
            places[*index].push(place);
        }
        self.visit_with_writes(|task| {
            for (_, range) in places[task.index as usize].iter().map(|&place| &ranges[place]) {
                task.read(space, range.start, range.end - range.start);
            }
        });
        self.guarded(Scheduler::run_instances)?;
        self.scheduler.ended = Default::default();
        let mut contents = vec![Vec::new(); ranges.len()];
        self.scheduler.visit_instances(|task| {
            let Some((&first, later)) = places[task.index as usize].split_first() else { return };
            let mut read = task.take_read();
            for &place in later.iter().rev() {
                let (_, Range { start, end }) = ranges[place];
                contents[place] = read.split_off(read.len() - (end - start) as usize);
            }
            contents[first] = read;
        });
        Ok(contents)
    }

    /// Shows each instance to `visit`, once it has been given its staged writes.
    fn visit_with_writes(&mut self, mut visit: impl FnMut(&mut Task)) {
        self.scheduler.visit_instances(|task| {
            self.staged[task.index as usize]
                .drain(..)
                .for_each(|(address, bytes)| task.write(address, bytes));
            visit(task);
        });
    }

    /// A failure of `work` may have lost instances, so nothing can follow one.
    fn guarded(&mut self, work: fn(&mut Scheduler) -> Result<()>) -> Result<()> {
        ensure!(!replace(&mut self.broken, true), "the instances were lost in an earlier failure");
        work(&mut self.scheduler)?;
        self.broken = false;
        Ok(())
    }

    fn finish(&mut self) -> Result<Vec<Outcome>> {
        self.guarded(Scheduler::run_instances)?;
        self.scheduler.visit_instances(|task| self.memory_sizes[task.index as usize] = task.memory_bytes());
        Ok(self.scheduler.take_outcomes())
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
