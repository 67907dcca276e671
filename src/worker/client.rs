//! The harness's side of the protocol.

use super::hidden_speculation::SpeculationProbe;
use super::in_process::InProcess;
use super::process::Process;
use super::text_prompt::TextPrompt;
use super::transport::Transport;
use super::written_prompt::WrittenPrompts;
use super::{Launch, Task, checks};
use crate::protocol::{
    Capability, Failure, Generated, Hello, LoadRequest, Loaded, MemoryReading, Profile, Request,
    RunRequest, ScoreRequest, Scored,
};
use crate::support::monitor::Monitor;
use crate::support::text::excerpt;
use crate::{protocol, results};
use anyhow::{Result, anyhow, ensure};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use std::collections::HashMap;
use std::time::{Duration, Instant};

const NO_CACHE: &str = "cannot keep its cache, so the whole prompt was timed";
const NO_REWIND: &str = "cannot rewind its cache to the first token that differs, so it computed some cached tokens again";

/// How long to wait for a worker's answers, and when to stop waiting.
#[derive(Clone)]
pub struct WaitPolicy {
    /// The longest that one request may take.
    pub timeout: Duration,
    pub monitor: Monitor,
}

struct Connection {
    transport: Box<dyn Transport>,
    wait_policy: WaitPolicy,
    is_remote: bool,
    /// How long the latest answer took, by our own clock.
    last_wait: Duration,
}

/// A connection to one worker, which checks each of its answers.
pub struct Worker {
    connection: Connection,
    pub hello: Hello,
    /// The time that the shortest possible run takes by our clock. It is measured only if a run's
    /// times look too short.
    overhead: Duration,
    /// For each task without ids, by the task's name: its text, cut to length.
    text_prompts: HashMap<String, TextPrompt>,
    written_prompts: WrittenPrompts,
    /// Whether the KV cache has been filled for the next run.
    is_cache_filled: bool,
    /// Whether the engine is a server, which may give one token more or fewer than was asked for.
    is_server: bool,
    speculation_probe: SpeculationProbe,
}

/// The texts that a worker has cut to length by the engine's own counts.
#[derive(Default)]
pub struct FittedTexts(HashMap<String, TextPrompt>);

/// Parses a worker's answer. The error is either the worker's own, or says how the answer breaks
/// the protocol.
pub fn read_answer<T: DeserializeOwned>(line: &[u8]) -> Result<T, String> {
    if let Ok(Failure { error }) = serde_json::from_slice(line) {
        return Err(error.chars().take(4000).collect());
    }
    serde_json::from_slice(line).map_err(|error| {
        let start = String::from_utf8_lossy(&line[..line.len().min(1000)]);
        format!(
            "the worker's answer breaks the protocol ({}): {}",
            excerpt(&error.to_string()),
            excerpt(start.trim())
        )
    })
}

impl Connection {
    fn open(launch: &Launch, wait_policy: WaitPolicy) -> Result<Self> {
        let transport: Box<dyn Transport> = match launch {
            Launch::Process(command) => Box::new(Process::start(command)?),
            Launch::InProcess => Box::new(InProcess::start(None)?),
            Launch::InApp(engine) => Box::new(InProcess::start(Some(engine.clone()))?),
        };
        Ok(Self {
            transport,
            wait_policy,
            is_remote: launch.is_remote(),
            last_wait: Duration::ZERO,
        })
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T> {
        let line = serde_json::to_string(request)?;
        let start = Instant::now();
        self.transport.send(line);
        loop {
            if let Some(line) = self.transport.receive(Monitor::POLL)? {
                self.last_wait = start.elapsed();
                return read_answer(&line).map_err(|cause| self.transport.failure(cause));
            }
            self.wait_policy.monitor.check()?;
            if start.elapsed() > self.wait_policy.timeout {
                let limit = humantime::format_duration(self.wait_policy.timeout);
                let cause = format!(
                    "the worker timed out: no answer within {limit}; if it is only slow, raise --timeout"
                );
                return Err(self.transport.failure(cause));
            }
        }
    }
}

impl Worker {
    pub fn connect(launch: &Launch, wait_policy: &WaitPolicy) -> Result<Self> {
        Self::greet(launch, wait_policy, false)
    }

