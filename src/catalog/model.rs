//! A model that the user named, and the way to its file.

use super::convert::OwnCheckpoint;
use super::family::{CheckpointSource, Layout};
use super::hub::{HubAddress, HubFile};
use super::{Family, Variant, convert, hub, ollama, synthetic};
use crate::gguf::{Gguf, shards};
use crate::results::Weights;
use crate::support::monitor::Monitor;
use crate::support::{files, hash};
use crate::{cache, results};
use anyhow::{Context, Result, bail};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub enum Source {
    Hub(HubAddress),
    Converted(CheckpointSource),
    Checkpoint(OwnCheckpoint),
    Synthetic,
    File(PathBuf),
}

pub struct Model {
    pub name: String,
    source: Source,
    entry: Option<(Family, Variant)>,
    /// The files of Ollama's store, if the model was found there.
    store_files: Vec<PathBuf>,
    /// Filled on first use, since finding them searches the caches.
    input_paths: OnceLock<Vec<PathBuf>>,
}

/// A model's file on this machine.
pub struct Fetched {
    pub path: PathBuf,
    pub file: Gguf,
    /// The SHA-256 of each of `file.paths`.
    pub hashes: Vec<String>,
    pub record: results::Model,
}

impl Model {
    pub(super) fn new(name: String, source: Source) -> Self {
        Self { name, source, entry: None, store_files: Vec::new(), input_paths: OnceLock::new() }
    }

    pub fn of(family: &Family, variant: Variant, synthetic: bool) -> Result<Self> {
        let name = family.model_name(variant);
        let source = match (family.files.get(&variant), &family.convert) {
            _ if synthetic => Source::Synthetic,
            (Some(file), _) => {
                Source::Hub(HubAddress::File(HubFile::new(&file.repo, &file.file, file.bytes)?))
            }
            (None, Some(conversion)) => Source::Converted(conversion.clone()),
            (None, None) => bail!(
                "no published file is known for {name}; pass --synthetic to time its shapes with random weights, or choose {}",
                match Self::names_in(family, false).join(", ") {
                    names if names.is_empty() => "from `bench models`".to_owned(),
                    names => format!("one of {names}"),
                }
            ),
        };
        Ok(Self { entry: Some((family.clone(), variant)), ..Self::new(name, source) })
    }

    /// The names of the family's models that can be downloaded, converted or, if `synthetic`, written.
    pub(super) fn names_in(family: &Family, synthetic: bool) -> Vec<String> {
        let has_source = |variant: &Variant| {
            synthetic || family.convert.is_some() || family.files.contains_key(variant)
        };
        family.variants().filter(has_source).map(|variant| family.model_name(variant)).collect()
    }

    pub(super) fn of_checkpoint(checkpoint: OwnCheckpoint) -> Self {
        Self::new(checkpoint.model_name(), Source::Checkpoint(checkpoint))
    }

    pub(super) fn of_ollama(found: ollama::Found) -> Self {
        Self {
            store_files: found.store_files,
            ..Self::new(found.name, Source::File(found.weights))
        }
    }

    /// The projector that the catalog gives it, or that its repository may have.
    pub fn projector(&self) -> Result<Self> {
        let listed = self.entry.as_ref().and_then(|(family, _)| family.projector.as_ref());
        let address = match (listed, &self.source) {
            (Some(file), _) => HubAddress::File(HubFile::new(&file.repo, &file.file, file.bytes)?),
            (None, Source::Hub(address)) if self.entry.is_none() => address.projector(),
            _ => bail!(
                "no projector is known for {}, and pictures need one; give its mmproj file with --projector, or choose from `bench models images`",
                self.name
            ),
        };
        Ok(Self::new(format!("the projector of {}", self.name), Source::Hub(address)))
    }

    pub fn is_checkpoint(&self) -> bool {
        matches!(self.source, Source::Checkpoint(_))
    }

    /// The same checkpoint in the given quantization. Any other model has its own already.
    pub fn quantized(self, variant: Option<Variant>) -> Self {
        match (self.source, variant) {
            (Source::Checkpoint(mut checkpoint), Some(variant)) => {
                checkpoint.variant = variant;
                Self::of_checkpoint(checkpoint)
            }
            (source, _) => Self { source, ..self },
        }
    }

