//! Each case's first few wrong answers, beside the expected ones. Like the replies, they may not be in the result file.

use super::replies::first_line;
use crate::judge::result_set::Entry;
use crate::report::Screen;
use crate::report::sentences::{accuracy, circumstances};
use crate::results::{Answer, Grade};
use crate::support::text::one_line;

/// How many wrong answers are shown. With many cases each gets fewer, so that the conclusion stays near the tables.
const MOST_FOR_EACH_CASE: usize = 3;
const MOST_IN_ALL: usize = 8;

/// `None` if no case has a wrong answer.
pub fn text(entries: &[Entry], screen: Screen) -> Option<String> {
    let has_wrong = |entry: &&Entry| {
        entry.case.accuracy.as_ref().is_some_and(|accuracy| accuracy.passed < accuracy.total)
    };
    let entries: Vec<&Entry> = entries.iter().filter(has_wrong).collect();
    let most = MOST_IN_ALL.checked_div(entries.len())?.clamp(1, MOST_FOR_EACH_CASE);
    let has_prompts = entries.iter().any(|entry| entry.work != entries[0].work);
    let mut text = String::from("The first answers that are not right\n");
    let mut is_any_unknown = false;
    for entry in entries {
        let runs = entry.case.runs.iter().take(entry.case.workload.examples()?);
        let answers = runs.filter_map(|run| run.conversation.zip(run.answer.as_ref()));
        let wrong: Vec<_> = answers.filter(|(_, answer)| answer.outcome != Grade::Right).collect();
        let name = if has_prompts {
            format!("{}, {}", entry.setup, entry.prompt)
        } else {
            entry.setup.clone()
        };
        text += &screen.wrap_after("  ", &one_line(&name));
        let shown: String = wrong
            .iter()
            .filter_map(|(line, answer)| pair(*line, answer, screen))
            .take(most)
            .collect();
        is_any_unknown |= shown.is_empty();
        let lines: Vec<usize> = wrong.iter().map(|(line, _)| *line).collect();
        text += &if shown.is_empty() {
            screen.wrap_after("    ", &accuracy::lines(&lines))
        } else {
            shown
        };
    }
    text.extend(is_any_unknown.then(|| screen.wrap(circumstances::PRIVATE_REPLIES)));
    Some(text)
}

fn pair(line: usize, answer: &Answer, screen: Screen) -> Option<String> {
    let texts = answer.texts.as_ref().or(answer.unsaved_texts.as_ref())?;
    let given = if answer.outcome == Grade::CutOff { "cut off" } else { "got" };
    let row = |place: &str, label: &str, words: &str| {
        let lead = format!("    {place:<10} {label:<8}  ");
        format!("{lead}{}\n", first_line(words, screen.columns.saturating_sub(lead.len())))
    };
    Some(row(&format!("line {line}"), "expected", &texts.expected) + &row("", given, &texts.given))
}
