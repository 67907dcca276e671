//! How far each case has come, and how long the rest should take.

use super::{Job, Schedule};
use crate::results::{Between, Case, Metric, Run, Status};
use crate::support::monitor::Monitor;
use crate::support::units::figure;
use std::time::{Duration, Instant};

/// About how many prompt tokens cost as much as one decoded token.
const PREFILL_ADVANTAGE: f64 = 10.0;

/// How much of one case has been measured, and how long that took.
#[derive(Clone, Copy, Default)]
pub struct CaseProgress {
    pub rounds_done: usize,
    /// How long one round of the case takes, going by its latest run.
    pub last_round_time: Option<Duration>,
    pub measured_since: Option<Instant>,
    /// The number of runs measured in this invocation. `measured_time` is the time that they took.
    pub measured_runs: u32,
    pub measured_time: Duration,
}

impl CaseProgress {
    /// The time since the case's first measured run began.
    pub fn spent(&self) -> Option<Duration> {
        self.measured_since.map(|start| start.elapsed())
    }
}

/// A study under way. The three slices have one entry for each job.
pub struct StudyProgress<'a> {
    pub schedule: &'a Schedule,
    pub jobs: &'a [Job],
    pub cases: &'a [Case],
    pub case_progress: &'a [CaseProgress],
}

impl StudyProgress<'_> {
    /// Reports the `run` that the job `latest` has just made, which may be a warm-up.
    pub fn report(&self, latest: usize, run: &Run, monitor: &Monitor) {
        let Self { schedule, jobs, cases, case_progress } = *self;
        let case = &cases[latest];
        let kind = case.workload.kind;
        let open = (0..jobs.len()).filter(|index| cases[*index].status == Status::Incomplete);
        let (total, (steps_left, time_left)) = if kind.runs_each_once() {
            let wanted = |index: usize| schedule.runs * jobs[index].tasks.len();
            let round_time = case_progress[latest].last_round_time.unwrap_or_default();
            let latest_run = round_time / jobs[latest].tasks.len() as u32;
            let left =
                open.map(|index| (index, wanted(index).saturating_sub(cases[index].runs.len())));
            let total = (0..jobs.len()).map(wanted).sum();
            (total, remaining_examples(case_progress, left, (latest, latest_run)))
        } else {
            let total = schedule.rounds() * jobs.len();
            (total, remaining_rounds(jobs, schedule, case_progress, open, latest))
        };
        let done = total - steps_left;
        let left = humantime::format_duration(Duration::from_secs(time_left.as_secs()));
        let figures = [
            Metric::Decode.of_run(kind, run).map(|rate| format!("{} tok/s", figure(rate))),
            Metric::Ttft.of_run(kind, run).map(|ms| format!("TTFT {} ms", figure(ms))),
        ];
        let figures = figures.into_iter().flatten().collect::<Vec<_>>().join(", ");
        let message = format!("{done}/{total}, {left} left: {figures} ({})", case.label());
        monitor.step(done, total, &message);
    }
}

/// The number of runs and the time still needed, in a study of examples. `left` yields the index of
/// each unfinished job with its number of remaining runs.
///
/// Examples differ too much in length to estimate from the latest run, so the mean run is used. The
/// latest run serves only during the warm-up, when there is no mean yet.
fn remaining_examples(
    case_progress: &[CaseProgress],
    left: impl Iterator<Item = (usize, usize)>,
    (latest, latest_run): (usize, Duration),
) -> (usize, Duration) {
    let mean = |index: usize| {
        case_progress[index].measured_time.checked_div(case_progress[index].measured_runs)
    };
    left.fold((0, Duration::ZERO), |(all_runs, all_time), (index, runs)| {
        let each = mean(index).or(mean(latest)).unwrap_or(latest_run);
        (all_runs + runs, all_time.saturating_add(each.saturating_mul(runs as u32)))
    })
}

/// The number of rounds and the time that the unfinished jobs in `open` still need, summed over
/// those jobs. The job `latest` has just run.
fn remaining_rounds(
    jobs: &[Job],
    schedule: &Schedule,
    case_progress: &[CaseProgress],
    open: impl Iterator<Item = usize>,
    latest: usize,
) -> (usize, Duration) {
    let cost = |index: usize| {
        let prompt = &jobs[index].record.prompt;
        prompt.output_tokens as f64 + prompt.tokens as f64 / PREFILL_ADVANTAGE
    };
    let cooling = &schedule.cooling;
    let pause =
        if cooling.between == Between::Run { cooling.fixed_pause() } else { Duration::ZERO };
    let latest_round_time = case_progress[latest].last_round_time.unwrap_or_default();
    let mut all_rounds = 0;
    let mut all_time = Duration::ZERO;
    for index in open {
        let progress = &case_progress[index];
        let rounds =
            schedule.rounds().saturating_sub(progress.rounds_done + usize::from(index == latest));
        // A case that has not run yet is assumed to cost as much per token as the latest case.
        let round_time = progress
            .last_round_time
            .unwrap_or(latest_round_time.mul_f64(cost(index) / cost(latest)));
        let sustained = schedule
            .duration
            .unwrap_or_default()
            .saturating_sub(progress.spent().unwrap_or_default());
        all_rounds += rounds;
        all_time = all_time
            .saturating_add((round_time + pause).saturating_mul(rounds as u32).max(sustained));
    }
    (all_rounds, all_time)
}
