//! Answers go to stdout, and everything else to stderr. A closed pipe is never a panic.

use anyhow::{Context, Result};
use console::Term;
use ondevice_bench::report::Screen;
use ondevice_bench::support::text::printable;
use std::io::{ErrorKind, Write};

/// The narrowest layout. No table is readable below this, so lines are left to the terminal to wrap.
const FEWEST_COLUMNS: usize = 40;

fn columns(stream: &Term) -> Option<usize> {
    let asked_for = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let of_terminal = stream.size_checked().map(|(_, columns)| usize::from(columns));
    asked_for.or(of_terminal).map(|columns: usize| columns.max(FEWEST_COLUMNS))
}

/// Standard output: as wide as `COLUMNS` or the terminal, and in colour unless `NO_COLOR` is set.
pub fn screen() -> Screen {
    Screen {
        columns: columns(&Term::stdout()).unwrap_or(Screen::PLAIN.columns),
        has_colour: console::colors_enabled(),
    }
}

/// Prints text that is already safe to show, and a line feed.
pub fn print(text: impl AsRef<str>) -> Result<()> {
    match writeln!(std::io::stdout().lock(), "{}", text.as_ref().trim_end_matches('\n')) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Prints a message to stderr, wrapped only on a terminal. In a log it keeps to one line, so that
/// it can be searched for.
pub fn note(message: impl AsRef<str>) {
    let stream = Term::stderr();
    match columns(&stream).filter(|_| stream.is_term()) {
        Some(columns) => {
            note_unwrapped(Screen { columns, has_colour: false }.wrap(message.as_ref()).trim_end())
        }
        None => note_unwrapped(message),
    }
}

/// Like [`note`], but never wrapped: for a path or a command, which must survive being copied.
pub fn note_unwrapped(message: impl AsRef<str>) {
    writeln!(std::io::stderr().lock(), "{}", printable(message.as_ref())).ok();
}

pub fn warn(message: impl AsRef<str>) {
    note(format!("warning: {}", message.as_ref()));
}

pub fn note_saved(path: &std::path::Path) {
    note_unwrapped(format!("Saved {}", path.display()));
}
