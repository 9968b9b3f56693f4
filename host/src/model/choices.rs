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
    /// Interleaved, and on an OpenCL CPU hot code runs 8 or 16 lanes at once as vectors.
    Lockstep,
}
