//! Which models there are, and how each becomes a file on this machine.

mod convert;
mod family;
mod hub;
mod model;
mod non_gguf;
mod ollama;
mod recipe;
mod suggestion;
pub mod synthetic;

pub use convert::names_checkpoint;
pub use family::Family;
pub use model::{Fetched, Model};
pub use non_gguf::{Converter, FetchedNonGguf, NonGguf, PythonRuntime};
pub use ollama::shareable_model_name;
pub use recipe::Variant;

use crate::support::{files, text};
use anyhow::{Context, Result, bail, ensure};
use hub::HubAddress;
use model::Source;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub const DEFAULT_MODEL: &str = "smollm2-135m-4bit";

const BUILT_IN: &str = include_str!("../../models.toml");
const FORMAT: u32 = 1;
const MAX_CATALOG_BYTES: u64 = 2_000_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CatalogFile {
    format: Option<u32>,
    #[serde(default)]
    family: BTreeMap<String, Family>,
}

pub struct Catalog {
    families: BTreeMap<String, Family>,
}

impl Catalog {
    /// The built-in families, then the user's, which replace any of the same name.
    pub fn load(extra: &[PathBuf]) -> Result<Self> {
        let mut catalog = Self { families: BTreeMap::new() };
        catalog.add(BUILT_IN)?;
        for path in extra {
            let source = text::read(path, MAX_CATALOG_BYTES)?;
            catalog.add(&source).with_context(|| {
                format!("cannot use the catalog {}; docs/models.md has the format", path.display())
            })?;
        }
        Ok(catalog)
    }

    /// One family of a few megabytes for each architecture.
    pub fn tiny() -> Result<Self> {
        let mut catalog = Self { families: BTreeMap::new() };
        catalog.add(include_str!("tiny.toml"))?;
        Ok(catalog)
    }

    fn add(&mut self, source: &str) -> Result<()> {
        let file: CatalogFile = text::parse_toml(source)?;
        let format = file.format.unwrap_or(FORMAT);
        ensure!(format <= FORMAT, "it has format {format}, which needs a newer bench");
        for (name, mut family) in file.family {
            let plain = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
            ensure!(
                !name.is_empty() && name.chars().all(plain),
                "the family name \"{name}\" may hold only letters, digits, dots, dashes and underscores"
            );
            family.name = name.to_lowercase();
            self.families.insert(family.name.clone(), family);
        }
        Ok(())
    }

    pub fn families(&self) -> impl Iterator<Item = &Family> {
        self.families.values()
    }

    /// Every family in each of its variants, published or not.
    pub fn entries(&self) -> impl Iterator<Item = (&Family, Variant)> {
        self.families().flat_map(|family| family.variants().map(move |variant| (family, variant)))
    }

    fn entry(&self, typed: &str) -> Option<(&Family, Variant)> {
        self.entries().find(|(family, variant)| {
            family.model_name(*variant).eq_ignore_ascii_case(typed.trim())
        })
    }

    /// Like [`Self::resolve`], for an engine that does not run GGUF.
    pub fn resolve_non_gguf(
        &self,
        typed: &str,
        synthetic: bool,
        runtime: PythonRuntime,
    ) -> Result<NonGguf> {
        ensure!(
            !synthetic,
            "--synthetic writes GGUF, which {} does not run; leave out one of the two",
            runtime.name()
        );
        match self.entry(typed) {
            Some((family, variant)) => NonGguf::of(family, variant, runtime),
            None if hub::address(typed).is_some() || Path::new(typed).exists() => {
                NonGguf::at(typed, runtime)
            }
            None => self.resolve(typed, false).and_then(|_| NonGguf::at(typed, runtime)),
        }
    }

    /// Whether `--quant` applies to this `--model`.
    pub fn takes_quant(&self, typed: &str) -> bool {
        self.entry(typed).is_none() && names_checkpoint(typed)
    }

    /// Reads `--model`: a catalog name, an address on the hub, `ollama:NAME`, or a path.
    /// Nothing is fetched.
    pub fn resolve(&self, typed: &str, synthetic: bool) -> Result<Model> {
        if let Some((family, variant)) = self.entry(typed) {
            return Model::of(family, variant, synthetic);
        }
        let path = Path::new(typed);
        let model = if let Some(checkpoint) = convert::OwnCheckpoint::parse(typed)? {
            Model::of_checkpoint(checkpoint)
        } else if let Some(address) = hub::address(typed) {
            Model::new(typed.to_owned(), Source::Hub(HubAddress::parse(address)?))
        } else if let Some(name) = ollama::address(typed) {
            Model::of_ollama(ollama::find(name)?)
        } else if path.exists() {
            Model::new(files::name_of(path), Source::File(path.to_owned()))
        } else {
            let families: Vec<_> = self.families().collect();
            bail!(suggestion::for_unknown_model(&families, typed, synthetic));
        };
        ensure!(
            !synthetic,
            "--synthetic needs a name from `bench models`, and {typed} is a file; leave out one of the two"
        );
        Ok(model)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(typed: &str) -> String {
        Catalog::load(&[]).unwrap().resolve(typed, false).err().unwrap().to_string()
    }

    #[test]
    fn names_match_in_any_case() {
        let catalog = Catalog::load(&[]).unwrap();
        assert_eq!(catalog.resolve("LFM2.5-4Bit", false).unwrap().name, "lfm2.5-4bit");
    }

    #[test]
    fn the_larger_and_smaller_siblings_have_their_published_numbers_of_parameters() {
        let catalog = Catalog::load(&[]).unwrap();
        for (name, parameters) in [
            ("lfm2.5-350m-q4km", 354_483_968),
            ("lfm2-2.6b-q4km", 2_569_272_320),
            ("lfm2.5-2.6b-4bit", 2_697_198_592),
            ("qwen3.5-2b-q4km", 1_881_825_088),
            ("qwen3.5-4b-q4km", 4_205_751_296),
            ("gemma3-4b-q4km", 3_880_099_328),
        ] {
            let layout = catalog.resolve(name, false).unwrap().layout().unwrap();
            assert_eq!(layout.parameters(), parameters, "{name}");
        }
    }

    #[test]
    fn an_unpublished_variant_is_synthetic_only_on_request() {
        let message = refusal("gemma3-1b-6bit");
        assert!(message.contains("--synthetic") && message.contains("gemma3-1b-8bit"), "{message}");
        assert!(Catalog::load(&[]).unwrap().resolve("gemma3-1b-6bit", true).is_ok());
    }
}
