//! Runs in which a model takes turns with the reference workload.
//!
//! The turns disturb the caches, so these runs are apart from those that give a case's figures.

use super::job::Job;
use crate::device;
use crate::device::ReferenceWorkload;
use crate::protocol::{Capability, DeviceName};
use crate::results::{Reference, RelativeSpeed};
use crate::stats::median;
use crate::worker::Patience;
use anyhow::{Context, Result, ensure};
use std::time::{Duration, Instant};

/// One process's luck with memory layout does not average out within it.
const WORKERS: usize = 3;
const TURN_TOKENS: usize = 4;
/// Only the start of a reply is decoded, so that every invocation does the same work.
const MOST_TURNS_IN_A_REPLY: usize = 8;
/// Each worker repeats its prefills, and then its replies, for this long.
const PHASE_TIME: Duration = Duration::from_millis(1200);
/// Lets the worker's threads stop spinning.
const PAUSE: Duration = Duration::from_millis(1);

/// An error says why this case cannot have such runs.
pub fn measure_against_reference(job: &Job, patience: &Patience) -> Result<Reference> {
    ensure!(
        job.setup.device == DeviceName::Cpu
            && !job.launch.is_remote()
            && job.record.visible.is_none(),
        "the reference workload suits only work of a fixed length on this machine's CPU"
    );
    let threads = job.setup.settings.threads.unwrap_or_else(device::usable_cores);
    let workload = ReferenceWorkload::new(job.record.model.bytes.unwrap_or(0), threads);
    let workers = (0..WORKERS).map(|_| measure_worker(job, &workload, patience));
    Ok(Reference { version: ReferenceWorkload::VERSION, workers: workers.collect::<Result<_>>()? })
}

fn measure_worker(
    job: &Job,
    workload: &ReferenceWorkload,
    patience: &Patience,
) -> Result<RelativeSpeed> {
    let (mut worker, _) = job.start_worker(patience)?;
    ensure!(
        worker.can(&Capability::Step),
        "this engine cannot pause between tokens for the reference workload"
    );
    let (task, prefill) = (&job.tasks[0], job.tasks[0].shortest());
    worker.run(&prefill)?;

    let (mut ttfts, start) = (Vec::new(), Instant::now());
    while ttfts.len() < 2 || start.elapsed() < PHASE_TIME {
        let ttft_ms = worker.run(&prefill)?.token_ms[0];
        patience.monitor.pause(PAUSE)?;
        ttfts.push(ttft_ms * workload.prefill_gops());
    }

    let tokens = TURN_TOKENS.min(task.request.count - 1);
    let turns =
        (task.request.count - 1).checked_div(tokens).unwrap_or(0).min(MOST_TURNS_IN_A_REPLY);
    let (mut rates, start) = (Vec::new(), Instant::now());
    while turns > 0 && start.elapsed() < PHASE_TIME {
        worker.run(&prefill)?;
        for _ in 0..turns {
            let turn_ms = worker.step(task, tokens)?.token_ms.last().copied().unwrap_or_default();
            patience.monitor.pause(PAUSE)?;
            rates.push(1e3 * tokens as f64 / turn_ms / workload.decode_gops());
        }
    }
    Ok(RelativeSpeed {
        ttft: median(&ttfts).context("no prefill was timed")?,
        decode: median(&rates),
    })
}
