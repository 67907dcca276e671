//! Measures every case of a study.

use super::run_files::{self, CheckedFiles, RunFiles, RunOutcome};
use super::start::Start;
use super::stored_baseline::StoredBaseline;
use super::{on_ios, start};
use crate::device::KeepAwake;
use crate::measure::{Cooldown, Cooling, Job, Schedule, resume};
use crate::phone::Via;
use crate::results::{Between, Checkpoints, Order, ResultFile, Status};
use crate::study::{Plan, PlannedCase, Repetition, Study};
use crate::support::monitor::{Event, Monitor};
use crate::worker::{Host, Patience};
use crate::{measure, results};
use anyhow::{Context, Result};
use std::path::Path;
use std::time::{Duration, Instant};

/// The baseline's own doubt remains, so measuring more often than this narrows an interval no further.
const MOST_EXTRA_PASSES: usize = 4;

fn plan(study: &Study, host: &Host) -> Result<Plan> {
    start::plan(study, host, Some(study.default_prompts()))
}

/// A study as it will run, once its baseline has had its say.
struct Planned<'a> {
    study: Study,
    plan: Plan,
    baseline: Option<StoredBaseline<'a>>,
}

fn plan_with_baseline<'a>(
    study: &Study,
    files: &'a RunFiles,
    host: &Host,
    monitor: &Monitor,
) -> Result<Planned<'a>> {
    let Some(options) = &files.baseline else {
        return Ok(Planned { study: study.clone(), plan: plan(study, host)?, baseline: None });
    };
    let baseline = StoredBaseline::read(options, &host.device, monitor)?;
    let completed = baseline.complete(study);
    let mut planned = plan(&completed, host);
    if completed.models != study.models {
        planned = planned.with_context(|| {
            format!("cannot repeat the baseline's cases; give its options ({})", baseline.command())
        });
    }
    Ok(Planned { study: completed, plan: planned?, baseline: Some(baseline) })
}

/// The cases that [`run`] would measure.
pub fn forecast(study: &Study, files: &RunFiles, monitor: &Monitor) -> Result<Vec<PlannedCase>> {
    if let Some(Via::Ios(phone)) = study.programs.via() {
        return on_ios::connect_and_plan(phone, study, files, monitor)?.1.forecast();
    }
    plan_with_baseline(study, files, &start::open_host(study, monitor)?, monitor)?.plan.forecast()
}

/// A case that fails is recorded, and the rest go on. Cancelling leaves cases incomplete, and is no error.
pub fn run(study: &Study, files: &RunFiles, monitor: &Monitor) -> Result<RunOutcome> {
    if let Some(Via::Ios(phone)) = study.programs.via() {
        return on_ios::run(phone, study, files, monitor);
    }
    let mut host = start::open_host(study, monitor)?;
    let Planned { study, plan, baseline } = &plan_with_baseline(study, files, &host, monitor)?;
    let mut inputs = plan.input_paths();
    inputs.extend(baseline.iter().flat_map(StoredBaseline::paths));
    let CheckedFiles { earlier, destination, report_path } = run_files::check(files, &inputs)?;

    let start = start::begin(study, plan, &mut host, monitor)?;
    let jobs = plan.prepare(&mut host, monitor)?;
    let (mut schedule, warnings) =
        schedule(&jobs, &study.repetition, &start, plan.uses_accelerator());
    let mut results = ResultFile {
        protocol: schedule.protocol(),
        results: jobs.iter().map(|job| job.record.clone()).collect(),
        ..start.results
    };
    results.warnings.extend(warnings);
    if let Some((path, earlier)) = earlier {
        resume::adopt(earlier, &jobs, &mut results)
            .with_context(|| format!("cannot resume {}", path.display()))?;
    }

    monitor.report(Event::Cancellable);
    let _awake = KeepAwake::start();
    let (mut checkpoints, mut has_warned) = (Checkpoints::new(destination), false);
    // The runs are still in memory, so a full disk is no reason to stop.
    let mut save = |results: &mut ResultFile, index: usize| {
        if let Err(error) = checkpoints.save_case(results, index)
            && !std::mem::replace(&mut has_warned, true)
        {
            monitor.warn(format!("{error:#}; make room, and it is saved after the next run"));
        }
    };
    let patience = &study.patience(monitor);
    measure::measure(&jobs, &schedule, &mut host, &mut results, patience, &mut save);
    if study.repetition.reference {
        let lacking = (0..jobs.len()).filter(|index| results.results[*index].reference.is_none());
        add_reference_runs(&jobs, &lacking.collect::<Vec<_>>(), &mut results, patience, &mut save);
    }
    if let Some(baseline) = baseline {
        let start = Instant::now();
        for _ in 0..MOST_EXTRA_PASSES {
            let open = baseline.judge(&results).cases_worth_more_runs();
            if open.is_empty()
                || monitor.is_cancelled()
                || start.elapsed() >= baseline.options.max_time
            {
                break;
            }
            monitor.note("The verdict is still open, so measuring goes on");
            if open.iter().all(|index| results.results[*index].reference.is_some()) {
                add_reference_runs(&jobs, &open, &mut results, patience, &mut save);
            } else {
                // All go on, so that the cases still take turns.
                schedule.runs += results.protocol.runs;
                let finished = results.results.iter_mut().filter(|case| case.status == Status::Ok);
                finished.for_each(|case| case.status = Status::Incomplete);
                measure::measure(&jobs, &schedule, &mut host, &mut results, patience, &mut save);
            }
        }
    }

    // An interrupt before the first run has nothing to put in place of an earlier file.
    if results.results.iter().all(|case| case.status == Status::Incomplete && case.runs.is_empty())
    {
        return Ok(RunOutcome { results, saved: Ok(None), report_path: None, comparison: None });
    }
    let saved =
        checkpoints.save_whole(&mut results).map(|()| checkpoints.path().map(Path::to_owned));
    let comparison = baseline.as_ref().map(|baseline| baseline.judge(&results));
    Ok(RunOutcome { results, saved, report_path, comparison })
}

