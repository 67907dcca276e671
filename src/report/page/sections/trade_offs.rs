//! What lies behind the speeds: bits, steadiness, operations and memory traffic.

use super::figures::{DECODE, Figure, MOST_CHARTS, by_series, series_name, span};
use crate::judge::result_set::{Entry, ResultSet};
use crate::protocol::OperationTime;
use crate::report::page::chart::{Group, Line, Mark, Marks, Point, Row, Scale};
use crate::report::page::document::Block;
use crate::report::table::case_tables;
use crate::report::{Column, Table, profile};
use crate::results::{Metric, Quality, Run};
use crate::support::lists::grouped;
use crate::support::units;
use crate::support::units::figure;

pub const QUALITY_TERMS: &str = "Perplexity is how unsure a model is of a text's next token. KL is how far its predictions lie from the reference model's, and is 0 where they are the same. Lower is better for both.";

pub fn quantization(set: &ResultSet) -> Vec<Block> {
    // With no speeds to set against it, quality is all in the summary.
    if set.timed().next().is_none() {
        return Vec::new();
    }
    let qualities: Vec<Quality> = set.files.iter().flat_map(|file| file.quality.clone()).collect();
    let quality_of = |entry: &Entry| qualities.iter().find(|quality| quality.describes(entry.case));
    // The variants of one model have the same number of weights.
    let family = |entry: &&Entry| {
        (
            entry.case.model.architecture.clone(),
            entry.case.model.parameters,
            entry.device.clone(),
            entry.case.backend.label(),
        )
    };
    let mut table = Table::new([
        Column::text("model"),
        Column::text("backend"),
        Column::text("prompt"),
        Column::number("bits per weight"),
        Column::number("size"),
        Column::number("decode tok/s"),
        Column::number("perplexity"),
        Column::number("KL"),
    ]);
    let mut lines = Vec::new();
    let mut plotted = Vec::new();
    for (_, entries) in
        grouped(set.ranked().filter(|entry| entry.case.model.parameters.is_some()), family)
    {
        let works = grouped(entries, |entry| entry.work).into_iter().rev();
        let Some((_, mut variants)) =
            works.max_by_key(|(_, variants)| (variants.len(), variants[0].prompt == "medium"))
        else {
            continue;
        };
        variants.sort_by_key(|entry| entry.case.model.bytes);
        variants.dedup_by_key(|entry| entry.case.model.bytes);
        for entry in variants.iter().filter(|_| variants.len() > 1) {
            let case = entry.case;
            let quality = quality_of(entry);
            let rate = Metric::Decode.typical(case);
            table.row([
                case.model.label(),
                case.backend.label(),
                entry.prompt.clone(),
                case.model.bits_per_weight.map(figure).unwrap_or_default(),
                case.model.bytes.map(units::bytes).unwrap_or_default(),
                rate.map(figure).unwrap_or_default(),
                quality.map(|quality| figure(quality.perplexity.mean)).unwrap_or_default(),
                quality
                    .and_then(|quality| quality.kl)
                    .map(|kl| format!("{:.4}", kl.mean))
                    .unwrap_or_default(),
            ]);
            let point = quality.zip(rate).map(|(quality, x)| Point {
                x,
                y: quality.perplexity.mean,
                label: case.model.bytes.map(units::bytes).unwrap_or_default(),
            });
            plotted.extend(point.is_some().then_some(*entry));
            lines.push(Line {
                name: entry.series.clone(),
                colour: entry.colour,
                points: point.into_iter().collect(),
            });
        }
    }
    let chart = Figure::new(
        "quantization",
        "Quality against speed",
        "Lower perplexity is better, so the best corner is the lower right.",
        plotted,
    );
    let points = || lines.iter().flat_map(|line| &line.points);
    let chart = chart.showing(format!(
        "perplexity runs from {}, at {} tok/s",
        span(points().map(|point| point.y), figure),
        span(points().map(|point| point.x), figure)
    ));
    let blocks = [
        (!qualities.is_empty()).then(|| Block::Text(QUALITY_TERMS.to_owned())),
        (!table.is_empty()).then(|| Block::Table(table.without_empty_columns())),
        chart.plot(DECODE, "perplexity", lines),
        (!qualities.is_empty()).then(|| Block::Table(case_tables::quality(&qualities))),
    ];
    blocks.into_iter().flatten().collect()
}

fn rate(entry: &Entry, run: &Run) -> Option<f64> {
    Metric::Decode.of_run(entry.case.workload.kind, run)
}

fn percent_of_median(entry: &Entry, run: &Run) -> Option<f64> {
    Some(100.0 * rate(entry, run)? / entry.decode_tps.as_ref()?.p50)
}

