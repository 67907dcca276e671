//! Each backend with each of its settings. A setting that a backend does not take does not multiply it.

use super::backend_config::BackendConfig;
use super::definition::Study;
use super::{engine_options, lists, speculation};
use crate::backend::BackendName;
use crate::phone::Via;
use crate::protocol::{DeviceName, EngineKind, Settings};
use crate::settings::{Candidate, SETTINGS, Setting, SettingGroup};
use crate::support::lists::unique;
use crate::workload::MAX_CASES;
use anyhow::{Result, ensure};
use itertools::Itertools;

/// The values that one backend runs with: a list for each setting that it takes.
type Axes = Vec<Vec<Settings>>;

pub struct Matrix {
    pub configs: Vec<BackendConfig>,
    pub warnings: Vec<String>,
}

/// `cases_per_config` is the number of models times the number of prompts.
pub fn build(
    study: &Study,
    usable_cores: usize,
    cases_per_config: usize,
    has_images: bool,
) -> Result<Matrix> {
    let app_engines = &study.programs.app_engines;
    let default = match (study.programs.urls.first(), study.programs.via()) {
        _ if !app_engines.is_empty() => {
            app_engines.iter().map(|engine| engine.kind.name()).join(",")
        }
        (Some(_), _) => DeviceName::Server.to_string(),
        (_, Some(Via::Ios(_))) => DeviceName::Metal.to_string(),
        (_, Some(_)) => DeviceName::Cpu.to_string(),
        _ => BackendName::default_here().to_string(),
    };
    let typed = lists::split("--backend", &study.backends, &default)?;
    let parse = |typed: &String| {
        let of_app = app_engines.iter().find_map(|engine| engine.backend(typed));
        of_app.unwrap_or_else(|| BackendName::parse(typed))
    };
    let backends = unique(typed.iter().map(parse).collect::<Result<Vec<_>>>()?);
    for name in app_engines.iter().map(|engine| &engine.kind) {
        ensure!(
            backends.iter().any(|backend| backend.engine == *name),
            "no backend of the study uses the engine {name}; add {name}:cpu to them, or leave them out"
        );
    }
    let mut plain = Vec::new();
    for backend in &backends {
        for config in BackendConfig::all_of(backend, study, has_images)? {
            plain.push((backend, config, axes(study, backend, usable_cores)?));
        }
    }
    // Counted first, since lists can multiply to more than memory holds.
    let count =
        |axes: &Axes| axes.iter().map(Vec::len).fold(cases_per_config, usize::saturating_mul);
    let cases = plain.iter().map(|(.., axes)| count(axes)).fold(0, usize::saturating_add);
    ensure!(cases <= MAX_CASES, "{cases} cases are over the limit of {MAX_CASES}; ask for fewer");

    let warnings = check_all_apply(study, &backends)?;
    let configs = plain.iter().flat_map(|(backend, config, axes)| {
        let each =
            combinations(axes).into_iter().map(|one| speculation::applied(study, backend, one));
        unique(each).into_iter().map(|settings| config.with_settings(settings, usable_cores))
    });
    Ok(Matrix { configs: configs.collect(), warnings })
}

fn takes(study: &Study, backend: &BackendName, setting: &Setting) -> bool {
    if study.programs.app_engine(&backend.engine).is_some() {
        return match setting.flag {
            "threads" | "cores" => !backend.device.is_accelerator(),
            "gpu-layers" => backend.device.is_accelerator(),
            flag => ["kv-type", "activations", "kv-window", engine_options::FLAG].contains(&flag),
        };
    }
    if setting.flag == engine_options::FLAG
        && *backend == BackendName::built_in(DeviceName::Cpu)
        && engine_options::has_schedule(study)
    {
        return true;
    }
    let first_values = study.sweeps.values().filter_map(|values| values.first());
    let given = first_values.fold(Settings::default(), |all, one| all.or(one));
    (setting.is_taken_by)(&Candidate {
        engine: &backend.engine,
        device: &backend.device,
        is_custom: study.programs.worker.is_some(),
        given: &given,
    })
}

fn axes(study: &Study, backend: &BackendName, usable_cores: usize) -> Result<Axes> {
    // Only the worker knows how many threads suit the cores that it is pinned to.
    let is_pinned = SETTINGS.iter().any(|setting| {
        setting.flag == "cores"
            && study.sweeps.contains_key("cores")
            && takes(study, backend, setting)
    });
    let defaults =
        Settings { threads: (!is_pinned).then_some(usable_cores), ..Settings::default() };
    let axes = |setting: &Setting| {
        if setting.flag == engine_options::FLAG {
            return Ok(engine_options::axes(study, &backend.engine));
        }
        let default = vec![defaults.filtered(|other| other.flag == setting.flag)];
        let values = study.sweeps.get(setting.flag).cloned().unwrap_or(default);
        // Another program, or another device, has code paths that we cannot know.
        if study.programs.worker.is_none() && study.programs.via.is_none() {
            let mut paths = values.iter().filter_map(|value| value.kernels.as_ref());
            paths.try_for_each(|path| backend.check_code_path(path))?;
        }
        Ok(vec![unique(values)])
    };
    let taken = SETTINGS.iter().filter(|setting| takes(study, backend, setting));
    Ok(taken.map(axes).collect::<Result<Vec<_>>>()?.concat())
}

fn combinations(axes: &Axes) -> Vec<Settings> {
    axes.iter().fold(vec![Settings::default()], |so_far, axis| {
        so_far.iter().flat_map(|settings| axis.iter().map(|value| value.or(settings))).collect()
    })
}

/// Refuses an option that changes no case, since its user would believe that it had an effect.
///
/// Only `--threads` gets a warning instead, because scripts pass one count to every backend.
fn check_all_apply(study: &Study, backends: &[BackendName]) -> Result<Vec<String>> {
    ensure!(
        study.programs.urls.is_empty()
            || backends.iter().any(|backend| backend.engine == EngineKind::Server),
        "--url applies only to --backend server; change --backend, or leave it out"
    );
    ensure!(
        study.programs.llama_cpp.is_none()
            || backends.iter().any(|backend| backend.engine == EngineKind::LlamaCpp),
        "--llama-cpp applies only to --backend llama.cpp; add that to --backend, or leave it out"
    );
    let mut warnings = Vec::new();
    for setting @ Setting { flag, takers, .. } in SETTINGS {
        let is_given = study
            .sweeps
            .get(*flag)
            .into_iter()
            .flatten()
            .any(|value| setting.value(value).is_some());
        if is_given && !backends.iter().any(|backend| takes(study, backend, setting)) {
            let message =
                format!("--{flag} applies only to {takers}; change --backend, or leave it out");
            ensure!(setting.group == SettingGroup::Threads, message);
            warnings.push(message);
        }
        if *flag == engine_options::FLAG {
            let takers = backends.iter().filter(|backend| takes(study, backend, setting));
            engine_options::check_named_engines(study, &takers.collect::<Vec<_>>())?;
        }
    }
    speculation::check_all_apply(study, backends)?;
    Ok(warnings)
}
