//! Measures a model's speed relative to the reference workload, by alternating short slices of
//! each.
//!
//! Alternating disturbs the CPU's caches, so these runs are separate from the runs that give a
//! case's figures.

use super::job::Job;
use crate::device;
use crate::device::{ReferenceSlice, ReferenceWorkload};
use crate::protocol::{Capability, DeviceName};
use crate::results::{Reference, RelativeSpeed};
use crate::stats::median;
use crate::worker::WaitPolicy;
use crate::workload::Use;
use anyhow::{Context, Result, ensure};
use std::time::{Duration, Instant};

/// The version of this measurement. It rises with the workload's own version, and with each change
/// to how the slices alternate.
const VERSION: u32 = ReferenceWorkload::VERSION + 1;
/// The number of new workers to measure in. A process's memory layout makes it faster or slower by
/// chance, and more runs in the same process do not average that out.
const WORKERS: usize = 6;
const FEWEST_TOKENS_IN_A_SLICE: usize = 2;
/// A reply is cut into at most this many slices, so a longer reply has longer slices.
const MOST_SLICES_IN_A_REPLY: usize = 64;
/// Speed may change along a reply, so its slices are grouped into at most this many parts, and each
/// part has its own median.
const MOST_PARTS_OF_A_REPLY: usize = 8;
const FEWEST_SLICES_IN_A_PART: usize = 4;
/// Each worker repeats its prefills, and then its whole reply, until it has had this much undisturbed time.
const PHASE_TIME: Duration = Duration::from_millis(900);
/// While other programs disturb a phase, it may last up to this many times `PHASE_TIME`.
const MOST_PHASE_STRETCH: u32 = 4;
/// A pause that lets the worker's threads stop spinning.
const PAUSE: Duration = Duration::from_millis(1);

/// Measures the job's speed relative to the reference workload. An error says why this case cannot
/// be measured so.
pub fn measure_against_reference(job: &Job, wait_policy: &WaitPolicy) -> Result<Reference> {
    job.record.workload.kind.check_suits(Use::ReferenceWorkload)?;
    ensure!(
        job.load_request.device == DeviceName::Cpu && !job.launch.is_remote(),
        "the reference workload works only for a case on this machine's CPU"
    );
    ensure!(
        job.load_request.settings.cores.is_none(),
        "the reference workload does not work with --cores"
    );
    ensure!(
        !cfg!(windows),
        "Windows counts a thread's time too coarsely for the reference workload"
    );
    let workers = (0..WORKERS).map(|_| measure_worker(job, wait_policy));
    Ok(Reference { version: VERSION, workers: workers.collect::<Result<_>>()? })
}

fn measure_worker(job: &Job, wait_policy: &WaitPolicy) -> Result<RelativeSpeed> {
    let threads = job.load_request.settings.threads.unwrap_or_else(device::usable_cores);
    let mut workload = ReferenceWorkload::new(job.record.model.bytes.unwrap_or(0), threads)?;
    let (mut worker, _) = job.start_worker(wait_policy)?;
    ensure!(
        worker.can(&Capability::Step),
        "this engine cannot pause between tokens for the reference workload"
    );
    let task = &job.tasks[0];
    let prefill = job.tasks[0].shortest();
    worker.run(&prefill)?;
    let ttft = time_over_reference(
        wait_policy,
        1,
        || workload.prefill_slice(),
        |_| Ok(worker.run(&prefill)?.token_ms[0]),
    )?;

    let decoded = task.request.count - 1;
    let slices = (decoded / FEWEST_TOKENS_IN_A_SLICE).clamp(1, MOST_SLICES_IN_A_REPLY);
    let token_ms = |slice: usize| {
        if slice == 0 {
            worker.run(&prefill)?;
        }
        let tokens = decoded * (slice + 1) / slices - decoded * slice / slices;
        Ok(worker.step(task, tokens)?.token_ms.last().copied().unwrap_or_default() / tokens as f64)
    };
    let token = (decoded > 0)
        .then(|| time_over_reference(wait_policy, slices, || workload.decode_slice(), token_ms))
        .transpose()?;

    // Some memory pages are slower than others, and the pages freed last are reused first. With
    // this order of drops, the next workload gets this worker's pages and the next worker gets this
    // workload's, so the effect cancels.
    drop(workload);
    drop(worker);
    Ok(RelativeSpeed { ttft, decode: token.map(f64::recip) })
}

