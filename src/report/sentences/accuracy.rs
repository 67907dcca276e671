//! Accuracy in words: a score, the examples that changed, and why a model was chosen by them.

use super::audience::Audience;
use crate::judge::answers::AnswerChanges;
use crate::judge::recommendation::{Candidate, Recommendation};
use crate::judge::result_set::Entry;
use crate::results::{Accuracy, Case, Metric};
use crate::support::lists::abridged;
use crate::support::units::{count, figure, percent};
use crate::workload::Source;

const MOST_LINES: usize = 20;
const MOST_SETUPS: usize = 3;

/// Such as `14 of 20`.
pub fn score(accuracy: &Accuracy) -> String {
    format!("{} of {}", accuracy.passed, accuracy.total)
}

/// Such as `48% to 85%`.
pub fn interval(accuracy: &Accuracy) -> String {
    accuracy.interval.map(|end| format!("{:.0}%", 100.0 * end)).join(" to ")
}

/// Such as `lines 3, 7 and 12 more`.
pub fn lines(numbers: &[usize]) -> String {
    let noun = if numbers.len() == 1 { "line" } else { "lines" };
    format!("{noun} {}", abridged(numbers, MOST_LINES, ", "))
}

/// Such as `2 examples broke (lines 3, 7), and 1 was mended (line 9)`. `None` if none changed.
pub fn changed_examples(changes: &AnswerChanges) -> Option<String> {
    let part = |numbers: &[usize], what: &str| {
        (!numbers.is_empty())
            .then(|| format!("{} {what} ({})", count(numbers.len(), "example"), lines(numbers)))
    };
    [part(&changes.broke, "broke"), part(&changes.mended, "became right")]
        .into_iter()
        .flatten()
        .reduce(|broke, mended| format!("{broke}, and {mended}"))
}

/// What the most accurate setup scored, and in what time.
pub fn of_best(
    found: &Recommendation,
    name: &dyn Fn(&Entry) -> String,
    audience: Audience,
) -> Vec<String> {
    let entry = found.candidates[0].entry;
    let Some((accuracy, reply_ms)) = entry.case.accuracy.as_ref().zip(entry.case.reply_ms.as_ref())
    else {
        return Vec::new();
    };
    let name = if found.candidates.len() > 1 {
        format!("The best score is that of {}, which", name(entry))
    } else {
        entry.setup.clone()
    };
    let interval = audience.in_terminal(format!(", with a 95% interval of {}", interval(accuracy)));
    vec![format!(
        "{name} answers {} right ({}{}), and takes {} ms for a reply, or {} at p90.",
        score(accuracy),
        percent(accuracy.rate),
        interval.unwrap_or_default(),
        figure(reply_ms.p50),
        figure(reply_ms.p90)
    )]
}

/// Why the winner was chosen, to follow its name. Then, if another scored higher, how many more examples would decide.
pub fn reason(found: &Recommendation, winner: &Candidate) -> (String, Option<String>) {
    let level = found.as_accurate();
    let among = if found.has_limits() { " of those that meet the limits" } else { "" };
    let others: Vec<_> = level.iter().filter(|other| !std::ptr::eq(**other, winner)).collect();
    let (Some(best), [_, ..]) = (level.first(), &others[..]) else {
        let is_alone = found.candidates.iter().filter(|other| other.meets_limits()).count() == 1;
        let reason = match (is_alone, found.candidates.len()) {
            (true, 1) if found.has_limits() => "it meets the limits".to_owned(),
            (true, 1) => "it is the only setup that was measured".to_owned(),
            (true, _) => "it alone meets the limits".to_owned(),
            (false, _) => format!("it is the most accurate{among}"),
        };
        return (reason, None);
    };
    let mut names: Vec<String> =
        others.iter().take(MOST_SETUPS).map(|other| other.entry.setup.clone()).collect();
    names.extend(others.get(MOST_SETUPS).map(|_| format!("{} more", others.len() - MOST_SETUPS)));
    let reason = format!(
        "the examples cannot tell its accuracy from that of {}, and it measured the shortest reply time",
        names.join(" or ")
    );
    let passed = |candidate: &Candidate| {
        candidate.entry.case.accuracy.as_ref().map_or(0, |accuracy| accuracy.passed)
    };
    let to_decide =
        winner.answers_against(best).and_then(|changes| changes.examples_to_show_base_ahead());
    let doubt = to_decide.map(|more| {
        format!(
            "{} got {} right to its {}; about {} like these would decide whether that is real.",
            best.entry.setup,
            passed(best),
            passed(winner),
            count(more, "more example")
        )
    });
    (reason, doubt)
}

/// The accuracy and reply time of a setup that was chosen without limits.
pub fn measured(case: &Case) -> String {
    let figures = [Metric::Accuracy, Metric::ReplyTime]
        .map(|metric| metric.typical(case).map(|value| metric.quantity(value)).unwrap_or_default());
    format!("{}, in {} a reply", figures[0], figures[1])
}

/// What a reader must know of these cases' examples.
pub fn notices<'a>(cases: impl IntoIterator<Item = &'a Case> + Clone) -> Vec<String> {
    let any = |is_so: fn(&Case) -> bool| cases.clone().into_iter().any(is_so);
    let all = [
        (
            any(|case| matches!(case.workload.prompt, Source::Examples { file: None, .. })),
            "A language model wrote the starter examples and their answers. They give a first look; choose by examples of your own.",
        ),
        (
            any(|case| case.accuracy.as_ref().is_some_and(|accuracy| accuracy.cut_off > 0)),
            "A reply that was cut off reached the limit on output tokens, and does not pass.",
        ),
        (
            any(|case| case.first_request_ms.is_some()),
            "The system message was in the cache before the clock started. \"First request\" is the time to the first token while it is not there yet.",
        ),
    ];
    all.into_iter().filter(|(applies, _)| *applies).map(|(_, notice)| notice.to_owned()).collect()
}
