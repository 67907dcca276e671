//! `--prompt` and the options that shape it, as a list of prompts that each make a case.

use super::conversation;
use super::conversation::{Conversation, FileKind};
use super::definition::Study;
use super::matrix::MAX_CASES;
use crate::results::Pool;
use crate::settings::MAX_TOKENS;
use crate::support::lists::unique;
use crate::support::{files, text};
use anyhow::{Context, Result, bail, ensure};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const SHORT: &str = include_str!("../../prompts/short.txt");
const MEDIUM: &str = include_str!("../../prompts/medium.txt");
pub(super) const LONG: &str = include_str!("../../prompts/long.txt");
pub const ESSAY: &str = include_str!("../../prompts/essay.txt");
const TURNS: &str = include_str!("../../prompts/turns.json");

/// Name, prose, tokens in, tokens out.
pub(super) const NAMED: [(&str, &str, usize, usize); 3] =
    [("short", SHORT, 47, 128), ("medium", MEDIUM, 279, 256), ("long", LONG, 690, 512)];

const SWEEP_TOKENS: [usize; 5] = [24, 48, 144, 336, 656];
const SWEEP_OUTPUT_TOKENS: usize = 64;
/// Each task's name, and the instruction that is appended to the essay.
pub(super) const CHAT_TASKS: [(&str, &str); 3] = [
    ("summary", "\n\nSummarize the text above in one paragraph."),
    ("questions", "\n\nWrite five questions that the text above answers, as a numbered list."),
    ("letter", "\n\nWrite a short, friendly letter to the author of the text above."),
];
const CHAT_TOKENS: [usize; 2] = [256, 2048];
const CHAT_OUTPUT_TOKENS: usize = 256;
const FILE_OUTPUT_TOKENS: usize = 128;
const MAX_FILE_BYTES: u64 = 2_000_000;
const SAMPLED_CONVERSATIONS: usize = 8;

#[derive(Clone)]
pub(super) enum Content {
    /// Repeated or cut so that, with each task's closing words, it gives exactly `tokens`.
    Fitted {
        prose: Arc<str>,
        tokens: usize,
        tasks: &'static [(&'static str, &'static str)],
    },
    Whole(Arc<str>),
    /// The user's turn of this number, in each conversation. That of median length is first.
    Turn {
        number: usize,
        conversations: Vec<Arc<Conversation>>,
        pool: Option<Pool>,
    },
}

#[derive(Clone)]
pub struct PromptSpec {
    pub name: String,
    /// The `--prompt` that it came from, with a path cut to the file's name.
    pub(super) source: String,
    pub(super) content: Content,
    pub(super) path: Option<PathBuf>,
    pub output_tokens: usize,
    /// Whether the reply may end early, and making its text is timed.
    pub is_visible: bool,
    pub(super) system: Option<Arc<str>>,
    /// Tokens of filler that are in the cache before it.
    pub(super) depth: usize,
    pub(super) no_reuse: bool,
    pub(super) is_cold: bool,
}

/// The prompts of a study, and what there is to warn of.
pub struct Prompts {
    pub specs: Vec<PromptSpec>,
    /// The file that `--system` names, if it does.
    pub system_path: Option<PathBuf>,
    pub warnings: Vec<String>,
}

impl Prompts {
    pub fn parse(typed: &[String], study: &Study) -> Result<Self> {
        let (mut plain, mut warnings) = (Vec::new(), Vec::new());
        let depths = if study.depths.is_empty() { vec![0] } else { unique(study.depths.clone()) };
        for typed in typed {
            plain.extend(PromptSpec::parse(typed, study, &mut warnings)?);
            ensure!(
                plain.len() * depths.len() <= MAX_CASES,
                "the prompts are over the limit of {MAX_CASES} cases; ask for fewer"
            );
        }
        check_all_apply(study, &plain)?;
        let system_path = study.system.as_ref().map(PathBuf::from).filter(|path| path.is_file());
        let system = match (&study.system, &system_path) {
            (_, Some(path)) => Some(text::read(path, MAX_FILE_BYTES)?.trim_end().into()),
            (Some(typed), None) => Some(system_text(typed)?.into()),
            (None, None) => None,
        };
        ensure!(system.as_deref() != Some(""), "--system is empty; give it a text or leave it out");
        let shaped = plain.iter().flat_map(|spec| {
            depths.iter().map(|depth| spec.clone().shaped(study, system.clone(), *depth))
        });
        Ok(Self { specs: shaped.collect(), system_path, warnings })
    }
}

