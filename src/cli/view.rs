//! Shows a result file: its tables, its warnings, and last of all its answer.

use super::terminal;
use anyhow::Result;
use ondevice_bench::judge::recommendation;
use ondevice_bench::judge::result_set::ResultSet;
use ondevice_bench::report;
use ondevice_bench::report::{answer, circumstances};
use ondevice_bench::results::{Limits, ResultFile, Status};
use ondevice_bench::support::system;
use std::path::Path;

pub fn show(
    results: &ResultFile,
    is_wide: bool,
    prompt: Option<&str>,
    warn: impl Fn(&String),
) -> Result<()> {
    let screen = terminal::screen();
    terminal::print(report::terminal::results::text(results, screen, is_wide))?;
    let warnings = circumstances::warnings(results);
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
    let limits = Limits { min_tps: Some(20.0), max_memory_bytes: Some(1e9), ..Limits::default() };
    let set = ResultSet::of(std::slice::from_ref(results));
    let has_choice =
        has_several_models && recommendation::check_limits(&set, &limits, None).is_ok();
    let options = if has_choice { "--min-tps 20 --max-memory 1GB" } else { "--out report.html" };
    let path = path.to_string_lossy();
    // Quotes do not keep a leading dash from being read as an option.
    let folder = if path.starts_with('-') { "./" } else { "" };
    let path = system::shell_word(&format!("{folder}{path}"));
    terminal::note_unwrapped(format!("Next: bench report {path} {options}"));
}
