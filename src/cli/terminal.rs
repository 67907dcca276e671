//! Answers go to stdout, and everything else to stderr. A closed pipe is never a panic.

use anyhow::{Context, Result};
use ondevice_bench::support::text::printable;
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
