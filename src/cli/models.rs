//! `bench models`

use super::study_flags::{ForCatalog, StudyFlags};
use super::{Exit, terminal};
use anyhow::{Result, ensure};
use itertools::Itertools;
use ondevice_bench::catalog::{Catalog, DEFAULT_MODEL, Model, NonGguf, PythonRuntime, Variant};
use ondevice_bench::report::{Column, Table, facts};
use ondevice_bench::results;
use ondevice_bench::results::Weights;
use ondevice_bench::support::units;
use serde::Serialize;

const EXAMPLES: &str = "\
Examples:
  bench models
  bench models qwen 4bit
  bench models --all
  bench models --synthetic
  bench models --catalog mine.toml --json";

/// List the catalog's families, or the models that match, with sizes and licences
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// List the models with every WORD in their name, title, licence or engines; `images` finds those that take pictures
    #[arg(value_name = "WORD")]
    words: Vec<String>,

    /// List every model, and not only the families
    #[arg(long)]
    all: bool,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    study: StudyFlags<ForCatalog>,
}

#[derive(Serialize)]
struct Listing {
    name: String,
    #[serde(skip)]
    family: String,
    #[serde(skip)]
    variant: Variant,
    title: Option<String>,
    licence: Option<String>,
    weights: Weights,
    bytes: Option<u64>,
    cached: bool,
    /// Whether it takes pictures, on llama.cpp.
    images: bool,
    /// The other engines that have a form of it. llama.cpp runs the same file as the built-in one.
    engines: Vec<&'static str>,
    /// The engines whose form can be downloaded only after accepting its licence.
    gated: Vec<&'static str>,
}

impl Listing {
    fn has(&self, word: &str) -> bool {
        let mut texts = [&self.title, &self.licence].into_iter().flatten().chain([&self.name]);
        // Every model runs on llama.cpp, so `llama` would otherwise find them all.
        texts.any(|text| text.to_lowercase().contains(&word.to_lowercase()))
            || (self.images && word.eq_ignore_ascii_case("images"))
            || self.engines.iter().any(|engine| engine.eq_ignore_ascii_case(word))
    }
}

pub fn execute(options: &Options) -> Result<Exit> {
    let study = options.study.study()?;
    let catalog = Catalog::load(&study.catalogs)?;
    let mut listings = Vec::new();
    for (family, variant) in catalog.entries() {
        let Ok(model) = Model::of(family, variant, study.synthetic) else { continue };
        let forms: Vec<_> = PythonRuntime::ALL
            .into_iter()
            .filter(|_| !study.synthetic)
            .filter_map(|runtime| {
                Some((runtime.name(), NonGguf::of(family, variant, runtime).ok()?))
            })
            .collect();
        listings.push(Listing {
            family: family.name.clone(),
            variant,
            title: family.title.clone(),
            licence: family.licence.clone(),
            weights: model.weights(),
            bytes: model.expected_bytes(),
            cached: model.local_path().is_ok_and(|path| path.is_some()),
            images: family.projector.is_some(),
            engines: ["llama.cpp"]
                .into_iter()
                .chain(forms.iter().map(|(engine, _)| *engine))
                .collect(),
            gated: forms
                .iter()
                .filter(|(_, form)| form.is_gated())
                .map(|(engine, _)| *engine)
                .collect(),
            name: model.name,
        });
    }
    listings.retain(|listing| options.words.iter().all(|word| listing.has(word)));
    ensure!(
        !listings.is_empty(),
        "no model in the catalog matches \"{}\"; `bench models` lists the families, and --model also takes a file, hf:owner/repo:TYPE or ollama:NAME",
        options.words.join(" ")
    );
    terminal::print(if options.json {
        results::to_json(&serde_json::json!({ "models": listings }))?
    } else if options.all || !options.words.is_empty() {
        table_of_models(listings)
    } else {
        table_of_families(&listings)
    })?;
    Ok(Exit::Success)
}

fn table_of_families(listings: &[Listing]) -> String {
    let mut table = Table::new([
        Column::text("family"),
        Column::text("quantizations"),
        Column::number("smallest"),
        Column::prose("licence"),
    ]);
    for models in listings.chunk_by(|one, next| one.family == next.family) {
        table.row([
            models[0].family.clone(),
            models.iter().map(|model| model.variant.suffix()).join(" "),
            models
                .iter()
                .filter_map(|model| model.bytes)
                .min()
                .map(units::bytes)
                .unwrap_or_default(),
            models[0].licence.clone().unwrap_or_default(),
        ]);
    }
    let cached = listings.iter().filter(|model| model.cached).map(|model| &model.name).join(", ");
    let mut footer = format!(
        "A model's name is FAMILY-QUANTIZATION. {DEFAULT_MODEL} is the default, and a quick one to start with.\n\
         For each model's size and engines: `bench models FAMILY`, or --all."
    );
    if !cached.is_empty() {
        footer += &format!("\nCached: {cached}");
    }
    let screen = terminal::screen();
    format!("{}\n{}", table.without_empty_columns().text(screen), screen.wrap(&footer))
}

fn table_of_models(listings: Vec<Listing>) -> String {
    let mut table = Table::new([
        Column::text("name"),
        Column::text("model").optional(),
        Column::number("size"),
        Column::text("weights").optional(),
        Column::prose("licence"),
        Column::text("cached"),
        Column::prose("also runs on"),
    ]);
    let has_gated = listings.iter().any(|listing| !listing.gated.is_empty());
    for listing in listings {
        let marked = |engine: &&str| {
            format!("{engine}{}", if listing.gated.contains(engine) { "*" } else { "" })
        };
        let engines: Vec<_> = listing.engines[1..].iter().map(marked).collect();
        table.row([
            listing.name,
            listing.title.unwrap_or_default(),
            listing.bytes.map(units::bytes).unwrap_or_default(),
            listing.weights.name().to_owned(),
            listing.licence.unwrap_or_default(),
            if listing.cached { "yes" } else { "no" }.to_owned(),
            engines.join(", "),
        ]);
    }
    let screen = terminal::screen();
    let mut table = table.without_empty_columns();
    facts(&table.take_shared(&["weights"]), screen)
        + &table.text(screen)
        + "\nllama.cpp runs them all, from the same files."
        + if has_gated {
            "\n* Gated: accept its licence on Hugging Face, and set HF_TOKEN."
        } else {
            ""
        }
}
