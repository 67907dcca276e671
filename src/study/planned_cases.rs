//! A plan's cases, with what each will download and how much memory it will take.

use super::backend_config::{BackendConfig, ModelFormat};
use super::memory::ModelSize;
use super::model_spec::ModelSpec;
use super::plan::Plan;
use crate::workload::PromptSpec;
use anyhow::Result;
use serde::Serialize;
use std::collections::{HashMap, HashSet};

/// A case, as far as it is known before fetching.
#[derive(Serialize)]
pub struct PlannedCase {
    pub model: String,
    pub backend: String,
    pub prompt: String,
    /// The prompt's length. Null for a file, whose length depends on the tokenizer.
    pub tokens: Option<usize>,
    pub output_tokens: usize,
    /// Named only at the first case that needs it.
    pub download: Option<String>,
    pub download_bytes: Option<u64>,
    /// Null where it is not known, as for any engine but ours and llama.cpp.
    pub memory_bytes: Option<u64>,
}

/// What is known of the files that earlier cases need.
#[derive(Default)]
struct KnownFiles {
    /// The size of each model in each format. Finding it searches the caches, so it is done once.
    bytes: HashMap<(*const ModelSpec, ModelFormat), Option<u64>>,
    downloads: HashSet<String>,
}

impl KnownFiles {
    /// Gives the model's size, and what to download for it unless an earlier case does that.
    fn add(
        &mut self,
        model: &ModelSpec,
        format: ModelFormat,
        downloads: &mut Vec<(String, Option<u64>)>,
    ) -> Result<Option<u64>> {
        let key = (std::ptr::from_ref(model), format);
        if let Some(bytes) = self.bytes.get(&key) {
            return Ok(*bytes);
        }
        downloads.extend(
            model.download(format)?.filter(|(name, _)| self.downloads.insert(name.clone())),
        );
        Ok(*self.bytes.entry(key).or_insert(model.expected_bytes(format)))
    }
}

impl Plan {
    /// Each case with what it will download and need, in the order of the jobs.
    pub fn forecast(&self) -> Result<Vec<PlannedCase>> {
        let mut cases = Vec::new();
        let mut files = KnownFiles::default();
        for model in &self.models {
            let contexts = self.contexts_before_fetching(model)?;
            for config in &self.configs {
                for (prompt, context) in self.each_prompt().zip(&contexts) {
                    cases.push(self.planned_case(model, config, prompt, *context, &mut files)?);
                }
            }
        }
        Ok(cases)
    }

    fn planned_case(
        &self,
        model: &ModelSpec,
        config: &BackendConfig,
        prompt: Option<&PromptSpec>,
        context: usize,
        files: &mut KnownFiles,
    ) -> Result<PlannedCase> {
        let kind = prompt.map(|prompt| prompt.workload.kind).unwrap_or_default();
        let drafter = config.drafter.map(|index| &self.drafters[index]);
        let mut downloads = Vec::new();
        let mut model_sizes = Vec::new();
        for loaded in
            [Some(model), drafter, model.projector_for(config, prompt)].into_iter().flatten()
        {
            let file_bytes = files.add(loaded, config.format(), &mut downloads)?;
            let blueprint = loaded.shape.blueprint.as_ref();
            model_sizes.push(file_bytes.map(|file_bytes| ModelSize { file_bytes, blueprint }));
        }
        let model_sizes: Option<Vec<_>> = model_sizes.into_iter().collect();
        let memory = model_sizes.map(|sizes| config.memory(&sizes, context, kind));
        let (names, sizes): (Vec<String>, Vec<Option<u64>>) = downloads.into_iter().unzip();
        Ok(PlannedCase {
            model: match model.is_synthetic() {
                true => format!("{} (synthetic)", model.name),
                false => model.name.clone(),
            },
            backend: config.record(context).backend.plain_label(),
            prompt: prompt.map(|prompt| prompt.name.clone()).unwrap_or_default(),
            tokens: prompt.and_then(PromptSpec::fixed_tokens),
            output_tokens: prompt.map_or(0, |prompt| prompt.workload.output_tokens),
            download: (!names.is_empty()).then(|| names.join(", ")),
            download_bytes: sizes.into_iter().sum::<Option<u64>>().filter(|_| !names.is_empty()),
            memory_bytes: memory.and_then(|memory| memory.expected_bytes),
        })
    }
}
