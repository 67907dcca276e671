//! Speed, along each dimension that a study can have.

use super::figures::{
    DECODE, Figure, MEMORY, MOST_CHARTS, TTFT, bar, bar_marks, by_series, curve_line, lines,
    series_name, short_name, sort_longest_first, span,
};
use crate::judge::case_pair::CasePair;
use crate::judge::recommendation::Recommendation;
use crate::judge::result_set::{Entry, ResultSet};
use crate::judge::{ranking, workloads};
use crate::report::page::chart::{Group, Line, Mark, Marks, Plot, Point, Row, Scale};
use crate::report::page::document::Block;
use crate::report::sentences::audience::Audience;
use crate::report::sentences::{advice, pair_by_pair};
use crate::results::Metric;
use crate::support::lists::{grouped, unique};
use crate::support::units::figure;
use std::collections::HashMap;

fn decode_p50(entry: &Entry) -> Option<f64> {
    Some(entry.decode_tps.as_ref()?.p50)
}

pub fn decode_rate(set: &ResultSet) -> Option<Block> {
    let bars = by_series(set.timed(), |entry| bar(Metric::Decode, entry.decode_tps.as_ref()));
    Figure::new("decode-rate", "Decode rate", "The figures are medians.", set.timed())
        .with_marks(bar_marks(Metric::Decode))
        .in_unit(" tok/s")
        .rows(Scale::Quantity(DECODE), bars)
}

pub fn first_token(set: &ResultSet) -> Vec<Block> {
    let mut ttfts = by_series(set.timed(), |entry| bar(Metric::Ttft, entry.ttft_ms.as_ref()));
    ttfts.reverse();
    let without_ttft = || set.timed().filter(|entry| entry.ttft_ms.is_none());
    let prefills =
        by_series(without_ttft(), |entry| bar(Metric::Prefill, entry.case.prefill_tps.as_ref()));
    let charts = [
        Figure::new("ttft", "Time to first token", "The figures are medians.", set.timed())
            .with_marks(bar_marks(Metric::Ttft))
            .in_unit(" ms")
            .rows(Scale::Quantity(TTFT), ttfts),
        Figure::new("prefill-rate", "Prefill rate", "The figures are medians.", without_ttft())
            .with_marks(bar_marks(Metric::Prefill))
            .in_unit(" tok/s")
            .rows(Scale::Quantity("prefill rate (tokens/s)"), prefills),
    ];
    charts.into_iter().flatten().collect()
}

pub fn memory(set: &ResultSet) -> Option<Block> {
    let measured = || set.timed().filter(|entry| entry.case.total_memory().is_some());
    let mut bars = by_series(measured(), |entry| {
        Some(Mark::Bar(entry.case.total_memory()?.bytes as f64 / 1e6, None))
    });
    bars.reverse();
    Figure::new("memory", "Peak memory", &memory_note(measured()), measured())
        .in_unit(" MB")
        .rows(Scale::Quantity(MEMORY), bars)
}

/// What the peak memory of these cases counts.
fn memory_note<'a>(entries: impl Iterator<Item = &'a Entry<'a>>) -> String {
    let entries: Vec<&Entry> = entries.collect();
    let mut note = String::from(
        "Peak memory is the most that the engine's process held, with the model's weights.",
    );
    if entries.iter().any(|entry| entry.case.gpu_memory_bytes.is_some()) {
        note += " It includes the GPU's memory.";
    }
    let is_partial = |entry: &&Entry| entry.case.total_memory().is_some_and(advice::is_lower_bound);
    let partial = unique(entries.into_iter().filter(is_partial).map(|entry| entry.series.as_str()));
    if !partial.is_empty() {
        note += &format!(" It is a lower bound for {}.", partial.join("; "));
    }
    note
}