/// For each slice in one part of a reply, the model's time divided by the reference workload's.
#[derive(Clone, Default)]
struct Ratios {
    quiet: Vec<f64>,
    disturbed: Vec<f64>,
}

/// The model's time divided by the time of the reference slices just before and after it, averaged
/// over whole replies of `slices` slices.
///
/// Another program slows the model and the reference unequally. So disturbed slices count only in a
/// part of the reply that has no undisturbed slice.
fn time_over_reference(
    wait_policy: &WaitPolicy,
    slices: usize,
    mut reference_slice: impl FnMut() -> ReferenceSlice,
    mut model_slice_ms: impl FnMut(usize) -> Result<f64>,
) -> Result<f64> {
    let part_count = (slices / FEWEST_SLICES_IN_A_PART).clamp(1, MOST_PARTS_OF_A_REPLY);
    let mut parts = vec![Ratios::default(); part_count];
    let start = Instant::now();
    let mut quiet_time = Duration::ZERO;
    wait_policy.monitor.pause(PAUSE)?;
    let mut before = reference_slice();
    for done in 0.. {
        let has_enough =
            quiet_time >= PHASE_TIME || start.elapsed() >= MOST_PHASE_STRETCH * PHASE_TIME;
        let slice = done % slices;
        let slice_start = Instant::now();
        if has_enough && slice == 0 && done >= 2 {
            break;
        }
        let model_ms = model_slice_ms(slice)?;
        wait_policy.monitor.pause(PAUSE)?;
        let after = reference_slice();
        let ratio = model_ms / (1e3 * (before.seconds * after.seconds).sqrt());
        let part = &mut parts[slice * part_count / slices];
        if before.was_disturbed || after.was_disturbed {
            part.disturbed.push(ratio);
        } else {
            part.quiet.push(ratio);
            quiet_time += slice_start.elapsed();
        }
        before = after;
    }
    let medians = parts.iter().map(|part| median(&part.quiet).or(median(&part.disturbed)));
    let mean = medians.sum::<Option<f64>>().map(|sum| sum / part_count as f64);
    mean.filter(|ratio| *ratio > 0.0).context("the worker's turns took no time")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::monitor::Monitor;
    use std::cell::Cell;

    /// On a machine that slows steadily. `model` gives the time of a slice by its place in the reply.
    fn ratio(slices: usize, model: fn(usize) -> f64, is_disturbed: fn(usize) -> bool) -> String {
        let wait_policy = WaitPolicy {
            timeout: Duration::MAX,
            monitor: Monitor::new(Default::default(), |_| {}),
        };
        let done = Cell::new(0);
        let machine_seconds = |slice: f64| 1.001f64.powf(slice);
        let reference = || ReferenceSlice {
            seconds: machine_seconds(done.get() as f64),
            was_disturbed: is_disturbed(done.get()),
        };
        let model = |place| {
            let number = done.replace(done.get() + 1);
            let other_load = if is_disturbed(number) { 4.0 } else { 0.0 };
            Ok(1e3 * machine_seconds(number as f64 + 0.5) * (model(place) + other_load))
        };
        format!("{:.6}", time_over_reference(&wait_policy, slices, reference, model).unwrap())
    }

    #[test]
    fn a_slow_machine_cancels_and_disturbed_slices_count_only_if_all_are() {
        assert_eq!(ratio(1, |_| 3.0, |slice| slice % 8 > 1), "3.000000");
        assert_eq!(ratio(1, |_| 3.0, |_| true), "7.000000");
    }

    #[test]
    fn a_slowdown_in_the_last_quarter_of_a_reply_counts_in_full() {
        assert_eq!(ratio(64, |place| if place < 48 { 1.0 } else { 5.0 }, |_| false), "2.000000");
    }
}
