//! Turns llama-bench's tests into the cases of a result.

use super::row::Row;
use super::test::{Test, Work};
use super::{device, settings};
use crate::protocol::{Runtime, Settings};
use crate::results;
use crate::results::{Backend, Case, LLAMA_BENCH, Model, Prompt, Run, Status, Weights};
use crate::support::lists::grouped;
use crate::support::text::excerpt;
use crate::support::units;
use crate::workload::{Source, Workload};
use std::collections::HashSet;

const NOT_MEASURED: &str = "imported from llama-bench, which feeds random tokens, picks none, and does not measure TTFT, load time, memory or output";
const NO_SAMPLES: &str = "no samples, so a mean stands in for p50 and p90";
const NO_INTERVAL: &str = "llama-bench's tables have only a mean, which is kept as one run and cannot be judged; use `llama-bench -o json`";

pub fn of_each(tests: &[&Test]) -> Vec<Case> {
    let mut cases: Vec<Case> =
        tests.iter().zip(settings::of_each(tests)).map(|(test, both)| case(test, both)).collect();
    // Different models may share a name: a table names only a model's kind, and files in two
    // folders may have the same name. Such models get their sizes added to their names.
    let namesakes = grouped(&cases, |case| case.model.name.clone()).into_iter();
    let differ = |same: &[&Case]| same.iter().any(|case| case.model.bytes != same[0].model.bytes);
    let shared: HashSet<String> =
        namesakes.filter(|(_, same)| differ(same)).map(|(name, _)| name).collect();
    for Case { model, .. } in cases.iter_mut().filter(|case| shared.contains(&case.model.name)) {
        model.name.extend(model.bytes.map(|bytes| format!(" ({})", units::bytes(bytes))));
    }
    cases
}

fn model(test: &Test) -> Model {
    let row = &test.row;
    let file = row.text("model_filename").and_then(|path| path.rsplit(['/', '\\']).next());
    let name = file.or(row.text("model_type")).unwrap_or_default();
    let amount = |field| row.amount(field).ok().flatten().filter(|amount| *amount >= 1.0);
    let bytes = amount("model_size");
    let parameters = amount("model_n_params");
    Model {
        name: excerpt(name),
        weights: if name.contains("-synthetic-") { Weights::Synthetic } else { Weights::File },
        bytes: bytes.map(|bytes| bytes as u64),
        parameters: parameters.map(|count| count as u64),
        bits_per_weight: bytes.zip(parameters).map(|(bytes, count)| 8.0 * bytes / count),
        ..Model::default()
    }
}

/// A warning for each optional figure that the row has in an unreadable form.
fn unread_figures(row: &Row) -> impl Iterator<Item = String> {
    // A Markdown cell is unreadable if it is present and the field that is parsed from it is not.
    let of_cell = |column, field, wanted| {
        let is_unread = row.text(column).is_some() && row.text(field).is_none();
        is_unread.then(|| row.wrong(column, wanted))
    };
    let faults = [
        row.amount("model_size").err(),
        row.amount("model_n_params").err(),
        row.number("stddev_ts").err(),
        of_cell("size", "model_size", "a size such as 604.15 MiB"),
        of_cell("params", "model_n_params", "a number such as 596.05 M"),
    ];
    faults.into_iter().flatten().map(|fault| format!("the test {fault}, so that figure is null"))
}

fn workload(Work { prompt_tokens, output_tokens, depth }: Work) -> Workload {
    let tokens = if output_tokens == 0 { prompt_tokens } else { 0 };
    Workload { prompt: Source::Imported { tokens }, output_tokens, depth, ..Workload::default() }
}

fn prompt(Work { prompt_tokens, output_tokens, depth }: Work) -> Prompt {
    let (test, tokens) = match output_tokens {
        0 => (format!("pp{prompt_tokens}"), prompt_tokens),
        _ => (format!("tg{output_tokens}"), depth),
    };
    Prompt {
        name: if depth > 0 { format!("{test} @ d{depth}") } else { test },
        tokens,
        output_tokens,
        depth,
        requested_depth: (depth > 0).then_some(depth),
        ..Prompt::default()
    }
}

fn case(test: &Test, [mut reported, mut requested]: [Settings; 2]) -> Case {
    let placement = device::of(test);
    if placement.gpu.is_none() {
        // No layer ran on a GPU, but the requested count still tells the rows of a sweep apart.
        let asked = requested.gpu_layers.take().map(|layers| layers.to_string());
        requested.engine_options.extend(asked.map(|layers| ("gpu-layers".to_owned(), layers)));
        reported.gpu_layers = None;
    }
    let gpu_name = placement.gpu.as_ref().and(test.row.text("gpu_info"));
    let device = placement.gpu.unwrap_or("cpu".to_owned());
    let run = |tps: &f64| match test.work.output_tokens {
        0 => Run { prefill_tps: Some(*tps), ..Run::default() },
        _ => Run { decode_tps: Some(*tps), ..Run::default() },
    };
    let warnings = [Some(NOT_MEASURED), test.mean_only.map(|_| NO_INTERVAL), placement.warning];
    let mut case = Case {
        status: Status::Ok,
        model: model(test),
        backend: Backend {
            name: format!("{LLAMA_BENCH}:{device}"),
            engine: LLAMA_BENCH.into(),
            device: device.into(),
            settings: reported.clone(),
            requested,
            reported: Some(reported),
            runtime: Runtime {
                engine_version: test.row.text("build_commit").map(excerpt),
                // Redacted, since an RPC device is named by its address.
                device_name: gpu_name.map(results::redact),
                emulated: gpu_name.is_some_and(crate::protocol::is_virtual_gpu),
                caveats: test.mean_only.iter().map(|_| NO_SAMPLES.to_owned()).collect(),
                ..Runtime::default()
            },
            ..Backend::default()
        },
        workload: workload(test.work),
        prompt: prompt(test.work),
        runs: test.rates.iter().map(run).collect(),
        mean_only: test.mean_only,
        warnings: warnings
            .into_iter()
            .flatten()
            .map(str::to_owned)
            .chain(unread_figures(&test.row))
            .collect(),
        ..Case::default()
    };
    case.summarize();
    case
}
