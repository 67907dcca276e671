//! Answers go to stdout, and everything else to stderr. A closed pipe is never a panic.

use super::text::printable;
use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::io::{ErrorKind, Write};

/// Prints text that is already safe to show, and a line feed.
pub fn print(text: impl AsRef<str>) -> Result<()> {
    match writeln!(std::io::stdout().lock(), "{}", text.as_ref().trim_end_matches('\n')) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

pub fn note(message: impl AsRef<str>) {
    writeln!(std::io::stderr().lock(), "{}", printable(message.as_ref())).ok();
}

pub fn warn(message: impl AsRef<str>) {
    note(format!("warning: {}", message.as_ref()));
}

/// A bar that hides unless stderr is a terminal, and vanishes when dropped.
pub fn progress_bar(template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear)
}
