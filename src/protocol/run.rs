//! The work that a worker is given, and its answers.

use super::{Call, ImagePart, Message};
use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A request to generate one reply. The prompt comes in one or more forms (`ids`, `text`,
/// `message`), and the engine takes the first form that it supports.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunRequest {
    pub ids: Vec<u32>,
    /// The whole prompt, to be tokenized as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// A user's message, for the engine's own chat template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The pictures within `message`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<ImagePart>,
    /// The messages that come before `message`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Message>,
    /// The calls of tools, and their results, that follow `message`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<Message>,
    /// The tools to offer with `message`, in OpenAI's form.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Value>,
    /// Whether the engine's own chat template should let the model think.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub thinking: bool,
    /// A JSON schema that a visible reply must match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
    /// The text that ends the reply's reasoning. Until it has come, the schema does not apply and the reply may not end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_after: Option<String>,
    /// Whether the engine reuses what the last request left in its cache, as far as the prompt
    /// starts with the same tokens.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reuse: bool,
    /// The number of tokens to generate.
    pub count: usize,
    /// The ids that end a reply. The engine must not pick them, unless the reply is `visible`.
    pub mask: Vec<u32>,
    /// Whether the reply is generated as a person would get it: an id in `mask` ends it, `count` is
    /// only a limit, and turning tokens into text is timed too.
    pub visible: bool,
}

impl RunRequest {
    /// The conversation for the engine's own chat template, if the prompt has that form.
    pub fn messages(&self) -> Option<Vec<Message>> {
        let last =
            Message { images: self.images.clone(), ..Message::new("user", self.message.as_ref()?) };
        Some([&self.history[..], &[last], &self.after].concat())
    }

    /// The pictures of each of the user's messages.
    pub fn image_lists(&mut self) -> impl Iterator<Item = &mut Vec<ImagePart>> {
        self.history.iter_mut().map(|message| &mut message.images).chain([&mut self.images])
    }

    /// Whether the conversation offers a tool, or holds a call of a tool.
    pub fn has_tools(&self) -> bool {
        let mut messages = self.history.iter().chain(&self.after);
        !self.tools.is_empty() || messages.any(|message| !message.tool_calls.is_empty())
    }
}

/// A request to fill the KV cache off the clock, for the run that follows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FillCacheRequest {
    /// The ids that an app's cache would hold by now.
    pub ids: Vec<u32>,
    /// How many of `ids` the run's prompt starts with. The cache must be rewound to that many
    /// tokens.
    pub shared: usize,
    /// The ids that the run cannot pick.
    #[serde(default)]
    pub mask: Vec<u32>,
}

/// The answer to `run` and `step`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Generated {
    #[serde(default)]
    pub ids: Vec<u32>,
    pub token_ms: Vec<f64>,
    /// How many tokens there were, from an engine whose times may be those of chunks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<usize>,
    /// How many tokens had come at each entry of `token_ms`, or null where that is not known. The
    /// first and last counts must be known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tokens_so_far: Vec<Option<usize>>,
    /// Whether `tokens_so_far` comes from tokenizing the text, and not from the engine as it ran.
    #[serde(default, rename = "tokenized", skip_serializing_if = "std::ops::Not::not")]
    pub is_tokenized: bool,
    /// The text that came at each entry of `token_ms`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pieces: Vec<String>,
    /// The reasoning that came at each entry of `token_ms`, from an engine that keeps it out of
    /// `pieces`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub thoughts: Vec<String>,
    /// The calls of tools in a visible reply, from an engine that keeps them out of `pieces`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    /// The time at which a visible reply ended by itself. Null if it reached the token limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_ms: Option<f64>,
    /// How many prompt tokens the engine took in.
    pub prompt_tokens: Option<usize>,
    /// How many of the prompt tokens the engine took from its cache.
    pub cached_tokens: Option<usize>,
    /// How much of the time to the first token went to encoding the prompt's pictures, if the engine tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encode_ms: Option<f64>,
    /// How many of the prompt's tokens its pictures added. The harness fills it in, and no worker sends it.
    #[serde(skip)]
    pub image_tokens: Option<usize>,
    /// The engine's counts of drafted tokens, if it speculates and counts them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drafts: Option<Drafts>,
    /// The rules of the protocol that this run could not keep, a few words each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub caveats: Vec<String>,
    /// What makes this run's figures less trustworthy, each with its remedy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The model that answered, if it is not the model that was loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_model: Option<String>,
    /// Whether the engine put a template around a raw `text`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub added_template: bool,
    /// The time spent after the reply on finding out what to report, which a cold start leaves out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe_ms: Option<f64>,
    /// An upper bound on what the route to the engine, such as HTTP, added to these times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overhead: Option<Overhead>,
    /// For a prompt without ids: an untimed reply that another invocation can get again, if there
    /// is such a reply. The harness fills it in, and no worker sends it.
    #[serde(skip)]
    pub repeatable_text: Option<String>,
}

