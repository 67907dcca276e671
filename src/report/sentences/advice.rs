//! The recommendation in words, as a table, and as JSON.

use super::audience::Audience;
use super::{accuracy, circumstances, cross_check, speculation};
use crate::judge::recommendation;
use crate::judge::recommendation::{Basis, Candidate, Recommendation};
use crate::judge::result_set::{Entry, ResultSet};
use crate::report::{Cell, Column, Screen, Table, Tone};
use crate::results::{Case, LimitCheck, Limits, Metric, ResultFile, TotalMemory, to_json};
use crate::support::text::one_line;
use crate::support::units;
use crate::support::units::figure;
use anyhow::Result;
use serde_json::json;

fn limit(check: &LimitCheck) -> String {
    let bound = check.metric.quantity(check.limit);
    match check.metric {
        Metric::Decode | Metric::Prefill | Metric::Accuracy => format!("at least {bound}"),
        Metric::ReplyTime => format!("a reply time of at most {bound} at p90"),
        Metric::Ttft => format!("a TTFT of at most {bound}"),
        Metric::PeakMemory | Metric::GpuMemory => format!("at most {bound} of memory"),
    }
}

fn limit_name(check: &LimitCheck) -> String {
    match check.metric {
        Metric::Decode | Metric::Prefill => "rate",
        Metric::Ttft => "TTFT",
        Metric::ReplyTime => "time",
        Metric::Accuracy => "accuracy",
        Metric::PeakMemory | Metric::GpuMemory => "memory",
    }
    .to_owned()
}

/// Such as `31.0 tok/s (55% to spare)`.
fn margin(check: &LimitCheck) -> String {
    let Some((value, headroom)) = check.value.zip(check.headroom) else {
        return format!("no figure for {}", check.metric.title());
    };
    let close = if check.is_close { ", too close to be sure" } else { "" };
    if check.metric == Metric::Accuracy {
        let points = 100.0 * (value - check.limit).abs();
        let side = if check.is_met { "to spare" } else { "short" };
        let points = (10.0 * points).round() / 10.0;
        return format!("{} ({points} points {side}{close})", check.metric.quantity(value));
    }
    let value = check.metric.quantity(value)
        + if check.metric == Metric::ReplyTime { " a reply at p90" } else { "" };
    if check.is_lower_bound && headroom >= 0.0 {
        let rest = if check.is_met { "is known to fit" } else { "could not be counted" };
        return format!("at least {value} (the rest {rest})");
    }
    let bound = if check.is_lower_bound { "at least " } else { "" };
    let side = match check.metric {
        _ if check.is_met => "to spare",
        Metric::PeakMemory | Metric::GpuMemory => "too large",
        _ => "too slow",
    };
    format!("{bound}{value} ({:.0}% {side}{close})", 100.0 * headroom.abs())
}

/// A case's whole memory, marked if it is only a lower bound.
pub fn memory(total: TotalMemory) -> String {
    format!("{}{}", if is_lower_bound(total) { "≥" } else { "" }, units::bytes(total.bytes))
}

pub fn is_lower_bound(total: TotalMemory) -> bool {
    total.most_bytes != Some(total.bytes)
}

/// Whether the figure is known to be on the wrong side of its limit.
fn is_shown_to_miss(check: &LimitCheck) -> bool {
    check.headroom.is_some_and(|headroom| headroom < 0.0)
}

fn list<'a>(
    checks: impl IntoIterator<Item = &'a LimitCheck>,
    words: fn(&LimitCheck) -> String,
) -> String {
    let items: Vec<String> = checks.into_iter().map(words).collect();
    match &items[..] {
        [start @ .., last] if start.len() > 1 => format!("{} and {last}", start.join(", ")),
        _ => items.join(" and "),
    }
}

fn missed<'a>(candidate: &'a Candidate) -> impl Iterator<Item = &'a LimitCheck> {
    candidate.checks.iter().filter(|check| !check.is_met)
}

/// The checks of the limits that a candidate misses, or all its checks if it misses none.
fn deciding_checks<'a>(candidate: &'a Candidate) -> impl Iterator<Item = &'a LimitCheck> {
    candidate.checks.iter().filter(|check| !check.is_met || candidate.meets_limits())
}

fn has_several_models(found: &Recommendation) -> bool {
    found.candidates.iter().any(|candidate| {
        candidate.entry.case.model.name != found.candidates[0].entry.case.model.name
    })
}

