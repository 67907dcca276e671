//! The report on how each case has changed over time.

use super::chart::{Chart, Kind, Moment, Timeline};
use super::document::{Block, Document, Section};
use super::reading_copy::ReadingCopy;
use crate::judge::history;
use crate::judge::history::Series;
use crate::report::sentences::audience::Audience;
use crate::report::sentences::changes;
use crate::report::sentences::changes::{full_name, percent, short_name};
use crate::results::ResultFile;
use crate::support::units::count;
use anyhow::Result;

pub fn document(files: &[ResultFile]) -> Result<Document> {
    let copy = ReadingCopy::of(files);
    let files = &copy.files[..];
    let histories = history::of(files);
    changes::check_has_past(&histories)?;
    let names = changes::names(&histories);
    let named = || histories.iter().zip(names.iter().map(String::as_str));
    let mut findings = Vec::new();
    let mut charts = Vec::new();
    for (colour, (history, name)) in named().enumerate() {
        let own = changes::findings(history, Audience::Page);
        findings.extend(own.iter().map(|finding| format!("{name}: {finding}")));
        if changes::is_repeated(history) {
            charts.push(Block::Subheading(name.to_owned()));
            let repeated = history.series.iter().filter(|series| series.points.len() > 1);
            charts.extend(
                repeated.map(|series| Block::Chart(chart(series, name, &history.device, colour))),
            );
        }
    }
    let mut overview = vec![match findings.is_empty() {
        true => Block::Text(changes::ALL_IS_WELL.to_owned()),
        false => Block::List(findings),
    }];
    overview.extend((!charts.is_empty()).then(|| Block::Table(changes::table(named()))));
    overview.extend(
        changes::notes(files, &histories).into_iter().chain(copy.footnote()).map(Block::Note),
    );

    let mut sections = vec![Section { title: "Drift and steps", blocks: overview }];
    sections.extend((!charts.is_empty()).then_some(Section { title: "Over time", blocks: charts }));
    let mut document =
        Document::new(changes::title(&histories), changes::subtitle(files), sections);
    document.charts_mut().for_each(|chart| copy.explain_mark_on(chart));
    Ok(document)
}

fn chart(series: &Series, case_name: &str, device: &str, colour: usize) -> Chart {
    let metric = series.metric;
    let (unit, y_title) = if metric.is_memory() {
        (1e6, format!("{} MB", metric.title()))
    } else {
        (1.0, metric.title().to_owned())
    };
    let mut moments: Vec<Moment> = series
        .points
        .iter()
        .map(|point| Moment {
            short_name: short_name(point.file),
            full_name: full_name(point.file),
            value: point.value / unit,
            interval: point.interval.map(|ends| ends.map(|end| end / unit)),
            step: None,
        })
        .collect();
    series.steps.iter().for_each(|step| moments[step.at].step = Some(percent(step.size)));
    for (place, pair) in series.points.windows(2).enumerate() {
        if pair[0].setup != pair[1].setup {
            moments[place + 1].step = Some("setup".to_owned());
        }
    }
    let meaning = match series.is_relative {
        true => "Corrected by the reference workload, with 90% intervals",
        false if metric.is_memory() => "The peak of each result",
        false => "Medians, with the interval of each result's own runs",
    };
    let results = count(moments.len() - series.since, "result");
    let drift = series.drift.map(|drift| format!("{} over ", percent(drift.estimate)));
    let since = if series.since > 0 { " since the setup changed" } else { "" };
    Chart {
        name: "history",
        number: 0,
        title: format!("{}: {}{results}{since}", metric.title(), drift.unwrap_or_default()),
        note: format!("{meaning}. Case: {case_name}. Device: {device}."),
        footnote: None,
        marks: Default::default(),
        kind: Kind::Timeline(Timeline { y_title, colour, moments }),
    }
}
