//! One `--model`, in each format that the backends need.

use super::Study;
use super::backend_config::{BackendConfig, ModelFormat};
use crate::backend::python;
use crate::backend::python::PythonConverter;
use crate::catalog::{Catalog, Fetched, FetchedNonGguf, Model, NonGguf, Variant};
use crate::engine::arch;
use crate::engine::blueprint::Blueprint;
use crate::gguf::{Gguf, Metadata, Value};
use crate::measure::ModelFiles;
use crate::results;
use crate::results::Weights;
use crate::support::lists::unique;
use crate::support::monitor::Monitor;
use crate::support::system;
use crate::tokenizer::{ChatTemplate, Tokenizer};
use crate::worker::Host;
use crate::workload::PromptSpec;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Default)]
pub struct ModelSpec {
    pub name: String,
    typed: String,
    pub(super) gguf: Option<Model>,
    /// The projector that encodes pictures for this model, in a study that has pictures.
    pub(super) projector: Option<Box<ModelSpec>>,
    /// In an iOS app, the record that the sending computer made, which knows more than the file does.
    sent_record: Option<results::Model>,
    non_gguf: BTreeMap<ModelFormat, (NonGguf, PythonConverter)>,
    /// Whether one of our own engines is to run it.
    needs_blueprint: bool,
    needs_tokenizer: bool,
    /// The shape, as far as it is known before fetching.
    pub shape: ModelShape,
}

#[derive(Clone, Default)]
pub struct ModelShape {
    pub blueprint: Option<Blueprint>,
    pub trained_context: Option<usize>,
}

/// The model in one format, where its worker can reach it.
pub struct LocalModel {
    pub path: PathBuf,
    pub files: Arc<ModelFiles>,
    pub record: results::Model,
    /// The size of the weights that each token reads.
    pub read_bytes: Option<u64>,
}

/// A model that has been fetched. One tokenizer serves every format, so all engines get the same ids.
#[derive(Default)]
pub struct PreparedModel {
    pub formats: BTreeMap<ModelFormat, LocalModel>,
    pub shape: ModelShape,
    pub tokenizer: Option<Arc<Tokenizer>>,
    pub template: Option<ChatTemplate>,
}

impl PreparedModel {
    /// The format must be that of one of the study's backends.
    pub fn in_format(&self, format: ModelFormat) -> &LocalModel {
        &self.formats[&format]
    }
}

impl ModelShape {
    fn of(metadata: &Metadata, blueprint: Option<Blueprint>) -> Result<Self> {
        let key = format!("{}.context_length", metadata.architecture()?);
        Ok(Self { blueprint, trained_context: metadata.optional(&key, Value::as_count)? })
    }
}

