//! Runs a schedule, and keeps the result file up to date after every run.

use super::progress::{CaseProgress, StudyProgress};
use super::runners::{self, LoadedWorker, RunContext};
use super::schedule::{Schedule, round_order};
use super::sensor_plan::SensorPlan;
use super::sharing::WorkerAssignment;
use super::{Job, record, sharing, warnings};
use crate::protocol::SensorRequest;
use crate::results::{Between, ResultFile, Run, Status};
use crate::support::monitor::Event;
use crate::worker::{Host, Task, WaitPolicy};
use crate::workload::Kind;
use anyhow::Result;
use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

/// How often a sustained run saves its results. Saving pauses the load, so it must be rare.
const SUSTAINED_SAVE_INTERVAL: Duration = Duration::from_secs(10);

/// A worker that is kept between runs.
struct Running {
    loaded: LoadedWorker,
    /// The size rank of the largest case that this worker has run.
    largest_size_rank: usize,
}

/// One pass over all the tasks of a group's jobs.
struct Round {
    /// Counts all rounds from 0, the warm-up rounds included.
    number: usize,
    /// Counts only the measured rounds. `None` in a warm-up round.
    measured_number: Option<usize>,
    /// Whether any run of this round has been made.
    has_started: bool,
}

/// One run of one case.
#[derive(Clone, Copy)]
struct ScheduledRun {
    /// The index of the job.
    index: usize,
    /// The index into the job's tasks.
    task: usize,
    assignment: WorkerAssignment,
    /// False for a warm-up.
    is_measured: bool,
    opens_round: bool,
}

struct Session<'a> {
    jobs: &'a [Job],
    schedule: &'a Schedule,
    host: &'a mut Host,
    results: &'a mut ResultFile,
    wait_policy: &'a WaitPolicy,
    /// Saves the case with this index. It is called only between runs.
    save: &'a mut dyn FnMut(&mut ResultFile, usize),
    /// The workers that are running, by [`WorkerAssignment::worker`].
    workers: HashMap<usize, Running>,
    case_progress: Vec<CaseProgress>,
    /// The index of the job that ran last.
    latest: Option<usize>,
    start: Instant,
    /// The seconds for which an earlier invocation had measured, if this one resumes it.
    earlier_s: f64,
    last_save: Instant,
    sensor_plan: SensorPlan,
}

/// Measures the unfinished cases of `results`, which has one case for each job. If a case fails,
/// the failure is recorded and the other cases go on.
pub fn measure(
    jobs: &[Job],
    schedule: &Schedule,
    host: &mut Host,
    results: &mut ResultFile,
    wait_policy: &WaitPolicy,
    save: &mut dyn FnMut(&mut ResultFile, usize),
) {
    let starts = results.results.iter().flat_map(|case| case.samples(|run| run.started_s));
    let earlier_s = starts.fold(0.0, f64::max);
    let start = Instant::now();
    // Cases that an earlier invocation finished are not interleaved with the cases measured now, so
    // the groups get new numbers.
    let finished = results.results.iter().filter(|case| case.status == Status::Ok);
    let first_group = finished.filter_map(|case| case.turn_group).max().map_or(0, |last| last + 1);
    for (number, group) in schedule.groups.iter().enumerate() {
        for index in group {
            let case = &mut results.results[*index];
            if case.status != Status::Ok {
                case.turn_group = Some(first_group + number);
                case.error =
                    Some("not finished: bench was stopped, or is still running".to_owned());
            }
        }
    }
    let case_progress = vec![CaseProgress::default(); jobs.len()];
    let mut session = Session {
        jobs,
        schedule,
        host,
        results,
        wait_policy,
        save,
        workers: HashMap::new(),
        case_progress,
        latest: None,
        start,
        earlier_s,
        last_save: start,
        sensor_plan: SensorPlan::default(),
    };
    schedule.groups.iter().try_for_each(|group| session.run_group(group)).ok();
    results.summarize_unfinished();
    wait_policy.monitor.report(Event::Finished);
}

