//! The one type that says what work a case does, whether two cases do the same, and how to repeat it.

use super::{Kind, WorkloadOptions};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The work that a case does, whatever its model and backend. It holds none of the user's text.
///
/// Cases are ranked or judged against each other only if their workloads are the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Workload {
    #[serde(flatten)]
    pub kind: Kind,
    pub prompt: Source,
    pub output_tokens: usize,
    /// Whether `--system` added a message.
    #[serde(rename = "system")]
    pub has_system: bool,
    /// The hash of all its messages. Null for a built-in text with no system message.
    pub text_sha256: Option<String>,
    /// Whether the chat template was to be left out.
    #[serde(rename = "raw")]
    pub is_raw: bool,
    /// Tokens of filler that are in the cache before the prompt.
    pub depth: usize,
}

/// Where a prompt comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "source", rename_all = "snake_case")]
pub enum Source {
    /// `short`, `medium` or `long`.
    Named { name: String },
    /// Built-in prose of the length that `P:N` gives.
    Length { tokens: usize },
    /// One length of `--prompt sweep`.
    Sweep { tokens: usize },
    /// The tasks of `--prompt chat` at one length.
    Chat { tokens: usize },
    /// A file of the user's, taken whole.
    Text { file: String },
    /// One user turn of each conversation in a file. Without a file, of the built-in conversation.
    Turn {
        file: Option<String>,
        /// Counted from 1.
        number: usize,
        /// Whether the earlier turns are in the cache.
        reuse: bool,
        /// Null where there is only one conversation.
        sample: Option<Sample>,
    },
    /// The random tokens of a test that was imported from llama-bench.
    Imported { tokens: usize },
}

impl Default for Source {
    fn default() -> Self {
        Self::Length { tokens: 0 }
    }
}

/// Which of a file's conversations are run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    pub conversations: usize,
    /// Null if all were taken.
    pub seed: Option<u64>,
}

/// What a study may vary on purpose, to show a figure against it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sweep {
    /// The lengths of built-in prose and of its reply.
    Length,
    Depth,
    Turn,
    /// A turn with and without the earlier ones in the cache.
    Reuse,
}

impl Source {
    /// What `--prompt` takes for it, with a path cut to the file's name.
    pub fn typed(&self, output_tokens: usize) -> String {
        match self {
            Self::Named { name } => name.clone(),
            Self::Length { tokens } => format!("{tokens}:{output_tokens}"),
            Self::Sweep { .. } => "sweep".to_owned(),
            Self::Chat { .. } => "chat".to_owned(),
            Self::Text { file } | Self::Turn { file: Some(file), .. } => file.clone(),
            Self::Turn { file: None, .. } => "turns".to_owned(),
            Self::Imported { tokens } => match output_tokens {
                0 => format!("{tokens}:1"),
                _ => format!("1:{output_tokens}"),
            },
        }
    }

    /// The name of the user's file that it comes from.
    pub fn file(&self) -> Option<&str> {
        match self {
            Self::Text { file } | Self::Turn { file: Some(file), .. } => Some(file),
            _ => None,
        }
    }

    /// Which it is of the several prompts that one `--prompt` gives: its length or its turn.
    pub(super) fn part(&self) -> Option<usize> {
        match self {
            Self::Sweep { tokens } | Self::Chat { tokens } => Some(*tokens),
            Self::Turn { number, .. } => Some(*number),
            _ => None,
        }
    }
}

impl Workload {
    /// The name that its prompt has in a result. Unlike workloads may share one.
    pub fn name(&self) -> String {
        let typed = self.prompt.typed(self.output_tokens);
        let prompt = match &self.prompt {
            Source::Named { .. } | Source::Length { .. } | Source::Text { .. } => typed,
            Source::Sweep { tokens } | Source::Chat { tokens } => format!("{typed} {tokens}"),
            Source::Turn { file: Some(_), number, .. } => format!("{typed} turn {number}"),
            Source::Turn { file: None, number, .. } => format!("turn {number}"),
            Source::Imported { tokens } if self.output_tokens == 0 => format!("pp{tokens}"),
            Source::Imported { .. } => format!("tg{}", self.output_tokens),
        };
        let is_cold = self.kind == Kind::Cold;
        let endings = [
            self.has_system.then(|| " with system".to_owned()),
            (self.depth > 0).then(|| format!(" at depth {}", self.depth)),
            (self.is_without_reuse() && !is_cold).then(|| " (no reuse)".to_owned()),
            is_cold.then(|| " (cold)".to_owned()),
        ];
        prompt + &endings.into_iter().flatten().collect::<String>()
    }

    /// Which of a conversation's user turns it is, counted from 1.
    pub fn turn(&self) -> Option<usize> {
        if let Source::Turn { number, .. } = self.prompt { Some(number) } else { None }
    }

    /// Whether it is a turn of a conversation whose earlier turns are timed too.
    pub fn is_without_reuse(&self) -> bool {
        matches!(self.prompt, Source::Turn { reuse: false, .. })
    }

