//! `bench gate`

use super::{Exit, compare, forecast, invocation, progress, suite};
use crate::backend::EngineKind;
use crate::compare::live::PairedSamples;
use crate::compare::{CaseVerdicts, Comparison, Criteria, Metric, Obstacle};
use crate::device::KeepAwake;
use crate::measure::paired_trial::{
    TrialRules, {self},
};
use crate::measure::{
    Cooldown, Cooling, Job, record, {self},
};
use crate::protocol::SensorRequest;
use crate::results::{Between, Case, Destination, Order, Protocol, Status};
use crate::study::{MatrixOptions, Plan, ProtocolOptions};
use crate::support::units::parse_duration;
use crate::support::{files, terminal};
use crate::worker;
use crate::worker::{Host, Launch, Worker};
use anyhow::{Context, Result, anyhow, ensure};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const EXAMPLES: &str = "\
Examples:
  bench gate --baseline old/bench --threshold 5% --prompt short
  bench gate --backend llama.cpp:cpu --baseline-llama-server old/llama-server
  bench gate --baseline-model old.gguf --model new.gguf --format markdown

Here --runs is the fewest pairs, and --warmup (default 1) applies to each new worker.";

/// Measure a baseline and this build in turns, until it is clear whether one is slower
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// An older bench, or any program that answers `PROGRAM worker` as one does
    #[arg(long, value_name = "PROGRAM")]
    baseline: Option<PathBuf>,

    /// The model for the baseline's side, as --model takes it
    #[arg(long, value_name = "MODEL")]
    baseline_model: Option<String>,

    /// The llama-server for the baseline's side
    #[arg(long, value_name = "PROGRAM")]
    baseline_llama_server: Option<PathBuf>,

    /// The Python environment for the baseline's side
    #[arg(long, value_name = "PROGRAM")]
    baseline_python: Option<PathBuf>,

    /// Stop adding pairs to a case after this long
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_duration)]
    max_time: Duration,

    /// Tokens that one side decodes before the other's turn; 0 is the whole reply
    #[arg(long, value_name = "N", default_value_t = 4)]
    turn_tokens: usize,

    /// Also save the new side's runs, as a result file
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,

    #[arg(hide = true)]
    files: Vec<PathBuf>,

    #[command(flatten)]
    study: suite::Options,

    #[command(flatten)]
    output: compare::Output,

    #[command(flatten)]
    criteria: Criteria,

    #[command(flatten)]
    matrix: MatrixOptions,

    #[command(flatten)]
    protocol: ProtocolOptions,
}

