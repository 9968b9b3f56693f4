//! The keys `saw` and `wrote` of a row.

use super::state::{Aspect, describe, stamp};
use crate::cli::plan::INDEX_VARIABLE;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Not;

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    #[serde(skip_serializing_if = "Saw::is_empty")]
    pub saw: Saw,
    /// Its stdout file, and what it left in its output folder.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub wrote: Vec<WrittenFile>,
}

/// What a job has seen that is no part of its key.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Saw {
    /// The variables that number it, if it asked for its environment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The first index and the size of its barrier's block.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block: Option<(u64, u64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<SeenStdin>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<SeenPath>,
}

impl Saw {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the row can serve no job with another index.
    pub fn depends_on_index(&self) -> bool {
        self.env.as_ref().is_some_and(|env| env.contains_key(INDEX_VARIABLE)) || self.index.is_some()
    }
}

/// The start of the stdin of `run`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SeenStdin {
    pub bytes: u64,
    pub hash: String,
    pub to_end: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SeenPath {
    pub path: String,
    pub aspect: Aspect,
    pub follows_link: bool,
    pub state: String,
    /// While this is the same, so is the state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stamp: Option<String>,
    /// The batch's own writes that the job saw. The state is then the one before those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write_id: Option<u32>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct WrittenFile {
    pub path: String,
    /// Empty for a file that several jobs write.
    pub state: String,
    pub stamp: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write_id: Option<u32>,
    /// Whether it took the place of another file.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub overwrote: bool,
}

impl WrittenFile {
    /// For one that the command has just written.
    pub fn stdout_file(name: &str, overwrote: bool) -> Self {
        let (state, stamp) = (describe(name.as_ref(), Aspect::Content), stamp(name.as_ref()));
        Self { path: name.into(), state, stamp, write_id: None, overwrote }
    }
}
