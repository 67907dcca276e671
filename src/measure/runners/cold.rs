//! A cold start: from starting a new process to its first token, with the model out of the page cache.

use super::fixed::FixedRunner;
use super::runner::{RunContext, Runner};
use crate::measure::agreement::EarlyCheck;
use crate::measure::{Job, record};
use crate::protocol::{Generated, LoadParts};
use crate::results::{Case, ColdStart, Run};
use crate::worker::{FittedTexts, Host, Task, WaitPolicy, Worker};
use anyhow::{Result, ensure};
use std::time::{Duration, Instant};

/// The share of the model that may stay cached in a cold start. The system may read a few pages
/// again at once, and so few do not speed up a load.
const MOST_CACHED_SHARE: f64 = 0.01;
/// Eviction is tried this many times, since a process that has just ended may hold its pages a
/// moment longer.
const EVICTION_TRIES: usize = 5;
const EVICTION_PAUSE: Duration = Duration::from_millis(50);
const WARM_FILE: &str = "the model could not be shown to leave the page cache, so these starts count as warm and may leave out reading its file; keep it on a disk, in a file of your own that no other program has open";

pub struct ColdRunner;

impl Runner for ColdRunner {
    fn figures(&self, job: &Job, task: &Task, generated: &Generated) -> Run {
        Run { prefill_tps: None, ..FixedRunner.figures(job, task, generated) }
    }

    /// A cold start keeps no worker, so the warm-up is one discarded start. It brings the program's
    /// own file into the page cache.
    fn prepare(&self, context: &mut RunContext, task: &Task) -> Result<()> {
        if context.warmup > 0 && context.case.backend.reported.is_none() {
            self.run(context, task)?;
        }
        Ok(())
    }

    fn run(&self, context: &mut RunContext, task: &Task) -> Result<(Run, Generated)> {
        start(context.job, task, context.case, context.host, context.wait_policy)
    }
}

fn is_warm(cached_share: Option<f64>) -> bool {
    cached_share.is_none_or(|share| share > MOST_CACHED_SHARE)
}

/// Drops the model from the page cache, and returns the share of it that is still cached.
fn evict(job: &Job, host: &mut Host, wait_policy: &WaitPolicy) -> Result<Option<f64>> {
    for _ in 1..EVICTION_TRIES {
        match host.evict(&job.load_request.model)?.cached_share {
            share @ Some(_) if is_warm(share) => wait_policy.monitor.pause(EVICTION_PAUSE)?,
            share => return Ok(share),
        }
    }
    Ok(host.evict(&job.load_request.model)?.cached_share)
}

/// Cuts a text prompt to its length in a separate worker, since the requests for that would warm
/// the process that is to be timed.
fn fit_texts(job: &Job, task: &Task, wait_policy: &WaitPolicy) -> Result<FittedTexts> {
    if !task.request.ids.is_empty() {
        return Ok(FittedTexts::default());
    }
    let (mut worker, _) = job.start_worker(wait_policy)?;
    worker.run(&task.shortest())?;
    Ok(worker.into_fitted_texts())
}

/// Measures one cold start. What the worker reports of itself is written into `case`; the run is
/// only returned.
fn start(
    job: &Job,
    task: &Task,
    case: &mut Case,
    host: &mut Host,
    wait_policy: &WaitPolicy,
) -> Result<(Run, Generated)> {
    let check = match case.verified {
        None => EarlyCheck::prepare(job, wait_policy),
        Some(_) => EarlyCheck::default(),
    };
    let fitted = fit_texts(job, task, wait_policy)?;
    job.check_files_unchanged()?;
    if case.backend.reported.is_none() {
        // The timed `hello` below leaves out the build's details, so another worker is asked for
        // them.
        case.backend.debug_build = Worker::connect(&job.launch, wait_policy)?.is_debug_build();
    }
    let cached_share = evict(job, host, wait_policy)?;

    let clock = Instant::now();
    let mut worker = Worker::connect_without_build_details(&job.launch, wait_policy)?;
    let launched_ms = 1e3 * clock.elapsed().as_secs_f64();
    let loaded = worker.load(&job.load_request)?;
    // Only the waits for the worker are counted, which leaves out the harness's checks of each
    // answer.
    let load_wait_ms = 1e3 * worker.last_wait().as_secs_f64();
    let mut generated = worker.run_first(task, fitted)?;
    let run_wait_ms = 1e3 * worker.last_wait().as_secs_f64();

    record::load(case, &loaded)?;
    record::peaks(case, worker.read_memory()?.memory);
    let warm_ttft_ms = worker.run(&task.shortest())?.token_ms[0];
    if check.apply(&mut worker)? {
        case.verified = Some(true);
    }
    record_file_state(case, is_warm(cached_share))?;
    generated.caveats.extend(launch_caveats(job, &worker));

    let LoadParts { import_ms, compile_ms, probe_ms } = loaded.description.load_parts;
    let parts_ms = [import_ms, compile_ms, probe_ms].map(Option::unwrap_or_default);
    let load_ms = load_wait_ms - parts_ms.iter().sum::<f64>();
    ensure!(
        load_ms > 0.0 && parts_ms.iter().all(|ms| *ms >= 0.0),
        "the worker's `load_parts` do not fit in the {load_wait_ms:.3} ms that its load took by the harness's clock"
    );
    let decode_ms = generated.token_ms[generated.token_ms.len() - 1] - generated.token_ms[0];
    let cold = ColdStart {
        launch_ms: launched_ms + import_ms.unwrap_or_default(),
        load_ms,
        compile_ms,
        // What the worker does before its clock starts is a part of this wait too.
        first_prefill_ms: (run_wait_ms - decode_ms - generated.probe_ms.unwrap_or_default())
            .max(generated.token_ms[0]),
        warm_ttft_ms,
        cached_share,
    };
    let run = Run {
        ttft_ms: Some(
            cold.launch_ms + load_ms + compile_ms.unwrap_or_default() + cold.first_prefill_ms,
        ),
        harness_ms: Some(run_wait_ms),
        cold: Some(cold),
        ..ColdRunner.figures(job, task, &generated)
    };
    Ok((run, generated))
}

fn record_file_state(case: &mut Case, is_warm: bool) -> Result<()> {
    let cold = case.cold.get_or_insert_default();
    ensure!(
        case.runs.is_empty() || cold.file_was_warm == Some(is_warm),
        "the model left the page cache for only some of the starts, which cannot be pooled; close other programs that use its file"
    );
    cold.file_was_warm = Some(is_warm);
    case.warnings.retain(|warning| warning != WARM_FILE);
    case.warnings.extend(is_warm.then(|| WARM_FILE.to_owned()));
    Ok(())
}

fn launch_caveats(job: &Job, worker: &Worker) -> impl Iterator<Item = String> {
    let has_hashed = worker.hello.tool.as_ref().is_some_and(|tool| tool.binary_sha256.is_some());
    let all = [
        (job.launch.is_remote(), "its launch includes connecting to the device"),
        (has_hashed, "its launch includes hashing its own program"),
    ];
    all.into_iter().filter(|(applies, _)| *applies).map(|(_, caveat)| caveat.to_owned())
}
