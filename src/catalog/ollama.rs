//! Finds the file of `ollama:NAME[:TAG]` in Ollama's store, which is only ever read.
//!
//! A store has a manifest for each name, at `HOST/NAMESPACE/MODEL/TAG`. It lists layers, each of
//! which is a file in `blobs`, named by its hash.

use crate::support::env::variable;
use crate::support::{files, text};
use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::Deserialize;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

const SERVICE_STORE: &str = "/usr/share/ollama/.ollama/models";
/// Ollama 0.40 and later read the first, and then the second, which earlier releases write.
const MANIFEST_FOLDERS: [&str; 2] = ["manifests-v2", "manifests"];
/// The default host, as each of those folders spells it.
const DEFAULT_HOSTS: [&str; 2] = ["ollama.com", "registry.ollama.ai"];
/// The other registries that anyone can pull from.
const PUBLIC_HOSTS: [&str; 2] = ["hf.co", "huggingface.co"];
/// What a result has in place of any other registry's host.
const HOST_STAND_IN: &str = "HOST";
const MAX_MANIFEST_BYTES: u64 = 10_000_000;

/// A model's manifest, a list of them, or an entry of such a list.
#[derive(Deserialize)]
struct Manifest {
    layers: Option<Vec<Layer>>,
    /// A list's entries, one for each of Ollama's runners.
    manifests: Option<Vec<Manifest>>,
    /// The blob that holds an entry, unless it is given in place.
    digest: Option<String>,
    runner: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
    size: u64,
}

/// A model in a store.
pub struct Found {
    /// As `ollama list` spells it, less a private host.
    pub name: String,
    /// The GGUF file.
    pub weights: PathBuf,
    /// Every manifest and blob in the stores, since one may be a part of several models.
    pub store_files: Vec<PathBuf>,
}

/// A name in a store.
struct Entry {
    name: String,
    store: PathBuf,
    manifest: PathBuf,
}

/// What follows `ollama:`, if `typed` starts so.
pub fn address(typed: &str) -> Option<&str> {
    let (scheme, name) = typed.split_once(':')?;
    scheme.eq_ignore_ascii_case("ollama").then_some(name)
}

/// A `--model` as a result may hold it: the same, unless it names a private registry of Ollama's.
pub fn shareable_model_name(typed: &str) -> String {
    let hidden = address(typed).and_then(|name| without_private_host(&short_name(name)));
    hidden.map_or(typed.to_owned(), |name| format!("ollama:{name}"))
}

/// The short name with `HOST` in place of a private host. `None` if it has no host, or a public one.
fn without_private_host(name: &str) -> Option<String> {
    let (host, rest) = name.split_once('/').filter(|(_, rest)| rest.contains('/'))?;
    let is_public = PUBLIC_HOSTS.iter().any(|public| public.eq_ignore_ascii_case(host));
    (!is_public).then(|| format!("{HOST_STAND_IN}/{rest}"))
}

pub fn find(typed: &str) -> Result<Found> {
    let stores = match variable("OLLAMA_MODELS") {
        Some(store) => vec![store.into()],
        None => {
            let own = dirs::home_dir().map(|home| home.join(".ollama/models"));
            own.into_iter().chain([SERVICE_STORE.into()]).collect()
        }
    };
    find_in(&stores, typed)
}

fn find_in(stores: &[PathBuf], typed: &str) -> Result<Found> {
    let wanted = short_name(typed);
    let entries: Vec<_> = stores.iter().flat_map(|store| entries_in(store)).collect();
    let is_wanted = |name: &str| name.eq_ignore_ascii_case(&wanted);
    // A result's own name for a model can be typed back.
    let is_match = |entry: &&Entry| {
        is_wanted(&entry.name)
            || without_private_host(&entry.name).is_some_and(|name| is_wanted(&name))
    };
    let mut matches = entries.iter().filter(is_match);
    let Some(entry) = matches.next() else { bail!(not_found(stores, &wanted, &entries)) };
    if let Some(other) = matches.find(|other| !other.name.eq_ignore_ascii_case(&entry.name)) {
        bail!(
            "ollama:{wanted} could be {} or {}; give --model the one with its host",
            entry.name,
            other.name
        );
    }
    let name = format!("ollama:{}", entry.name);
    let weights = entry.weights().with_context(|| format!("cannot use {name}"))?;
    let blobs = stores.iter().flat_map(|store| files::under(&store.join("blobs")));
    let store_files = entries.iter().map(|entry| entry.manifest.clone()).chain(blobs).collect();
    Ok(Found { name: shareable_model_name(&name), weights, store_files })
}

