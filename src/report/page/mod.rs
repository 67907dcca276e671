//! Reports with charts, as HTML or Markdown.

mod chart;
pub mod document;
pub mod history;
pub mod html;
pub mod markdown;
mod reading_copy;
mod sections;
