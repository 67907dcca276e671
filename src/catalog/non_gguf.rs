//! A model in the form that another engine runs: a folder, or one file for LiteRT-LM and ExecuTorch.

use super::family::{CheckpointSource, PublishedForm};
use super::hub::HubFile;
use super::{Family, Variant, convert, hub};
use crate::results::Weights;
use crate::support::monitor::Monitor;
use crate::support::{files, hash};
use crate::{cache, results};
use anyhow::{Context, Result, bail, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

const CHECKPOINT_FILES: [&str; 6] = [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
];
/// What gives a `.pte` file, which holds no tokenizer, its ids and its chat template.
const TOKENIZER_FILES: [&str; 4] =
    ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "generation_config.json"];
/// A file in each folder that we make, which says where its weights came from.
const ORIGIN_FILE: &str = "bench-origin.txt";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PythonRuntime {
    Mlx,
    Onnx,
    Litert,
    Executorch,
    Openvino,
}

impl PythonRuntime {
    pub const ALL: [Self; 5] =
        [Self::Mlx, Self::Onnx, Self::Litert, Self::Executorch, Self::Openvino];

    /// The engine's name, as `--backend` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mlx => "mlx",
            Self::Onnx => "onnx",
            Self::Litert => "litert",
            Self::Executorch => "executorch",
            Self::Openvino => "openvino",
        }
    }

    fn model_form(self) -> &'static str {
        match self {
            Self::Mlx => "a folder with config.json and safetensors",
            Self::Onnx => "a folder with genai_config.json",
            Self::Litert => "a .litertlm file",
            Self::Executorch => "a .pte file",
            Self::Openvino => "a folder with openvino_model.xml",
        }
    }

    fn holds_weights(self, file: &Path) -> bool {
        let name = files::name_of(file).to_lowercase();
        match self {
            Self::Mlx => name.ends_with(".safetensors"),
            Self::Onnx => name.contains(".onnx"),
            Self::Litert => name.ends_with(".litertlm"),
            Self::Executorch => name.ends_with(".pte"),
            Self::Openvino => ["openvino_model.bin", "openvino_model.xml"].contains(&name.as_str()),
        }
    }

    /// The file that marks a folder as a model. `None` where a model is one file.
    fn marker_of_folder(self) -> Option<&'static str> {
        match self {
            Self::Mlx => Some("config.json"),
            Self::Onnx => Some("genai_config.json"),
            Self::Openvino => Some("openvino_model.xml"),
            Self::Litert | Self::Executorch => None,
        }
    }

    fn converts_to(self, variant: Variant) -> bool {
        match variant {
            Variant::Q4_0 => true,
            Variant::Q4KM | Variant::Q1_0 | Variant::Q2_0 => false,
            Variant::Q6K => self == Self::Mlx,
            Variant::Q8_0 => !matches!(self, Self::Onnx | Self::Executorch),
            Variant::F16 => self != Self::Litert,
        }
    }
}

/// Turns a safetensors checkpoint into an engine's form.
pub trait Converter {
    /// A text that covers everything that affects its output, for the cache's key.
    fn recipe(&self) -> String;
    fn convert(&self, checkpoint: &Path, variant: &str, folder: &Path) -> Result<()>;
}

enum Source {
    Own(PathBuf),
    Hub(PublishedForm),
    Converted(CheckpointSource, Variant),
}

pub struct NonGguf {
    pub name: String,
    runtime: PythonRuntime,
    source: Source,
    pub entry: Option<(Family, Variant)>,
    /// The input files. Filled on first use, since finding them searches folders.
    input_paths: OnceLock<Vec<PathBuf>>,
}

pub struct FetchedNonGguf {
    /// What the engine is given.
    pub path: PathBuf,
    pub weight_files: Vec<PathBuf>,
    /// The SHA-256 of each of `weight_files`.
    pub hashes: Vec<String>,
    /// The folder with its `tokenizer.json`, if it has one.
    pub tokenizer_folder: Option<PathBuf>,
    pub record: results::Model,
}

impl NonGguf {
    fn new(name: String, runtime: PythonRuntime, source: Source) -> Self {
        Self { name, runtime, source, entry: None, input_paths: OnceLock::new() }
    }

    pub fn of(family: &Family, variant: Variant, runtime: PythonRuntime) -> Result<Self> {
        let name = family.model_name(variant);
        let published = match runtime {
            PythonRuntime::Mlx => family.mlx.get(&variant),
            PythonRuntime::Onnx => family.onnx.get(&variant),
            PythonRuntime::Litert => family.litert.get(&variant),
            PythonRuntime::Executorch => family.executorch.get(&variant),
            PythonRuntime::Openvino => family.openvino.get(&variant),
        };
        let source = match (published, &family.convert) {
            (Some(form), _) => Source::Hub(form.clone()),
            (None, Some(from)) if runtime.converts_to(variant) => {
                Source::Converted(from.clone(), variant)
            }
            _ => bail!(
                "no {0} form of {name} is known; `bench models {0}` lists the models that have one, or give --model {1}",
                runtime.name(),
                runtime.model_form()
            ),
        };
        Ok(Self { entry: Some((family.clone(), variant)), ..Self::new(name, runtime, source) })
    }

