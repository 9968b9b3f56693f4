//! What a job learns of the world beyond its own arguments and stdin, and what it changes there.

use crate::Batch;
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

pub(crate) type Callback = Arc<dyn Fn(u64, Access) -> Result<()> + Send + Sync>;

impl Batch {
    /// Calls `observe` with a job's index and each of its accesses, which is what it takes to know later
    /// whether its outcome still holds. It may be called for several jobs at once, on any thread. An error
    /// for a file ends that job as [`crate::Status::Error`], before the file is touched.
    pub fn on_access(mut self, observe: impl Fn(u64, Access) -> Result<()> + Send + Sync + 'static) -> Self {
        self.wasi.on_access = Some(Arc::new(observe));
        self
    }
}
