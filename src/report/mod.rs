//! Views of result files. Each is a pure function.

pub mod comparison;
pub mod profile;
pub mod rivals;
pub mod summary;
mod table;

pub use table::Table;
