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
        writeln!(out, "{:9} {}, {compute_units} compute units, {gib:.1} GiB, {driver}", "", kind(device))?;
        if let Some(reason) = &device.unusable {
            writeln!(out, "{:9} unusable: {reason}", "")?;
        }
    }
    for advice in gpuwasm::driver_advice() {
        writeln!(out, "{advice}")?;
    }
    print(out)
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
        "default": default,
        "unusable": device.unusable,
    })
}
