//! From a study to a checked list of cases.
//!
//! Planning reads the user's files and looks in the caches. It may ask an engine about its
//! options, but it keeps, downloads and loads nothing, so what can be refused is refused before that.

use super::backend_config::{BackendConfig, ModelFormat};
use super::definition::Study;
use super::model_spec::{ModelShape, ModelSpec};
use super::{images, lists, matrix, speculation};
use crate::catalog::{Catalog, DEFAULT_MODEL};
use crate::protocol::{Device, EngineKind, LlamaRoute, Settings};
use crate::worker::Launch;
use crate::workload::{Kind, PromptSpec, Prompts, Use, check_is_not_prose};
use anyhow::{Result, ensure};
use itertools::Itertools;
use std::path::{Path, PathBuf};
use std::time::Duration;

const MIN_CONTEXT: usize = 2048;

pub struct Plan {
    pub(super) models: Vec<ModelSpec>,
    pub(super) drafters: Vec<ModelSpec>,
    pub(super) configs: Vec<BackendConfig>,
    /// The prompts. A study that only scores a text has none.
    pub(super) prompts: Prompts,
    pub(super) context: Option<usize>,
    pub(super) raw: bool,
    pub(super) keep_text: bool,
    /// The longest that one request to a worker may take.
    pub(super) timeout: Duration,
    option_files: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

impl Plan {
    /// Whether any case reaches llama.cpp through its server.
    pub fn uses_llama_server(&self) -> bool {
        let mut routes =
            self.configs.iter().map(|config| &config.load_request.settings.llama_route);
        routes.any(|route| *route == Some(LlamaRoute::Server))
    }

    /// Has every case run by this worker.
    pub fn launch_all_with(&mut self, launch: &Launch) {
        self.configs.iter_mut().for_each(|config| config.launch = launch.clone());
    }

    /// Plans `study` for `device`. `default_prompts` are used if the study names none.
    pub fn new(
        study: &Study,
        catalog: &Catalog,
        device: &Device,
        default_prompts: Option<&str>,
    ) -> Result<Self> {
        if !study.workload.has_examples() {
            study.prompts.iter().try_for_each(|typed| check_is_not_prose(typed))?;
        }
        let typed = |default| lists::split("--prompt", &study.prompts, default);
        let mut prompts = match default_prompts {
            None => Prompts::parse(&[], &study.workload)?,
            Some(default) if study.repeated.is_empty() => {
                Prompts::parse(&typed(default)?, &study.workload)?
            }
            Some(default) => Prompts::repeat(&study.repeated, &typed(default)?, &study.workload)?,
        };
        lists::number_repeats(prompts.specs.iter_mut().map(|prompt| &mut prompt.name));
        Self::with_prompts(study, catalog, device, prompts)
    }

    /// The plan of another study that has this one's prompts. They are not read again, which a pipe would not allow.
    pub fn for_other(&self, study: &Study, catalog: &Catalog, device: &Device) -> Result<Self> {
        Self::with_prompts(study, catalog, device, self.prompts.clone())
    }

    fn with_prompts(
        study: &Study,
        catalog: &Catalog,
        device: &Device,
        prompts: Prompts,
    ) -> Result<Self> {
        let has_images = prompts.specs.iter().any(PromptSpec::has_images);
        let names = lists::split("--model", &study.models, DEFAULT_MODEL)?;
        let names = lists::with_quants(names, &study.quants, catalog)?;
        let mut warnings = prompts.warnings.clone();
        let cases_per_config = names.len().saturating_mul(prompts.specs.len().max(1));
        let matrix::Matrix { mut configs, warnings: of_settings } =
            matrix::build(study, device.usable_cores.unwrap_or(1), cases_per_config, has_images)?;
        warnings.extend(of_settings);
        if configs.iter().any(|config| config.format() == ModelFormat::Name) {
            ensure!(
                !study.models.is_empty(),
                "--backend server needs a model; give --model the name that the server knows"
            );
            ensure!(!study.synthetic, "a server has its own weights; leave out --synthetic");
        }
        if study.synthetic {
            let mut kinds = prompts.specs.iter().map(|prompt| prompt.workload.kind);
            kinds.try_for_each(|kind| kind.check_suits(Use::SyntheticWeights))?;
        }
        let drafters = speculation::resolve_drafters(&mut configs, catalog, study)?;
        let mut models = names
            .iter()
            .map(|(typed, quant)| ModelSpec::resolve(typed, *quant, catalog, &configs, study))
            .collect::<Result<Vec<_>>>()?;
        lists::number_repeats(models.iter_mut().map(|model| &mut model.name));
        images::add_projectors(&mut models, &configs, catalog, study, has_images)?;

        let option_files = study
            .catalogs
            .iter()
            .chain(&study.suite_path)
            .chain(&prompts.system_path)
            .chain(&study.workload.json_schema);
        let plan = Self {
            models,
            drafters,
            configs,
            context: study.context,
            keep_text: study.keep_text,
            timeout: study.request_timeout(),
            raw: study.workload.raw || prompts.specs.iter().any(|prompt| prompt.workload.is_raw),
            option_files: option_files.cloned().chain(study.programs.paths()).collect(),
            prompts,
            warnings,
        };
        if plan.engines().any(|engine| *engine == EngineKind::Server) {
            plan.check_suits(Use::Server)?;
            ensure!(
                !plan.has_fresh_prompts_for_server() || study.repetition.runs <= Some(1),
                "bench cannot restart a server, which would have seen each prompt after the first round; leave out --runs, and give more prompts"
            );
        }
        if plan.configs.iter().any(|config| config.launch.is_in_process()) {
            plan.check_suits(Use::InProcess)?;
        }
        if plan.has_synthetic_model() {
            plan.check_suits(Use::SyntheticWeights)?;
        }
        ensure!(
            plan.prompts.schema.is_none()
                || plan.engines().all(|engine| *engine != EngineKind::Litert),
            "litert gives no logits, so it cannot make a reply follow a schema; leave out --json-schema, or that backend"
        );
        for model in &plan.models {
            plan.contexts_before_fetching(model)?;
        }
        plan.check_speculation()?;
        plan.check_engine_options()?;
        Ok(plan)
    }

