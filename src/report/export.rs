//! Results for other programs.

use crate::judge::result_set::{Entry, ResultSet};
use crate::results::{Metric, Quality, ResultFile, to_json};
use crate::support::lists::unique;
use crate::support::text::one_line;
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::collections::HashMap;

/// A column's name, and the way to its value in a case's JSON.
const COLUMNS: [(&str, &str); 30] = [
    ("model", "/model/name"),
    ("weights", "/model/weights"),
    ("bits_per_weight", "/model/bits_per_weight"),
    ("model_bytes", "/model/bytes"),
    ("backend", "/backend/name"),
    ("kernels", "/backend/kernels"),
    ("threads", "/backend/threads"),
    ("context", "/backend/context"),
    ("prompt", "/prompt/name"),
    ("prompt_tokens", "/prompt/tokens"),
    ("output_tokens", "/prompt/output_tokens"),
    ("status", "/status"),
    ("ttft_ms_p50", "/ttft_ms/p50"),
    ("ttft_ms_p90", "/ttft_ms/p90"),
    ("prefill_tps_p50", "/prefill_tps/p50"),
    ("decode_tps_p10", "/decode_tps/p10"),
    ("decode_tps_p50", "/decode_tps/p50"),
    ("decode_tps_p90", "/decode_tps/p90"),
    ("load_ms", "/load_ms"),
    ("peak_memory_bytes", "/peak_memory_bytes"),
    ("gpu_memory_bytes", "/gpu_memory_bytes"),
    ("gbps", "/roofline/gbps"),
    ("peak_tps", "/sustained/peak_tps"),
    ("settled_tps", "/sustained/settled_tps"),
    ("first_text_ms_p50", "/visible/first_text_ms/p50"),
    ("visible_tps_p50", "/visible/visible_tps/p50"),
    ("completion_ms_p50", "/visible/completion_ms/p50"),
    ("model_sha256", "/model/sha256"),
    ("output_sha256", "/output/sha256"),
    ("error", "/error"),
];
/// Like [`COLUMNS`], for the columns that end the row.
const LAST_COLUMNS: [(&str, &str); 38] = [
    ("peak_footprint_bytes", "/peak_footprint_bytes"),
    ("depth", "/prompt/depth"),
    ("requested_depth", "/prompt/requested_depth"),
    ("turn", "/prompt/turn"),
    ("no_reuse", "/prompt/no_reuse"),
    ("cold_file_was_warm", "/cold/file_was_warm"),
    ("cold_launch_ms_p50", "/cold/launch_ms/p50"),
    ("cold_load_ms_p50", "/cold/load_ms/p50"),
    ("cold_compile_ms_p50", "/cold/compile_ms/p50"),
    ("cold_first_prefill_ms_p50", "/cold/first_prefill_ms/p50"),
    ("warm_ttft_ms_p50", "/cold/warm_ttft_ms/p50"),
    ("energy_scope", "/energy/scope"),
    ("joules_per_reply", "/energy/joules_per_reply"),
    ("joules_per_token", "/energy/joules_per_token"),
    ("battery_percent_per_hour", "/drain/percent_per_hour"),
    ("replies_per_battery_percent", "/drain/replies_per_percent"),
    ("decode_low_by", "/backend/bias/decode_low_by"),
    ("ttft_high_by", "/backend/bias/ttft_high_by"),
    ("engine", "/backend/engine"),
    ("private_memory_bytes", "/private_memory_bytes"),
    ("mapped_memory_bytes", "/mapped_memory_bytes"),
    ("reply_ms_p50", "/reply_ms/p50"),
    ("reply_ms_p90", "/reply_ms/p90"),
    ("first_request_ms", "/first_request_ms"),
    ("accuracy", "/accuracy/rate"),
    ("examples_passed", "/accuracy/passed"),
    ("examples_cut_off", "/accuracy/cut_off"),
    ("examples", "/accuracy/total"),
    ("reasoning_tokens_p50", "/visible/reasoning_tokens/p50"),
    ("reasoning_ms_p50", "/visible/reasoning_ms/p50"),
    ("drafter_sha256", "/drafter/sha256"),
    ("draft_acceptance", "/drafting/acceptance"),
    ("tokens_per_step", "/drafting/tokens_per_step"),
    ("image_width", "/workload/image/width"),
    ("image_height", "/workload/image/height"),
    ("image_tokens_p50", "/images/tokens/p50"),
    ("encode_ms_p50", "/images/encode_ms/p50"),
    ("prefill_ms_p50", "/images/prefill_ms/p50"),
];
const QUALITY_COLUMNS: [&str; 3] = ["perplexity", "kl", "top1_agreement"];

/// A value as a CSV cell. Text that starts like a formula gets a quote, or a spreadsheet would run it.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{}", one_line(text))
        }
        Value::String(text) => one_line(text),
        other => other.to_string(),
    }
}

