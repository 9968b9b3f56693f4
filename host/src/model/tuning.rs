//! Choices that change no result, for tests to force. `unstable/` sets them.

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tuning {
    /// The work in every slice.
    pub slice: Option<u32>,
    /// Run a random half of the launches in the interpreter's kernel.
    pub alternate_tiers: bool,
    /// The device memory that a group may take.
    pub group_bytes: Option<u64>,
    /// The host memory that resting jobs may hold.
    pub resting_bytes: Option<u64>,
    /// Have the host take every WASI call.
    pub no_replay: bool,
}