    /// Connects, and asks the worker to leave its build's details out of `hello`. Finding them
    /// takes time that an app would not spend.
    pub fn connect_without_build_details(
        launch: &Launch,
        wait_policy: &WaitPolicy,
    ) -> Result<Self> {
        Self::greet(launch, wait_policy, true)
    }

    fn greet(launch: &Launch, wait_policy: &WaitPolicy, brief: bool) -> Result<Self> {
        let mut connection = Connection::open(launch, wait_policy.clone())?;
        let hello: Hello =
            connection.ask(&Request::Hello { protocol: protocol::VERSION, brief })?;
        ensure!(
            (1..=protocol::VERSION).contains(&hello.protocol),
            "the worker speaks only protocol {}; update bench",
            hello.protocol
        );
        Ok(Self {
            connection,
            hello,
            overhead: Duration::ZERO,
            text_prompts: HashMap::new(),
            written_prompts: WrittenPrompts::default(),
            is_cache_filled: false,
            is_server: false,
            speculation_probe: SpeculationProbe::NotNeeded,
        })
    }

    /// Connects to a program that may be no worker at all, and so may never answer.
    pub fn connect_with_short_timeout(launch: &Launch, wait_policy: &WaitPolicy) -> Result<Self> {
        const HELLO_TIMEOUT: Duration = Duration::from_secs(30);
        let mut worker = Self::connect(
            launch,
            &WaitPolicy { timeout: wait_policy.timeout.min(HELLO_TIMEOUT), ..wait_policy.clone() },
        )?;
        worker.connection.wait_policy.timeout = wait_policy.timeout;
        Ok(worker)
    }

    /// Starts a worker, and has it load the model on the device that was asked for.
    pub fn start(
        launch: &Launch,
        load_request: &LoadRequest,
        wait_policy: &WaitPolicy,
    ) -> Result<(Self, Loaded)> {
        let mut worker = Self::connect(launch, wait_policy)?;
        let loaded = worker.load(load_request)?;
        Ok((worker, loaded))
    }

