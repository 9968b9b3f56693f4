//! Decides whether a module is valid and within the supported proposals, and if not, says why.

use crate::limits::{
    self, MAX_LOCALS, MAX_NESTING, MAX_SIZE_PER_BYTE, MAX_TABLES, check_frame, check_module_bytes,
};
use anyhow::{Result, bail, ensure};
use wasmparser::{
    BinaryReaderError, CompositeInnerType, FuncValidator, FuncValidatorAllocations, FunctionBody, Operator,
    Parser, ValidPayload, Validator, ValidatorResources, WasmFeatures as Features,
};

pub(crate) const SUPPORTED: Features = Features::WASM2
    .union(Features::RELAXED_SIMD)
    .union(Features::TAIL_CALL)
    .union(Features::EXTENDED_CONST)
    .union(Features::EXCEPTIONS)
    .union(Features::MULTI_MEMORY)
    .union(Features::WIDE_ARITHMETIC)
    .union(Features::FUNCTION_REFERENCES)
    .union(Features::MEMORY64)
    .union(Features::COMPONENT_MODEL);

/// Each comes before the proposals that it builds on, so that the most specific one is named.
const UNSUPPORTED: &[(Features, &str)] = &[
    (
        Features::CM_THREADING
            .union(Features::CM_ASYNC_STACKFUL)
            .union(Features::CM_MORE_ASYNC_BUILTINS)
            .union(Features::CM_ERROR_CONTEXT)
            .union(Features::CM_ASYNC),
        "async components, as in WASI 0.3 (build for `wasm32-wasip2` and not `wasm32-wasip3`)",
    ),
    (
        Features::CM_MAP.union(Features::CM_IMPLEMENTS).union(Features::CM_FIXED_LENGTH_LISTS),
        "types and names of components that came after WASI 0.2 (build for the world `wasi:cli/command@0.2`)",
    ),
    (Features::STACK_SWITCHING, "stack switching"),
    (
        Features::GC,
        "garbage collection (GC) (no flag avoids it in Kotlin, Dart or OCaml; build MoonBit with `--target wasm`, \
         and not `wasm-gc`)",
    ),
    (
        Features::LEGACY_EXCEPTIONS,
        "legacy exceptions (compile with `-mllvm -wasm-use-legacy-eh=false`, or convert the module with \
         `wasm-opt --translate-to-exnref`)",
    ),
    (
        Features::THREADS,
        "threads (build for `wasm32-wasip1` and not `wasm32-wasip1-threads`, without `-pthread` or `-matomics`)",
    ),
    (Features::CUSTOM_PAGE_SIZES, "custom page sizes (link without `--page-size`)"),
];

pub(crate) fn validate(wasm: &[u8]) -> Result<()> {
    let Some((needed, error)) = unsupported(wasm)? else { return Ok(()) };
    bail!("the module needs an unsupported proposal: {}: {error}", needed.join(", "))
}

/// The proposals that a valid module needs and we lack, if any, and where it first uses one.
pub(crate) fn unsupported(wasm: &[u8]) -> Result<Option<(Vec<&'static str>, String)>> {
    check_module_bytes(wasm.len() as u64)?;
    let Some(error) = flaw(wasm, SUPPORTED)? else {
        return Ok(None);
    };
    let mut features = UNSUPPORTED.iter().fold(SUPPORTED, |all, (one, _)| all | *one);
    if let Some(error) = flaw(wasm, features)? {
        match error.message() {
            message if message.contains("unexpected end") => bail!("the module is truncated: {error}"),
            "function params size is out of bounds" | "function returns size is out of bounds" => {
                bail!("a function type exceeds the limit of 1000 parameters or results")
            }
            "catches size is out of bounds" => {
                bail!("a try_table exceeds the limit of 10000 catches: {error}")
            }
            "string size out of bounds" => bail!("a name exceeds the limit of 100000 bytes: {error}"),
            message if message.starts_with("effective type size") => {
                bail!(
                    "the imports and exports, with their parameters and results, exceed the limit of 1000000"
                )
            }
            _ => bail!("invalid module: {error}"),
        }
    }
    let mut needed = Vec::new();
    for &(feature, name) in UNSUPPORTED {
        match flaw(wasm, features - feature)? {
            None => features -= feature,
            Some(_) => needed.push(name),
        }
    }
    Ok(Some((needed, error.to_string())))
}

