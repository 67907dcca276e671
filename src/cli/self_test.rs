//! `bench doctor --self-test`: checks every built-in code path, and times those of a GPU.

use super::verify::{
    Verdict, {self},
};
use crate::backend::{
    BackendName, {self},
};
use crate::catalog::Catalog;
use crate::engine::profile::ProductRates;
use crate::engine::{DeviceKind, Kernels, arch};
use crate::measure::paired_trial::{
    TrialRules, TrialSample, {self},
};
use crate::report::{Column, Table};
use crate::results;
use crate::stats::median;
use crate::study::{MatrixOptions, Plan};
use crate::support::units::figure;
use crate::support::{terminal, text};
use anyhow::{Result, bail};
use serde::Serialize;
use std::collections::BTreeMap;

const SHORT_PROMPT: &str = "70:12";
/// Past 1,024 keys and two chunks, where a GPU's attention changes its ways.
const LONG_PROMPT: &str = "1100:12";
const TIMED_PAIRS: usize = 3;

pub struct SelfTest {
    pub verdicts: Vec<Verdict>,
    pub gpu_timings: Vec<GpuTiming>,
}

/// How fast one GPU is. A part is null if it was not reached, and `error` then says why.
#[derive(Default, Serialize)]
pub struct GpuTiming {
    backend: String,
    emulated: bool,
    fused_against_portable: Option<PathTimings>,
    products: Option<ProductRates>,
    error: Option<String>,
}

#[derive(Serialize)]
struct PathTimings {
    model: String,
    prompt: String,
    fused: PathTiming,
    portable: PathTiming,
}

/// Medians over the pairs.
#[derive(Serialize)]
struct PathTiming {
    ttft_ms: Option<f64>,
    decode_tps: Option<f64>,
}

pub fn kernel_names(device: &str) -> Vec<&'static str> {
    Kernels::available(device).into_iter().map(Kernels::name).collect()
}

fn is_cpu(backend: &BackendName) -> bool {
    backend.device == DeviceKind::Cpu.name()
}

/// Whether it takes seconds for what a GPU does in a millisecond.
fn is_slow(backend: &BackendName) -> bool {
    backend.is_emulated() && backend::emulator_is_on_cpu()
}

fn matrix(backend: &BackendName, models: &str, kernels: &str) -> Result<MatrixOptions> {
    let chosen = ["-b", &backend.device, "-m", models, "--kernels", kernels];
    super::options_from(&[&["--synthetic", "--threads=1"], &chosen[..]].concat())
}

fn check_kernels(backend: &BackendName) -> Result<Vec<Verdict>> {
    let mut kernels = kernel_names(&backend.device);
    // The CPU's best kernels are checked against these already.
    kernels.retain(|name| !is_cpu(backend) || *name != Kernels::Portable.name());
    let kernels = if kernels.is_empty() { "auto".to_owned() } else { kernels.join(",") };
    let check = |models: &str, prompt: &str| {
        let matrix = matrix(backend, models, &kernels)?;
        verify::verify_all(&Catalog::tiny()?, &matrix, prompt, crate::device::usable_cores())
    };
    let models = |variant: &str| {
        let names = arch::names().into_iter().map(|name| format!("tiny-{name}-{variant}"));
        names.collect::<Vec<_>>().join(",")
    };
    // K types and plain blocks take different kernels on every device.
    let mut verdicts = check(&[models("4bit"), models("q4km")].join(","), SHORT_PROMPT)?;
    if !is_cpu(backend) {
        let models = if is_slow(backend) { "tiny-qwen2-4bit".to_owned() } else { models("4bit") };
        verdicts.extend(check(&models, LONG_PROMPT)?);
    }
    Ok(verdicts)
}

fn time_paths(backend: &BackendName) -> Result<PathTimings> {
    let (catalog, model, prompt) = match is_slow(backend) {
        true => (Catalog::tiny()?, "tiny-lfm2-4bit", "16:4"),
        false => (Catalog::load(&[])?, "lfm2.5-4bit", "279:64"),
    };
    let matrix = matrix(backend, model, "fused,portable")?;
    let mut jobs = Plan::from_catalog(&catalog, &matrix, prompt)?.jobs()?;
    // Both paths have been checked already.
    jobs.iter_mut().for_each(|job| job.reference = None);
    let [fused, portable] = &jobs[..] else { bail!("two code paths gave {} cases", jobs.len()) };
    let mut cases = [fused.record.clone(), portable.record.clone()];
    let rules = TrialRules { warmup: 1, turn_tokens: 0, repeats_prefill: true, decodes: true };
    let pairs = (0..TIMED_PAIRS)
        .map(|number| paired_trial::measure_pair([fused, portable], &mut cases, number, rules))
        .collect::<Result<Vec<_>>>()?;
    let timing = |side: usize| {
        let middle = |figure: fn(&TrialSample) -> Option<f64>| {
            median(&pairs.iter().filter_map(|pair| figure(&pair[side])).collect::<Vec<_>>())
        };
        PathTiming { ttft_ms: middle(|one| one.ttft_ms), decode_tps: middle(|one| one.decode_tps) }
    };
    let (model, prompt) = (cases[0].model.label(), prompt.to_owned());
    Ok(PathTimings { model, prompt, fused: timing(0), portable: timing(1) })
}

