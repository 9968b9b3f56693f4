//! Samples stacks at the ends of slices.
//!
//! Slices are cut short at random, after an exponentially distributed amount of work. That has no
//! memory, so each unit of a warp's work is equally likely to be sampled, however often hypercalls,
//! ends of jobs and ordinary slices come between. The mean grows with the work that has been done,
//! and is each sample's weight, so a long run takes few more samples than a short one.
//!
//! A sample is of the lane that its warp would run next. Its stack is read at the start of its next
//! launch, in which it runs as usual, so that sampling does not part it from its warp.

use super::group::Group;
use super::task::Task;
use super::unwind::{Cursor, MAX_FRAMES, Window};
use crate::{Batch, HotFunction, Hypercalls, Profile};
use gpuwasm_cl::abi::{FLAG_FAVOURED, FLAG_RUN, HYPERCALL_NONE};
use gpuwasm_cl::hypercall::Wasi;
use gpuwasm_compiler::Program;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

const MIN_MEAN_WORK: f64 = 4000.0;
/// The mean is the work so far over this. It leaves an error of about 1% in a share.
const SAMPLES_PER_EFOLD: f64 = 1000.0;
/// Looking a place up is slow.
const MAX_DIVERGENT_PLACES: usize = 20;

/// How the slices of one launch are cut short.
#[derive(Clone, Copy)]
pub(super) struct Sampling {
    mean: f64,
}

/// A slice that ends in a sample.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub slice: u32,
    /// What the slice would have been.
    whole: u32,
    weight: f64,
}

impl Cut {
    /// Whether a lane that has had no turn in it has waited for a launch. If each short slice counted,
    /// lanes would be favoured far sooner, and part from their warps more than with no profile.
    pub fn counts_as_wait(self) -> bool {
        fastrand::u32(..self.whole) < self.slice
    }
}

impl Sampling {
    pub fn cut(self, slice: u32) -> Option<Cut> {
        let work = -self.mean * (1.0 - fastrand::f64()).ln();
        (work < slice.into()).then_some(Cut { slice: work as u32 + 1, whole: slice, weight: self.mean })
    }
}

/// A sample whose stack is still to come.
pub(super) struct Sample {
    frame: Cursor,
    /// The function that had just returned to it.
    returned: Option<u32>,
    work: f64,
    /// `None` until the read is ordered.
    window: Option<Window>,
}

#[derive(Default)]
pub(super) struct Profiler {
    /// Of all warps.
    work: f64,
    samples: u64,
    /// By the functions, innermost first, and whether more lay beyond: the work, and the compiled part.
    stacks: BTreeMap<(Vec<u32>, bool), [f64; 2]>,
    /// By `pc`, the work that waiting lanes could have done; and what all lanes could have.
    lost: BTreeMap<u32, f64>,
    possible: f64,
    has_warps: bool,
    has_unmeasured_divergence: bool,
    /// By name.
    hypercalls: BTreeMap<String, Hypercalls>,
}

impl Profiler {
    pub fn sampling(&self) -> Sampling {
        Sampling { mean: MIN_MEAN_WORK.max(self.work / SAMPLES_PER_EFOLD) }
    }

    /// Takes in a launch, before its jobs are serviced.
    pub fn observe(&mut self, program: &Program, group: &mut Group) {
        let (warp, compiled) = (group.shape().target.warp as usize, group.home.compiled_set());
        self.has_warps |= warp > 1;
        self.has_unmeasured_divergence |= group.shape().target.hides_divergence() && !compiled.is_empty();
        for lanes in group.tasks.chunks_mut(warp) {
            let mut tasks: Vec<_> =
                lanes.iter_mut().filter_map(Option::as_deref_mut).filter(|task| task.is_due).collect();
            tasks.iter_mut().for_each(|task| self.finish_sample(program, &compiled, task));
            tasks.retain(|task| task.lane.flags & FLAG_RUN != 0);
            self.sample_warp(program, &compiled, tasks);
        }
    }

    fn sample_warp(&mut self, program: &Program, compiled: &BTreeSet<u32>, tasks: Vec<&mut Task>) {
        let Some((used, cut)) = tasks.first().map(|task| (task.lane.slice, task.cut)) else { return };
        self.work += f64::from(used);
        let Some(cut) = cut.filter(|cut| used >= cut.slice) else { return };
        let possible = cut.weight * tasks.len() as f64;
        let work = cut.weight * tasks.iter().map(|task| f64::from(task.lane.work.min(used))).sum::<f64>()
            / f64::from(used);
        // The dispatcher's order. If every lane has stopped, one of them stands for the last stretch.
        let rank = |task: &&mut Task| {
            (
                task.lane.hypercall_num == HYPERCALL_NONE,
                task.lane.flags & FLAG_FAVOURED,
                task.lane.sp,
                Reverse(task.lane.pc),
            )
        };
        let Some(task) = tasks.into_iter().max_by_key(rank) else { return };
        let Some(frame) = Cursor::innermost(program, task) else { return };
        self.possible += possible;
        *self.lost.entry(frame.pc).or_default() += possible - work;
        let goes_on = task.lane.hypercall_num == HYPERCALL_NONE;
        let returned = program.returned_from(task.lane.reason, frame.pc).filter(|_| goes_on);
        let sample = Sample { frame, returned, work, window: None };
        match frame.is_outermost(program) {
            true => self.record(program, compiled, sample),
            false => task.sample = Some(Box::new(sample)),
        }
    }