    fn check_engine_options(&self) -> Result<()> {
        // Asking an engine starts a program, so configs that it cannot tell apart are checked once.
        let distinct = self.configs.iter().unique_by(|config| {
            let settings = &config.load_request.settings;
            (&config.load_request.engine, Settings { threads: None, ..settings.clone() })
        });
        for config in distinct {
            config.check_engine_options()?;
            for model in &self.models {
                // The exact context may depend on the prompt's tokens, and is checked once those are known.
                let largest_context = self.context.or(model.shape.trained_context);
                config.check_fits_context(largest_context.unwrap_or(usize::MAX))?;
            }
        }
        Ok(())
    }

    fn check_speculation(&self) -> Result<()> {
        for config in
            self.configs.iter().filter(|config| config.load_request.settings.speculate.is_some())
        {
            ensure!(
                self.each_prompt().all(|prompt| prompt
                    .is_some_and(|prompt| prompt.workload.kind == Kind::FreshPrompts)),
                "speculation is measured only by `bench run` and `bench gate`, on prompts that a worker has not seen; add --fresh-prompts there"
            );
            if let Some(drafter) = config.drafter.map(|place| &self.drafters[place]) {
                self.models
                    .iter()
                    .try_for_each(|model| speculation::check_sizes(config, model, drafter))?;
            }
        }
        Ok(())
    }

    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.prompts.specs.iter().map(|prompt| prompt.workload.kind)
    }

    /// Fails with the reason if one of its workloads does not suit `wanted`.
    pub fn check_suits(&self, wanted: Use) -> Result<()> {
        ensure!(
            !matches!(wanted, Use::Gate) || !self.has_fresh_prompts_for_server(),
            "a gate repeats its prompts, and bench cannot restart a server that has seen them; use `bench run --baseline`"
        );
        self.kinds().try_for_each(|kind| kind.check_suits(wanted))
    }

    fn has_fresh_prompts_for_server(&self) -> bool {
        self.kinds().any(|kind| kind == Kind::FreshPrompts)
            && self.engines().any(|engine| *engine == EngineKind::Server)
    }

    /// The user's files, which no output may replace.
    pub fn input_paths(&self) -> Vec<&Path> {
        let models = self.models.iter().chain(&self.drafters).flat_map(ModelSpec::input_paths);
        let prompts = self.prompts.specs.iter().filter_map(|prompt| prompt.path.as_deref());
        let images = self.prompts.specs.iter().flat_map(PromptSpec::images);
        models
            .chain(prompts)
            .chain(images.filter_map(|image| image.path()))
            .chain(self.option_files.iter().map(PathBuf::as_path))
            .collect()
    }

    pub fn engines(&self) -> impl Iterator<Item = &EngineKind> {
        self.configs.iter().map(|config| &config.load_request.engine)
    }

    pub fn uses_accelerator(&self) -> bool {
        self.configs.iter().any(|config| config.load_request.device.is_accelerator())
    }

    pub fn has_synthetic_model(&self) -> bool {
        self.models.iter().any(ModelSpec::is_synthetic)
    }

    /// The positions to allocate for a prompt of `tokens`, or for a study that has no prompt.
    pub(super) fn context_for(
        &self,
        model: &str,
        shape: &ModelShape,
        prompt: Option<(&PromptSpec, usize)>,
    ) -> Result<usize> {
        let trained = shape.trained_context.unwrap_or(usize::MAX);
        let mut needed = 0;
        if let Some((PromptSpec { name, workload, .. }, tokens)) = prompt {
            let output_tokens = workload.output_tokens;
            needed = tokens + output_tokens;
            let too_long = format!(
                "the prompt {name} needs {needed} positions ({tokens} in, {output_tokens} out)"
            );
            ensure!(
                needed <= trained,
                "{too_long}, and the context of {model} is {trained}; use a shorter prompt or fewer output tokens"
            );
            if let Some(context) = self.context {
                ensure!(
                    needed <= context,
                    "{too_long}, and --context is {context}; raise it or leave it out"
                );
            }
        }
        // Only the engine knows a picture's tokens, so room is added for a guess, and the guess
        // never refuses a prompt.
        let wanted = needed + prompt.map_or(0, |(prompt, _)| prompt.image_room_tokens());
        let Some(context) = self.context else { return Ok(wanted.max(MIN_CONTEXT).min(trained)) };
        ensure!(
            context <= trained,
            "--context {context} is beyond the context of {model}, which is {trained}; lower it"
        );
        Ok(context)
    }

    /// Each prompt, or `None` once if there are none.
    pub(super) fn each_prompt(&self) -> impl Iterator<Item = Option<&PromptSpec>> {
        let specs = &self.prompts.specs;
        specs.iter().map(Some).chain(specs.is_empty().then_some(None))
    }

    /// The context for each prompt. A file's length is not known yet, and is taken to be one token.
    pub(super) fn contexts_before_fetching(&self, model: &ModelSpec) -> Result<Vec<usize>> {
        let sized =
            self.each_prompt().map(|prompt| prompt.map(|prompt| (prompt, prompt.fewest_tokens())));
        sized.map(|prompt| self.context_for(&model.name, &model.shape, prompt)).collect()
    }
}
