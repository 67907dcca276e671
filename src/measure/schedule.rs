//! Which cases are interleaved, and in what order they run.

use super::{Cooldown, Cooling, Job, Repetition};
use crate::protocol::SensorSnapshot;
use crate::results::{Between, Order, Protocol};
use crate::support::lists::grouped;
use crate::workload::Kind;
use std::time::Duration;

/// A case of fresh prompts needs this many runs for a confidence interval. With fewer prompts than
/// this, it gets several rounds.
const FEWEST_FRESH_RUNS: usize = 6;
/// Where only one worker fits in memory, it runs this many fresh prompts before the next worker
/// replaces it.
const FRESH_PROMPTS_IN_A_BATCH: usize = 5;

#[derive(Clone, Debug)]
pub struct Schedule {
    pub warmup: usize,
    pub runs: usize,
    /// Each case goes on for at least this long.
    pub duration: Option<Duration>,
    pub order: Order,
    pub cooling: Cooling,
    /// A case that needs more memory than this fails without being loaded.
    pub memory_limit_bytes: Option<u64>,
    /// Groups of job indices. The jobs within a group are interleaved, and the groups run one after
    /// another.
    pub groups: Vec<Vec<usize>>,
    /// If it is set, only one worker runs at a time, and it ends after this many tasks.
    pub tasks_per_worker: Option<usize>,
}

impl Schedule {
    /// Chooses the order and the pauses, and warns where they cannot be what was asked for.
    pub fn choose(
        jobs: &[Job],
        repetition: &Repetition,
        at_launch: &SensorSnapshot,
        reads_gpu: bool,
    ) -> (Self, Vec<String>) {
        let mut warnings = Vec::new();
        let free_memory_bytes = at_launch.available_memory_bytes;
        let kind = jobs.first().map(|job| job.record.workload.kind).unwrap_or_default();
        let mut order =
            if kind.duration().is_some() { Order::Sequential } else { repetition.order };
        let mut groups = interleaved_groups(jobs, order, free_memory_bytes.unwrap_or(0) / 2);
        let is_split = order == Order::Interleaved && groups.len() > 1;
        // A speed-up is judged prompt by prompt, so interleaving is worth the cost of loading each
        // model again.
        let tasks_per_worker =
            (is_split && kind == Kind::FreshPrompts).then_some(FRESH_PROMPTS_IN_A_BATCH);
        if let Some(tasks) = tasks_per_worker {
            groups = vec![(0..jobs.len()).collect()];
            warnings.push(format!(
                "the cases do not fit in half the free memory together, so each is loaded anew for a turn of {tasks} prompts"
            ));
        } else if is_split {
            let mut fallback = "only those with the same prompt took turns";
            if groups.iter().any(|group| group.len() == 1) {
                order = Order::Sequential;
                fallback = "they ran one after another";
            }
            warnings.push(format!(
                "the cases do not fit in half the free memory together, so {fallback}"
            ));
        }

        let at_launch = at_launch.conditions.clone();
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
        let schedule = Self {
            warmup: repetition.warmup(kind),
            runs: repetition.runs.unwrap_or(repetition.runs(kind).max(fewest_fresh_rounds(jobs))),
            duration: kind.duration(),
            order,
            cooling: Cooling {
                cooldown,
                between,
                limit: repetition.cooldown_limit(),
                at_launch,
                reads_gpu,
            },
            memory_limit_bytes: repetition.memory_limit_bytes(free_memory_bytes),
            groups,
            tasks_per_worker,
        };
        (schedule, warnings)
    }

    pub fn rounds(&self) -> usize {
        self.warmup + self.runs
    }

    /// The schedule as a result file records it.
    pub fn protocol(&self) -> Protocol {
        Protocol {
            warmup: self.warmup,
            runs: self.runs,
            order: self.order,
            duration_s: self.duration.map(|duration| duration.as_secs_f64()),
            ..self.cooling.protocol()
        }
    }
}

