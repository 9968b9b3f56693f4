//! The scheduler against a device that delays launches, ends them out of order and refuses memory.

use super::{Engine, Module};
use crate::device::{self, BufferCopy, Device, Done, Handle, Launch, Queue, Timing};
use crate::model::{DeviceChoice, DeviceInfo, Job, Outcome, Stats, Value};
use crate::sync::lock;
use anyhow::{Result, bail, ensure};
use gpuwasm_cl::Target;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Grows by `n % 5` pages, loops `n` times, and gives `3 * n`.
const GUEST: &str = r#"(module (memory 1)
  (func (export "f") (param $n i32) (result i32) (local $at i32)
    (local.set $at (i32.shl (i32.add (memory.grow (i32.rem_u (local.get $n) (i32.const 5))) (i32.rem_u (local.get $n) (i32.const 5))) (i32.const 15)))
    (block $done (loop $again
      (br_if $done (i32.eqz (local.get $n)))
      (i32.store (local.get $at) (i32.add (i32.load (local.get $at)) (i32.const 3)))
      (local.set $n (i32.sub (local.get $n) (i32.const 1)))
      (br $again)))
    (i32.load (local.get $at))))"#;

/// The simulator, with little memory and slow, uneven completions.
struct Fake {
    real: Arc<dyn Device>,
    memory: u64,
    buffers: Mutex<Vec<(Handle, u64)>>,
    refusals: AtomicUsize,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    queues: AtomicUsize,
    launches: AtomicUsize,
    /// Launches that ended after one that was submitted later.
    overtaken: AtomicUsize,
    latest_ended: AtomicUsize,
    fails_from: Mutex<Option<usize>>,
}

impl Device for Fake {
    fn info(&self) -> &DeviceInfo {
        self.real.info()
    }

    fn link(&self, target: Target, parts: &[Handle], functions: u32) -> Option<Handle> {
        self.real.link(target, parts, functions)
    }

    fn build(&self, source: &str, cache_dir: Option<&std::path::Path>) -> Result<Vec<u8>> {
        self.real.build(source, cache_dir)
    }

    fn load(&self, binary: &[u8]) -> Result<Handle> {
        self.real.load(binary)
    }

    fn allocate(&self, bytes: u64, dense: bool) -> Result<Handle> {
        let mut buffers = lock(&self.buffers);
        buffers.retain(|(buffer, _)| buffer.is_shared());
        if buffers.iter().map(|&(_, bytes)| bytes).sum::<u64>() + bytes > self.memory {
            self.refusals.fetch_add(1, SeqCst);
            bail!("out of memory");
        }
        let buffer = self.real.allocate(bytes, dense)?;
        buffers.push((buffer.clone(), bytes));
        Ok(buffer)
    }

    fn upload(&self, content: &[u8]) -> Result<Handle> {
        self.real.upload(content)
    }

    fn queue(&self) -> Result<Box<dyn Queue>> {
        let seed = self.counts.queues.fetch_add(1, SeqCst) as u64;
        Ok(Box::new(FakeQueue {
            real: self.real.queue()?,
            random: fastrand::Rng::with_seed(seed),
            counts: self.counts.clone(),
        }))
    }
}

struct FakeQueue {
    real: Box<dyn Queue>,
    random: fastrand::Rng,
    counts: Arc<Counts>,
}

impl Queue for FakeQueue {
    fn spread(
        &mut self,
        from: &Handle,
        from_pitch: u64,
        to: &Handle,
        to_pitch: u64,
        rows: u64,
    ) -> Result<()> {
        self.real.spread(from, from_pitch, to, to_pitch, rows)
    }

    fn submit(&mut self, launch: Launch, done: Done) -> Result<()> {
        let (counts, delay) = (self.counts.clone(), Duration::from_micros(self.random.u64(..3000)));
        let number = counts.launches.fetch_add(1, SeqCst);
        let late = move || {
            std::thread::sleep(delay);
            counts
                .overtaken
                .fetch_add((counts.latest_ended.fetch_max(number, SeqCst) > number).into(), SeqCst);
            done();
        };
        self.real.submit(launch, Box::new(|| _ = std::thread::spawn(late)))
    }

    fn staging(&mut self, bytes: usize) -> Result<&mut [u8]> {
        self.real.staging(bytes)
    }

    fn download(&mut self, copies: &[BufferCopy]) -> Result<()> {
        self.real.download(copies)
    }