/// TTFT against decode rate, with memory as size.
pub fn trade_off(found: &Recommendation) -> Option<Block> {
    let entries = found.entries();
    let disc = |entry: &Entry| {
        let memory = entry.case.total_memory()?;
        let point = Point {
            x: entry.ttft_ms.as_ref()?.p50,
            y: Metric::Decode.typical(entry.case)?,
            label: String::new(),
        };
        // The space does not break, so that a wrapped label keeps the unit with its number.
        let name = format!(
            "{}, {}",
            short_name(entry, &entries),
            advice::memory(memory).replace(' ', "\u{a0}")
        );
        Some((Line { name, colour: entry.colour, points: vec![point] }, memory.bytes as f64))
    };
    let (lines, sizes): (Vec<Line>, Vec<f64>) =
        found.entries().into_iter().filter_map(disc).unzip();
    lines.get(1)?;
    let winner =
        |metric| ranking::winner(&found.entries(), metric).map(|entry| short_name(entry, &entries));
    let finding = match [Metric::Decode, Metric::Ttft].map(winner) {
        [None, None] => "no setup is clearly ahead".to_owned(),
        [Some(fastest), Some(soonest)] if fastest == soonest => {
            format!("{fastest} is ahead in decode rate and in TTFT")
        }
        [Some(fastest), Some(soonest)] => {
            format!("{fastest} is ahead in decode rate, and {soonest} in TTFT")
        }
        [Some(fastest), None] => format!("{fastest} is ahead in decode rate"),
        [None, Some(soonest)] => format!("{soonest} is ahead in TTFT"),
    };
    let legend = "The upper left is best. A disc's area is its peak memory.";
    let plot = Plot {
        x_title: TTFT.to_owned(),
        y_title: DECODE.to_owned(),
        lines,
        sizes,
        ..Plot::default()
    };
    Figure::new(
        "trade-off",
        "Decode rate against TTFT",
        "The figures are medians.",
        found.entries(),
    )
    .with_marks(Marks { legend, ..Marks::default() })
    .showing(finding)
    .plot_of(plot)
}

/// Stutter, which the decode rate averages away.
pub fn token_gaps(set: &ResultSet) -> Option<Block> {
    let with_gaps =
        || set.timed().filter_map(|entry| Some((entry, entry.case.token_gap_ms.as_ref()?)));
    let (worst, gaps) = with_gaps()
        .filter(|(_, gaps)| gaps.p50 > 0.0)
        .max_by(|(_, a), (_, b)| (a.p99 / a.p50).total_cmp(&(b.p99 / b.p50)))?;
    let finding = format!(
        "one in a hundred takes {} ms or more, {}× the usual, for {}",
        figure(gaps.p99),
        figure(gaps.p99 / gaps.p50),
        series_name(worst, &set.timed().collect::<Vec<_>>())
    );
    let mut bars = by_series(set.timed(), |entry| {
        let gaps = entry.case.token_gap_ms.as_ref()?;
        Some(Mark::Percentiles {
            p50: gaps.p50,
            slow_tail: gaps.p90,
            whisker: Some([gaps.p50, gaps.p99]),
        })
    });
    bars.reverse();
    let note = "The figures are medians. A p99 far above the median is felt as stutter.";
    let marks = Marks {
        legend: "A ring is the slow tail (p90), and a whisker ends at p99.",
        range: "p50 to p99",
        tail: "p90 (slow)",
    };
    Figure::new("token-gaps", "Gaps between tokens", note, with_gaps().map(|(entry, _)| entry))
        .with_marks(marks)
        .showing(finding)
        .rows(Scale::Quantity("gap between tokens (ms)"), bars)
}

/// How many times as fast the second of each pair is.
fn speed_ups(
    pairs: &[(&Entry, &Entry)],
    name: impl Fn(&Entry) -> String,
    metric: Metric,
) -> Vec<Group> {
    let row = |(first, other): &(&Entry, &Entry)| {
        let difference = CasePair { first, other }.difference(metric)?;
        Some(Row {
            label: other.prompt.clone(),
            mark: Mark::Bar(
                difference.estimate.exp(),
                difference.interval.map(|ends| ends.map(f64::exp)),
            ),
        })
    };
    let group = |(name, pairs): (String, Vec<&(&Entry, &Entry)>)| Group {
        name,
        colour: pairs[0].1.colour,
        rows: pairs.into_iter().filter_map(row).collect(),
    };
    let mut groups: Vec<Group> =
        grouped(pairs, |(_, other)| name(other)).into_iter().map(group).collect();
    sort_longest_first(&mut groups);
    groups
}