/// The sentences of each engine's choice. There are none where there is nothing to choose by.
pub fn choices(found: &Recommendation, audience: Audience) -> Vec<Vec<String>> {
    if !found.can_choose() {
        let remedy = "No limits were given, so no model is chosen; add --min-tps, --max-ttft or --max-memory.";
        let remedy = audience.in_terminal(vec![remedy.to_owned()]);
        return remedy.filter(|_| has_several_models(found)).into_iter().collect();
    }
    let paragraph = |own: &Recommendation| {
        let example = own.example();
        let prompt = match example.work == found.example().work {
            true => String::new(),
            false => format!(" and the prompt \"{}\"", example.prompt),
        };
        let mut sentences = choice(own, audience);
        if let Some(first) = sentences.first_mut() {
            first.insert_str(
                0,
                &format!("With {}{prompt}, ", example.case.backend.engine_in_words()),
            );
        }
        sentences
    };
    found.for_each_engine().iter().map(paragraph).collect()
}

/// One engine's choice and the reason for it, to follow the engine's name.
fn choice(found: &Recommendation, audience: Audience) -> Vec<String> {
    let limits = list(&found.candidates[0].checks, limit);
    if let Some(winner) = found.winner().filter(|_| found.basis == Basis::Accuracy) {
        let (reason, doubt) = accuracy::reason(found, winner);
        let measured = if found.has_limits() {
            list(&winner.checks, margin)
        } else {
            accuracy::measured(winner.entry.case)
        };
        let sentences = [
            format!("choose {}: {reason}.", winner.entry.setup),
            format!("It measured {measured}."),
        ];
        sentences.into_iter().chain(doubt).chain(mapped_part(winner.entry.case)).collect()
    } else if let Some(winner) = found.winner() {
        let name = &winner.entry.setup;
        let rival = found.rival();
        let reason = match (has_several_models(found), rival) {
            (true, _) => format!("it is the most capable model with {limits}"),
            (false, None) => format!("it is the fastest setup with {limits}"),
            (false, Some(_)) => format!("it has {limits}"),
        };
        let rival = rival.map(|rival| {
            format!(
                "{} meets the limits too, and neither is clearly faster at decoding.",
                rival.entry.setup
            )
        });
        [
            format!("choose {name}: {reason}."),
            format!("It measured {}.", list(&winner.checks, margin)),
        ]
        .into_iter()
        .chain(rival)
        .chain(mapped_part(winner.entry.case))
        .collect()
    } else if let Some(nearest) = found.nearest() {
        let all_miss =
            found.candidates.iter().all(|other| other.checks.iter().any(is_shown_to_miss));
        let verb = if all_miss { "meets" } else { "is shown to meet" };
        let nearest = format!(
            "The nearest is {}, with {}.",
            nearest.entry.setup,
            list(missed(nearest), margin)
        );
        [format!("no model {verb} these limits: {limits}."), nearest]
            .into_iter()
            .chain(other_prompts(found, audience))
            .collect()
    } else {
        Vec::new()
    }
}

fn mapped_part(case: &Case) -> Option<String> {
    let (private, mapped) = case.private_memory_bytes.zip(case.mapped_memory_bytes)?;
    case.maps_its_weights().then(|| {
        format!(
            "Of its memory, {} is private, and {} is mapped from files.",
            units::bytes(private),
            units::bytes(mapped)
        )
    })
}

fn other_prompts(found: &Recommendation, audience: Audience) -> Option<String> {
    let (first, rest) = found.met_with_other_prompts.split_first()?;
    let more = match rest.len() {
        0 => String::new(),
        more => format!(" (some case meets them with {})", units::count(more, "further prompt")),
    };
    let remedy = audience.in_terminal("; `bench report --prompt` chooses for another prompt");
    Some(format!(
        "With the prompt \"{}\", {} meets them{more}{}.",
        first.prompt,
        first.setup,
        remedy.unwrap_or_default()
    ))
}

/// How to read the table.
pub fn notes(found: &Recommendation) -> Vec<String> {
    let frontier = (!found.can_choose() && has_several_models(found)).then(|| {
        "A setup is on the frontier if no other is at once as capable, as fast and as small."
            .to_owned()
    });
    let on_figures = notes_on_figures(found, &found.entries());
    frontier.into_iter().chain(on_figures).chain(basis(found)).collect()
}

