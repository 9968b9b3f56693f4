//! What the journal knows of one path that the batch has written.

use super::state::{Aspect, describe};
use serde::{Deserialize, Serialize};
use std::path::Path;

/// Who has written a path.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Writer {
    /// What was written has been moved aside.
    Nobody,
    /// One job, in its output folder.
    Job { folder: String, repeat: u64 },
    /// Several repeats of one input, in the output folder that they share.
    Repeats { folder: String },
    /// Jobs through a mount, or the command itself.
    Others,
}

impl Writer {
    pub fn and(&self, next: &Self) -> Self {
        match (self, next) {
            _ if *self == Self::Nobody || self == next => next.clone(),
            (Self::Job { folder, .. } | Self::Repeats { folder }, Self::Job { folder: next, .. })
                if folder == next =>
            {
                Self::Repeats { folder: folder.clone() }
            }
            _ => Self::Others,
        }
    }

    pub fn is_several(&self) -> bool {
        matches!(self, Self::Repeats { .. } | Self::Others)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Written {
    /// Before the batch first wrote it, by each of [`super::state::OWN_ASPECTS`].
    pub original: [String; 3],
    /// A random number. The path gets a new one if the batch writes it after somebody else has.
    pub write_id: u32,
    pub writer: Writer,
    /// Whether any job that wrote it has come to its end.
    pub has_finished_writer: bool,
    /// Its metadata as the batch left it, or `None` while it is being written.
    pub left: Option<String>,
    /// Its content at the end of a run, if several wrote it. A copy has other metadata.
    pub left_content: Option<String>,
    #[serde(skip)]
    pub writing_jobs: u64,
    #[serde(skip)]
    pub is_changed_by_others: bool,
}

impl Written {
    pub fn new(original: [String; 3]) -> Self {
        Self {
            original,
            write_id: fastrand::u32(..),
            writer: Writer::Nobody,
            has_finished_writer: false,
            left: None,
            left_content: None,
            writing_jobs: 0,
            is_changed_by_others: false,
        }
    }

    /// Finds out whether the path is still as an earlier run left it. One that was killed in a write left it as it is.
    pub fn compare_with(&mut self, path: &Path) {
        let now = describe(path, Aspect::Metadata);
        let has_same_content = |left: &String| *left == describe(path, Aspect::Content);
        let is_same = self.left.as_ref().is_none_or(|left| *left == now)
            || self.left_content.as_ref().is_some_and(has_same_content);
        self.is_changed_by_others = !is_same;
        if is_same {
            self.left = Some(now);
        }
    }
}
