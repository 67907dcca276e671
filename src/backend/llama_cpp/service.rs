//! Makes runs by sending requests to llama-server.

use super::cost::{Route, Times};
use super::log;
use super::process::Process;
use super::slot::Slot;
use super::speculation::Speculating;
use super::stream::{ids_in, read_stream, servers_times};
use crate::backend::http::{Client, Recording};
use crate::backend::traits::StreamingEngine;
use crate::protocol::{FillCacheRequest, Generated, Message, Overhead, RunRequest};
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::collections::HashMap;

const PICKS_ON_HOST: &str = "tokens picked on the host, since the device cannot";

pub struct LlamaServer {
    pub process: Process,
    pub client: Client,
    pub slot: Slot,
    pub route: Route,
    /// The speculation that the server was started with, if any.
    pub speculating: Option<Speculating>,
    /// Whether the server was asked to pick tokens on the GPU, and could not.
    pub has_fallen_back: bool,
    pub load_ms: f64,
    pub gpu_bytes: Option<u64>,
    /// The ids that the last request left in the slot, if that request was `hold`.
    pub held_ids: Vec<u32>,
    /// All the ids of each reply whose stream left some out. The key is the request's body and the
    /// number of ids that were cached for it.
    pub known_ids: HashMap<(String, usize), Vec<u32>>,
}

impl LlamaServer {
    /// The prompt for `/completion`: the request's ids, or else ids from the server's own template
    /// and tokenizer, which are fetched before the clock starts. A prompt with pictures stays a
    /// text, with their data beside it.
    fn prompt(&self, request: &RunRequest) -> Result<Value> {
        let text = match (request.messages(), &request.text) {
            _ if !request.ids.is_empty() => return Ok(json!(request.ids)),
            (Some(messages), _) => {
                let mut body = json!({"messages": messages.iter().map(Message::for_server).collect::<Value>()});
                body["chat_template_kwargs"] = json!({"enable_thinking": request.thinking});
                if !request.tools.is_empty() {
                    body["tools"] = json!(request.tools);
                }
                let text = self.client.json("/apply-template", Some(&body))?["prompt"].take();
                let images = messages.iter().flat_map(|message| &message.images);
                let data: Vec<_> =
                    images.filter_map(|image| image.url.rsplit(',').next()).collect();
                if !data.is_empty() {
                    return Ok(json!({"prompt_string": text, "multimodal_data": data}));
                }
                text
            }
            (None, text) => json!(text),
        };
        Ok(self.client.json("/tokenize", Some(&json!({"content": text, "add_special": true})))?["tokens"].take())
    }

    /// The time that going through the server added to the reply that has just come.
    fn overhead(
        &mut self,
        recording: &Recording,
        generated: &Generated,
        log: &str,
    ) -> Option<Overhead> {
        if self.route.picks_on_gpu && log::cannot_pick_on_gpu(log) {
            self.route.picks_on_gpu = false;
            self.has_fallen_back = true;
        }
        let (first, last) = generated.token_ms.first().zip(generated.token_ms.last())?;
        let ours = Times { first_token_ms: *first, decode_ms: last - first };
        let servers = servers_times(recording);
        Some(self.route.overhead(generated.count(), ours, servers, log::reserve_ms(log)))
    }

    fn complete(&mut self, request: &RunRequest) -> Result<Generated> {
        let held_ids = std::mem::take(&mut self.held_ids);
        let is_held = request.reuse && !held_ids.is_empty();
        // A text prompt gets no `hold` request, and reuses what the run before it left in the
        // cache.
        let may_reuse = is_held || (request.reuse && request.ids.is_empty());
        let banned: Vec<_> =
            request.mask.iter().filter(|_| !request.visible).map(|id| json!([id, false])).collect();
        // A grammar is applied on the host.
        let picks_on_gpu = self.route.picks_on_gpu && request.schema.is_none();
        // Both samplers give the largest logit. To find it without sorting, a GPU needs
        // `temperature`, and the host needs `top_k`.
        let sampler = if picks_on_gpu { "temperature" } else { "top_k" };
        let mut body = json!({
            "prompt": self.prompt(request)?, "n_predict": request.count, "cache_prompt": may_reuse,
            "samplers": [sampler], "top_k": 1, "temperature": 0, "backend_sampling": picks_on_gpu,
            "ignore_eos": !request.visible, "logit_bias": banned, "return_tokens": true, "stream": true,
        });
        if let Some(schema) = &request.schema {
            ensure!(
                request.schema_after.is_none() && !request.thinking,
                "llama-server would hold the model's reasoning to the schema too; give --llama-route library, or leave out --json-schema"
            );
            body["json_schema"] = schema.clone();
        }
        self.process.take_log();
        let recording = self.client.stream("/completion", &body)?;
        let mut generated = read_stream(&recording, request.visible)?;
        ensure!(
            self.speculating.is_some() || generated.drafts.is_none(),
            "llama-server guessed tokens ahead unasked; take speculation out of /etc/llama.cpp/config.ini, and use --speculate"
        );
        if self.speculating.is_some() {
            // The server gives no counts for a reply in which it drafted nothing.
            generated.drafts.get_or_insert_default();
        }
        let log = self.process.take_log();
        generated.overhead = self.overhead(&recording, &generated, &log);
        let has_images = body["prompt"].is_object();
        if has_images {
            generated.encode_ms = log::encode_ms(&log);
            // Asking again for a lost id would encode the pictures again.
            generated.ids.clear();
        }
        generated.caveats.extend(self.has_fallen_back.then(|| PICKS_ON_HOST.to_owned()));
        // A token that ends inside a character is sent with the next, and its id is lost.
        if !request.visible && !has_images && generated.ids.len() != generated.count() {
            let start = std::time::Instant::now();
            body["stream"] = json!(false);
            body["cache_prompt"] = json!(is_held);
            let key = (body.to_string(), held_ids.len());
            if !self.known_ids.contains_key(&key) {
                // The request is repeated from the same state, so that it rounds as the timed run
                // did.
                if is_held {
                    self.slot.set(&self.client, &held_ids)?;
                }
                self.known_ids
                    .insert(key.clone(), ids_in(&self.client.json("/completion", Some(&body))?));
            }
            generated.ids = self.known_ids[&key].clone();
            generated.probe_ms = Some(1e3 * start.elapsed().as_secs_f64());
        }
        Ok(generated)
    }
}

impl StreamingEngine for LlamaServer {
    fn generate(&mut self, request: &RunRequest) -> Result<Generated> {
        self.complete(request).map_err(|error| self.process.explain(error))
    }

    fn fill_cache(&mut self, request: &FillCacheRequest) -> Result<()> {
        self.held_ids.clear();
        let kept = self.slot.fill_cache(&self.client, request);
        self.held_ids = kept.map_err(|error| self.process.explain(error))?.to_vec();
        Ok(())
    }

    fn load_ms(&self) -> Option<f64> {
        Some(self.load_ms)
    }

    fn process_id(&self) -> Option<u32> {
        Some(self.process.id())
    }

    fn gpu_memory_bytes(&self) -> Option<u64> {
        self.gpu_bytes
    }
}