fn speed_up_charts(
    name: &'static str,
    title: &str,
    pairs: &[(&Entry, &Entry)],
    label: impl Fn(&Entry) -> String,
) -> Vec<Block> {
    let chart = |(phase, metric)| {
        Figure::new(
            name,
            format!("{phase}, {title}"),
            "Above 1 is faster. Cases that took turns are compared run by run, which can differ a little from the ratio of their medians.",
            pairs.iter().flat_map(|(first, other)| [*first, *other]),
        )
        .with_marks(Marks { legend: "Whiskers are 95% intervals. A bar without them has too few runs to show which is faster.", range: "95% interval", tail: "" })
        .in_unit("×")
        .rows(Scale::SpeedUp, speed_ups(pairs, &label, metric))
    };
    [("Decode", Metric::Decode), ("Prefill", Metric::Prefill)]
        .into_iter()
        .filter_map(chart)
        .collect()
}

pub fn devices(set: &ResultSet) -> Vec<Block> {
    let devices = grouped(set.ranked(), |entry| entry.device.clone());
    let Some(((base_name, bases), others)) = devices.split_first() else { return Vec::new() };
    let mut blocks = Vec::new();
    let bases: HashMap<_, _> =
        grouped(bases.iter().copied(), |entry| (entry.case.model.label(), entry.work))
            .into_iter()
            .collect();
    for (name, entries) in others.iter().take(MOST_CHARTS) {
        // Each device has its own best backend and threads, so the nearest case stands in.
        let counterpart = |other: &Entry| {
            let likeness = |base: &&&Entry| {
                (
                    base.case.backend.name == other.case.backend.name,
                    base.case.backend.settings.threads == other.case.backend.settings.threads,
                )
            };
            bases
                .get(&(other.case.model.label(), other.work))?
                .iter()
                .rev()
                .max_by_key(likeness)
                .copied()
        };
        let pairs: Vec<_> =
            entries.iter().filter_map(|other| Some((counterpart(other)?, *other))).collect();
        blocks.extend(speed_up_charts(
            "devices",
            &format!("{name} against {base_name}"),
            &pairs,
            |entry| entry.setup.clone(),
        ));
        let point = |(base, other): &(&Entry, &Entry)| {
            Some(Point { x: decode_p50(base)?, y: decode_p50(other)?, label: other.prompt.clone() })
        };
        let line = |(name, pairs): (String, Vec<&(&Entry, &Entry)>)| Line {
            name,
            colour: pairs[0].1.colour,
            points: pairs.into_iter().filter_map(point).collect(),
        };
        let lines =
            grouped(&pairs, |(_, other)| other.setup.clone()).into_iter().map(line).collect();
        let plot = Plot {
            x_title: format!("{base_name} (tokens/s)"),
            y_title: format!("{name} (tokens/s)"),
            lines,
            is_parity_plot: true,
            ..Plot::default()
        };
        let ratios =
            pairs.iter().filter_map(|(base, other)| Some(decode_p50(other)? / decode_p50(base)?));
        let finding = format!(
            "{name} has {} that of {base_name}",
            span(ratios, |ratio| format!("{ratio:.2}×"))
        );
        blocks.extend(
            Figure::new(
                "devices-scatter",
                "Decode rate",
                "On the diagonal they are equally fast.",
                pairs.iter().flat_map(|(base, other)| [*base, *other]),
            )
            .showing(finding)
            .plot_of(plot),
        );
    }
    blocks
}

