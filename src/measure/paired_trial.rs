//! One pair of a gate: two new workers that take turns on the same work.

use super::agreement::EarlyCheck;
use super::{Job, record, runners};
use crate::protocol::{Capability, Generated};
use crate::results::Case;
use crate::stats::median;
use crate::worker::{Task, WaitPolicy, Worker};
use anyhow::{Context, Result};
use std::time::{Duration, Instant};

/// The names of a gate's two sides in messages.
pub const SIDES: [&str; 2] = ["the baseline", "the new side"];
/// A pause that lets the threads of the worker that has just answered stop spinning.
const PAUSE: Duration = Duration::from_millis(1);
const WARM_UP_TOKENS: usize = 4;
/// One prefill of a short prompt is a noisy sample, so it is repeated for this long, and at most
/// `MOST_PREFILLS` times.
const PREFILL_TIME: Duration = Duration::from_millis(250);
const MOST_PREFILLS: usize = 8;

/// What one pair measures, and how.
#[derive(Clone, Copy)]
pub struct TrialRules {
    pub warmup: usize,
    /// How many tokens one side decodes before the other side does. 0 means the whole reply.
    pub turn_tokens: usize,
    pub repeats_prefill: bool,
    pub decodes: bool,
}

/// One side's values in a pair.
#[derive(Clone, Copy, Default)]
pub struct TrialSample {
    pub ttft_ms: Option<f64>,
    pub decode_tps: Option<f64>,
}

struct PairedTrial<'a> {
    tasks: [&'a Task; 2],
    workers: Vec<Worker>,
    /// The side that goes first. It flips after each exchange, which gives the order ABBA.
    first: usize,
}

/// Measures one pair, and adds its whole runs to `cases`. In every array, the baseline comes first.
///
/// Workers last for one pair only: a process's luck with memory layout is then part of the
/// noise, and not a bias that no number of pairs would remove.
pub fn measure_pair(
    jobs: [&Job; 2],
    cases: &mut [Case; 2],
    number: usize,
    rules: TrialRules,
    wait_policy: &WaitPolicy,
) -> Result<[TrialSample; 2]> {
    // If the case pools several conversations, each pair takes the next conversation.
    let tasks = jobs.map(|job| &job.tasks[number % job.tasks.len()]);
    let mut trial = PairedTrial { tasks, workers: Vec::new(), first: number % 2 };
    let checks = jobs.map(|job| match number {
        0 => EarlyCheck::prepare(job, wait_policy),
        _ => EarlyCheck::default(),
    });
    for side in [trial.first, 1 - trial.first] {
        let job = jobs[side];
        let (mut worker, loaded) = job.start_worker(wait_policy).context(SIDES[side])?;
        if checks[side].apply(&mut worker).context(SIDES[side])? {
            cases[side].verified = Some(true);
        }
        record::load(&mut cases[side], &loaded).context(SIDES[side])?;
        cases[side].backend.debug_build |= worker.is_debug_build();
        trial.workers.insert(side.min(trial.workers.len()), worker);
    }
    for _ in 0..rules.warmup {
        trial.run_up_to(WARM_UP_TOKENS)?;
    }
    // The side that has just run has the warmer CPU caches. So the side that is timed first must
    // alternate independently of the side that loaded first.
    trial.first = number / 2 % 2;

    let start = Instant::now();
    let mut prefills = Vec::new();
    while (!rules.decodes && prefills.is_empty())
        || (rules.repeats_prefill
            && start.elapsed() < PREFILL_TIME
            && prefills.len() < MOST_PREFILLS)
    {
        prefills.push(trial.run_up_to(1)?.map(|generated| generated.token_ms[0]));
    }
    let mut samples = [TrialSample::default(); 2];
    if rules.decodes {
        let replies = trial.whole_run(rules.turn_tokens)?;
        prefills.push(replies.each_ref().map(|generated| generated.token_ms[0]));
        for (side, generated) in replies.into_iter().enumerate() {
            let run = runners::of(jobs[side].record.workload.kind).figures(
                jobs[side],
                tasks[side],
                &generated,
            );
            samples[side].decode_tps = run.decode_tps;
            record::run(&mut cases[side], jobs[side], tasks[side], run, generated);
        }
    }

    // Only neighbouring runs meet the machine at the same speed, so the ratio is taken before the median.
    let base_ms = median(&prefills.iter().map(|[base, _]| *base).collect::<Vec<_>>());
    let log_ratio =
        median(&prefills.iter().map(|[base, new]| (new / base).ln()).collect::<Vec<_>>());
    samples[0].ttft_ms = base_ms;
    samples[1].ttft_ms =
        base_ms.zip(log_ratio).map(|(base_ms, log_ratio)| base_ms * log_ratio.exp());
    for (side, reading) in trial.exchange(|worker, _| worker.read_memory())?.into_iter().enumerate()
    {
        record::peaks(&mut cases[side], reading.memory);
    }
    Ok(samples)
}

impl PairedTrial<'_> {
    /// Calls `turn` once for each side, and returns the outcomes with the baseline's first.
    fn exchange<T>(&mut self, turn: impl Fn(&mut Worker, &Task) -> Result<T>) -> Result<[T; 2]> {
        let first = self.first;
        self.first = 1 - first;
        let mut take = |side: usize| {
            std::thread::sleep(PAUSE);
            turn(&mut self.workers[side], self.tasks[side]).context(SIDES[side])
        };
        let mut outcomes = [take(first)?, take(1 - first)?];
        outcomes.rotate_left(first);
        Ok(outcomes)
    }

    fn run_up_to(&mut self, tokens: usize) -> Result<[Generated; 2]> {
        self.exchange(|worker, task| {
            let mut shorter = task.clone();
            shorter.request.count = tokens.min(task.request.count);
            worker.run(&shorter)
        })
    }

    /// Generates a whole reply on each side, alternating every `turn_tokens` tokens. Each side's
    /// times are joined as if it had never paused.
    fn whole_run(&mut self, turn_tokens: usize) -> Result<[Generated; 2]> {
        let wanted = self.tasks[0].request.count;
        if turn_tokens == 0 || !self.workers.iter().all(|worker| worker.can(&Capability::Step)) {
            return self.run_up_to(wanted);
        }
        let mut replies = self.run_up_to(1)?;
        while let count @ 1.. = turn_tokens.min(wanted - replies[0].token_ms.len()) {
            for (reply, turn) in
                replies.iter_mut().zip(self.exchange(|worker, task| worker.step(task, count))?)
            {
                let so_far_ms = reply.token_ms.last().copied().unwrap_or_default();
                reply.token_ms.extend(turn.token_ms.iter().map(|time_ms| so_far_ms + time_ms));
                reply.ids.extend(turn.ids);
            }
        }
        Ok(replies)
    }
}
