//! The options of a study that shape its prompts into workloads.

use super::Kind;
use crate::support::lists::unique;
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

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
}

impl WorkloadOptions {
    /// The kind of a prompt. `own_kind` is the one that the prompt itself needs, if any.
    pub(super) fn kind(&self, own_kind: Option<Kind>) -> Result<Kind> {
        let name = |kind: &Kind| match kind {
            Kind::Visible => "--visible or --prompt chat".to_owned(),
            other => other.option().unwrap_or_default(),
        };
        match &unique(self.kinds.iter().copied().chain(own_kind))[..] {
            [] => Ok(Kind::Fixed),
            [only] => Ok(*only),
            [first, second, ..] => bail!(
                "{} cannot be used with {}, since they time different work; leave out one of the two",
                name(first),
                name(second)
            ),
        }
    }

    /// Whether anything but the prompt's length is studied, for which one short prompt is the default.
    pub fn suit_one_prompt(&self) -> bool {
        let is_slow = |kind: &Kind| matches!(kind, Kind::Cold | Kind::Sustained { .. });
        self.kinds.iter().any(is_slow) || self.depths.iter().any(|depth| *depth > 0)
    }

    /// These options, with those of `other` wherever one was not given.
    pub(super) fn or(&self, other: Self) -> Self {
        Self {
            kinds: if self.kinds.is_empty() { other.kinds } else { self.kinds.clone() },
            output_tokens: self.output_tokens.or(other.output_tokens),
            system: self.system.clone().or(other.system),
            raw: self.raw || other.raw,
            depths: if self.depths.is_empty() { other.depths } else { self.depths.clone() },
            no_reuse: self.no_reuse || other.no_reuse,
            conversations: self.conversations.or(other.conversations),
            seed: self.seed.or(other.seed),
        }
    }
}
