//! Runs a schedule, and keeps the result file true after every run.

use super::protocol::Loaded;
use super::schedule::{Schedule, round_order, worker_owner};
use super::{Job, Worker, checks, interrupted, pause, record};
use crate::device::{Memory, Prober};
use crate::results::{Case, ResultFile, Run, Status};
use anyhow::Result;
use std::collections::hash_map::{Entry, HashMap};
use std::time::{Duration, Instant};

pub struct Progress<'a> {
    pub case: &'a Case,
    /// The run that has just ended, which may be a warm-up. `None` if it failed.
    pub run: Option<&'a Run>,
    pub done_runs: usize,
    pub total_runs: usize,
    pub time_left: Duration,
}

/// Called only between runs.
pub trait Observer {
    fn progress(&mut self, progress: Progress);
    fn save(&mut self, results: &ResultFile);
}

struct Running {
    worker: Worker,
    loaded: Loaded,
    load_memory: Memory,
}

#[derive(Clone, Copy, Default)]
struct Pace {
    rounds_done: usize,
    last_turn: Option<Duration>,
}

struct Session<'a> {
    jobs: &'a [Job],
    schedule: &'a Schedule,
    results: &'a mut ResultFile,
    observer: &'a mut dyn Observer,
    paces: Vec<Pace>,
    prober: Prober,
    start: Instant,
}

/// Fills `results` with one case for each job. A case that fails is recorded, and the rest go on.
pub fn measure(
    jobs: &[Job],
    schedule: &Schedule,
    results: &mut ResultFile,
    observer: &mut dyn Observer,
) {
    let unfinished = Some("not finished: bench was stopped, or is still running".to_owned());
    results.results =
        jobs.iter().map(|job| Case { error: unfinished.clone(), ..job.record.clone() }).collect();
    let paces = vec![Pace::default(); jobs.len()];
    let mut session = Session {
        jobs,
        schedule,
        results,
        observer,
        paces,
        prober: Prober::new(),
        start: Instant::now(),
    };
    for (number, group) in schedule.groups.iter().enumerate() {
        group.iter().for_each(|index| session.results.results[*index].turn_group = Some(number));
        session.run_group(group);
    }
}

impl Session<'_> {
    fn rounds(&self) -> usize {
        self.schedule.warmup + self.schedule.runs
    }

    fn run_group(&mut self, group: &[usize]) {
        let mut workers = HashMap::new();
        for round in 0..self.rounds() {
            // The balance starts afresh with the measured runs.
            let measured_round = round.checked_sub(self.schedule.warmup);
            for index in round_order(group, measured_round.unwrap_or(0)) {
                if self.results.results[index].status == Status::Failed {
                    continue;
                }
                let has_begun = self.paces.iter().any(|pace| pace.rounds_done > 0);
                if pause(if has_begun { self.schedule.cooldown } else { Duration::ZERO }).is_err() {
                    return;
                }
                let owner = worker_owner(self.jobs, group, index);
                let outcome = self.take_turn(index, workers.entry(owner), measured_round.is_some());
                match &outcome {
                    Ok(_) => self.paces[index].rounds_done = round + 1,
                    Err(_) if interrupted() => return,
                    Err(error) => {
                        // Its state is unknown, so any other case that shares it gets a new one.
                        workers.remove(&owner);
                        self.paces[index].rounds_done = self.rounds();
                        record::failure(&mut self.results.results[index], error);
                    }
                }
                if measured_round.is_some() || outcome.is_err() {
                    self.observer.save(self.results);
                }
                self.report_progress(index, outcome.ok().as_ref());
            }
        }
    }

    fn take_turn(
        &mut self,
        index: usize,
        slot: Entry<usize, Running>,
        is_measured: bool,
    ) -> Result<Run> {
        let (job, case) = (&self.jobs[index], &mut self.results.results[index]);
        let (running, is_new) = match slot {
            Entry::Occupied(running) => (running.into_mut(), false),
            Entry::Vacant(slot) => {
                let (mut worker, loaded) = Worker::start(job)?;
                let load_memory = worker.sense()?.memory;
                (slot.insert(Running { worker, loaded, load_memory }), true)
            }
        };
        record::load(case, &running.loaded);
        record::peaks(case, running.load_memory);
        // A worker that replaces a failed one is cold, and its first run must not count.
        if is_new && is_measured && self.schedule.warmup > 0 {
            running.worker.run(&case.prompt)?;
        }

        let turn_start = Instant::now();
        let generated = running.worker.run(&case.prompt)?;
        self.paces[index].last_turn = Some(turn_start.elapsed());
        record::peaks(case, running.worker.sense()?.memory);

        let started_s = Some((turn_start - self.start).as_millis() as f64 / 1e3);
        let probes = is_measured.then(|| self.prober.read());
        let run = Run {
            started_s,
            probes,
            ..Run::from_times(case.prompt.tokens, generated.token_ms.clone())
        };
        if is_measured {
            record::run(case, job, run.clone(), generated);
            if case.runs.len() == self.schedule.runs {
                (case.status, case.error) = (Status::Ok, None);
                case.warnings.extend(checks::warnings(case));
            }
        }
        Ok(run)
    }

    fn report_progress(&mut self, index: usize, run: Option<&Run>) {
        // A case that has not run yet is taken to cost as much a token as the latest one.
        let weight = |index: usize| {
            let prompt = &self.jobs[index].record.prompt;
            prompt.output_tokens as f64 + prompt.tokens as f64 / 10.0
        };
        let latest = self.paces[index].last_turn.unwrap_or_default();
        let left = self.paces.iter().enumerate().map(|(other, pace)| {
            let turn = pace.last_turn.unwrap_or(latest.mul_f64(weight(other) / weight(index)));
            (turn + self.schedule.cooldown)
                .saturating_mul((self.rounds() - pace.rounds_done) as u32)
        });
        let progress = Progress {
            case: &self.results.results[index],
            run,
            done_runs: self.paces.iter().map(|pace| pace.rounds_done).sum(),
            total_runs: self.rounds() * self.jobs.len(),
            time_left: left.fold(Duration::ZERO, Duration::saturating_add),
        };
        self.observer.progress(progress);
    }
}
