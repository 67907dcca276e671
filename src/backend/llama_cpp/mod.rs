//! The user's own llama.cpp: through its library, or as a llama-server on a free loopback port.

pub mod archive;
mod cost;
pub(super) mod devices;
mod install;
pub mod library;
pub(super) mod log;
mod options;
mod process;
mod program;
mod service;
mod slot;
mod speculation;
mod stream;

pub use install::Install;
pub use options::check_batch_sizes;
pub use program::{HOW_TO_INSTALL, find_llama_server, users_variables};
#[cfg(any(test, fuzzing))]
pub use stream::read_stream;

use super::StreamingEngine;
use super::http::Client;
use crate::device;
use crate::protocol::{
    DeviceName, EngineDescription, LlamaRoute, LoadParts, LoadRequest, NumberType, Runtime,
    Settings,
};
use crate::support::units;
use anyhow::{Result, ensure};
use cost::Route;
use devices::ListedDevice;
use process::Process;
use program::answer_to;
use service::LlamaServer;
use slot::Slot;
use speculation::Speculating;
use std::collections::HashMap;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

/// Our fixed settings for llama-server. They are passed as environment variables, so that a release
/// that lacks one of them still starts.
const SETTINGS: [(&str, &str); 4] = [
    ("LLAMA_ARG_CACHE_RAM", "0"),
    ("LLAMA_ARG_CTX_CHECKPOINTS", "0"),
    ("LLAMA_ARG_FIT", "off"),
    ("LLAMA_ARG_REASONING", "off"),
];
const CACHE_TYPE_KEYS: [&str; 2] = ["cache-type-k", "cache-type-v"];
const PICK_ON_GPU: &str = "backend-sampling";
const SMALLEST_NOTABLE_COPY_BYTES: u64 = 10_000_000;
const ALL_LAYERS: usize = 999;
const CONFIG_FILE: &str = "llama-server read /etc/llama.cpp/config.ini, whose settings were timed but are not recorded; empty it, and give them with --engine-option";

pub fn load(load_request: &LoadRequest) -> Result<(Box<dyn StreamingEngine>, EngineDescription)> {
    let asked = Instant::now();
    let program = match load_request.program.as_deref() {
        Some(build) if archive::is_archive(build) => archive::unpack(build)?,
        given => find_llama_server(given)?,
    };
    let help = program::help_of(&program)?;
    let gpu = match &load_request.device {
        DeviceName::Cpu => None,
        asked => Some(devices::find(&devices::list(&program)?, asked)?.clone()),
    };
    let gpu_name = gpu.as_ref().map(|gpu| gpu.name.as_str());
    let version = answer_to(&program, "--version")?;
    let version = version.lines().find_map(|line| line.strip_prefix("version: "));
    let applied = applied_settings(&load_request.settings, gpu.is_some())?;
    let mut settings = Settings { llama_route: Some(LlamaRoute::Server), ..applied };
    options::check_batch_sizes(&settings.engine_options, load_request.context)?;
    let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let mut command = server_command(&program, &help, load_request, gpu_name, port)?;
    let speculating = Speculating::of(&load_request.settings)?;
    if let Some(speculating) = &speculating {
        command.args(speculating.arguments(load_request, gpu_name.unwrap_or("none"), &help)?);
    }
    let slot_folder = slot::make_folder();
    if let Some(folder) = &slot_folder {
        command.arg("--slot-save-path").arg(folder);
    }
    let client = Client::new(format!("http://127.0.0.1:{port}"), None);

    let start = Instant::now();
    let mut process = Process::start(command, &client).map_err(|error| match &speculating {
        Some(speculating) => speculating.explain(error),
        None => error,
    })?;
    let load_ms = 1e3 * start.elapsed().as_secs_f64();

    let printed = process.take_loading_log();
    options::check_applied(&settings.engine_options, &printed)?;
    if let Some(speculating) = &speculating {
        settings.draft_tokens = Some(speculating.applied_draft_tokens(&printed)?);
        settings.speculate.clone_from(&load_request.settings.speculate);
    }
    let facts = log::read(&printed, gpu_name);
    let offloaded_share = facts.layers.map(|(there, all)| there as f64 / all.max(1) as f64);
    ensure!(
        gpu.is_none() || offloaded_share.is_some(),
        "llama-server's log does not say how many layers are on the GPU; use a newer release"
    );
    let warnings = warnings(&facts, offloaded_share);
    let encodes_off_gpu = gpu.is_some() && log::encodes_on_cpu(&printed);
    let runtime = Runtime {
        engine_version: version.map(|version| format!("llama.cpp {version}")),
        device_name: gpu.as_ref().map(|gpu| gpu.title.clone()),
        offloaded_share: offloaded_share.filter(|share| gpu.is_some() || *share > 0.0),
        cpu_features: facts.cpu_features,
        caveats: [
            Some("timed over HTTP"),
            encodes_off_gpu.then_some("pictures are encoded on the CPU"),
        ]
        .into_iter()
        .flatten()
        .map(str::to_owned)
        .collect(),
        ..Runtime::default()
    };
    let is_all_on_gpu = gpu.is_some() && offloaded_share == Some(1.0);
    let asked_to_pick =
        settings.engine_options.get(PICK_ON_GPU).and_then(|on| options::as_switch(on));
    let route = Route {
        vocabulary: facts.vocabulary,
        computes_on_cpu: !is_all_on_gpu,
        // With speculation, tokens are picked on the host, where the drafts are checked.
        picks_on_gpu: asked_to_pick
            .unwrap_or(is_all_on_gpu && help.contains(PICK_ON_GPU) && speculating.is_none()),
        is_cuda: gpu_name.is_some_and(|name| name.starts_with("CUDA")),
    };
    let server = LlamaServer {
        process,
        client,
        route,
        speculating,
        has_fallen_back: false,
        slot: Slot::new(facts.keeps_every_token, slot_folder),
        load_ms,
        gpu_bytes: facts.gpu_bytes,
        held_ids: Vec::new(),
        known_ids: HashMap::new(),
    };
    let load_parts = LoadParts {
        import_ms: None,
        compile_ms: facts.compile_ms.filter(|compile_ms| *compile_ms < load_ms),
        probe_ms: Some((1e3 * asked.elapsed().as_secs_f64() - load_ms).max(0.0)),
    };
    let description = EngineDescription {
        device: gpu.map_or(DeviceName::Cpu, |gpu| gpu.reported_name(&load_request.device)),
        settings,
        runtime,
        warnings,
        load_parts,
        ..EngineDescription::default()
    };
    Ok((Box::new(server), description))
}