/// Gives each of the cases in `wanted` some more workers that take turns with the reference workload.
fn add_reference_runs(
    jobs: &[Job],
    wanted: &[usize],
    results: &mut ResultFile,
    patience: &Patience,
    save: &mut dyn FnMut(&mut ResultFile, usize),
) {
    for (done, &index) in wanted.iter().enumerate() {
        let (job, case) = (&jobs[index], &mut results.results[index]);
        if case.status != Status::Ok {
            continue;
        }
        patience.monitor.step(
            done,
            wanted.len(),
            &format!("taking turns with the reference workload ({})", case.label()),
        );
        match measure::measure_against_reference(job, patience) {
            Ok(mut reference) => {
                reference.workers.splice(
                    ..0,
                    case.reference.take().into_iter().flat_map(|earlier| earlier.workers),
                );
                case.reference = Some(reference);
            }
            Err(_) if patience.monitor.is_cancelled() => break,
            Err(cause) => case.warn(format!(
                "{}, so `compare` will judge it by its own runs alone; `bench gate` is surer",
                results::redact(&format!("{cause:#}"))
            )),
        }
        save(results, index);
    }
    patience.monitor.report(Event::Finished);
}

/// Chooses the order and the pauses, and warns where they cannot be what was asked for.
fn schedule(
    jobs: &[Job],
    repetition: &Repetition,
    start: &Start,
    reads_gpu: bool,
) -> (Schedule, Vec<String>) {
    let mut warnings = Vec::new();
    let kind = jobs.first().map(|job| job.record.workload.kind).unwrap_or_default();
    let mut order = if kind.duration().is_some() { Order::Sequential } else { repetition.order };
    let groups = measure::turn_groups(jobs, order, start.free_memory_bytes.unwrap_or(0) / 2);
    if order == Order::Interleaved && groups.len() > 1 {
        let mut fallback = "only those with the same prompt took turns";
        if groups.iter().any(|group| group.len() == 1) {
            (order, fallback) = (Order::Sequential, "they ran one after another");
        }
        warnings
            .push(format!("the cases do not fit in half the free memory together, so {fallback}"));
    }

    let at_launch = start.conditions.clone();
    let has_sensor = at_launch.hottest_c().is_some() || at_launch.thermal_state.is_some();
    let (cooldown, between) = match repetition.cooldown {
        Some(cooldown) => (cooldown, repetition.cooldown_between.unwrap_or_default()),
        None if has_sensor && kind.duration().is_some() => (Cooldown::Auto, Between::Run),
        None if has_sensor && order == Order::Sequential => (Cooldown::Auto, Between::Model),
        None => (Cooldown::Fixed(Duration::ZERO), Between::Run),
    };
    if cooldown == Cooldown::Auto && !has_sensor {
        warnings.push("this device has no temperature sensor, so --cooldown auto did not wait; give it a time, such as 15s".to_owned());
    }
    let schedule = Schedule {
        warmup: repetition.warmup(),
        runs: repetition.runs(kind),
        duration: kind.duration(),
        order,
        cooling: Cooling {
            cooldown,
            between,
            limit: repetition.cooldown_limit(),
            at_launch,
            reads_gpu,
        },
        memory_limit_bytes: repetition.memory_limit_bytes(start.free_memory_bytes),
        groups,
    };
    (schedule, warnings)
}
