//! The options of a study that shape its prompts into workloads.

use super::Kind;
use crate::support::lists::unique;
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// Whatever is empty or `None` takes its default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WorkloadOptions {
    /// Each kind that an option asked for. More than one is an error.
    pub kinds: Vec<Kind>,
    pub output_tokens: Option<usize>,
    /// A system message, or the path of a file that holds one.
    pub system: Option<String>,
    /// Leaves out the chat template.
    pub raw: bool,
    /// The numbers of tokens to have in the cache before each prompt.
    pub depths: Vec<usize>,
    /// Times each turn of a conversation from an empty cache.
    pub no_reuse: bool,
    /// How many of a file's conversations to sample, and with what seed.
    pub conversations: Option<usize>,
    pub seed: Option<u64>,
    /// Holds the system message and the tools in the cache before the clock starts.
    pub cache_system: bool,
    /// The file of the schema that replies must keep to.
    pub json_schema: Option<PathBuf>,
    /// Whether the model may think. Each value makes a case.
    pub thinking: Vec<bool>,
    /// Pictures, as lists of sizes and paths. Each makes a case of each prompt.
    pub images: Vec<String>,
}

impl WorkloadOptions {
    /// The kind of a prompt. `own_kind` is the one that the prompt itself needs, if any.
    pub(super) fn kind(&self, own_kind: Option<Kind>) -> Result<Kind> {
        let name = |kind: &Kind| match kind {
            Kind::Visible => "--visible, --json-schema or --prompt chat".to_owned(),
            Kind::FreshPrompts => "--speculate, --fresh-prompts or --prompt mixed".to_owned(),
            other => other.option().unwrap_or_default(),
        };
        let for_schema = self.json_schema.as_ref().map(|_| Kind::Visible);
        let mut kinds = unique(self.kinds.iter().copied().chain(own_kind).chain(for_schema));
        // Each of these kinds includes the ones after it, so the first that was asked for wins.
        let nested = [Kind::FreshPrompts, Kind::Examples, Kind::Visible];
        let widest = nested.into_iter().find(|kind| kinds.contains(kind));
        kinds.retain(|kind| !nested.contains(kind) || Some(*kind) == widest);
        match &kinds[..] {
            [] => Ok(Kind::Fixed),
            [only] => Ok(*only),
            [first, second, ..] => bail!(
                "{} cannot be used with {}, since they time different work; leave out one of the two",
                name(first),
                name(second)
            ),
        }
    }

    pub fn has_examples(&self) -> bool {
        self.kinds.contains(&Kind::Examples)
    }

    pub fn has_fresh_prompts(&self) -> bool {
        self.kinds.contains(&Kind::FreshPrompts)
    }

    /// The limit on a reply's tokens: `--output-tokens`, or else `usual_tokens`, or more if the
    /// model may think.
    pub(super) fn output_tokens_or(&self, usual_tokens: usize) -> usize {
        const WITH_THINKING_TOKENS: usize = 2048;
        let times_visible_text = self.kind(None).is_ok_and(Kind::times_visible_text);
        let may_think = times_visible_text && self.thinking.contains(&true);
        self.output_tokens.unwrap_or(if may_think { WITH_THINKING_TOKENS } else { usual_tokens })
    }

    /// Whether the study is about something other than the prompt's length, so that one short
    /// prompt is the default.
    pub fn need_only_one_prompt(&self) -> bool {
        let is_slow = |kind: &Kind| matches!(kind, Kind::Cold | Kind::Sustained { .. });
        self.kinds.iter().any(is_slow) || self.depths.iter().any(|depth| *depth > 0)
    }

    /// These options, with those of `other` wherever one was not given.
    pub(super) fn or(&self, other: Self) -> Self {
        let adds_no_kind = self.kinds.iter().all(|kind| other.kinds.contains(kind));
        Self {
            kinds: if adds_no_kind { other.kinds } else { self.kinds.clone() },
            output_tokens: self.output_tokens.or(other.output_tokens),
            system: self.system.clone().or(other.system),
            raw: self.raw || other.raw,
            depths: if self.depths.is_empty() { other.depths } else { self.depths.clone() },
            no_reuse: self.no_reuse || other.no_reuse,
            conversations: self.conversations.or(other.conversations),
            seed: self.seed.or(other.seed),
            cache_system: self.cache_system || other.cache_system,
            json_schema: self.json_schema.clone().or(other.json_schema),
            images: if self.images.is_empty() { other.images } else { self.images.clone() },
            thinking: if self.thinking.is_empty() { other.thinking } else { self.thinking.clone() },
        }
    }
}