pub fn execute(options: &Options) -> Result<Exit> {
    let is_json = |path: &PathBuf| {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
    };
    ensure!(
        options.files.is_empty() && !options.baseline.iter().any(is_json),
        "gate measures two programs live; to judge stored results, run `bench compare BASE.json NEW.json`"
    );
    ensure!(
        options.protocol.order == Order::Interleaved,
        "gate always takes turns; leave out --order"
    );
    let base_matrix = baseline_matrix(options)?;
    let mut new_plan = Plan::new(&options.matrix, options.protocol.default_prompts())?;
    ensure!(
        options.baseline_llama_server.is_none()
            || new_plan.engines().any(|engine| engine == EngineKind::LlamaCpp),
        "--baseline-llama-server needs --backend llama.cpp"
    );
    ensure!(
        options.baseline_python.is_none()
            || new_plan.engines().any(|engine| matches!(engine, EngineKind::Python(_))),
        "--baseline-python needs --backend mlx, onnx or litert"
    );
    let mut base_plan = Plan::new(&base_matrix, options.protocol.default_prompts())?;
    ensure!(
        !new_plan.has_visible_prompt(),
        "gate judges work of a fixed length; leave out --visible and --prompt chat"
    );
    let cases = new_plan.forecast()?;
    ensure!(
        base_plan.forecast()?.len() == cases.len(),
        "--baseline-model and --model must name equally many models"
    );
    if options.study.dry_run {
        return forecast::list(&cases, options.output.is_json());
    }
    let baseline = options
        .baseline
        .as_deref()
        .map(|program| baseline_launch(program, options.matrix.engine.timeout))
        .transpose()?;
    let inputs = [
        new_plan.input_paths(),
        base_plan.input_paths(),
        options.baseline.as_deref().into_iter().chain(options.study.path()).collect(),
    ]
    .concat();
    let mut destination = Destination::if_given(options.out.as_deref(), &inputs)?;
    forecast::announce(&cases);

    let (mut results, at_launch, free_bytes) =
        invocation::begin(&mut new_plan.host, options.protocol.require_quiet)?;
    let cooldown = options.protocol.cooldown.unwrap_or(Cooldown::Fixed(Duration::ZERO));
    let cooling = Cooling {
        cooldown,
        between: Between::Round,
        limit: options.protocol.cooldown_limit,
        at_launch,
    };
    results.protocol = Protocol {
        warmup: options.protocol.warmup.unwrap_or(1),
        runs: options.protocol.runs.unwrap_or(0),
        ..cooling.protocol()
    };
    results.warnings.push(
        "a gate made these runs, in turns with its baseline and with a new worker for each"
            .to_owned(),
    );
    let (mut base_jobs, new_jobs) = (base_plan.jobs()?, new_plan.jobs()?);
    if let Some(launch) = baseline {
        let own = Launch::own_worker(launch.timeout)?;
        for job in &mut base_jobs {
            ensure!(
                job.launch.program == own.program,
                "--baseline cannot stand in for the worker of {}; use --baseline-python or --baseline-model",
                job.record.backend.name
            );
            job.launch = launch.clone();
        }
    }

    worker::catch_interrupts();
    let (_awake, mut display) = (KeepAwake::start(), progress::Display::new());
    let mut judge = Judge {
        options,
        cases_in_table: new_jobs.len(),
        memory_limit_bytes: options.protocol.memory_limit_bytes(free_bytes),
        cooling,
        host: &mut new_plan.host,
    };
    let mut verdicts = Vec::new();
    for (base, new) in base_jobs.iter().zip(&new_jobs) {
        let mut show = |state: String| {
            display.show(
                verdicts.len(),
                new_jobs.len(),
                &format!("{}: {state}", new.record.label()),
            )
        };
        let mut cases = [base, new].map(|job| job.record.clone());
        let verdict = judge.case([base, new], &mut cases, &mut show);
        let [_, mut case] = cases;
        let verdict = verdict.unwrap_or_else(|error| {
            record::failure(&mut case, &error);
            CaseVerdicts::blocked(&case, Obstacle::Failed, case.error.clone().unwrap_or_default())
        });
        verdicts.push(verdict);
        results.results.push(case);
        destination.save(&results)?;
    }
    drop(display);
    let exit = options.output.conclude(&Comparison::of(verdicts), &options.criteria)?;
    Ok(if worker::interrupted() { Exit::Interrupted } else { exit })
}

fn baseline_matrix(options: &Options) -> Result<MatrixOptions> {
    let mut matrix = options.matrix.clone();
    if let Some(model) = &options.baseline_model {
        matrix.model = vec![model.clone()];
    }
    if options.baseline.is_some() {
        matrix.engine.worker = None;
    }
    let engine = &mut matrix.engine;
    engine.llama_server = options.baseline_llama_server.clone().or(engine.llama_server.take());
    engine.python = options.baseline_python.clone().or(engine.python.take());
    ensure!(
        options.baseline_model.is_some()
            || [&options.baseline, &options.baseline_llama_server, &options.baseline_python]
                .iter()
                .any(|path| path.is_some()),
        "there is nothing to measure against; give --baseline PROGRAM, --baseline-model, --baseline-llama-server or --baseline-python"
    );
    Ok(matrix)
}

