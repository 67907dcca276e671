//! Views of result files. Each is a pure function.

pub mod advice;
mod ahead;
pub mod answer;
mod chart;
pub mod comparison;
pub mod document;
mod escape;
pub mod export;
mod findings;
pub mod history;
mod history_findings;
pub mod history_text;
pub mod html;
pub mod markdown;
mod other_tables;
pub mod profile;
mod replies;
mod screen;
mod sections;
pub mod summary;
mod table;
pub mod terminal_view;
mod text_table;
mod workloads;

pub use screen::Screen;
pub use table::{Cell, Column, Table, Tone};
pub use text_table::facts;
