//! The values that options take.

use super::NUMBER_MARK;
use clap::builder::{OsStringValueParser, TypedValueParser};
use gpuwasm::DeviceChoice;
use std::ffi::OsString;
use std::time::Duration;

/// A folder of the host, and the guest's name for it.
#[derive(Clone)]
pub struct Mount {
    pub host: String,
    pub guest: String,
}

pub fn guest_argument() -> impl TypedValueParser<Value = OsString> {
    OsStringValueParser::new()
        .map(|word| word.to_str().map(|text| text.trim_start_matches(NUMBER_MARK).into()).unwrap_or(word))
}

/// An empty environment variable is one that is not set.
pub fn device(text: &str) -> anyhow::Result<DeviceChoice> {
    if text.is_empty() { Ok(DeviceChoice::Auto) } else { text.parse() }
}

pub fn variable(text: &str) -> Result<(String, Option<String>), &'static str> {
    match text.split_once('=') {
        _ if text.is_empty() || text.starts_with('=') => Err("it has no name"),
        Some((name, value)) => Ok((name.into(), Some(value.into()))),
        None => Ok((text.into(), std::env::var(text).ok())),
    }
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    parse_size::parse_size(text).map_err(|_| "expected a size such as 65536, 512KiB or 64MiB")
}

pub fn stack_size(text: &str) -> Result<u64, &'static str> {
    Some(size(text)?).filter(|&bytes| bytes <= gpuwasm::Batch::MAX_STACK).ok_or("it can be 1GiB at most")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(|| humantime::parse_duration(text).ok())
        .ok_or("expected a time such as 5s, 200ms or 2min")
}

pub fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("expected a percentage from 0 to 100")
}

pub fn mount(text: &str) -> Result<Mount, &'static str> {
    match text.split_once("::").unwrap_or((text, text)) {
        ("", _) | (_, "") => Err("expected a folder, such as data or data::/data"),
        (host, guest) => Ok(Mount { host: host.into(), guest: guest.into() }),
    }
}

pub fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.to_lowercase().as_str() {
        "comma" => Ok(b','),
        "semicolon" => Ok(b';'),
        "tab" | "\\t" => Ok(b'\t'),
        _ => match text.as_bytes() {
            &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
            _ => Err("expected one character, such as ';', or tab"),
        },
    }
}
