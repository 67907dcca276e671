//! Conversations, deep context, pictures and cold starts.

use super::figures::{DECODE, Figure, TTFT, bar, bar_marks, curve_line, explained, span};
use crate::judge::result_set::{Entry, ResultSet};
use crate::judge::workloads;
use crate::report::page::chart::{Group, Row, Scale};
use crate::report::page::document::Block;
use crate::report::sentences::circumstances;
use crate::report::table::case_tables;
use crate::results::Metric;
use crate::support::lists::unique;
use crate::support::units::figure;
use crate::workload::Sweep;

fn ttft_p50(entry: &Entry) -> Option<f64> {
    Some(entry.ttft_ms.as_ref()?.p50)
}

pub fn conversations(set: &ResultSet) -> Vec<Block> {
    let mut all = workloads::by_turn(set);
    all.retain(|turns| turns.len() > 1);
    let starts = all.iter().map(|turns| turns[0].case.workload.apart_from(Sweep::Reuse));
    let has_kinds = unique(starts).len() > 1;
    let lines = all.iter().map(|turns| {
        let first = turns[0];
        let name = match first.case.workload.is_without_reuse() {
            _ if has_kinds => format!("{}, from {}", first.series, first.prompt),
            true => format!("{}, without reuse", first.series),
            false => format!("{}, with reuse", first.series),
        };
        curve_line(turns, name, |entry| {
            Some((entry.case.workload.turn()? as f64, ttft_p50(entry)?))
        })
    });
    let pairs = workloads::with_and_without_reuse(set);
    let gains =
        pairs.iter().filter_map(|[reusing, afresh]| Some(ttft_p50(afresh)? / ttft_p50(reusing)?));
    let finding = match pairs.is_empty() {
        true => span(all.iter().flatten().filter_map(|entry| ttft_p50(entry)), figure) + " ms",
        false => format!("without reuse, later turns take {} times as long", span(gains, figure)),
    };
    let note = "The figures are medians. With reuse, the earlier turns are in the cache before the clock starts.";
    let chart = Figure::new(
        "ttft-by-turn",
        "Time to first token by turn",
        note,
        all.iter().flatten().copied(),
    )
    .showing(finding)
    .plot("turn", TTFT, lines.collect());
    let notes = circumstances::pools(set.timed().map(|entry| entry.case))
        .into_iter()
        .chain(same_replies(&pairs));
    chart.into_iter().chain(notes.map(Block::Text)).collect()
}

/// Whether reuse has changed any reply. A prompt that the engine tokenizes opens differently in each run.
fn same_replies(pairs: &[[&Entry; 2]]) -> Option<String> {
    let reply = |entry: &Entry| entry.case.output.as_ref().map(|output| output.sha256.clone());
    let known = || pairs.iter().filter(|[reusing, _]| reusing.case.prompt.has_ids());
    let changed = known().filter(|[reusing, afresh]| reply(reusing) != reply(afresh));
    let changed: Vec<String> = changed.map(|[reusing, _]| reusing.case.label()).collect();
    known().next().map(|_| match &changed[..] {
        [] => "Each of these turns gave the same reply with reuse and without.".to_owned(),
        [first, ..] => format!(
            "Reuse changed the reply in {} of {} turns, first for {first}. Rounding alone can do that, where two tokens are almost equally likely.",
            changed.len(),
            known().count()
        ),
    })
}

pub fn depths(set: &ResultSet) -> Vec<Block> {
    let all = workloads::by_depth(set);
    let chart = |name, topic: &str, axis, value: fn(&Entry) -> Option<f64>| {
        let lines = all.iter().zip(workloads::names(&all)).map(|(depths, name)| {
            curve_line(depths, name, |entry| {
                Some((entry.case.workload.depth as f64, value(entry)?))
            })
        });
        let note = "The figures are medians. The same prompt follows this many tokens, which were in the cache before the clock started.";
        Figure::new(name, format!("{topic} against depth"), note, all.iter().flatten().copied())
            .in_unit(" tokens")
            .plot("depth (tokens)", axis, lines.collect())
    };
    let charts = [
        chart("decode-at-depth", "Decode rate", DECODE, |entry| {
            Some(entry.decode_tps.as_ref()?.p50)
        }),
        chart("ttft-at-depth", "Time to first token", TTFT, ttft_p50),
    ];
    charts.into_iter().flatten().collect()
}

pub fn images(set: &ResultSet) -> Vec<Block> {
    let all = workloads::by_image_size(set);
    let lines = all.iter().zip(workloads::names(&all)).map(|(sizes, name)| {
        curve_line(sizes, name, |entry| {
            Some((entry.case.workload.image.as_ref()?.longer_side() as f64, ttft_p50(entry)?))
        })
    });
    let note = "The figures are medians. A model that scales every picture to one size takes as long for each.";
    let chart = Figure::new(
        "ttft-by-image-size",
        "Time to first token against the picture's size",
        note,
        all.iter().flatten().copied(),
    )
    .in_unit(" pixels")
    .plot("the picture's longer side (pixels)", TTFT, lines.collect());
    let parts = explained(
        "What the pictures cost, as medians. No run took its picture from a cache. Prefill includes unpacking and scaling it.",
        case_tables::images(set.timed()),
    );
    chart.into_iter().chain(parts).collect()
}

pub fn cold_starts(set: &ResultSet) -> Vec<Block> {
    let started = || set.timed().filter_map(|entry| Some((entry, entry.case.cold.as_ref()?)));
    let groups = started().map(|(entry, cold)| {
        let kind = if entry.case.has_warm_file() { "warm file" } else { "cold" };
        let rows = [(kind, &entry.ttft_ms), ("warm", &cold.warm_ttft_ms)].into_iter();
        let row = |(label, summary): (&str, &Option<_>)| {
            Some(Row { label: label.to_owned(), mark: bar(Metric::Ttft, summary.as_ref())? })
        };
        Group {
            name: format!("{}, {}", entry.series, entry.prompt),
            colour: entry.colour,
            rows: rows.filter_map(row).collect(),
        }
    });
    let costs = started()
        .filter_map(|(entry, cold)| Some(ttft_p50(entry)? / cold.warm_ttft_ms.as_ref()?.p50));
    let note = "The figures are medians. Cold is from the start of a new process, and warm is the same prompt once more in that process.";
    let chart =
        Figure::new("cold-start", "Time to first token", note, started().map(|(entry, _)| entry))
            .with_marks(bar_marks(Metric::Ttft))
            .showing(format!(
                "a cold start takes {} times as long as a warm one",
                span(costs, figure)
            ))
            .rows(Scale::Quantity(TTFT), groups.collect());
    let parts = explained(
        "Where that time goes, as medians. The model is dropped from the page cache before each start, except where a row says warm file.",
        case_tables::cold(started().map(|(entry, _)| entry)),
    );
    chart.into_iter().chain(parts).collect()
}
