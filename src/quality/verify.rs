//! Whether a backend computes what the built-in engine does on the CPU.

use crate::measure::agreement::Agreement;
use crate::measure::{Job, agreement, record};
use crate::protocol::CodePath;
use crate::results;
use crate::worker::{WaitPolicy, Worker};
use serde::Serialize;

/// The largest KL divergence or mean margin that passes, in nats a token.
const TOLERANCE: f64 = 0.1;
/// The tolerance where each engine has quantized the model in its own way.
const TOLERANCE_ACROSS_WEIGHTS: f64 = 1.5;

#[derive(Serialize)]
pub struct Verification {
    pub model: String,
    pub prompt: String,
    pub backend: String,
    pub reference: String,
    pub passed: bool,
    pub tolerance: f64,
    /// Whether the backend and the reference ran the same weights.
    #[serde(skip)]
    pub has_same_weights: bool,
    #[serde(flatten)]
    pub agreement: Option<Agreement>,
    pub error: Option<String>,
}

/// Compares `job` with `reference`, which is the same model and prompt on the built-in engine, on
/// this machine's CPU.
pub fn verify(job: &Job, reference: &Job, wait_policy: &WaitPolicy) -> Verification {
    let mut case = job.record.clone();
    let mut reference_case = reference.record.clone();
    let mut load_request = reference.load_request.clone();
    load_request.settings = job
        .load_request
        .settings
        .filtered(|setting| setting.changes_output)
        .or(&load_request.settings);
    // Comparing a code path with itself would prove nothing, so the reference then takes the
    // portable path.
    let is_the_reference = (&job.launch, &job.load_request.engine, &job.load_request.device)
        == (&reference.launch, &load_request.engine, &load_request.device)
        && job.load_request.settings.kernels.is_none();
    if is_the_reference && crate::engine::candle_runs_here() {
        load_request.settings.kernels = Some(CodePath::Portable);
    }
    reference_case.backend.requested = load_request.settings.clone();
    let mut compare = || {
        let (mut candidate, loaded) = job.start_worker(wait_policy)?;
        record::load(&mut case, &loaded)?;
        let (mut reference_worker, loaded) =
            Worker::start(&reference.launch, &load_request, wait_policy)?;
        record::load(&mut reference_case, &loaded)?;
        agreement::compare(
            &mut reference_worker,
            &mut candidate,
            &reference.tasks[0],
            reference.tokenizer.as_deref(),
        )
    };
    let outcome = compare();
    let is_unquantized = |job: &Job| job.record.model.bits_per_weight > Some(15.0);
    let has_same_weights = job.record.model.sha256 == reference.record.model.sha256
        || (is_unquantized(job) && is_unquantized(reference));
    let tolerance = if has_same_weights { TOLERANCE } else { TOLERANCE_ACROSS_WEIGHTS };
    Verification {
        model: case.model.label(),
        prompt: case.prompt.name.clone(),
        backend: case.backend.plain_label(),
        reference: reference_case.backend.plain_label(),
        passed: outcome.as_ref().is_ok_and(|found| {
            found.mean_margin <= tolerance && found.kl.is_none_or(|kl| kl <= tolerance)
        }),
        tolerance,
        has_same_weights,
        error: outcome.as_ref().err().map(|error| results::redact(&format!("{error:#}"))),
        agreement: outcome.ok(),
    }
}
