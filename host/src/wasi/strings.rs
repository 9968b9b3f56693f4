//! A job's arguments and environment, kept as the guest will get them.

use super::guest::{Guest, Step};
use anyhow::{Result, ensure};
use smallvec::SmallVec;
use std::collections::BTreeMap;

const MAX_BYTES: usize = 64 << 20;

pub(super) struct Strings {
    count: u32,
    /// With a NUL after each.
    bytes: SmallVec<[u8; 64]>,
}

impl Strings {
    pub fn args(name: &String, batch: &[String], job: &[String]) -> Result<Self> {
        let args = [name].into_iter().chain(batch).chain(job);
        let mut strings = Self::with_room(args.clone().map(|arg| arg.len() + 1).sum())?;
        for arg in args {
            ensure!(!arg.contains('\0'), "the argument {arg:?} holds a NUL");
            strings.push(&[arg]);
        }
        Ok(strings)
    }

    /// Of variables with one name, the last counts.
    pub fn env(batch: &[(String, String)], job: &[(String, String)]) -> Result<Self> {
        let all = batch.iter().chain(job);
        let mut strings =
            Self::with_room(all.clone().map(|(name, value)| name.len() + value.len() + 2).sum())?;
        // The first overrides none, so a lone variable costs no allocation.
        let last: BTreeMap<_, _> = all.clone().map(|(name, _)| name).zip(0_u32..).skip(1).collect();
        for ((name, value), place) in all.zip(0..) {
            ensure!(
                !name.contains(['\0', '=']) && !value.contains('\0'),
                "{name:?}={value:?} cannot be an environment variable"
            );
            if last.get(name).is_none_or(|&last| last == place) {
                strings.push(&[name, "=", value]);
            }
        }
        Ok(strings)
    }

    fn with_room(bytes: usize) -> Result<Self> {
        ensure!(bytes <= MAX_BYTES, "its arguments or its environment exceed the limit of 64 MiB");
        Ok(Self { count: 0, bytes: SmallVec::with_capacity(bytes) })
    }

    fn push(&mut self, parts: &[&str]) {
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part.as_bytes()));
        self.bytes.push(0);
        self.count += 1;
    }

    pub fn parts(&self) -> (u32, &[u8]) {
        (self.count, &self.bytes)
    }

    pub fn sizes_get(&self, guest: &mut Guest) -> Step {
        guest.write_size(0, self.count as usize)?;
        guest.write_size(1, self.bytes.len())
    }

    pub fn get(&self, guest: &mut Guest) -> Step {
        if self.count == 0 {
            return Ok(());
        }
        let (array, text) = (guest.word(0), guest.word(1));
        guest.check(array.into(), 4 * u64::from(self.count), 4)?;
        let mut pointers = Vec::with_capacity(4 * self.count as usize);
        let mut next = text;
        for string in self.bytes.split_inclusive(|&byte| byte == 0) {
            pointers.extend(next.to_le_bytes());
            next = next.wrapping_add(string.len() as u32);
        }
        guest.write(array, pointers)?;
        guest.write(text, &self.bytes[..])
    }
}
