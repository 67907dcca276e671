//! From a plan to jobs: models are fetched and sent to their device, prompts are tokenized, and a GPU's kernels are tuned.

use super::backend_config::{BackendConfig, ModelFormat};
use super::memory::ModelSize;
use super::model_spec::PreparedModel;
use super::plan::Plan;
use super::speculation;
use crate::measure::{BytesPerToken, Job, tuning};
use crate::protocol::LoadRequest;
use crate::results::{Case, Prompt, Weights};
use crate::settings::MAX_TOKENS;
use crate::support::monitor::Monitor;
use crate::worker::{Host, Task, WaitPolicy};
use crate::workload::{PromptSpec, Use};
use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use std::sync::Arc;

/// A prompt as a result records it, and the tasks that run it.
type Work = (Prompt, Vec<Task>);

/// The models that one job loads.
#[derive(Clone, Copy)]
struct JobModels<'a> {
    model: &'a PreparedModel,
    drafter: Option<&'a PreparedModel>,
    projector: Option<&'a PreparedModel>,
}

impl Plan {
    /// Jobs are ordered by model, then backend, then prompt.
    pub fn prepare(&self, host: &mut Host, monitor: &Monitor) -> Result<Vec<Job>> {
        if self.configs.iter().any(BackendConfig::runs_our_script) {
            crate::backend::python::write_scripts()?;
        }
        let configs = self.configs.iter().map(|config| config.delivered(host, monitor));
        let configs = configs.collect::<Result<Vec<_>>>()?;
        // A drafter gets ids, and so needs no template.
        let drafters = self.drafters.iter().map(|drafter| drafter.fetch(true, host, monitor));
        let drafters = drafters.collect::<Result<Vec<_>>>()?;
        let mut jobs = Vec::new();
        for spec in &self.models {
            // The projector is fetched before the model, since the repository may turn out to have none.
            let projector = spec
                .projector
                .as_ref()
                .map(|projector| projector.fetch(true, host, monitor))
                .transpose()?;
            let model = spec.fetch(self.raw, host, monitor)?;
            let tokenized = self
                .each_prompt()
                .map(|prompt| prompt.map_or(Ok(None), |prompt| tokenize(prompt, &model)));
            let tokenized = tokenized
                .collect::<Result<Vec<_>>>()
                .with_context(|| format!("cannot run {}", spec.name))?;
            for config in &configs {
                let config = &config.ready_for_model(model.tokenizer.is_some())?;
                let drafter = config.drafter.map(|place| &drafters[place]);
                drafter
                    .map(|drafter| speculation::check_tokens(config, &model, drafter))
                    .transpose()?;
                for (prompt, tokenized) in self.each_prompt().zip(&tokenized) {
                    let with_ids =
                        tokenized.clone().filter(|_| config.format() != ModelFormat::Name);
                    let work = with_ids.or_else(|| Some(prompt?.as_text()));
                    let projector = spec.projector_for(config, prompt).and(projector.as_ref());
                    let models = JobModels { model: &model, drafter, projector };
                    jobs.push(self.job(models, config, prompt, work.unwrap_or_default())?);
                }
            }
        }
        let wait_policy = WaitPolicy { timeout: self.timeout, monitor: monitor.clone() };
        tuning::tune_all(&mut jobs, &wait_policy)?;
        Ok(jobs)
    }

