//! Examples: accuracy against reply time, and the examples on which setups differ.

use super::figures::{ACCURACY, Figure, REPLY_TIME, explained, short_name, span};
use crate::judge::recommendation::{Basis, Recommendation};
use crate::judge::result_set::{Entry, ResultSet};
use crate::report::page::chart::{Line, Plot, Point};
use crate::report::page::document::Block;
use crate::report::sentences::accuracy;
use crate::report::table::case_tables;
use crate::report::{Column, Table};
use crate::results::{Answer, Grade};
use crate::support::lists::grouped;
use crate::support::text::excerpt;
use crate::support::units::{count, figure, percent};

const MOST_EXAMPLES: usize = 200;

pub fn accuracy_against_time(found: &Recommendation) -> Option<Block> {
    let entries = Some(found.entries()).filter(|_| found.basis == Basis::Accuracy)?;
    let scored = || {
        entries.iter().filter_map(|entry| {
            Some((entry, entry.case.accuracy.as_ref()?, entry.case.reply_ms.as_ref()?.p90))
        })
    };
    let lines = scored().map(|(entry, accuracy, reply_ms)| Line {
        name: short_name(entry, &entries),
        colour: entry.colour,
        points: vec![Point {
            x: reply_ms,
            y: 100.0 * accuracy.rate,
            label: accuracy::score(accuracy),
        }],
    });
    let plot = Plot {
        x_title: REPLY_TIME.to_owned(),
        y_title: ACCURACY.to_owned(),
        lines: lines.collect(),
        whiskers: scored()
            .map(|(_, accuracy, _)| accuracy.interval.map(|end| 100.0 * end))
            .collect(),
        ..Plot::default()
    };
    let finding = format!(
        "{} right, in {} ms",
        span(scored().map(|(_, accuracy, _)| accuracy.rate), percent),
        span(scored().map(|(.., reply_ms)| reply_ms), figure)
    );
    let note = "The best corner is the upper left. Whiskers are 95% intervals. The time is the slow tail: nine replies in ten are quicker.";
    Figure::new("accuracy", "Accuracy against reply time", note, entries.iter().copied())
        .showing(finding)
        .plot_of(plot)
}

pub fn section(set: &ResultSet) -> Vec<Block> {
    let [scores, times] = case_tables::examples(&set.entries);
    if scores.is_empty() {
        return Vec::new();
    }
    let answered = set.timed().filter(|entry| entry.case.accuracy.is_some());
    let by_work = grouped(answered, |entry| entry.work);
    let notices = accuracy::notices(set.entries.iter().map(|entry| entry.case));
    (explained("Each example's reply, held against the answer that it expects.", scores)
        .into_iter())
    .chain(explained(
        "The times of those replies. Where no percentile is named, they are medians.",
        times,
    ))
    .chain(notices.into_iter().map(Block::Text))
    .chain(by_work.iter().flat_map(|(_, entries)| differences(entries)))
    .collect()
}

fn in_words(answer: &Answer) -> String {
    let outcome = match answer.outcome {
        Grade::Right => return "right".to_owned(),
        Grade::Wrong => format!("wrong ({})", answer.failed_check.as_deref().unwrap_or_default()),
        Grade::CutOff => "cut off".to_owned(),
    };
    answer
        .texts
        .as_ref()
        .map_or(outcome.clone(), |texts| format!("{outcome}: {}", excerpt(&texts.given)))
}

/// A row for each example that some of `entries` got right and some did not. For a single entry, each that it did not.
fn differences(entries: &[&Entry]) -> Vec<Block> {
    let first = entries[0];
    let answers = |place: usize| {
        entries.iter().filter_map(move |entry| entry.case.runs.get(place)?.answer.as_ref())
    };
    let is_listed = |place: &usize| {
        let right = answers(*place).filter(|answer| answer.outcome == Grade::Right).count();
        right < entries.len() && (right > 0 || entries.len() == 1)
    };
    let listed: Vec<usize> =
        (0..first.case.workload.examples().unwrap_or(0)).filter(is_listed).collect();

    let names = ["question", "expected"]
        .into_iter()
        .chain(entries.iter().map(|entry| entry.series.as_str()));
    let mut table =
        Table::new([Column::number("line")].into_iter().chain(names.map(Column::prose)));
    for &place in
        listed.iter().take(MOST_EXAMPLES).filter(|place| answers(**place).count() == entries.len())
    {
        let line = first.case.runs[place].conversation.unwrap_or_default().to_string();
        let texts = answers(place).find_map(|answer| answer.texts.as_ref());
        let texts = texts.map(|texts| [excerpt(&texts.question), excerpt(&texts.expected)]);
        table.row(
            [line].into_iter().chain(texts.unwrap_or_default()).chain(answers(place).map(in_words)),
        );
    }
    let examples = count(listed.len(), "example");
    let prompt = &first.prompt;
    let mut title = match entries.len() {
        1 => format!("Not answered right: {examples} of {prompt}"),
        _ => format!("The setups differ on {examples} of {prompt}"),
    };
    title.extend(
        (listed.len() > MOST_EXAMPLES).then(|| format!("; these are the first {MOST_EXAMPLES}")),
    );
    match table.is_empty() {
        true => Vec::new(),
        false => vec![Block::Folded(title, vec![Block::Table(table.without_empty_columns())])],
    }
}
