//! Finds all that keeps a module from running, where [`crate::Program::new`] stops at the first thing.

use crate::module::Module;
use crate::{Import, ImportKind, Linked, Signature, component, validate};
use anyhow::{Result, anyhow};
use gpuwasm_cl::hypercall::Input;
use wasmparser::{CompositeInnerType, Parser, Payload, TypeRef, WasmFeatures};

/// Gives a sentence for each unsupported proposal that a module needs, and for each import that is
/// not a function or that `check` refuses. It fails if the module is not valid at all.
pub fn survey(wasm: &[u8], check: &mut dyn FnMut(Import) -> Result<()>) -> Result<Vec<String>> {
    let needed = validate::unsupported(wasm)?.map(|(names, _)| names).unwrap_or_default();
    let mut problems: Vec<_> = needed.iter().map(|name| format!("unsupported proposal: {name}")).collect();
    if Parser::is_component(wasm) {
        problems.extend(component::refusals(wasm)?);
        return Ok(if problems.is_empty() { survey_fused(wasm, check) } else { problems });
    }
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
                        TypeRef::Memory(ty) => {
                            check(Import { module, name, kind: ImportKind::Memory(ty.into()) })
                        }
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

/// A component's imports are known as core functions only once it is fused.
fn survey_fused(wasm: &[u8], check: &mut dyn FnMut(Import) -> Result<()>) -> Vec<String> {
    let mut errors = Vec::new();
    let fused = Module::new(&mut wasm.to_vec(), &mut |import| {
        errors.extend(check(import).err());
        Ok(Linked::Hypercall(0, Input::Nothing))
    });
    errors.into_iter().chain(fused.err()).map(|error| format!("{error:#}")).collect()
}
