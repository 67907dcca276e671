//! The tables of cases that a terminal and a page share.

use super::{Column, Table};
use crate::judge::result_set::Entry;
use crate::report::sentences::accuracy;
use crate::results::{Case, Cold, Estimate, Metric, Quality, Status};
use crate::stats::Summary;
use crate::support::units;
use crate::support::units::figure;

pub const NOT_MEASURED: &str = "-";

/// The percentile that one run in ten is worse than: p10 of a rate, and p90 of a time.
pub fn slow_tail(metric: Metric, summary: &Summary) -> f64 {
    if metric.more_is_better() { summary.p10 } else { summary.p90 }
}

/// What sets a case apart beyond its threads and kernels.
pub fn settings(case: &Case) -> String {
    let offloaded = case.backend.runtime.offloaded_share.filter(|share| *share < 1.0);
    let offloaded = offloaded.map(|share| format!("{:.0}% offloaded", 100.0 * share));
    let unverified = (case.verified == Some(false)).then(|| "not verified".to_owned());
    case.backend
        .key()
        .details()
        .into_iter()
        .chain(offloaded)
        .chain(unverified)
        .chain(case.has_warm_file().then(|| "warm file".to_owned()))
        .collect::<Vec<_>>()
        .join(", ")
}

/// Whether [`all_figures`] shows the case. Cases whose replies end by themselves, including
/// examples, have tables of their own, and so do cases with a profile but no timed runs.
pub fn is_in_main_table(case: &Case) -> bool {
    !case.workload.kind.times_visible_text() && (case.profile.is_none() || !case.runs.is_empty())
}

/// The main table, with every figure of the cases whose replies have a fixed number of tokens.
pub fn all_figures<'a>(entries: impl IntoIterator<Item = &'a Entry<'a>>) -> Table {
    let mut table = Table::new([
        Column::text("model"),
        Column::text("backend"),
        Column::text("kernels"),
        Column::text("threads"),
        Column::text("settings"),
        Column::text("prompt"),
        Column::number("bits per weight"),
        Column::number("tokens in"),
        Column::number("tokens out"),
        Column::number("cached"),
        Column::number("TTFT ms p50"),
        Column::number("TTFT ms p90 (slow)"),
        Column::number("first request ms"),
        Column::number("prefill tok/s"),
        Column::number("decode tok/s p50"),
        Column::number("decode tok/s p10 (slow)"),
        Column::number("decode tok/s p90 (fast)"),
        Column::number("peak memory"),
        Column::number("private memory"),
        Column::number("mapped memory"),
        Column::number("GPU memory"),
        Column::prose("status"),
    ]);
    for Entry { case, prompt, .. } in
        entries.into_iter().filter(|entry| is_in_main_table(entry.case))
    {
        let statistic = |summary: &Option<Summary>, pick: fn(&Summary) -> f64| {
            summary.as_ref().map(pick).map_or(NOT_MEASURED.to_owned(), figure)
        };
        table.row([
            case.model.label(),
            case.backend.title(),
            case.backend.settings.kernels.clone().map(String::from).unwrap_or_default(),
            case.backend.settings.threads.map(|threads| threads.to_string()).unwrap_or_default(),
            settings(case),
            prompt.clone(),
            case.model.bits_per_weight.map(figure).unwrap_or_default(),
            case.prompt.tokens.to_string(),
            case.prompt.output_tokens.to_string(),
            cached(case),
            statistic(&case.ttft_ms, |summary| summary.p50),
            statistic(&case.ttft_ms, |summary| summary.p90),
            first_request(case),
            statistic(&case.prefill_tps, |summary| summary.p50),
            statistic(&case.decode_tps, |summary| summary.p50),
            statistic(&case.decode_tps, |summary| summary.p10),
            statistic(&case.decode_tps, |summary| summary.p90),
            case.memory_bytes().map_or(NOT_MEASURED.to_owned(), units::bytes),
            case.private_memory_bytes.map(units::bytes).unwrap_or_default(),
            case.mapped_memory_bytes.map(units::bytes).unwrap_or_default(),
            case.gpu_memory_bytes.map(units::bytes).unwrap_or_default(),
            status(case),
        ]);
    }
    table.without_empty_columns()
}

/// A case's model, backend and prompt.
pub fn names(entry: &Entry) -> [String; 3] {
    [entry.case.model.label(), entry.case.backend.label(), entry.prompt.clone()]
}

