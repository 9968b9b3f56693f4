//! A valid module, lowered and linked. It does not depend on any device.

use super::symbols::Symbols;
use super::{HostImport, Intrinsic, binary, link_function};
use anyhow::Result;
use gpuwasm_compiler::{Export, Import, ImportKind, Linked, Program};
use std::sync::Arc;

pub(crate) struct GuestModule {
    pub program: Arc<Program>,
    pub symbols: Symbols,
    pub hash: blake3::Hash,
    /// A guest's `argv[0]`.
    pub name: String,
    /// Whether it exports its memory as `memory`, without which each WASI call traps.
    pub exports_memory: bool,
    /// The imports that are not WASI's, in the order of their hypercall numbers.
    pub host_imports: Vec<HostImport>,
    pub has_barrier: bool,
}

impl GuestModule {
    /// `link_state` supplies the imports that are not functions.
    pub fn new(
        name: &str,
        bytes: Vec<u8>,
        link_state: &mut dyn FnMut(Import) -> Result<Linked>,
    ) -> Result<Self> {
        let wasm = binary(bytes)?;
        let hash = blake3::hash(&wasm);
        let mut host_imports: Vec<HostImport> = Vec::new();
        let program = Arc::new(Program::new(wasm, &mut |import| match import.kind {
            ImportKind::Function(signature) => link_function(import, signature, &mut host_imports),
            _ => link_state(import),
        })?);
        Ok(Self {
            symbols: Symbols::new(program.clone()),
            hash,
            name: name.into(),
            exports_memory: program.export("memory") == Some(Export::Memory),
            has_barrier: host_imports
                .iter()
                .any(|import| matches!(import.intrinsic, Some(Intrinsic::Barrier(_)))),
            host_imports,
            program,
        })
    }
}
