//! Keeps guests from leading our own files elsewhere. In a folder that it may write, a guest can
//! make a symbolic link to anywhere, though it cannot follow it.

use crate::cli::args::Mount;
use std::io;
use std::path::{Path, PathBuf};

/// The folders that guests may write.
#[derive(Clone)]
pub struct Writable(Vec<PathBuf>);

impl Writable {
    pub fn new(mounts: &[Mount]) -> Self {
        Self(mounts.iter().flat_map(|mount| Path::new(&mount.host).canonicalize()).collect())
    }

    /// Fails if `path` follows a link that lies in one of them and leads out of it.
    pub fn check(&self, path: &Path) -> io::Result<()> {
        for link in path.ancestors().filter(|step| !self.0.is_empty() && step.is_symlink()) {
            let folder = Path::new(".").join(link.parent().unwrap_or(link)).canonicalize()?;
            let leads_out = |root: &PathBuf| {
                folder.starts_with(root) && !link.canonicalize().is_ok_and(|real| real.starts_with(root))
            };
            if self.0.iter().any(leads_out) {
                let link = link.display();
                return Err(io::Error::other(format!(
                    "the link {link} leads out of a folder that guests write"
                )));
            }
        }
        Ok(())
    }
}
