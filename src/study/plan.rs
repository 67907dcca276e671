//! From options to a checked list of cases. Whatever can be refused is refused before any download.

use super::backend_config::{BackendConfig, ModelFormat};
use super::model_spec::{ModelShape, ModelSpec, PreparedModel};
use super::prompt::PromptSpec;
use super::{MatrixOptions, backend_config, matrix};
use crate::backend::EngineKind;
use crate::catalog::{Catalog, DEFAULT_MODEL};
use crate::measure::{BytesPerToken, Job};
use crate::results::{
    Prompt, Visible, Weights, {self},
};
use crate::study::lists;
use crate::worker::{Host, Task};
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const MIN_CONTEXT: usize = 2048;
const MAX_CASES: usize = 10_000;

pub struct Plan {
    models: Vec<ModelSpec>,
    configs: Vec<BackendConfig>,
    prompts: Vec<PromptSpec>,
    context: Option<usize>,
    raw: bool,
    catalogs: Vec<PathBuf>,
    pub host: Host,
}

/// A case, as far as it is known before fetching.
#[derive(Serialize)]
pub struct PlannedCase {
    pub model: String,
    pub backend: String,
    pub prompt: String,
    /// Null for a prompt file.
    pub tokens: Option<usize>,
    pub output_tokens: usize,
    /// Named only at the first case that needs it.
    pub download: Option<String>,
    pub download_bytes: Option<u64>,
    pub memory_bytes: Option<u64>,
}

impl Plan {
    /// `default_prompts` stand in when `--prompt` is not given.
    pub fn new(options: &MatrixOptions, default_prompts: &str) -> Result<Self> {
        Self::from_catalog(&Catalog::load(&options.catalog.catalog)?, options, default_prompts)
    }

    pub fn from_catalog(
        catalog: &Catalog,
        options: &MatrixOptions,
        default_prompts: &str,
    ) -> Result<Self> {
        let host = Host::open(backend_config::remote(&options.engine)?.as_ref())?;
        let configs = matrix::configs(options, host.device.usable_cores.unwrap_or(1))?;
        let has_server = configs.iter().any(|config| config.format() == ModelFormat::Name);
        ensure!(
            !has_server || !options.model.is_empty(),
            "--backend server needs a model; give --model the name that the server knows"
        );
        ensure!(
            !has_server || !options.catalog.synthetic,
            "a server has its own weights; leave out --synthetic"
        );
        let models = lists::split("--model", &options.model, DEFAULT_MODEL)?;
        let prompts = lists::split("--prompt", &options.prompt, default_prompts)?;
        let mut prompts = PromptSpec::parse_all(&prompts, options.output_tokens, options.visible)?;
        let cases = models.len() * configs.len() * prompts.len();
        ensure!(
            cases <= MAX_CASES,
            "{cases} cases are over the limit of {MAX_CASES}; ask for fewer"
        );
        let mut models = models
            .iter()
            .map(|typed| ModelSpec::resolve(typed, catalog, &configs, options))
            .collect::<Result<Vec<_>>>()?;
        lists::number_repeats(models.iter_mut().map(|spec_of_model| &mut spec_of_model.name));
        lists::number_repeats(prompts.iter_mut().map(|prompt| &mut prompt.name));

        let plan = Self {
            models,
            configs,
            prompts,
            context: options.context,
            raw: options.raw,
            catalogs: options.catalog.catalog.clone(),
            host,
        };
        for spec_of_model in &plan.models {
            for prompt in &plan.prompts {
                plan.context_for(
                    &spec_of_model.name,
                    &spec_of_model.shape,
                    prompt,
                    prompt.fixed_tokens().unwrap_or(1),
                )?;
            }
        }
        Ok(plan)
    }

    /// The user's files, which no output may replace.
    pub fn input_paths(&self) -> Vec<&Path> {
        let models = self.models.iter().filter_map(ModelSpec::own_path);
        let prompts = self.prompts.iter().filter_map(PromptSpec::path);
        models.chain(prompts).chain(self.catalogs.iter().map(PathBuf::as_path)).collect()
    }

    pub fn engines(&self) -> impl Iterator<Item = EngineKind> {
        self.configs.iter().map(|config| config.engine)
    }

    pub fn has_visible_prompt(&self) -> bool {
        self.prompts.iter().any(|prompt| prompt.is_visible)
    }

    pub fn has_synthetic_model(&self) -> bool {
        self.models.iter().any(ModelSpec::is_synthetic)
    }

    fn context_for(
        &self,
        model: &str,
        shape: &ModelShape,
        prompt: &PromptSpec,
        tokens: usize,
    ) -> Result<usize> {
        let (trained, needed) =
            (shape.trained_context.unwrap_or(usize::MAX), tokens + prompt.output_tokens);
        let too_long = format!(
            "the prompt {} needs {needed} positions ({tokens} in, {} out)",
            prompt.name, prompt.output_tokens
        );
        ensure!(
            needed <= trained,
            "{too_long}, and the context of {model} is {trained}; use a shorter prompt or fewer output tokens"
        );
        let Some(context) = self.context else { return Ok(needed.max(MIN_CONTEXT.min(trained))) };
        ensure!(
            needed <= context,
            "{too_long}, and --context is {context}; raise it or leave it out"
        );
        ensure!(
            context <= trained,
            "--context {context} is beyond the context of {model}, which is {trained}; lower it"
        );
        Ok(context)
    }