/// Fails for what looks like the name of a file that is not there.
fn system_text(typed: &str) -> Result<&str> {
    let is_one_word = !typed.contains(char::is_whitespace);
    let is_path = ["./", "../", "~/"].iter().any(|start| typed.starts_with(start))
        || [".txt", ".md"].iter().any(|ending| typed.to_lowercase().ends_with(ending));
    ensure!(
        !(is_one_word && is_path),
        "--system {} looks like a file, and there is none; check the path",
        text::excerpt(typed)
    );
    Ok(typed.trim_end())
}

/// An option that changes no prompt would leave its user believing that it had.
fn check_all_apply(study: &Study, specs: &[PromptSpec]) -> Result<()> {
    let has_turns = specs.iter().any(|spec| spec.turn().is_some());
    for (flag, is_given) in [
        ("no-reuse", study.no_reuse),
        ("conversations", study.conversations.is_some()),
        ("seed", study.seed.is_some()),
    ] {
        ensure!(
            has_turns || !is_given,
            "--{flag} applies only to conversations; give --prompt turns or a .jsonl file, or leave it out"
        );
    }
    ensure!(
        !study.raw || (!has_turns && study.system.is_none()),
        "a conversation or a system message needs the chat template; leave out --raw"
    );
    Ok(())
}

impl PromptSpec {
    fn new(name: &str, content: Content, output_tokens: usize) -> Self {
        Self {
            name: name.to_owned(),
            source: name.to_owned(),
            content,
            path: None,
            output_tokens,
            is_visible: false,
            system: None,
            depth: 0,
            no_reuse: false,
            is_cold: false,
        }
    }

    fn fitted(name: &str, prose: &str, tokens: usize, output_tokens: usize) -> Self {
        let content = Content::Fitted { prose: prose.into(), tokens, tasks: &[("", "")] };
        Self::new(name, content, output_tokens)
    }

    fn with_token_counts(tokens: usize, output_tokens: usize) -> Self {
        let prose = [LONG, MEDIUM, SHORT].join("\n");
        Self::fitted(&format!("{tokens}:{output_tokens}"), &prose, tokens, output_tokens)
    }

    fn parse(typed: &str, study: &Study, warnings: &mut Vec<String>) -> Result<Vec<Self>> {
        let output_tokens = |own: usize| study.output_tokens.unwrap_or(own);
        let (word, path) = (typed.to_lowercase(), Path::new(typed));
        let one_of_several = |tokens: usize, spec: Self| Self {
            name: format!("{word} {tokens}"),
            source: word.clone(),
            ..spec
        };
        if let Some((name, prose, tokens, own)) = NAMED.into_iter().find(|(name, ..)| *name == word)
        {
            return Ok(vec![Self::fitted(name, prose, tokens, output_tokens(own))]);
        }
        match word.as_str() {
            "sweep" => Ok(SWEEP_TOKENS
                .map(|tokens| {
                    let spec = Self::with_token_counts(tokens, output_tokens(SWEEP_OUTPUT_TOKENS));
                    one_of_several(tokens, spec)
                })
                .into()),
            "chat" => Ok(CHAT_TOKENS
                .map(|tokens| {
                    let content =
                        Content::Fitted { prose: ESSAY.into(), tokens, tasks: &CHAT_TASKS };
                    let spec = Self::new("", content, output_tokens(CHAT_OUTPUT_TOKENS));
                    one_of_several(tokens, Self { is_visible: true, ..spec })
                })
                .into()),
            _ if path.is_file() || (path.exists() && word != "turns") => {
                Self::read(path, study, warnings)
            }
            "turns" => Ok(Self::turns("turns", None, FileKind::Document.read(TURNS)?, study)),
            _ => Self::parse_token_counts(typed).map(|spec| vec![spec]),
        }
    }

    fn parse_token_counts(typed: &str) -> Result<Self> {
        let Some((tokens_in, tokens_out)) = typed.split_once(':') else {
            let names = NAMED.map(|(name, ..)| name).into_iter().chain(["sweep", "chat", "turns"]);
            let hint = text::nearest(typed, names)
                .map_or(String::new(), |name| format!(" did you mean {name}?"));
            bail!(
                "the prompt \"{}\" is no known name, and no such file exists;{hint} give short, medium, long, sweep, chat, turns, P:N (such as 512:128) or a file's path",
                text::excerpt(typed)
            )
        };
        let count =
            |text: &str| text.trim().parse().ok().filter(|count| (1..=MAX_TOKENS).contains(count));
        let (Some(tokens), Some(output_tokens)) = (count(tokens_in), count(tokens_out)) else {
            bail!(
                "the prompt \"{}\" is not P:N with both from 1 to {MAX_TOKENS}, the limit on any context; write it as in 512:128",
                text::excerpt(typed)
            );
        };
        Ok(Self::with_token_counts(tokens, output_tokens))
    }

