//! Finds all that keeps a module from running, where [`crate::Program::new`] stops at the first thing.

use crate::{Import, ImportKind, Limits, Signature, validate};
use anyhow::{Result, anyhow};
use wasmparser::{CompositeInnerType, Parser, Payload, TypeRef, WasmFeatures};

/// Gives a sentence for each unsupported proposal that a module needs, and for each import that is
/// not a function or that `check` refuses. It fails if the module is not valid at all.
pub fn survey(wasm: &[u8], check: &mut dyn FnMut(Import) -> Result<()>) -> Result<Vec<String>> {
    let needed = validate::unsupported(wasm)?.map(|(names, _)| names).unwrap_or_default();
    let mut problems: Vec<_> = needed.iter().map(|name| format!("unsupported proposal: {name}")).collect();
    let (mut parser, mut signatures) = (Parser::new(0), Vec::new());
    parser.set_features(WasmFeatures::all());
    for payload in parser.parse_all(wasm) {
        match payload? {
            Payload::TypeSection(groups) => {
                for group in groups {
                    signatures.extend(group?.types().map(|ty| match &ty.composite_type.inner {
                        CompositeInnerType::Func(function) => Signature::new(function).ok(),
                        _ => None,
                    }));
                }
            }
            Payload::ImportSection(imports) => {
                for import in imports.into_imports() {
                    let wasmparser::Import { module, name, ty } = import?;
                    let checked = match ty {
                        TypeRef::Func(ty) => match &signatures[ty as usize] {
                            Some(signature) => {
                                check(Import { module, name, kind: ImportKind::Function(signature) })
                            }
                            None => {
                                Err(anyhow!("unknown import {module:?} {name:?}, of an unsupported type"))
                            }
                        },
                        TypeRef::Memory(ty) => check(Import {
                            module,
                            name,
                            kind: ImportKind::Memory(Limits::new(ty.initial, ty.maximum)),
                        }),
                        _ => {
                            Err(anyhow!("unknown import {module:?} {name:?}: only functions can be imported"))
                        }
                    };
                    problems.extend(checked.err().map(|error| format!("{error:#}")));
                }
            }
            _ => {}
        }
    }
    Ok(problems)
}
