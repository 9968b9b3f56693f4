//! The functions of the guest's module `gpuwasm`: a job's place among the others, and barriers.

use gpuwasm_cl::Type;
use gpuwasm_compiler::{Signature, ValueType};

pub(crate) const MODULE: &str = "gpuwasm";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intrinsic {
    Index,
    Count,
    Barrier(Option<Vote>),
}

/// What a barrier returns of its arguments: how many are not 0, whether all are not, or any is not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Vote {
    Count,
    And,
    Or,
}

impl Intrinsic {
    pub fn named(module: &str, name: &str) -> Option<Self> {
        Some(match name {
            _ if module != MODULE => return None,
            "index" => Self::Index,
            "count" => Self::Count,
            "sync" => Self::Barrier(None),
            "sync_count" => Self::Barrier(Some(Vote::Count)),
            "sync_and" => Self::Barrier(Some(Vote::And)),
            "sync_or" => Self::Barrier(Some(Vote::Or)),
            _ => return None,
        })
    }

    pub fn signature(self) -> Signature {
        let (params, results) = match self {
            Self::Index | Self::Count => (0, 1),
            Self::Barrier(None) => (0, 0),
            Self::Barrier(Some(_)) => (1, 1),
        };
        let words = |count| vec![ValueType::Number(Type::I32); count];
        Signature { params: words(params), results: words(results) }
    }
}
