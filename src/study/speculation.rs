//! `--speculate`: which backend gets which method, and the models that draft.

use super::backend_config::BackendConfig;
use super::definition::Study;
use super::lists;
use super::model_spec::{ModelSpec, PreparedModel};
use crate::backend::BackendName;
use crate::catalog::Catalog;
use crate::protocol::Settings;
use crate::settings::speculation::{DRAFT_MODEL, FLAG, LENGTH_FLAG, Speculation};
use crate::support::lists::unique;
use anyhow::{Context, Result, ensure};

/// Models of one family pad their vocabularies differently. llama.cpp allows this much.
const MAX_PADDING_TOKENS: usize = 128;
const REMEDY: &str = "choose a smaller model of the same family";

fn offers(study: &Study, backend: &BackendName, speculation: Speculation) -> bool {
    study.programs.worker.is_some() || speculation.method.engines.contains(&backend.engine)
}

/// One combination of the study's settings, without the speculation settings that have no effect on
/// this backend.
pub fn applied(study: &Study, backend: &BackendName, settings: Settings) -> Settings {
    match settings.speculation().filter(|speculation| offers(study, backend, *speculation)) {
        Some(speculation) if speculation.method.has_draft_length => settings,
        Some(_) => Settings { draft_tokens: None, ..settings },
        None if study.sweeps.contains_key(FLAG) => settings.without_speculation(),
        None => settings,
    }
}

/// Fails on a method that no backend has, and on a draft length that no method takes.
pub fn check_all_apply(study: &Study, backends: &[BackendName]) -> Result<()> {
    for speculation in study.speculations() {
        let method = speculation.method;
        let engines: Vec<&str> = method.engines.iter().map(|engine| engine.name()).collect();
        ensure!(
            backends.iter().any(|backend| offers(study, backend, speculation)),
            "--{FLAG} {} applies only to {}; change --backend, or leave it out",
            method.name,
            engines.join(" and ")
        );
    }
    // A gate's baseline takes the new side's lengths along with its own `off`.
    let is_only_off = study.sweeps.contains_key(FLAG) && study.speculations().next().is_none();
    ensure!(
        !study.sweeps.contains_key(LENGTH_FLAG)
            || is_only_off
            || study.speculations().any(|speculation| speculation.method.has_draft_length),
        "--{LENGTH_FLAG} needs a --{FLAG} that drafts, such as ngram or draft:MODEL; add one, or leave it out"
    );
    Ok(())
}

/// Resolves each drafter. Each config gets its drafter's index in the list, and the resolved name
/// in its settings.
pub fn resolve_drafters(
    configs: &mut [BackendConfig],
    catalog: &Catalog,
    study: &Study,
) -> Result<Vec<ModelSpec>> {
    let typed_in = |config: &BackendConfig| {
        config.load_request.settings.speculation()?.drafter.map(str::to_owned)
    };
    let all_typed = unique(configs.iter().filter_map(typed_in));
    let resolve = |typed: &String| {
        let users = configs.iter().filter(|config| typed_in(config).as_ref() == Some(typed));
        ModelSpec::resolve(typed, None, catalog, &users.cloned().collect::<Vec<_>>(), study)
            .context("cannot use the drafter")
    };
    let mut drafters = all_typed.iter().map(resolve).collect::<Result<Vec<_>>>()?;
    lists::number_repeats(drafters.iter_mut().map(|drafter| &mut drafter.name));
    for config in configs {
        let typed = typed_in(config);
        config.drafter = all_typed.iter().position(|known| Some(known) == typed.as_ref());
        let settings = &mut config.load_request.settings;
        if let Some((place, speculation)) = config.drafter.zip(settings.speculation()) {
            let named = Speculation { drafter: Some(&drafters[place].name), ..speculation };
            settings.speculate = Some(named.text());
        }
    }
    Ok(drafters)
}

/// Whether its drafter is a whole model. A trained head may have a vocabulary of its own.
fn has_draft_model(config: &BackendConfig) -> bool {
    config.load_request.settings.speculation().is_some_and(|own| own.method.name == DRAFT_MODEL)
}

/// Compares the vocabularies' sizes, where those are known before any download.
pub fn check_sizes(config: &BackendConfig, model: &ModelSpec, drafter: &ModelSpec) -> Result<()> {
    let size = |spec: &ModelSpec| Some(spec.shape.blueprint.as_ref()?.vocabulary());
    if let Some((own, theirs)) = size(model).zip(size(drafter)).filter(|_| has_draft_model(config))
    {
        ensure!(
            own.abs_diff(theirs) <= MAX_PADDING_TOKENS,
            "{} cannot draft for {}, since its vocabulary has {theirs} tokens and not {own}; {REMEDY}",
            drafter.name,
            model.name
        );
    }
    Ok(())
}

/// Compares the vocabularies token by token, once both models are here.
pub fn check_tokens(
    config: &BackendConfig,
    model: &PreparedModel,
    drafter: &PreparedModel,
) -> Result<()> {
    let both = model.tokenizer.as_ref().zip(drafter.tokenizer.as_ref());
    let Some((own, theirs)) = both.filter(|_| has_draft_model(config)) else { return Ok(()) };
    let mut pairs = own.token_bytes().into_iter().zip(theirs.token_bytes());
    let [model, drafter] =
        [model, drafter].map(|model| &model.in_format(config.format()).record.name);
    ensure!(
        pairs.all(|(own, theirs)| own.zip(theirs).is_none_or(|(own, theirs)| own == theirs)),
        "{drafter} cannot draft for {model}, since it has another vocabulary; {REMEDY}"
    );
    Ok(())
}