    /// Reads `hf:owner/repo[/path][@REVISION]`, or a path here.
    pub fn at(typed: &str, runtime: PythonRuntime) -> Result<Self> {
        if let Some(address) = hub::address(typed) {
            let (repo, path) = hub::split_address(address);
            let source = Source::Hub(PublishedForm { repo, path, ..Default::default() });
            return Ok(Self::new(typed.to_owned(), runtime, source));
        }
        let path = std::path::absolute(typed)?;
        let fits = match runtime.marker_of_folder() {
            Some(marker) => path.join(marker).is_file(),
            None => path.is_file() && runtime.holds_weights(&path),
        };
        ensure!(
            fits,
            "{} cannot run {typed}; give --model {}, or a name from `bench models`",
            runtime.name(),
            runtime.model_form()
        );
        Ok(Self::new(files::name_of(&path), runtime, Source::Own(path)))
    }

    /// The same model in the build for `device`, if the catalog has one.
    pub fn on_device(mut self, device: &str) -> Self {
        if let Source::Hub(form) = &mut self.source
            && let Some(path) = form.devices.remove(device)
        {
            form.path = path;
        }
        self
    }

    /// Whether the hub gives it only to those who have accepted its licence.
    pub fn is_gated(&self) -> bool {
        matches!(&self.source, Source::Hub(form) if form.gated)
    }

    fn folder(&self, converter: &dyn Converter) -> Result<PathBuf> {
        let (stem, key) = match &self.source {
            Source::Own(path) => return Ok(path.clone()),
            Source::Hub(form) => ("published".to_owned(), format!("{}/{}", form.repo, form.path)),
            Source::Converted(from, variant) => {
                (variant.suffix().to_owned(), format!("{} {}", from.repo, converter.recipe()))
            }
        };
        let name =
            format!("{}-{stem}-{}", self.runtime.name(), &hash::sha256(key.as_bytes())[..12]);
        Ok(cache::folder()?.join("models").join(name))
    }

