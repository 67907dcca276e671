//! A history in a terminal.

use super::{Screen, history_findings};
use crate::judge::history;
use crate::results::ResultFile;
use crate::support::text::one_line;
use anyhow::Result;

/// For each case, what has changed and then its figures.
pub fn text(files: &[ResultFile], screen: Screen) -> Result<String> {
    let histories = history::of(files);
    history_findings::check_has_past(&histories)?;
    let wrap = |text: &str| screen.wrap(&one_line(text));
    let findings: Vec<_> = histories.iter().map(history_findings::findings).collect();
    let title = history_findings::title(&histories);
    let mut parts = vec![wrap(&format!("{title}: {}", history_findings::subtitle(files)))];
    parts.extend(findings.iter().all(Vec::is_empty).then(|| wrap(history_findings::ALL_IS_WELL)));
    for ((history, name), findings) in
        histories.iter().zip(history_findings::names(&histories)).zip(findings)
    {
        let mut text: String =
            findings.iter().map(|finding| screen.wrap_after("- ", &one_line(finding))).collect();
        if history_findings::is_repeated(history) {
            text += &history_findings::table([(history, "")]).text(screen);
        }
        parts.extend((!text.is_empty()).then(|| wrap(&name) + &text));
    }
    parts.extend(history_findings::notes(files, &histories).iter().map(|note| wrap(note)));
    Ok(parts.join("\n"))
}
