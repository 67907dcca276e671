//! Times each operation of each case, in a run of its own.

use super::shared::start;
use crate::measure::{Job, record};
use crate::results::{Case, Destination, ResultFile, Status};
use crate::study::Study;
use crate::support::monitor::{Event, Monitor};
use crate::worker::WaitPolicy;
use anyhow::Result;
use std::path::Path;

const DEFAULT_PROMPT: &str = "279:32";

/// Profiles each case. Gives the results, and whether saving them to `out` worked.
pub fn profile(
    study: &Study,
    out: Option<&Path>,
    monitor: &Monitor,
) -> Result<(ResultFile, Result<()>)> {
    let mut host = start::open_host(study, monitor)?;
    let plan = start::plan(study, &host, Some(DEFAULT_PROMPT))?;
    let mut destination = Destination::if_given(out, &plan.input_paths())?;
    let mut results = start::begin(study, &plan, &mut host, monitor)?.results;
    for job in plan.prepare(&mut host, monitor)? {
        let mut case = Case { status: Status::Ok, ..job.record.clone() };
        if let Err(error) = profile_case(&job, &mut case, &study.wait_policy(monitor)) {
            monitor.report(Event::Failure(&format!("{} failed: {error:#}", case.label())));
            record::failure(&mut case, &error);
        }
        results.results.push(case);
    }
    let saved = destination.save(&results);
    Ok((results, saved))
}

fn profile_case(job: &Job, case: &mut Case, wait_policy: &WaitPolicy) -> Result<()> {
    let (mut worker, loaded) = job.start_worker(wait_policy)?;
    record::load(case, &loaded)?;
    // The first pass pays for whatever an engine does only once.
    worker.profile(&job.tasks[0])?;
    case.profile = Some(worker.profile(&job.tasks[0])?);
    Ok(())
}
