//! The user's own llama-server, started on a free loopback port.

pub(super) mod log;
mod program;
mod stream;

pub use program::find_llama_server;
pub use stream::read_stream;

use super::Service;
use super::http::Client;
use crate::device;
use crate::device::Activity;
use crate::protocol::{
    DeviceName, EngineDescription, Generated, HoldRequest, LoadRequest, NumberType, RunRequest,
    Runtime, Settings,
};
use anyhow::{Context, Result, bail, ensure};
use program::{answer_to, command};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::Child;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use stream::ids_in;

const POLL: Duration = Duration::from_millis(10);
/// Through the environment, so that a release that has no such setting still starts.
const SETTINGS: [(&str, &str); 4] = [
    ("LLAMA_ARG_CACHE_RAM", "0"),
    ("LLAMA_ARG_CTX_CHECKPOINTS", "0"),
    ("LLAMA_ARG_FIT", "off"),
    ("LLAMA_ARG_REASONING", "off"),
];

struct LlamaServer {
    child: Child,
    client: Client,
    load_ms: f64,
    gpu_bytes: Option<u64>,
    /// The whole reply to each request whose stream left ids out.
    known_ids: HashMap<String, Vec<u32>>,
}

pub fn load(setup: &LoadRequest) -> Result<(Box<dyn Service>, EngineDescription)> {
    let program = find_llama_server(setup.program.as_deref())?;
    let listing = if setup.device == DeviceName::Cpu {
        String::new()
    } else {
        answer_to(&program, "--list-devices")?
    };
    let gpu = log::find_device(&listing, setup.device.name());
    ensure!(
        gpu.is_some() || setup.device == DeviceName::Cpu,
        "this llama-server has no {0} device, and would fall back to the CPU; give --llama-server one that was built for {0}",
        setup.device
    );
    let version = answer_to(&program, "--version")?;
    let version = version.lines().find_map(|line| line.strip_prefix("version: "));

    let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let layers = if gpu.is_some() { setup.settings.gpu_layers.unwrap_or(999) } else { 0 };
    let kv_type = setup.settings.kv_type.clone().unwrap_or(NumberType::F16);
    let mut command = command(&program);
    command.envs(SETTINGS).arg("-m").arg(&setup.model).args([
        "--host",
        "127.0.0.1",
        "-np",
        "1",
        "-ctk",
        kv_type.name(),
        "-ctv",
        kv_type.name(),
    ]);
    command.args(["--device", gpu.map_or("none", |(name, _)| name)]);
    let threads = setup.settings.threads.unwrap_or_else(device::usable_cores);
    for (flag, number) in [
        ("--port", port.into()),
        ("-c", setup.context),
        ("-ngl", layers),
        ("-t", threads),
        ("-tb", threads),
    ] {
        command.args([flag, &number.to_string()]);
    }
    // Newer releases say what they loaded only at this level. In older ones it would log each token.
    if answer_to(&program, "--help")?.contains("4: trace") {
        command.args(["-lv", "4"]);
    }

    let (reader, writer) = std::io::pipe()?;
    let start = Instant::now();
    let child = command
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()
        .context("cannot start llama-server")?;
    drop(command);
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        for line in BufReader::new(reader).split(b'\n').map_while(Result::ok) {
            std::io::stderr().write_all(&[&line[..], b"\n"].concat()).ok();
            sender.send(String::from_utf8_lossy(&line).into_owned()).ok();
        }
    });
    let client = Client::new(format!("http://127.0.0.1:{port}"), None);
    let mut server =
        LlamaServer { child, client, load_ms: 0.0, gpu_bytes: None, known_ids: HashMap::new() };
    server.wait_until_ready()?;
    server.load_ms = start.elapsed().as_secs_f64() * 1e3;

    // Its log comes from a thread of its own, and may trail.
    let printed: Vec<String> =
        std::iter::from_fn(|| lines.recv_timeout(10 * POLL).ok()).take(100_000).collect();
    let facts = log::read(&printed.join("\n"), gpu.map(|(name, _)| name));
    server.gpu_bytes = facts.gpu_bytes;
    let offloaded_share = facts.layers.map(|(there, all)| there as f64 / all.max(1) as f64);
    ensure!(
        gpu.is_none() || offloaded_share.is_some(),
        "llama-server's log does not say how many layers are on the GPU; use a newer release"
    );
    let unused = facts
        .cpu_features
        .as_ref()
        .map(|used| log::unused_features(&device::cpu_features(), used))
        .unwrap_or_default();
    let warning = (!unused.is_empty() && offloaded_share != Some(1.0)).then(|| {
        format!("this llama.cpp was built without {}, which the CPU has, so it may be several times slower than it could be; build it for this machine", unused.join(", "))
    });
    let settings = Settings {
        threads: setup.settings.threads.map(|_| threads),
        gpu_layers: setup.settings.gpu_layers.map(|_| layers),
        kv_type: Some(kv_type),
        ..Settings::default()
    };
    let runtime = Runtime {
        engine_version: version.map(|version| format!("llama.cpp {version}")),
        device_name: gpu.map(|(_, title)| title.to_owned()),

        offloaded_share: offloaded_share.filter(|share| gpu.is_some() || *share > 0.0),
        cpu_features: facts.cpu_features,
        caveats: vec!["timed over HTTP".to_owned()],
        ..Runtime::default()
    };
    Ok((
        Box::new(server),
        EngineDescription {
            device: setup.device.clone(),
            settings,
            runtime,
            warnings: warning.into_iter().collect(),
            ..EngineDescription::default()
        },
    ))
}

