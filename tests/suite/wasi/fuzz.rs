//! Random WASI calls write only where their arguments point, and never fail the host.
//!
//! Before each call, the guest asks a host function what to call. That looks at all of its memory,
//! and lays out the next arguments. `GPUWASM_TEST_ROUNDS` multiplies the jobs.

use crate::support::*;
use fastrand::Rng;
use gpuwasm::{Batch, Caller, Job, Status, unstable};
use gpuwasm_cl::hypercall::{EVENT, Param, WASI_MODULE, Wasi};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

const MEMORY: u64 = 65536;
const JOBS: u64 = 150;
const CALLS: usize = 30;
const GIVEN_FOLDER: u64 = 3;
const OWN_FOLDER: u64 = 4;
/// Each job has two arguments and two variables, which take this much with their NULs.
const STRING_BYTES: u64 = 12;

/// Its arguments are at address 0.
fn guest() -> String {
    let (mut imports, mut cases) = (String::new(), String::new());
    for (number, call) in Wasi::ALL.iter().enumerate() {
        let (name, types) = (call.name(), call.param_types().map(|ty| ty.name()).collect::<Vec<_>>());
        let (result, errno) = if call.returns() { ("i32", "local.set $errno") } else { ("", "") };
        imports += &format!(
            r#"(import "{WASI_MODULE}" "{name}" (func (param {}) (result {result})))"#,
            types.join(" ")
        );
        let loads = (0..).zip(types).map(|(at, ty)| format!("({ty}.load (i32.const {}))", 8 * at));
        cases += &format!("end {} call {number} {errno} br $again\n", loads.collect::<String>());
    }
    let blocks = "block ".repeat(Wasi::ALL.len());
    let labels: String = (0..Wasi::ALL.len()).map(|label| format!("{label} ")).collect();
    format!(
        r#"(module {imports} (import "test" "next" (func $next (param i32) (result i32))) (memory (export "memory") 1)
             (func (export "_start") (local $errno i32)
               block $done loop $again {blocks} (br_table {labels} $done (call $next (local.get $errno))) {cases} end end))"#
    )
}

/// One job's calls.
struct Script {
    random: Rng,
    /// What its memory held before the last call, and where that call may write.
    memory: Vec<u8>,
    writable: Vec<Range<u64>>,
    /// Each call, and once it has returned its errno and a hash of memory.
    calls: Vec<(Wasi, Option<(i32, u64)>)>,
    /// The host's path of a file that it must not reach, if it has files.
    secret: Option<String>,
}

impl Script {
    fn rarely(&mut self) -> bool {
        self.random.u32(..30) == 0
    }

    fn wild(&mut self) -> u64 {
        let near = self.random.choice([0, MEMORY, 1 << 31, 1 << 32, 1 << 63, 4096]).unwrap();
        let any = self.random.u64(..) >> self.random.u32(..64);
        self.random.choice([near.wrapping_sub(1), near, near + 1, near.wrapping_sub(8), any]).unwrap()
    }

    fn below(&mut self, limit: u64) -> u64 {
        if self.rarely() { self.wild() } else { self.random.u64(..limit) }
    }

    fn length(&mut self) -> u64 {
        let limit = self.random.choice([1, 16, 100, 9000]).unwrap();
        self.below(limit) as u32 as u64
    }

    /// For so many bytes, which mostly fit. They are often at the end of a block, or of memory.
    fn pointer(&mut self, bytes: u64) -> u64 {
        let last = MEMORY.saturating_sub(bytes);
        let fitting = [last, self.random.u64(..=last), (self.random.u64(1..16) * 4096 - 8).min(last)];
        match self.rarely() {
            true => [last + 1, last.saturating_sub(1), self.wild() as u32 as u64][self.random.usize(..3)],
            false => self.random.choice(fitting).unwrap() & !7,
        }
    }

