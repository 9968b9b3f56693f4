//! Gives each imported function its hypercall number. WASI's are fixed, and the others follow them.

use super::Intrinsic;
use anyhow::{Result, bail, ensure};
use gpuwasm_cl::Type;
use gpuwasm_cl::hypercall::{HYPERCALL_HOST, Input, WASI_MODULE, Wasi};
use gpuwasm_compiler::{Import, Linked, Signature, ValueType};

/// An imported function that is not WASI's.
#[derive(Clone)]
pub(crate) struct HostImport {
    pub module: String,
    pub name: String,
    pub signature: Signature,
    /// What it is, if we supply it.
    pub intrinsic: Option<Intrinsic>,
}

/// Refuses an import that is not a function.
pub(crate) fn unknown_import(import: Import) -> Result<Linked> {
    bail!("unknown import {:?} {:?}: only functions can be imported", import.module, import.name)
}

/// Adds one that is not WASI's to `host_imports`. Whether anything supplies it is a batch's concern.
pub(crate) fn link_function(
    import: Import,
    signature: &Signature,
    host_imports: &mut Vec<HostImport>,
) -> Result<Linked> {
    let known = Wasi::ALL.iter().find(|call| import.module == WASI_MODULE && import.name == call.name());
    let Some(&call) = known else {
        let intrinsic = Intrinsic::named(import.module, import.name);
        intrinsic
            .iter()
            .try_for_each(|intrinsic| check_type(import.name, &intrinsic.signature(), signature))?;
        host_imports.push(HostImport {
            module: import.module.into(),
            name: import.name.into(),
            signature: signature.clone(),
            intrinsic,
        });
        return Ok(Linked::Hypercall(HYPERCALL_HOST + host_imports.len() as u32 - 1, Input::Nothing));
    };
    let expected = Signature {
        params: call.param_types().map(ValueType::Number).collect(),
        results: call.returns().then_some(ValueType::Number(Type::I32)).into_iter().collect(),
    };
    check_type(call.name(), &expected, signature)?;
    Ok(Linked::Hypercall(call.number(), call.input()))
}

fn check_type(name: &str, expected: &Signature, signature: &Signature) -> Result<()> {
    ensure!(signature == expected, "incompatible import type: {name} is {expected}, not {signature}");
    Ok(())
}
