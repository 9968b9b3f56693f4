//! A job's random bytes: one stream of BLAKE3's extended output, however the guest cuts it up.
//!
//! People store seeded results, so what goes into the hash must never change. docs/wasi.md gives it.

use super::guest::{Guest, Step};
use anyhow::{Context, Result};
use blake3::{Hasher, OutputReader};
use cap_rand::RngCore;
use wasi_common::snapshots::preview_1::types::Errno;

const MAX_BYTES: u32 = 64 << 20;

/// Nothing is hashed until the job asks.
#[derive(Clone)]
pub(super) struct Random {
    seed: Option<u64>,
    id: Option<String>,
    /// The repeat if there is an id, else the index. A shared start has neither.
    number: Option<u64>,
    stream: Option<Box<OutputReader>>,
}

impl Random {
    pub fn new(seed: Option<u64>, id: Option<String>, repeat: u64, index: u64) -> Self {
        Self { seed, number: Some(if id.is_some() { repeat } else { index }), id, stream: None }
    }

    pub fn for_start(seed: Option<u64>) -> Self {
        Self { seed, id: None, number: None, stream: None }
    }

    pub fn has_drawn(&self) -> bool {
        self.stream.is_some()
    }

    /// What an instance goes on with after each reset: with a seed the same bytes again, and else new ones.
    pub fn save(&self) -> Option<Self> {
        self.number.map(|_| Self { stream: self.seed.and(self.stream.clone()), ..self.clone() })
    }

    pub fn get(&mut self, guest: &mut Guest) -> Step {
        let (address, count) = (guest.word(0), guest.word(1));
        guest.check(address.into(), count.into(), 1)?;
        if count > MAX_BYTES {
            return Err(Errno::Nomem.into());
        }
        let stream = self.stream.take().map_or_else(|| self.start().map(Box::new), Ok)?;
        let mut bytes = vec![0; count as usize];
        self.stream.insert(stream).fill(&mut bytes);
        guest.write(address, bytes)
    }

    fn start(&self) -> Result<OutputReader> {
        let Some(seed) = self.seed else {
            let mut key = [0; 32];
            let mut system = cap_rand::rngs::OsRng::default(cap_std::ambient_authority());
            system.try_fill_bytes(&mut key).context("the system gives no random bytes")?;
            return Ok(Hasher::new_keyed(&key).finalize_xof());
        };
        let mut hasher = Hasher::new();
        match self.number {
            Some(number) => {
                hasher.update(b"gpuwasm random 1").update(&seed.to_le_bytes()).update(&number.to_le_bytes())
            }
            None => hasher.update(b"gpuwasm start 1").update(&seed.to_le_bytes()),
        };
        if let Some(id) = &self.id {
            hasher.update(b":").update(id.as_bytes());
        }
        Ok(hasher.finalize_xof())
    }
}
