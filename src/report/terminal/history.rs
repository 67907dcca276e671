//! A history in a terminal.

use crate::judge::history;
use crate::report::Screen;
use crate::report::sentences::audience::Audience;
use crate::report::sentences::changes;
use crate::results::ResultFile;
use crate::support::text::one_line;
use anyhow::Result;

/// For each case, what has changed and then its figures.
pub fn text(files: &[ResultFile], screen: Screen) -> Result<String> {
    let histories = history::of(files);
    changes::check_has_past(&histories)?;
    let wrap = |text: &str| screen.wrap(&one_line(text));
    let findings: Vec<_> =
        histories.iter().map(|history| changes::findings(history, Audience::Terminal)).collect();
    let title = changes::title(&histories);
    let mut parts = vec![wrap(&format!("{title}: {}", changes::subtitle(files)))];
    parts.extend(findings.iter().all(Vec::is_empty).then(|| wrap(changes::ALL_IS_WELL)));
    for ((history, name), findings) in
        histories.iter().zip(changes::names(&histories)).zip(findings)
    {
        let mut text: String =
            findings.iter().map(|finding| screen.wrap_after("- ", &one_line(finding))).collect();
        if changes::is_repeated(history) {
            text += &changes::table([(history, "")]).text(screen);
        }
        parts.extend((!text.is_empty()).then(|| wrap(&name) + &text));
    }
    parts.extend(changes::notes(files, &histories).iter().map(|note| wrap(note)));
    Ok(parts.join("\n"))
}
