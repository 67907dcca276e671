//! How cases from llama-bench compare with each other and with ours.

use crate::results::{Aspect, Case, Metric, Weights};
use crate::workload::Workload;
use std::collections::BTreeMap;

/// llama-bench's default for all layers, before that became -1.
const ALL_LAYERS: usize = 99;

/// The one figure that an imported case has.
pub fn metric(imported: &Case) -> Metric {
    if imported.prompt.output_tokens > 0 { Metric::Decode } else { Metric::Prefill }
}

/// The imported case and ours, if the two are one of each.
pub fn mixed_pair<'a>(a: &'a Case, b: &'a Case) -> Option<[&'a Case; 2]> {
    match (a.is_imported(), b.is_imported()) {
        (true, false) => Some([a, b]),
        (false, true) => Some([b, a]),
        _ => None,
    }
}

/// Whether our case times the work that the imported one does.
pub fn is_same_work([imported, ours]: [&Case; 2]) -> bool {
    let tokens = ours.prompt.requested_tokens.unwrap_or(ours.prompt.tokens);
    ours.workload.matches_import(tokens.saturating_sub(ours.workload.depth), &imported.workload)
}

/// The options that give the counterpart of an imported case.
pub fn options_for(imported: &Case) -> String {
    let Workload { prompt, output_tokens, depth, .. } = &imported.workload;
    let depth = if *depth > 0 { format!(" --depth {depth}") } else { String::new() };
    format!("--prompt {}{depth}", prompt.typed(*output_tokens))
}

/// Why the pair's prefill rates cannot be compared, if they did not time the same tokens.
pub fn obstacle([imported, ours]: [&Case; 2]) -> Option<String> {
    let wanted = imported.prompt.depth;
    let kept = ours.prompt.depth;
    // A server's filler is only near its length.
    let is_kept = kept.abs_diff(wanted) <= if ours.prompt.has_ids() { 0 } else { 16 + wanted / 20 };
    (metric(imported) == Metric::Prefill && !is_kept).then(|| {
        format!("llama-bench had {wanted} tokens in its cache and {} had {kept}, so their prefill rates are of other work; use an engine that keeps its cache", ours.backend.name)
    })
}

/// An aspect of `case` in words, without the parts that `other` does not record. One of the two is imported.
///
/// `None` where the case's own description will do.
pub fn describe(aspect: Aspect, case: &Case, other: &Case) -> Option<String> {
    let is_mixed = mixed_pair(case, other).is_some();
    match aspect {
        Aspect::Settings => Some(differing_settings(case, other)),
        // llama-bench records no context, ids or hash.
        Aspect::Context | Aspect::Prompt if is_mixed => Some(String::new()),
        Aspect::Weights if is_mixed => {
            Some(if case.model.weights == Weights::Synthetic { "synthetic" } else { "" }.to_owned())
        }
        _ => None,
    }
}

/// Each setting by its flag, and whether it was given rather than left at its default.
fn settings(case: &Case) -> BTreeMap<&str, (String, bool)> {
    let backend = &case.backend;
    let applied = &case.backend.settings;
    let is_given = |key: &String| backend.requested.engine_options.contains_key(key);
    let options = applied.engine_options.iter();
    let mut all: BTreeMap<_, _> =
        options.map(|(key, text)| (key.as_str(), (text.clone(), is_given(key)))).collect();
    all.extend(
        applied.kv_type.as_ref().map(|kind| ("kv-type", (kind.to_string(), kind.name() != "f16"))),
    );
    all.extend(applied.kv_window.map(|tokens| ("kv-window", (tokens.to_string(), true))));
    if backend.device.is_accelerator() {
        let layers = applied.gpu_layers.filter(|layers| *layers < ALL_LAYERS);
        all.insert(
            "gpu-layers",
            (layers.map_or("all".to_owned(), |layers| layers.to_string()), false),
        );
    }
    all
}

/// The values in which `case` differs from `other`.
///
/// Versions and formats have different fields, so a field that only one side has counts only if it was given.
fn differing_settings(case: &Case, other: &Case) -> String {
    let own = settings(case);
    let theirs = settings(other);
    let differing = own.iter().filter(|(key, (text, is_given))| match theirs.get(*key) {
        Some((their_text, _)) => !text.eq_ignore_ascii_case(their_text),
        None => *is_given && other.backend.reported.is_some(),
    });
    differing.map(|(key, (text, _))| format!("{key}={text}")).collect::<Vec<_>>().join(", ")
}

/// What a reader of the verdict on such a pair must know.
pub fn notes([imported, ours]: [&Case; 2]) -> Vec<String> {
    let mut notes = vec![format!(
        "{} is held against llama-bench's {}, which feeds random tokens and picks none",
        ours.prompt.name, imported.prompt.name
    )];
    let threads = imported.backend.settings.threads.zip(ours.backend.settings.threads);
    if let Some((theirs, own)) = threads.filter(|(theirs, own)| theirs != own) {
        notes.push(format!("llama-bench ran with -t {theirs}, and bench with --threads {own}"));
    }
    let [theirs, own] = [differing_settings(imported, ours), differing_settings(ours, imported)];
    if theirs != own {
        notes.push(format!("llama-bench's settings differ (\"{theirs}\" against \"{own}\")"));
    }
    notes
}