    pub fn has_users_text(&self) -> bool {
        self.has_system || self.prompt.file().is_some()
    }

    /// Whether its TTFT is that of its prompt's length: a prompt by itself, into an empty cache, in a warm process.
    pub fn times_whole_prompt(&self) -> bool {
        self.turn().is_none() && self.depth == 0 && self.kind != Kind::Cold
    }

    /// The first way in which `other` is other work, in words that put this one first.
    pub fn difference(&self, other: &Self) -> Option<String> {
        let (own, theirs) = (self.parts(), other.parts());
        own.into_iter().zip(theirs).find_map(|((part, own), (_, theirs))| {
            let (own, theirs) = own.zip(theirs).filter(|(own, theirs)| own != theirs)?;
            Some(format!("the {part} differs ({own} against {theirs})"))
        })
    }

    /// Each part by its name, in words. A hash is `None` where there is none to compare.
    fn parts(&self) -> [(&'static str, Option<String>); 9] {
        // No `..`, so that a new field cannot be left out of what "the same work" means.
        let Self { kind, prompt, output_tokens, has_system, text_sha256, is_raw, depth } = self;
        let either = |is_so: bool, yes: &str, no: &str| if is_so { yes } else { no }.to_owned();
        let plain =
            Self { prompt: prompt.clone(), output_tokens: *output_tokens, ..Self::default() };
        let sample = match prompt {
            Source::Turn { sample: Some(Sample { conversations, seed }), .. } => match seed {
                Some(seed) => format!("--conversations {conversations} --seed {seed}"),
                None => format!("all {conversations}"),
            },
            _ => "one".to_owned(),
        };
        let origin = either(prompt.file().is_some(), "the file ", "");
        [
            ("kind of work", Some(kind.label())),
            ("prompt", Some(format!("{origin}\"{}\"", plain.name()))),
            ("output length", Some(format!("--output-tokens {output_tokens}"))),
            ("system message", Some(either(*has_system, "--system", "none"))),
            ("template", Some(either(*is_raw, "--raw", "the model's own"))),
            ("depth", Some(format!("--depth {depth}"))),
            ("cache", Some(either(self.is_without_reuse(), "--no-reuse", "reused"))),
            ("sample of conversations", Some(sample)),
            (
                if *has_system { "text of the prompt or system message" } else { "prompt's text" },
                text_sha256.as_ref().map(|hash| format!("hash {hash:.12}")),
            ),
        ]
    }

    /// What is left to compare once two cases are known to have fed the very same token ids.
    pub fn given_same_ids(&self) -> Self {
        let is_one_prompt = !matches!(self.prompt, Source::Turn { sample: Some(_), .. });
        let text_sha256 = self.text_sha256.clone().filter(|_| !is_one_prompt);
        Self { is_raw: false, text_sha256, ..self.clone() }
    }

    /// Without what `sweep` varies. Workloads for which this is equal are the points of one curve.
    pub fn apart_from(&self, sweep: Sweep) -> Self {
        let mut rest = self.clone();
        match (sweep, &mut rest.prompt) {
            (
                Sweep::Length,
                Source::Named { .. } | Source::Length { .. } | Source::Sweep { .. },
            ) => (rest.prompt, rest.output_tokens) = (Source::default(), 0),
            (Sweep::Depth, _) => rest.depth = 0,
            (Sweep::Turn, Source::Turn { number, .. }) => (*number, rest.text_sha256) = (0, None),
            (Sweep::Reuse, Source::Turn { reuse, .. }) => *reuse = true,
            (Sweep::Length | Sweep::Turn | Sweep::Reuse, _) => {}
        }
        rest
    }

    /// Whether this times the work of `imported`, a test of llama-bench's: plain prose of the same lengths.
    ///
    /// `prompt_tokens` is this prompt's length without its depth, which for a file only its case knows.
    pub fn matches_import(&self, prompt_tokens: usize, imported: &Self) -> bool {
        let Source::Imported { tokens } = imported.prompt else { return false };
        let is_plain = self.kind == Kind::Fixed && self.turn().is_none() && !self.has_system;
        let has_same_lengths = match imported.output_tokens {
            0 => prompt_tokens == tokens,
            output_tokens => prompt_tokens == 1 && self.output_tokens == output_tokens,
        };
        is_plain && self.depth == imported.depth && has_same_lengths
    }

    /// The `--prompt` and the options that give this work again, but for a system message's text.
    pub(super) fn options(&self) -> (String, WorkloadOptions) {
        let sample = if let Source::Turn { sample, .. } = self.prompt { sample } else { None };
        let options = WorkloadOptions {
            kinds: Vec::from_iter((self.kind != Kind::Fixed).then_some(self.kind)),
            output_tokens: Some(self.output_tokens),
            system: None,
            raw: self.is_raw,
            depths: vec![self.depth],
            no_reuse: self.is_without_reuse(),
            conversations: sample.map(|sample| sample.conversations),
            seed: sample.and_then(|sample| sample.seed),
        };
        (self.prompt.typed(self.output_tokens), options)
    }
}