    /// Orders the reads of the samples that [`Profiler::observe`] took, after the jobs' service.
    pub fn order_reads(&self, program: &Program, group: &mut Group) {
        for task in group.tasks.iter_mut().flatten() {
            // What else is on its way from a lane would come ahead of the stack.
            let Some(mut sample) = task.sample.take_if(|sample| sample.window.is_none()) else { continue };
            if task.is_calling() && task.inbound.is_empty() {
                sample.window =
                    Some(Window::order(program, task, sample.frame, sample.frame.link_end(program)));
                task.sample = Some(sample);
            }
        }
    }

    fn finish_sample(&mut self, program: &Program, compiled: &BTreeSet<u32>, task: &mut Task) {
        let has_come = task.orders.is_empty() && task.is_calling();
        let Some(mut sample) = task.sample.take_if(|_| has_come) else { return };
        sample.window.iter_mut().for_each(|window| window.fill(task.inbound.drain(..window.size())));
        self.record(program, compiled, *sample);
    }

    fn record(&mut self, program: &Program, compiled: &BTreeSet<u32>, sample: Sample) {
        let caller = |frame: &Cursor| sample.window.as_ref()?.caller(program, *frame);
        let frames: Vec<_> = std::iter::successors(Some(sample.frame), caller).take(MAX_FRAMES).collect();
        // Lanes stop just after a call or a return, when the work was that of the other function.
        let unstarted = usize::from(sample.frame.is_new(program) && frames.len() > 1);
        let functions =
            sample.returned.into_iter().chain(frames[unstarted..].iter().map(|frame| frame.function));
        let functions: Vec<_> = functions.collect();
        let (is_compiled, is_cut) =
            (compiled.contains(&functions[0]), !frames[frames.len() - 1].is_outermost(program));
        let [work, compiled] = self.stacks.entry((functions, is_cut)).or_default();
        *work += sample.work;
        *compiled += if is_compiled { sample.work } else { 0.0 };
        self.samples += 1;
    }

    /// Adds the calls that the host has serviced, and by WASI call those that the device answered.
    pub fn count_hypercalls(&mut self, on_host: &BTreeMap<String, u64>, on_device: &[u32]) {
        for (name, count) in on_host {
            self.hypercalls.entry(name.clone()).or_default().on_host += count;
        }
        for (call, &count) in Wasi::ALL.iter().zip(on_device).filter(|&(_, &count)| count > 0) {
            self.hypercalls.entry(call.name().into()).or_default().on_device += u64::from(count);
        }
    }

    pub fn profile(&self, batch: &Batch) -> Profile {
        let name = |function: &u32| batch.symbols().name(*function).to_string();
        let (mut functions, mut stacks) = (BTreeMap::<u32, HotFunction>::new(), Vec::new());
        let all: f64 = self.stacks.values().map(|[work, _]| work).sum::<f64>().max(1.0);
        for ((stack, is_cut), [work, compiled]) in &self.stacks {
            for &function in BTreeSet::from_iter(stack) {
                functions.entry(function).or_default().total += work / all;
            }
            let innermost = functions.entry(stack[0]).or_default();
            (innermost.own, innermost.compiled) =
                (innermost.own + work / all, innermost.compiled + compiled / all);
            let names = is_cut.then(|| "...".into()).into_iter().chain(stack.iter().rev().map(name));
            stacks.push((names.collect(), *work as u64));
        }
        let finish = |(function, hot): (u32, HotFunction)| HotFunction {
            name: name(&function),
            compiled: hot.compiled / hot.own.max(f64::MIN_POSITIVE),
            ..hot
        };
        let mut functions: Vec<_> = functions.into_iter().map(finish).collect();
        functions.sort_by(|a, b| b.own.total_cmp(&a.own).then(b.total.total_cmp(&a.total)));
        stacks.sort_by_key(|&(_, work)| Reverse(work));
        let named = |(name, calls): (&String, &Hypercalls)| Hypercalls { name: name.clone(), ..*calls };
        let mut hypercalls: Vec<_> = self.hypercalls.iter().map(named).collect();
        hypercalls.sort_by_key(|calls| Reverse(calls.on_host + calls.on_device));
        let divergence = self.has_warps.then(|| self.divergence(batch));
        let Self { samples, has_unmeasured_divergence, .. } = *self;
        Profile { samples, functions, stacks, divergence, has_unmeasured_divergence, hypercalls }
    }

    /// A function's losses go together, and are shown at its worst place.
    fn divergence(&self, batch: &Batch) -> Vec<(crate::Frame, f64)> {
        let lost: Vec<_> = self.lost.iter().filter(|&(_, &lost)| lost > 0.0).collect();
        let by_function =
            lost.chunk_by(|a, b| batch.program().function_at(*a.0) == batch.program().function_at(*b.0));
        let summary = |places: &[(&u32, &f64)]| {
            let worst = places.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
            Some((*worst.0, places.iter().map(|place| place.1).sum::<f64>() / self.possible))
        };
        let mut places: Vec<_> = by_function.filter_map(summary).collect();
        places.sort_by(|a, b| b.1.total_cmp(&a.1));
        let frame = |(pc, share)| Some((batch.symbols().place(pc)?.frames.last()?.clone(), share));
        places.into_iter().take(MAX_DIVERGENT_PLACES).filter_map(frame).collect()
    }
}
