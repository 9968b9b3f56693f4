//! A line of the results file.

use crate::cli::plan::Plan;
use crate::cli::seen::Record;
use crate::cli::source::{Id, Kind, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};
use gpuwasm::{Outcome, Status};
use serde::{Deserialize, Serialize, Serializer};
use std::borrow::Cow;

/// The `v` of every new row. Version 1 has no [`Record`].
pub const FORMAT_VERSION: u32 = 2;

/// What a job was given, and how it ended.
#[derive(Serialize)]
pub struct Row<'a> {
    v: u32,
    index: u64,
    id: &'a Option<Id>,
    #[serde(serialize_with = "hexadecimal")]
    key: u128,
    input: Columns<'a>,
    args: &'a [String],
    #[serde(flatten)]
    ending: &'a Ending<'a>,
    #[serde(flatten)]
    record: &'a Record,
}

impl<'a> Row<'a> {
    pub fn new(plan: &'a Plan, schema: &'a Schema, ending: &'a Ending, record: &'a Record) -> Self {
        let Plan { index, key, input, .. } = plan;
        Self {
            v: FORMAT_VERSION,
            index: *index,
            id: &input.id,
            key: u128::from_be_bytes(*key),
            input: Columns(schema, &input.columns),
            args: &input.args,
            ending,
            record,
        }
    }
}

fn hexadecimal<S: Serializer>(key: &u128, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{key:032x}"))
}

struct Columns<'a>(&'a Schema, &'a [String]);

impl Serialize for Columns<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Schema { kind: Kind::StdinLines, .. } => serializer.serialize_none(),
            Schema { names: Some(names), .. } => serializer.collect_map(names.iter().zip(self.1)),
            _ => self.1.serialize(serializer),
        }
    }
}

/// How a job ended, in this run or in an earlier one.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending<'a> {
    pub ok: bool,
    pub status: String,
    pub exit_code: Option<i32>,
    fuel: u64,
    seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stderr: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stderr_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout_file: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trap: Option<Trap>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    frames: Vec<Frame>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub frames_omitted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<Vec<String>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub memory_limit_hit: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Trap {
    pub kind: String,
    pub frames: Vec<Frame>,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<u64>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    pub function: String,
    pub offset: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inlined: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub locals: Vec<(String, String)>,
}

impl From<&gpuwasm::Frame> for Frame {
    fn from(frame: &gpuwasm::Frame) -> Self {
        let gpuwasm::Frame { function, offset, file, line, inlined, locals, .. } = frame.clone();
        let locals = locals.into_iter().map(|(name, value)| (name, value.to_string())).collect();
        Self { function, offset, file, line, inlined, locals }
    }
}

impl<'a> Ending<'a> {
    /// Without the job's output.
    pub fn new(outcome: &Outcome, has_values: bool) -> Self {
        Self {
            ok: outcome.ok(),
            status: outcome.status.to_string(),
            exit_code: outcome.exit_code,
            fuel: outcome.fuel,
            seconds: outcome.seconds,
            trap: outcome.trap.as_ref().map(|trap| Trap {
                kind: trap.kind.into(),
                frames: trap.frames.iter().map(Frame::from).collect(),
                address: trap.address,
            }),
            frames: outcome.frames.iter().map(Frame::from).collect(),
            frames_omitted: outcome.frames_omitted,
            message: outcome.message.clone(),
            values: has_values.then(|| outcome.values.iter().map(ToString::to_string).collect()),
            memory_limit_hit: outcome.memory_limit_hit,
            ..Self::default()
        }
    }

    pub fn set_output(&mut self, stdout: &'a [u8], stderr: &'a [u8]) {
        let encode = |bytes: &'a [u8]| match std::str::from_utf8(bytes) {
            Ok(text) => (Some(text.into()), None),
            Err(_) => (None, Some(BASE64_STANDARD.encode(bytes))),
        };
        (self.stdout, self.stdout_base64) = encode(stdout);
        (self.stderr, self.stderr_base64) = encode(stderr);
    }

    /// Its stdout and stderr.
    pub fn output(&self) -> anyhow::Result<[Vec<u8>; 2]> {
        let decode = |text: &Option<Cow<str>>, base64: &Option<String>| match base64 {
            Some(base64) => BASE64_STANDARD.decode(base64),
            None => Ok(text.as_deref().unwrap_or_default().into()),
        };
        Ok([decode(&self.stdout, &self.stdout_base64)?, decode(&self.stderr, &self.stderr_base64)?])
    }

    /// Makes an `error` of a job whose output could not be kept.
    pub fn fail(&mut self, message: String) {
        (self.ok, self.exit_code) = (false, None);
        (self.status, self.message) = (Status::Error.to_string(), Some(message));
    }

    pub fn backtrace(&self) -> &[Frame] {
        self.trap.as_ref().map_or(&self.frames, |trap| &trap.frames)
    }

    pub fn is(&self, status: Status) -> bool {
        self.status == status.to_string()
    }
}
