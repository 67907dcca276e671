//! Which cases share a worker.
//!
//! Sharing saves memory and loading time. But an engine keeps the memory that a long prompt made it
//! allocate, on the host and on a GPU. So cases share a worker only if each needs at least the
//! context of the one before, and at first they run smallest first. A case's memory is recorded
//! only until a larger case has run in its worker.

use super::job::Job;
use std::collections::HashMap;

/// The worker that a job runs in, and the job's rank by size among that worker's jobs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WorkerAssignment {
    /// Identifies the worker, by the index of its first job.
    pub worker: usize,
    /// 0 for that worker's smallest prompt.
    pub size_rank: usize,
}

/// Assigns each job of `group` to a worker. The keys are job indices.
pub fn assign_workers(jobs: &[Job], group: &[usize]) -> HashMap<usize, WorkerAssignment> {
    let size = |index: &usize| {
        let prompt = &jobs[*index].record.prompt;
        (prompt.tokens, prompt.tokens + prompt.output_tokens)
    };
    let mut by_size = group.to_vec();
    by_size.sort_by_key(size);
    // For each kind of worker: its latest assignment, and the context positions that this job
    // fills.
    let mut latest = HashMap::<_, (WorkerAssignment, usize)>::new();
    let mut assignments = HashMap::new();
    for index in by_size {
        let job = &jobs[index];
        let (tokens, positions) = size(&index);
        let prompt = &job.record.prompt;
        // A job gets a worker to itself if it has no single known size: either the engine tokenizes
        // its text, or it pools several conversations.
        let has_no_size = tokens == 0 || job.record.workload.prompt.sample().is_some();
        let alone = (has_no_size || job.tasks.iter().any(|task| task.is_fresh)).then_some(index);
        // A saved cache for `--depth` can be restored only if no other prompt has replaced it, so
        // jobs share a worker only if they cache the same ids.
        let cache = prompt.requested_depth.map(|_| job.tasks.first().map(|task| &task.held_ids));
        let key = (&job.launch, &job.load_request, job.record.workload.kind, alone, cache);
        let assignment = match latest.get(&key) {
            Some((assignment, filled)) if *filled <= positions => {
                WorkerAssignment { size_rank: assignment.size_rank + 1, ..*assignment }
            }
            _ => WorkerAssignment { worker: index, size_rank: 0 },
        };
        latest.insert(key, (assignment, positions));
        assignments.insert(index, assignment);
    }
    assignments
}

/// Reorders `group` so that the jobs of each worker run smallest first. Each worker keeps the
/// positions in the order that its jobs had.
pub fn smallest_first(
    group: &[usize],
    assignments: &HashMap<usize, WorkerAssignment>,
) -> Vec<usize> {
    let by_assignment: HashMap<_, _> = assignments
        .iter()
        .map(|(index, assignment)| ((assignment.worker, assignment.size_rank), *index))
        .collect();
    let mut placed = HashMap::new();
    let next = |index: &usize| {
        let worker = assignments[index].worker;
        by_assignment[&(worker, *placed.entry(worker).and_modify(|rank| *rank += 1).or_insert(0))]
    };
    group.iter().map(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_prompts_that_grow_in_both_ways_share_and_the_smallest_runs_first() {
        let job = |(tokens, output_tokens)| {
            let mut job = Job::default();
            job.record.prompt.tokens = tokens;
            job.record.prompt.output_tokens = output_tokens;
            job
        };
        let jobs = [(279, 256), (300, 1), (47, 128)].map(job);
        let group = [0, 1, 2];
        let assignments = assign_workers(&jobs, &group);
        assert_eq!(
            group.map(|index| (assignments[&index].worker, assignments[&index].size_rank)),
            [(2, 1), (1, 0), (2, 0)]
        );
        assert_eq!(smallest_first(&group, &assignments), [2, 1, 0]);
    }
}