    fn job(
        &self,
        JobModels { model, drafter, projector }: JobModels,
        config: &BackendConfig,
        spec: Option<&PromptSpec>,
        (mut prompt, mut tasks): Work,
    ) -> Result<Job> {
        if let Some(spec) = spec.filter(|spec| spec.workload.has_users_text() && !self.keep_text) {
            prompt.is_private = true;
            prompt.ids.clear();
            for (task, text) in tasks.iter_mut().zip(spec.texts()) {
                let schema = spec.schema.iter().map(|schema| schema.json.to_string());
                let images = text.images.iter().map(|image| image.sha256.clone());
                task.private_texts =
                    Some(text.all_texts().into_iter().chain(schema).chain(images).collect());
            }
        }
        let local = model.in_format(config.format());
        let blueprint = model.shape.blueprint.as_ref();
        let longest = tasks.iter().max_by_key(|task| task.request.ids.len());
        let sized = spec.zip(longest).map(|(spec, task)| match task.request.ids.len() {
            0 => (spec, spec.estimated_tokens()),
            tokens => (spec, tokens),
        });
        let mut context = self.context_for(&local.record.name, &model.shape, sized);
        if let Some(longest) = longest.filter(|task| tasks.len() > 1 && task.conversation.is_some())
        {
            context = context.with_context(|| format!("cannot run {}", longest.name));
        }
        let context = context?;
        config.check_fits_context(context)?;
        let workload = spec.map(|spec| spec.workload.clone()).unwrap_or_default();
        let times_visible_text = workload.kind.times_visible_text();
        let in_format = |model| PreparedModel::in_format(model, config.format());
        let loaded = [Some(model), drafter, projector].into_iter().flatten().collect_vec();
        if loaded.iter().any(|model| in_format(model).record.weights == Weights::Synthetic) {
            workload.kind.check_suits(Use::SyntheticWeights)?;
        }
        let has_images = spec.is_some_and(PromptSpec::has_images);
        let has_own_text = spec.is_some_and(|spec| spec.fixed_tokens().is_none());
        let mut record = Case { model: local.record.clone(), workload, ..config.record(context) };
        record.summarize();
        tasks
            .iter()
            .filter_map(|task| task.warning)
            .for_each(|warning| record.warn(warning.to_owned()));
        if local.record.weights == Weights::Synthetic && has_own_text {
            record.warn("synthetic weights have a stand-in vocabulary, so this prompt has more tokens than it would with the real model; use --prompt P:N".to_owned());
        }
        if local.record.weights == Weights::Synthetic && times_visible_text {
            record.warn("synthetic weights reply with noise, which seldom ends by itself; use the real model for what a person sees".to_owned());
        }
        let mean_depth = (prompt.tokens + prompt.output_tokens / 2)
            .min(config.load_request.settings.kv_window.unwrap_or(usize::MAX));
        let sizes = loaded.iter().map(|model| ModelSize {
            file_bytes: in_format(model).record.bytes.unwrap_or(0),
            blueprint: model.shape.blueprint.as_ref(),
        });
        let memory = config.memory(&sizes.collect_vec(), context, record.workload.kind);
        let [drafter, projector] = [drafter, projector].map(|model| model.map(in_format));
        let mask = tasks.first().map(|task| task.request.mask.clone()).unwrap_or_default();
        Ok(Job {
            launch: config.launch.clone(),
            load_request: LoadRequest {
                mask,
                drafter: drafter.map(|drafter| drafter.path.clone()),
                projector: projector.map(|projector| projector.path.clone()),
                ..config.load_request(&local.path, context)
            },
            model_files: loaded.iter().map(|model| Arc::clone(&in_format(model).files)).collect(),
            record: Case {
                prompt,
                drafter: drafter.map(|drafter| drafter.record.clone()),
                projector: projector.map(|projector| projector.record.clone()),
                ..record
            },
            tasks,
            tokenizer: model.tokenizer.clone().filter(|_| config.format() != ModelFormat::Name),
            memory_bytes: memory.needed_bytes,
            // How much cache a picture fills is not known yet.
            bytes_per_token: local.read_bytes.zip(blueprint).filter(|_| !has_images).map(
                |(weight_bytes, blueprint)| BytesPerToken {
                    weight_bytes,
                    cache_values: blueprint.cache_values_read(mean_depth),
                },
            ),
            cpu_check: config.cpu_check(&local.path, context).filter(|_| blueprint.is_some()),
            tuning: None,
        })
    }
}

/// Gives `None` if we have no tokenizer for the model, or if there are pictures, which only the engine can place.
fn tokenize(prompt: &PromptSpec, model: &PreparedModel) -> Result<Option<Work>> {
    let Some(tokenizer) = model.tokenizer.as_ref().filter(|_| !prompt.has_images()) else {
        return Ok(None);
    };
    let context = model.shape.trained_context.unwrap_or(MAX_TOKENS);
    ensure!(
        !prompt.surely_exceeds(context, tokenizer)?,
        "the prompt {} is over the limit of the model's context, {context} tokens; use a shorter prompt",
        prompt.name
    );
    prompt.fit(tokenizer, model.template.as_ref()).map(Some)
}
