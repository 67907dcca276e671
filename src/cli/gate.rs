//! `bench gate`

use super::{Exit, compare, progress, run};
use crate::compare::live::Tally;
use crate::compare::{CaseVerdicts, Comparison, Criteria, Metric, Obstacle};
use crate::device::KeepAwake;
use crate::measure::duel::{self, Rules};
use crate::measure::{self, Job, Launch, Worker, record};
use crate::plan::{MatrixOptions, Plan, ProtocolOptions};
use crate::results::{Case, Destination, Order, Status};
use crate::support::units::parse_duration;
use crate::support::{files, terminal};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const EXAMPLES: &str = "\
Examples:
  bench gate --baseline old/bench --threshold 5% --prompt short
  bench gate --baseline-model old.gguf --model new.gguf --format markdown

Here --runs is the fewest pairs, and --warmup (default 1) applies to each new worker.";

/// A program that is no `bench` may never answer.
const GREETING_TIME: Duration = Duration::from_secs(20);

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
    let new_plan = Plan::new(&options.matrix, options.protocol.default_prompts())?;
    let base_plan = Plan::new(&base_matrix, options.protocol.default_prompts())?;
    let forecast = new_plan.forecast()?;
    ensure!(
        base_plan.forecast()?.cases == forecast.cases,
        "--baseline-model and --model must name equally many models"
    );
    let baseline = options
        .baseline
        .as_deref()
        .map(|program| baseline_launch(program, options.matrix.timeout))
        .transpose()?;
    let inputs = [
        new_plan.input_paths(),
        base_plan.input_paths(),
        options.baseline.as_deref().into_iter().collect(),
    ]
    .concat();
    let mut destination = options
        .out
        .as_deref()
        .map_or(Ok(Destination::Nowhere), |out| Destination::check(Some(out), &inputs))?;
    progress::announce(&forecast);

    let mut results = run::empty_results(&options.protocol);
    results.warnings.iter().for_each(terminal::warn);
    results.warnings.push(
        "a gate made these runs, in turns with its baseline and with a new worker for each"
            .to_owned(),
    );
    let (mut base_jobs, new_jobs) = (base_plan.jobs()?, new_plan.jobs()?);
    if let Some(launch) = baseline {
        base_jobs.iter_mut().for_each(|job| job.launch = launch.clone());
    }

    measure::catch_interrupts();
    let (_awake, mut display) = (KeepAwake::start(), progress::Display::new());
    let mut verdicts = Vec::new();
    for (base, new) in base_jobs.iter().zip(&new_jobs) {
        let mut show = |state: String| {
            display.show(
                verdicts.len(),
                new_jobs.len(),
                &format!("{}: {state}", new.record.label()),
            )
        };
        let (case, verdict) = judge([base, new], new_jobs.len(), options, &mut show);
        verdicts.push(verdict);
        results.results.push(case);
        destination.save(&results)?;
    }
    drop(display);
    let exit = options.output.conclude(&Comparison::of(verdicts), &options.criteria)?;
    Ok(if measure::interrupted() { Exit::Interrupted } else { exit })
}

fn baseline_matrix(options: &Options) -> Result<MatrixOptions> {
    let mut matrix = options.matrix.clone();
    if let Some(model) = &options.baseline_model {
        matrix.model = vec![model.clone()];
    }
    if options.baseline.is_some() {
        matrix.worker = None;
    }
    ensure!(
        options.baseline.is_some() || options.baseline_model.is_some(),
        "there is nothing to measure against; give --baseline PROGRAM or --baseline-model MODEL"
    );
    Ok(matrix)
}

fn baseline_launch(program: &Path, timeout: Duration) -> Result<Launch> {
    // A bare name would be looked for on PATH, even with the file right here.
    let program =
        if program.is_file() { std::path::absolute(program)? } else { program.to_owned() };
    let launch = Launch {
        program: program.clone().into(),
        arguments: vec!["worker".into()],
        computes_itself: false,
        timeout,
    };
    let greeted = Worker::greet(&Launch { timeout: timeout.min(GREETING_TIME), ..launch.clone() });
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

/// Adds pairs until every metric is decided or the time is spent. Also gives the new side's runs.
fn judge(
    jobs: [&Job; 2],
    cases_in_table: usize,
    options: &Options,
    show: &mut dyn FnMut(String),
) -> (Case, CaseVerdicts) {
    let mut cases = jobs.map(|job| job.record.clone());
    let mut tally =
        Tally::new(&options.criteria, cases_in_table, options.protocol.runs.unwrap_or(0));
    let start = Instant::now();
    for number in 0.. {
        let rules = Rules {
            warmup: options.protocol.warmup.unwrap_or(1),
            turn_tokens: options.turn_tokens,
            repeats_prefill: tally.is_open(Metric::Ttft),
            decodes: tally.is_open(Metric::Decode),
        };
        let pair =
            measure::pause(if number == 0 { Duration::ZERO } else { options.protocol.cooldown })
                .and_then(|()| duel::measure_pair(jobs, &mut cases, number, rules));
        let [base, new] = match pair {
            Ok(samples) => samples,
            Err(error) => {
                let [_, mut case] = cases;
                record::failure(&mut case, &error);
                let verdicts = CaseVerdicts::blocked(
                    &case,
                    Obstacle::Failed,
                    case.error.clone().unwrap_or_default(),
                );
                return (case, verdicts);
            }
        };
        tally.add(Metric::Ttft, base.ttft_ms, new.ttft_ms);
        tally.add(Metric::Decode, base.decode_tps, new.decode_tps);
        tally.add(Metric::PeakMemory, base.peak_memory_bytes, new.peak_memory_bytes);
        let states = tally.judgements().into_iter().map(|judgement| {
            format!("{} {:+.1}%", judgement.metric.title(), 100.0 * judgement.change)
        });
        show(format!("pair {}, {}", number + 1, states.collect::<Vec<_>>().join(", ")));
        if start.elapsed() >= options.max_time
            || !Metric::JUDGED.into_iter().any(|metric| tally.is_open(metric))
        {
            break;
        }
    }
    let [base, mut new] = cases;
    new.status = Status::Ok;
    let mut verdicts = tally.verdicts(&base, &new);
    if base.prompt.tokens != new.prompt.tokens {
        verdicts.notes.push(format!(
            "the prompt is {} tokens for the baseline, and {} now",
            base.prompt.tokens, new.prompt.tokens
        ));
    }
    verdicts.notes.extend(new.warnings.iter().cloned());
    (new, verdicts)
}