/// The counts of speculative decoding for one reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drafts {
    pub drafted_tokens: usize,
    /// The drafted tokens that the model agreed with, and so needed no step for.
    pub accepted_tokens: usize,
    /// The number of the model's steps. If it is left out, each step is assumed to give one token
    /// beyond the drafts that it accepts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps: Option<usize>,
}

/// Time that an app which links the engine directly would not spend.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Overhead {
    /// The time added before the first token.
    pub first_token_ms: f64,
    /// The time added for each later token.
    pub token_ms: f64,
}

impl Generated {
    /// A reply of this many tokens must come in more than one chunk. A shorter reply may rightly
    /// come at once, since its tokens may be the parts of one character.
    pub const FEWEST_TO_STREAM: usize = 8;

    /// Builds `tokens_so_far` for two or more chunks where only the ends are known: the first chunk
    /// seems to hold `in_first` tokens, and all chunks together hold `in_all`.
    pub fn counts_at_ends(chunks: usize, in_first: usize, in_all: usize) -> Vec<Option<usize>> {
        // Each later chunk holds at least one token, unless a proxy has cut the text finer than
        // that.
        let most = if chunks <= in_all { in_all - (chunks - 1) } else { in_all.saturating_sub(1) };
        let between = std::iter::repeat_n(None, chunks - 2);
        [Some(in_first.min(most).max(1))].into_iter().chain(between).chain([Some(in_all)]).collect()
    }

    pub fn count(&self) -> usize {
        self.tokens.unwrap_or(self.token_ms.len())
    }
}

/// A request for logits, which is not timed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScoreRequest {
    pub ids: Vec<u32>,
    /// Logits are wanted after each of the last `rows` ids.
    pub rows: usize,
    /// Whether to append to the tokens already fed, instead of starting from an empty state.
    #[serde(default)]
    pub append: bool,
}

/// The answer to `score`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scored {
    /// One string a row: little-endian f32 values in Base64.
    pub logits: Vec<String>,
}

impl Scored {
    pub fn encode_row(logits: &[f32]) -> String {
        BASE64_STANDARD
            .encode(logits.iter().flat_map(|logit| logit.to_le_bytes()).collect::<Vec<_>>())
    }

    pub fn decode_row(row: &str) -> Result<Vec<f32>> {
        let bytes = BASE64_STANDARD.decode(row)?;
        let (values, rest) = bytes.as_chunks();
        ensure!(
            rest.is_empty() && !values.is_empty(),
            "the worker's logits are not whole f32 values"
        );
        Ok(values.iter().map(|value| f32::from_le_bytes(*value)).collect())
    }
}

/// The time of each kind of operation in one run.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Profile {
    pub prefill: Vec<OperationTime>,
    pub decode: Vec<OperationTime>,
}

/// One kind of operation, summed over layers and tokens.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OperationTime {
    pub name: String,
    pub ms: f64,
    /// The bytes of weights and cache that the operation read.
    pub bytes: Option<u64>,
}
