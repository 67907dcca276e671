//! Which of the slow sensors to read after each measured run.

use super::{Job, record};
use crate::protocol::SensorRequest;
use crate::results::{Case, Run};
use std::time::{Duration, Instant};

/// How often a sustained run reads the battery and Android's thermal state, which pauses the load.
/// A short run reads them 20 times.
const SUSTAINED_READING_INTERVAL: Duration = Duration::from_secs(10);

/// The machine's speed is probed after only one in this many examples, since a probe can take
/// longer than a short example.
const EXAMPLES_FOR_EACH_PROBE: usize = 8;

/// Spaces out the sensor readings that take time.
#[derive(Default)]
pub struct SensorPlan {
    /// The job for which a sustained run last read the slow sensors, and when.
    last_slow_reading: Option<(usize, Instant)>,
}

impl SensorPlan {
    /// The reading after a run of the sustained job `job_index`, which lasts for `duration`.
    /// `usual` is the reading that is taken before every run.
    pub fn after_sustained_run(
        &mut self,
        usual: SensorRequest,
        job_index: usize,
        duration: Duration,
    ) -> SensorRequest {
        let interval = SUSTAINED_READING_INTERVAL.min(duration / 20);
        let is_due = (self.last_slow_reading)
            .is_none_or(|(last_job, time)| last_job != job_index || time.elapsed() >= interval);
        if is_due {
            self.last_slow_reading = Some((job_index, Instant::now()));
        }
        SensorRequest { is_brief: !is_due, battery: is_due, screen: is_due, ..usual }
    }

    /// The reading after a run of the job's task `task_index`, in a study that is not sustained.
    /// `usual` is the reading that is taken before every run.
    pub fn after_run(
        usual: SensorRequest,
        job: &Job,
        task_index: usize,
        case: &Case,
        run: &Run,
    ) -> SensorRequest {
        let is_example = job.record.workload.kind.runs_each_once();
        if is_example && !task_index.is_multiple_of(EXAMPLES_FOR_EACH_PROBE) {
            return usual;
        }
        let memory_readers = record::memory_readers(case, job, run);
        SensorRequest { probes: true, memory_readers, screen: true, ..usual }
    }
}
