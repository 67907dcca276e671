//! How each visible reply begins. Only this view may show text that is not in the result file.

use crate::report::Screen;
use crate::report::sentences::circumstances;
use crate::results::{Case, Output};
use crate::support::text::{excerpt, one_line};
use crate::workload::Kind;
use unicode_truncate::UnicodeTruncateStr;

const INDENT: &str = "    ";

/// `None` if the reply is to a private prompt, and was made by another invocation.
fn known_text<'a>(case: &Case, output: &'a Output) -> Option<&'a str> {
    output.unsaved_text.as_deref().or((!case.prompt.is_private).then_some(&output.text))
}

/// As much of its start as fits in `width` columns.
pub fn first_line(text: &str, width: usize) -> String {
    let line = one_line(&excerpt(text.trim()).split_whitespace().collect::<Vec<_>>().join(" "));
    match line.unicode_truncate(width).0 {
        "" => "(no text)".to_owned(),
        whole if whole == line => line,
        _ => format!("{}…", line.unicode_truncate(width.saturating_sub(1)).0),
    }
}

/// `None` if no case has a visible reply.
pub fn text(cases: &[Case], screen: Screen) -> Option<String> {
    let visible = cases.iter().filter(|case| case.workload.kind == Kind::Visible);
    let replies: Vec<_> =
        visible.filter_map(|case| Some((case, known_text(case, case.output.as_ref()?)))).collect();
    let width = screen.columns.saturating_sub(INDENT.len());
    let shown = |(case, text): &(&Case, Option<&str>)| {
        let name = screen.wrap_after("  ", &one_line(&case.label()));
        Some(format!("{name}{INDENT}{}\n", first_line((*text)?, width)))
    };
    let starts: String = replies.iter().filter_map(shown).collect();
    let parts = [
        (!starts.is_empty()).then(|| format!("How each case's first reply begins\n{starts}")),
        replies
            .iter()
            .any(|(_, text)| text.is_none())
            .then(|| screen.wrap(circumstances::PRIVATE_REPLIES)),
    ];
    parts.into_iter().flatten().reduce(|starts, notice| starts + &notice)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::export;
    use crate::report::page::document::Document;
    use crate::report::page::{html, markdown};
    use crate::report::sentences::advice;
    use crate::results::Limits;
    use crate::testing::{measured_case, result_file};
    use unicode_width::UnicodeWidthStr;

    #[test]
    fn a_private_reply_is_shown_in_the_terminal_and_nowhere_else() {
        let reply = format!("Jane\n\x1b[31mRoe {}", "模".repeat(90));
        let mut case = measured_case("m", "cpu", &[50.0; 3]);
        case.prompt.is_private = true;
        case.output = Some(Output::new(reply, Vec::new()).made_private(b"prompt"));
        let mut visible = case.clone();
        visible.workload.kind = Kind::Visible;
        let files = [result_file(vec![case, visible])];

        let shown = text(&files[0].results, Screen::PLAIN).unwrap();
        assert!(shown.contains("Jane \\u{1b}[31mRoe 模") && shown.ends_with("…\n"), "{shown}");
        assert!(shown.lines().all(|line| line.width() <= 80));

        let document = Document::of(&files, &Limits::default(), None);
        let pages = [html::page(&document), markdown::page(&document, None)];
        assert!(pages.iter().all(|page| page.contains("were not saved")));
        let others = [export::csv(&files), advice::json(&files, &Limits::default(), None)];
        let charts = document.charts().map(|chart| chart.standalone_svg());
        let mut shared = pages.into_iter().chain(others.map(Result::unwrap)).chain(charts);
        assert!(shared.all(|text| !text.contains("Jane")));
    }
}
