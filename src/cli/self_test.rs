//! What `bench doctor --self-test` prints.

use super::terminal::screen;
use itertools::Itertools;
use ondevice_bench::commands::self_test::{GpuTiming, ProductRates, Rival, SelfTest, Tuning};
use ondevice_bench::commands::verify::Verification;
use ondevice_bench::report::{Column, Table};
use ondevice_bench::support::text;
use ondevice_bench::support::units::figure;
use std::collections::BTreeMap;

fn gpu_text(timing: &GpuTiming) -> String {
    let mark = if timing.emulated { " (emulated: these say nothing of a real GPU)" } else { "" };
    let name = timing.device_name.as_ref().map_or(String::new(), |name| format!(" on {name}"));
    let parts = [
        Some(format!("Timings of {}{name}{mark}\n", timing.backend)),
        timing.tuning.as_ref().map(|tuning| variants_text(tuning, &timing.model)),
        (!timing.rivals.is_empty()).then(|| rivals_text(timing)),
        timing.products.as_ref().map(products_text),
        timing.error.as_ref().map(|error| format!("FAILED: {}\n", text::printable(error))),
    ];
    parts.into_iter().flatten().join("\n")
}

fn cell(value: Option<f64>) -> String {
    value.map_or("-".to_owned(), figure)
}

fn variants_text(tuning: &Tuning, model: &str) -> String {
    let mut table = Table::new([
        Column::text("phase"),
        Column::text("variant"),
        Column::number("ms"),
        Column::number("rate"),
        Column::number("of plain's time"),
        Column::text(""),
    ]);
    let mut failures = String::new();
    for trial in &tuning.trials {
        let (rate, unit) =
            if trial.phase == "decode" { (trial.gbps, "GB/s") } else { (trial.gflops, "GFLOP/s") };
        let share = trial.share_of_plain_time.map(|share| format!("{:.1}%", 100.0 * share));
        table.row([
            trial.phase.clone(),
            trial.name(),
            cell(trial.ms),
            rate.map_or("-".to_owned(), |rate| format!("{} {unit}", figure(rate))),
            share.unwrap_or("-".to_owned()),
            if trial.is_chosen { "chosen" } else { "" }.to_owned(),
        ]);
        if let Some(cause) = &trial.failure {
            let verdict = if trial.is_wrong { "FAILED" } else { "Left out" };
            failures += &format!("{verdict}: {}: {}\n", trial.name(), text::printable(cause));
        }
    }
    format!(
        "Each variant on the products of {model}, with their norms and gates:\n{}{failures}",
        table.text(screen())
    )
}

fn rivals_text(timing: &GpuTiming) -> String {
    let mut table = Table::new([
        Column::text("rival"),
        Column::number("TTFT ms"),
        Column::number("tuned"),
        Column::number("speed-up"),
        Column::number("decode tok/s"),
        Column::number("tuned"),
        Column::number("speed-up"),
    ]);
    let times = |a: Option<f64>, b: Option<f64>| cell(a.zip(b).map(|(a, b)| a / b)) + "×";
    for Rival { name, own, tuned } in &timing.rivals {
        table.row([
            name.clone(),
            cell(own.ttft_ms),
            cell(tuned.ttft_ms),
            times(own.ttft_ms, tuned.ttft_ms),
            cell(own.decode_tps),
            cell(tuned.decode_tps),
            times(tuned.decode_tps, own.decode_tps),
        ]);
    }
    let missing = (timing.without_llama_cpp.iter())
        .map(|cause| format!("llama.cpp was not measured: {}\n", text::excerpt(cause)));
    format!(
        "The whole model at {}, each rival in turns with the tuned kernels:\n{}{}",
        timing.prompt,
        table.text(screen()),
        missing.collect::<String>()
    )
}

fn products_text(rates: &ProductRates) -> String {
    let mut table = Table::new([
        Column::text("type"),
        Column::number("rows"),
        Column::number("columns"),
        Column::number("decode GB/s"),
        Column::number("of limit"),
        Column::number("prefill GFLOP/s"),
    ]);
    for product in &rates.products {
        table.row([
            product.tensor_type.to_owned(),
            product.rows.to_string(),
            product.columns.to_string(),
            figure(product.decode_gbps),
            format!("{:.0}%", 100.0 * product.decode_gbps / rates.memory_gbps),
            figure(product.prefill_gflops),
        ]);
    }
    format!(
        "Each plain product alone, with a norm and {} tokens in prefill. Memory's limit is {} GB/s:\n{}",
        rates.prefill_tokens,
        figure(rates.memory_gbps),
        table.text(screen())
    )
}

pub fn text(test: &SelfTest) -> String {
    let timings = test.gpu_timings.iter().map(gpu_text);
    screen().wrap(&[verdicts_text(test)].into_iter().chain(timings).join("\n"))
}

/// A row for each code path, and then each failure in full.
fn verdicts_text(test: &SelfTest) -> String {
    let kl = |verdict: &Verification| verdict.agreement.as_ref()?.kl;
    let kl_cell = |kl: Option<f64>| kl.map_or("-".to_owned(), |kl| format!("{kl:.4}"));
    let mut by_path = BTreeMap::<&str, Vec<&Verification>>::new();
    for verdict in &test.verdicts {
        by_path.entry(&verdict.backend).or_default().push(verdict);
    }
    let mut table = Table::new([
        Column::text("code path"),
        Column::number("passed"),
        Column::number("largest KL"),
    ]);
    for (path, verdicts) in by_path {
        let passed = verdicts.iter().filter(|verdict| verdict.passed).count();
        let largest_kl = verdicts.iter().filter_map(|each| kl(each)).max_by(f64::total_cmp);
        table.row([
            path.to_owned(),
            format!("{passed} of {}", verdicts.len()),
            kl_cell(largest_kl),
        ]);
    }
    let failures = test.verdicts.iter().filter(|verdict| !verdict.passed).map(|verdict| {
        let Verification { model, prompt, backend, agreement, error, .. } = verdict;
        let margin = kl_cell(agreement.as_ref().map(|found| found.mean_margin));
        let figures = format!("KL {}, mean margin {margin}", kl_cell(kl(verdict)));
        let cause = text::printable(error.as_ref().unwrap_or(&figures));
        format!("FAILED: {model}, {prompt}, on {backend}\n  {cause}\n")
    });
    let heading = "Every architecture against the CPU, on tiny models with synthetic weights:";
    let skipped = test.skipped.iter().map(|what| format!("Skipped: {}\n", text::printable(what)));
    format!("{heading}\n{}{}", table.text(screen()), skipped.chain(failures).collect::<String>())
}
