//! How far each case has come, and how long the rest should take.

use super::{Job, Schedule};
use crate::results::Between;
use std::time::{Duration, Instant};

/// About how many prompt tokens cost as much as one decoded token.
const PREFILL_ADVANTAGE: f64 = 10.0;

/// How much of one case has been measured, and how long that took.
#[derive(Clone, Copy, Default)]
pub struct CaseProgress {
    pub rounds_done: usize,
    pub last_turn: Option<Duration>,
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

/// The number of runs and the time still needed, in a study of examples. `left` yields the index of
/// each unfinished job with its number of remaining runs.
///
/// Examples differ too much in length to estimate from the latest run, so the mean run is used. The
/// latest run serves only during the warm-up, when there is no mean yet.
pub fn remaining_examples(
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
pub fn remaining(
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
    let latest_turn = case_progress[latest].last_turn.unwrap_or_default();
    let mut all_turns = 0;
    let mut all_time = Duration::ZERO;
    for index in open {
        let progress = &case_progress[index];
        let turns =
            schedule.rounds().saturating_sub(progress.rounds_done + usize::from(index == latest));
        // A case that has not run yet is assumed to cost as much per token as the latest case.
        let turn = progress.last_turn.unwrap_or(latest_turn.mul_f64(cost(index) / cost(latest)));
        let sustained = schedule
            .duration
            .unwrap_or_default()
            .saturating_sub(progress.spent().unwrap_or_default());
        all_turns += turns;
        all_time =
            all_time.saturating_add((turn + pause).saturating_mul(turns as u32).max(sustained));
    }
    (all_turns, all_time)
}