    /// Every file on this machine that the engine or its converter may read. No output may replace one.
    pub fn input_paths(&self, converter: &dyn Converter) -> impl Iterator<Item = &Path> + use<'_> {
        let paths = self.input_paths.get_or_init(|| {
            let mut paths = match &self.source {
                Source::Own(path) => vec![path.clone()],
                Source::Hub(form) => hub::cached_paths(&form.repo),
                Source::Converted(from, _) => hub::cached_paths(&from.repo),
            };
            let in_folder = self.folder(converter).map(|folder| files::under(&folder));
            // Results may be kept beside a model, and saved again.
            let is_read = |file: &PathBuf| self.runtime.holds_weights(file) || holds_settings(file);
            paths.extend(in_folder.unwrap_or_default().into_iter().filter(is_read));
            if let Source::Own(path) = &self.source
                && let Some(folder) = self.tokenizer_folder(path)
                && folder != *path
            {
                paths.extend(TOKENIZER_FILES.map(|name| folder.join(name)));
            }
            paths
        });
        paths.iter().map(PathBuf::as_path)
    }

    pub fn needs_converting(&self, converter: &dyn Converter) -> Result<bool> {
        Ok(matches!(self.source, Source::Converted(..)) && !self.folder(converter)?.exists())
    }

    /// What fetching would download: a name for it, and its size if that is known.
    pub fn download(&self, converter: &dyn Converter) -> Result<Option<(String, Option<u64>)>> {
        Ok(match &self.source {
            _ if self.folder(converter)?.exists() => None,
            Source::Hub(form) => Some((format!("{}/{}", form.repo, form.path), None)),
            Source::Converted(from, _) => {
                let file = convert::weights_file(from)?;
                file.cached()?.is_none().then(|| (file.to_string(), from.bytes))
            }
            Source::Own(_) => None,
        })
    }

    pub fn fetch(&self, converter: &dyn Converter, monitor: &Monitor) -> Result<FetchedNonGguf> {
        let place = self.folder(converter)?;
        let weights = match &self.source {
            Source::Own(_) => Weights::File,
            Source::Hub(form) => {
                cache::make_folder_once(&place, |folder| {
                    gather(form, &self.published_files(form, monitor)?, folder, monitor)
                })?;
                Weights::Published
            }
            Source::Converted(from, variant) => {
                cache::make_folder_once(&place, |folder| {
                    self.convert(from, *variant, converter, folder, monitor)
                })?;
                Weights::Converted
            }
        };
        let in_folder = || {
            files::under(&place)
                .into_iter()
                .filter(|file| file.parent() == Some(&place) && self.runtime.holds_weights(file))
        };
        let weight_files: Vec<_> =
            if place.is_file() { vec![place.clone()] } else { in_folder().collect() };
        let first = weight_files.first().with_context(|| {
            format!(
                "{} holds no weights; {} needs {}",
                self.name,
                self.runtime.name(),
                self.runtime.model_form()
            )
        })?;
        let bytes =
            weight_files.iter().map(|file| Ok(file.metadata()?.len())).sum::<Result<u64>>()?;
        let layout = self.entry.as_ref().and_then(|(family, variant)| family.layout(*variant).ok());
        // Only GGUF files keep a second copy of a tied embedding.
        let parameters = layout.map(|layout| {
            layout
                .tensors
                .iter()
                .filter(|tensor| tensor.name != "output.weight")
                .map(|tensor| tensor.elements() as u64)
                .sum::<u64>()
        });
        let hashes =
            weight_files.iter().map(|file| hash::sha256_file(file)).collect::<Result<Vec<_>>>()?;
        let record = results::Model {
            name: self.name.clone(),
            weights,
            sha256: Some(hash::sha256_of_all(&hashes)),
            bytes: Some(bytes),
            bits_per_weight: parameters.map(|parameters| 8.0 * bytes as f64 / parameters as f64),
            parameters,
            architecture: self.entry.as_ref().and_then(|(family, _)| family.architecture.clone()),
            origin: fs::read_to_string(place.join(ORIGIN_FILE)).ok(),
            ..results::Model::default()
        };
        Ok(FetchedNonGguf {
            path: self.runtime.marker_of_folder().map_or(first, |_| &place).clone(),
            tokenizer_folder: self.tokenizer_folder(&place),
            weight_files,
            hashes,
            record,
        })
    }

    /// The folder with the `tokenizer.json` of the model at `place`, if it has one.
    fn tokenizer_folder(&self, place: &Path) -> Option<PathBuf> {
        let is_beside = self.runtime == PythonRuntime::Executorch && place.is_file();
        let folder = if is_beside { place.parent()? } else { place };
        folder.join("tokenizer.json").is_file().then(|| folder.to_owned())
    }

    fn published_files(&self, form: &PublishedForm, monitor: &Monitor) -> Result<Vec<String>> {
        if self.runtime == PythonRuntime::Litert {
            return Ok(vec![form.path.clone()]);
        }
        let listed = hub::list(&form.repo, monitor)?;
        if self.runtime == PythonRuntime::Executorch {
            return program_and_tokenizer(form, &listed);
        }
        let is_wanted = |name: &String| {
            let file = Path::new(name);
            let is_setting = file.extension().is_some_and(|extension| {
                ["json", "jinja", "txt", "model"].iter().any(|known| extension == *known)
            });
            // OpenVINO's tokenizer and detokenizer are models themselves.
            let is_tokenizer = self.runtime == PythonRuntime::Openvino
                && files::name_of(file).contains("tokenizer.");
            file.parent() == Some(Path::new(&form.path))
                && (is_setting || is_tokenizer || self.runtime.holds_weights(file))
        };
        let names: Vec<_> = listed.into_iter().filter(is_wanted).collect();
        ensure!(
            names.iter().any(|name| self.runtime.holds_weights(Path::new(name))),
            "{}/{} is not {}; write hf:owner/repo/folder",
            form.repo,
            form.path,
            self.runtime.model_form()
        );
        Ok(names)
    }

    fn convert(
        &self,
        from: &CheckpointSource,
        variant: Variant,
        converter: &dyn Converter,
        folder: &Path,
        monitor: &Monitor,
    ) -> Result<()> {
        let checkpoint = folder.join("checkpoint");
        fs::create_dir(&checkpoint)?;
        let whole = PublishedForm { repo: from.repo.clone(), ..PublishedForm::default() };
        gather(&whole, &CHECKPOINT_FILES.map(str::to_owned), &checkpoint, monitor)?;
        monitor.note(format!("Converting {} for {} (once)", self.name, self.runtime.name()));
        converter.convert(&checkpoint, variant.suffix(), folder)?;
        // Converters rewrite the tokenizer, and theirs splits digits differently.
        for name in ["tokenizer.json", "tokenizer_config.json", ORIGIN_FILE] {
            fs::rename(checkpoint.join(name), folder.join(name))?;
        }
        Ok(fs::remove_dir_all(checkpoint)?)
    }
}

