//! What a history shows, in sentences and as a table.

use super::audience::Audience;
use super::{accuracy, circumstances};
use crate::judge::answers::AnswerChanges;
use crate::judge::history::{CaseHistory, Change, Series};
use crate::report::{Column, Table};
use crate::results::ResultFile;
use crate::support::lists::{grouped, unique};
use crate::support::units::{count, signed_percent};
use anyhow::{Result, ensure};

const SHORT_HASH_DIGITS: usize = 7;
/// How many of one case's latest changes of setup are spelled out.
const MOST_CHANGES: usize = 5;

/// Fails unless there is something to say of how a case has changed.
pub fn check_has_past(histories: &[CaseHistory]) -> Result<()> {
    ensure!(
        histories.iter().any(|history| !history.changes.is_empty() || is_repeated(history)),
        "a history needs the same finished case in two result files or more, from release builds; give their folder"
    );
    Ok(())
}

pub fn is_repeated(history: &CaseHistory) -> bool {
    history.series.iter().any(|series| series.points.len() > 1)
}

/// Each case's name, with its device where there are several.
pub fn names(histories: &[CaseHistory]) -> Vec<String> {
    let has_devices = unique(histories.iter().map(|history| &history.device)).len() > 1;
    let name = |history: &CaseHistory| match has_devices {
        true => format!("{}, {}", history.name, history.device),
        false => history.name.clone(),
    };
    let mut names: Vec<String> = histories.iter().map(name).collect();
    for (name, places) in grouped(0..names.len(), |place| names[*place].clone()) {
        for (number, place) in (1..).zip(places).skip(1) {
            names[place] = format!("{name} #{number}");
        }
    }
    names
}

pub fn title(histories: &[CaseHistory]) -> String {
    format!("History of {}", count(histories.len(), "case"))
}

pub fn subtitle(files: &[ResultFile]) -> String {
    format!(
        "{}, measured with bench{}.",
        count(files.len(), "result file"),
        circumstances::when(files)
    )
}

fn short_commit(file: &ResultFile) -> Option<String> {
    let commit = file.commit.as_deref()?;
    let digits = commit.bytes().take_while(u8::is_ascii_hexdigit).count();
    let is_hash = digits >= 40;
    Some(if is_hash {
        [&commit[..SHORT_HASH_DIGITS], &commit[digits..]].concat()
    } else {
        commit.to_owned()
    })
}

/// The shortest of a result's names that tells it from its neighbours.
pub fn short_name(file: &ResultFile) -> String {
    short_commit(file)
        .or(file.label.clone())
        .or(circumstances::day(file).map(str::to_owned))
        .unwrap_or_default()
}