/// Why a module is not valid with these features, if it is not. It fails if it is past a limit.
fn flaw(wasm: &[u8], features: Features) -> Result<Option<BinaryReaderError>> {
    check_module(wasm, features).err().map(anyhow::Error::downcast).transpose()
}

fn check_module(wasm: &[u8], features: Features) -> Result<()> {
    let (mut parser, mut validator) = (Parser::new(0), Validator::new_with_features(features));
    parser.set_features(features);
    let (mut functions, mut allowance) = (Vec::new(), None);
    for payload in parser.parse_all(wasm) {
        match validator.payload(&payload?)? {
            ValidPayload::Func(function, body) => functions.push((function, body)),
            ValidPayload::End(types) => {
                let types = types.as_ref();
                ensure!(
                    types.table_count() as usize <= MAX_TABLES,
                    "the module exceeds the limit of {MAX_TABLES} tables"
                );
                let is_wide = |index| match &types[types.core_type_at_in_module(index)].composite_type.inner {
                    CompositeInnerType::Func(ty) => {
                        ty.params().len() + ty.results().len() > 2 * MAX_SIZE_PER_BYTE
                    }
                    _ => true,
                };
                if (0..types.core_type_count_in_module()).any(is_wide) {
                    allowance = Some(limits::module_size(wasm.len()));
                }
            }
            _ => {}
        }
    }
    let mut allocations = FuncValidatorAllocations::default();
    for (function, body) in functions {
        let mut validator = function.into_validator(allocations);
        check_function(&mut validator, &body, &mut allowance)?;
        allocations = validator.into_allocations();
    }
    Ok(())
}

/// The validator sets no limit on its own stacks, and a call of two bytes can push 1,000 operands.
/// Nor does it on its time, so where types are that wide there is an `allowance` of values to check.
fn check_function(
    validator: &mut FuncValidator<ValidatorResources>,
    body: &FunctionBody,
    allowance: &mut Option<usize>,
) -> Result<()> {
    let (index, mut reader) = (validator.index(), body.get_binary_reader());
    for _ in 0..reader.read_var_u32()? {
        let (offset, count) = (reader.original_position(), reader.read_var_u32()?);
        ensure!(
            u64::from(validator.len_locals()) + u64::from(count) <= MAX_LOCALS,
            "function {index} exceeds the limit of {MAX_LOCALS} locals"
        );
        validator.define_locals(offset, count, reader.read()?)?;
    }
    while !reader.eof() {
        if let Some(left) = allowance {
            let operator = reader.peek_operator(&validator.visitor(reader.original_position()))?;
            let (pops, pushes) = operator.operator_arity(&*validator).unwrap_or_default();
            let times =
                if let Operator::BrTable { targets } = operator { targets.len() as usize + 1 } else { 1 };
            let moved = times * pops.max(pushes) as usize;
            ensure!(
                moved <= *left,
                "the module exceeds the limit of {MAX_SIZE_PER_BYTE} values moved per byte"
            );
            *left -= moved;
        }
        reader.visit_operator(&mut validator.visitor(reader.original_position()))??;
        check_frame(index, validator.operand_stack_height() as usize)?;
        // The function's body is a frame too.
        ensure!(
            validator.control_stack_height() <= MAX_NESTING + 1,
            "function {index} exceeds the limit of {MAX_NESTING} nested blocks"
        );
    }
    Ok(reader.finish_expression(&validator.visitor(reader.original_position()))?)
}
