//! The one type that says what work a case does, whether two cases do the same, and how to repeat it.

use super::examples::STARTER;
use super::{ImageSource, Kind, WorkloadOptions};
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
    /// Whether the system message and the tools are in the cache before the clock starts. Left out if false.
    #[serde(default, rename = "cache_system", skip_serializing_if = "std::ops::Not::not")]
    pub caches_system: bool,
    /// The hash of the JSON schema that constrains the reply. Left out without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema_sha256: Option<String>,
    /// Whether the model was asked to think. Left out if false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub thinking: bool,
    /// The picture that `--image` adds to the user's last message. `text_sha256` takes in its contents. Left out without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageSource>,
}

/// Where a prompt comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "source", rename_all = "snake_case")]
pub enum Source {
    /// `short`, `medium`, `long` or `describe`.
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
    /// The examples in a file. Without a file, bench's own starter examples, which a model wrote.
    Examples {
        file: Option<String>,
        sample: Sample,
        /// The hash of their requests and checks, without `--system`.
        sha256: String,
    },
    /// The prompts of `--prompt mixed`, which a model wrote.
    Mixed { sample: Sample },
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
    Thinking,
    Image,
}

impl Source {
    /// What `--prompt` takes for it, with a path cut to the file's name.
    pub fn typed(&self, output_tokens: usize) -> String {
        match self {
            Self::Named { name } => name.clone(),
            Self::Length { tokens } => format!("{tokens}:{output_tokens}"),
            Self::Sweep { .. } => "sweep".to_owned(),
            Self::Chat { .. } => "chat".to_owned(),
            Self::Mixed { .. } => "mixed".to_owned(),
            Self::Text { file } => file.clone(),
            Self::Turn { file, .. } => file.clone().unwrap_or("turns".to_owned()),
            Self::Examples { file, .. } => file.clone().unwrap_or(STARTER.to_owned()),
            Self::Imported { tokens } => match output_tokens {
                0 => format!("{tokens}:1"),
                _ => format!("1:{output_tokens}"),
            },
        }
    }

    /// The name of the user's file that it comes from.
    pub fn file(&self) -> Option<&str> {
        match self {
            Self::Text { file } => Some(file),
            Self::Turn { file, .. } | Self::Examples { file, .. } => file.as_deref(),
            _ => None,
        }
    }

    /// Which of its file's conversations are run, where there are several.
    pub fn sample(&self) -> Option<Sample> {
        match self {
            Self::Turn { sample, .. } => *sample,
            Self::Examples { sample, .. } | Self::Mixed { sample } => Some(*sample),
            _ => None,
        }
    }

