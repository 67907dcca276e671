//! Shows a result file: its tables, its warnings, and last of all its answer.

use super::terminal;
use anyhow::Result;
use ondevice_bench::report::{answer, summary, terminal_view};
use ondevice_bench::results::{ResultFile, Status};
use ondevice_bench::support::system;
use std::path::Path;

pub fn show(
    results: &ResultFile,
    is_wide: bool,
    prompt: Option<&str>,
    warn: impl Fn(&String),
) -> Result<()> {
    let screen = terminal::screen();
    terminal::print(terminal_view::text(results, screen, is_wide))?;
    let warnings = summary::warnings(results);
    if !warnings.is_empty() {
        terminal::note("");
    }
    warnings.iter().for_each(warn);
    match answer::text(results, prompt, screen) {
        answer if answer.is_empty() => Ok(()),
        answer => terminal::print(format!("\n{answer}")),
    }
}

/// Names the command that makes most of a result file that has just been saved.
pub fn suggest_next(results: &ResultFile, path: &Path) {
    if results.results.iter().all(|case| case.status == Status::Failed) {
        return;
    }
    let has_several_models =
        results.results.iter().any(|case| case.model.name != results.results[0].model.name);
    let options =
        if has_several_models { "--min-tps 20 --max-memory 1GB" } else { "--out report.html" };
    let path = system::shell_word(&path.to_string_lossy());
    terminal::note_unwrapped(format!("Next: bench report {path} {options}"));
}
