//! Bounds the compilers that one user's processes leave running, whichever caches they use.

use crate::cache::{create_private, user_build_folder};
use anyhow::Result;
use std::fs::{File, TryLockError};
use std::num::NonZeroUsize;

/// The right to run one compiler: a locked file, which the helper inherits.
pub(super) fn take_free_slot() -> Result<Option<File>> {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let for_tests = std::env::var_os("GPUWASM_TEST_SLOTS").filter(|_| cfg!(feature = "unstable"));
    let folder = create_private(&for_tests.map_or_else(user_build_folder, Into::into))?;
    for number in 0..(cores / 2).clamp(2, 4) {
        let file = File::options().append(true).create(true).open(folder.join(number.to_string()))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {}
            locked => return Ok(Some(locked.map(|()| file)?)),
        }
    }
    Ok(None)
}
