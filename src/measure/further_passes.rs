//! What is measured after every case has had its runs: runs that alternate with the reference
//! workload, and more runs of either kind while a verdict is undecided.

use super::{Job, Schedule, relative_speed, session};
use crate::judge::MOST_FURTHER_PASSES;
use crate::results::{self, ResultFile, Status};
use crate::support::monitor::Event;
use crate::worker::{Host, WaitPolicy};
use crate::workload::Use;
use std::time::{Duration, Instant};

/// A study whose cases have had the runs that were asked for.
pub struct FurtherPasses<'a> {
    pub jobs: &'a [Job],
    pub schedule: &'a Schedule,
    pub host: &'a mut Host,
    pub results: &'a mut ResultFile,
    pub wait_policy: &'a WaitPolicy,
    /// Saves the case with this index, or with `None` the whole file.
    pub save: &'a mut dyn FnMut(&mut ResultFile, Option<usize>),
}

impl FurtherPasses<'_> {
    pub fn are_possible(jobs: &[Job], max_time: Duration) -> bool {
        let is_suited =
            |job: &Job| job.record.workload.kind.check_suits(Use::FurtherPasses).is_ok();
        !max_time.is_zero() && jobs.iter().all(is_suited)
    }

    /// Keeps measuring until `open_cases` finds no undecided case, or the limit on passes or
    /// `max_time` is reached.
    pub fn while_open(
        &mut self,
        max_time: Duration,
        open_cases: impl Fn(&ResultFile) -> Vec<usize>,
    ) {
        let start = Instant::now();
        let monitor = &self.wait_policy.monitor;
        let made_earlier = self.results.protocol.added_runs.unwrap_or(0) / self.schedule.runs;
        for _ in made_earlier..MOST_FURTHER_PASSES {
            let open = open_cases(self.results);
            if open.is_empty() || monitor.is_cancelled() || start.elapsed() >= max_time {
                break;
            }
            monitor.note("The verdict is still open, so measuring goes on");
            if open.iter().all(|index| self.results.results[*index].reference.is_some()) {
                self.add_reference_runs(&open);
            } else if !self.add_runs() {
                break;
            }
        }
    }

    /// Repeats the runs of every case, decided or not, so that the cases stay interleaved. Returns
    /// whether all cases finished.
    ///
    /// The pass works on a copy of the results, so an interrupted pass leaves the finished cases as
    /// they were.
    fn add_runs(&mut self) -> bool {
        let mut longer = self.results.clone();
        longer.protocol.runs += self.schedule.runs;
        *longer.protocol.added_runs.get_or_insert(0) += self.schedule.runs;
        longer.results.iter_mut().for_each(|case| case.status = Status::Incomplete);
        let schedule = Schedule { runs: longer.protocol.runs, ..self.schedule.clone() };
        session::measure(
            self.jobs,
            &schedule,
            self.host,
            &mut longer,
            self.wait_policy,
            &mut |_, _| {},
        );

        if longer.results.iter().all(|case| case.status == Status::Ok) {
            *self.results = longer;
            (self.save)(self.results, None);
            return true;
        }
        for (case, again) in self.results.results.iter_mut().zip(longer.results) {
            if let (Status::Failed, Some(cause)) = (again.status, again.error) {
                case.warn(format!("a further pass failed, and was left out: {cause}"));
            }
        }
        false
    }

    /// Measures each case in `wanted` against the reference workload, in new workers.
    pub fn add_reference_runs(&mut self, wanted: &[usize]) {
        let monitor = &self.wait_policy.monitor;
        for (done, &index) in wanted.iter().enumerate() {
            let job = &self.jobs[index];
            let case = &mut self.results.results[index];
            if case.status != Status::Ok {
                continue;
            }
            let message = format!("taking turns with the reference workload ({})", case.label());
            monitor.step(done, wanted.len(), &message);
            match relative_speed::measure_against_reference(job, self.wait_policy) {
                Ok(mut reference) => {
                    let earlier = case.reference.take().into_iter();
                    reference.workers.splice(..0, earlier.flat_map(|earlier| earlier.workers));
                    case.reference = Some(reference);
                }
                Err(_) if monitor.is_cancelled() => break,
                Err(cause) => case.warn(format!(
                    "{}, so `compare` will judge it by its own runs alone; `bench gate` is surer",
                    results::redact(&format!("{cause:#}"))
                )),
            }
            (self.save)(self.results, Some(index));
        }
        monitor.report(Event::Finished);
    }
}
