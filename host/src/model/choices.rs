//! How an engine runs code. No choice here changes a result.

/// Whether code is interpreted or compiled. Results are the same in each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tier {
    /// Start from what is cached, else interpret while hot code compiles.
    #[default]
    Auto,
    /// Never compile.
    Interpret,
    /// Wait for the compiler: for a whole module that is small, else for its hot code.
    Compile,
}

/// How lanes' memories lie on the device. Results are the same in each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// On a CPU contiguous, or lockstep where that proves faster. On a GPU interleaved, or paged if
    /// that fits so many more lanes that it is faster.
    #[default]
    Auto,
    /// Each lane's memory is in one piece.
    Contiguous,
    /// The lanes of a warp take turns, word by word, so that equal addresses are neighbours.
    Interleaved,
    /// Lanes share the module's initial memory, and take room only for what they write. All the
    /// jobs that fit are on the device at once.
    Paged,
    /// Interleaved, and on a CPU, through OpenCL or clang, hot code runs 8 or 16 lanes at once as vectors.
    Lockstep,
}

/// How a module's code is running just now.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TierStatus {
    /// Of the time of its latest launches, the part that went to the interpreter. `None` before the first.
    pub interpreted_share: Option<f64>,
    /// While code is being compiled, a rough guess of the seconds until that is done.
    pub build_seconds_left: Option<f64>,
    /// Whether such a build goes on if this process ends, and leaves its result in the cache.
    pub build_outlives_process: bool,
}

/// Where [`crate::Batch::fork_at`] ends the start that jobs share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ForkPoint {
    /// Just before the guest first reads or polls stdin.
    Stdin,
}
