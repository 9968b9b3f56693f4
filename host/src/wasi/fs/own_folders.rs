//! The folders that a job starts with besides its batch's mounts.

use super::OUTPUT;
use super::given::normal;
use crate::model::Job;
use crate::wasi::Options;

/// Jobs that are alike in this have the same descriptors.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct OwnFolders {
    /// Whether it has `/`, for files of its own that lie in no other folder.
    pub has_root: bool,
    pub has_output: bool,
}

impl OwnFolders {
    pub fn of(options: &Options, job: &Job) -> Self {
        let has_output = job.output_dir.is_some();
        let lies_in_a_folder = |path: String| {
            let names =
                options.mounts.iter().map(|mount| mount.guest.as_str()).chain(has_output.then_some(OUTPUT));
            names.filter_map(normal).any(|folder| path.starts_with(&folder) && path != folder)
        };
        let has_root = !job.files.iter().all(|(guest, _)| normal(guest).is_some_and(lies_in_a_folder));
        Self { has_root, has_output }
    }
}
