//! The recommendation in words, as a table, and as JSON.

use super::{Cell, Column, Screen, Table, Tone};
use crate::judge::recommendation;
use crate::judge::recommendation::{Basis, Candidate, Recommendation};
use crate::judge::result_set::ResultSet;
use crate::results::{LimitCheck, Limits, Metric, ResultFile, to_json};
use crate::stats::Summary;
use crate::support::text::one_line;
use crate::support::units;
use crate::support::units::figure;
use anyhow::Result;
use serde_json::json;

fn limit(check: &LimitCheck) -> String {
    let bound = check.metric.quantity(check.limit);
    match check.metric {
        Metric::Decode | Metric::Prefill => format!("at least {bound}"),
        Metric::Ttft => format!("a TTFT of at most {bound}"),
        Metric::PeakMemory | Metric::GpuMemory => format!("at most {bound} of memory"),
    }
}

fn limit_name(check: &LimitCheck) -> String {
    match check.metric {
        Metric::Decode | Metric::Prefill => "rate",
        Metric::Ttft => "TTFT",
        Metric::PeakMemory | Metric::GpuMemory => "memory",
    }
    .to_owned()
}

/// Such as `31.0 tok/s (55% to spare)`.
fn margin(check: &LimitCheck) -> String {
    let Some((value, headroom)) = check.value.zip(check.headroom) else {
        return format!("no figure for {}", check.metric.title());
    };
    let side = match check.metric {
        _ if check.is_kept => "to spare",
        Metric::Decode | Metric::Prefill | Metric::Ttft => "too slow",
        Metric::PeakMemory | Metric::GpuMemory => "too large",
    };
    let close = if check.is_close { ", close" } else { "" };
    format!("{} ({:.0}% {side}{close})", check.metric.quantity(value), 100.0 * headroom.abs())
}

fn list<'a>(
    checks: impl IntoIterator<Item = &'a LimitCheck>,
    words: fn(&LimitCheck) -> String,
) -> String {
    checks.into_iter().map(words).collect::<Vec<_>>().join(" and ")
}

fn missed<'a>(candidate: &'a Candidate) -> impl Iterator<Item = &'a LimitCheck> {
    candidate.checks.iter().filter(|check| !check.is_kept)
}

/// The limits that it misses, or all if it misses none.
fn deciding_checks<'a>(candidate: &'a Candidate) -> impl Iterator<Item = &'a LimitCheck> {
    candidate.checks.iter().filter(|check| !check.is_kept || candidate.keeps_limits())
}

fn has_several_models(found: &Recommendation) -> bool {
    found.candidates.iter().any(|candidate| {
        candidate.entry.case.model.name != found.candidates[0].entry.case.model.name
    })
}

/// The choice and the reason for it. It is empty where there is nothing to choose by or from.
pub fn choice(found: &Recommendation) -> Vec<String> {
    let limits = list(&found.candidates[0].checks, limit);
    if let Some(winner) = found.winner() {
        let best = if has_several_models(found) { "most capable model" } else { "fastest setup" };
        vec![
            format!("Choose {}: it is the {best} with {limits}.", winner.entry.setup),
            format!("It measured {}.", list(&winner.checks, margin)),
        ]
    } else if let Some(nearest) = found.nearest() {
        vec![
            format!("No model meets these limits: {limits}."),
            format!(
                "The nearest is {}, with {}.",
                nearest.entry.setup,
                list(missed(nearest), margin)
            ),
        ]
    } else if has_several_models(found) {
        vec!["No limits were given, so no model is chosen; add --min-tps, --max-ttft or --max-memory.".to_owned()]
    } else {
        Vec::new()
    }
}

/// How to read the table.
pub fn notes(found: &Recommendation) -> Vec<String> {
    let mut sentences = Vec::new();
    if !found.has_limits() && has_several_models(found) {
        sentences.push(
            "A setup is on the frontier if no other is at once as capable, as fast and as small."
                .to_owned(),
        );
    }
    if found.candidates.iter().flat_map(deciding_checks).any(|check| check.is_close) {
        sentences.push("Close means that the limit lies within the figure's interval, so another run may decide otherwise.".to_owned());
    }
    let basis = match found.basis {
        Basis::Perplexity => {
            "Capability is judged by measured perplexity, which is lower for a model that predicts text better."
        }
        Basis::ParametersThenPerplexity => {
            "Capability is judged by parameters, which are only a proxy for quality, and then by perplexity where it was measured, or else by bits."
        }
        Basis::ParametersThenBits => {
            "Capability is judged by parameters and then bits, which are only a proxy for quality."
        }
        Basis::FileSize => {
            "Capability is judged by the size of the file, which is only a proxy for quality."
        }
    };
    sentences.extend(has_several_models(found).then(|| basis.to_owned()));
    sentences
}