    fn read(path: &Path, study: &Study, warnings: &mut Vec<String>) -> Result<Vec<Self>> {
        let (name, shown) = (files::name_of(path), path.display());
        if let Some(kind) = FileKind::of(path).filter(|_| path.is_file()) {
            let source = text::read(path, conversation::MAX_FILE_BYTES)?;
            if kind.holds_conversations(&source) {
                let all =
                    kind.read(&source).with_context(|| format!("cannot use the prompt {shown}"))?;
                return Ok(Self::turns(&name, Some(path), all, study));
            }
            warnings.push(format!("{name} has no \"messages\", so all of it is taken as one text; for a conversation, write {{\"messages\": [...]}}"));
        }
        let text = text::read(path, MAX_FILE_BYTES)?;
        ensure!(!text.is_empty(), "the prompt file {shown} is empty; write a prompt in it");
        let output_tokens = study.output_tokens.unwrap_or(FILE_OUTPUT_TOKENS);
        let spec = Self::new(&name, Content::Whole(text.into()), output_tokens);
        Ok(vec![Self { path: Some(path.to_owned()), ..spec }])
    }

    /// A prompt for each user turn, which pools the sampled conversations that get that far.
    fn turns(
        source: &str,
        path: Option<&Path>,
        all: Vec<Conversation>,
        study: &Study,
    ) -> Vec<Self> {
        let (available, seed) = (all.len(), study.seed.unwrap_or(0));
        let count = study.conversations.unwrap_or(SAMPLED_CONVERSATIONS);
        let sampled: Vec<_> =
            conversation::sample(all, count, seed).into_iter().map(Arc::new).collect();
        let turn = |number: usize| {
            let bytes = |one: &Arc<Conversation>| {
                Some(
                    one.up_to_turn(number)?
                        .iter()
                        .map(|message| message.content.len())
                        .sum::<usize>(),
                )
            };
            let mut conversations: Vec<_> =
                sampled.iter().filter(|one| bytes(one).is_some()).cloned().collect();
            let middle = conversations.len().checked_sub(1)? / 2;
            conversations.sort_by_key(bytes);
            conversations[..=middle].rotate_right(1);
            let pool = (available > 1).then(|| Pool {
                conversations: conversations.iter().map(|one| one.number).collect(),
                available,
                seed: (available > count).then_some(seed),
            });
            let content = Content::Turn { number, conversations, pool };
            let spec =
                Self::new(source, content, study.output_tokens.unwrap_or(FILE_OUTPUT_TOKENS));
            let name = path.map_or(format!("turn {number}"), |_| format!("{source} turn {number}"));
            Some(Self { name, path: path.map(Path::to_owned), ..spec })
        };
        (1..).map_while(turn).collect()
    }

    /// With the study's options applied. Each goes into the name, so that no view takes unlike work for the same.
    fn shaped(self, study: &Study, system: Option<Arc<str>>, depth: usize) -> Self {
        // A new process has nothing to reuse.
        let no_reuse = (study.no_reuse || study.cold) && self.turn().is_some();
        let endings = [
            system.as_ref().map(|_| " with system".to_owned()),
            (depth > 0).then(|| format!(" at depth {depth}")),
            (no_reuse && !study.cold).then(|| " (no reuse)".to_owned()),
            study.cold.then(|| " (cold)".to_owned()),
        ];
        let name = self.name + &endings.into_iter().flatten().collect::<String>();
        Self {
            name,
            is_visible: self.is_visible || study.visible,
            system,
            depth,
            no_reuse,
            is_cold: study.cold,
            ..self
        }
    }

    pub(super) fn turn(&self) -> Option<usize> {
        if let Content::Turn { number, .. } = self.content { Some(number) } else { None }
    }

    /// The number of tokens in, unless it depends on the tokenizer.
    pub fn fixed_tokens(&self) -> Option<usize> {
        let is_fixed = matches!(self.content, Content::Fitted { .. }) && self.system.is_none();
        is_fixed.then(|| self.fewest_tokens())
    }

    /// As many tokens as go in with any tokenizer.
    pub fn fewest_tokens(&self) -> usize {
        self.depth + if let Content::Fitted { tokens, .. } = self.content { tokens } else { 1 }
    }

    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }
}
