//! Which devices to run on, as `--device` names them.

use anyhow::{Context, Result, bail, ensure};
use std::fmt;
use std::str::FromStr;

/// Which device to run on. It parses from, and prints as, what `--device` takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// An NVIDIA GPU through CUDA, else a GPU through OpenCL, else the better of [`DeviceChoice::Cpu`] and an
    /// OpenCL CPU, else the simulator. A GPU whose driver cannot build a kernel is passed over.
    #[default]
    Auto,
    /// The OpenCL device with this number, or the best one.
    OpenCl(Option<usize>),
    /// The CUDA device with this number, or the best one.
    Cuda(Option<usize>),
    /// The host's processor with no driver. Its C compiler builds hot code: `GPUWASM_CC`, else `clang`, else `cc`.
    Cpu,
    /// The interpreter on host threads, which needs no driver.
    Sim,
    /// Every usable GPU, each once. They take jobs from one batch.
    Gpus,
    /// These devices, which take jobs from one batch. It parses from a list such as `cuda:0,cuda:1`.
    Several(DeviceList),
}

/// Two or more different devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceList {
    /// The driver and the number of each, and then `None`s. The array keeps [`DeviceChoice`] a `Copy` type.
    members: [Option<(Driver, Option<u8>)>; DeviceList::MAX_DEVICES],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Driver {
    OpenCl,
    Cuda,
    Cpu,
    Sim,
}

impl DeviceList {
    const MAX_DEVICES: usize = 32;

    fn parse(text: &str) -> Result<Self> {
        let mut members = [None; Self::MAX_DEVICES];
        for (count, name) in text.split(',').enumerate() {
            ensure!(count < Self::MAX_DEVICES, "a list holds {} devices at most", Self::MAX_DEVICES);
            let (driver, number) = match parse_one(name)? {
                DeviceChoice::OpenCl(number) => (Driver::OpenCl, number),
                DeviceChoice::Cuda(number) => (Driver::Cuda, number),
                DeviceChoice::Cpu => (Driver::Cpu, None),
                DeviceChoice::Sim => (Driver::Sim, None),
                other => bail!("{other} cannot be part of a list"),
            };
            let number = number.map(u8::try_from).transpose().ok();
            let member = Some((driver, number.with_context(|| format!("there is no device {name}"))?));
            ensure!(!members.contains(&member), "{} is named twice", name.trim());
            members[count] = member;
        }
        Ok(Self { members })
    }

    /// Each device, in the order in which they were named.
    pub fn devices(self) -> impl Iterator<Item = DeviceChoice> {
        self.members.into_iter().flatten().map(|(driver, number)| match driver {
            Driver::OpenCl => DeviceChoice::OpenCl(number.map(usize::from)),
            Driver::Cuda => DeviceChoice::Cuda(number.map(usize::from)),
            Driver::Cpu => DeviceChoice::Cpu,
            Driver::Sim => DeviceChoice::Sim,
        })
    }
}

fn parse_one(text: &str) -> Result<DeviceChoice> {
    let (name, number) = match text.trim().split_once(':') {
        Some((name, number)) => (name, Some(number.parse().context("a number must follow the colon")?)),
        None => (text.trim(), None),
    };
    match (name, number) {
        ("auto", None) => Ok(DeviceChoice::Auto),
        ("opencl", _) => Ok(DeviceChoice::OpenCl(number)),
        ("cuda", _) => Ok(DeviceChoice::Cuda(number)),
        ("cpu", None) => Ok(DeviceChoice::Cpu),
        ("sim", None) => Ok(DeviceChoice::Sim),
        ("gpus", None) => Ok(DeviceChoice::Gpus),
        _ => {
            bail!(
                "expected auto, opencl, opencl:N, cuda, cuda:N, cpu, sim, gpus, or a list such as cuda:0,cuda:1"
            )
        }
    }
}

impl FromStr for DeviceChoice {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.to_ascii_lowercase();
        if text.contains(',') { DeviceList::parse(&text).map(Self::Several) } else { parse_one(&text) }
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Auto => f.pad("auto"),
            Self::OpenCl(None) => f.pad("opencl"),
            Self::OpenCl(Some(number)) => f.pad(&format!("opencl:{number}")),
            Self::Cuda(None) => f.pad("cuda"),
            Self::Cuda(Some(number)) => f.pad(&format!("cuda:{number}")),
            Self::Cpu => f.pad("cpu"),
            Self::Sim => f.pad("sim"),
            Self::Gpus => f.pad("gpus"),
            Self::Several(list) => {
                f.pad(&list.devices().map(|device| device.to_string()).collect::<Vec<_>>().join(","))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_prints_as_it_parses_and_names_each_device_once() {
        let parsed = |text: &str| text.parse::<DeviceChoice>().map(|choice| choice.to_string());
        assert_eq!(parsed("CUDA:1, cuda:0,opencl,CPU,sim").unwrap(), "cuda:1,cuda:0,opencl,cpu,sim");
        assert_eq!(parsed("GPUs").unwrap(), "gpus");
        for (text, cause) in [
            ("cuda:0,cuda:0", "cuda:0 is named twice"),
            ("cuda:0,gpus", "gpus cannot be part of a list"),
            ("cuda:0,1", "a list such as cuda:0,cuda:1"),
            ("cuda:0,", "a list such as cuda:0,cuda:1"),
            ("cuda:0,cuda:256", "there is no device cuda:256"),
        ] {
            let message = parsed(text).unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
