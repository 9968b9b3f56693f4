//! Decides whether a module is valid and within the supported proposals, and if not, says why.

use anyhow::{Result, bail};
use wasmparser::{Parser, Validator, WasmFeatures as Features};

pub(crate) const SUPPORTED: Features = Features::WASM2.difference(Features::SIMD);

/// Each comes before the proposals that it builds on, so that the most specific one is named.
const UNSUPPORTED: &[(Features, &str)] = &[
    (Features::STACK_SWITCHING, "stack switching"),
    (Features::GC, "garbage collection (GC)"),
    (Features::FUNCTION_REFERENCES, "typed function references"),
    (Features::LEGACY_EXCEPTIONS, "legacy exceptions"),
    (Features::EXCEPTIONS, "exceptions"),
    (Features::THREADS, "threads (shared memory and atomics)"),
    (Features::MEMORY64, "memory64"),
    (Features::MULTI_MEMORY, "multiple memories"),
    (Features::CUSTOM_PAGE_SIZES, "custom page sizes"),
    (Features::WIDE_ARITHMETIC, "wide arithmetic"),
    (Features::TAIL_CALL, "tail calls"),
    (Features::EXTENDED_CONST, "extended constant expressions"),
    (Features::RELAXED_SIMD, "relaxed SIMD"),
    (Features::SIMD, "SIMD (v128)"),
];

/// Offsets into a module are kept in 32 bits.
const MAX_MODULE_BYTES: usize = 1 << 30;

pub(crate) fn validate(wasm: &[u8]) -> Result<()> {
    if wasm.len() > MAX_MODULE_BYTES {
        bail!("the module is larger than the limit of 1 GiB");
    }
    if Parser::is_component(wasm) {
        bail!("this is a component, and only core modules run: build it for wasm32-wasip1");
    }
    let check = |features| Validator::new_with_features(features).validate_all(wasm).map(drop);
    let Err(error) = check(SUPPORTED) else {
        return Ok(());
    };
    let mut features = UNSUPPORTED.iter().fold(SUPPORTED, |all, (one, _)| all | *one);
    if let Err(error) = check(features) {
        if error.message().contains("unexpected end") {
            bail!("the module is truncated: {error}");
        }
        bail!("invalid module: {error}");
    }
    let mut needed = Vec::new();
    for &(feature, name) in UNSUPPORTED {
        match check(features - feature) {
            Ok(()) => features -= feature,
            Err(_) => needed.push(name),
        }
    }
    bail!("the module needs an unsupported proposal: {}: {error}", needed.join(", "))
}
