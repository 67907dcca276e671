//! Measures how well models predict a text, and how near they stay to a reference.

use super::shared::start;
use crate::backend::BackendName;
use crate::catalog::{Variant, names_checkpoint};
use crate::measure::Job;
use crate::protocol::DeviceName;
use crate::quality::perplexity::{SHORTEST_CHUNK_TOKENS, ScoredText};
use crate::results::{Destination, ResultFile, Weights};
use crate::study::{Plan, Study, lists};
use crate::support::monitor::Monitor;
use crate::support::{files, text};
use crate::worker::Host;
use crate::workload::ESSAY;
use crate::workload::WorkloadOptions;
use anyhow::{Result, ensure};
use std::path::PathBuf;

const DEFAULT_CHUNK_TOKENS: usize = 512;
const MAX_TEXT_BYTES: u64 = 20_000_000;
const NO_SYNTHETIC: &str = "synthetic weights are random, so they have no quality; use real ones";

#[derive(Clone, Default)]
pub struct QualityOptions {
    /// The model to measure KL and top-1 agreement against.
    pub reference: Option<String>,
    /// The text to predict, in place of the bundled essay.
    pub text: Option<PathBuf>,
    pub most_chunks: Option<usize>,
    pub out: Option<PathBuf>,
}

/// Scores a text in chunks as long as the study's context. Gives the results, and whether saving them worked.
pub fn quality(
    study: &Study,
    options: &QualityOptions,
    monitor: &Monitor,
) -> Result<(ResultFile, Result<()>)> {
    ensure!(
        study.prompts.is_empty(),
        "quality takes no --prompt or --examples; give the text with --text"
    );
    let text = read_text(options, study.context.unwrap_or(DEFAULT_CHUNK_TOKENS))?;
    let workload = WorkloadOptions { raw: true, ..study.workload.clone() };
    let study = &Study { context: Some(text.chunk_tokens), workload, ..study.clone() };
    let mut host = start::open_host(study, monitor)?;
    let plan = start::plan(study, &host, None)?;
    let reference_plan =
        options.reference.as_ref().map(|model| plan_reference(study, model, &host)).transpose()?;
    ensure!(!plan.has_synthetic_model(), NO_SYNTHETIC);
    let inputs = [&plan]
        .into_iter()
        .chain(&reference_plan)
        .flat_map(Plan::input_paths)
        .chain(options.text.as_deref());
    let mut destination =
        Destination::if_given(options.out.as_deref(), &inputs.collect::<Vec<_>>())?;

    let mut results = start::begin(study, &plan, &mut host, monitor)?.results;
    let reference = match reference_plan {
        Some(plan) => plan.prepare(&mut host, monitor)?.into_iter().next(),
        None => None,
    };
    let jobs = plan.prepare(&mut host, monitor)?;
    let all: Vec<&Job> = reference.iter().chain(&jobs).collect();
    ensure!(all.iter().all(|job| job.record.model.weights != Weights::Synthetic), NO_SYNTHETIC);
    // Models share one pass with their reference. Without one, each may have a vocabulary of its own.
    for together in all.chunks(if reference.is_some() { all.len() } else { 1 }) {
        results.quality.extend(text.score(
            together,
            reference.is_some(),
            &study.wait_policy(monitor),
        )?);
    }
    let saved = destination.save(&results);
    Ok((results, saved))
}

fn read_text(options: &QualityOptions, chunk_tokens: usize) -> Result<ScoredText> {
    ensure!(
        chunk_tokens >= SHORTEST_CHUNK_TOKENS,
        "a chunk of {chunk_tokens} tokens has too little to score; raise --context"
    );
    let (name, prose) = match &options.text {
        Some(path) => (files::name_of(path), text::read(path, MAX_TEXT_BYTES)?),
        None => ("the bundled essay".to_owned(), ESSAY.replace('\r', "")),
    };
    Ok(ScoredText {
        name,
        prose,
        chunk_tokens,
        most_chunks: options.most_chunks.unwrap_or(usize::MAX),
    })
}

/// Plans the reference model on the study's first backend. A checkpoint is converted at 16 bits.
fn plan_reference(study: &Study, model: &str, host: &Host) -> Result<Plan> {
    let mut backends = lists::split("--backend", &study.backends, DeviceName::Cpu.name())?;
    backends.truncate(1);
    let converts = names_checkpoint(model)
        && BackendName::parse(&backends[0])
            .is_ok_and(|name| name.engine.python_runtime().is_none());
    let quants = converts.then_some(Variant::F16).into_iter().collect();
    let models = vec![model.to_owned()];
    start::plan(&Study { models, quants, backends, ..study.clone() }, host, None)
}