fn baseline_launch(program: &Path, timeout: Duration) -> Result<Launch> {
    // A bare name would be looked for on PATH, even with the file right here.
    let program =
        if program.is_file() { std::path::absolute(program)? } else { program.to_owned() };
    let launch = Launch { does_the_computing: false, ..Launch::local(&program, "worker", timeout) };
    let greeted = Worker::connect_with_short_timeout(&launch);
    let worker = greeted.with_context(|| {
        format!(
            "the baseline {} does not act as a bench; give --baseline a bench executable",
            files::name_of(&program)
        )
    })?;
    if worker.hello.tool.as_ref().is_some_and(|tool| tool.debug_build) {
        terminal::warn(
            "the baseline is a debug build, which hides any regression; build it with --release",
        );
    }
    Ok(launch)
}

/// What holds for every case of the table.
struct Judge<'a> {
    options: &'a Options,
    cases_in_table: usize,
    memory_limit_bytes: Option<u64>,
    cooling: Cooling,
    host: &'a mut Host,
}

impl Judge<'_> {
    /// Adds pairs to `cases` until every metric is decided or the time is spent. Baseline first.
    fn case(
        &mut self,
        jobs: [&Job; 2],
        cases: &mut [Case; 2],
        show: &mut dyn FnMut(String),
    ) -> Result<CaseVerdicts> {
        let Options { criteria, protocol, max_time, turn_tokens, .. } = self.options;
        measure::fits(jobs[0].memory_bytes + jobs[1].memory_bytes, self.memory_limit_bytes)
            .context("a gate loads both sides at once")?;
        let mut samples =
            PairedSamples::new(criteria, self.cases_in_table, protocol.runs.unwrap_or(0));
        let start = Instant::now();
        for number in 0.. {
            if number > 0 {
                let conditions = || self.host.survey(SensorRequest::default()).conditions;
                self.cooling.wait(conditions, worker::pause)?;
            }
            let rules = TrialRules {
                warmup: protocol.warmup.unwrap_or(1),
                turn_tokens: *turn_tokens,
                repeats_prefill: samples.is_open(Metric::Ttft),
                decodes: samples.is_open(Metric::Decode),
            };
            let earlier_peaks = cases.each_mut().map(record::take_peaks);
            let [base, new] = paired_trial::measure_pair(jobs, cases, number, rules)?;
            // Only a worker that has loaded can say so.
            if let Some(refusal) = CaseVerdicts::refusing_emulation([&cases[0]], &cases[1]) {
                record::failure(&mut cases[1], &anyhow!(refusal.notes.concat()));
                return Ok(refusal);
            }
            samples.add(Metric::Ttft, base.ttft_ms, new.ttft_ms);
            samples.add(Metric::Decode, base.decode_tps, new.decode_tps);
            let sides = cases.each_ref();
            let [base_bytes, new_bytes] =
                sides.map(|case| case.memory_bytes_among(&sides).map(|bytes| bytes as f64));
            samples.add(Metric::PeakMemory, base_bytes, new_bytes);
            cases
                .iter_mut()
                .zip(earlier_peaks)
                .for_each(|(case, peaks)| record::peaks(case, peaks));
            let states = samples.judgements().into_iter().map(|judgement| {
                format!("{} {:+.1}%", judgement.metric.title(), 100.0 * judgement.change)
            });
            show(format!("pair {}, {}", number + 1, states.collect::<Vec<_>>().join(", ")));
            if start.elapsed() >= *max_time
                || !Metric::JUDGED.into_iter().any(|metric| samples.is_open(metric))
            {
                break;
            }
        }
        let [base, new] = cases;
        new.status = Status::Ok;
        let mut verdicts = samples.verdicts(base, new);
        if base.prompt.tokens != new.prompt.tokens {
            verdicts.notes.push(format!(
                "the prompt is {} tokens for the baseline, and {} now",
                base.prompt.tokens, new.prompt.tokens
            ));
        }
        verdicts.notes.extend(new.warnings.iter().cloned());
        Ok(verdicts)
    }
}