    /// What the catalog, or a folder's config, says the file will hold.
    pub fn layout(&self) -> Result<Layout> {
        if let Source::Checkpoint(checkpoint) = &self.source {
            return checkpoint.layout();
        }
        let (family, variant) = self.entry.as_ref().context("the model is not from a catalog")?;
        family.layout(*variant)
    }

    pub fn weights(&self) -> Weights {
        match self.source {
            Source::Hub(_) => Weights::Published,
            Source::Converted(_) | Source::Checkpoint(_) => Weights::Converted,
            Source::Synthetic => Weights::Synthetic,
            Source::File(_) => Weights::File,
        }
    }

    /// Where the file is, if it is here already.
    pub fn local_path(&self) -> Result<Option<PathBuf>> {
        Ok(match &self.source {
            Source::Hub(address) => address.cached()?,
            Source::File(path) => Some(path.clone()),
            Source::Checkpoint(checkpoint) if checkpoint.identity()?.is_none() => None,
            _ => Some(self.made_path()?).filter(|path| path.exists()),
        })
    }

    /// The user's own file, which `bench` only ever reads.
    pub fn own_path(&self) -> Option<&PathBuf> {
        match &self.source {
            Source::File(path) => Some(path),
            _ => None,
        }
    }

    /// Every file on this machine that is read to find, make or load the model. No output may replace one.
    pub fn input_paths(&self) -> Vec<&Path> {
        let paths = self.input_paths.get_or_init(|| {
            let sources = match &self.source {
                Source::Checkpoint(checkpoint) => checkpoint.paths(),
                Source::Converted(from) => hub::cached_paths(&from.repo),
                Source::Hub(_) | Source::Synthetic | Source::File(_) => self.store_files.clone(),
            };
            [sources, self.local_shards()].concat()
        });
        paths.iter().map(PathBuf::as_path).collect()
    }

    /// The file, or each shard of a split one. It is empty unless the model is here already.
    fn local_shards(&self) -> Vec<PathBuf> {
        let Ok(Some(path)) = self.local_path() else { return Vec::new() };
        match shards::siblings(&files::name_of(&path)) {
            Some(names) => names.iter().map(|name| path.with_file_name(name)).collect(),
            None => vec![path],
        }
    }

    /// Where a converted or synthetic file goes. Its name has a hash of all that decides the
    /// contents, so any change makes a new file.
    fn made_path(&self) -> Result<PathBuf> {
        const MAX_NAME_CHARACTERS: usize = 100;
        let entry = || {
            let layout = self.layout()?;
            let tensors: Vec<_> = layout
                .tensors
                .iter()
                .map(|tensor| (&tensor.name, &tensor.dims, tensor.kind.id))
                .collect();
            anyhow::Ok(format!("{:?} {tensors:?}", layout.metadata.0))
        };
        let version = convert::VERSION;
        let (kind, contents) = match &self.source {
            Source::Converted(from) => (
                "converted",
                format!("{version} {} {} {}", from.repo, from.pre_tokenizer, entry()?),
            ),
            Source::Checkpoint(checkpoint) => {
                ("converted", format!("{version} {} {:?}", self.name, checkpoint.identity()?))
            }
            _ => ("synthetic", format!("{} {}", synthetic::VERSION, entry()?)),
        };
        let plain = |c: char| if c.is_ascii_alphanumeric() || "._".contains(c) { c } else { '-' };
        let name: String = self.name.chars().take(MAX_NAME_CHARACTERS).map(plain).collect();
        let key = hash::sha256(contents.as_bytes());
        Ok(cache::folder()?.join("models").join(format!("{name}-{kind}-{}.gguf", &key[..12])))
    }

    /// The size of the file, as far as it is known without fetching it.
    pub fn expected_bytes(&self) -> Option<u64> {
        let published =
            if let Source::Hub(HubAddress::File(file)) = &self.source { file.bytes } else { None };
        let on_disk = || {
            let shards = Some(self.local_shards()).filter(|shards| !shards.is_empty())?;
            shards.iter().map(|shard| Some(shard.metadata().ok()?.len())).sum::<Option<u64>>()
        };
        on_disk().or(published).or_else(|| Some(self.layout().ok()?.tensor_bytes()))
    }

