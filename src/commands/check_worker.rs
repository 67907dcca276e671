//! Checks that the worker of each case follows the protocol.

use super::shared::start;
use crate::measure::Job;
use crate::quality::conformance;
use crate::study::Study;
use crate::support::monitor::Monitor;
use anyhow::Result;

const DEFAULT_PROMPT: &str = "8:4";

pub struct CheckedWorker {
    /// The label of its case.
    pub label: String,
    /// Each rule with its outcome, or `None` where the worker does not offer what the rule needs.
    pub rules: Vec<(&'static str, Option<Result<()>>)>,
}

pub fn check_worker(study: &Study, monitor: &Monitor) -> Result<Vec<CheckedWorker>> {
    let mut host = start::open_host(study, monitor)?;
    let jobs = start::plan(study, &host, Some(DEFAULT_PROMPT))?.prepare(&mut host, monitor)?;
    let check = |job: &Job| CheckedWorker {
        label: job.record.label(),
        rules: conformance::check(job, &study.wait_policy(monitor)),
    };
    Ok(jobs.iter().map(check).collect())
}