impl Session<'_> {
    fn is_open(&self, index: usize) -> bool {
        self.results.results[index].status == Status::Incomplete
    }

    /// Measures a group of jobs, interleaved, until none is unfinished. Fails only if interrupted.
    fn run_group(&mut self, group: &[usize]) -> Result<()> {
        self.workers.clear();
        let assignments = sharing::assign_workers(self.jobs, group);
        let group = &sharing::smallest_first(group, &assignments);
        for number in 0usize.. {
            if !group.iter().any(|index| self.is_open(*index)) {
                break;
            }
            let measured_number = number.checked_sub(self.schedule.warmup);
            let round = Round { number, measured_number, has_started: false };
            self.run_round(group, &assignments, round)?;
        }
        Ok(())
    }

    /// Runs each task of each job once. The jobs alternate after every batch of tasks, and a batch
    /// is a single task unless the workers must make room for each other.
    fn run_round(
        &mut self,
        group: &[usize],
        assignments: &HashMap<usize, WorkerAssignment>,
        mut round: Round,
    ) -> Result<()> {
        let most_tasks = group.iter().map(|index| self.jobs[*index].tasks.len()).max().unwrap_or(0);
        let batch_size = self.schedule.tasks_per_worker.unwrap_or(1);
        for (batch, first_task) in (0..most_tasks).step_by(batch_size).enumerate() {
            // All warm-up rounds keep the first order, so that the orders of the measured rounds
            // balance each other.
            let order_number = round.measured_number.map_or(0, |number| number + batch);
            for index in round_order(group, order_number) {
                let tasks = first_task..first_task + batch_size;
                self.run_batch(index, assignments[&index], tasks, &mut round)?;
            }
        }
        Ok(())
    }

    /// Runs those of `tasks` that the job `index` has, and that it still needs in this round.
    fn run_batch(
        &mut self,
        index: usize,
        assignment: WorkerAssignment,
        tasks: Range<usize>,
        round: &mut Round,
    ) -> Result<()> {
        let job = &self.jobs[index];
        let is_measured = round.measured_number.is_some();
        for task in tasks.start..tasks.end.min(job.tasks.len()) {
            let is_wanted = self.is_wanted(index, task, round.measured_number);
            if is_wanted && self.is_open(index) {
                let opens_round = !std::mem::replace(&mut round.has_started, true);
                self.run_and_save(ScheduledRun {
                    index,
                    task,
                    assignment,
                    is_measured,
                    opens_round,
                })?;
            }
            if task + 1 == job.tasks.len() {
                // A resumed case may have all its runs already.
                if is_measured && !is_wanted && self.is_open(index) {
                    self.finish_if_done(index);
                }
                self.case_progress[index].rounds_done = round.number + 1;
            }
        }
        // A worker may get each fresh prompt only once, so the next round needs a new worker.
        let has_seen_all_fresh_prompts =
            job.record.workload.kind == Kind::FreshPrompts && tasks.end >= job.tasks.len();
        if has_seen_all_fresh_prompts || self.schedule.tasks_per_worker.is_some() {
            self.workers.remove(&assignment.worker);
        }
        Ok(())
    }

    /// Whether the job `index` runs this task in this round. `measured_round` is `None` in a round
    /// of warm-ups.
    fn is_wanted(&self, index: usize, task: usize, measured_round: Option<usize>) -> bool {
        let case = &self.results.results[index];
        match (measured_round, case.workload.kind) {
            // An earlier invocation may already have made this run.
            (Some(round), _) => round * self.jobs[index].tasks.len() + task >= case.runs.len(),
            // With fresh prompts, each worker warms up as it starts.
            (None, Kind::FreshPrompts) => false,
            (None, kind) => task == 0 || !kind.runs_each_once(),
        }
    }

    /// Makes one run, records its outcome, and saves. A run whose connection dropped is tried once
    /// more. Fails only if interrupted.
    fn run_and_save(&mut self, scheduled: ScheduledRun) -> Result<()> {
        let ScheduledRun { index, task, is_measured, .. } = scheduled;
        let mut outcome = self.cool_and_run(scheduled);
        if outcome.as_ref().is_err_and(|error| self.host.has_recovered_from(error)) {
            self.workers.clear();
            self.results.results[index].warn(warnings::OUTAGE.to_owned());
            outcome = self.cool_and_run(ScheduledRun { opens_round: false, ..scheduled });
        }
        match &outcome {
            Ok(_) if is_measured && task + 1 == self.jobs[index].tasks.len() => {
                self.finish_if_done(index)
            }
            Ok(_) => {}
            Err(error) => {
                let abort = self.wait_policy.monitor.check_not_aborted().err();
                if abort.is_none() {
                    self.wait_policy.monitor.check()?;
                }
                record::failure(&mut self.results.results[index], abort.as_ref().unwrap_or(error));
            }
        }
        let is_due =
            self.schedule.duration.is_none() || self.last_save.elapsed() > SUSTAINED_SAVE_INTERVAL;
        if (is_measured && is_due) || !self.is_open(index) {
            (self.save)(self.results, index);
            self.last_save = Instant::now();
        }
        self.report_progress(index, outcome.as_ref().ok());
        if outcome.is_err() { self.wait_policy.monitor.check() } else { Ok(()) }
    }

    fn cool_and_run(&mut self, scheduled: ScheduledRun) -> Result<Run> {
        self.cool_before(scheduled.index, scheduled.opens_round)?;
        let task = &self.jobs[scheduled.index].tasks[scheduled.task];
        match scheduled.is_measured {
            true => self.run_task(scheduled, task),
            false => self.run_task(scheduled, &task.for_warming_up()),
        }
    }

    fn cool_before(&mut self, index: usize, opens_round: bool) -> Result<()> {
        let cooling = &self.schedule.cooling;
        let is_due = self.latest.replace(index).is_some_and(|latest| match cooling.between {
            _ if self.schedule.duration.is_some() => latest != index,
            Between::Run => true,
            Between::Round => opens_round,
            Between::Model => {
                self.jobs[latest].record.model.name != self.jobs[index].record.model.name
            }
        });
        if is_due {
            cooling.pause_before(
                &mut self.results.results[index],
                self.host,
                &self.wait_policy.monitor,
            )?;
        }
        self.wait_policy.monitor.check()
    }

    /// One run, between two readings of the sensors. It is added to its case unless it was a warm-up.
    fn run_task(&mut self, scheduled: ScheduledRun, task: &Task) -> Result<Run> {
        let ScheduledRun { index, assignment, is_measured, .. } = scheduled;
        let job = &self.jobs[index];
        let runner = runners::of(job.record.workload.kind);
        // After a failure the worker's state is unknown, so it is put back only if the run
        // succeeds.
        let running = self.workers.remove(&assignment.worker);
        if running.is_none() {
            super::fits(job.memory_bytes, self.schedule.memory_limit_bytes)?;
        }
        let largest_size_rank = running.as_ref().map_or(0, |running| running.largest_size_rank);
        let mut context = RunContext {
            job,
            case: &mut self.results.results[index],
            host: self.host,
            wait_policy: self.wait_policy,
            worker: running.map(|running| running.loaded),
            verifies: true,
            is_measured,
            warmup: match task.is_fresh {
                true => self.schedule.warmup,
                // A worker that replaces a failed one is cold, and its first run must not count.
                false => usize::from(is_measured && self.schedule.warmup > 0),
            },
        };
        let had_worker = context.worker.is_some();
        let preparing_start = Instant::now();
        runner.prepare(&mut context, task)?;

        let is_gpu = job.load_request.device.is_accelerator();
        let workers = self.workers.values().map(|running| &running.loaded).chain(&context.worker);
        let own_pids = workers.filter_map(|loaded| loaded.worker.hello.pid).collect();
        let sensors = SensorRequest {
            gpu: is_gpu,
            is_brief: self.schedule.duration.is_some(),
            own_pids,
            engine_pid: context.worker.as_ref().and_then(|loaded| loaded.worker.hello.pid),
            ..SensorRequest::default()
        };
        let before = context.host.read_sensors(sensors.clone())?.conditions;
        let run_start = Instant::now();
        let (mut run, generated) = runner.run(&mut context, task)?;
        let took = run_start.elapsed();
        self.wait_policy.monitor.check_not_aborted()?;
        job.check_files_unchanged()?;
        let closing = match self.schedule.duration {
            _ if !is_measured => sensors,
            Some(duration) => self.sensor_plan.after_sustained_run(sensors, index, duration),
            None => SensorPlan::after_run(sensors, job, scheduled.task, context.case, &run),
        };
        let mut after = context.host.read_sensors(closing)?;

        let RunContext { case, worker, .. } = context;
        let mut joules = None;
        if let Some(mut loaded) = worker {
            let memory = loaded.worker.read_memory()?.memory;
            if assignment.size_rank >= largest_size_rank {
                record::peaks(case, memory);
            }
            let largest_size_rank = largest_size_rank.max(assignment.size_rank);
            self.workers.insert(assignment.worker, Running { loaded, largest_size_rank });
            joules = record::joules(&case.backend, &before, &after.conditions, took.as_secs_f64());
        } else {
            // The run's worker has ended by now, so its own work would count as another program's.
            after.conditions.other_load = None;
        }
        // A server may be on another machine, about which our sensors say nothing.
        if job.load_request.url.is_none() {
            (run.joules_per_reply, run.energy_scope) = joules.unzip();
            run.joules_per_token =
                run.joules_per_reply.map(|joules| joules / generated.count().max(1) as f64);
            run.before = Some(before);
            run.after = Some(after.conditions);
            run.probes = after.probes;
            run.memory_limit_gbps = after.memory_limit_gbps;
        }

        let progress = &mut self.case_progress[index];
        // Loading happens only once, so it is left out of the estimate for later runs.
        let repeated_since = if had_worker { preparing_start } else { run_start };
        progress.last_round_time = Some(repeated_since.elapsed() * job.tasks.len() as u32);
        run.started_s = Some(self.earlier_s + (run_start - self.start).as_millis() as f64 / 1e3);
        if is_measured {
            progress.measured_since.get_or_insert(run_start);
            progress.measured_runs += 1;
            progress.measured_time += repeated_since.elapsed();
            record::run(case, job, task, run.clone(), generated);
        }
        Ok(run)
    }

    fn finish_if_done(&mut self, index: usize) {
        let job = &self.jobs[index];
        let case = &mut self.results.results[index];
        let spent = self.case_progress[index].spent();
        if case.runs.len() < self.schedule.runs * job.tasks.len() || spent < self.schedule.duration
        {
            return;
        }
        case.status = Status::Ok;
        case.error = None;
        case.summarize();
        case.roofline = record::roofline(case, job);
        runners::of(case.workload.kind).finish(case, spent.unwrap_or_default());
        let is_new = |warning: &String| !self.results.warnings.contains(warning);
        warnings::of_case(case).into_iter().filter(is_new).for_each(|warning| case.warn(warning));
    }

    /// Reports the progress after `run`, which may be a warm-up. `run` is `None` if the case has
    /// failed.
    fn report_progress(&self, index: usize, run: Option<&Run>) {
        let case = &self.results.results[index];
        let monitor = &self.wait_policy.monitor;
        let Some(run) = run else {
            let cause = case.error.as_deref().unwrap_or_default();
            return monitor.report(Event::Failure(&format!("{} failed: {cause}", case.label())));
        };
        let progress = StudyProgress {
            schedule: self.schedule,
            jobs: self.jobs,
            cases: &self.results.results,
            case_progress: &self.case_progress,
        };
        progress.report(index, run, monitor);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::{Cooldown, Cooling};
    use crate::protocol::{LoadRequest, RunRequest};
    use crate::results::Order;
    use crate::support::monitor::Monitor;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};

    /// The idle engine on a thread of this process, so no process is started.
    fn job(model: &str, engine: &str) -> Job {
        let request = RunRequest { ids: vec![1, 2], count: 2, ..RunRequest::default() };
        let mut job = Job { tasks: vec![Task { request, ..Task::default() }], ..Job::default() };
        job.load_request = LoadRequest {
            model: model.into(),
            engine: engine.into(),
            device: "none".into(),
            ..job.load_request
        };
        job.record.model.name = model.to_owned();
        job.record.prompt.ids = vec![1, 2];
        job.record.prompt.output_tokens = 2;
        job
    }

    /// The results, and the case of each save in order. `after_save` gets their number so far.
    fn measured(
        jobs: &[Job],
        after_save: impl Fn(usize, &AtomicBool, &Monitor),
    ) -> (ResultFile, Vec<usize>) {
        let cooling = Cooling {
            cooldown: Cooldown::Fixed(Duration::ZERO),
            between: Between::Run,
            limit: Duration::ZERO,
            at_launch: Default::default(),
            reads_gpu: false,
        };
        let groups = vec![(0..jobs.len()).collect()];
        let schedule = Schedule {
            warmup: 1,
            runs: 3,
            duration: None,
            order: Order::Interleaved,
            cooling,
            memory_limit_bytes: None,
            groups,
            tasks_per_worker: None,
        };
        let cancelled = Arc::new(AtomicBool::new(false));
        let mut saves = Vec::new();
        let wait_policy = WaitPolicy {
            timeout: Duration::from_secs(60),
            monitor: Monitor::new(Arc::clone(&cancelled), |_| {}),
        };
        let mut results =
            crate::testing::result_file(jobs.iter().map(|job| job.record.clone()).collect());
        measure(
            jobs,
            &schedule,
            &mut Host::local(),
            &mut results,
            &wait_policy,
            &mut |_, index| {
                saves.push(index);
                after_save(saves.len(), &cancelled, &wait_policy.monitor);
            },
        );
        (results, saves)
    }

    #[test]
    fn cases_take_balanced_turns_and_one_that_fails_stops_no_other() {
        let (results, saves) =
            measured(&[job("a", "idle"), job("b", "unknown"), job("c", "idle")], |_, _, _| {});
        assert_eq!(saves, [1, 0, 2, 2, 0, 2, 0]);
        let outcomes: Vec<_> =
            results.results.iter().map(|case| (case.status, case.runs.len())).collect();
        assert_eq!(outcomes, [(Status::Ok, 3), (Status::Failed, 0), (Status::Ok, 3)]);
    }

    #[test]
    fn the_cases_of_a_data_set_take_turns_prompt_by_prompt() {
        let with_tasks = |model, tasks| {
            let job = job(model, "idle");
            Job { tasks: vec![job.tasks[0].clone(); tasks], ..job }
        };
        let (results, saves) = measured(&[with_tasks("a", 3), with_tasks("b", 2)], |_, _, _| {});
        assert_eq!(saves[..10], [0, 1, 1, 0, 0, 1, 0, 1, 0, 0]);
        assert_eq!(results.results.iter().map(|case| case.runs.len()).collect::<Vec<_>>(), [9, 6]);
    }

    #[test]
    fn an_abort_fails_one_case_with_its_cause_and_leaves_the_others_to_be_resumed() {
        let jobs = [job("a", "idle"), job("b", "idle"), job("c", "idle")];
        let (results, saves) = measured(&jobs, |_, _, monitor| monitor.abort("in the background"));
        let statuses: Vec<_> = results.results.iter().map(|case| case.status).collect();
        assert_eq!(statuses, [Status::Incomplete, Status::Failed, Status::Incomplete]);
        assert_eq!(
            (saves, results.results[1].error.as_deref()),
            (vec![0, 1], Some("in the background"))
        );
    }

    #[test]
    fn cancelling_keeps_the_runs_so_far_with_their_statistics() {
        let (results, _) = measured(&[job("a", "idle")], |saves, cancelled, _| {
            cancelled.store(saves >= 2, Ordering::Relaxed)
        });
        let case = &results.results[0];
        assert!(
            case.status == Status::Incomplete && case.runs.len() == 2 && case.ttft_ms.is_some()
        );
    }
}
