//! Each backend with each of its settings. A setting that a backend ignores does not multiply it.

use super::backend_config::BackendConfig;
use super::{EngineOptions, MatrixOptions, lists};
use crate::backend::{BackendName, EngineKind};
use crate::catalog::PythonRuntime;
use crate::engine::Kernels;
use crate::protocol::LoadRequest;
use crate::support::lists::unique;
use anyhow::{Result, ensure};

pub fn configs(matrix: &MatrixOptions, usable_cores: usize) -> Result<Vec<BackendConfig>> {
    let options = &matrix.engine;
    let default = match (&options.url, &options.via) {
        (Some(_), _) => "server".to_owned(),
        (_, Some(_)) => "cpu".to_owned(),
        _ => BackendName::default_here().to_string(),
    };
    let thread_counts = lists::threads(&matrix.threads, usable_cores)?;
    let mut configs = Vec::new();
    for typed in lists::split("--backend", &matrix.backend, &default)? {
        let backend = BackendName::parse(&typed)?;
        let mut each = vec![BackendConfig::new(&backend, options)?];
        let is = |engine| backend.engine == engine;
        let (is_llama_cpp, is_custom) = (is(EngineKind::LlamaCpp), options.worker.is_some());
        if is(EngineKind::BuiltIn) && !is_custom {
            let names = lists::split("--kernels", &options.kernels, "auto")?;
            let kernels = names
                .iter()
                .map(|name| kernels_setting(&name.to_lowercase(), &backend.device, options))
                .collect::<Result<Vec<_>>>()?;
            vary(&mut each, true, &kernels, |setup, name| setup.kernels = name);
        }
        let splits = is_llama_cpp && !options.gpu_layers.is_empty();
        vary(&mut each, backend.uses_threads() || splits, &thread_counts, |setup, count| {
            setup.threads = Some(count)
        });
        vary(&mut each, splits && backend.device != "cpu", &options.gpu_layers, |setup, layers| {
            setup.gpu_layers = Some(layers)
        });
        vary(&mut each, is_llama_cpp, &options.kv_type, |setup, kind| {
            setup.kv_type = Some(kind.to_lowercase())
        });
        vary(
            &mut each,
            is(EngineKind::Python(PythonRuntime::Litert)),
            &options.activations,
            |setup, kind| setup.activations = Some(kind.to_lowercase()),
        );
        let rotates = is(EngineKind::BuiltIn) || is(EngineKind::Python(PythonRuntime::Mlx));
        vary(&mut each, rotates, &options.kv_window, |setup, window| {
            setup.kv_window = Some(window)
        });
        configs.extend(each);
    }
    for config in &mut configs {
        config.warnings.extend(config.setup.threads.filter(|threads| *threads > usable_cores).map(|threads| {
            format!("{threads} threads are more than the {usable_cores} usable performance cores, which usually slows a model; lower --threads")
        }));
    }
    check_all_apply(options, &configs)?;
    Ok(unique(configs))
}

fn vary<T: Clone>(
    configs: &mut Vec<BackendConfig>,
    applies: bool,
    values: &[T],
    set: impl Fn(&mut LoadRequest, T),
) {
    if applies && !values.is_empty() {
        let with = |config: &BackendConfig, value: &T| {
            let mut config = config.clone();
            set(&mut config.setup, value.clone());
            config
        };
        *configs = configs
            .iter()
            .flat_map(|config| values.iter().map(|value| with(config, value)))
            .collect();
    }
}

/// A CPU's best kernels are left unnamed, since an older worker may know them by no name.
/// `fused` is named, since only an unnamed choice may fall back to `portable`.
fn kernels_setting(name: &str, device: &str, options: &EngineOptions) -> Result<Option<String>> {
    if name == "auto" || options.via.is_some() {
        return Ok((name != "auto").then(|| name.to_owned()));
    }
    let kernels = Kernels::choose(name, device)?;
    let is_default = kernels != Kernels::Fused && kernels == Kernels::choose("auto", device)?;
    Ok((!is_default).then(|| name.to_owned()))
}

/// An option that changes no case would leave its user believing that it had.
fn check_all_apply(options: &EngineOptions, configs: &[BackendConfig]) -> Result<()> {
    let any = |has: fn(&LoadRequest) -> bool| configs.iter().any(|config| has(&config.setup));
    for (flag, is_given, is_used, engines) in [
        (
            "--gpu-layers",
            !options.gpu_layers.is_empty(),
            any(|setup| setup.gpu_layers.is_some()),
            "llama.cpp on a GPU",
        ),
        (
            "--kv-type",
            !options.kv_type.is_empty(),
            any(|setup| setup.kv_type.is_some()),
            "llama.cpp",
        ),
        (
            "--activations",
            !options.activations.is_empty(),
            any(|setup| setup.activations.is_some()),
            "litert",
        ),
        (
            "--kv-window",
            !options.kv_window.is_empty(),
            any(|setup| setup.kv_window.is_some()),
            "the built-in engine and mlx",
        ),
        ("--url", options.url.is_some(), any(|setup| setup.url.is_some()), "--backend server"),
    ] {
        ensure!(
            is_used || !is_given,
            "{flag} applies only to {engines}; change --backend, or leave it out"
        );
    }
    Ok(())
}
