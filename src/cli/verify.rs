//! `bench verify`

use super::{Exit, forecast};
use crate::catalog::Catalog;
use crate::measure::agreement::{
    Agreement, {self},
};
use crate::measure::{Job, record};
use crate::report::{Column, Table};
use crate::results;
use crate::study::{MatrixOptions, Plan};
use crate::support::units::figure;
use crate::support::{terminal, text};
use crate::worker::Worker;
use anyhow::{Result, ensure};
use serde::Serialize;

const EXAMPLES: &str = "\
Examples:
  bench verify --model gemma3-1b-4bit --backend metal
  bench verify --model smollm2-135m-f16 --backend llama.cpp:cpu,onnx:cpu

Exits with 3 if a backend disagrees with the built-in engine on the CPU.";

/// Past a sliding window of 512, and far enough for faults in rope to show.
const PROMPT: &str = "600:32";
/// In nats a token, for KL and for the mean margin alike.
const TOLERANCE: f64 = 0.1;
/// Where each engine has quantized the model in its own way.
const TOLERANCE_ACROSS_WEIGHTS: f64 = 1.5;

/// Check that a backend computes what the CPU does, when both are fed the same tokens
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    matrix: MatrixOptions,
}

#[derive(Serialize)]
pub struct Verdict {
    pub model: String,
    pub prompt: String,
    pub backend: String,
    reference: String,
    pub passed: bool,
    tolerance: f64,
    #[serde(flatten)]
    pub agreement: Option<Agreement>,
    pub error: Option<String>,
}

pub fn execute(options: &Options) -> Result<Exit> {
    let verdicts =
        verify_all(&Catalog::load(&options.matrix.catalog.catalog)?, &options.matrix, PROMPT, 1)?;
    terminal::print(if options.json {
        results::to_json(&serde_json::json!({ "results": verdicts }))?
    } else {
        table(&verdicts)
    })?;
    Ok(Exit::failed_unless(verdicts.iter().all(|verdict| verdict.passed)))
}

/// With `at_once` above 1, so many models are loaded together.
pub fn verify_all(
    catalog: &Catalog,
    matrix: &MatrixOptions,
    default_prompt: &str,
    at_once: usize,
) -> Result<Vec<Verdict>> {
    let mut plan = Plan::from_catalog(catalog, matrix, default_prompt)?;
    ensure!(
        !plan.has_visible_prompt(),
        "verify needs work of a fixed length; leave out --visible and --prompt chat"
    );
    ensure!(
        matrix.engine.url.is_none(),
        "a server takes no token ids, so it cannot be verified; use another backend"
    );
    // A plan of its own, since the reference runs here and on GGUF, whatever the backend does.
    let on_cpu: MatrixOptions = super::options_from(&["--backend=cpu"])?;

    let on_cpu = MatrixOptions { backend: on_cpu.backend, engine: on_cpu.engine, ..matrix.clone() };
    let mut references = Plan::from_catalog(catalog, &on_cpu, default_prompt)?;
    forecast::announce(&plan.forecast()?);
    let (jobs, references) = (plan.jobs()?, references.jobs()?);
    let verdict = |job: &Job| {
        let is_same_work = |other: &&Job| {
            (&other.record.model.name, &other.record.prompt.name)
                == (&job.record.model.name, &job.record.prompt.name)
        };
        Some(verify(job, references.iter().find(is_same_work)?))
    };
    let shares = jobs.chunks(jobs.len().div_ceil(at_once));
    Ok(std::thread::scope(|scope| {
        let threads: Vec<_> = shares
            .map(|share| scope.spawn(|| share.iter().filter_map(verdict).collect::<Vec<_>>()))
            .collect();
        threads
            .into_iter()
            .flat_map(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
            .collect()
    }))
}

fn verify(job: &Job, reference: &Job) -> Verdict {
    let (mut case, mut reference_case) = (job.record.clone(), reference.record.clone());
    let mut setup = reference.setup.clone();
    (setup.kv_window, reference_case.backend.kv_window) =
        (job.setup.kv_window, job.setup.kv_window);
    // Against itself a code path would prove nothing.
    if (&job.launch, &job.setup.engine, &job.setup.device, &job.setup.kernels)
        == (&reference.launch, &setup.engine, &setup.device, &None)
        && crate::engine::candle_runs_here()
    {
        setup.kernels = Some("portable".to_owned());
    }
    let mut compare = || {
        let (mut candidate, loaded) = Worker::start(&job.launch, &job.setup)?;
        record::load(&mut case, &loaded);
        let (mut expert, loaded) = Worker::start(&reference.launch, &setup)?;
        record::load(&mut reference_case, &loaded);
        agreement::compare(
            &mut expert,
            &mut candidate,
            &reference.tasks[0],
            reference.tokenizer.as_deref(),
        )
    };
    let outcome = compare();
    let is_exact = |job: &Job| job.record.model.bits_per_weight > Some(15.0);
    let has_same_weights = job.record.model.sha256 == reference.record.model.sha256
        || (is_exact(job) && is_exact(reference));
    let tolerance = if has_same_weights { TOLERANCE } else { TOLERANCE_ACROSS_WEIGHTS };
    Verdict {
        model: case.model.label(),
        prompt: case.prompt.name.clone(),
        backend: case.backend.path(),
        reference: reference_case.backend.path(),
        passed: outcome.as_ref().is_ok_and(|found| {
            found.mean_margin <= tolerance && found.kl.is_none_or(|kl| kl <= tolerance)
        }),
        tolerance,
        error: outcome.as_ref().err().map(|error| results::without_paths(&format!("{error:#}"))),
        agreement: outcome.ok(),
    }
}

fn table(verdicts: &[Verdict]) -> String {
    let mut table = Table::new([
        Column::text("model"),
        Column::text("backend"),
        Column::text("against"),
        Column::number("agreement"),
        Column::number("mean margin"),
        Column::number("KL"),
        Column::text("first divergence"),
        Column::text("verdict"),
    ]);
    for verdict in verdicts {
        let cell = |show: fn(&Agreement) -> Option<String>| {
            verdict.agreement.as_ref().and_then(show).unwrap_or("-".to_owned())
        };
        table.row([
            verdict.model.clone(),
            verdict.backend.clone(),
            verdict.reference.clone(),
            cell(|found| Some(format!("{} of {}", found.agreed, found.steps))),
            cell(|found| Some(format!("{:.4}", found.mean_margin))),
            cell(|found| found.kl.map(|kl| format!("{kl:.4}"))),
            cell(|found| {
                found
                    .first_divergence
                    .as_ref()
                    .map(|first| format!("token {}, by {}", first.step, figure(first.margin)))
            }),
            match verdict.passed {
                true if verdict.tolerance == TOLERANCE_ACROSS_WEIGHTS => {
                    "passed, allowing for other weights"
                }
                true => "passed",
                false => "FAILED",
            }
            .to_owned(),
        ]);
    }
    let errors = verdicts.iter().filter_map(|verdict| {
        Some(format!("\n{} on {}: {}", verdict.model, verdict.backend, verdict.error.as_ref()?))
    });
    table.text() + &text::printable(&errors.collect::<String>())
}