    pub fn load(&mut self, load_request: &LoadRequest) -> Result<Loaded> {
        let mut loaded: Loaded = self.ask(&Request::Load(load_request.clone()))?;
        results::redact_description(&mut loaded.description);
        loaded.description.mark_virtual_gpu();
        self.is_server = load_request.url.is_some();
        if self.is_server {
            self.speculation_probe = SpeculationProbe::Due;
        }
        checks::placement(load_request, &loaded.description)?;
        let unconfirmed = checks::settings(
            &load_request.settings.map_values(results::redact),
            &loaded.description.settings,
        )?;
        loaded.description.runtime.caveats.extend(unconfirmed);
        if let Some(capabilities) = &loaded.capabilities {
            self.hello.capabilities.clone_from(capabilities);
        }
        Ok(loaded)
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T> {
        self.connection.ask(request)
    }

    pub fn is_debug_build(&self) -> bool {
        self.hello.tool.as_ref().is_some_and(|tool| tool.debug_build)
    }

    pub fn can(&self, capability: &Capability) -> bool {
        self.hello.capabilities.contains(capability)
    }

    /// Fills the KV cache for the next run, which must be a run of `task`. If this is not called,
    /// the run fills the cache itself. Returns the number of the prompt's ids that the engine may
    /// reuse.
    pub fn fill_cache(&mut self, task: &Task) -> Result<usize> {
        let Some(fill) = task.fill_cache_request().filter(|_| self.can(&Capability::Reuse)) else {
            return Ok(0);
        };
        let shared = fill.shared;
        if !self.is_cache_filled {
            self.ask::<IgnoredAny>(&Request::FillCache(fill))?;
            self.is_cache_filled = true;
        }
        Ok(shared)
    }

    /// Runs `task` once, and checks that the engine did the work that was asked for and reported
    /// plausible times. The result's `prompt_tokens` is never `None`.
    pub fn run(&mut self, task: &Task) -> Result<Generated> {
        let mut generated = self.run_once(task)?;
        if self.is_far_below_our_time(&generated) {
            // A slow reset or a stall of the machine looks like a wrong unit too, so rule those out first.
            self.run_once(&task.shortest())?;
            self.overhead = self.connection.last_wait;
            generated = self.run_once(task)?;
            ensure!(
                !self.is_far_below_our_time(&generated),
                checks::clock_mismatch(&generated, self.connection.last_wait)
            );
        }
        checks::within_our_time(&generated, self.connection.last_wait)?;
        Ok(generated)
    }

    /// The worker's very first run. Unlike [`Self::run`], it is never repeated to check the
    /// worker's clock. `fitted` comes from another worker's [`Self::into_fitted_texts`], so that no
    /// request is needed before this run.
    pub fn run_first(&mut self, task: &Task, fitted: FittedTexts) -> Result<Generated> {
        self.text_prompts = fitted.0;
        let generated = self.run_once(task)?;
        checks::within_our_time(&generated, self.connection.last_wait)?;
        Ok(generated)
    }

    pub fn into_fitted_texts(self) -> FittedTexts {
        FittedTexts(self.text_prompts)
    }

    fn is_far_below_our_time(&self, generated: &Generated) -> bool {
        let Connection { last_wait, is_remote, .. } = self.connection;
        !generated.token_ms.is_empty()
            && checks::is_far_below_our_time(
                generated,
                last_wait.saturating_sub(self.overhead),
                is_remote,
            )
    }

    /// How long the latest answer took, by our own clock.
    pub fn last_wait(&self) -> Duration {
        self.connection.last_wait
    }

    fn run_once(&mut self, task: &Task) -> Result<Generated> {
        let request = &task.request;
        ensure!(
            !request.visible || self.can(&Capability::Visible),
            "this worker cannot give visible replies; leave out --visible"
        );
        ensure!(
            request.schema.is_none() || self.can(&Capability::Schema),
            "this engine cannot constrain a reply to a schema; leave out --json-schema, or use another backend"
        );
        ensure!(
            task.images.is_empty() || self.can(&Capability::Images),
            "this worker takes no pictures; update it, or use another backend"
        );
        let answer = if request.ids.is_empty() { self.run_text(task) } else { self.run_ids(task) };
        let mut generated = answer.map_err(|error| {
            let said = format!("{error:#}");
            let redacted = task.redact(&said);
            if redacted == said { error } else { anyhow!(redacted) }
        })?;
        let Generated { caveats, warnings, other_model, .. } = &mut generated;
        for words in caveats.iter_mut().chain(warnings).chain(other_model) {
            *words = results::redact(&task.redact(words));
        }
        generated.warnings.extend(self.speculation_probe.warning().map(str::to_owned));
        if request.reuse && !self.can(&Capability::Reuse) {
            generated.caveats.push(NO_CACHE.to_owned());
        }
        Ok(generated)
    }

    /// Fills the KV cache. Returns the request that continues from there, and the number of cached
    /// ids that it may reuse.
    fn request_after_filling(&mut self, task: &Task) -> Result<(RunRequest, usize)> {
        let held_tokens = self.fill_cache(task)?;
        self.is_cache_filled = false;
        let text = task.request.text.clone().filter(|_| self.can(&Capability::Text));
        Ok((RunRequest { text, reuse: held_tokens > 0, ..task.request.clone() }, held_tokens))
    }

    fn run_ids(&mut self, task: &Task) -> Result<Generated> {
        let (request, held_tokens) = self.request_after_filling(task)?;
        let mut generated = self.ask(&Request::Run(request))?;
        checks::equal_work(&task.request, held_tokens, &generated)?;
        if generated.cached_tokens.unwrap_or(0) < held_tokens {
            generated.caveats.push(NO_REWIND.to_owned());
        }
        Ok(Generated { prompt_tokens: Some(task.request.ids.len()), ..generated })
    }

    fn run_text(&mut self, task: &Task) -> Result<Generated> {
        ensure!(
            task.request.history.is_empty() || self.can(&Capability::History),
            "this engine takes only one message, and bench has no tokenizer for its model; add a backend that reads the GGUF file, such as cpu, or leave out --system and conversations"
        );
        for (is_needed, capability, what) in [
            (
                task.request.has_tools() || !task.request.after.is_empty(),
                Capability::Tools,
                "tools",
            ),
            (task.request.thinking, Capability::Thinking, "--thinking on"),
        ] {
            ensure!(
                !is_needed || self.can(&capability),
                "this engine takes no {what}, and bench has no tokenizer for its model; add a backend that reads the GGUF file, such as cpu"
            );
        }
        let reuse = task.request.reuse && self.can(&Capability::Reuse);
        let connection = &mut self.connection;
        let mut send = |request| connection.ask(&Request::Run(request));
        let request = RunRequest { reuse, ..task.request.clone() };
        if request.count > 1 && !task.is_fresh {
            self.speculation_probe.run_if_due(&request, &mut send);
        }
        if task.is_sent_as_written() {
            return self.written_prompts.run(task, request, self.is_server, &mut send);
        }
        let known = self.text_prompts.remove(&task.name);
        let mut text_prompt = known.map_or_else(|| TextPrompt::find(task, &mut send), Ok)?;
        let generated = text_prompt.run(&request, self.is_server, &mut send);
        self.text_prompts.insert(task.name.clone(), text_prompt);
        generated
    }

    /// Continues the last run by `count` tokens.
    pub fn step(&mut self, task: &Task, count: usize) -> Result<Generated> {
        let generated = self.ask(&Request::Step { count })?;
        let one_id = RunRequest {
            ids: vec![0],
            count,
            mask: task.request.mask.clone(),
            ..RunRequest::default()
        };
        checks::equal_work(&one_id, 0, &generated)?;
        checks::within_our_time(&generated, self.connection.last_wait)?;
        Ok(generated)
    }

    /// The logits after each of the last `rows` ids.
    pub fn score(&mut self, ids: &[u32], rows: usize, append: bool) -> Result<Vec<Vec<f32>>> {
        ensure!(
            self.can(&Capability::Score),
            "this engine gives no logits; use the built-in one, mlx, onnx, executorch, openvino, or llama.cpp through its library"
        );
        let scored: Scored =
            self.ask(&Request::Score(ScoreRequest { ids: ids.to_vec(), rows, append }))?;
        ensure!(
            scored.logits.len() == rows,
            "the worker gave {} rows of logits where {rows} were asked for",
            scored.logits.len()
        );
        scored.logits.iter().map(|row| Scored::decode_row(row)).collect()
    }

    pub fn profile(&mut self, task: &Task) -> Result<Profile> {
        ensure!(
            self.can(&Capability::Profile),
            "this engine cannot be profiled; use the built-in one"
        );
        let (request, _) = self.request_after_filling(task)?;
        let mut profile: Profile = self.ask(&Request::Profile(request))?;
        for operation in profile.prefill.iter_mut().chain(&mut profile.decode) {
            operation.name = results::redact(&operation.name);
        }
        Ok(profile)
    }

    /// Reads the memory peak since the last call, and starts a new one.
    pub fn read_memory(&mut self) -> Result<MemoryReading> {
        if !self.can(&Capability::ReadMemory) {
            return Ok(MemoryReading::default());
        }
        let mut reading: MemoryReading = self.ask(&Request::ReadMemory { reset_peak: true })?;
        reading.memory = self.connection.transport.add_harness_counters(reading.memory);
        Ok(reading)
    }

    pub fn exits_when_closed(mut self, wait: Duration) -> bool {
        self.connection.transport.close(wait)
    }
}
