//! The trait that each kind of workload implements to make its runs, and the context that it is
//! given.

use crate::measure::agreement::{self, Checked};
use crate::measure::{Job, record};
use crate::protocol::Capability;
use crate::protocol::{Generated, Loaded, Memory};
use crate::results::{Case, Run};
use crate::worker::{Host, Task, WaitPolicy, Worker};
use anyhow::{Result, ensure};
use std::time::Duration;

/// Makes the runs of one kind of workload, for `run` and for `gate`.
pub trait Runner {
    /// The figures of one reply.
    fn figures(&self, job: &Job, task: &Task, generated: &Generated) -> Run;

    /// Does what must come before the clock starts.
    fn prepare(&self, context: &mut RunContext, task: &Task) -> Result<()> {
        let case = &context.case;
        let is_due = context.is_measured
            && !task.is_fresh
            && case.workload.caches_system
            && case.first_request_ms.is_none();
        // Where no cache is kept, every request is a first one.
        if is_due && context.worker(task)?.can(&Capability::Reuse) {
            let generated = context.worker(task)?.run(&task.with_empty_cache())?;
            context.case.first_request_ms =
                generated.token_ms.first().copied().or(generated.ended_ms);
        }
        context.worker(task)?.fill_cache(task).map(drop)
    }

    /// Makes one run. The caller adds it to the case.
    fn run(&self, context: &mut RunContext, task: &Task) -> Result<(Run, Generated)> {
        let job = context.job;
        let worker = context.worker(task)?;
        let generated = worker.run(task)?;
        let harness_ms = Some(1e3 * worker.last_wait().as_secs_f64());
        let run = Run { harness_ms, ..self.figures(job, task, &generated) };
        if let Some((schema, reply)) = task.schema.as_ref().zip(run.reply.as_ref()) {
            ensure!(
                !reply.ended_by_itself || !generated.calls.is_empty() || schema.allows(&reply.text),
                "the engine's reply does not match the schema, in {}; check that it knows each of the schema's keywords, or use another backend",
                task.name
            );
        }
        Ok((run, generated))
    }

    /// Whether a run may pause between tokens, so that a gate's sides take turns within a reply.
    fn can_pause(&self) -> bool {
        false
    }

    /// Adds the figures that follow from all of a case's runs, given the time that they took
    /// together.
    fn finish(&self, _case: &mut Case, _spent: Duration) {}
}

/// A worker that has its model loaded.
pub struct LoadedWorker {
    pub worker: Worker,
    loaded: Loaded,
    load_memory: Memory,
    is_verified: bool,
}

/// All that a run needs.
pub struct RunContext<'a> {
    pub job: &'a Job,
    pub case: &'a mut Case,
    pub host: &'a mut Host,
    pub wait_policy: &'a WaitPolicy,
    /// The worker of earlier runs. If there is none, a runner that needs a worker starts one and
    /// leaves it here.
    pub worker: Option<LoadedWorker>,
    /// Whether a new worker is checked against the CPU.
    pub verifies: bool,
    /// False for a warm-up.
    pub is_measured: bool,
    /// The number of warm-up runs for a new worker.
    pub warmup: usize,
}

impl RunContext<'_> {
    /// The worker, which is first started and warmed up on `task` if there is none. What it reports
    /// of itself is written into the case.
    fn worker(&mut self, task: &Task) -> Result<&mut Worker> {
        let ready = match self.worker.take() {
            Some(ready) => ready,
            None => self.start_worker(task)?,
        };
        record::load(self.case, &ready.loaded)?;
        record::peaks(self.case, ready.load_memory);
        self.case.backend.debug_build |= ready.worker.is_debug_build();
        if ready.is_verified {
            self.case.verified = Some(true);
        }
        Ok(&mut self.worker.insert(ready).worker)
    }

    fn start_worker(&self, task: &Task) -> Result<LoadedWorker> {
        let Checked { mut worker, loaded, is_verified } = if self.verifies {
            agreement::start_checked(self.job, self.wait_policy)?
        } else {
            let (worker, loaded) = self.job.start_worker(self.wait_policy)?;
            Checked { worker, loaded, is_verified: false }
        };
        let load_memory = worker.read_memory()?.memory;
        for _ in 0..self.warmup {
            worker.run(&task.for_warming_up())?;
        }
        Ok(LoadedWorker { worker, loaded, load_memory, is_verified })
    }
}

/// Adds to `run` the engine's counts of its prompt, cached and picture tokens.
pub fn with_prompt_counts(run: Run, job: &Job, task: &Task, generated: &Generated) -> Run {
    let conversation = task.conversation.filter(|_| job.record.workload.prompt.sample().is_some());
    let cached_tokens = generated.cached_tokens.filter(|cached| task.request.reuse || *cached > 0);
    // A server that does not say what it reused has done an unknown amount of work.
    let is_work_known =
        !task.request.reuse || cached_tokens.is_some() || job.load_request.url.is_none();
    Run {
        // With a picture, most of the time may go to encoding it, which is no prefill.
        prefill_tps: run.prefill_tps.filter(|_| is_work_known && task.images.is_empty()),
        image_tokens: generated.image_tokens,
        encode_ms: generated.encode_ms,
        conversation,
        prompt_tokens: generated
            .prompt_tokens
            .filter(|_| conversation.is_some() || cached_tokens.is_some()),
        cached_tokens,
        ..run
    }
}
