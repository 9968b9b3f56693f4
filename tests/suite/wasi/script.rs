//! Makes a guest out of a script of WASI calls, and reads what each call gave.
//!
//! A line is `CALL ARGUMENT... [/ RANGE...] [=> RESULT]`. An argument is one of these:
//!
//! | Argument | Stands for |
//! |---|---|
//! | `7`, `-1`, `0x40` | Itself |
//! | `@8` | The address of byte 8 of the result area, which starts as `0xa5`s for each call |
//! | `"a.txt"` | A pointer and a length |
//! | `>text`, `<5` | One iovec and the count 1: that text, or room for five bytes at `@8` |
//! | `[clock:ID:NANOSECONDS:FLAGS,read:FD,write:FD]` | A pointer to subscriptions, numbered from 1 |
//!
//! A result is the errno or trap, anything written to stdout, and the result area or the ranges of
//! it in hex, with dots for untouched bytes. Memory starts with the iovecs of [`IOVECS`].

use crate::support::*;
use gpuwasm::{Batch, Job, Outcome};
use gpuwasm_cl::hypercall::Wasi;
use std::fmt::Write;

const AREA: usize = 1024;
const AREA_BYTES: usize = 128;
/// At 0: three bytes at `@8`. 8: past the end. 16: empty, at a bad address. 24: as the first.
const IOVECS: [u32; 8] = [AREA as u32 + 8, 3, 0xffff, 2, u32::MAX, 0, AREA as u32 + 8, 3];
/// After each call the guest prints this, the errno and the result area.
const MARK: [u8; 4] = [0xff, 0xfe, 0xfd, 0xfc];
const DATA: usize = 2048;

fn is_call(line: &&str) -> bool {
    !line.is_empty() && !line.starts_with('#')
}

pub fn calls(script: &str) -> Vec<&str> {
    script.lines().map(str::trim).filter(is_call).collect()
}

/// The line without its result.
pub fn question(line: &str) -> &str {
    line.split(" => ").next().unwrap()
}

struct Data(Vec<u8>);

impl Data {
    fn add(&mut self, bytes: &[u8]) -> i64 {
        self.0.resize(self.0.len().next_multiple_of(8), 0);
        self.0.extend(bytes);
        (DATA + self.0.len() - bytes.len()) as i64
    }

    fn iovec(&mut self, address: i64, length: i64) -> Vec<i64> {
        vec![self.add(&(address | length << 32).to_le_bytes()), 1]
    }

    fn argument(&mut self, word: &str) -> Vec<i64> {
        match word.split_at(1) {
            ("@", offset) => vec![AREA as i64 + number(offset)],
            ("\"", rest) => vec![self.add(rest.trim_end_matches('"').as_bytes()), rest.len() as i64 - 1],
            ("<", length) => self.iovec(AREA as i64 + 8, number(length)),
            (">", text) => {
                let address = self.add(text.as_bytes());
                self.iovec(address, text.len() as i64)
            }
            ("[", list) => {
                let words = list.trim_end_matches(']').split(',').zip(1..).flat_map(subscription);
                vec![self.add(&words.flat_map(i64::to_le_bytes).collect::<Vec<_>>())]
            }
            _ => vec![number(word)],
        }
    }
}

fn number(word: &str) -> i64 {
    word.strip_prefix("0x").map_or_else(|| word.parse(), |hex| i64::from_str_radix(hex, 16)).unwrap()
}

fn subscription((text, userdata): (&str, i64)) -> [i64; 6] {
    let parts: Vec<_> = text.split(':').collect();
    let field = |index: usize| parts.get(index).map_or(0, |part| number(part));
    let tag = ["clock", "read", "write", "bad"].iter().position(|&kind| kind == parts[0]).unwrap();
    [userdata, tag as i64, field(1), field(2), 0, field(3)]
}