/// The table of replies that end by themselves and are timed as a person sees them. Replies that
/// have an expected answer are in [`examples`] instead.
pub fn visible<'a>(entries: impl IntoIterator<Item = &'a Entry<'a>>) -> Table {
    let mut table = Table::new([
        Column::text("model"),
        Column::text("backend"),
        Column::text("prompt"),
        Column::number("first text ms"),
        Column::number("visible tok/s"),
        Column::number("completion ms"),
        Column::number("first request ms"),
        Column::number("reasoning tokens"),
        Column::number("reasoning ms"),
        Column::number("ended by itself"),
        Column::number("peak memory"),
        Column::number("GPU memory"),
        Column::prose("status"),
    ]);
    for entry in entries.into_iter().filter(|entry| entry.case.workload.has_unchecked_replies()) {
        let case = entry.case;
        let visible = case.visible.clone().unwrap_or_default();
        let p50 = |summary: &Option<Summary>| {
            summary.as_ref().map_or(NOT_MEASURED.to_owned(), |summary| figure(summary.p50))
        };
        let ended = case
            .runs
            .iter()
            .filter(|run| run.reply.as_ref().is_some_and(|reply| reply.ended_by_itself))
            .count();
        table.row(names(entry).into_iter().chain([
            p50(&visible.first_text_ms),
            p50(&visible.visible_tps),
            p50(&visible.completion_ms),
            first_request(case),
            p50_if_any(&visible.reasoning_tokens),
            p50_if_any(&visible.reasoning_ms),
            format!("{ended} of {}", case.runs.len()),
            case.memory_bytes().map(units::bytes).unwrap_or_default(),
            case.gpu_memory_bytes.map(units::bytes).unwrap_or_default(),
            status(case),
        ]));
    }
    table.without_empty_columns()
}

fn p50_if_any(summary: &Option<Summary>) -> String {
    summary.as_ref().map(|summary| figure(summary.p50)).unwrap_or_default()
}

pub fn first_request(case: &Case) -> String {
    case.first_request_ms.map(figure).unwrap_or_default()
}

/// Two tables of the cases that ran examples: their scores, and their times and memory.
pub fn examples<'a>(entries: impl IntoIterator<Item = &'a Entry<'a>>) -> [Table; 2] {
    let table = |figures: &[&str], last: Option<Column>| {
        let names = ["model", "backend", "prompt"].map(Column::text);
        Table::new(names.into_iter().chain(figures.iter().copied().map(Column::number)).chain(last))
    };
    let mut scores =
        table(&["right", "accuracy", "95% interval", "cut off"], Some(Column::prose("status")));
    let mut times = table(
        &[
            "reply ms p50",
            "reply ms p90 (slow)",
            "first text ms",
            "first request ms",
            "reasoning tokens",
            "reasoning ms",
            "peak memory",
            "GPU memory",
        ],
        None,
    );
    for Entry { case, backend, prompt, .. } in
        entries.into_iter().filter(|entry| entry.case.workload.examples().is_some())
    {
        let names = [case.model.label(), backend.clone(), prompt.clone()];
        let of_score = case.accuracy.as_ref().map(|accuracy| {
            let cut_off = (accuracy.cut_off > 0).then(|| accuracy.cut_off.to_string());
            [
                accuracy::score(accuracy),
                units::percent(accuracy.rate),
                accuracy::interval(accuracy),
                cut_off.unwrap_or_default(),
            ]
        });
        scores.row(
            names.clone().into_iter().chain(of_score.unwrap_or_default()).chain([status(case)]),
        );
        if let Some((reply_ms, visible)) = case.reply_ms.as_ref().zip(case.visible.as_ref()) {
            times.row(names.into_iter().chain([
                figure(reply_ms.p50),
                figure(reply_ms.p90),
                p50_if_any(&visible.first_text_ms),
                first_request(case),
                p50_if_any(&visible.reasoning_tokens),
                p50_if_any(&visible.reasoning_ms),
                case.memory_bytes().map(units::bytes).unwrap_or_default(),
                case.gpu_memory_bytes.map(units::bytes).unwrap_or_default(),
            ]));
        }
    }
    [scores, times].map(Table::without_empty_columns)
}

/// The table of decode rates from running without pause, which shows any throttling.
pub fn sustained<'a>(entries: impl IntoIterator<Item = &'a Entry<'a>>) -> Table {
    let mut table = Table::new([
        Column::text("model"),
        Column::text("backend"),
        Column::text("prompt"),
        Column::number("duration (s)"),
        Column::number("peak tok/s"),
        Column::number("settled tok/s"),
        Column::text("throttling began"),
    ]);
    for (entry, sustained) in
        entries.into_iter().filter_map(|entry| Some((entry, entry.case.sustained.as_ref()?)))
    {
        let began = sustained
            .throttled_at_s
            .map_or("never".to_owned(), |seconds| format!("after {} s", figure(seconds)));
        table.row(
            names(entry)
                .into_iter()
                .chain(
                    [sustained.duration_s, sustained.peak_tps, sustained.settled_tps].map(figure),
                )
                .chain([began]),
        );
    }
    table
}

