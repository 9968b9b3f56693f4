//! The environment variables that configure the emulator.

use std::path::PathBuf;
use std::sync::LazyLock;

/// Where `make emulator` puts nvdisasm, and where its listings are kept.
pub const TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/emulator");

/// Which lanes run first when a branch splits a warp. No result may depend on it.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    LowestAddress,
    HighestAddress,
    Random,
}

pub struct Settings {
    pub multiprocessors: u32,
    /// Of the virtual clock, which events report.
    pub megahertz: u32,
    /// As `cuDriverGetVersion` gives it: 12090 is CUDA 12.9.
    pub driver_version: u32,
    pub order: Order,
    pub log: Option<PathBuf>,
    pub profile: Option<PathBuf>,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
    multiprocessors: number("SASS_SMS", 1),
    megahertz: number("SASS_MHZ", 1700),
    driver_version: number("SASS_DRIVER", 12090),
    order: match std::env::var("SASS_ORDER").as_deref() {
        Err(_) | Ok("lowest") => Order::LowestAddress,
        Ok("highest") => Order::HighestAddress,
        Ok("random") => Order::Random,
        Ok(other) => panic!("SASS_ORDER is {other:?}: expected lowest, highest or random"),
    },
    log: std::env::var_os("SASS_LOG").map(Into::into),
    profile: std::env::var_os("SASS_PROFILE").map(Into::into),
});

fn number(variable: &str, default: u32) -> u32 {
    let Ok(text) = std::env::var(variable) else { return default };
    let number = text.parse().ok().filter(|&number| number > 0);
    number.unwrap_or_else(|| panic!("{variable} is {text:?}: expected a positive number"))
}

impl Settings {
    /// An H100 has 80 GiB for its 132 multiprocessors.
    pub fn memory_bytes(&self) -> u64 {
        ((80 << 30) * u64::from(self.multiprocessors) / 132).max(1 << 30)
    }
}
