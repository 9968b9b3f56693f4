//! Tells from a component's own imports and exports whether it is a command of WASI 0.2.

use anyhow::Result;
use wasmparser::{Parser, Payload, WasmFeatures};

pub(super) const RUN: &str = "wasi:cli/run";
/// A message lists no more names than this.
const MAX_NAMED: usize = 4;

/// An interface's name without its version, if that is 0.2.
pub(super) fn of_wasi_0_2(name: &str) -> Option<&str> {
    let (interface, version) = name.split_once('@')?;
    let version = version.split_once('+').map_or(version, |(version, _build)| version);
    let is_release = version.strip_prefix("0.2.").is_some_and(|patch| patch.parse::<u64>().is_ok());
    (is_release && interface.starts_with("wasi:")).then_some(interface)
}

/// A sentence for each reason why it is not.
pub(crate) fn refusals(wasm: &[u8]) -> Result<Vec<String>> {
    let (mut imports, mut exports, mut depth) = (Vec::new(), Vec::new(), 0);
    let mut parser = Parser::new(0);
    parser.set_features(WasmFeatures::all());
    for payload in parser.parse_all(wasm) {
        match payload? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentImportSection(section) if depth == 1 => {
                imports.extend(section.into_iter().flatten().map(|import| import.name.name))
            }
            Payload::ComponentExportSection(section) if depth == 1 => {
                exports.extend(section.into_iter().flatten().map(|export| export.name.name))
            }
            _ => {}
        }
    }
    let is_0_3 = |name: &&str| name.starts_with("wasi:") && name.contains("@0.3.");
    let of_0_3: Vec<_> = exports.iter().chain(&imports).copied().filter(is_0_3).collect();
    let mut refusals = Vec::new();
    if !of_0_3.is_empty() {
        let names = listed(&of_0_3);
        refusals
            .push(format!("it needs WASI 0.3 ({names}): build for `wasm32-wasip2` and not `wasm32-wasip3`"));
    }
    if !exports.iter().any(|name| of_wasi_0_2(name) == Some(RUN) || is_0_3(name) && name.starts_with(RUN)) {
        refusals.push(format!(
            "it is a component of another world than a command, with no export `{RUN}@0.2` (it exports {}): \
             build a program with a `main`, or for the world `wasi:cli/command`",
            listed(&exports)
        ));
    }
    Ok(refusals)
}

fn listed(names: &[&str]) -> String {
    match names.len() {
        0 => "nothing".into(),
        1..=MAX_NAMED => names.join(", "),
        count => format!("{} and {} more", names[..MAX_NAMED].join(", "), count - MAX_NAMED),
    }
}