pub fn lengths(set: &ResultSet) -> Vec<Block> {
    const DEPTH: &str = "context depth (tokens)";
    let curves = workloads::by_length(set);
    let whole = || curves.iter().flatten().copied();
    let series = |point: fn(&Entry) -> Option<(f64, f64)>| -> Vec<Line> {
        let named = curves.iter().zip(workloads::names(&curves));
        named
            .map(|(curve, name)| curve_line(curve, name, point))
            .filter(|line| line.points.len() > 1)
            .collect()
    };
    fn depth(entry: &Entry, share_of_reply: f64) -> f64 {
        entry.case.prompt.tokens as f64 + share_of_reply * entry.case.prompt.output_tokens as f64
    }
    let charts = [
        Figure::new(
            "ttft-by-length",
            "Time to first token against prompt length",
            "The figures are medians.",
            whole(),
        )
        .in_unit(" tokens")
        .plot(
            "prompt (tokens)",
            TTFT,
            series(|entry| Some((depth(entry, 0.0), entry.ttft_ms.as_ref()?.p50))),
        ),
        Figure::new(
            "decode-by-depth",
            "Decode rate against context depth",
            "The figures are medians, and the depth is that at the middle of the reply.",
            whole(),
        )
        .in_unit(" tokens")
        .plot(DEPTH, DECODE, series(|entry| Some((depth(entry, 0.5), decode_p50(entry)?)))),
        Figure::new(
            "memory-by-depth",
            "Peak memory against context depth",
            &format!("The depth is that at the end of the reply. {}", memory_note(whole())),
            whole(),
        )
        .in_unit(" tokens")
        .plot(
            DEPTH,
            MEMORY,
            series(|entry| {
                Some((depth(entry, 1.0), entry.case.total_memory()?.bytes as f64 / 1e6))
            }),
        ),
    ];
    charts.into_iter().flatten().collect()
}

pub fn backends(set: &ResultSet) -> Vec<Block> {
    const MOST_FINDINGS: usize = 40;
    let groups =
        grouped(set.ranked(), |entry| (entry.device.clone(), entry.case.model.label(), entry.work));
    let pairs = groups
        .iter()
        .flat_map(|(_, entries)| entries[1..].iter().map(|other| (entries[0], *other)));
    let pairs: Vec<_> =
        pairs.filter(|(first, other)| first.case.backend.name != other.case.backend.name).collect();
    let mut blocks = Vec::new();
    for (base, pairs) in
        grouped(pairs, |(first, _)| first.case.backend.label()).into_iter().take(MOST_CHARTS)
    {
        let entries: Vec<&Entry> =
            pairs.iter().flat_map(|(first, other)| [*first, *other]).collect();
        blocks.extend(speed_up_charts(
            "backends",
            &format!("each backend against {base}"),
            &pairs,
            |entry| series_name(entry, &entries),
        ));
    }
    let findings: Vec<_> =
        pair_by_pair::findings(set, Audience::Page).into_iter().take(MOST_FINDINGS).collect();
    let is_brief = findings.len() <= 1;
    let text: Vec<_> = findings
        .into_iter()
        .flat_map(|(heading, lines)| [Block::Subheading(heading), Block::List(lines)])
        .collect();
    blocks.extend(if is_brief {
        text
    } else {
        vec![Block::Folded("Winners and crossovers, prompt by prompt".to_owned(), text)]
    });
    blocks
}

pub fn threads(set: &ResultSet) -> Vec<Block> {
    let has_devices = grouped(set.timed(), |entry| &entry.device).len() > 1;
    let name = |entry: &Entry| {
        let case = entry.case;
        let device = if has_devices { format!(", {}", entry.device) } else { String::new() };
        let mut backend = case.backend.clone();
        backend.settings.threads = None;
        format!("{} on {}, {}{device}", case.model.label(), backend.label(), entry.prompt)
    };
    let chart = |(title, axis, metric): (&str, &str, Metric)| {
        let point = |entry: &Entry| {
            Some((entry.case.backend.settings.threads? as f64, metric.typical(entry.case)?))
        };
        Figure::new(
            "threads",
            format!("{title} against threads"),
            "The figures are medians.",
            set.ranked(),
        )
        .in_unit(" threads")
        .plot("threads", axis, lines(set.ranked(), name, point))
    };
    [
        ("Decode rate", DECODE, Metric::Decode),
        ("Prefill rate", "prefill rate (tokens/s)", Metric::Prefill),
    ]
    .into_iter()
    .filter_map(chart)
    .collect()
}
