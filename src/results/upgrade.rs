//! Fills in the fields that earlier releases did not write, from those that they did.

use super::{Case, ResultFile, hash_of_ids};
use crate::protocol::{Conditions, EngineKind, LlamaRoute, Settings};
use crate::workload::{Kind, Sample, Source, Workload};
use regex::Regex;
use std::sync::LazyLock;

pub fn upgrade(file: &mut ResultFile) {
    for case in &mut file.results {
        complete_first_release(case);
        complete_energy(case);
        complete_llama_route(case);
        case.prompt.ids_sha256 = hash_of_ids(&case.prompt.ids).or(case.prompt.ids_sha256.take());
    }
    for index in 0..file.results.len() {
        if file.results[index].workload == Workload::default() {
            file.results[index].workload = workload_of(&file.results[index], file);
        }
    }
}

/// Earlier releases reached llama.cpp only through its server.
fn complete_llama_route(case: &mut Case) {
    if case.backend.engine == EngineKind::LlamaCpp && !case.is_imported() {
        let backend = &mut case.backend;
        let all = [&mut backend.settings, &mut backend.requested].into_iter();
        for settings in all.chain(&mut backend.reported) {
            settings.llama_route.get_or_insert(LlamaRoute::Server);
        }
    }
}

/// Adds the energy of a whole reply, and its scope. Earlier releases kept the counters, but gave
/// only the joules per token.
fn complete_energy(case: &mut Case) {
    let is_gpu = case.backend.device.is_accelerator();
    let counter = if is_gpu { Conditions::gpu_energy } else { Conditions::cpu_energy };
    let unnamed = case.runs.iter_mut().filter(|run| run.energy_scope.is_none());
    for run in unnamed.filter(|run| run.joules_per_token.is_some()) {
        let [before, after] = [&run.before, &run.after].map(|state| counter(state.as_ref()?));
        if let Some(((before_j, scope), (after_j, _))) = before.zip(after) {
            run.joules_per_reply = Some(after_j - before_j);
            run.energy_scope = Some(scope);
        }
    }
}

/// A prompt's name without the suffixes that options added to it, and whether a suffix says that it
/// had a system message.
fn plain_name(name: &str) -> (&str, bool) {
    static ENDINGS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"( with system)?( at depth \d+)?( \(no reuse\))?( \(cold\))?( #\d+)?$")
            .expect("a fixed pattern")
    });
    ENDINGS.captures(name).map_or((name, false), |found| {
        (&name[..name.len() - found[0].len()], found.get(1).is_some())
    })
}

fn workload_of(case: &Case, file: &ResultFile) -> Workload {
    let prompt = &case.prompt;
    let kind = match file.protocol.duration_s {
        _ if case.visible.is_some() => Kind::Visible,
        _ if case.cold.is_some() => Kind::Cold,
        Some(seconds) => Kind::Sustained { duration_ms: (1e3 * seconds).round() as u64 },
        None => Kind::Fixed,
    };
    let source = source_of(case, file);
    // Earlier releases kept no hash of a text file. The hash of the ids in the first case with this
    // prompt stands in for it, for all models in this result file.
    let first_ids = || {
        let mut same_prompt = file.results.iter().filter(|other| other.prompt.name == prompt.name);
        same_prompt.find_map(|other| other.prompt.ids_sha256.clone())
    };
    let was_given = |flag: &str| file.command.iter().any(|word| word == flag);
    let may_be_raw = file.command.is_empty() || was_given("--suite");
    let is_raw = prompt.requested_raw
        || was_given("--raw")
        || (may_be_raw && file.results.iter().all(|case| case.prompt.templated == Some(false)));
    Workload {
        kind,
        output_tokens: prompt.output_tokens,
        has_system: plain_name(&prompt.name).1,
        text_sha256: prompt
            .messages_sha256
            .clone()
            .or_else(|| source.file().and_then(|_| first_ids())),
        is_raw,
        depth: prompt.requested_depth.unwrap_or(0),
        prompt: source,
        ..Workload::default()
    }
}

fn source_of(case: &Case, file: &ResultFile) -> Source {
    let prompt = &case.prompt;
    let (name, _) = plain_name(&case.prompt.name);
    if case.is_imported() {
        return Source::Imported {
            tokens: if prompt.output_tokens == 0 { prompt.tokens } else { 0 },
        };
    }
    if let Some(number) = prompt.turn {
        // A later turn pools only the conversations that have that many turns, so the sample's size
        // is that of the largest pool.
        let same_file = file.results.iter().filter(|other| other.prompt.source == prompt.source);
        let conversations = same_file.map(|other| other.prompt.runs_per_round()).max().unwrap_or(1);
        return Source::Turn {
            file: prompt.source.clone().filter(|source| source != "turns"),
            number,
            reuse: !prompt.no_reuse,
            sample: prompt.pool.as_ref().map(|pool| Sample { conversations, seed: pool.seed }),
        };
    }
    let tokens_after = |word: &str| name.strip_prefix(word)?.parse().ok();
    let tokens_in = name.split_once(':').and_then(|(tokens, _)| tokens.parse().ok());
    match (tokens_after("sweep "), tokens_after("chat "), tokens_in) {
        (Some(tokens), ..) => Source::Sweep { tokens },
        (_, Some(tokens), _) => Source::Chat { tokens },
        (.., Some(tokens)) => Source::Length { tokens },
        _ if ["short", "medium", "long"].contains(&name) => Source::Named { name: name.to_owned() },
        _ => Source::Text { file: name.to_owned() },
    }
}

/// Adds what the first release did not record: whether a prompt is in a sweep, an imported case's
/// depth, and the settings that were asked for.
fn complete_first_release(case: &mut Case) {
    case.prompt.in_sweep |=
        case.backend.reported.is_none() && case.prompt.name.starts_with("sweep ");
    let is_imported = case.is_imported();
    let named_depth = case.prompt.name.split_once(" @ d").and_then(|(_, depth)| depth.parse().ok());
    if let Some(depth) = named_depth.filter(|_| is_imported) {
        case.prompt.depth = depth;
        case.prompt.requested_depth = Some(depth);
    }
    let backend = &mut case.backend;
    if backend.reported.is_none() && backend.requested == Settings::default() {
        // The first release kept one value for each setting. For these settings and engines, that
        // was the value asked for.
        let settings = backend.settings.clone();
        backend.requested = Settings {
            threads: settings.threads,
            gpu_layers: settings.gpu_layers,
            kv_window: settings.kv_window,
            kv_type: settings
                .kv_type
                .filter(|_| is_imported || backend.engine == EngineKind::LlamaCpp),
            activation_type: settings
                .activation_type
                .filter(|_| backend.engine == EngineKind::Litert),
            ..Settings::default()
        };
    }
}
