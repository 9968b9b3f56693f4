//! The results file: a line of JSON for each job, written as it ends.

use crate::args::Run;
use crate::exit::Usage;
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use gpuwasm::{Module, Outcome};
use serde_json::{Value, json};
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

/// The `v` of every row.
const FORMAT_VERSION: u32 = 1;

pub struct Results {
    /// `None` for stdout.
    file: Option<File>,
    name: String,
    key: String,
    args: Vec<String>,
    has_values: bool,
}

pub fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

impl Results {
    pub fn create(path: &Path, run: &Run, module: &Module) -> Result<Self> {
        let name = path.display().to_string();
        // A pipe or a device holds no results that could be lost.
        let replace = run.overwrite || path.metadata().is_ok_and(|existing| !existing.is_file());
        let file = match is_stdout(path) {
            true => None,
            false => match if replace { File::create(path) } else { File::create_new(path) } {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    return Err(Usage(format!("{name} exists; give --overwrite to replace it")).into());
                }
                file => Some(file.with_context(|| format!("cannot create {name}"))?),
            },
        };
        Ok(Self {
            file,
            name,
            key: key(run, module),
            args: run.args.clone(),
            has_values: run.invoke.is_some(),
        })
    }

    pub fn write(&mut self, outcome: &Outcome) -> Result<()> {
        let mut line = self.row(outcome).to_string();
        line.push('\n');
        let Some(file) = &mut self.file else { return crate::terminal::print(line) };
        file.write_all(line.as_bytes()).with_context(|| format!("cannot write to {}", self.name))
    }

    fn row(&self, outcome: &Outcome) -> Value {
        let mut row = json!({
            "v": FORMAT_VERSION,
            "index": outcome.index,
            "id": null,
            "key": self.key,
            "input": [],
            "args": self.args,
            "ok": outcome.ok(),
            "status": outcome.status.to_string(),
            "exit_code": outcome.exit_code,
            "fuel": outcome.fuel,
            "seconds": outcome.seconds,
        });
        for (name, bytes) in [("stdout", &outcome.stdout), ("stderr", &outcome.stderr)] {
            match std::str::from_utf8(bytes) {
                Ok(text) => row[name] = text.into(),
                Err(_) => row[format!("{name}_base64")] = BASE64_STANDARD.encode(bytes).into(),
            }
        }
        if let Some(trap) = &outcome.trap {
            let frames =
                trap.frames.iter().map(|frame| json!({"function": frame.function, "offset": frame.offset}));
            row["trap"] = json!({"kind": trap.kind, "frames": frames.collect::<Vec<_>>()});
            if let Some(address) = trap.address {
                row["trap"]["address"] = address.into();
            }
        }
        if let Some(message) = &outcome.message {
            row["message"] = message.as_str().into();
        }
        if self.has_values {
            row["values"] = outcome.values.iter().map(ToString::to_string).collect();
        }
        if outcome.memory_limit_hit {
            row["memory_limit_hit"] = true.into();
        }
        row
    }
}

/// Identifies what a job was given, limits aside. Stored rows depend on it, so it must not change:
/// an input that is added later may join the object only where it is in use.
fn key(run: &Run, module: &Module) -> String {
    let env: std::collections::BTreeMap<_, _> =
        run.env.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))).collect();
    let inputs = json!({"args": run.args, "env": env, "invoke": run.invoke});
    let hash = blake3::Hasher::new().update(&module.hash()).update(inputs.to_string().as_bytes()).finalize();
    hash.to_hex()[..32].into()
}
