//! The error for a valid file that needs something that this engine lacks.

use std::fmt;

/// The error, which holds what is missing, as in "the architecture mamba".
#[derive(Debug)]
pub struct Unsupported(pub String);

impl fmt::Display for Unsupported {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "the built-in engine does not support {}", self.0)
    }
}

impl std::error::Error for Unsupported {}

/// Like `ensure!`, but fails with [`Unsupported`].
macro_rules! support_only_if {
    ($condition:expr, $($missing:tt)+) => {
        anyhow::ensure!($condition, $crate::engine::arch::unsupported::Unsupported(format!($($missing)+)))
    };
}
pub(super) use support_only_if;