/// Of a repository's files, the one `.pte` at the form's path, and each of the tokenizer's that is nearest above it.
fn program_and_tokenizer(form: &PublishedForm, listed: &[String]) -> Result<Vec<String>> {
    let is_program =
        |file: &Path| file.starts_with(&form.path) && PythonRuntime::Executorch.holds_weights(file);
    let programs: Vec<_> = listed.iter().filter(|name| is_program(Path::new(name))).collect();
    let [program] = programs[..] else {
        bail!(
            "{}/{} has {} .pte files; name one, as in hf:owner/repo/{}",
            form.repo,
            form.path,
            programs.len(),
            programs.first().map_or("model.pte", |name| name.as_str())
        );
    };
    let nearest = |wanted: &&str| {
        let mut places = Path::new(program).ancestors().map(|folder| folder.join(wanted));
        places.find_map(|place| listed.iter().find(|name| Path::new(name) == place))
    };
    Ok([program].into_iter().chain(TOKENIZER_FILES.iter().filter_map(nearest)).cloned().collect())
}

/// Whether a file has a name that transformers or a runtime gives to a config, a tokenizer or a template.
fn holds_settings(file: &Path) -> bool {
    const PARTS: [&str; 6] = ["config", "tokenizer", "_tokens", "vocab", "merges", "template"];
    let name = files::name_of(file);
    name.ends_with(".index.json") || PARTS.iter().any(|part| name.contains(part))
}

/// Downloads files, and links them into one plain folder: ONNX Runtime refuses the cache's symbolic links.
fn gather(form: &PublishedForm, names: &[String], folder: &Path, monitor: &Monitor) -> Result<()> {
    let mut origin = String::new();
    for name in names {
        let file = HubFile::new(&form.repo, name, None)?;
        let download = file.fetch(monitor)?;
        let blob = download.path.canonicalize()?;
        let link = folder.join(files::name_of(Path::new(name)));
        fs::hard_link(&blob, &link).or_else(|_| fs::copy(&blob, &link).map(drop))?;
        let address = format!("{}/{}", file.repo.name, form.path);
        origin = format!("hf:{}@{}", address.trim_end_matches('/'), download.commit);
    }
    Ok(fs::write(folder.join(ORIGIN_FILE), origin)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::file_tree;

    struct Unused;

    impl Converter for Unused {
        fn recipe(&self) -> String {
            String::new()
        }

        fn convert(&self, _: &Path, _: &str, _: &Path) -> Result<()> {
            bail!("the user's own folder is run as it is")
        }
    }

    #[test]
    fn a_folders_weights_and_settings_are_inputs_and_a_result_beside_them_is_not() {
        let read =
            ["config.json", "model.safetensors", "special_tokens_map.json", "tokenizer.json"];
        let folder = file_tree(read.into_iter().chain(["results.json"]).map(|name| (name, "")));
        let model = NonGguf::at(folder.path().to_str().unwrap(), PythonRuntime::Mlx).unwrap();
        let inputs = model.input_paths(&Unused).filter(|path| path.is_file());
        assert_eq!(inputs.map(files::name_of).collect::<Vec<_>>(), read);
    }

    #[test]
    fn a_pte_file_takes_the_tokenizer_beside_it_and_not_the_other_programs() {
        let folder = file_tree(["a.pte", "b.pte", "tokenizer.json"].map(|name| (name, "")));
        let path = folder.path().join("a.pte");
        let model = NonGguf::at(path.to_str().unwrap(), PythonRuntime::Executorch).unwrap();
        assert_eq!(model.tokenizer_folder(&path).as_deref(), Some(folder.path()));
        let inputs = model.input_paths(&Unused).filter(|path| path.is_file());
        let mut names: Vec<_> = inputs.map(files::name_of).collect();
        names.dedup();
        assert_eq!(names, ["a.pte", "tokenizer.json"]);
    }

    #[test]
    fn a_published_pte_file_comes_with_the_nearest_tokenizer() {
        let listed = [
            "big/model.pte",
            "small/4bit/model.pte",
            "small/tokenizer.json",
            "tokenizer.json",
            "tokenizer_config.json",
        ]
        .map(str::to_owned);
        let at = |path: &str| {
            let form = PublishedForm { path: path.into(), ..PublishedForm::default() };
            program_and_tokenizer(&form, &listed).map_err(|error| error.to_string())
        };
        assert_eq!(
            at("small").unwrap(),
            ["small/4bit/model.pte", "small/tokenizer.json", "tokenizer_config.json"]
        );
        assert_eq!(at("big/model.pte").unwrap()[..2], ["big/model.pte", "tokenizer.json"]);
        assert!(at("").unwrap_err().contains("has 2 .pte files"));
        assert!(at("sma").unwrap_err().contains("has 0 .pte files"));
    }
}