    /// In the order of the jobs.
    pub fn forecast(&self) -> Result<Vec<PlannedCase>> {
        let (mut cases, mut downloads) = (Vec::new(), BTreeMap::new());
        for spec_of_model in &self.models {
            for config in &self.configs {
                let (mut download, bytes) = (
                    spec_of_model.download(config.format())?,
                    spec_of_model.expected_bytes(config.format()),
                );
                for prompt in &self.prompts {
                    let context = self.context_for(
                        &spec_of_model.name,
                        &spec_of_model.shape,
                        prompt,
                        prompt.fixed_tokens().unwrap_or(1),
                    )?;
                    let (download, download_bytes) = download
                        .take()
                        .filter(|(name, bytes)| downloads.insert(name.clone(), *bytes).is_none())
                        .unzip();
                    cases.push(PlannedCase {
                        model: if spec_of_model.is_synthetic() {
                            format!("{} (synthetic)", spec_of_model.name)
                        } else {
                            spec_of_model.name.clone()
                        },
                        backend: config.record(context).backend.path(),
                        prompt: prompt.name.clone(),
                        tokens: prompt.fixed_tokens(),
                        output_tokens: prompt.output_tokens,
                        download,
                        download_bytes: download_bytes.flatten(),
                        memory_bytes: bytes.map(|bytes| {
                            config.memory_bytes(
                                bytes,
                                spec_of_model.shape.blueprint.as_ref(),
                                context,
                            )
                        }),
                    });
                }
            }
        }
        Ok(cases)
    }

    /// Fetches each model and tokenizes each prompt. Jobs are ordered by model, backend, then prompt.
    pub fn jobs(&mut self) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        for spec_of_model in &self.models {
            let prepared = spec_of_model.fetch(self.raw, &mut self.host)?;
            let fit = |spec: &PromptSpec| {
                let Some(tokenizer) = &prepared.tokenizer else { return Ok(None) };
                let context = prepared.shape.trained_context.unwrap_or(super::options::MAX_TOKENS);
                ensure!(
                    !spec.surely_exceeds(context, tokenizer)?,
                    "the prompt {} is over the limit of the model's context, {context} tokens; use a shorter prompt",
                    spec.name
                );
                spec.fit(tokenizer, prepared.template.as_ref()).map(Some)
            };
            let fitted = self
                .prompts
                .iter()
                .map(fit)
                .collect::<Result<Vec<_>>>()
                .with_context(|| format!("cannot run {}", spec_of_model.name))?;
            for config in &self.configs {
                for (spec, fitted) in self.prompts.iter().zip(&fitted) {
                    let work = fitted
                        .clone()
                        .filter(|_| config.format() != ModelFormat::Name)
                        .unwrap_or_else(|| spec.as_text(self.raw));
                    jobs.push(self.job(&prepared, config, spec, work)?);
                }
            }
        }
        Ok(jobs)
    }

    fn job(
        &self,
        prepared: &PreparedModel,
        config: &BackendConfig,
        spec: &PromptSpec,
        (prompt, tasks): (Prompt, Vec<Task>),
    ) -> Result<Job> {
        let (local, has_ids) = (&prepared.formats[&config.format()], !prompt.ids.is_empty());
        let blueprint = prepared.shape.blueprint.as_ref();
        let context = self.context_for(
            &local.record.name,
            &prepared.shape,
            spec,
            if has_ids { prompt.tokens } else { spec.most_tokens() },
        )?;
        let mut record = results::Case {
            model: local.record.clone(),
            visible: spec.is_visible.then(Visible::default),
            ..config.record(context)
        };
        if local.record.weights == Weights::Synthetic && spec.path().is_some() {
            record.warn("synthetic weights have a stand-in vocabulary, so this prompt has more tokens than it would with the real model; use --prompt P:N".to_owned());
        }
        if local.record.weights == Weights::Synthetic && spec.is_visible {
            record.warn("synthetic weights reply with noise, which seldom ends by itself; use the real model for what a person sees".to_owned());
        }
        let depth = (prompt.tokens + prompt.output_tokens / 2)
            .min(record.backend.kv_window.unwrap_or(usize::MAX));
        Ok(Job {
            launch: config.launch.clone(),
            setup: config.setup(&local.path, context),
            record: results::Case { prompt, ..record },
            tasks,
            tokenizer: prepared.tokenizer.clone().filter(|_| has_ids),
            memory_bytes: config.memory_bytes(local.record.bytes.unwrap_or(0), blueprint, context),
            bytes_per_token: local.read_bytes.zip(blueprint).map(|(weight_bytes, blueprint)| {
                BytesPerToken { weight_bytes, cache_values: blueprint.cache_values_read(depth) }
            }),
            reference: config.reference(&local.path, context)?.filter(|_| blueprint.is_some()),
        })
    }
}
