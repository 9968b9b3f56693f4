//! Reads a module's bytes, in the binary or the text format, within the limits on their size.

use anyhow::{Context, Result, bail, ensure};
use gpuwasm_compiler::{MAX_MODULE_BYTES, check_module_bytes};
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// Parsing takes some tens of bytes of memory for each byte of text.
const MAX_TEXT_BYTES: usize = 256 << 20;
/// A message may quote a line of the file, which can be as long as the file.
const MAX_QUOTED_CHARS: usize = 600;

/// A file's name and content.
pub(crate) fn read(path: &Path) -> Result<(String, Vec<u8>)> {
    let whole = || -> Result<_> {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        check_module_bytes(file.metadata()?.len())?;
        // A pipe has no length, and may have no end.
        file.take(MAX_MODULE_BYTES + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let bytes = whole().with_context(|| format!("cannot read {}", path.display()))?;
    Ok((path.file_name().unwrap_or_default().to_string_lossy().into(), bytes))
}

/// A module in the binary format, from one in either.
pub(crate) fn binary(bytes: Vec<u8>) -> Result<Vec<u8>> {
    check_module_bytes(bytes.len() as u64)?;
    ensure!(!bytes.is_empty(), "not a WebAssembly module: it is empty");
    // A file that ends within the magic number is a truncated binary.
    if b"\0asm".starts_with(&bytes[..bytes.len().min(4)]) {
        return Ok(bytes);
    }
    ensure!(
        bytes.len() <= MAX_TEXT_BYTES,
        "it has no wasm header, and is larger than the limit of 256 MiB for a module as text"
    );
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "not a WebAssembly module: it has no wasm header and is not text");
    wat::parse_str(text).or_else(|error| {
        let message: String = error.to_string().chars().take(MAX_QUOTED_CHARS).collect();
        bail!("not a WebAssembly module: it has no wasm header, and as text it is invalid: {message}")
    })
}
