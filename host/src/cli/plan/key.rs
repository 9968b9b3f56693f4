//! A job's `key`, which identifies what it was given, limits aside.
//!
//! Stored rows depend on it, so it must not change: an input that is added later may join
//! [`Hashed`] only where it is in use.

use super::Plan;
use crate::cli::args::{ForkAt, Mount, Options};
use crate::cli::hash::{hash_file, short_hash};
use crate::cli::source::Stdin;
use anyhow::Result;
use serde::Serialize;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

/// Many jobs may name one large file.
const MAX_REMEMBERED_FILES: usize = 1024;

pub type Key = [u8; 16];

/// Its JSON is hashed, after the module's hash.
#[derive(Serialize)]
struct Hashed<'a> {
    args: &'a [String],
    env: BTreeMap<&'a String, &'a String>,
    invoke: &'a Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdin: Option<Content>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    files: BTreeMap<&'a String, Content>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_file: &'a Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_dir: &'a Option<String>,
    /// The host's path, the guest's, and whether it is writable.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    mounts: &'a [(String, String, bool)],
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    virtual_clock: bool,
    /// The seed, and the repeat of a job with an id or else the index.
    #[serde(skip_serializing_if = "Option::is_none")]
    random: Option<(u64, u64)>,
    /// A job that is refused in one batch may not be in the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    refusal: &'a Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fork: Option<Fork<'a>>,
}

#[derive(Serialize)]
struct Fork<'a> {
    at: Option<ForkAt>,
    init: &'a Option<String>,
    /// The start sees only the batch's arguments and variables, so it matters which those are.
    common_args: usize,
    common_env: &'a BTreeMap<String, String>,
}

/// A hash of bytes, or the path of a file whose bytes cannot be known.
#[derive(Clone, Serialize)]
#[serde(untagged)]
enum Content {
    Hash(u128),
    Unread(String),
}

pub struct Keys {
    module: [u8; 32],
    env: BTreeMap<String, String>,
    invoke: Option<String>,
    fork_at: Option<ForkAt>,
    init: Option<String>,
    mounts: Vec<(String, String, bool)>,
    virtual_clock: bool,
    seed: Option<u64>,
    files: HashMap<PathBuf, Content>,
    text: Vec<u8>,
}

impl Keys {
    pub fn new(options: &Options, module: &gpuwasm::Module) -> Self {
        let guest = &options.guest;
        let mount = |writable| move |mount: &Mount| (mount.host.clone(), mount.guest.clone(), writable);
        Self {
            module: module.hash(),
            env: guest.env().map(|(name, value)| (name.clone(), value.clone())).collect(),
            invoke: guest.invoke.clone(),
            fork_at: guest.fork_at,
            init: guest.init.clone(),
            mounts: guest.dir.iter().map(mount(true)).chain(guest.dir_ro.iter().map(mount(false))).collect(),
            virtual_clock: guest.virtual_clock,
            seed: guest.seed,
            files: HashMap::new(),
            text: Vec::new(),
        }
    }

    pub fn of(&mut self, plan: &Plan) -> Result<Key> {
        let input = &plan.input;
        let stdin = match &input.stdin {
            Stdin::Bytes(bytes) if !bytes.is_empty() => {
                Some(Content::Hash(u128::from_le_bytes(short_hash(bytes))))
            }
            Stdin::File(path) => Some(self.content(path.as_ref())),
            _ => None,
        };
        let hashed = Hashed {
            files: input.files.iter().map(|(guest, host)| (guest, self.content(host.as_ref()))).collect(),
            args: &input.args,
            env: self.env.iter().chain(&input.env).collect(),
            invoke: &self.invoke,
            id: input.id.as_ref().map(|id| id.text.as_str()),
            stdin,
            stdout_file: &plan.stdout_file,
            output_dir: &plan.output_dir,
            mounts: &self.mounts,
            virtual_clock: self.virtual_clock,
            random: self.seed.map(|seed| (seed, if input.id.is_some() { plan.repeat } else { plan.index })),
            refusal: &plan.refusal,
            fork: (self.fork_at.is_some() || self.init.is_some()).then_some(Fork {
                at: self.fork_at,
                init: &self.init,
                common_args: plan.common_args,
                common_env: &self.env,
            }),
        };
        self.text.clear();
        self.text.extend(self.module);
        serde_json::to_writer(&mut self.text, &hashed)?;
        Ok(short_hash(&self.text))
    }

    fn content(&mut self, path: &Path) -> Content {
        if self.files.len() == MAX_REMEMBERED_FILES {
            self.files.clear();
        }
        let read =
            || hash_file(path).map_or_else(|| Content::Unread(path.display().to_string()), Content::Hash);
        self.files.entry(path.into()).or_insert_with(read).clone()
    }
}
