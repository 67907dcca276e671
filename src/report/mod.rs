//! Views of result files. Each is a pure function.

pub mod profile;
pub mod summary;
mod table;

pub use table::Table;