    /// Writes as much of it as fits.
    fn place(&mut self, content: &[u8]) -> u64 {
        let at = self.pointer(content.len() as u64);
        self.memory.iter_mut().skip(at as usize).zip(content).for_each(|(to, &from)| *to = from);
        at
    }

    fn path(&mut self) -> Vec<u8> {
        let usual =
            ["a", "b", "a/b", "file", "file", "a", ".", "", "a/", "..", "../secret", "a/../../secret"];
        let odd = [
            self.secret.as_deref().unwrap_or("secret").as_bytes(),
            b"\xff",
            b"a\0b",
            &[b'x'; 300],
            &b"./".repeat(2048),
            &[b'a'; 4097],
        ];
        let (usual, odd) = (self.random.choice(usual).unwrap(), self.random.choice(odd).unwrap().to_vec());
        if self.random.u32(..10) == 0 { odd } else { usual.into() }
    }

    /// Places an array of elements. The count that it gives with it is not always theirs.
    fn array(&mut self, element: fn(&mut Self) -> Vec<u64>) -> [u64; 2] {
        let most = self.random.choice([2, 3, 20]).unwrap();
        let count = self.random.u64(..most);
        let words: Vec<_> = (0..count).flat_map(|_| element(self)).flat_map(u64::to_le_bytes).collect();
        [self.place(&words), if self.rarely() { self.wild() } else { count }]
    }

    fn arguments(&mut self, param: Param, usual_fds: &[u64]) -> Vec<u64> {
        match param {
            Param::I32 | Param::I64 => vec![if self.random.bool() { self.wild() } else { self.below(100) }],
            Param::Below(limit) => {
                vec![if self.random.bool() { self.below(limit.into()) } else { self.below(2) }]
            }
            Param::Rights => vec![self.below(1 << 30)],
            Param::Fd if self.random.u32(..3) > 0 => vec![*self.random.choice(usual_fds).unwrap()],
            Param::Fd => vec![self.below(9)],
            Param::Out(record) => vec![self.pointer(record.fields.last().unwrap().1.into())],
            Param::Strings => vec![self.pointer(8), self.pointer(STRING_BYTES)],
            Param::OutBytes => {
                let bytes = self.length();
                vec![self.pointer(bytes), bytes]
            }
            Param::Path => {
                let path = self.path();
                vec![self.place(&path), if self.rarely() { self.length() } else { path.len() as u64 }]
            }
            Param::Iovecs | Param::Ciovecs => Vec::from(self.array(|script| {
                let bytes = script.length();
                vec![script.pointer(bytes) | bytes << 32]
            })),
            Param::Subscriptions => {
                let [array, count] =
                    self.array(|s| vec![s.wild(), s.below(3), s.below(2), s.wild(), 0, s.below(2)]);
                vec![array, self.pointer(32 * (count as u32 as u64)), count]
            }
        }
    }

    /// Where WASI lets a call write, given what memory holds.
    fn destinations(&self, param: Param, args: &[u64]) -> Vec<Range<u64>> {
        let word = |at: usize| u64::from(args[at] as u32);
        let runs = match param {
            Param::Out(record) => record
                .fields
                .iter()
                .map(|&(start, end)| (word(0) + u64::from(start), (end - start).into()))
                .collect(),
            Param::OutBytes => vec![(word(0), word(1))],
            Param::Strings => vec![(word(0), 8), (word(1), STRING_BYTES)],
            Param::Subscriptions => {
                let event = |number| self.destinations(Param::Out(EVENT), &[word(1) + 32 * number]);
                return (0..word(2).min(MEMORY / 32)).flat_map(event).collect();
            }
            Param::Iovecs => {
                let iovecs = self.memory.get(word(0) as usize..).unwrap_or_default().as_chunks().0;
                let iovecs = iovecs.iter().take(word(1) as usize).map(|&iovec| u64::from_le_bytes(iovec));
                iovecs.map(|iovec| (iovec & 0xffff_ffff, iovec >> 32)).collect()
            }
            _ => Vec::new(),
        };
        runs.into_iter().map(|(start, bytes)| start..start + bytes).collect()
    }

