//! Has a GPU's kernels tuned before anything is timed, in a worker of its own.

use super::Job;
use crate::protocol::{
    Capability, CodePath, EngineKind, Request, TuneRequest, Tuning, TuningProgress,
};
use crate::results;
use crate::support::lists::grouped;
use crate::support::monitor::Event;
use crate::support::text;
use crate::worker::{WaitPolicy, Worker};
use anyhow::Result;
use std::collections::HashMap;

/// Tunes the GPU's kernels for each job whose settings do not choose them.
///
/// Fails only if interrupted, since a job whose tuning fails can run the plain kernels.
pub fn tune_all(jobs: &mut [Job], wait_policy: &WaitPolicy) -> Result<()> {
    let mut known = HashMap::new();
    for job in jobs.iter_mut().filter(|job| needs_tuning(job)) {
        let key =
            (job.launch.clone(), job.load_request.model.clone(), job.load_request.device.clone());
        match known.entry(key).or_insert_with(|| tune(job, false, wait_policy)) {
            Ok(Some(tuning)) => job.take_tuning(tuning.clone()),
            Ok(None) => {}
            Err(error) => {
                wait_policy.monitor.check()?;
                let cause = text::excerpt(&results::redact(&format!("{error:#}")));
                job.record.warn(format!(
                    "the GPU's kernels could not be tuned ({cause}), so the plain ones run; please report what `bench doctor --self-test` prints"
                ));
            }
        }
    }
    Ok(())
}

fn needs_tuning(job: &Job) -> bool {
    let settings = &job.load_request.settings;
    job.load_request.engine == EngineKind::BuiltIn
        && job.load_request.device.is_accelerator()
        && settings.tuning.is_none()
        && settings.kernels != Some(CodePath::Portable)
}

/// Tunes the kernels for one job. Returns `None` if its worker has nothing to tune. The result may
/// come from the worker's cache unless `is_fresh` is set.
pub fn tune(job: &Job, is_fresh: bool, wait_policy: &WaitPolicy) -> Result<Option<Tuning>> {
    let mut worker = Worker::connect_without_build_details(&job.launch, wait_policy)?;
    if !worker.can(&Capability::Tune) {
        return Ok(None);
    }
    let request = Request::Tune(TuneRequest { load: job.load_request.clone(), is_fresh });
    let message =
        format!("tuning {} for {}, once", job.load_request.device, job.record.model.label());
    let outcome = loop {
        match worker.ask(&request) {
            Ok(TuningProgress::UnderWay { share_done }) => {
                wait_policy.monitor.step((100.0 * share_done) as usize, 100, &message)
            }
            Ok(TuningProgress::Done(tuning)) => break Ok(Some(tuning)),
            Ok(TuningProgress::NothingToTune) => break Ok(None),
            Err(error) => break Err(error),
        }
    };
    wait_policy.monitor.report(Event::Finished);
    outcome
}

impl Job {
    /// Makes the job run the variants that `tuning` chose, and warns of the variants that failed.
    pub fn take_tuning(&mut self, tuning: Tuning) {
        let failures =
            tuning.trials.iter().filter_map(|trial| Some((trial.failure.as_ref()?, trial)));
        for (cause, alike) in grouped(failures, |(cause, _)| *cause) {
            let names: Vec<_> = alike.iter().map(|(_, trial)| trial.name()).collect();
            let cause = results::redact(cause);
            self.record.warn(format!("tuning left out {}: {cause}", names.join(", ")));
        }
        self.load_request.tuned_variants = Some(tuning.variants.clone());
        self.tuning = Some(tuning);
    }

    /// Makes the job run a baseline's kernel variants instead of its own tuning's, so that a chance
    /// difference between two tunings is never taken for a change.
    pub fn keep_variants(&mut self, variants: &str) {
        match &self.tuning {
            Some(tuning) if tuning.allows(variants) => {
                self.load_request.tuned_variants = Some(variants.to_owned())
            }
            Some(tuning) => self.record.warn(format!(
                "the baseline ran the kernel variants {}, which this model and build cannot, so this case runs {}",
                text::excerpt(variants),
                tuning.variants
            )),
            None => {}
        }
    }

    /// Like [`Self::keep_variants`], with the variants of a gate's baseline. A model with other
    /// tensor shapes keeps its own variants.
    pub fn share_tuning_of(&mut self, base: &Self) {
        if let (Some(own), Some(theirs)) = (&self.tuning, &base.tuning)
            && own.shapes_sha256 == theirs.shapes_sha256
        {
            self.keep_variants(&theirs.variants);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::VariantTrial;

    fn tuned(variants: &str, shapes: &str) -> Job {
        let trial = |variant: &str, failure: Option<&str>| VariantTrial {
            tensor_type: "Q4_0".to_owned(),
            variant: variant.to_owned(),
            failure: failure.map(str::to_owned),
            ..VariantTrial::default()
        };
        let trials = vec![trial("a", None), trial("b", None), trial("c", Some("wrong"))];
        let mut job = Job::default();
        job.take_tuning(Tuning { variants: variants.into(), shapes_sha256: shapes.into(), trials });
        job
    }

    #[test]
    fn a_gates_new_side_takes_the_baselines_variants_if_they_are_for_its_shapes_and_sound() {
        for (base, shapes, expected, warnings) in [
            ("q4_0:b", "same", "q4_0:b", 1),
            ("plain", "same", "plain", 1),
            ("q4_0:b", "other", "q4_0:a", 1),
            ("q4_0:b+q4_0:c", "same", "q4_0:a", 2),
        ] {
            let mut new = tuned("q4_0:a", "same");
            new.share_tuning_of(&tuned(base, shapes));
            assert_eq!(new.load_request.tuned_variants.unwrap(), expected);
            assert_eq!(new.record.warnings[0], "tuning left out q4_0:c: wrong");
            assert_eq!(new.record.warnings.len(), warnings);
        }
    }
}
