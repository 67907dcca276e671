//! Views of result files. Each is a pure function.

mod chart;
pub mod comparison;
pub mod document;
mod escape;
pub mod export;
pub mod html;
pub mod markdown;
pub mod profile;
pub mod rivals;
mod sections;
pub mod summary;
mod table;
pub mod tables;

pub use table::Table;
