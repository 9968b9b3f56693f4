//! Writes down what the modules that wasmi cannot run gave, for `peer.py`.

use super::compare::{Ending, Seen, signature};
use super::merge::{Merged, Part};
use gpuwasm::{Value, unstable};
use gpuwasm_compiler::Program;
use serde_json::json;
use sha2::{Digest, Sha256};
use std::path::PathBuf;

/// The calls of a module's first lane.
pub struct Record {
    path: PathBuf,
    steps: Vec<serde_json::Value>,
}

impl Record {
    /// `None` unless `GPUWASM_TEST_FOR_PEER` names a folder.
    pub fn new(parts: &[Part], merged: &Merged) -> Option<Self> {
        let folder = std::env::var_os("GPUWASM_TEST_FOR_PEER").filter(|_| parts[0].has_exceptions)?;
        let path = PathBuf::from(folder).join(format!("{}.wasm", parts[0].seed));
        std::fs::write(&path, &merged.wasm).unwrap();
        Some(Self { path, steps: Vec::new() })
    }

    /// If it `restarts`, the next call is to a new instance.
    pub fn add(
        &mut self,
        program: &Program,
        names: &[String; 2],
        args: &[Vec<Value>; 2],
        seen: &Seen,
        restarts: bool,
    ) {
        let call = |which: usize, ending: &Ending| {
            let signature = signature(program, &names[which]);
            let [params, results] = [&signature.params, &signature.results]
                .map(|types| types.iter().map(ToString::to_string).collect::<Vec<_>>());
            let args: Vec<_> = args[which].iter().map(|&value| unstable::bits(value).to_string()).collect();
            let gave = match ending {
                Ending::Returned(values) => values.iter().map(ToString::to_string).collect(),
                Ending::Trapped(kind) => json!(kind),
                Ending::CutShort => json!(null),
            };
            json!({"name": names[which], "params": params, "results": results, "args": args, "gave": gave})
        };
        let state = seen.state.as_ref().filter(|_| seen.ending != Ending::CutShort);
        let calls = state.map(|(state, _)| [call(0, &seen.ending), call(1, state)]);
        let memory = state.map(|(_, memory)| format!("{:x}", Sha256::digest(memory)));
        self.steps.push(json!({"calls": calls, "memory": memory, "restarts": restarts}));
    }

    pub fn save(self) {
        std::fs::write(self.path.with_extension("json"), json!(self.steps).to_string()).unwrap();
    }
}
