//! Where native code is built and cached, by gpuwasm and by drivers. Guests may change none of these places.

use super::{ENTRIES, cache_dir, drivers, scratch};
use std::borrow::Cow;
use std::env;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

/// The variables that place the caches of PoCL, NVIDIA, Intel, Mesa and AMD.
const DRIVER_VARIABLES: [&str; 5] =
    ["POCL_CACHE_DIR", "CUDA_CACHE_PATH", "NEO_CACHE_DIR", "MESA_SHADER_CACHE_DIR", "AMD_COMGR_CACHE_DIR"];
/// Where they are otherwise: in the user's cache folder, and in the home folder.
const IN_CACHE_FOLDER: [&str; 6] =
    ["pocl", "nvidia", "neo_compiler_cache", "mesa_shader_cache", "mesa_shader_cache_db", "comgr"];
const IN_HOME_FOLDER: &str = ".nv";
const MAX_LINKS: usize = 40;

/// No path here has a symbolic link before its last name. A cache need not exist yet.
#[derive(Clone, Default)]
pub(crate) struct CacheLocations {
    caches: Vec<PathBuf>,
    /// The folders that hold gpuwasm's own. A user may have chosen one that has other things below it too.
    chosen_folders: Vec<PathBuf>,
    /// Every folder and link on the way to any of those.
    steps: Vec<PathBuf>,
}

impl CacheLocations {
    /// The defaults count even when another place is configured, since a later run may use them.
    pub fn find(configured: Option<&Path>) -> Self {
        let (mut found, home) = (Self::default(), dirs::home_dir());
        let cache_folders = [dirs::cache_dir(), home.as_ref().map(|home| home.join(".cache"))];
        let cache_folders = cache_folders.iter().flatten();
        let default_folders = cache_folders.clone().map(|folder| folder.join("gpuwasm"));
        for folder in default_folders.chain(cache_dir()).chain(configured.map(Into::into)) {
            let real = found.follow(&folder);
            found.chosen_folders.push(real);
            [ENTRIES, drivers::FOLDER, scratch::FOLDER]
                .iter()
                .for_each(|name| found.add_cache(&folder.join(name)));
        }
        found.add_cache(&scratch::user_build_folder());
        let placed = DRIVER_VARIABLES.iter().filter_map(env::var_os).filter(|path| !path.is_empty());
        let by_default = cache_folders.flat_map(|folder| IN_CACHE_FOLDER.map(|name| folder.join(name)));
        for cache in
            placed.map(PathBuf::from).chain(by_default).chain(home.map(|home| home.join(IN_HOME_FOLDER)))
        {
            found.add_cache(&cache);
        }
        found
    }

    fn add_cache(&mut self, path: &Path) {
        let real = self.follow(path);
        self.caches.push(real);
    }

    /// Resolves a path as the system does, and notes each step.
    fn follow(&mut self, path: &Path) -> PathBuf {
        let (mut rest, mut real) = (std::path::absolute(path).unwrap_or(path.into()), PathBuf::new());
        let mut links = 0;
        loop {
            let mut components = rest.components();
            match components.next() {
                None => return real,
                Some(Component::ParentDir) => _ = real.pop(),
                Some(Component::CurDir) => {}
                Some(name) => real.push(name),
            }
            rest = components.as_path().into();
            self.steps.push(real.clone());
            if let Some(target) = real.read_link().ok().filter(|_| links < MAX_LINKS) {
                (rest, links) = (target.join(rest), links + 1);
                real.pop();
            }
        }
    }

    /// Those that matter for a mount. It may lie below a chosen folder, but not in a cache.
    pub fn for_mount(&self, root: &Path) -> Option<Self> {
        let below = self.chosen_folders.iter().filter(|folder| folded(folder).starts_with(folded(root)));
        self.concern(root)
            .then(|| Self { caches: self.caches.iter().chain(below).cloned().collect(), ..self.clone() })
    }

    /// Whether a folder lies in a cache, or on the way to one.
    pub fn concern(&self, folder: &Path) -> bool {
        self.contain(folder) || self.lie_beyond(folder)
    }

    pub fn contain(&self, path: &Path) -> bool {
        let path = folded(path);
        self.caches.iter().any(|cache| path.starts_with(folded(cache)))
    }

    pub fn lie_beyond(&self, path: &Path) -> bool {
        let path = folded(path);
        self.steps.iter().any(|step| folded(step) == path)
    }
}

/// The form in which paths are compared. On macOS a name usually means the same file in any letter case.
fn folded(path: &Path) -> Cow<'_, Path> {
    match cfg!(target_os = "macos") {
        true => PathBuf::from(path.to_string_lossy().to_uppercase().to_lowercase()).into(),
        false => path.into(),
    }
}

/// The locations of one engine's caches, which are looked up when a guest first gets a writable folder.
#[derive(Default)]
pub(crate) struct LazyLocations {
    /// That of [`crate::EngineBuilder::cache_dir`], even if it is not in use.
    configured: Option<PathBuf>,
    found: OnceLock<Arc<CacheLocations>>,
}

impl LazyLocations {
    pub fn new(configured: Option<PathBuf>) -> Self {
        Self { configured, found: OnceLock::new() }
    }

    pub fn get(&self) -> &Arc<CacheLocations> {
        self.found.get_or_init(|| CacheLocations::find(self.configured.as_deref()).into())
    }
}