/// The devices other than the CPU that the llama.cpp on PATH lists. Fails if there is no such
/// llama.cpp.
pub fn installed_devices() -> Result<Vec<ListedDevice>> {
    let program = find_llama_server(None)?;
    program::help_of(&program)?;
    devices::list(&program)
}

/// Fails on an engine option that llama.cpp would refuse. `server` is its llama-server, if that is here.
///
/// The library's options have the server's names and values, so the server answers for both routes.
pub fn check_options(settings: &Settings, server: Option<&Path>) -> Result<()> {
    applied_settings(settings, false)?;
    let speculates = settings.speculate.is_some();
    let Some(server) = server else {
        return options::check_names(&settings.engine_options, speculates);
    };
    let arguments = options::arguments(settings, &program::help_of(server)?)?;
    program::check_arguments(server, &arguments)
}

fn applied_settings(asked: &Settings, has_gpu: bool) -> Result<Settings> {
    let own_types = CACHE_TYPE_KEYS.map(|key| asked.engine_options.get(key));
    ensure!(
        asked.kv_type.is_none() || own_types == [None, None],
        "--kv-type sets both cache-type-k and cache-type-v; leave out either it or those options"
    );
    let default_type = asked.kv_type.clone().unwrap_or(NumberType::F16);
    let [key_type, value_type] =
        own_types.map(|own| own.map_or(default_type.clone(), |name| name.as_str().into()));
    Ok(Settings {
        threads: asked.threads,
        gpu_layers: asked.gpu_layers.map(|layers| if has_gpu { layers } else { 0 }),
        kv_type: (key_type == value_type).then_some(key_type),
        engine_options: asked.engine_options.clone(),
        ..Settings::default()
    })
}

fn server_command(
    program: &Path,
    help: &str,
    load_request: &LoadRequest,
    gpu_name: Option<&str>,
    port: u16,
) -> Result<Command> {
    let settings = &load_request.settings;
    let layers = gpu_name.map_or(0, |_| settings.gpu_layers.unwrap_or(ALL_LAYERS));
    let threads = settings.threads.unwrap_or_else(device::usable_cores).to_string();
    let kv_type = settings.kv_type.as_ref().unwrap_or(&NumberType::F16).name();
    let mut command = program::command(program);
    command.envs(SETTINGS).arg("-m").arg(&load_request.model);
    for (name, value) in [
        ("host", "127.0.0.1"),
        ("port", &port.to_string()),
        ("parallel", "1"),
        ("ctx-size", &load_request.context.to_string()),
        ("device", gpu_name.unwrap_or("none")),
        ("n-gpu-layers", &layers.to_string()),
        ("threads", &threads),
        ("threads-batch", &threads),
        (CACHE_TYPE_KEYS[0], kv_type),
        (CACHE_TYPE_KEYS[1], kv_type),
    ] {
        if !settings.engine_options.contains_key(name) {
            command.args([&format!("--{name}"), value]);
        }
    }
    if let Some(projector) = &load_request.projector {
        command.arg("--mmproj").arg(projector);
        // Older releases would put the projector on a GPU whatever --device says.
        command.args(gpu_name.is_none().then_some("--no-mmproj-offload"));
    }
    // Newer releases log what they loaded only at this level. In older releases, this level would
    // log each token.
    if help.contains("4: trace") {
        command.args(["-lv", "4"]);
    }
    command.args(options::arguments(settings, help)?);
    Ok(command)
}

fn warnings(facts: &log::Facts, offloaded_share: Option<f64>) -> Vec<String> {
    let unused = facts
        .cpu_features
        .as_ref()
        .map(|used| log::unused_features(&device::cpu_features(), used))
        .unwrap_or_default();
    let slow_build = (!unused.is_empty() && offloaded_share != Some(1.0)).then(|| {
        format!("this llama.cpp was built without {}, which the CPU has, so it may be several times slower than it could be; build it for this machine", unused.join(", "))
    });
    let second_copy =
        facts.second_copy.as_ref().filter(|copy| copy.bytes >= SMALLEST_NOTABLE_COPY_BYTES);
    let held_twice = second_copy.map(|copy| {
        format!(
            "llama.cpp holds {} of weights twice, mapped from the file and repacked for this CPU, and its peak memory counts both; --engine-option llama.cpp:{} stops that",
            units::bytes(copy.bytes),
            copy.remedy
        )
    });
    slow_build
        .into_iter()
        .chain(held_twice)
        .chain(facts.has_read_config_file.then(|| CONFIG_FILE.to_owned()))
        .collect()
}
