//! Measures every case of a study.

mod files;
mod on_ios;

use super::shared::start;
use super::shared::stored_baseline::StoredBaseline;
use crate::device::KeepAwake;
use crate::judge::{Criteria, stored};
use crate::measure::{self, FurtherPasses, Schedule, resume};
use crate::phone::Via;
use crate::results::{Acceptance, Checkpoints, ResultFile};
use crate::study::{Plan, PlannedCase, Study};
use crate::support::monitor::{Event, Monitor};
use crate::worker::Host;
use anyhow::{Context, Result};
pub use files::{BaselineOptions, Resume, RunFiles, RunOutcome, Save};
use std::path::{Path, PathBuf};

/// A study as it will run, with what it leaves open taken from its baseline.
struct Planned {
    study: Study,
    plan: Plan,
    baseline: StoredBaseline,
    /// The file to resume, with its path.
    earlier: Option<(PathBuf, ResultFile)>,
}

fn plan(
    study: &Study,
    files: &RunFiles,
    earlier: Option<(PathBuf, ResultFile)>,
    host: &Host,
    monitor: &Monitor,
) -> Result<Planned> {
    let paths = files.baseline.as_ref().map_or(&[][..], |options| &options.paths);
    let resumed = Vec::from_iter(earlier.as_ref().map(|(path, _)| path.as_path()));
    let baseline = StoredBaseline::read(paths, &resumed, |warning| monitor.warn(warning))?;
    let plan = |study: &Study| start::plan(study, host, Some(study.default_prompts()));
    let (study, plan) = baseline.complete(study, &host.device, &files.criteria.across, plan)?;
    Ok(Planned { study, plan, baseline, earlier })
}

/// The cases that [`run`] would measure.
pub fn forecast(study: &Study, files: &RunFiles, monitor: &Monitor) -> Result<Vec<PlannedCase>> {
    let plan = match study.programs.via() {
        Some(Via::Ios(phone)) => on_ios::connect_and_plan(phone, study, files, monitor)?.1,
        _ => plan(study, files, None, &start::open_host(study, monitor)?, monitor)?.plan,
    };
    start::dry_run(&plan, monitor)
}

/// A case that fails is recorded, and the rest go on. Cancelling leaves cases incomplete, and is no error.
pub fn run(study: &Study, files: &RunFiles, monitor: &Monitor) -> Result<RunOutcome> {
    if let Some(Via::Ios(phone)) = study.programs.via() {
        return on_ios::run(phone, study, files, monitor);
    }
    let mut host = start::open_host(study, monitor)?;
    let Planned { study, plan, baseline, earlier } =
        plan(study, files, files::read_earlier(files)?, &host, monitor)?;
    let mut inputs = plan.input_paths();
    inputs.extend(baseline.paths.iter().map(PathBuf::as_path));
    let resumed = earlier.as_ref().map(|(path, _)| path.as_path());
    let destination = files::check(files, resumed, &inputs)?;
    if let Some(warning) = files::acceptance_warning(files, &destination) {
        monitor.warn(warning);
    }

    let start = start::begin(&study, &plan, &mut host, monitor)?;
    let mut jobs = plan.prepare(&mut host, monitor)?;
    if files.baseline.is_some() {
        baseline.pass_on_variants(&mut jobs, &host.device, &files.criteria.across);
    }
    let (schedule, warnings) =
        Schedule::choose(&jobs, &study.repetition, &start.snapshot, plan.uses_accelerator());
    let mut results = ResultFile {
        protocol: schedule.protocol(),
        results: jobs.iter().map(|job| job.record.clone()).collect(),
        ..start.results
    };
    results.warnings.extend(warnings);
    if files.baseline.is_some() {
        baseline.results.check_plan(&results, &files.criteria)?;
    }
    files.criteria.limits.check_apply(&results.results)?;
    if let Some((path, earlier)) = earlier {
        resume::adopt(earlier, &mut jobs, &mut results)
            .with_context(|| format!("cannot resume {}", path.display()))?;
    }
    // Cases count as rejected until there is a verdict, so that a study that is stopped early never
    // becomes a baseline.
    let acceptance = match (files.accepts, &files.baseline) {
        (true, _) => Some(Acceptance::Accepted),
        (false, baseline) => baseline.as_ref().map(|_| Acceptance::Rejected),
    };
    results.results.iter_mut().for_each(|case| case.acceptance = acceptance.or(case.acceptance));

    monitor.report(Event::Cancellable);
    let _awake = KeepAwake::start();
    let mut checkpoints = Checkpoints::new(destination);
    let mut has_warned = false;
    // The runs are still in memory, so a full disk is no reason to stop.
    let mut save = |results: &mut ResultFile, index: Option<usize>| {
        let saved = match index {
            Some(index) => checkpoints.save_case(results, index),
            None => checkpoints.save_whole(results),
        };
        if let Err(error) = saved
            && !std::mem::replace(&mut has_warned, true)
        {
            monitor.warn(format!("{error:#}; make room, and it is saved after the next run"));
        }
    };
    let wait_policy = &study.wait_policy(monitor);
    let save_case = &mut |results: &mut ResultFile, index| save(results, Some(index));
    measure::measure(&jobs, &schedule, &mut host, &mut results, wait_policy, save_case);
    // An interrupt before the first run has nothing to put in place of an earlier file.
    if !results.has_any_outcome() {
        return Ok(RunOutcome { results, saved: Ok(None), comparison: None });
    }

    let lacking: Vec<_> =
        (0..jobs.len()).filter(|index| results.results[*index].reference.is_none()).collect();
    let mut passes = FurtherPasses {
        jobs: &jobs,
        schedule: &schedule,
        host: &mut host,
        results: &mut results,
        wait_policy,
        save: &mut save,
    };
    if study.repetition.uses_reference_workload {
        passes.add_reference_runs(&lacking);
    }
    let comparison = files.baseline.as_ref().map(|options| {
        let looks_again = FurtherPasses::are_possible(&jobs, options.max_time);
        let criteria = Criteria { looks_again, ..files.criteria.clone() };
        let judge = |results: &ResultFile| {
            stored::compare(&baseline.results, std::slice::from_ref(results), &criteria)
        };
        if looks_again {
            passes.while_open(options.max_time, |results| judge(results).cases_worth_more_runs());
        }
        let comparison = judge(passes.results);
        comparison.mark(&mut passes.results.results, &criteria, files.accepts);
        comparison
    });
    let saved =
        checkpoints.save_whole(&mut results).map(|()| checkpoints.path().map(Path::to_owned));
    Ok(RunOutcome { results, saved, comparison })
}
