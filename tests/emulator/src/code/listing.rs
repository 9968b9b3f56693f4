//! Has nvdisasm list a cubin's code, and reads that. An instruction takes two lines, each with a word of its encoding:
//!
//! ```text
//! .text.wasm_entry:
//!     /*0000*/  LDC R1, c[0x0][0x28] ;  /* 0x00000a00ff017b82 */
//!                                       /* 0x000fe20000000800 */
//! ```

use super::{Instruction, Kernel};
use crate::settings::TOOLS;
use anyhow::{Context, Result, ensure};
use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use tempfile::NamedTempFile;

/// The kernels, with their names, code and functions.
pub fn kernels(cubin: &[u8]) -> Result<Vec<Kernel>> {
    disassemble(cubin)?.split("\n.text.").skip(1).map(kernel).collect()
}

/// nvdisasm takes seconds, so its listings are kept.
fn disassemble(cubin: &[u8]) -> Result<String> {
    let folder = Path::new(TOOLS).join("listings");
    let path = folder.join(blake3::hash(cubin).to_string());
    if let Ok(listing) = fs::read_to_string(&path) {
        return Ok(listing);
    }
    let mut input = NamedTempFile::new()?;
    input.write_all(cubin)?;
    let mut nvdisasm = Command::new(Path::new(TOOLS).join("nvdisasm"));
    nvdisasm.args(["--print-code", "--print-instruction-encoding", "--no-dataflow"]).arg(input.path());
    let output = nvdisasm.output().context("cannot run nvdisasm, which `make emulator` installs")?;
    ensure!(output.status.success(), "nvdisasm failed: {}", String::from_utf8_lossy(&output.stderr));
    // Most of the text is padding.
    let lines = str::from_utf8(&output.stdout)?.lines();
    let listing: String =
        lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect();
    fs::create_dir_all(&folder)?;
    let mut file = NamedTempFile::new_in(&folder)?;
    file.write_all(listing.as_bytes())?;
    file.persist(path)?;
    Ok(listing)
}

/// `section` starts with the kernel's name and a colon.
fn kernel(section: &str) -> Result<Kernel> {
    let (mut labels, mut instructions) = (HashMap::new(), Vec::new());
    let mut kernel =
        Kernel { name: section.split(':').next().unwrap_or_default().into(), ..Kernel::default() };
    let mut lines = section.lines().take_while(|line| !line.starts_with(".section"));
    while let Some(line) = lines.next() {
        if let Some(label) = line.strip_suffix(':') {
            labels.insert(label, instructions.len());
            if label.starts_with('$') {
                kernel.functions.insert(instructions.len(), function_name(label).into());
            }
        } else if let Some((_address, rest)) = line.strip_prefix("/*").and_then(|line| line.split_once("*/"))
        {
            // A remark in `(* *)` may stand ahead of the semicolon.
            let text = rest.split(';').next().and_then(|text| text.split("(*").next()).unwrap_or_default();
            instructions.push((text.trim(), [encoding(rest)?, encoding(lines.next().unwrap_or_default())?]));
        }
    }
    kernel.code =
        instructions.into_iter().map(|(text, words)| Instruction::parse(text, words, &labels)).collect();
    Ok(kernel)
}

fn encoding(line: &str) -> Result<u64> {
    let digits = line.rsplit_once("/* 0x").and_then(|(_, rest)| rest.strip_suffix(" */"));
    Ok(u64::from_str_radix(digits.with_context(|| format!("there is no encoding in {line:?}"))?, 16)?)
}

/// From a label such as `$wasm_entry$_ZN8internal9interpretEP2Vml`, in which each name follows its length.
fn function_name(label: &str) -> &str {
    let mut name = label.rsplit('$').next().unwrap_or(label);
    let mut rest = name.strip_prefix("_ZN").unwrap_or_default();
    loop {
        let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        match digits.parse().ok().and_then(|length| after.split_at_checked(length)) {
            Some(parts) => (name, rest) = parts,
            None => return name,
        }
    }
}