/// What each case's pictures cost, as medians.
pub fn images<'a>(entries: impl IntoIterator<Item = &'a Entry<'a>>) -> Table {
    let figures = ["pixels", "image tokens", "encoding ms", "prefill ms", "TTFT ms"];
    let names_columns = ["model", "backend", "prompt"].map(Column::text);
    let mut table = Table::new(names_columns.into_iter().chain(figures.map(Column::number)));
    for (entry, cost) in
        entries.into_iter().filter_map(|entry| Some((entry, entry.case.images.as_ref()?)))
    {
        let size = entry.case.workload.image.as_ref().map(|image| image.size());
        let times = [&cost.encode_ms, &cost.prefill_ms, &entry.ttft_ms].map(p50_if_any);
        let counts = [size.unwrap_or_default(), format!("{:.0}", cost.tokens.p50)];
        table.row(names(entry).into_iter().chain(counts).chain(times));
    }
    table.without_empty_columns()
}

/// The parts of each cold start, as medians.
pub fn cold<'a>(entries: impl IntoIterator<Item = &'a Entry<'a>>) -> Table {
    let parts =
        ["launch ms", "load ms", "compile ms", "first prefill ms", "cold TTFT ms", "warm TTFT ms"];
    let names_columns = ["model", "backend", "prompt"].map(Column::text);
    let mut table = Table::new(names_columns.into_iter().chain(parts.map(Column::number)));
    let started = entries.into_iter().filter(|entry| entry.ttft_ms.is_some());
    for (entry, cold) in started.filter_map(|entry| Some((entry, entry.case.cold.as_ref()?))) {
        let case = entry.case;
        let Cold { launch_ms, load_ms, compile_ms, first_prefill_ms, warm_ttft_ms, .. } = cold;
        let figures =
            [launch_ms, load_ms, compile_ms, first_prefill_ms, &case.ttft_ms, warm_ttft_ms].map(
                |summary| summary.as_ref().map(|summary| figure(summary.p50)).unwrap_or_default(),
            );
        let [model, backend, mut prompt] = names(entry);
        prompt.extend(case.has_warm_file().then_some(", warm file"));
        table.row([model, backend, prompt].into_iter().chain(figures));
    }
    table.without_empty_columns()
}

/// The tokens that were in the cache before the clock started, for a case that could have had any.
pub fn cached(case: &Case) -> String {
    let workload = &case.workload;
    let could_reuse = workload.depth > 0
        || workload.caches_system
        || (workload.turn().is_some() && !workload.is_without_reuse());
    if could_reuse { case.prompt.depth.to_string() } else { String::new() }
}

/// The table of measured quality, in which each figure has its standard error.
pub fn quality(all: &[Quality]) -> Table {
    let mut table = Table::new([
        Column::text("model"),
        Column::text("backend"),
        Column::number("bits per weight"),
        Column::number("perplexity"),
        Column::number("KL"),
        Column::number("same top token %"),
        Column::text("reference"),
        Column::text("text"),
        Column::number("tokens"),
    ]);
    let show = |estimate: Option<Estimate>, scale: f64, decimals: usize| {
        let error = |estimate: Estimate| {
            estimate
                .standard_error
                .map(|error| format!(" ± {:.decimals$}", scale * error))
                .unwrap_or_default()
        };
        estimate
            .map(|estimate| format!("{:.decimals$}{}", scale * estimate.mean, error(estimate)))
            .unwrap_or_default()
    };
    // A reference's own row names itself, so that one study's rows all agree.
    let reference = |quality: &Quality| {
        let mut references = all.iter().filter_map(|other| other.reference.as_ref());
        quality
            .reference
            .as_ref()
            .or(references.find(|model| model.name == quality.model.name))
            .cloned()
    };
    for quality in all {
        table.row([
            quality.model.label(),
            quality.backend_label(),
            quality.model.bits_per_weight.map(figure).unwrap_or_default(),
            show(Some(quality.perplexity), 1.0, 2),
            show(quality.kl, 1.0, 4),
            show(quality.top1_agreement, 100.0, 1),
            reference(quality).map(|model| model.label()).unwrap_or_default(),
            quality.text.clone(),
            quality.tokens.to_string(),
        ]);
    }
    table.without_empty_columns()
}

/// The status in words, which is empty for a case that is fine.
pub fn status(case: &Case) -> String {
    match case.status {
        Status::Ok if case.gives_wrong_output() => "wrong output".to_owned(),
        Status::Ok => String::new(),
        Status::Failed => "failed".to_owned(),
        Status::Incomplete => format!("stopped after {}", units::count(case.runs.len(), "run")),
    }
}