/// The name as `ollama list` shows it: with a tag, and without the default host and namespace.
fn short_name(name: &str) -> String {
    let name = name.split_once("://").map_or(name, |(_, rest)| rest);
    let mut parts: Vec<_> = name.split('/').collect();
    if parts.len() == 3 && DEFAULT_HOSTS.iter().any(|host| host.eq_ignore_ascii_case(parts[0])) {
        parts.remove(0);
    }
    if parts.len() == 2 && parts[0].eq_ignore_ascii_case("library") {
        parts.remove(0);
    }
    // A host's port has a colon too.
    let has_tag = parts.last().is_some_and(|model| model.contains(':'));
    parts.join("/") + if has_tag { "" } else { ":latest" }
}

/// The files at `HOST/NAMESPACE/MODEL/TAG`, in order. Any part may be a link, as it may for Ollama.
fn manifests_in(folder: &Path) -> Vec<PathBuf> {
    const LEVELS: usize = 4;
    let walk = WalkDir::new(folder).min_depth(LEVELS).max_depth(LEVELS).follow_links(true);
    let entries = walk.sort_by_file_name().into_iter().flatten();
    entries.map(|entry| entry.into_path()).filter(|path| path.is_file()).collect()
}

fn entries_in(store: &Path) -> Vec<Entry> {
    let in_folder = |folder| {
        let folder = store.join(folder);
        manifests_in(&folder).into_iter().filter_map(move |manifest| {
            let parts: Vec<_> = manifest
                .strip_prefix(&folder)
                .ok()?
                .iter()
                .map(|part| part.to_str())
                .collect::<Option<_>>()?;
            let [host, namespace, model, tag] = parts[..] else { return None };
            let host = host.replace("%3A", ":");
            let name = short_name(&format!("{host}/{namespace}/{model}:{tag}"));
            // Finder leaves hidden files.
            (!tag.starts_with('.')).then(|| Entry {
                name,
                store: store.to_owned(),
                manifest: manifest.clone(),
            })
        })
    };
    MANIFEST_FOLDERS.into_iter().flat_map(in_folder).collect()
}

fn not_found(stores: &[PathBuf], wanted: &str, entries: &[Entry]) -> String {
    let names = entries.iter().map(|entry| &entry.name).sorted().dedup().join(", ");
    let is_unreadable = |store: &&PathBuf| {
        std::fs::read_dir(store).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    };
    let permission_hint = stores.iter().find(is_unreadable).map_or(String::new(), |store| {
        format!(". You may not read {}: join the group that owns it", store.display())
    });
    if names.is_empty() {
        return format!(
            "Ollama has no models in {}; fetch one with `ollama pull`, or set OLLAMA_MODELS to its store{permission_hint}",
            stores.iter().map(|store| store.display()).join(" or ")
        );
    }
    format!(
        "Ollama's store has no \"{}\". Fetch it with `ollama pull`, or choose one of these with --model ollama:NAME: {}{permission_hint}",
        text::excerpt(wanted),
        names
    )
}

impl Entry {
    fn remedy(&self) -> String {
        format!("run `ollama pull {}` again", self.name)
    }

    fn blob(&self, digest: &str) -> Result<PathBuf> {
        let hash = digest.strip_prefix("sha256:").or(digest.strip_prefix("sha256-"));
        let hash = hash
            .filter(|hash| hash.len() == 64 && hash.bytes().all(|digit| digit.is_ascii_hexdigit()))
            .with_context(|| format!("its manifest has a bad digest; {}", self.remedy()))?;
        Ok(self.store.join("blobs").join(format!("sha256-{hash}")))
    }