impl ModelSpec {
    pub fn resolve(
        typed: &str,
        quant: Option<Variant>,
        catalog: &Catalog,
        configs: &[BackendConfig],
        study: &Study,
    ) -> Result<Self> {
        let synthetic = study.synthetic;
        let mut spec = Self {
            name: if Path::new(typed).is_absolute() {
                crate::support::files::name_of(Path::new(typed))
            } else {
                typed.to_owned()
            },
            typed: typed.to_owned(),
            gguf: None,
            projector: None,
            sent_record: study.sent_models.get(typed).cloned(),
            non_gguf: BTreeMap::new(),
            needs_blueprint: configs.iter().any(BackendConfig::runs_on_candle),
            needs_tokenizer: !configs.iter().all(BackendConfig::takes_text),
            shape: ModelShape::default(),
        };
        let mut layout = None;
        for format in unique(configs.iter().map(BackendConfig::format)) {
            match format {
                ModelFormat::Gguf => {
                    let model =
                        spec.gguf.insert(catalog.resolve(typed, synthetic)?.quantized(quant));
                    spec.name.clone_from(&model.name);
                    layout = model.layout().ok();
                }
                ModelFormat::NonGguf(runtime, device) => {
                    let model =
                        catalog.resolve_non_gguf(typed, synthetic, runtime)?.on_device(device);
                    let converter = PythonConverter {
                        runtime,
                        own_python: study
                            .programs
                            .python
                            .as_deref()
                            .map(python::find_interpreter)
                            .transpose()?,
                    };
                    converter.check_tools(&model)?;
                    spec.name.clone_from(&model.name);
                    layout = model
                        .entry
                        .as_ref()
                        .and_then(|(family, variant)| family.layout(*variant).ok());
                    spec.non_gguf.insert(format, (model, converter));
                }
                ModelFormat::Name => {}
            }
        }
        if let Some(record) = &spec.sent_record {
            spec.name.clone_from(&record.name);
        }
        let converts = quant.is_some() || spec.gguf.as_ref().is_some_and(Model::is_checkpoint);
        if let Some(other) = configs.iter().find(|config| config.format() != ModelFormat::Gguf) {
            anyhow::ensure!(
                !converts,
                "{} takes {typed} as it is, and not converted to GGUF; measure that backend in a command of its own, without --quant",
                other.load_request.engine.name()
            );
        }
        if let Some(path) = spec.own_path() {
            spec.shape = spec.shape_of(&Gguf::open(path)?)?;
        } else if let Some(layout) = layout {
            spec.shape = ModelShape::of(&layout.metadata, Some(layout.blueprint))?;
        }
        Ok(spec)
    }

    pub fn of_projector(projector: Model) -> Self {
        Self { name: projector.name.clone(), gguf: Some(projector), ..Self::default() }
    }

    /// The projector that `config` loads with it for this prompt.
    pub fn projector_for(
        &self,
        config: &BackendConfig,
        prompt: Option<&PromptSpec>,
    ) -> Option<&Self> {
        let is_needed =
            config.format() == ModelFormat::Gguf && prompt.is_some_and(PromptSpec::has_images);
        self.projector.as_deref().filter(|_| is_needed)
    }

    pub fn own_path(&self) -> Option<&Path> {
        Some(self.gguf.as_ref()?.own_path()?)
    }

    /// Every file that the model is read from, in any of its formats.
    pub fn input_paths(&self) -> impl Iterator<Item = &Path> {
        let others = self.non_gguf.values();
        let others = others.flat_map(|(model, converter)| model.input_paths(converter));
        let projector = self.projector.iter().flat_map(|projector| &projector.gguf);
        self.gguf.iter().chain(projector).flat_map(Model::input_paths).chain(others)
    }

    fn shape_of(&self, file: &Gguf) -> Result<ModelShape> {
        let blueprint = match arch::check(file) {
            Err(_) if !self.needs_blueprint => None,
            Err(error) if error.is::<arch::Unsupported>() => anyhow::bail!(
                "cannot run {}: {error}; try `bench run --model {} --backend llama.cpp`",
                self.name,
                system::shell_word(&self.typed)
            ),
            checked => Some(checked.with_context(|| format!("cannot run {}", self.name))?),
        };
        ModelShape::of(&file.metadata, blueprint)
    }

    pub fn is_synthetic(&self) -> bool {
        self.gguf.as_ref().is_some_and(|model| model.weights() == Weights::Synthetic)
    }

    /// What fetching a format would download: a name for it, and its size if that is known.
    pub fn download(&self, format: ModelFormat) -> Result<Option<(String, Option<u64>)>> {
        match (format, &self.gguf) {
            (ModelFormat::Gguf, Some(model)) => model.download(),
            (ModelFormat::NonGguf(..), _) => {
                self.non_gguf[&format].0.download(&self.non_gguf[&format].1)
            }
            _ => Ok(None),
        }
    }

