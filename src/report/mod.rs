//! Views of result files. Each is a pure function.

pub mod comparison;
pub mod energy;
mod escape;
pub mod export;
pub mod page;
pub mod profile;
mod recipe;
pub mod renaming;
mod screen;
pub mod sentences;
mod table;
pub mod terminal;

pub use page::{document, history, html, markdown};
pub use screen::Screen;
pub use sentences::{advice, answer, circumstances};
pub use table::{Cell, Column, Table, Tone, facts};
