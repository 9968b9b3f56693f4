//! A queue that holds only its front in memory, and the rest in a temporary file.

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};

const MAX_IN_MEMORY: usize = 4096;
const TROUBLE: &str = "cannot keep waiting jobs in a temporary file";

pub struct Spool<T> {
    front: VecDeque<T>,
    rest: Option<Spill>,
}

/// A line of JSON for each item.
struct Spill {
    writer: BufWriter<File>,
    reader: BufReader<File>,
    count: usize,
}

impl<T> Default for Spool<T> {
    fn default() -> Self {
        Self { front: VecDeque::new(), rest: None }
    }
}

impl<T: Serialize + DeserializeOwned> Spool<T> {
    pub fn push(&mut self, item: T) -> Result<()> {
        if self.rest.is_none() && self.front.len() < MAX_IN_MEMORY {
            self.front.push_back(item);
            return Ok(());
        }
        self.put_away(&item).context(TROUBLE)
    }

    /// Takes the first item, if it is wanted.
    pub fn pop_if(&mut self, is_wanted: impl FnOnce(&T) -> bool) -> Result<Option<T>> {
        if self.front.is_empty() {
            self.take_back().context(TROUBLE)?;
        }
        Ok(self.front.pop_front_if(|item| is_wanted(item)))
    }

    fn put_away(&mut self, item: &T) -> Result<()> {
        let spill = match &mut self.rest {
            Some(spill) => spill,
            none => {
                let file = tempfile::NamedTempFile::new()?;
                let reader = BufReader::new(file.reopen()?);
                none.insert(Spill { writer: BufWriter::new(file.into_file()), reader, count: 0 })
            }
        };
        serde_json::to_writer(&mut spill.writer, item)?;
        spill.count += 1;
        Ok(spill.writer.write_all(b"\n")?)
    }

    fn take_back(&mut self) -> Result<()> {
        let Some(spill) = &mut self.rest else { return Ok(()) };
        spill.writer.flush()?;
        for line in (&mut spill.reader).lines().take(spill.count.min(MAX_IN_MEMORY)) {
            self.front.push_back(serde_json::from_str(&line?)?);
            spill.count -= 1;
        }
        self.rest.take_if(|spill| spill.count == 0);
        Ok(())
    }
}
