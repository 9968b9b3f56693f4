//! `--jobs-file`: an input for each line of JSON. `--dry-run` writes the same format.

use super::lines::{Lines, MAX_VALUES, TOO_MANY_VALUES};
use super::{Input, Stdin};
use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::Error as _;
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use std::collections::BTreeMap;

/// A string, or a number as it was written: `1.10` is not `1.1` to a guest.
#[derive(Clone)]
pub struct Word {
    pub text: String,
    is_number: bool,
}

/// A job's name.
pub type Id = Word;

impl From<String> for Word {
    fn from(text: String) -> Self {
        Self { text, is_number: false }
    }
}

impl Serialize for Word {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.is_number {
            true => {
                serde_json::from_str::<&RawValue>(&self.text).map_err(S::Error::custom)?.serialize(serializer)
            }
            false => self.text.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Word {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = <&RawValue>::deserialize(deserializer)?.get();
        match written.starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
            true => Ok(Self { text: written.into(), is_number: true }),
            false => serde_json::from_str::<String>(written)
                .map(Self::from)
                .map_err(|_| D::Error::custom(format!("expected a string or a number, not {written:.40}"))),
        }
    }
}

/// One line.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobLine {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Id>,
    args: Option<Vec<Word>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    env: Option<BTreeMap<String, Word>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdin: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdin_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdin_file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<BTreeMap<String, String>>,
}

pub fn next(lines: &mut Lines) -> Result<Option<Input>> {
    while let Some(line) = lines.next_text()? {
        if !line.trim().is_empty() {
            return parse(line).map(Some).map_err(|error| lines.error(lines.number, format!("{error:#}")));
        }
    }
    Ok(None)
}

/// Those between values, and not within strings.
fn commas(json: &str) -> usize {
    let (mut bytes, mut quoted, mut count) = (json.bytes(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => quoted = !quoted,
            _ => count += usize::from(byte == b',' && !quoted),
        }
    }
    count
}

fn parse(line: &str) -> Result<Input> {
    ensure!(line.trim_start().starts_with('{'), "expected a JSON object on each line");
    ensure!(line.len() < MAX_VALUES || commas(line) < MAX_VALUES, TOO_MANY_VALUES);
    let job: JobLine = serde_json::from_str(line).map_err(|error| {
        // Its line would always be 1.
        anyhow!(error.to_string().replace(" at line 1 column ", ", at column "))
    })?;
    let stdin = match (job.stdin, job.stdin_base64, job.stdin_file) {
        (None, None, None) => Stdin::Empty,
        (Some(text), None, None) => Stdin::Bytes(text.into()),
        (None, Some(mut text), None) => {
            text.retain(|character| !character.is_ascii_whitespace());
            Stdin::Bytes(BASE64_STANDARD.decode(text).context("`stdin_base64` is not base64")?)
        }
        (None, None, Some(path)) => Stdin::File(path.into()),
        _ => bail!("give only one of `stdin`, `stdin_base64` and `stdin_file`"),
    };
    Ok(Input {
        id: job.id,
        columns: Vec::new(),
        args: job.args.into_iter().flatten().map(|word| word.text).collect(),
        env: job.env.into_iter().flatten().map(|(name, value)| (name, value.text)).collect(),
        stdin,
        files: job.files.unwrap_or_default(),
        not_text: None,
    })
}

impl From<Input> for JobLine {
    fn from(input: Input) -> Self {
        let env: BTreeMap<_, _> = input.env.into_iter().map(|(name, value)| (name, value.into())).collect();
        let mut job = Self {
            id: input.id,
            args: Some(input.args.into_iter().map(Into::into).collect()),
            env: Some(env).filter(|env| !env.is_empty()),
            files: Some(input.files).filter(|files| !files.is_empty()),
            ..Self::default()
        };
        match input.stdin {
            Stdin::Empty => {}
            Stdin::Bytes(bytes) => match String::from_utf8(bytes) {
                Ok(text) => job.stdin = Some(text),
                Err(error) => job.stdin_base64 = Some(BASE64_STANDARD.encode(error.as_bytes())),
            },
            Stdin::File(path) => job.stdin_file = Some(path.to_string_lossy().into()),
        }
        job
    }
}
