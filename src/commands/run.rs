//! Measures every case of a study.

use super::run_files::{self, CheckedFiles, RunFiles, RunOutcome};
use super::stored_baseline::StoredBaseline;
use super::{on_ios, start};
use crate::device::KeepAwake;
use crate::measure::{Job, Schedule, resume};
use crate::phone::Via;
use crate::results::{Checkpoints, ResultFile, Status};
use crate::study::{Plan, PlannedCase, Study};
use crate::support::monitor::{Event, Monitor};
use crate::worker::{Host, Patience};
use crate::{measure, results};
use anyhow::{Context, Result};
use std::path::Path;
use std::time::Instant;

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
        Schedule::choose(&jobs, &study.repetition, &start.snapshot, plan.uses_accelerator());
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