    /// The size of its files. Other engines' formats are taken to be as large as the GGUF.
    pub fn expected_bytes(&self, format: ModelFormat) -> Option<u64> {
        match format {
            ModelFormat::Gguf => self.gguf.as_ref()?.expected_bytes(),
            ModelFormat::NonGguf(..) => {
                let (family, variant) = self.non_gguf[&format].0.entry.as_ref()?;
                Some(family.layout(*variant).ok()?.tensor_bytes())
            }
            ModelFormat::Name => Some(0),
        }
    }

    /// Fetches only the GGUF file, for another device to run, and checks that the engine supports it.
    pub fn fetch_gguf(&self, monitor: &Monitor) -> Result<Fetched> {
        let mut fetched =
            self.gguf.as_ref().context("the model is not a GGUF file")?.fetch(monitor)?;
        self.shape_of(&fetched.file)?;
        fetched.record.name.clone_from(&self.name);
        Ok(fetched)
    }

    pub fn fetch(&self, is_raw: bool, host: &mut Host, monitor: &Monitor) -> Result<PreparedModel> {
        let start = std::time::SystemTime::now();
        let watch = |paths: &[PathBuf], hashes: &[String]| {
            Arc::new(ModelFiles::watch(paths, hashes, start))
        };
        let cannot_run = || format!("cannot run {}", self.name);
        let named = |record| results::Model { name: self.name.clone(), ..record };
        let mut prepared = PreparedModel { shape: self.shape.clone(), ..PreparedModel::default() };
        if let Some(model) = &self.gguf {
            let Fetched { file, hashes, record, .. } = model.fetch(monitor)?;
            let record = self.sent_record.clone().unwrap_or(record);
            prepared.shape = self.shape_of(&file)?;
            match Tokenizer::of_file(&file) {
                Err(_) if !self.needs_tokenizer => {}
                tokenizer => {
                    let tokenizer =
                        prepared.tokenizer.insert(tokenizer.with_context(cannot_run)?.into());
                    if !is_raw {
                        prepared.template =
                            ChatTemplate::of(&file.metadata, tokenizer).with_context(cannot_run)?;
                    }
                }
            }
            let blueprint = prepared.shape.blueprint.as_ref();
            if record.weights == Weights::Synthetic
                && blueprint.is_some_and(|blueprint| blueprint.mixtures().next().is_some())
            {
                monitor.warn(format!(
                    "the random weights of {} choose other experts than real ones would, which can change its TTFT; measure the published file to be sure",
                    self.name
                ));
            }
            let read_bytes = blueprint.map(|blueprint| blueprint.bytes_read(&file));
            prepared.formats.insert(
                ModelFormat::Gguf,
                LocalModel {
                    path: host.deliver(&file.paths, &hashes, monitor)?,
                    files: watch(&file.paths, &hashes),
                    record: named(record),
                    read_bytes,
                },
            );
        }
        for (format, (model, converter)) in &self.non_gguf {
            let FetchedNonGguf { path, weight_files, hashes, tokenizer_folder, record } =
                model.fetch(converter, monitor)?;
            if let (None, Some(folder)) = (&prepared.tokenizer, tokenizer_folder) {
                let tokenizer = prepared
                    .tokenizer
                    .insert(Tokenizer::of_folder(&folder).with_context(cannot_run)?.into());
                if !is_raw {
                    prepared.template =
                        ChatTemplate::of_folder(&folder, tokenizer).with_context(cannot_run)?;
                }
            }
            prepared.formats.insert(
                *format,
                LocalModel {
                    path,
                    files: watch(&weight_files, &hashes),
                    record: named(record),
                    read_bytes: None,
                },
            );
        }
        anyhow::ensure!(
            prepared.tokenizer.is_some() || !self.needs_tokenizer,
            "{}: it has no tokenizer.json; put the model's own beside its weights",
            cannot_run()
        );
        prepared.formats.insert(
            ModelFormat::Name,
            LocalModel {
                path: self.typed.clone().into(),
                files: Arc::default(),
                record: named(results::Model::default()),
                read_bytes: None,
            },
        );
        Ok(prepared)
    }
}
