//! Views of result files. Each is a pure function.

mod chart;
pub mod comparison;
pub mod document;
mod escape;
pub mod export;
pub mod findings;
pub mod history;
pub mod html;
pub mod markdown;
pub mod other_tables;
pub mod profile;
mod sections;
pub mod summary;
mod table;

pub use table::{Column, Table};