pub fn full_name(file: &ResultFile) -> String {
    let parts = [short_commit(file), file.label.clone(), file.started_at.clone()];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// A logarithm of later over earlier, as a change in percent.
pub fn percent(log: f64) -> String {
    signed_percent(log.exp_m1())
}

fn changed(change: &Change) -> String {
    let subject = if change.is_of_prompt { "prompt" } else { "setup" };
    let place = short_commit(change.file).unwrap_or_else(|| full_name(change.file));
    let figures: Vec<String> = change
        .figures
        .iter()
        .map(|(metric, [old, new])| {
            format!("{} went from {} to {}", metric.title(), metric.show(*old), metric.show(*new))
        })
        .collect();
    let figures = (!figures.is_empty()).then(|| format!(" With it, {}.", figures.join(", ")));
    format!("the {subject} changed at {place}: {}.{}", change.details, figures.unwrap_or_default())
}

/// The latest results in which an example's outcome changed.
fn changed_answers(history: &CaseHistory) -> Vec<String> {
    let sentence = |(file, changes): &(&ResultFile, AnswerChanges)| {
        let AnswerChanges { base_passed, new_passed, total, .. } = changes;
        let examples = accuracy::changed_examples(changes)?;
        Some(format!(
            "right answers went from {base_passed} to {new_passed} of {total} at {}: {examples}.",
            full_name(file)
        ))
    };
    let mut all: Vec<String> = history.answers.iter().filter_map(sentence).collect();
    all.split_off(all.len().saturating_sub(MOST_CHANGES))
}

/// What has changed beyond the noise, if anything.
fn moved(series: &Series) -> Option<String> {
    let drift = series.clear_drift().map(|drift| {
        let direction = if series.metric.worsening(drift) > 0.0 { "worse" } else { "better" };
        format!("has drifted by {} in all, which is {direction}", percent(drift))
    });
    let steps = series.steps.iter().map(|step| {
        format!("stepped by {} at {}", percent(step.size), full_name(series.points[step.at].file))
    });
    let jump = series.last_jump.map(|jump| {
        format!(
            "moved by {} in the last result, and one result cannot tell whether that lasts",
            percent(jump)
        )
    });
    let parts: Vec<String> = drift.into_iter().chain(steps).chain(jump).collect();
    (!parts.is_empty()).then(|| format!("{} {}.", series.metric.title(), parts.join("; it ")))
}

/// The figures in which a step could hide, and why.
fn doubts(history: &CaseHistory, audience: Audience) -> Vec<String> {
    let open = history.series.iter().filter(|series| !series.can_tell() && moved(series).is_none());
    let reason = |series: &&Series| match (
        series.sure_size,
        series.is_relative || series.metric.is_memory(),
    ) {
        (None, _) => {
            let results = count(series.points.len() - series.since, "result");
            format!("there are too few results to show the noise ({results} with this setup)")
        }
        (Some(_), false) if audience == Audience::Terminal => {
            "the noise could hide a step of 10%; measure with --reference-workload".to_owned()
        }
        (Some(_), _) => "the noise could hide a step of 10%".to_owned(),
    };
    let doubt = |(reason, same): (String, Vec<&Series>)| {
        let figures: Vec<_> = same.iter().map(|series| series.metric.title()).collect();
        format!("cannot tell whether {} changed, since {reason}.", figures.join(" or "))
    };
    grouped(open, reason).into_iter().map(doubt).collect()
}

/// What there is to say of one case. Each sentence follows the case's name.
pub fn findings(history: &CaseHistory, audience: Audience) -> Vec<String> {
    let earlier = history.changes.len().saturating_sub(MOST_CHANGES);
    let left_out = (earlier > 0)
        .then(|| format!("the setup or prompt changed {} before these.", count(earlier, "time")));
    let is_told = is_repeated(history) || !history.changes.is_empty();
    left_out
        .into_iter()
        .chain(changed_answers(history))
        .chain(history.changes[earlier..].iter().map(changed))
        .chain(history.series.iter().filter_map(moved))
        .chain(if is_told { doubts(history, audience) } else { Vec::new() })
        .collect()
}

/// For a history with no finding at all.
pub const ALL_IS_WELL: &str = "These results show no drift and no step beyond their noise.";

/// A row for each figure of these cases. A case's name may be empty.
pub fn table<'a>(cases: impl IntoIterator<Item = (&'a CaseHistory<'a>, &'a str)>) -> Table {
    let numbers = ["results", "first", "last", "total drift", "interval"].map(Column::number);
    let mut table = Table::new(["case", "figure"].map(Column::text).into_iter().chain(numbers));
    for (history, name) in cases.into_iter().filter(|(history, _)| is_repeated(history)) {
        if let Some(((_, first), (_, last))) = history.answers.first().zip(history.answers.last()) {
            let scores = [first.base_passed, last.new_passed]
                .map(|passed| format!("{passed} of {}", last.total));
            let names =
                [name.to_owned(), "right".to_owned(), (history.answers.len() + 1).to_string()];
            table.row(names.into_iter().chain(scores).chain([String::new(), String::new()]));
        }
        for series in &history.series {
            let points = &series.points[series.since..];
            let interval = series.drift.and_then(|drift| drift.interval);
            table.row([
                name.to_owned(),
                series.metric.title().to_owned(),
                points.len().to_string(),
                series.metric.show(points[0].value),
                series.metric.show(points[points.len() - 1].value),
                series.drift.map(|drift| percent(drift.estimate)).unwrap_or_default(),
                interval
                    .map_or("too few results".to_owned(), |ends| ends.map(percent).join(" to ")),
            ]);
        }
    }
    table.without_empty_columns()
}

/// How to read the table, and what it leaves out.
pub fn notes(files: &[ResultFile], histories: &[CaseHistory]) -> Vec<String> {
    let mut notes = Vec::new();
    if histories.iter().any(is_repeated) {
        notes.push("The total drift is the change from the first few results to the last few since the setup last changed, with a 99% interval. Without the reference workload, a change of the machine's own speed counts too.".to_owned());
    }
    let named = histories.iter().zip(names(histories));
    let single: Vec<_> =
        named.filter(|(history, _)| !is_repeated(history)).map(|(_, name)| name).collect();
    if !single.is_empty() {
        notes.push(format!("Measured only once: {}.", single.join("; ")));
    }
    if let debug @ 1.. = files.iter().filter(|file| file.tool.debug_build).count() {
        notes.push(format!(
            "Left out because a debug build measured them: {}.",
            count(debug, "result file")
        ));
    }
    let cases = files.iter().flat_map(|file| &file.results);
    if let unranked @ 1.. = cases.filter(|case| !case.is_rankable()).count() {
        notes.push(format!(
            "Left out as unfinished, untimed, emulated or known to give wrong output: {}.",
            count(unranked, "case")
        ));
    }
    notes
}
