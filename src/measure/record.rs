//! Writes what a worker reports into its case.

use super::Job;
use super::protocol::{Generated, Loaded};
use crate::device::Memory;
use crate::results::{Case, Output, Run, Status};
use crate::support::{hash, text};

pub fn load(case: &mut Case, loaded: &Loaded) {
    case.load_ms = case.load_ms.or(loaded.load_ms);
    case.backend.runtime = loaded.description.runtime.clone();
    loaded.description.warnings.iter().for_each(|warning| case.warn(text::without_paths(warning)));
}

pub fn peaks(case: &mut Case, memory: Memory) {
    case.peak_memory_bytes = case.peak_memory_bytes.max(memory.peak_memory_bytes);
    case.peak_footprint_bytes = case.peak_footprint_bytes.max(memory.peak_footprint_bytes);
    case.gpu_memory_bytes = case.gpu_memory_bytes.max(memory.gpu_memory_bytes);
}

pub fn run(case: &mut Case, job: &Job, run: Run, generated: Generated) {
    match &case.output {
        Some(first) if first.ids != generated.ids => {
            case.warn("the output differs between runs, so this engine is not deterministic or keeps state".to_owned());
        }
        Some(_) => {}
        None => {
            let text = job
                .tokenizer
                .as_ref()
                .map(|tokenizer| tokenizer.decode(&generated.ids))
                .unwrap_or_default();
            case.output =
                Some(Output { sha256: hash::sha256(text.as_bytes()), text, ids: generated.ids });
        }
    }
    case.runs.push(run);
    case.summarize();
}

pub fn failure(case: &mut Case, error: &anyhow::Error) {
    (case.status, case.error) = (Status::Failed, Some(text::without_paths(&format!("{error:#}"))));
    case.summarize();
}
