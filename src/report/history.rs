//! The report on how each case has changed over time.

use super::chart::{Chart, Kind, Moment, Timeline};
use super::document::{Block, Document, Section};
use super::{Column, Table, summary};
use crate::judge::history;
use crate::judge::history::{CaseHistory, Series};
use crate::results::ResultFile;
use crate::stats::trend::Step;
use crate::support::lists::unique;
use crate::support::units::{count, signed_percent};
use anyhow::{Result, ensure};

const SHORT_HASH_DIGITS: usize = 7;

pub fn document(files: &[ResultFile]) -> Result<Document> {
    let histories = history::of(files);
    ensure!(
        histories.iter().flat_map(|history| &history.series).any(|series| series.drift.is_some()),
        "a history needs the same finished case in two result files or more; give their folder"
    );
    let has_devices = unique(histories.iter().map(|history| &history.device)).len() > 1;
    let name = |history: &CaseHistory| match has_devices {
        true => format!("{}, {}", history.newest.label(), history.device),
        false => history.newest.label(),
    };
    let (mut findings, mut charts, mut single) = (Vec::new(), Vec::new(), Vec::new());
    let mut table = Table::new([
        Column::text("case"),
        Column::text("figure"),
        Column::number("results"),
        Column::number("first"),
        Column::number("last"),
        Column::number("total drift"),
        Column::number("interval"),
    ]);
    for (colour, history) in histories.iter().enumerate() {
        let name = name(history);
        if history.series.iter().all(|series| series.drift.is_none()) {
            single.push(name);
            continue;
        }
        charts.push(Block::Subheading(name.clone()));
        for series in history.series.iter().filter(|series| series.drift.is_some()) {
            findings.extend(finding(series).map(|finding| format!("{name}: {finding}.")));
            table.row([name.clone()].into_iter().chain(drift_cells(series)));
            charts.push(Block::Chart(chart(series, &history.device, colour)));
        }
    }
    let mut overview = vec![match findings.is_empty() {
        true => {
            Block::Text("These results show no drift and no step beyond their noise.".to_owned())
        }
        false => Block::List(findings),
    }];
    overview.push(Block::Table(table));
    overview.push(Block::Text("The total drift is the change from the first few results to the last few, with a 90% interval. Without the reference workload, a change of the machine's own speed counts too.".to_owned()));
    overview.extend(
        (!single.is_empty())
            .then(|| Block::Text(format!("Measured only once: {}.", single.join("; ")))),
    );

    let sections = vec![
        Section { title: "Drift and steps", blocks: overview },
        Section { title: "Over time", blocks: charts },
    ];
    Ok(Document::new(
        format!("History of {}", count(histories.len(), "case")),
        format!(
            "{}, measured with bench{}.",
            count(files.len(), "result file"),
            summary::when(files)
        ),
        sections,
    ))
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
fn short_name(file: &ResultFile) -> String {
    short_commit(file)
        .or(file.label.clone())
        .or(summary::day(file).map(str::to_owned))
        .unwrap_or_default()
}

fn full_name(file: &ResultFile) -> String {
    let parts = [short_commit(file), file.label.clone(), file.started_at.clone()];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn step_size(step: &Step) -> String {
    signed_percent(step.size.exp_m1())
}

/// What has changed beyond the noise, if anything.
fn finding(series: &Series) -> Option<String> {
    let drift = series.drift.filter(|drift| drift.excludes_zero()).map(|drift| {
        let direction =
            if series.metric.worsening(drift.estimate) > 0.0 { "worse" } else { "better" };
        format!(
            "has drifted by {} in all, which is {direction}",
            signed_percent(drift.estimate.exp_m1())
        )
    });
    let steps = series.steps.iter().map(|step| {
        format!("stepped by {} at {}", step_size(step), full_name(series.points[step.at].file))
    });
    let parts: Vec<String> = drift.into_iter().chain(steps).collect();
    (!parts.is_empty()).then(|| format!("{} {}", series.metric.title(), parts.join("; it ")))
}

fn drift_cells(series: &Series) -> [String; 6] {
    let value = |place: usize| series.metric.show(series.points[place].value);
    let percent = |log: f64| signed_percent(log.exp_m1());
    let interval = series.drift.and_then(|drift| drift.interval);
    [
        series.metric.title().to_owned(),
        series.points.len().to_string(),
        value(0),
        value(series.points.len() - 1),
        series.drift.map(|drift| percent(drift.estimate)).unwrap_or_default(),
        interval.map_or("too few results".to_owned(), |ends| ends.map(percent).join(" to ")),
    ]
}

fn chart(series: &Series, device: &str, colour: usize) -> Chart {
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
    series.steps.iter().for_each(|step| moments[step.at].step = Some(step_size(step)));
    let meaning = match series.is_relative {
        true => "Corrected by the reference workload, with 90% intervals",
        false if metric.is_memory() => "The peak of each result",
        false => "Medians, with the interval of each result's own runs",
    };
    let drift = series.drift.map_or(0.0, |drift| drift.estimate.exp_m1());
    Chart {
        name: "history",
        number: 0,
        title: format!(
            "{}: {} over {}",
            metric.title(),
            signed_percent(drift),
            count(moments.len(), "result")
        ),
        note: format!("{meaning}, on {device}."),
        marks: Default::default(),
        kind: Kind::Timeline(Timeline { y_title, colour, moments }),
    }
}
