//! Checks that an engine computes what a reference engine does, when both are fed the same tokens.

use super::Job;
use crate::protocol::{Capability, CodePath, LoadRequest, Loaded, RunRequest};
use crate::stats::logits::{argmax, kl_divergence, log_softmax, relative_error};
use crate::stats::mean_and_sd;
use crate::tokenizer::Tokenizer;
use crate::worker::{Launch, Task, WaitPolicy, Worker};
use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;

const CHECK_FAILED: &str =
    "the check against the CPU failed (`bench verify` says more, and --no-verify skips it)";
const EARLY_PROMPT_TOKENS: usize = 48;
const EARLY_STEPS: usize = 4;
/// The largest relative error of the logits that passes. Rounding gives far less, and broken
/// arithmetic gives 1 or more.
const EARLY_TOLERANCE: f64 = 0.5;
/// How much less likely than the reference's best token a picked token may be, in nats. Rounding
/// gives a far smaller gap, and a broken argmax a gap several times as large.
const EARLY_MARGIN: f64 = 3.0;

/// How closely a candidate engine follows the reference engine over one reply.
#[derive(Debug, Serialize)]
pub struct Agreement {
    pub steps: usize,
    /// The number of steps at which both engines find the same token likeliest.
    pub agreed: usize,
    /// By how many nats the reference prefers its own token to the candidate's, averaged over all
    /// steps.
    pub mean_margin: f64,
    /// The mean KL divergence in nats. Null for an engine that gives no logits.
    pub kl: Option<f64>,
    /// The spread of the differences between the logits, divided by the spread of the reference's
    /// logits. Null for an engine that gives no logits.
    pub relative_error: Option<f64>,
    pub first_divergence: Option<Divergence>,
}

/// A step at which the candidate picked another token than the reference would have.
#[derive(Debug, Serialize)]
pub struct Divergence {
    /// The token's place in the reply, counted from 1.
    pub step: usize,
    pub reference_id: u32,
    pub id: u32,
    pub margin: f64,
}

/// Log-probabilities after each of the last `rows` ids.
pub fn scores(
    worker: &mut Worker,
    ids: &[u32],
    rows: usize,
    append: bool,
) -> Result<Vec<Vec<f64>>> {
    let logits = worker.score(ids, rows, append)?;
    ensure!(
        logits.iter().flatten().all(|logit| logit.is_finite()),
        "a logit is not finite, as happens when half precision overflows"
    );
    Ok(logits.iter().map(|row| log_softmax(row)).collect())
}

/// Has the candidate generate a reply, then feeds that reply to both engines and compares them at
/// each token.
pub fn compare(
    reference: &mut Worker,
    candidate: &mut Worker,
    task: &Task,
    tokenizer: Option<&Tokenizer>,
) -> Result<Agreement> {
    let RunRequest { ids: prompt, mask, .. } = &task.request;
    let generated = candidate.run(task)?;
    let picks = match tokenizer {
        Some(tokenizer) if generated.ids.is_empty() => {
            tokenizer.encode(&generated.pieces.concat())?
        }
        _ => generated.ids,
    };
    ensure!(!picks.is_empty(), "the engine gave no tokens to judge");
    let mut margins = Vec::new();
    let mut kls = Vec::new();
    let mut errors = Vec::new();
    let mut first_divergence = None;
    for (step, id) in picks.iter().copied().enumerate() {
        let fed = if step == 0 { prompt } else { &picks[step - 1..step] };
        let expected = scores(reference, fed, 1, step > 0).context("the reference")?.remove(0);
        if candidate.can(&Capability::Score) {
            let got = scores(candidate, fed, 1, step > 0)?.remove(0);
            kls.push(kl_divergence(&expected, &got));
            errors.push(relative_error(&expected[..got.len().min(expected.len())], &got));
        }
        let best = argmax(&expected, mask);
        let margin = expected[best]
            - expected
                .get(id as usize)
                .with_context(|| format!("token {id} is beyond the reference's vocabulary"))?;
        if margin > 0.0 {
            first_divergence.get_or_insert(Divergence {
                step: step + 1,
                reference_id: best as u32,
                id,
                margin,
            });
        }
        margins.push(margin);
    }
    let mean = |values: &[f64]| (!values.is_empty()).then(|| mean_and_sd(values).0);
    Ok(Agreement {
        steps: picks.len(),
        agreed: margins.iter().filter(|margin| **margin <= 0.0).count(),
        mean_margin: mean_and_sd(&margins).0,
        kl: mean(&kls),
        relative_error: mean(&errors),
        first_divergence,
    })
}

/// A worker that is ready to be timed.
pub struct Checked {
    pub worker: Worker,
    pub loaded: Loaded,
    /// Whether the worker was checked against the CPU.
    pub is_verified: bool,
}