    fn collect(&mut self) -> Result<Timing> {
        let completed = self.real.collect();
        let is_lost =
            lock(&self.counts.fails_from).is_some_and(|first| self.counts.launches.load(SeqCst) >= first);
        ensure!(!is_lost, "the device is lost");
        completed
    }
}

fn fake(memory: u64) -> (Arc<Fake>, Module) {
    let real = device::open_unprobed(DeviceChoice::Sim, 2).unwrap();
    let (buffers, refusals, counts) = Default::default();
    let fake = Arc::new(Fake { real, memory, buffers, refusals, counts });
    let opened = device::Opened { devices: vec![fake.clone()], fallback_notice: None, has_standby: false };
    let module = Module::from_bytes(&Engine::builder().build_on(opened, 2), GUEST).unwrap();
    (fake, module)
}

fn run(module: &Module, sizes: impl Iterator<Item = i32>) -> (Vec<Result<Outcome>>, Stats) {
    let mut outcomes = module.batch().invoke("f").run(sizes.map(|n| Job::new().args([n.to_string()])));
    (outcomes.by_ref().collect(), outcomes.stats())
}

fn assert_right(outcomes: Vec<Result<Outcome>>, count: i32) {
    let values: Vec<_> = outcomes.into_iter().flat_map(|outcome| outcome.unwrap().values).collect();
    assert_eq!(values, (0..count).map(|n| Value::I32(3 * n)).collect::<Vec<_>>());
}

#[test]
fn launches_may_end_late_and_in_any_order_and_queues_are_reused() {
    let (fake, module) = fake(u64::MAX);
    for _ in 0..3 {
        assert_right(run(&module, 0..3000).0, 3000);
    }
    assert!(fake.counts.overtaken.load(SeqCst) > 0);
    assert_eq!(fake.counts.queues.load(SeqCst), 2);
}

#[test]
fn a_device_with_less_room_than_it_said_runs_fewer_lanes() {
    for memory in [400 << 10, 1 << 20, 5 << 20] {
        let (fake, module) = fake(memory);
        let (outcomes, stats) = run(&module, 0..60);
        assert_right(outcomes, 60);
        assert!(fake.refusals.load(SeqCst) > 0 && stats.device_bytes <= memory, "{stats:?}");
    }
}

#[test]
fn a_job_too_large_for_the_device_fails_alone() {
    let (outcomes, _) = run(&fake(300 << 10).1, [0, 4, 5].into_iter());
    let outcomes: Vec<_> = outcomes.into_iter().map(Result::unwrap).collect();
    assert_eq!(outcomes.iter().map(Outcome::ok).collect::<Vec<_>>(), [true, false, true]);
    assert_eq!(outcomes[1].message.as_deref(), Some("there is no room for one job: out of memory"));
}

#[test]
fn a_warm_instance_too_large_for_the_device_fails_its_call_and_later_reads() {
    let mut instances = fake(300 << 10).1.batch().instantiate(1).unwrap();
    let error = instances.call("f", |_| [Value::I32(4)]).unwrap_err();
    assert_eq!(error.to_string(), "there is no room for one job");
    assert!(instances.read(0, 0, &mut [0; 4]).unwrap_err().to_string().contains("lost"));
}

#[test]
fn where_no_job_has_room_each_says_so() {
    let (outcomes, _) = run(&fake(1000).1, 0..5);
    let messages: Vec<_> = outcomes.into_iter().map(|outcome| outcome.unwrap().message.unwrap()).collect();
    assert_eq!(messages, ["there is no room for one job: out of memory"; 5]);
}

#[test]
fn a_lost_device_ends_the_batch_after_what_was_finished() {
    let (fake, module) = fake(u64::MAX);
    *lock(&fake.counts.fails_from) = Some(12);
    let (mut outcomes, _) = run(&module, 0..100_000);
    assert_eq!(
        format!("{:#}", outcomes.pop().unwrap().unwrap_err()),
        "the device failed: the device is lost"
    );
    let finished = outcomes.len() as i32;
    assert!(finished > 0);
    assert_right(outcomes, finished);
}

#[test]
fn a_slow_job_holds_up_no_other() {
    let module = fake(u64::MAX).1;
    let jobs = [2_000_000_000].into_iter().chain(0..500).map(|n| Job::new().args([n.to_string()]));
    let outcomes = module.batch().invoke("f").unordered(true).run(jobs).take(500);
    assert!(outcomes.map(Result::unwrap).all(|outcome| outcome.index > 0 && outcome.ok()));
}