impl LlamaServer {
    fn wait_until_ready(&mut self) -> Result<()> {
        let mut activity = Activity::of(self.child.id());
        while self.client.json("/health", None).is_err() {
            self.check_alive()?;
            ensure!(
                !activity.has_stalled(),
                "llama-server hung while loading: it used no CPU for {:?}",
                Activity::STALL
            );
            std::thread::sleep(POLL);
        }
        Ok(())
    }

    fn check_alive(&mut self) -> Result<()> {
        if let Some(status) = self.child.try_wait()? {
            // Gives the end of its log time to arrive.
            std::thread::sleep(10 * POLL);
            bail!("llama-server ended ({status})");
        }
        Ok(())
    }

    /// Ids as they came, or else by the server's own template and tokenizer, before the clock starts.
    fn prompt_ids(&self, request: &RunRequest) -> Result<Value> {
        let text = match (request.messages(), &request.text) {
            _ if !request.ids.is_empty() => return Ok(json!(request.ids)),
            (Some(messages), _) => {
                self.client.json("/apply-template", Some(&json!({"messages": messages})))?["prompt"]
                    .take()
            }
            (None, text) => json!(text),
        };
        Ok(self.client.json("/tokenize", Some(&json!({"content": text, "add_special": true})))?["tokens"].take())
    }

    fn complete(&mut self, request: &RunRequest) -> Result<Generated> {
        let banned: Vec<_> =
            request.mask.iter().filter(|_| !request.visible).map(|id| json!([id, false])).collect();
        let mut body = json!({
            "prompt": self.prompt_ids(request)?, "n_predict": request.count, "cache_prompt": request.reuse,
            "samplers": ["top_k"], "top_k": 1, "temperature": 0, "ignore_eos": !request.visible, "logit_bias": banned,
            "return_tokens": true, "stream": true,
        });
        let mut generated =
            read_stream(&self.client.stream("/completion", &body)?, request.visible)?;
        // A token that ends inside a character is sent with the next, and its id is lost.
        if !request.visible && generated.ids.len() != generated.count() {
            body["stream"] = json!(false);
            let key = body.to_string();
            if !self.known_ids.contains_key(&key) {
                self.known_ids
                    .insert(key.clone(), ids_in(&self.client.json("/completion", Some(&body))?));
            }
            generated.ids = self.known_ids[&key].clone();
        }
        Ok(generated)
    }
}

impl Service for LlamaServer {
    fn generate(&mut self, request: &RunRequest) -> Result<Generated> {
        self.complete(request).or_else(|error| {
            std::thread::sleep(10 * POLL);
            self.check_alive().and(Err(error))
        })
    }

    fn hold(&mut self, request: &HoldRequest) -> Result<()> {
        // The token that this makes is never fed, so the cache holds the ids and no more.
        let filling =
            RunRequest { ids: request.ids.clone(), count: 1, reuse: true, ..RunRequest::default() };
        self.generate(&filling).map(drop)
    }

    fn load_ms(&self) -> Option<f64> {
        Some(self.load_ms)
    }

    fn process_id(&self) -> Option<u32> {
        Some(self.child.id())
    }

    fn gpu_memory_bytes(&self) -> Option<u64> {
        self.gpu_bytes
    }
}

impl Drop for LlamaServer {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
