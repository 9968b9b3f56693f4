//! Decides whether a module is valid and within the supported proposals, and if not, says why.

use anyhow::{Result, bail};
use wasmparser::{Parser, Validator, WasmFeatures as Features};

pub(crate) const SUPPORTED: Features = Features::WASM2
    .union(Features::RELAXED_SIMD)
    .union(Features::TAIL_CALL)
    .union(Features::EXTENDED_CONST)
    .union(Features::EXCEPTIONS);

/// Each comes before the proposals that it builds on, so that the most specific one is named.
const UNSUPPORTED: &[(Features, &str)] = &[
    (Features::STACK_SWITCHING, "stack switching"),
    (Features::GC, "garbage collection (GC)"),
    (Features::FUNCTION_REFERENCES, "typed function references"),
    (
        Features::LEGACY_EXCEPTIONS,
        "legacy exceptions (compile with `-mllvm -wasm-use-legacy-eh=false`, or convert the module with \
         `wasm-opt --translate-to-exnref`)",
    ),
    (
        Features::THREADS,
        "threads (build for `wasm32-wasip1` and not `wasm32-wasip1-threads`, without `-pthread` or `-matomics`)",
    ),
    (Features::MEMORY64, "memory64 (build for `wasm32` and not `wasm64`)"),
    (Features::MULTI_MEMORY, "multiple memories (merge them with `wasm-opt --multi-memory-lowering`)"),
    (Features::CUSTOM_PAGE_SIZES, "custom page sizes (link without `--page-size`)"),
    (Features::WIDE_ARITHMETIC, "wide arithmetic (compile with `-mno-wide-arithmetic`)"),
];

/// Offsets into a module are kept in 32 bits.
const MAX_MODULE_BYTES: usize = 1 << 30;

pub(crate) fn validate(wasm: &[u8]) -> Result<()> {
    let Some((needed, error)) = unsupported(wasm)? else { return Ok(()) };
    bail!("the module needs an unsupported proposal: {}: {error}", needed.join(", "))
}

/// The proposals that a valid module needs and we lack, if any, and where it first uses one.
pub(crate) fn unsupported(wasm: &[u8]) -> Result<Option<(Vec<&'static str>, String)>> {
    if wasm.len() > MAX_MODULE_BYTES {
        bail!("the module is larger than the limit of 1 GiB");
    }
    if Parser::is_component(wasm) {
        bail!("this is a component, and only core modules run: build it for wasm32-wasip1");
    }
    let check = |features| Validator::new_with_features(features).validate_all(wasm).map(drop);
    let Err(error) = check(SUPPORTED) else {
        return Ok(None);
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
    Ok(Some((needed, error.to_string())))
}