    /// The hash of its examples. Answers can be paired only where this is the same.
    pub fn examples_sha256(&self) -> Option<&str> {
        if let Self::Examples { sha256, .. } = self { Some(sha256) } else { None }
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
    pub const THINKING_ENDING: &str = " (thinking)";

    /// The name that its prompt has in a result. Different workloads may have the same name.
    pub fn name(&self) -> String {
        let typed = self.prompt.typed(self.output_tokens);
        let prompt = match &self.prompt {
            Source::Named { .. }
            | Source::Length { .. }
            | Source::Text { .. }
            | Source::Mixed { .. }
            | Source::Examples { .. } => typed,
            Source::Sweep { tokens } | Source::Chat { tokens } => format!("{typed} {tokens}"),
            Source::Turn { file: Some(_), number, .. } => format!("{typed} turn {number}"),
            Source::Turn { file: None, number, .. } => format!("turn {number}"),
            Source::Imported { tokens } if self.output_tokens == 0 => format!("pp{tokens}"),
            Source::Imported { .. } => format!("tg{}", self.output_tokens),
        };
        let is_cold = self.kind == Kind::Cold;
        let endings = [
            self.image.as_ref().map(|image| format!(" + {}", image.typed())),
            self.has_system.then(|| " with system".to_owned()),
            self.schema_sha256
                .as_ref()
                .map(|_| if self.has_system { " and schema" } else { " with schema" }.to_owned()),
            (self.depth > 0).then(|| format!(" at depth {}", self.depth)),
            (self.is_without_reuse() && !is_cold).then(|| " (no reuse)".to_owned()),
            (self.caches_system && self.examples().is_none())
                .then(|| " (system cached)".to_owned()),
            is_cold.then(|| " (cold)".to_owned()),
            self.thinking.then(|| Self::THINKING_ENDING.to_owned()),
        ];
        prompt + &endings.into_iter().flatten().collect::<String>()
    }

    /// Which of a conversation's user turns it is, counted from 1.
    pub fn turn(&self) -> Option<usize> {
        if let Source::Turn { number, .. } = self.prompt { Some(number) } else { None }
    }

    /// How many examples it has, if its prompts are examples.
    pub fn examples(&self) -> Option<usize> {
        self.prompt.examples_sha256().and(self.prompts_in_set())
    }

    /// Whether its replies end by themselves and have no expected answer to be checked against.
    pub fn has_unchecked_replies(&self) -> bool {
        self.kind.times_visible_text() && self.examples().is_none()
    }

    /// How many prompts it has, if they are a set whose runs are compared prompt by prompt.
    pub fn prompts_in_set(&self) -> Option<usize> {
        self.prompt.sample().filter(|_| self.turn().is_none()).map(|sample| sample.conversations)
    }

    /// The hash of that set.
    pub fn set_sha256(&self) -> Option<&str> {
        self.prompts_in_set().and(self.prompt.examples_sha256().or(self.text_sha256.as_deref()))
    }

    /// Whether the run also prefills what would usually be cached: a conversation's earlier turns,
    /// or an example's system message.
    pub fn is_without_reuse(&self) -> bool {
        matches!(self.prompt, Source::Turn { reuse: false, .. })
            || (self.examples().is_some() && !self.caches_system)
    }

    pub fn has_users_text(&self) -> bool {
        self.image.as_ref().is_some_and(|image| image.file.is_some())
            || self.has_system
            || self.prompt.file().is_some()
            || self.schema_sha256.is_some()
    }

    /// Whether its TTFT is that of its prompt's length: a prompt by itself, into an empty cache, in a warm process.
    pub fn times_whole_prompt(&self) -> bool {
        self.turn().is_none()
            && self.depth == 0
            && self.image.is_none()
            && !self.caches_system
            && self.kind != Kind::Cold
            && self.prompts_in_set().is_none()
    }

    /// The first difference between the two workloads, in words, with this one's value first.
    pub fn difference(&self, other: &Self) -> Option<String> {
        let own = self.parts();
        let theirs = other.parts();
        own.into_iter().zip(theirs).find_map(|((part, own), (_, theirs))| {
            let (own, theirs) = own.zip(theirs).filter(|(own, theirs)| own != theirs)?;
            Some(format!("the {part} differs ({own} against {theirs})"))
        })
    }

    /// Each part by its name, in words. A hash is `None` where there is none to compare.
    fn parts(&self) -> [(&'static str, Option<String>); 14] {
        // No `..`, so that a new field cannot be left out of what "the same work" means.
        let Self {
            kind,
            prompt,
            output_tokens,
            has_system,
            text_sha256,
            is_raw,
            depth,
            caches_system,
            schema_sha256,
            thinking,
            image,
        } = self;
        let either = |is_so: bool, yes: &str, no: &str| if is_so { yes } else { no }.to_owned();
        let plain =
            Self { prompt: prompt.clone(), output_tokens: *output_tokens, ..Self::default() };
        let in_short = |hash: &str| format!("hash {hash:.12}");
        let sample = match prompt.sample() {
            Some(Sample { conversations, seed }) => match seed {
                Some(seed) => format!("--conversations {conversations} --seed {seed}"),
                None => format!("all {conversations}"),
            },
            None => "one".to_owned(),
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
            ("system message's cache", Some(either(*caches_system, "--cache-system", "none"))),
            ("schema", Some(schema_sha256.as_deref().map_or("none".to_owned(), in_short))),
            ("thinking", Some(either(*thinking, "--thinking on", "--thinking off"))),
            ("picture", Some(image.as_ref().map_or("none".to_owned(), ImageSource::typed))),
            ("sample of conversations", Some(sample)),
            ("text of the examples", prompt.examples_sha256().map(in_short)),
            (
                match (has_system, image) {
                    (_, Some(_)) => "text or picture",
                    (true, None) => "text of the prompt or system message",
                    (false, None) => "prompt's text",
                },
                text_sha256.as_deref().map(in_short),
            ),
        ]
    }

    /// What is left to compare once two cases are known to have fed the very same token ids.
    pub fn given_same_ids(&self) -> Self {
        let text_sha256 = self.text_sha256.clone().filter(|_| self.prompt.sample().is_some());
        Self { is_raw: false, text_sha256, ..self.clone() }
    }

    /// This workload without what `sweep` varies. Workloads that are then equal are the points of one curve.
    pub fn apart_from(&self, sweep: Sweep) -> Self {
        let mut rest = self.clone();
        match (sweep, &mut rest.prompt) {
            (
                Sweep::Length,
                Source::Named { .. } | Source::Length { .. } | Source::Sweep { .. },
            ) => (rest.prompt, rest.output_tokens) = (Source::default(), 0),
            (Sweep::Depth, _) => rest.depth = 0,
            (Sweep::Image, _) => (rest.image, rest.text_sha256) = (None, None),
            (Sweep::Thinking, _) => rest.thinking = false,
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
        let is_plain = self.kind == Kind::Fixed
            && self.turn().is_none()
            && !self.has_system
            && self.image.is_none()
            && !self.caches_system;
        let has_same_lengths = match imported.output_tokens {
            0 => prompt_tokens == tokens,
            output_tokens => prompt_tokens == 1 && self.output_tokens == output_tokens,
        };
        is_plain && self.depth == imported.depth && has_same_lengths
    }

    /// The `--prompt` and the options that repeat this work, except for a system message and a
    /// schema, which a result does not hold.
    pub(super) fn options(&self) -> (String, WorkloadOptions) {
        let sample = self.prompt.sample();
        let kinds = [Some(self.kind), self.examples().map(|_| Kind::Examples)];
        let options = WorkloadOptions {
            kinds: kinds.into_iter().flatten().filter(|kind| *kind != Kind::Fixed).collect(),
            output_tokens: Some(self.output_tokens),
            system: None,
            raw: self.is_raw,
            depths: vec![self.depth],
            no_reuse: self.is_without_reuse(),
            conversations: sample.map(|sample| sample.conversations),
            seed: sample.and_then(|sample| sample.seed),
            cache_system: self.caches_system,
            json_schema: None,
            thinking: vec![self.thinking],
            images: self.image.iter().map(ImageSource::typed).collect(),
        };
        (self.prompt.typed(self.output_tokens), options)
    }
}