    fn read(&self, path: &Path) -> Result<Manifest> {
        serde_json::from_str(&text::read(path, MAX_MANIFEST_BYTES)?).ok().with_context(|| {
            format!(
                "its manifest is damaged, or in a form that bench does not know; {}",
                self.remedy()
            )
        })
    }

    /// The model's layers. If the manifest lists several runners, Ollama has downloaded only one runner's.
    fn layers(&self) -> Result<Vec<Layer>> {
        let manifest = self.read(&self.manifest)?;
        let Some(mut forms) = manifest.manifests else {
            return Ok(manifest.layers.unwrap_or_default());
        };
        forms.sort_by_key(|form| form.runner.as_deref() != Some("llamacpp"));
        let layers_of = |form: Manifest| match form.layers.filter(|layers| !layers.is_empty()) {
            Some(layers) => Some(layers),
            None => self.read(&self.blob(&form.digest?).ok()?).ok()?.layers,
        };
        let is_here = |layer: &Layer| self.blob(&layer.digest).is_ok_and(|blob| blob.exists());
        let mut forms: Vec<_> = forms.into_iter().filter_map(layers_of).collect();
        forms.sort_by_key(|layers| !of_kind(layers, "model").any(is_here));
        forms.into_iter().next().with_context(|| format!("it is incomplete; {}", self.remedy()))
    }

    fn weights(&self) -> Result<PathBuf> {
        let layers = self.layers()?;
        let layer = match of_kind(&layers, "model").collect::<Vec<_>>()[..] {
            [layer] => layer,
            [] if of_kind(&layers, "tensor").next().is_some() => bail!(
                "Ollama holds it as safetensors, and not as GGUF; pull one of its GGUF tags, or measure Ollama itself with --backend server"
            ),
            [] => bail!(
                "it has no weights here, as with a cloud model; choose a tag that Ollama downloads"
            ),
            _ => bail!(
                "it is split, and Ollama's store loses the names that lead from shard to shard; give --model hf:owner/repo:TYPE"
            ),
        };
        let blob = self.blob(&layer.digest)?;
        ensure!(
            of_kind(&layers, "adapter").next().is_none(),
            "it has a LoRA adapter, which bench would not apply; measure Ollama itself with --backend server, or the base alone with --model {}",
            blob.display()
        );
        ensure!(
            blob.metadata().is_ok_and(|status| status.len() == layer.size),
            "its weights are missing or incomplete; {}",
            self.remedy()
        );
        Ok(blob)
    }
}

fn of_kind<'a>(layers: &'a [Layer], kind: &'a str) -> impl Iterator<Item = &'a Layer> {
    let prefix = "application/vnd.ollama.image.";
    layers.iter().filter(move |layer| layer.media_type.strip_prefix(prefix) == Some(kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_private_registrys_host_is_hidden() {
        for typed in ["ollama:corp.example:5000/me/tuned", "Ollama:https://corp.example/me/tuned"] {
            assert_eq!(shareable_model_name(typed), "ollama:HOST/me/tuned:latest");
        }
        for typed in
            ["ollama:me/tuned", "ollama:ollama.com/me/a", "ollama:HF.co/o/r", "hf:o/r/m.gguf"]
        {
            assert_eq!(shareable_model_name(typed), typed);
        }
    }

    #[test]
    fn a_name_is_shortened_as_ollama_list_shows_it() {
        for (typed, short) in [
            ("gemma3", "gemma3:latest"),
            ("library/gemma3:1b", "gemma3:1b"),
            ("https://ollama.com/library/gemma3", "gemma3:latest"),
            ("registry.ollama.ai/me/tuned:v2", "me/tuned:v2"),
            ("hf.co/library/repo:Q4_0", "hf.co/library/repo:Q4_0"),
            ("registry:5000/me/tuned", "registry:5000/me/tuned:latest"),
        ] {
            assert_eq!(short_name(typed), short);
        }
    }
}