/// The number of rounds that gives each case of fresh prompts enough runs. A server gets one round
/// only, since we cannot restart it to make it forget the prompts.
fn fewest_fresh_rounds(jobs: &[Job]) -> usize {
    let fresh = jobs.iter().filter(|job| job.record.workload.kind == Kind::FreshPrompts);
    let most_tasks = fresh.map(|job| job.tasks.len().max(1)).max();
    let has_server = jobs.iter().any(|job| job.load_request.url.is_some());
    most_tasks.filter(|_| !has_server).map_or(1, |tasks| FEWEST_FRESH_RUNS.div_ceil(tasks))
}

/// Splits the jobs into the largest groups whose workers fit in `budget_bytes` together: all jobs,
/// or else the jobs of each prompt, or else each job alone.
fn interleaved_groups(jobs: &[Job], order: Order, budget_bytes: u64) -> Vec<Vec<usize>> {
    let all: Vec<usize> = (0..jobs.len()).collect();
    let fits =
        |group: &[usize]| order == Order::Interleaved && memory_bytes(jobs, group) <= budget_bytes;
    if fits(&all) {
        return vec![all];
    }
    let mut groups = Vec::new();
    for (_, same_prompt) in grouped(all, |index| &jobs[*index].record.prompt.name) {
        if fits(&same_prompt) {
            groups.push(same_prompt);
        } else {
            groups.extend(same_prompt.into_iter().map(|index| vec![index]));
        }
    }
    groups.sort();
    groups
}

/// The memory that a group's workers need when all are loaded.
fn memory_bytes(jobs: &[Job], group: &[usize]) -> u64 {
    let assignments = super::sharing::assign_workers(jobs, group);
    group
        .iter()
        .filter(|index| assignments[index].size_rank == 0)
        .map(|index| jobs[*index].memory_bytes)
        .sum()
}

/// The order of a group's jobs in one round. Each odd round reverses the round before, which
/// cancels steady drift, and each even round starts with another job.
pub fn round_order(group: &[usize], round: usize) -> Vec<usize> {
    let mut order = group.to_vec();
    order.rotate_left(round / 2 % group.len().max(1));
    if round % 2 == 1 {
        order.reverse();
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::LoadRequest;
    use crate::results::{Case, Prompt};
    use crate::worker::Launch;

    #[test]
    fn every_case_has_the_same_mean_place_and_each_place_equally_often() {
        for size in 1..6 {
            let group: Vec<usize> = (0..size).collect();
            let place = |case: usize, round| {
                round_order(&group, round).iter().position(|other| *other == case).unwrap()
            };
            for case in 0..size {
                assert!(
                    (0..10)
                        .step_by(2)
                        .all(|round| place(case, round) + place(case, round + 1) == size - 1)
                );
                assert!((0..size).all(|wanted| {
                    (0..2 * size).filter(|round| place(case, *round) == wanted).count() == 2
                }));
            }
        }
    }

    #[test]
    fn groups_shrink_until_they_fit() {
        let job = |(device, prompt, context): (&str, &str, usize)| Job {
            launch: Launch::command("x").unwrap(),
            load_request: LoadRequest { device: device.into(), context, ..LoadRequest::default() },
            record: Case {
                prompt: Prompt { name: prompt.into(), ..Prompt::default() },
                ..Case::default()
            },
            memory_bytes: 10,
            ..Job::default()
        };
        let jobs =
            [("cpu", "a", 1), ("cpu", "b", 2), ("metal", "a", 1), ("metal", "b", 2)].map(job);
        assert_eq!(interleaved_groups(&jobs, Order::Interleaved, 40), [[0, 1, 2, 3]]);
        assert_eq!(interleaved_groups(&jobs, Order::Interleaved, 39), [[0, 2], [1, 3]]);
        assert_eq!(interleaved_groups(&jobs, Order::Interleaved, 19), [[0], [1], [2], [3]]);
        assert_eq!(interleaved_groups(&jobs, Order::Sequential, 99), [[0], [1], [2], [3]]);
    }
}