    /// What fetching would download: a name for it, and its size if that is known.
    pub fn download(&self) -> Result<Option<(String, Option<u64>)>> {
        let (file, bytes) = match &self.source {
            _ if self.local_path()?.is_some() => return Ok(None),
            Source::Hub(HubAddress::File(file)) => (file.clone(), self.expected_bytes()),
            Source::Hub(HubAddress::Tag { repo, tag }) => {
                return Ok(Some((format!("{repo}:{tag}"), None)));
            }
            Source::Hub(HubAddress::Projector(_)) => return Ok(Some((self.name.clone(), None))),
            Source::Converted(from) => (convert::weights_file(from)?, from.bytes),
            Source::Checkpoint(checkpoint) => {
                return Ok(checkpoint.missing_repo()?.map(|repo| (repo.to_owned(), None)));
            }
            Source::Synthetic | Source::File(_) => return Ok(None),
        };
        Ok(file.cached()?.is_none().then(|| (file.to_string(), bytes)))
    }

    /// Downloads, converts or writes the file as needed, then opens and hashes it.
    pub fn fetch(&self, monitor: &Monitor) -> Result<Fetched> {
        let (path, known_hashes, origin) = match &self.source {
            Source::Hub(address) => {
                let file = address.resolve(monitor)?;
                let downloads = file
                    .shards()
                    .iter()
                    .map(|shard| shard.fetch(monitor))
                    .collect::<Result<Vec<_>>>()?;
                let hashes = downloads.iter().map(|download| download.sha256.clone()).collect();
                (downloads[0].path.clone(), Some(hashes), Some(file.origin(&downloads[0].commit)))
            }
            Source::File(path) => (path.clone(), None, None),
            _ => (self.make(monitor)?, None, None),
        };
        let file = Gguf::open(&path)?;
        let hash_each = || file.paths.iter().map(|path| hash::sha256_file(path)).collect();
        let hashes: Vec<String> = known_hashes.map_or_else(hash_each, Ok)?;
        let text =
            |key| file.metadata.0.get(key).and_then(|value| value.as_text()).map(str::to_owned);
        let parameters = file.parameters();
        let record = results::Model {
            name: self.name.clone(),
            requested_name: None,
            // The mark travels in the file, so a copy is still known for what it is.
            weights: if synthetic::is_marked(&file.metadata) {
                Weights::Synthetic
            } else {
                self.weights()
            },
            sha256: Some(hash::sha256_of_all(&hashes)),
            bytes: Some(file.bytes),
            bits_per_weight: (parameters > 0)
                .then(|| 8.0 * file.tensor_bytes() as f64 / parameters as f64),
            parameters: Some(parameters),
            tensors: Some(file.tensors.len()),
            architecture: text("general.architecture"),
            origin: origin.or_else(|| text(convert::ORIGIN_KEY)),
        };
        Ok(Fetched { path: std::path::absolute(&file.paths[0])?, file, hashes, record })
    }

    fn make(&self, monitor: &Monitor) -> Result<PathBuf> {
        let path = self.made_path()?;
        if path.exists() && Gguf::open(&path).is_err() {
            monitor.warn(format!("the cached {} is damaged, and is made again", self.name));
            std::fs::remove_file(&path)?;
        }
        match &self.source {
            _ if path.exists() => {}
            Source::Converted(from) => {
                let layout = self.layout()?;
                let checkpoint = convert::Checkpoint::of_catalog(from, &layout, monitor)?;
                checkpoint.convert(&self.name, layout, &path, monitor)?;
            }
            Source::Checkpoint(checkpoint) => {
                // A repository's revision, and so the path, is known only after the download.
                checkpoint.convert(|| self.made_path(), monitor)?;
                return self.made_path();
            }
            _ => {
                monitor.note(format!("Writing synthetic weights for {} (once)", self.name));
                cache::make_once(&path, |out| synthetic::write(out, self.layout()?))?;
            }
        }
        Ok(path)
    }
}