/// Starts the job's worker and checks it against the CPU. If fused kernels fail the check and the
/// user did not ask for them by name, the portable kernels run instead, with a warning.
pub fn start_checked(job: &Job, wait_policy: &WaitPolicy) -> Result<Checked> {
    let check = EarlyCheck::prepare(job, wait_policy);
    let (mut worker, loaded) = job.start_worker(wait_policy)?;
    let may_fall_back = job.load_request.settings.kernels.is_none()
        && !job.load_request.settings.names_variants()
        && loaded.description.settings.kernels == Some(CodePath::Fused);
    let fault = match check.judge(&mut worker) {
        Ok(is_verified) => return Ok(Checked { worker, loaded, is_verified }),
        Err(fault) if may_fall_back && !wait_policy.monitor.is_cancelled() => fault,
        Err(fault) => return Err(fault.context(CHECK_FAILED)),
    };
    drop(worker);

    let mut portable = job.load_request.clone();
    portable.settings.kernels = Some(CodePath::Portable);
    let (mut worker, mut loaded) = Worker::start(&job.launch, &portable, wait_policy).with_context(|| {
        format!("the fused kernels failed the check against the CPU ({fault:#}), and the portable path failed too")
    })?;
    let is_verified = check.apply(&mut worker)?;
    loaded.description.warnings.push(format!(
        "the fused kernels failed the check against the CPU ({fault:#}), so this model runs on candle's own operations; please report what `bench doctor --self-test` prints"
    ));
    Ok(Checked { worker, loaded, is_verified })
}

/// A few decode steps computed on the CPU, against which a worker is checked before it is timed.
///
/// The CPU worker ends before the checked worker loads, so the two copies of the model are never in
/// memory together.
#[derive(Default)]
pub struct EarlyCheck {
    /// `None` if the job has no such check. An error on the CPU is reported only if the worker to
    /// be checked gives logits.
    expected: Option<Result<Expected>>,
}

struct Expected {
    task: Task,
    /// The token that the CPU picked at each step, with that step's log-probabilities.
    steps: Vec<(u32, Vec<f64>)>,
}

impl EarlyCheck {
    pub fn prepare(job: &Job, wait_policy: &WaitPolicy) -> Self {
        let expect = |(launch, load_request): &(Launch, LoadRequest)| {
            let whole = &job.tasks[0].request;
            let request = RunRequest {
                ids: whole.ids[..whole.ids.len().min(EARLY_PROMPT_TOKENS)].to_vec(),
                count: whole.count.min(EARLY_STEPS),
                mask: whole.mask.clone(),
                ..RunRequest::default()
            };
            let (mut reference, _) = Worker::start(launch, load_request, wait_policy)?;
            let mut steps = Vec::new();
            let mut fed = request.ids.clone();
            for step in 0..request.count {
                let row = scores(&mut reference, &fed, 1, step > 0)?.remove(0);
                fed = vec![argmax(&row, &request.mask) as u32];
                steps.push((fed[0], row));
            }
            Ok(Expected { task: Task { request, ..Task::default() }, steps })
        };
        Self { expected: job.cpu_check.as_ref().map(expect) }
    }

    /// Fails if `worker` plainly disagrees with the CPU. Returns false if no check was possible.
    pub fn apply(&self, worker: &mut Worker) -> Result<bool> {
        self.judge(worker).context(CHECK_FAILED)
    }

    fn judge(&self, worker: &mut Worker) -> Result<bool> {
        let Some(expected) = self.expected.as_ref().filter(|_| worker.can(&Capability::Score))
        else {
            return Ok(false);
        };
        let Expected { task, steps } =
            expected.as_ref().map_err(|cause| anyhow!("the reference: {cause:#}"))?;
        let picks = worker.run(task)?.ids;
        ensure!(!picks.is_empty(), "the engine gave no tokens to judge");

        let mut errors = Vec::new();
        let mut fed = task.request.ids.as_slice();
        for (step, (pick, row)) in steps.iter().enumerate() {
            let got = scores(worker, fed, 1, step > 0)?.remove(0);
            errors.push(relative_error(&row[..got.len().min(row.len())], &got));
            fed = std::slice::from_ref(pick);
        }
        let error = mean_and_sd(&errors).0;
        ensure!(
            error < EARLY_TOLERANCE,
            "its logits are off by {:.0}% of their spread",
            100.0 * error
        );

        // Only the first differing pick is judged: after it, the two engines have seen different
        // tokens.
        if let Some((pick, (best, row))) =
            picks.iter().zip(steps).find(|(pick, (best, _))| *pick != best)
        {
            let margin = row.get(*pick as usize).map(|own| row[*best as usize] - own);
            ensure!(
                margin.is_some_and(|margin| margin < EARLY_MARGIN),
                "it picks tokens that are far from the likeliest"
            );
        }
        Ok(true)
    }
}
