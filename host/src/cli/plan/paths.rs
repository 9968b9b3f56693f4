//! Output paths, which inputs may shape but not lead out of the folder that the template names.

use super::Plan;
use super::template::{Refusal, Template};
use crate::cli::exit::Usage;
use crate::cli::hash::short_hash;
use crate::cli::own_files::is_stream;
use crate::cli::source::Schema;
use std::collections::HashMap;
use std::path::Path;

pub struct OutputPath {
    template: Template,
    /// The template up to the last `/` before its first placeholder. Empty for the working folder.
    pub folder: String,
    is_file: bool,
    /// By its hash, the first job to take each path. Paths that differ by the job's number need none.
    taken: Option<HashMap<[u8; 16], u64>>,
}

impl OutputPath {
    pub fn file(text: &str, schema: &Schema) -> Result<Self, Usage> {
        Self::new("--stdout-file", text, schema, true)
    }

    pub fn folder(text: &str, schema: &Schema) -> Result<Self, Usage> {
        let path = Self::new("--output-dir", text, schema, false)?;
        if path.template.has_placeholder() {
            Ok(path)
        } else {
            Self::folder(&format!("{text}/{{#0}}"), schema)
        }
    }

    fn new(option: &str, text: &str, schema: &Schema, is_file: bool) -> Result<Self, Usage> {
        if text.is_empty() || is_file && text.ends_with('/') {
            return Err(Usage(format!("{option} needs a path such as 'out/{{#}}', not '{text}'")));
        }
        let template = Template::parse(text, schema)?;
        let folder = template.prefix()[..template.prefix().rfind('/').map_or(0, |slash| slash + 1)].into();
        let may_collide =
            template.uses_input() || is_file && (!template.has_placeholder() || text.contains(".."));
        Ok(Self { template, folder, is_file, taken: may_collide.then(HashMap::new) })
    }

    /// Whether a job's path depends on the jobs before it.
    pub fn remembers(&self) -> bool {
        self.taken.is_some()
    }

    pub fn take(&mut self, plan: &Plan) -> Result<String, Refusal> {
        let expanded = self.template.expand(plan.index, &plan.input)?;
        let refuse = |cause| format!("cannot write to {expanded:?}: {cause}");
        let parts = self.parts_within(&expanded).filter(|parts| self.links_stay_within(parts));
        let folder = if self.folder.is_empty() { "the working folder" } else { &self.folder };
        let parts = parts.ok_or_else(|| refuse(format!("it leads out of {folder}")))?;
        if parts.is_empty() {
            let cause = if self.is_file {
                "a folder".into()
            } else {
                format!("{folder} itself, which holds every job's output")
            };
            return Err(refuse(format!("it is {cause}")));
        }
        let path = self.folder.clone() + &parts.join("/");
        // The repeats of one input share its folder.
        let owner = if self.is_file { plan.index } else { plan.index - plan.repeat };
        let first = self
            .taken
            .as_mut()
            .map_or(owner, |taken| *taken.entry(short_hash(path.as_bytes())).or_insert(owner));
        if first != owner && !is_stream(Path::new(&path)) {
            return Err(refuse("an earlier job took that path".into()));
        }
        Ok(path)
    }

    /// The path's steps down from the folder, unless it leaves it.
    fn parts_within<'a>(&self, path: &'a str) -> Option<Vec<&'a str>> {
        let below = match self.folder.is_empty() && path.starts_with('/') {
            true => Path::new(path).strip_prefix(std::env::current_dir().ok()?).ok()?.to_str()?,
            false => &path[self.folder.len()..],
        };
        let mut parts = Vec::new();
        for part in below.split('/') {
            match part {
                "" | "." => {}
                ".." => _ = parts.pop()?,
                _ => parts.push(part),
            }
        }
        Some(parts)
    }

    /// A link that an input names must stay inside too. One in a file's own place is replaced.
    fn links_stay_within(&self, parts: &[&str]) -> bool {
        let folders = &parts[..parts.len().saturating_sub(self.is_file.into())];
        if folders.is_empty() || !self.template.uses_input() {
            return true;
        }
        let root = Path::new(".").join(&self.folder);
        let mut path = root.clone();
        folders.iter().all(|folder| {
            path.push(folder);
            let is_within =
                |real: std::path::PathBuf| root.canonicalize().is_ok_and(|root| real.starts_with(root));
            !path.is_symlink() || path.canonicalize().is_ok_and(is_within)
        })
    }
}
