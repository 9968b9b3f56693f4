//! Samples stacks at the ends of slices.
//!
//! Slices are cut short at random, after an exponentially distributed amount of work. That has no
//! memory, so each unit of a warp's work is equally likely to be sampled, however often hypercalls,
//! ends of jobs and ordinary slices come between. The mean grows with the work that has been done,
//! and is each sample's weight, so a long run takes few more samples than a short one.
//!
//! A sample is of the lane that its warp would run next. Its stack is read at the start of its next
//! launch, in which it runs as usual, so that sampling does not part it from its warp.

use crate::launch::{Group, LaneId, Lanes};
use crate::model::{Frame, HotFunction, Hypercalls, Profile};
use crate::policy::HotSet;
use crate::schedule::{EndedLaunch, GroupId, Observer};
use crate::service::{Cursor, MAX_FRAMES, StackSample, Task, Window};
use crate::spec::GuestModule;
use gpuwasm_cl::abi::{FLAG_FAVOURED, FLAG_RUN, HYPERCALL_NONE, Lane, WarpEntry};
use gpuwasm_cl::hypercall::Wasi;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

const MIN_MEAN_WORK: f64 = 4000.0;
/// The mean is the work so far over this. It leaves an error of about 1% in a share.
const SAMPLES_PER_EFOLD: f64 = 1000.0;
/// Looking a place up is slow.
const MAX_DIVERGENT_PLACES: usize = 20;

/// A slice that ends in a sample.
#[derive(Clone, Copy)]
struct Cut {
    slice: u32,
    weight: f64,
}

pub(crate) struct Profiler {
    module: Arc<GuestModule>,
    /// For each group's running launch, by the first lane of each warp that has one.
    cuts: HashMap<GroupId, HashMap<u32, Cut>>,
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

impl Observer for Profiler {
    fn adjust_warp(&mut self, group: GroupId, entry: &mut WarpEntry) {
        let mean = MIN_MEAN_WORK.max(self.work / SAMPLES_PER_EFOLD);
        let work = -mean * (1.0 - fastrand::f64()).ln();
        if work < entry.slice.into() {
            let slice = work as u32 + 1;
            // If each short slice counted as a wait, lanes would be favoured far sooner, and part
            // from their warps more than with no profile.
            entry.counts_as_wait = (fastrand::u32(..entry.slice) < slice).into();
            entry.slice = slice;
            self.cuts.entry(group).or_default().insert(entry.first_lane, Cut { slice, weight: mean });
        }
    }

    fn before_service(&mut self, launch: &EndedLaunch, group: &mut Group) {
        let (target, compiled) = (group.shape().target, group.compiled_set());
        self.has_warps |= target.warp > 1;
        self.has_unmeasured_divergence |= target.hides_divergence() && !compiled.is_empty();
        let mut reports = Vec::new();
        group.for_each(Lanes::Reported, |id, task| {
            let Some(task) = task else { return };
            self.finish_sample(&compiled, task);
            reports.extend((task.lane.flags & FLAG_RUN != 0).then_some((id, task.lane)));
        });
        let (cuts, mut samples) = (self.cuts.remove(&launch.group).unwrap_or_default(), HashMap::new());
        for warp in reports.chunk_by(|a, b| a.0.first_of_warp(target.warp) == b.0.first_of_warp(target.warp))
        {
            let cut = cuts.get(&warp[0].0.first_of_warp(target.warp)).copied();
            samples.extend(self.sample_warp(&compiled, warp, cut));
        }
        group.for_each(Lanes::Reported, |id, task| {
            // The stack of its last sample is still on its way if the log was full. That one stays.
            if let Some((task, sample)) = task.as_mut().zip(samples.remove(&id)) {
                task.sample.get_or_insert_with(|| Box::new(sample));
            }
        });
    }

    fn after_service(&mut self, launch: &EndedLaunch, group: &mut Group, hypercalls: &BTreeMap<String, u64>) {
        group.for_each(Lanes::Occupied, |_, task| task.iter_mut().for_each(|task| self.queue_read(task)));
        for (name, count) in hypercalls {
            self.hypercalls.entry(name.clone()).or_default().on_host += count;
        }
        for (call, &count) in
            Wasi::ALL.iter().zip(&launch.report.answered_calls).filter(|&(_, &count)| count > 0)
        {
            self.hypercalls.entry(call.name().into()).or_default().on_device += u64::from(count);
        }
    }

