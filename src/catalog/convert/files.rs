//! The files that make up a checkpoint, in a folder or on the hub.

use super::architectures::describe;
use super::config::Config;
use crate::catalog::family::CheckpointSource;
use crate::catalog::hub;
use crate::catalog::hub::HubFile;
use crate::support::monitor::Monitor;
use crate::support::system;
use crate::support::{files, text};
use crate::tokenizer::{TokenizerFiles, check_not_dangling};
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

pub const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

#[derive(Default)]
pub struct CheckpointFiles {
    /// The config, the tokenizer's files and the index of shards, by name.
    pub settings: BTreeMap<String, PathBuf>,
    pub weights: Vec<PathBuf>,
    /// Where on the hub they came from.
    pub origin: Option<String>,
}

pub fn weights_file(from: &CheckpointSource) -> Result<HubFile> {
    HubFile::new(&from.repo, WEIGHTS, from.bytes)
}

impl CheckpointFiles {
    pub fn in_folder(folder: &Path) -> Result<Self> {
        Self::gather(&names_in(folder)?, |name| {
            let path = folder.join(name);
            check_not_dangling(&path).map(|()| path)
        })
    }

    pub fn download(repo: &str, monitor: &Monitor) -> Result<Self> {
        let names = hub::list(repo, monitor).or_else(|error| {
            let Some(config) = HubFile::new(repo, CONFIG, None)?.cached()? else {
                return Err(error);
            };
            monitor.warn(format!(
                "the hub did not list the files of {repo}, so only those in the cache are used"
            ));
            names_in(files::folder_of(&config))
        })?;
        let mut commit = String::new();
        let files = Self::gather(&names, |name| {
            let download = HubFile::new(repo, name, None)?.fetch(monitor)?;
            if name == CONFIG {
                check_is_not_quantized(&Config::read(&download.path)?)?;
            }
            commit = download.commit;
            Ok(download.path)
        })?;
        let name = repo.split('@').next().unwrap_or(repo);
        Ok(Self { origin: Some(format!("hf:{name}@{commit}")), ..files })
    }

    /// The catalog gives the shapes itself, so these need no config.
    pub fn of_catalog(from: &CheckpointSource, monitor: &Monitor) -> Result<Self> {
        let mut settings = BTreeMap::new();
        for name in ["tokenizer.json", "tokenizer_config.json"] {
            let download = HubFile::new(&from.repo, name, None)?.fetch(monitor)?;
            settings.insert(name.to_owned(), download.path);
        }
        let file = weights_file(from)?;
        let weights = file.fetch(monitor)?;
        let origin = Some(file.origin(&weights.commit));
        Ok(Self { settings, weights: vec![weights.path], origin })
    }

    /// Asks `fetch` for the weights last, once the config has shown that they can be converted.
    fn gather(names: &[String], mut fetch: impl FnMut(&str) -> Result<PathBuf>) -> Result<Self> {
        let has = |name: &str| names.iter().any(|present| present == name);
        check_is_whole_model(names)?;
        let mut files = Self::default();
        files.settings.insert(CONFIG.to_owned(), fetch(CONFIG)?);
        describe(files.config()?)?;
        ensure!(
            has(WEIGHTS) || has(INDEX),
            "it has no {WEIGHTS}; load it in transformers and call save_pretrained, which writes that"
        );
        ensure!(
            has("tokenizer.json"),
            "it has no tokenizer.json; call the tokenizer's save_pretrained on the same folder"
        );
        for name in TokenizerFiles::NAMES.into_iter().filter(|name| has(name) && *name != CONFIG) {
            files.settings.insert(name.to_owned(), fetch(name)?);
        }
        TokenizerFiles::read_template(|name| files.settings.get(name).cloned())?;
        // Where there are both, transformers too takes the single file.
        let shards = if has(WEIGHTS) {
            BTreeSet::from([WEIGHTS.to_owned()])
        } else {
            shard_names(files.settings.entry(INDEX.to_owned()).or_insert(fetch(INDEX)?))?
        };
        if let Some(missing) = shards.iter().find(|name| !has(name)) {
            bail!("its shard {} is missing; put all shards in one folder", text::excerpt(missing));
        }
        files.weights = shards.iter().map(|name| fetch(name)).collect::<Result<_>>()?;
        Ok(files)
    }

    pub fn config(&self) -> Result<Config> {
        Config::read(self.settings.get(CONFIG).context("it has no config.json")?)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.settings.values().chain(&self.weights).map(PathBuf::as_path)
    }

    /// A text that changes whenever a file does, without reading gigabytes.
    pub fn stamp(&self) -> Result<String> {
        let stamp = |path: &Path| {
            let cannot_read = || format!("cannot read {}", path.display());
            let real = path.canonicalize().with_context(cannot_read)?;
            let status = real.metadata().with_context(cannot_read)?;
            let times = system::change_times(&status);
            Ok(format!("{real:?} {} {times:?}\n", status.len()))
        };
        self.paths().map(stamp).collect()
    }
}

fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder).context("it cannot be read; check its permissions")?;
    let paths = entries.flatten().map(|entry| entry.path()).filter(|path| !path.is_dir());
    Ok(paths.map(|path| files::name_of(&path)).collect())
}

/// Spares a download. In a folder the tensors decide, since merged weights often keep such a key.
fn check_is_not_quantized(config: &Config) -> Result<()> {
    // The second key is MLX's.
    match ["quantization_config", "quantization"].into_iter().find(|key| config.has(key)) {
        Some(key) => bail!(
            "its config.json has {key}, so it is quantized already; give --model the 16-bit checkpoint that it came from, or use --backend mlx if it is MLX's. If its weights are floats after all, download it and give --model the folder"
        ),
        None => Ok(()),
    }
}

fn check_is_whole_model(names: &[String]) -> Result<()> {
    let has = |name: &str| names.iter().any(|present| present == name);
    if has("adapter_config.json") {
        ensure!(
            has(WEIGHTS) || has(INDEX),
            "it holds a LoRA adapter and no whole model; merge the two with PEFT's merge_and_unload, call save_pretrained on the result and its tokenizer, and give --model that folder"
        );
        bail!(
            "it holds a LoRA adapter beside the model, which would be left out; merge the two with PEFT's merge_and_unload, or move adapter_config.json away if they are merged already"
        );
    }
    let has_safetensors = has(WEIGHTS) || has(INDEX);
    if let Some(gguf) = names.iter().filter(|name| name.to_lowercase().ends_with(".gguf")).min() {
        ensure!(
            has(CONFIG) && has_safetensors,
            "it holds GGUF files and no checkpoint; add a file's name to --model, such as /{}",
            text::excerpt(gguf)
        );
    }
    ensure!(
        !has("genai_config.json") || has_safetensors,
        "it holds an ONNX model; use --backend onnx"
    );
    ensure!(
        has(CONFIG),
        "it has no config.json; give --model a .gguf file, or a folder that save_pretrained wrote"
    );
    Ok(())
}

fn shard_names(index: &Path) -> Result<BTreeSet<String>> {
    let map = Config::read(index)?.0.remove("weight_map");
    let names = map.as_ref().and_then(Value::as_object).and_then(|map| {
        map.values().map(|name| name.as_str().map(str::to_owned)).collect::<Option<_>>()
    });
    names.with_context(|| format!("{INDEX} does not list the shards; save the model again"))
}