    /// The first calls give the others something to work on.
    fn opening(&mut self) -> Option<(Wasi, Vec<u64>)> {
        self.secret.as_ref().filter(|_| self.calls.len() < 4)?;
        let (name, reads, writes) = (200, 2, 64);
        self.memory[name as usize..][..6].copy_from_slice(b"fileab");
        Some(match self.calls.len() {
            0 => (Wasi::path_open, vec![OWN_FOLDER, 0, name, 4, 1, reads | writes, 0, 0, 300]),
            1 => (Wasi::path_open, vec![GIVEN_FOLDER, 0, name, 4, 0, reads, 0, 0, 300]),
            2 => (Wasi::path_create_directory, vec![OWN_FOLDER, name + 4, 1]),
            _ => (Wasi::path_symlink, vec![name, 4, OWN_FOLDER, name + 5, 1]),
        })
    }

    fn random_call(&mut self) -> (Wasi, Vec<u64>) {
        let favoured = [Wasi::fd_read, Wasi::fd_write, Wasi::path_open];
        let calls = if self.random.u32(..5) == 0 { &favoured } else { Wasi::ALL };
        let call = *self.random.choice(calls).unwrap();
        let usual_fds: &[u64] = match self.secret {
            _ if call.params().contains(&Param::Path) => &[OWN_FOLDER, OWN_FOLDER, GIVEN_FOLDER],
            Some(_) => &[5, 5, 6],
            None => &[0, 1],
        };
        (call, call.params().iter().flat_map(|&param| self.arguments(param, usual_fds)).collect())
    }

    fn next(&mut self, caller: &mut Caller, errno: i32) -> gpuwasm::Result<i32> {
        if let Some((call, returned)) = self.calls.last_mut() {
            let (mut now, mut hasher) = (vec![0; MEMORY as usize], DefaultHasher::new());
            caller.read(0, &mut now)?;
            for range in self.writable.iter().filter(|_| errno == 0) {
                let range = range.start.min(MEMORY) as usize..range.end.min(MEMORY) as usize;
                self.memory[range.clone()].copy_from_slice(&now[range.clone()]);
                now[range].hash(&mut hasher);
            }
            let stray = || now.iter().zip(&self.memory).position(|(now, before)| now != before);
            anyhow::ensure!(now == self.memory, "{call:?} gave {errno}, and wrote at {:?}", stray());
            *returned = Some((errno, hasher.finish()));
        }
        if self.calls.len() == CALLS {
            return Ok(-1);
        }
        let (call, args) = self.opening().unwrap_or_else(|| self.random_call());
        self.memory
            .iter_mut()
            .zip(args.iter().flat_map(|arg| arg.to_le_bytes()))
            .for_each(|(to, from)| *to = from);
        self.writable =
            call.placed_params().flat_map(|(at, param)| self.destinations(param, &args[at..])).collect();
        self.calls.push((call, None));
        caller.write(0, &self.memory)?;
        Ok(call as i32)
    }
}

