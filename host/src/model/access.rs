//! What a job learns of the world beyond its own arguments and stdin, and what it changes there.

use anyhow::Result;
use std::path::Path;
use std::sync::Arc;

/// Something that a job's outcome may depend on.
#[derive(Clone, Copy, Debug)]
pub enum Access<'a> {
    /// It asked for its environment. This is told as it ends, as the next three are.
    Environment,
    /// It called `gpuwasm.index`.
    Index,
    /// It called `gpuwasm.count`.
    Count,
    /// It read this much of its [`crate::Job::shared_stdin`].
    SharedStdin {
        /// How many bytes, from the start.
        bytes: u64,
        /// Whether it may have seen that no more follow.
        to_end: bool,
    },
    /// It begins as a copy of the start of [`crate::Batch::fork_at`] or [`crate::Batch::init`]. So it has seen all that
    /// was told for [`crate::START_INDEX`].
    SharedStart,
    /// It is about to use a path in a mount or in its output folder.
    File(FileAccess<'a>),
}

/// One use of one path. The use may yet fail.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FileAccess<'a> {
    /// What the job does with it.
    pub kind: FileUse,
    /// The mount's folder on the host, as it was given, and then the guest's path. That may lead out of the mount.
    pub path: &'a Path,
    /// Whether a symbolic link at the path's end is followed.
    pub follows_link: bool,
    /// Whether it is in the job's [`crate::Job::output_dir`].
    pub is_output: bool,
}

/// What a job does with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileUse {
    /// It learns whether there is a file, a folder, a link or nothing.
    Presence,
    /// It learns a file's size and times too.
    Metadata,
    /// It may read the file.
    Content,
    /// It lists the folder.
    Listing,
    /// It creates, changes or removes what is there, or opens it for writing.
    Write,
    /// It writes to a file that it has opened by this path.
    WriteMore,
}

pub(crate) type AccessCallback = Arc<dyn Fn(u64, Access) -> Result<()> + Send + Sync>;