/// The module's text.
pub fn module(calls: &[&str]) -> String {
    let (mut imports, mut body, mut data) = (String::new(), String::new(), Data(Vec::new()));
    for (number, line) in calls.iter().enumerate() {
        let mut words = question(line).split(' ').take_while(|&word| word != "/");
        let name = words.next().unwrap();
        let call = Wasi::ALL.iter().find(|call| call.name() == name).unwrap();
        let types: Vec<_> = call.param_types().map(|ty| ty.name()).collect();
        let values: Vec<_> = words.flat_map(|word| data.argument(word)).collect();
        assert_eq!(values.len(), types.len(), "{line}");
        let args: String =
            types.iter().zip(values).map(|(ty, value)| format!("({ty}.const {value})")).collect();
        let params = types.join(" ");
        writeln!(
            imports,
            r#"(import "wasi_snapshot_preview1" "{name}" (func ${number} (param {params}) (result i32)))"#
        )
        .unwrap();
        writeln!(body, "(call $report (call ${number} {args}))").unwrap();
    }
    let escaped = |bytes: &[u8]| bytes.iter().map(|byte| format!("\\{byte:02x}")).collect::<String>();
    let report = [AREA as u32 - 8, AREA_BYTES as u32 + 8];
    let iovecs: Vec<_> = IOVECS.into_iter().chain(report).flat_map(u32::to_le_bytes).collect();
    let clear = format!("(memory.fill (i32.const {AREA}) (i32.const 0xa5) (i32.const {AREA_BYTES}))");
    format!(
        r#"(module {imports}
          (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
          (memory (export "memory") 1)
          (data (i32.const 0) "{}") (data (i32.const {}) "{}") (data (i32.const {DATA}) "{}")
          (func $report (param i32)
            (i32.store (i32.const {}) (local.get 0))
            (drop (call $write (i32.const 1) (i32.const 32) (i32.const 1) (i32.const 40)))
            {clear})
          (func (export "_start") {clear} {body}))"#,
        escaped(&iovecs),
        AREA - 8,
        escaped(&MARK),
        escaped(&data.0),
        AREA - 4,
    )
}

/// What one call gave.
pub struct Report<'a> {
    pub errno: u8,
    pub area: &'a [u8],
    printed: &'a [u8],
}

impl Report<'_> {
    /// The first eight bytes.
    pub fn word(&self) -> u64 {
        u64::from_le_bytes(*self.area.first_chunk().unwrap())
    }
}

pub fn reports(mut stdout: &[u8]) -> Vec<Report<'_>> {
    let mut reports = Vec::new();
    while let Some(at) = stdout.windows(MARK.len()).position(|window| window == MARK) {
        let record = stdout.split_off(..at + 8 + AREA_BYTES).unwrap();
        reports.push(Report { errno: record[at + 4], area: &record[at + 8..], printed: &record[..at] });
    }
    reports
}

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().map(|&byte| if byte == 0xa5 { "..".into() } else { format!("{byte:02x}") });
    digits.collect::<String>().trim_end_matches('.').into()
}

/// The lines of the calls that were made, with their results. A trap belongs to the last.
pub fn answers(calls: &[&str], stdout: &[u8], trap: Option<&str>) -> Vec<String> {
    let result = |(report, line): (Report, &&str)| {
        let mut parts = vec![report.errno.to_string()];
        parts.extend((!report.printed.is_empty()).then(|| format!("'{}'", report.printed.escape_ascii())));
        let ranges = question(line).split_once(" / ").map_or("0..", |(_, ranges)| ranges);
        for (start, end) in ranges.split(' ').map(|range| range.split_once("..").unwrap()) {
            parts.push(hex(&report.area[start.parse().unwrap()..end.parse().unwrap_or(AREA_BYTES)]));
        }
        parts.join(" ").trim_end().to_string()
    };
    let results = reports(stdout).into_iter().zip(calls).map(result).chain(trap.map(Into::into));
    calls.iter().zip(results).map(|(line, result)| format!("{} => {result}", question(line))).collect()
}

pub fn answers_of(calls: &[&str], outcome: &Outcome) -> Vec<String> {
    assert_eq!(outcome.message, None);
    answers(calls, &outcome.stdout, outcome.trap.as_ref().map(|trap| trap.kind))
}

pub fn batch(config: Config, script: &str) -> Batch {
    config.module(module(&calls(script))).batch()
}

/// Asserts that the outcome has the results that its script gives.
#[track_caller]
pub fn assert_follows(script: &str, outcome: &Outcome) {
    let (calls, answers) = (calls(script), answers_of(&calls(script), outcome));
    calls.iter().zip(&answers).for_each(|(expected, seen)| assert_eq!(seen, expected));
    assert_eq!(answers.len(), calls.len(), "{}", outcome.status);
}

/// Runs one job on the simulator and another on OpenCL.
#[track_caller]
pub fn check(script: &str, set_up: impl Fn(Batch) -> (Batch, Job)) {
    for config in [SIM, INTERPRETED] {
        let (batch, job) = set_up(batch(config, script));
        assert_follows(script, &run_one(batch, job));
    }
}