/// What the candidates' figures stand for, and how far those that are `shown` may be off.
pub fn notes_on_figures(found: &Recommendation, shown: &[&Entry]) -> Vec<String> {
    let mut sentences = Vec::new();
    if found.candidates.iter().flat_map(deciding_checks).any(|check| check.is_close) {
        sentences.push("Close means that the limit lies within the figure's interval, so another run may decide otherwise.".to_owned());
    }
    sentences.extend(circumstances::biases(shown.iter().map(|entry| entry.case)));
    sentences.extend(circumstances::stand_in_figures(found.example().case.workload.kind));
    if found.candidates.iter().filter_map(|candidate| candidate.memory).any(is_lower_bound) {
        sentences.push(
            "Memory marked ≥ is a lower bound, since not all that the GPU holds could be counted."
                .to_owned(),
        );
    }
    sentences
}

/// What "most capable" means among several models.
pub fn basis(found: &Recommendation) -> Option<String> {
    let basis = match found.basis {
        Basis::Accuracy => return None,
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
    has_several_models(found).then(|| basis.to_owned())
}

/// The limits that a candidate misses, or whether it was chosen, or else whether it is on the frontier.
pub fn verdict(found: &Recommendation, candidate: &Candidate) -> Cell {
    let winners: Vec<_> =
        found.for_each_engine().iter().filter_map(Recommendation::winner).collect();
    let is_winner = winners.iter().any(|winner| std::ptr::eq(winner.entry, candidate.entry));
    let close = list(candidate.checks.iter().filter(|check| check.is_close), limit_name);
    let close = if close.is_empty() { close } else { format!(" ({close} close)") };
    let verdict = match candidate.meets_limits() {
        _ if !found.can_choose() => if candidate.is_on_frontier { "yes" } else { "no" }.to_owned(),
        _ if !found.has_limits() => if is_winner { "chosen" } else { "" }.to_owned(),
        true if is_winner => format!("met, chosen{close}"),
        true => format!("met{close}"),
        false => {
            let name = |check: &LimitCheck| {
                limit_name(check) + if check.is_close { " (close)" } else { "" }
            };
            let (known, unknown): (Vec<_>, Vec<_>) =
                missed(candidate).partition(|check| is_shown_to_miss(check));
            let parts = [
                (!known.is_empty()).then(|| format!("misses {}", list(known, name))),
                (!unknown.is_empty()).then(|| format!("{} unknown", list(unknown, limit_name))),
            ];
            parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
        }
    };
    Cell { text: verdict, tone: if is_winner { Tone::Good } else { Tone::Plain } }
}

/// Every candidate, the most capable first, with the limits that it misses or its place on the frontier.
pub fn table(found: &Recommendation) -> Table {
    let has_gpu = found.entries().iter().any(|entry| entry.case.gpu_memory_bytes.is_some());
    let by_accuracy = found.basis == Basis::Accuracy;
    let mut table = Table::new([
        Column::text(if by_accuracy { "most accurate first" } else { "most capable first" }),
        Column::text("backend"),
        Column::number("right"),
        Column::number("reply ms p90 (slow)"),
        Column::number("perplexity"),
        Column::number("parameters").optional(),
        Column::number("bits per weight").optional(),
        Column::number("TTFT ms"),
        Column::number("decode tok/s"),
        Column::number(if has_gpu { "memory with GPU" } else { "peak memory" }),
        Column::prose(match (found.has_limits(), found.can_choose()) {
            (true, _) => "limits",
            (false, true) => "choice",
            (false, false) => "frontier",
        }),
    ]);
    let uses_perplexity =
        matches!(found.basis, Basis::Perplexity | Basis::ParametersThenPerplexity);
    for candidate in &found.candidates {
        let case = candidate.entry.case;
        // Answers are chosen by accuracy and reply time, so there the other figures are shown only for a limit.
        let is_limited =
            |metric: Metric| candidate.checks.iter().any(|check| check.metric == metric);
        let is_shown = |metric: Metric| !by_accuracy || is_limited(metric);
        let reply_ms =
            case.reply_ms.as_ref().filter(|_| by_accuracy || is_limited(Metric::ReplyTime));
        let figures = [
            case.accuracy.as_ref().map(|accuracy| units::percent(accuracy.rate)),
            reply_ms.map(|summary| figure(summary.p90)),
            candidate.perplexity.filter(|_| uses_perplexity).map(figure),
            case.model
                .parameters
                .filter(|_| !by_accuracy)
                .map(|count| format!("{} B", figure(count as f64 / 1e9))),
            case.model.bits_per_weight.filter(|_| !by_accuracy).map(figure),
            Metric::Ttft.typical(case).filter(|_| is_shown(Metric::Ttft)).map(figure),
            candidate.decode_tps.filter(|_| is_shown(Metric::Decode)).map(figure),
            candidate.memory.map(memory),
        ];
        // Apart, so that a narrow screen does not cut the quantization out of the middle.
        let names = match candidate.entry.names_backend() {
            true => [case.model.label(), candidate.entry.backend.clone()],
            false => [candidate.entry.setup.clone(), String::new()],
        };
        let cells = names.into_iter().chain(figures.map(Option::unwrap_or_default));
        table.row(cells.map(Cell::from).chain([verdict(found, candidate)]));
    }
    table.without_empty_columns()
}

/// Whether [`text`] would choose a model, or say why none fits.
pub fn can_choose(files: &[ResultFile], limits: &Limits, prompt: Option<&str>) -> bool {
    limits.are_set()
        || recommendation::of(&ResultSet::of(files), limits, prompt)
            .iter()
            .any(Recommendation::can_choose)
}

/// For a terminal: each device's table, and then its choice.
pub fn text(files: &[ResultFile], limits: &Limits, prompt: Option<&str>, screen: Screen) -> String {
    let set = ResultSet::of(files);
    let part = |found: &Recommendation| {
        let heading = screen.wrap(&one_line(&format!(
            "On {}, with the prompt {}:",
            found.device,
            found.example().work_title()
        )));
        let check = cross_check::of(found, &set, limits);
        let notes = Some(notes(found).join(" ")).filter(|notes| !notes.is_empty());
        let choices = choices(found, Audience::Terminal).into_iter().map(|choice| choice.join(" "));
        let paragraphs = (notes.into_iter().chain(choices))
            .chain(check.is_some().then(|| cross_check::REASON.to_owned()))
            .map(|paragraph| screen.wrap(&one_line(&paragraph)))
            .chain(check.map(|words| cross_check::as_lines(&words, screen)));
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
            "name": candidate.entry.plain_setup, "model": case.model.name, "weights": case.model.weights,
            "engine": case.backend.engine, "backend": case.backend.name, "settings": case.backend.settings,
            "speculating": case.backend.speculates_unasked(),
            "parameters": case.model.parameters, "bits_per_weight": case.model.bits_per_weight,
            "ttft_ms": Metric::Ttft.typical(case),
            "accuracy": Metric::Accuracy.typical(case), "reply_ms": candidate.reply_ms, "thinking": case.workload.thinking,
            "decode_tps": candidate.decode_tps, "bias": case.backend.bias,
            "memory_bytes": case.memory_bytes(), "total_memory_bytes": candidate.memory.map(|total| total.bytes),
            "private_memory_bytes": case.private_memory_bytes, "mapped_memory_bytes": case.mapped_memory_bytes,
            "total_memory_is_lower_bound": candidate.memory.map(is_lower_bound),
            "perplexity": candidate.perplexity, "on_frontier": candidate.is_on_frontier, "limits": candidate.checks,
        })
    };
    let set = ResultSet::of(files);
    let of_engine = |own: &Recommendation| {
        let case = own.example().case;
        json!({
            "engine": case.backend.engine, "prompt": case.prompt.name, "basis": own.basis,
            "winner": own.winner().map(candidate), "nearest": own.nearest().map(candidate),
            "examples_to_decide": own.winner().zip(own.most_capable()).and_then(|(winner, best)| winner.answers_against(best)?.examples_to_show_base_ahead()),
        })
    };
    let recommendation = |found: &Recommendation| {
        json!({
            "device": found.device, "prompt": found.example().case.prompt.name, "workload": found.example().case.workload, "basis": found.basis,
            "met_with_other_prompts": found.met_with_other_prompts.iter().map(|entry| &entry.prompt).collect::<Vec<_>>(),
            "winner": found.winner().map(candidate), "nearest": found.nearest().map(candidate),
            "candidates": found.candidates.iter().map(candidate).collect::<Vec<_>>(),
            "by_engine": found.for_each_engine().iter().map(of_engine).collect::<Vec<_>>(),
            "check_on_llama_cpp": cross_check::of(found, &set, limits),
        })
    };
    let all = recommendation::of(&set, limits, prompt);
    let mut report = json!({"recommendations": all.iter().map(recommendation).collect::<Vec<_>>()});
    if let trials @ [_, ..] = &speculation::json(&set)[..] {
        report["speculation"] = json!(trials);
    }
    to_json(&report)
}