impl GpuTiming {
    fn measure(backend: &BackendName) -> Self {
        terminal::note(format!("timing the kernels of {backend}"));
        let (name, emulated) = (backend.to_string(), backend.is_emulated());
        let mut timing = Self { backend: name, emulated, ..Self::default() };
        // One part's failure leaves the other worth pasting.
        let mut errors = Vec::new();
        let mut keep = |error: anyhow::Error| errors.push(format!("{error:#}"));
        timing.fused_against_portable = time_paths(backend).map_err(&mut keep).ok();
        if backend.device == DeviceKind::Metal.name() {
            timing.products = backend::time_metal_products(is_slow(backend)).map_err(keep).ok();
        }
        timing.error = (!errors.is_empty()).then(|| results::without_paths(&errors.join("\n")));
        timing
    }

    fn text(&self) -> String {
        let mark = if self.emulated { " (emulated: these say nothing of a real GPU)" } else { "" };
        let parts = [
            Some(format!("Timings of {}{mark}\n", self.backend)),
            self.fused_against_portable.as_ref().map(PathTimings::text),
            self.products.as_ref().map(products_text),
            self.error.as_ref().map(|error| format!("FAILED: {}\n", text::printable(error))),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("\n")
    }
}

impl PathTimings {
    fn text(&self) -> String {
        let Self { model, prompt, fused, portable } = self;
        let cell = |value: Option<f64>| value.map_or("-".to_owned(), figure);
        let mut table = Table::new([
            Column::text("kernels"),
            Column::number("TTFT ms"),
            Column::number("decode tok/s"),
        ]);
        for (name, timing) in [("fused", fused), ("portable", portable)] {
            table.row([name.to_owned(), cell(timing.ttft_ms), cell(timing.decode_tps)]);
        }
        let times = |a: Option<f64>, b: Option<f64>| cell(a.zip(b).map(|(a, b)| a / b)) + "×";
        table.row([
            "speed-up".to_owned(),
            times(portable.ttft_ms, fused.ttft_ms),
            times(fused.decode_tps, portable.decode_tps),
        ]);
        format!("{model}, {prompt}, taking turns:\n{}", table.text())
    }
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
        "Each product alone, with {} tokens in prefill. Memory's limit is {} GB/s:\n{}",
        rates.prefill_tokens,
        figure(rates.memory_gbps),
        table.text()
    )
}

impl SelfTest {
    pub fn run() -> Result<Self> {
        let (backends, mut verdicts) = (BackendName::built_in_here(), Vec::new());
        for backend in &backends {
            terminal::note(format!("checking the kernels of {backend}"));
            verdicts.extend(check_kernels(backend)?);
        }
        let gpus = backends.iter().filter(|backend| !is_cpu(backend));
        Ok(Self { verdicts, gpu_timings: gpus.map(GpuTiming::measure).collect() })
    }

    pub fn passed(&self) -> bool {
        self.verdicts.iter().all(|verdict| verdict.passed)
            && self.gpu_timings.iter().all(|timing| timing.error.is_none())
    }

    pub fn text(&self) -> String {
        let timings = self.gpu_timings.iter().map(GpuTiming::text);
        [self.verdicts_text()].into_iter().chain(timings).collect::<Vec<_>>().join("\n")
    }

    /// A row for each code path, and then each failure in full.
    fn verdicts_text(&self) -> String {
        let kl = |verdict: &Verdict| verdict.agreement.as_ref()?.kl;
        let kl_cell = |kl: Option<f64>| kl.map_or("-".to_owned(), |kl| format!("{kl:.4}"));
        let mut by_path = BTreeMap::<&str, Vec<&Verdict>>::new();
        for verdict in &self.verdicts {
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
        let failures = self.verdicts.iter().filter(|verdict| !verdict.passed).map(|verdict| {
            let Verdict { model, prompt, backend, agreement, error, .. } = verdict;
            let margin = kl_cell(agreement.as_ref().map(|found| found.mean_margin));
            let figures = format!("KL {}, mean margin {margin}", kl_cell(kl(verdict)));
            let cause = text::printable(error.as_ref().unwrap_or(&figures));
            format!("FAILED: {model}, {prompt}, on {backend}\n  {cause}\n")
        });
        let heading = "Every architecture against the CPU, on tiny models with synthetic weights:";
        format!("{heading}\n{}{}", table.text(), failures.collect::<String>())
    }
}
