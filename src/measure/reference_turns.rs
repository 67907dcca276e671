//! Runs in which a model takes turns with the reference workload.
//!
//! The turns disturb the caches, so these runs are apart from those that give a case's figures.

use super::job::Job;
use crate::device;
use crate::device::{ReferenceTurn, ReferenceWorkload};
use crate::protocol::{Capability, DeviceName};
use crate::results::{Reference, RelativeSpeed};
use crate::stats::median;
use crate::worker::Patience;
use crate::workload::Use;
use anyhow::{Context, Result, ensure};
use std::time::{Duration, Instant};

/// One process's luck with memory layout does not average out within it.
const WORKERS: usize = 6;
const TURN_TOKENS: usize = 2;
/// Only the start of a reply is decoded, so that every invocation does the same work.
const MOST_TURNS_IN_A_REPLY: usize = 16;
/// Each worker repeats its prefills, and then its decoding, until it has had this much undisturbed time.
const PHASE_TIME: Duration = Duration::from_millis(900);
/// Beside other load, a phase may take this many times as long.
const MOST_PATIENCE: u32 = 4;
/// Lets the worker's threads stop spinning.
const PAUSE: Duration = Duration::from_millis(1);

/// An error says why this case cannot have such runs.
pub fn measure_against_reference(job: &Job, patience: &Patience) -> Result<Reference> {
    job.record.workload.kind.check_suits(Use::ReferenceWorkload)?;
    ensure!(
        job.setup.device == DeviceName::Cpu && !job.launch.is_remote(),
        "the reference workload suits only this machine's CPU"
    );
    ensure!(job.setup.settings.cores.is_none(), "the reference workload cannot follow --cores");
    ensure!(
        !cfg!(windows),
        "Windows counts a thread's time too coarsely for the reference workload"
    );
    let workers = (0..WORKERS).map(|_| measure_worker(job, patience));
    Ok(Reference { version: ReferenceWorkload::VERSION, workers: workers.collect::<Result<_>>()? })
}

fn measure_worker(job: &Job, patience: &Patience) -> Result<RelativeSpeed> {
    let threads = job.setup.settings.threads.unwrap_or_else(device::usable_cores);
    let mut workload = ReferenceWorkload::new(job.record.model.bytes.unwrap_or(0), threads)?;
    let (mut worker, _) = job.start_worker(patience)?;
    ensure!(
        worker.can(&Capability::Step),
        "this engine cannot pause between tokens for the reference workload"
    );
    let (task, prefill) = (&job.tasks[0], job.tasks[0].shortest());
    worker.run(&prefill)?;
    let ttft = time_over_reference(
        patience,
        || workload.prefill_turn(),
        || Ok(worker.run(&prefill)?.token_ms[0]),
    )?;

    let tokens = TURN_TOKENS.min(task.request.count - 1);
    let turns_in_reply =
        (task.request.count - 1).checked_div(tokens).unwrap_or(0).min(MOST_TURNS_IN_A_REPLY);
    let mut turns_done = 0;
    let token_time = || {
        if turns_done == turns_in_reply {
            worker.run(&prefill)?;
            turns_done = 0;
        }
        turns_done += 1;
        Ok(worker.step(task, tokens)?.token_ms.last().copied().unwrap_or_default() / tokens as f64)
    };
    let token = (tokens > 0)
        .then(|| time_over_reference(patience, || workload.decode_turn(), token_time))
        .transpose()?;

    // Some pages are slower than others, and the last freed are the first reused. In this order the
    // next workload gets this worker's pages and the next worker this workload's, so their luck cancels.
    drop(workload);
    drop(worker);
    Ok(RelativeSpeed { ttft, decode: token.map(f64::recip) })
}

/// The median of the model's time over that of the workload's turns on either side of it.
///
/// Another program slows the two unequally, so the turns that it disturbed count only if all were.
fn time_over_reference(
    patience: &Patience,
    mut reference_turn: impl FnMut() -> ReferenceTurn,
    mut model_turn_ms: impl FnMut() -> Result<f64>,
) -> Result<f64> {
    let (mut quiet, mut disturbed, mut quiet_time) = (Vec::new(), Vec::new(), Duration::ZERO);
    let start = Instant::now();
    patience.monitor.pause(PAUSE)?;
    let mut before = reference_turn();
    while quiet.len() + disturbed.len() < 2
        || (quiet_time < PHASE_TIME && start.elapsed() < MOST_PATIENCE * PHASE_TIME)
    {
        let turn_start = Instant::now();
        let model_ms = model_turn_ms()?;
        patience.monitor.pause(PAUSE)?;
        let after = reference_turn();
        let ratio = model_ms / (1e3 * (before.seconds * after.seconds).sqrt());
        if before.was_disturbed || after.was_disturbed {
            disturbed.push(ratio);
        } else {
            quiet.push(ratio);
            quiet_time += turn_start.elapsed();
        }
        before = after;
    }
    median(&quiet)
        .or(median(&disturbed))
        .filter(|ratio| *ratio > 0.0)
        .context("the worker's turns took no time")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::monitor::Monitor;
    use std::cell::Cell;

    #[test]
    fn a_slow_machine_cancels_and_disturbed_turns_count_only_if_all_are() {
        let patience =
            Patience { timeout: Duration::MAX, monitor: Monitor::new(Default::default(), |_| {}) };
        let ratio = |is_disturbed: fn(usize) -> bool| {
            let turn = Cell::new(0);
            let machine_seconds = |turn: f64| 1.001f64.powf(turn);
            let reference = || ReferenceTurn {
                seconds: machine_seconds(turn.get() as f64),
                was_disturbed: is_disturbed(turn.get()),
            };
            let model = || {
                let number = turn.replace(turn.get() + 1);
                Ok(machine_seconds(number as f64 + 0.5)
                    * if is_disturbed(number) { 7e3 } else { 3e3 })
            };
            format!("{:.6}", time_over_reference(&patience, reference, model).unwrap())
        };
        assert_eq!([ratio(|turn| turn % 8 > 1), ratio(|_| true)], ["3.000000", "7.000000"]);
    }
}
