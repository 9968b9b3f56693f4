//! `gpuwasm devices`.

use crate::cli::terminal::print;
use anyhow::Result;
use gpuwasm::{DeviceInfo, DeviceKind};
use serde_json::json;
use std::fmt::Write;

pub fn list(as_json: bool) -> Result<()> {
    let devices = gpuwasm::devices();
    if as_json {
        let rows: Vec<_> = devices.iter().enumerate().map(|(rank, device)| row(device, rank == 0)).collect();
        return print(format_args!("{:#}\n", json!(rows)));
    }
    let mut out = String::new();
    for (rank, device) in devices.iter().enumerate() {
        let DeviceInfo { id, name, driver, compute_units, .. } = device;
        let default = if rank == 0 { " (default)" } else { "" };
        writeln!(out, "{id:9} {name}{default}")?;
        let gib = device.memory as f64 / f64::from(1 << 30);
        let shared =
            if device.kind == DeviceKind::Gpu && device.shares_host_memory { " of the host's" } else { "" };
        let warps = device.warp_lanes.map_or(String::new(), |lanes| format!(" warps of {lanes},"));
        writeln!(
            out,
            "{:9} {}, {compute_units} compute units,{warps} {gib:.1} GiB{shared}, {driver}",
            "",
            kind(device)
        )?;
        for line in shortcomings(device) {
            writeln!(out, "{:9} {line}", "")?;
        }
        if let Some(reason) = &device.unusable {
            writeln!(out, "{:9} unusable: {reason}", "")?;
        }
    }
    for advice in gpuwasm::driver_advice() {
        writeln!(out, "{advice}")?;
    }
    print(out)
}

/// A line for each thing that the probe has found it to lack.
pub fn shortcomings(device: &DeviceInfo) -> Vec<String> {
    let types = device.emulated_floats();
    let emulation =
        (!types.is_empty()).then(|| format!("emulates {} in software: exact, but slow", types.join(" and ")));
    let nesting = device
        .misruns_nesting
        .then(|| "only interprets, since its driver gets deeply nested branches wrong".into());
    emulation.into_iter().chain(nesting).collect()
}

fn kind(device: &DeviceInfo) -> &'static str {
    match device.kind {
        DeviceKind::Gpu => "gpu",
        DeviceKind::Cpu => "cpu",
        _ => "simulator",
    }
}

fn row(device: &DeviceInfo, default: bool) -> serde_json::Value {
    json!({
        "id": device.id.to_string(),
        "name": device.name,
        "driver": device.driver,
        "kind": kind(device),
        "compute_units": device.compute_units,
        "memory": device.memory,
        "shares_host_memory": device.shares_host_memory,
        "warp_lanes": device.warp_lanes,
        "subgroups": device.has_subgroups,
        "emulated_floats": device.emulated_floats(),
        "can_compile": device.can_compile(),
        "default": default,
        "unusable": device.unusable,
    })
}