    fn profile(&self) -> Option<Profile> {
        Some(self.summary())
    }
}

impl Profiler {
    pub fn new(module: Arc<GuestModule>) -> Self {
        let (cuts, stacks, lost, hypercalls) = Default::default();
        let (has_warps, has_unmeasured_divergence) = (false, false);
        Self {
            module,
            cuts,
            work: 0.0,
            samples: 0,
            stacks,
            lost,
            possible: 0.0,
            has_warps,
            has_unmeasured_divergence,
            hypercalls,
        }
    }

    /// Takes in the reports of a warp's lanes that ran. Gives a sample if a lane's stack must be read for it.
    fn sample_warp(
        &mut self,
        compiled: &HotSet,
        lanes: &[(LaneId, Lane)],
        cut: Option<Cut>,
    ) -> Option<(LaneId, StackSample)> {
        let used = lanes.first()?.1.warp_work;
        self.work += f64::from(used);
        let cut = cut.filter(|cut| used >= cut.slice)?;
        let possible = cut.weight * lanes.len() as f64;
        let work = cut.weight * lanes.iter().map(|(_, lane)| f64::from(lane.work.min(used))).sum::<f64>()
            / f64::from(used);
        // The dispatcher's order. If every lane has stopped, one of them stands for the last stretch.
        let rank = |(_, lane): &&(LaneId, Lane)| {
            (lane.hypercall_num == HYPERCALL_NONE, lane.flags & FLAG_FAVOURED, lane.sp, Reverse(lane.pc))
        };
        let (program, (id, lane)) = (&self.module.program, lanes.iter().max_by_key(rank)?);
        let frame = Cursor::innermost(program, lane)?;
        self.possible += possible;
        *self.lost.entry(frame.pc).or_default() += possible - work;
        let returned =
            program.returned_from(lane.reason, frame.pc).filter(|_| lane.hypercall_num == HYPERCALL_NONE);
        let sample = StackSample { frame, returned, work, window: None };
        if frame.is_outermost(program) {
            self.record(compiled, sample);
            return None;
        }
        Some((*id, sample))
    }

    /// Has a lane that was sampled in the last launch send its stack in the next.
    fn queue_read(&self, task: &mut Task) {
        let Some(mut sample) = task.sample.take_if(|sample| sample.window.is_none()) else { return };
        // What else is on its way from the lane would come ahead of the stack.
        if task.is_calling() && task.inbound.is_empty() {
            let program = &self.module.program;
            sample.window = Some(Window::read(program, task, sample.frame, sample.frame.link_end(program)));
            task.sample = Some(sample);
        }
    }

    fn finish_sample(&mut self, compiled: &HotSet, task: &mut Task) {
        let has_come = task.transfers.is_empty() && task.is_calling();
        let Some(mut sample) = task.sample.take_if(|_| has_come) else { return };
        if let Some(window) = &mut sample.window {
            window.fill(task.inbound.drain(..window.size()));
        }
        self.record(compiled, *sample);
    }

    fn record(&mut self, compiled: &HotSet, sample: StackSample) {
        let program = &self.module.program;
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

    fn summary(&self) -> Profile {
        let name = |function: &u32| self.module.symbols.name(*function).to_string();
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
        let divergence = self.has_warps.then(|| self.divergence());
        let Self { samples, has_unmeasured_divergence, .. } = *self;
        Profile { samples, functions, stacks, divergence, has_unmeasured_divergence, hypercalls }
    }

    /// A function's losses go together, and are shown at its worst place.
    fn divergence(&self) -> Vec<(Frame, f64)> {
        let lost: Vec<_> = self.lost.iter().filter(|&(_, &lost)| lost > 0.0).collect();
        let by_function = lost
            .chunk_by(|a, b| self.module.program.function_at(*a.0) == self.module.program.function_at(*b.0));
        let summary = |places: &[(&u32, &f64)]| {
            let worst = places.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
            Some((*worst.0, places.iter().map(|place| place.1).sum::<f64>() / self.possible))
        };
        let mut places: Vec<_> = by_function.filter_map(summary).collect();
        places.sort_by(|a, b| b.1.total_cmp(&a.1));
        let frame = |(pc, share)| Some((self.module.symbols.place(pc)?.frames.last()?.clone(), share));
        places.into_iter().take(MAX_DIVERGENT_PLACES).filter_map(frame).collect()
    }
}
