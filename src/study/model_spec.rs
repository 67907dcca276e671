//! One `--model`, in each form that the backends need.

use super::MatrixOptions;
use super::backend_config::{Form, Target};
use crate::backend::python::{
    Conversion, {self},
};
use crate::catalog::{Catalog, Fetched, FetchedForeign, Foreign, Format, Model};
use crate::engine::arch;
use crate::engine::blueprint::Blueprint;
use crate::gguf::{Gguf, Metadata, Value};
use crate::results::{
    Weights, {self},
};
use crate::support::lists::unique;
use crate::tokenizer::{ChatTemplate, Tokenizer};
use crate::worker::Station;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct Subject {
    pub name: String,
    typed: String,
    gguf: Option<Model>,
    foreign: BTreeMap<Format, (Foreign, Conversion)>,
    /// One of our own engines is to run it.
    needs_blueprint: bool,
    needs_tokenizer: bool,
    /// As far as it is known before fetching.
    pub shape: Shape,
}

#[derive(Clone, Default)]
pub struct Shape {
    pub blueprint: Option<Blueprint>,
    pub trained_context: Option<usize>,
}

/// One form, where its worker can reach it.
pub struct Held {
    pub path: PathBuf,
    pub record: results::Model,
    /// Of the weights that each token reads.
    pub read_bytes: Option<u64>,
}

/// One tokenizer serves every form, so that all engines get the same ids.
#[derive(Default)]
pub struct Ready {
    pub forms: BTreeMap<Form, Held>,
    pub shape: Shape,
    pub tokenizer: Option<Arc<Tokenizer>>,
    pub template: Option<ChatTemplate>,
}

impl Shape {
    fn of(metadata: &Metadata, blueprint: Option<Blueprint>) -> Result<Self> {
        let key = format!("{}.context_length", metadata.architecture()?);
        Ok(Self { blueprint, trained_context: metadata.optional(&key, Value::as_count)? })
    }
}

impl Subject {
    pub fn resolve(
        typed: &str,
        catalog: &Catalog,
        targets: &[Target],
        options: &MatrixOptions,
    ) -> Result<Self> {
        let synthetic = options.catalog.synthetic;
        let mut subject = Self {
            name: if Path::new(typed).is_absolute() {
                crate::support::files::name_of(Path::new(typed))
            } else {
                typed.to_owned()
            },
            typed: typed.to_owned(),
            gguf: None,
            foreign: BTreeMap::new(),
            needs_blueprint: targets.iter().any(Target::runs_on_candle),
            needs_tokenizer: !targets.iter().all(Target::takes_text),
            shape: Shape::default(),
        };
        let mut layout = None;
        for form in unique(targets.iter().map(Target::form)) {
            match form {
                Form::Gguf => {
                    let model = subject.gguf.insert(catalog.resolve(typed, synthetic)?);
                    (subject.name, layout) = (model.name.clone(), model.layout().ok());
                }
                Form::Foreign(format) => {
                    let model = catalog.resolve_foreign(typed, synthetic, format)?;
                    let conversion = Conversion {
                        format,
                        own_python: options
                            .engine
                            .python
                            .as_deref()
                            .map(python::own_python)
                            .transpose()?,
                    };
                    conversion.check_tools(&model)?;
                    subject.name.clone_from(&model.name);
                    layout = model
                        .entry
                        .as_ref()
                        .and_then(|(family, variant)| family.layout(*variant).ok());
                    subject.foreign.insert(format, (model, conversion));
                }
                Form::Name => {}
            }
        }
        if let Some(path) = subject.own_path() {
            subject.shape = subject.shape_of(&Gguf::open(path)?)?;
        } else if let Some(layout) = layout {
            subject.shape = Shape::of(&layout.metadata, Some(layout.blueprint))?;
        }
        Ok(subject)
    }

    pub fn own_path(&self) -> Option<&Path> {
        Some(self.gguf.as_ref()?.own_path()?)
    }

    fn shape_of(&self, file: &Gguf) -> Result<Shape> {
        let blueprint = match arch::check(file) {
            Err(_) if !self.needs_blueprint => None,
            checked => Some(checked.with_context(|| format!("cannot run {}", self.name))?),
        };
        Shape::of(&file.metadata, blueprint)
    }

    pub fn is_synthetic(&self) -> bool {
        self.gguf.as_ref().is_some_and(|model| model.weights() == Weights::Synthetic)
    }

    /// What fetching a form would download: a name for it, and its size if that is known.
    pub fn download(&self, form: Form) -> Result<Option<(String, Option<u64>)>> {
        match (form, &self.gguf) {
            (Form::Gguf, Some(model)) => model.download(),
            (Form::Foreign(format), _) => {
                self.foreign[&format].0.download(&self.foreign[&format].1)
            }
            _ => Ok(None),
        }
    }

    /// Other engines' forms are taken to be as large as the GGUF.
    pub fn expected_bytes(&self, form: Form) -> Option<u64> {
        match form {
            Form::Gguf => self.gguf.as_ref()?.expected_bytes(),
            Form::Foreign(format) => {
                let (family, variant) = self.foreign[&format].0.entry.as_ref()?;
                Some(family.layout(*variant).ok()?.tensor_bytes())
            }
            Form::Name => Some(0),
        }
    }

    pub fn fetch(&self, is_raw: bool, station: &mut Station) -> Result<Ready> {
        let cannot_run = || format!("cannot run {}", self.name);
        let named = |record| results::Model { name: self.name.clone(), ..record };
        let mut ready = Ready { shape: self.shape.clone(), ..Ready::default() };
        if let Some(model) = &self.gguf {
            let Fetched { file, hashes, record, .. } = model.fetch()?;
            ready.shape = self.shape_of(&file)?;
            match Tokenizer::new(&file.metadata) {
                Err(_) if !self.needs_tokenizer => {}
                tokenizer => {
                    let tokenizer =
                        ready.tokenizer.insert(tokenizer.with_context(cannot_run)?.into());
                    if !is_raw {
                        ready.template =
                            ChatTemplate::of(&file.metadata, tokenizer).with_context(cannot_run)?;
                    }
                }
            }
            let read_bytes = ready.shape.blueprint.as_ref().map(|blueprint| {
                file.tensors
                    .values()
                    .filter(|tensor| blueprint.reads_whole(&tensor.name))
                    .map(|tensor| tensor.bytes() as u64)
                    .sum()
            });
            ready.forms.insert(
                Form::Gguf,
                Held {
                    path: station.deliver(&file.paths, &hashes)?,
                    record: named(record),
                    read_bytes,
                },
            );
        }
        for (format, (model, conversion)) in &self.foreign {
            let FetchedForeign { path, tokenizer_folder, record } = model.fetch(conversion)?;
            if let (None, Some(folder)) = (&ready.tokenizer, tokenizer_folder) {
                let tokenizer = ready
                    .tokenizer
                    .insert(Tokenizer::of_folder(&folder).with_context(cannot_run)?.into());
                if !is_raw {
                    ready.template =
                        ChatTemplate::of_folder(&folder, tokenizer).with_context(cannot_run)?;
                }
            }
            ready.forms.insert(
                Form::Foreign(*format),
                Held { path, record: named(record), read_bytes: None },
            );
        }
        anyhow::ensure!(
            ready.tokenizer.is_some() || !self.needs_tokenizer,
            "{}: it has no tokenizer.json; put the model's own beside its weights",
            cannot_run()
        );
        ready.forms.insert(
            Form::Name,
            Held {
                path: self.typed.clone().into(),
                record: named(results::Model::default()),
                read_bytes: None,
            },
        );
        Ok(ready)
    }
}