/// Every candidate, the most capable first, with the limits that it misses or its place on the frontier.
pub fn table(found: &Recommendation) -> Table {
    let mut table = Table::new([
        Column::text("most capable first"),
        Column::number("perplexity"),
        Column::number("parameters").optional(),
        Column::number("bits").optional(),
        Column::number("TTFT ms"),
        Column::number("decode tok/s"),
        Column::number("peak memory"),
        Column::prose(if found.has_limits() { "limits" } else { "frontier" }),
    ]);
    let winner = found.winner().map(std::ptr::from_ref);
    let uses_perplexity =
        matches!(found.basis, Basis::Perplexity | Basis::ParametersThenPerplexity);
    for candidate in &found.candidates {
        let (case, is_winner) = (candidate.entry.case, winner == Some(candidate));
        let close = list(candidate.checks.iter().filter(|check| check.is_close), limit_name);
        let close = if close.is_empty() { close } else { format!(" ({close} close)") };
        let verdict = match candidate.keeps_limits() {
            _ if !found.has_limits() => {
                if candidate.is_on_frontier { "yes" } else { "no" }.to_owned()
            }
            true if is_winner => format!("met, chosen{close}"),
            true => format!("met{close}"),
            false => {
                let name = |check: &LimitCheck| {
                    limit_name(check) + if check.is_close { " (close)" } else { "" }
                };
                format!("misses {}", list(missed(candidate), name))
            }
        };
        let p50 = |summary: &Option<Summary>| summary.as_ref().map(|summary| figure(summary.p50));
        let figures = [
            candidate.perplexity.filter(|_| uses_perplexity).map(figure),
            case.model.parameters.map(|count| format!("{} B", figure(count as f64 / 1e9))),
            case.model.bits_per_weight.map(figure),
            p50(&case.ttft_ms),
            p50(&case.decode_tps),
            case.memory_bytes().map(units::bytes),
        ];
        let cells = [candidate.entry.setup.clone()]
            .into_iter()
            .chain(figures.map(Option::unwrap_or_default));
        let tone = if is_winner { Tone::Good } else { Tone::Plain };
        table.row(cells.map(Cell::from).chain([Cell { text: verdict, tone }]));
    }
    table.without_empty_columns()
}

/// For a terminal: each device's table, and then its choice.
pub fn text(files: &[ResultFile], limits: &Limits, prompt: Option<&str>, screen: Screen) -> String {
    let set = ResultSet::of(files);
    let part = |found: &Recommendation| {
        let heading = screen
            .wrap(&one_line(&format!("On {}, with the prompt {}:", found.device, found.work)));
        let paragraphs =
            [notes(found), choice(found)].into_iter().filter(|sentences| !sentences.is_empty());
        let paragraphs = paragraphs.map(|sentences| screen.wrap(&one_line(&sentences.join(" "))));
        [heading, table(found).text(screen)]
            .into_iter()
            .chain(paragraphs)
            .collect::<Vec<_>>()
            .join("\n")
    };
    recommendation::of(&set, limits, prompt).iter().map(part).collect::<Vec<_>>().join("\n")
}

pub fn json(files: &[ResultFile], limits: &Limits, prompt: Option<&str>) -> Result<String> {
    let candidate = |candidate: &Candidate| {
        let case = candidate.entry.case;
        json!({
            "name": candidate.entry.setup, "model": case.model.name, "weights": case.model.weights,
            "backend": case.backend.name, "settings": case.backend.settings,
            "parameters": case.model.parameters, "bits_per_weight": case.model.bits_per_weight,
            "ttft_ms": case.ttft_ms.as_ref().map(|time| time.p50),
            "decode_tps": case.decode_tps.as_ref().map(|rate| rate.p50),
            "memory_bytes": case.memory_bytes(), "perplexity": candidate.perplexity, "on_frontier": candidate.is_on_frontier, "limits": candidate.checks,
        })
    };
    let recommendation = |found: &Recommendation| {
        json!({
            "device": found.device, "prompt": found.candidates[0].entry.case.prompt.name, "basis": found.basis,
            "winner": found.winner().map(candidate), "nearest": found.nearest().map(candidate),
            "candidates": found.candidates.iter().map(candidate).collect::<Vec<_>>(),
        })
    };
    let set = ResultSet::of(files);
    to_json(
        &json!({"recommendations": recommendation::of(&set, limits, prompt).iter().map(recommendation).collect::<Vec<_>>()}),
    )
}
