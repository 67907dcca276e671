//! From options to a checked list of cases. Whatever can be refused is refused before any download.

pub mod lists;
mod options;
mod prompt;
mod target;

pub use options::{CatalogOptions, MatrixOptions, ProtocolOptions};

use crate::catalog::{Catalog, DEFAULT_MODEL, Fetched, Model};
use crate::engine::arch;
use crate::engine::blueprint::Blueprint;
use crate::gguf::{ChatTemplate, Gguf, Metadata, Tokenizer, Value};
use crate::measure::Job;
use crate::results::{self, Weights};
use anyhow::{Context, Result, ensure};
use prompt::PromptSpec;
use std::{collections::BTreeMap, path::Path, rc::Rc};
use target::Target;

const MIN_CONTEXT: usize = 2048;
const MAX_CASES: usize = 10_000;

pub struct Plan {
    models: Vec<Model>,
    targets: Vec<Target>,
    prompts: Vec<PromptSpec>,
    context: Option<usize>,
    raw: bool,
}

/// What a plan will take, as far as that is known before fetching.
pub struct Forecast {
    pub cases: usize,
    pub download_bytes: u64,
    pub downloads_of_unknown_size: usize,
    pub largest_worker_bytes: Option<u64>,
}

impl Plan {
    /// `default_prompts` stand in when `--prompt` is not given.
    pub fn new(options: &MatrixOptions, default_prompts: &str) -> Result<Self> {
        let catalog = Catalog::load(&options.catalog.catalog)?;
        let targets = target::matrix(options)?;
        let models = lists::split("--model", &options.model, DEFAULT_MODEL)?;
        let mut models: Vec<Model> = models
            .iter()
            .map(|typed| catalog.resolve(typed, options.catalog.synthetic))
            .collect::<Result<_>>()?;
        let prompts = lists::split("--prompt", &options.prompt, default_prompts)?;
        let mut prompts = PromptSpec::parse_all(&prompts, options.output_tokens)?;
        lists::number_repeats(models.iter_mut().map(|model| &mut model.name));
        lists::number_repeats(prompts.iter_mut().map(|prompt| &mut prompt.name));

        let plan = Self { models, targets, prompts, context: options.context, raw: options.raw };
        ensure!(
            plan.cases() <= MAX_CASES,
            "{} cases are over the limit of {MAX_CASES}; ask for fewer",
            plan.cases()
        );
        plan.models.iter().try_for_each(|model| plan.check_early(model))?;
        Ok(plan)
    }

    fn cases(&self) -> usize {
        self.models.len() * self.targets.len() * self.prompts.len()
    }

    /// The user's files, which no output may replace.
    pub fn input_paths(&self) -> Vec<&Path> {
        let models = self.models.iter().filter_map(|model| Some(model.own_path()?.as_path()));
        models.chain(self.prompts.iter().filter_map(PromptSpec::path)).collect()
    }

    fn check_early(&self, model: &Model) -> Result<()> {
        let metadata = match (model.own_path(), model.layout()) {
            (Some(path), _) => {
                let file = Gguf::open(path)?;
                self.check_file(&model.name, &file)?;
                file.metadata
            }
            (None, Ok(layout)) => layout.metadata,
            (None, Err(_)) => return Ok(()),
        };
        for prompt in &self.prompts {
            self.context_for(
                &model.name,
                &metadata,
                &prompt.name,
                prompt.fixed_tokens().unwrap_or(1),
                prompt.output_tokens,
            )?;
        }
        Ok(())
    }

    /// The file's blueprint, which is required only if one of our own engines is to run it.
    fn check_file(&self, name: &str, file: &Gguf) -> Result<Option<Blueprint>> {
        match arch::check(file) {
            Err(_) if !self.targets.iter().any(Target::runs_on_candle) => Ok(None),
            checked => checked.map(Some).with_context(|| format!("cannot run {name}")),
        }
    }

    fn context_for(
        &self,
        model: &str,
        metadata: &Metadata,
        prompt: &str,
        tokens: usize,
        output_tokens: usize,
    ) -> Result<usize> {
        let trained = metadata
            .optional(&format!("{}.context_length", metadata.architecture()?), Value::as_count)?
            .unwrap_or(usize::MAX);
        let needed = tokens + output_tokens;
        let too_long = format!(
            "the prompt {prompt} needs {needed} positions ({tokens} in, {output_tokens} out)"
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

    pub fn forecast(&self) -> Result<Forecast> {
        let longest = self
            .prompts
            .iter()
            .map(|prompt| prompt.fixed_tokens().unwrap_or(0) + prompt.output_tokens)
            .max();
        let context = self.context.unwrap_or(longest.unwrap_or(0).max(MIN_CONTEXT));
        let mut downloads = BTreeMap::new();
        let mut largest_worker_bytes = None;
        for model in &self.models {
            downloads.extend(model.download()?);
            let blueprint = model.layout().ok().map(|layout| layout.blueprint);
            let workers = self.targets.iter().filter_map(|target| {
                Some(target.memory_bytes(model.expected_bytes()?, blueprint.as_ref(), context))
            });
            largest_worker_bytes = largest_worker_bytes.max(workers.max());
        }
        Ok(Forecast {
            cases: self.cases(),
            download_bytes: downloads.values().flatten().sum(),
            downloads_of_unknown_size: downloads.values().filter(|bytes| bytes.is_none()).count(),
            largest_worker_bytes,
        })
    }

    /// Fetches each model and tokenizes each prompt. Jobs are ordered by model, backend, then prompt.
    pub fn jobs(&self) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        for model in &self.models {
            self.add_jobs(model.fetch()?, &mut jobs)?;
        }
        Ok(jobs)
    }

    fn add_jobs(
        &self,
        Fetched { path, file, record: model }: Fetched,
        jobs: &mut Vec<Job>,
    ) -> Result<()> {
        let cannot_run = || format!("cannot run {}", model.name);
        let blueprint = self.check_file(&model.name, &file)?;
        let tokenizer = Rc::new(Tokenizer::new(&file.metadata).with_context(cannot_run)?);
        let template = if self.raw {
            None
        } else {
            ChatTemplate::of(&file.metadata, &tokenizer).with_context(cannot_run)?
        };
        let fit = |spec: &PromptSpec| {
            let prompt = spec.fit(&tokenizer, template.as_ref()).with_context(cannot_run)?;
            let context = self.context_for(
                &model.name,
                &file.metadata,
                &prompt.name,
                prompt.tokens,
                prompt.output_tokens,
            )?;
            let stand_in = model.weights == Weights::Synthetic && spec.path().is_some();
            let warning = stand_in.then(|| "synthetic weights have a stand-in vocabulary, so this prompt has more tokens than it would with the real model; use --prompt P:N".to_owned());
            Ok((prompt, context, warning))
        };
        let prompts = self.prompts.iter().map(fit).collect::<Result<Vec<_>>>()?;

        for target in &self.targets {
            for (prompt, context, warning) in &prompts {
                let record = results::Case {
                    model: model.clone(),
                    backend: target.record(*context),
                    prompt: prompt.clone(),
                    warnings: target.warnings.iter().chain(warning).cloned().collect(),
                    ..results::Case::default()
                };
                jobs.push(Job {
                    launch: target.launch.clone(),
                    setup: target.setup(&path, *context),
                    record,
                    tokenizer: Some(Rc::clone(&tokenizer)),
                    memory_bytes: target.memory_bytes(file.bytes, blueprint.as_ref(), *context),
                });
            }
        }
        Ok(())
    }
}