/// A row for each case, and for each model that has only a quality. What was not measured is empty.
pub fn csv(files: &[ResultFile]) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(
        COLUMNS
            .iter()
            .map(|(name, _)| *name)
            .chain(["device", "settings", "runs", "caveats", "warnings"])
            .chain(QUALITY_COLUMNS)
            .chain(["emulated"])
            .chain(LAST_COLUMNS.map(|(name, _)| name)),
    )?;
    let set = ResultSet::of(files);
    let qualities = || files.iter().flat_map(|file| &file.quality);
    let mut write = |case: Value, extra: [Value; 5], quality: Option<&Quality>| {
        let quality = json!(quality);
        let emulated = json!(case["backend"]["emulated"] == true);
        let value = |(_, pointer): &(&str, &str)| case.pointer(pointer).unwrap_or(&Value::Null);
        let own = COLUMNS.iter().map(value);
        writer.write_record(
            own.chain(&extra)
                .chain(QUALITY_COLUMNS.map(|name| &quality[name]["mean"]))
                .chain([&emulated])
                .chain(LAST_COLUMNS.iter().map(value))
                .map(cell),
        )
    };
    for Entry { case, device, .. } in &set.entries {
        let list = |items: &[String]| json!(items.join("; "));
        let extra = [
            json!(device),
            list(&case.backend.key().details()),
            json!(case.runs.len()),
            list(&case.backend.runtime.caveats),
            list(&case.warnings),
        ];
        write(
            json!(crate::results::Case { runs: Vec::new(), ..(*case).clone() }),
            extra,
            qualities().find(|quality| quality.describes(case)),
        )?;
    }
    for quality in
        qualities().filter(|quality| set.entries.iter().all(|entry| !quality.describes(entry.case)))
    {
        write(
            json!({"model": quality.model, "backend": {"name": quality.backend, "emulated": quality.emulated}}),
            Default::default(),
            Some(quality),
        )?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// For github-action-benchmark's `customSmallerIsBetter`, so the decode rate becomes a time.
///
/// That action applies a threshold to every point, so an emulated case has none.
pub fn github_action_benchmark(files: &[ResultFile]) -> Result<String> {
    let set = ResultSet::of(files);
    let entries: Vec<&Entry> = set.timed().filter(|entry| !entry.case.is_emulated()).collect();
    ensure!(
        !entries.is_empty() || set.timed().next().is_none(),
        "every finished case is emulated, so there is no point to export; measure on the real device, or choose another --format"
    );
    let mut points = Vec::new();
    for (Entry { case, device, ttft_ms, .. }, series) in entries.iter().zip(series_names(&entries))
    {
        let rate = |run: &_| Metric::Decode.of_run(case.workload.kind, run);
        let token_ms = crate::stats::Summary::of(&case.samples(|run| Some(1e3 / rate(run)?)));
        let with_range = |summary: Option<&crate::stats::Summary>| {
            summary.map(|summary| (summary.p50, summary.sd))
        };
        let in_mb = |bytes: Option<u64>| bytes.map(|bytes| (bytes as f64 / 1e6, None));
        for (metric, unit, figures) in [
            ("TTFT", "ms", with_range(ttft_ms.as_ref())),
            ("decode", "ms/token", with_range(token_ms.as_ref())),
            (
                "reply time",
                "ms",
                with_range(case.reply_ms.as_ref().filter(|_| case.accuracy.is_some())),
            ),
            (
                "answers not right",
                "%",
                case.accuracy.as_ref().map(|accuracy| (100.0 * (1.0 - accuracy.rate), None)),
            ),
            // A history goes by name, so each counter has its own.
            ("peak memory", "MB", in_mb(case.peak_memory_bytes)),
            ("peak footprint", "MB", in_mb(case.peak_footprint_bytes)),
        ] {
            if let Some((value, sd)) = figures {
                let mark = if case.gives_wrong_output() { " (wrong output)" } else { "" };
                let extra = format!("{}{mark} on {device}", case.backend.label());
                let mut point = json!({"name": format!("{series}: {metric}"), "unit": unit, "value": value, "extra": extra});
                sd.inspect(|sd| point["range"] = json!(format!("± {sd:.3}")));
                points.push(point);
            }
        }
    }
    to_json(&points)
}

/// A name of its own for each case. The action keeps a history by name, so a name leaves out
/// what changes with the runner (threads, kernels and the device) unless that tells two cases apart.
fn series_names(entries: &[&Entry]) -> Vec<String> {
    let choices = |Entry { case, device, .. }: &Entry| {
        let mut backend = case.backend.clone();
        backend.settings.threads = None;
        backend.settings.kernels = backend.requested.kernels.clone();
        let plain =
            format!("{} on {}, {}", case.model.label(), backend.plain_label(), case.prompt.name);
        // A visible reply's figures are of another meaning, and its prompt's name does not say so.
        let kind = if case.workload.has_unchecked_replies() { ", visible reply" } else { "" };
        let [plain, full] = [plain, case.plain_label()].map(|name| name + kind);
        [plain.clone(), format!("{plain}, {device}"), full.clone(), format!("{full}, {device}")]
    };
    let all: Vec<_> = entries.iter().copied().map(choices).collect();
    let mut uses = HashMap::new();
    all.iter()
        .flat_map(|names| unique(names.iter()))
        .for_each(|name| *uses.entry(name).or_insert(0) += 1);
    let mut repeats = HashMap::new();
    let name_of = |names: &[String; 4]| {
        names.iter().find(|name| uses[name] == 1).cloned().unwrap_or_else(|| {
            let number =
                repeats.entry(names[0].clone()).and_modify(|count| *count += 1).or_insert(1);
            format!("{} #{number}", names[0])
        })
    };
    all.iter().map(name_of).collect()
}