/// What each job did. With `folder`, they have a folder of their own and one that they only read.
fn fuzz(
    batch: Batch,
    round: u64,
    folder: Option<&Path>,
    returned: &mut BTreeMap<&str, [u64; 2]>,
) -> Vec<String> {
    let secret = folder.map(|folder| folder.join("secret").display().to_string());
    let script = |index| {
        let (mut random, mut memory) = (Rng::with_seed(round * JOBS + index), vec![0; MEMORY as usize]);
        random.fill(&mut memory);
        Mutex::new(Script { random, memory, writable: Vec::new(), calls: Vec::new(), secret: secret.clone() })
    };
    let scripts: Arc<Vec<_>> = Arc::new((0..JOBS).map(script).collect());
    let shared = scripts.clone();
    let next = move |caller: &mut Caller, errno: i32| {
        shared[caller.index() as usize].lock().unwrap().next(caller, errno)
    };
    let batch = batch.import("test", "next", next).seed(round).virtual_clock(true);
    let batch = folder.iter().fold(batch, |batch, folder| batch.dir_ro(folder.join("given"), "/given"));
    let job = |index: u64| {
        let job = Job::new()
            .args(["x"])
            .env("A", "123")
            .env("B", "456")
            .stdin(b"input".repeat(index as usize * 20));
        folder.iter().fold(job, |job, folder| job.output_dir(folder.join(format!("out-{index}"))))
    };
    let outcomes = run(batch, (0..JOBS).map(job));
    let told = outcomes.iter().zip(scripts.iter()).map(|(outcome, script)| {
        let calls = &script.lock().unwrap().calls;
        assert!(
            matches!(outcome.status, Status::Exit | Status::Trap),
            "round {round}: {calls:?} {:?}",
            outcome.message
        );
        for (call, result) in calls {
            returned.entry(call.name()).or_default()[usize::from(!matches!(result, Some((0, _))))] += 1;
        }
        let mut hasher = DefaultHasher::new();
        (&outcome.stdout, &outcome.stderr).hash(&mut hasher);
        format!("{calls:?} {:?} {:?} {}", outcome.exit_code, outcome.trap, hasher.finish())
    });
    told.collect()
}

/// `returned` has how often each call succeeded, and how often it did not.
fn report(test: &str, returned: &BTreeMap<&str, [u64; 2]>, least_kinds: usize) {
    let [succeeded, failed] = [0, 1].map(|which| returned.values().map(|counts| counts[which]).sum::<u64>());
    let kinds = returned.values().filter(|counts| counts[0] > 0).count();
    let summary =
        format!("random calls {test}: {succeeded} of {kinds} kinds succeeded, and {failed} did not\n");
    std::io::stderr().write_all(summary.as_bytes()).unwrap();
    assert!(kinds >= least_kinds && returned.len() == Wasi::ALL.len(), "{returned:?}");
}

#[test]
fn whoever_answers_gives_the_same() {
    let (modules, mut returned) = (INTERPRETERS.map(|config| config.module(guest())), BTreeMap::new());
    for (round, (module, config)) in (0..6 * rounds()).zip(modules.iter().zip(INTERPRETERS).cycle()) {
        let by_host = fuzz(unstable::no_replay(modules[0].batch()), round, None, &mut returned);
        for (actual, expected) in fuzz(module.batch(), round, None, &mut BTreeMap::new()).iter().zip(&by_host)
        {
            assert_eq!(actual, expected, "round {round} in {config:?}");
        }
    }
    report("with no files", &returned, 14);
}

#[test]
fn on_files_they_stay_in_their_folders() {
    let (modules, mut returned) =
        ([SIM, SIM_PAGED, INTERPRETED].map(|config| config.module(guest())), BTreeMap::new());
    for (round, module) in (0..6 * rounds()).zip(modules.iter().cycle()) {
        let folder = tempfile::tempdir().unwrap();
        let kept = ["secret", "given/file", "given/a/b"].map(|name| folder.path().join(name));
        std::fs::create_dir_all(folder.path().join("given/a")).unwrap();
        kept.iter().for_each(|path| std::fs::write(path, "kept").unwrap());
        let look = || {
            let names = |name| {
                std::fs::read_dir(folder.path().join(name)).unwrap().map(|entry| entry.unwrap().file_name())
            };
            let others = ["", "given", "given/a"].into_iter().flat_map(names);
            let others = others.filter(|name| !name.to_string_lossy().starts_with("out-")).count();
            (
                others,
                kept.each_ref()
                    .map(|path| (std::fs::read(path).unwrap(), path.metadata().unwrap().modified().unwrap())),
            )
        };
        let before = look();
        fuzz(module.batch(), round, Some(folder.path()), &mut returned);
        assert_eq!(look(), before, "round {round}");
    }
    report("on files", &returned, 30);
}
