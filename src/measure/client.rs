//! The harness's side of the protocol.

use super::process::{Launch, Process};
use super::protocol::{self, Failure, Generated, Hello, Loaded, Request, RunRequest, Sensed};
use super::{Job, checks};
use crate::results::{Profile, Prompt};
use crate::support::text::excerpt;
use anyhow::{Result, bail, ensure};
use serde::de::DeserializeOwned;

pub struct Worker {
    process: Process,
    pub hello: Hello,
}

fn ask<T: DeserializeOwned>(process: &mut Process, request: &Request) -> Result<T> {
    let line = process.exchange(serde_json::to_string(request)?)?;
    if let Ok(Failure { error }) = serde_json::from_slice(&line) {
        bail!(error.chars().take(4000).collect::<String>());
    }
    serde_json::from_slice(&line).map_err(|error| {
        let line = excerpt(String::from_utf8_lossy(&line).trim());
        process.failure(format!("the worker's answer breaks the protocol ({error}): {line}"))
    })
}

fn run_request(prompt: &Prompt) -> RunRequest {
    RunRequest {
        ids: prompt.ids.clone(),
        count: prompt.output_tokens,
        mask: prompt.masked_ids.clone(),
    }
}

impl Worker {
    pub fn greet(launch: &Launch) -> Result<Self> {
        let mut process = Process::start(launch)?;
        let hello: Hello = ask(&mut process, &Request::Hello { protocol: protocol::VERSION })?;
        ensure!(
            (1..=protocol::VERSION).contains(&hello.protocol),
            "the worker speaks only protocol {}; update bench",
            hello.protocol
        );
        Ok(Self { process, hello })
    }

    /// A worker with the job's model on the device that was asked for.
    pub fn start(job: &Job) -> Result<(Self, Loaded)> {
        let mut worker = Self::greet(&job.launch)?;
        let loaded: Loaded = worker.ask(&Request::Load(job.setup.clone()))?;
        checks::placement(&job.setup, &loaded.description)?;
        Ok((worker, loaded))
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        ask(&mut self.process, request)
    }

    pub fn can(&self, capability: &str) -> bool {
        self.hello.capabilities.iter().any(|known| known == capability)
    }

    /// One run from empty state, checked to be the work that was asked for.
    pub fn run(&mut self, prompt: &Prompt) -> Result<Generated> {
        let generated = self.ask(&Request::Run(run_request(prompt)))?;
        checks::equal_work(prompt, &generated)?;
        Ok(generated)
    }

    /// Continues the last run.
    pub fn step(&mut self, prompt: &Prompt, count: usize) -> Result<Generated> {
        let generated = self.ask(&Request::Step { count })?;
        checks::equal_work(
            &Prompt {
                tokens: 1,
                output_tokens: count,
                masked_ids: prompt.masked_ids.clone(),
                ..Prompt::default()
            },
            &generated,
        )?;
        Ok(generated)
    }

    pub fn profile(&mut self, prompt: &Prompt) -> Result<Profile> {
        ensure!(self.can("profile"), "this engine cannot be profiled; use the built-in one");
        self.ask(&Request::Profile(run_request(prompt)))
    }

    /// Reads the memory peak since the last call, and starts a new one.
    pub fn sense(&mut self) -> Result<Sensed> {
        if self.can("sense") {
            self.ask(&Request::Sense { reset_peak: true })
        } else {
            Ok(Sensed::default())
        }
    }
}
