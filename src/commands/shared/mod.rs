//! Steps that several commands take.

pub mod kept_binary;
pub mod start;
pub mod stored_baseline;