pub fn steadiness(set: &ResultSet) -> Vec<Block> {
    const TIME: &str = "time since the start (s)";
    let every_run = |entry: &Entry| {
        Some(entry.case.samples(|run| rate(entry, run)))
            .filter(|rates| rates.len() > 1)
            .map(Mark::Box)
    };
    let boxes = Figure::new(
        "every-run",
        "Decode rate of every run",
        "The figures are medians.",
        set.timed(),
    )
    .with_marks(Marks {
        legend: "Each dot is a run, and a box holds the middle half of them.",
        range: "slowest to fastest",
        tail: "",
    });
    let spreads = set.timed().filter_map(|entry| {
        entry.decode_tps.as_ref().map(|rate| 100.0 * (rate.max - rate.min) / rate.p50)
    });
    let boxes = boxes.showing(format!(
        "a case's runs span {} of its median",
        span(spreads, |percent| format!("{percent:.0}%"))
    ));
    let mut blocks: Vec<_> = boxes
        .rows(Scale::Quantity(DECODE), by_series(set.timed(), every_run))
        .into_iter()
        .collect();
    for (file, entries) in
        grouped(set.timed().filter(|entry| entry.case.runs.len() > 1), |entry| entry.file)
            .into_iter()
            .take(MOST_CHARTS)
    {
        let in_order = |value: fn(&Entry, &Run) -> Option<f64>| {
            let line = |(_, own): (String, Vec<&&Entry>)| {
                let runs = own
                    .iter()
                    .flat_map(|entry| entry.case.runs.iter().map(move |run| (run, &**entry)));
                let mut points: Vec<_> = runs
                    .filter_map(|(run, entry)| {
                        Some(Point {
                            x: run.started_s?,
                            y: value(entry, run)?,
                            label: entry.prompt.clone(),
                        })
                    })
                    .collect();
                points.sort_by(|a, b| a.x.total_cmp(&b.x));
                Line { name: series_name(own[0], &entries), colour: own[0].colour, points }
            };
            grouped(&entries, |entry| entry.series.clone()).into_iter().map(line).collect()
        };
        let title = |what: &str| {
            if set.files.len() > 1 { format!("{what}, file {}", file + 1) } else { what.to_owned() }
        };
        let runs = || {
            entries.iter().flat_map(|entry| entry.case.runs.iter().map(move |run| (run, &**entry)))
        };
        let shares = runs().filter_map(|(run, entry)| percent_of_median(entry, run));
        let has_one_prompt_each = grouped(&entries, |entry| &entry.series).len() == entries.len();
        let rates = Figure::new(
            "run-order",
            title("Each run in order"),
            if has_one_prompt_each {
                "Each dot is a run."
            } else {
                "All of a setup's prompts are on its line."
            },
            entries.iter().copied(),
        )
        .showing(format!(
            "{} of its case's median",
            span(shares, |percent| format!("{percent:.0}%"))
        ));
        let degrees = runs().filter_map(|(run, _)| run.after.as_ref()?.hottest_c());
        let heat = Figure::new(
            "temperature",
            title("Temperature after each run"),
            "The hotter of the processor and the GPU.",
            entries.iter().copied(),
        )
        .showing(span(degrees, |degrees| format!("{degrees:.0} °C")));
        // Prompts differ in their rates, which would hide any change over time.
        blocks.extend(match has_one_prompt_each {
            true => rates.plot(TIME, DECODE, in_order(rate)),
            false => rates.plot(
                TIME,
                "decode rate (% of its case's median)",
                in_order(percent_of_median),
            ),
        });
        blocks.extend(heat.plot(
            TIME,
            "temperature (°C)",
            in_order(|_, run| run.after.as_ref()?.hottest_c()),
        ));
    }
    blocks
}

pub fn profiles(set: &ResultSet) -> Vec<Block> {
    let mut blocks = Vec::new();
    for (entry, profile) in set
        .entries
        .iter()
        .filter_map(|entry| Some((entry, entry.case.profile.as_ref()?)))
        .take(MOST_CHARTS)
    {
        let group = |(name, phase): (&str, &Vec<OperationTime>)| {
            let total_ms: f64 = phase.iter().map(|operation| operation.ms).sum();
            let rows = phase.iter().filter(|operation| operation.ms > 0.0).map(|operation| Row {
                label: operation.name.clone(),
                mark: Mark::Bar(100.0 * operation.ms / total_ms, None),
            });
            let mut rows: Vec<Row> = rows.collect();
            rows.sort_by(|a, b| b.mark.figures().0.total_cmp(&a.mark.figures().0));
            Group { name: name.to_owned(), colour: entry.colour, rows }
        };
        let phases = [("prefill", &profile.prefill), ("decode", &profile.decode)].map(group);
        let chart = Figure::new(
            "profile",
            format!("{}, {}", entry.series, entry.prompt),
            "From a separate, untimed run.",
            [entry],
        )
        .showing(profile::largest_shares(profile));
        blocks.extend(chart.rows(Scale::Quantity("share of the time (%)"), phases.into()));
        blocks.push(Block::Folded(
            "Times and GB/s".to_owned(),
            vec![Block::Table(profile::table(profile))],
        ));
    }
    blocks
}

pub fn roofline(set: &ResultSet) -> Vec<Block> {
    let share = |entry: &Entry| Some(Mark::Bar(100.0 * entry.case.roofline.as_ref()?.share?, None));
    let chart = Figure::new(
        "roofline",
        "Share of the memory bandwidth that decoding reaches",
        "Each token reads the weights and the cache once. A model that fits in the processor's cache can pass 100%.",
        set.ranked(),
    ).in_unit("%");
    let mut table = Table::new([
        Column::text("setup"),
        Column::text("prompt"),
        Column::number("read per token"),
        Column::number("GB/s"),
        Column::number("limit GB/s"),
    ]);
    for (entry, roofline) in
        set.ranked().filter_map(|entry| Some((entry, entry.case.roofline.as_ref()?)))
    {
        table.row([
            entry.series.clone(),
            entry.prompt.clone(),
            units::bytes(roofline.bytes_per_token),
            figure(roofline.gbps),
            roofline.limit_gbps.map(figure).unwrap_or_default(),
        ]);
    }
    let folded = (!table.is_empty())
        .then(|| Block::Folded("Bytes and GB/s".to_owned(), vec![Block::Table(table)]));
    chart
        .rows(Scale::Quantity("share of the limit (%)"), by_series(set.ranked(), share))
        .into_iter()
        .chain(folded)
        .collect()
}
