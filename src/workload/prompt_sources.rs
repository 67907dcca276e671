//! Reads one `--prompt` or `--examples`: a built-in prompt, a pair of lengths, or a file.

use super::conversation::{self, Conversation};
use super::examples::{ExampleSet, STARTER};
use super::fields::Unused;
use super::records::{self, FileKind, Record, Sampler};
use super::{Content, Kind, Pool, PromptSpec, Sample, Source, WorkloadOptions};
use crate::settings::MAX_TOKENS;
use crate::support::{files, text};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::io::BufRead;
use std::path::Path;
use std::sync::Arc;

const SHORT: &str = include_str!("../../prompts/short.txt");
const MEDIUM: &str = include_str!("../../prompts/medium.txt");
pub const LONG: &str = include_str!("../../prompts/long.txt");
pub const ESSAY: &str = include_str!("../../prompts/essay.txt");
const TURNS: &str = include_str!("../../prompts/turns.json");
const MIXED: &str = include_str!("../../prompts/mixed.jsonl");

/// Name, prose, tokens in, tokens out.
pub const NAMED: [(&str, &str, usize, usize); 3] =
    [("short", SHORT, 47, 128), ("medium", MEDIUM, 279, 256), ("long", LONG, 690, 512)];

const SWEEP_TOKENS: [usize; 5] = [24, 48, 144, 336, 656];
const SWEEP_OUTPUT_TOKENS: usize = 64;
/// Each task's name, and the instruction that is appended to the essay.
pub const CHAT_TASKS: [(&str, &str); 3] = [
    ("summary", "\n\nSummarize the text above in one paragraph."),
    ("questions", "\n\nWrite five questions that the text above answers, as a numbered list."),
    ("letter", "\n\nWrite a short, friendly letter to the author of the text above."),
];
const CHAT_TOKENS: [usize; 2] = [256, 2048];
const CHAT_OUTPUT_TOKENS: usize = 256;
/// The prompt for a picture, where none is given.
const DESCRIBE: &str = "Describe this picture in detail.";
const DESCRIBE_OUTPUT_TOKENS: usize = 64;
const MIXED_OUTPUT_TOKENS: usize = 256;
const FILE_OUTPUT_TOKENS: usize = 128;
const EXAMPLE_OUTPUT_TOKENS: usize = 256;
pub(super) const MAX_FILE_BYTES: u64 = 2_000_000;
const SAMPLED_CONVERSATIONS: usize = 8;

impl PromptSpec {
    fn fitted(source: Source, prose: &str, tokens: usize, output_tokens: usize) -> Self {
        let content = Content::Fitted { prose: prose.into(), tokens, tasks: &[("", "")] };
        Self::new(source, content, output_tokens)
    }

    fn of_length(source: Source, tokens: usize, output_tokens: usize) -> Self {
        Self::fitted(source, &[LONG, MEDIUM, SHORT].join("\n"), tokens, output_tokens)
    }

    pub(super) fn parse(
        typed: &str,
        options: &WorkloadOptions,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Self>> {
        if options.has_examples() {
            return Self::examples(typed, options, warnings).map(|spec| vec![spec]);
        }
        let output_tokens = |own: usize| options.output_tokens_or(own);
        let word = typed.to_lowercase();
        let path = Path::new(typed);
        if let Some((_, prose, tokens, own)) = NAMED.into_iter().find(|(name, ..)| *name == word) {
            let source = Source::Named { name: word };
            return Ok(vec![Self::fitted(source, prose, tokens, output_tokens(own))]);
        }
        match word.as_str() {
            "sweep" => Ok(SWEEP_TOKENS
                .map(|tokens| {
                    Self::of_length(
                        Source::Sweep { tokens },
                        tokens,
                        output_tokens(SWEEP_OUTPUT_TOKENS),
                    )
                })
                .into()),
            "chat" => Ok(CHAT_TOKENS
                .map(|tokens| {
                    let content =
                        Content::Fitted { prose: ESSAY.into(), tokens, tasks: &CHAT_TASKS };
                    Self::new(Source::Chat { tokens }, content, output_tokens(CHAT_OUTPUT_TOKENS))
                })
                .into()),
            "describe" if !path.is_file() => {
                ensure!(
                    !options.images.is_empty(),
                    "the prompt describe is about a picture; add --image"
                );
                let source = Source::Named { name: word };
                let content = Content::Whole(DESCRIBE.into());
                Ok(vec![Self::new(source, content, output_tokens(DESCRIBE_OUTPUT_TOKENS))])
            }
            "mixed" if !path.is_file() => Self::mixed(options).map(|spec| vec![spec]),
            _ if path.is_file() || (path.exists() && word != "turns") => {
                Self::read(path, options, warnings)
            }
            "turns" => Self::turns(None, FileKind::Document, TURNS.as_bytes(), options, warnings),
            _ => Self::parse_token_counts(typed).map(|spec| vec![spec]),
        }
    }

    fn parse_token_counts(typed: &str) -> Result<Self> {
        let Some((tokens_in, tokens_out)) = typed.split_once(':') else {
            let names =
                NAMED.map(|(name, ..)| name).into_iter().chain(["sweep", "chat", "turns", "mixed"]);
            let hint = text::nearest(typed, names)
                .map_or(String::new(), |name| format!(" did you mean {name}?"));
            bail!(
                "the prompt \"{}\" is not a known name, and no such file exists;{hint} give short, medium, long, sweep, chat, turns, mixed, P:N (such as 512:128) or the path of a file that holds your text",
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
        Ok(Self::of_length(Source::Length { tokens }, tokens, output_tokens))
    }

    fn read(
        path: &Path,
        options: &WorkloadOptions,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Self>> {
        let name = files::name_of(path);
        let shown = path.display();
        if let Some(kind) = FileKind::of(path).filter(|_| path.is_file()) {
            // A file that is too long for one text can only be a data set.
            let as_text = text::read(path, MAX_FILE_BYTES).ok();
            if as_text.is_none_or(|source| conversation::holds_conversations(kind, &source)) {
                let source = text::stream(path, records::MAX_FILE_BYTES)?;
                return Self::turns(Some(path), kind, source, options, warnings)
                    .with_context(|| format!("cannot use the prompt {shown}"));
            }
            warnings.push(format!("{name} has no \"messages\", so all of it is taken as one text; for a conversation, write {{\"messages\": [...]}}"));
        }
        let text = text::read(path, MAX_FILE_BYTES).map_err(|error| {
            match path.is_file() && imagesize::size(path).is_ok() {
                true => anyhow!("the prompt {shown} is a picture; give it to --image"),
                false => error,
            }
        })?;
        ensure!(!text.is_empty(), "the prompt file {shown} is empty; write a prompt in it");
        let output_tokens = options.output_tokens_or(FILE_OUTPUT_TOKENS);
        let spec =
            Self::new(Source::Text { file: name }, Content::Whole(text.into()), output_tokens);
        Ok(vec![Self { path: Some(path.to_owned()), ..spec }])
    }

    /// One prompt for each user turn. It pools the sampled conversations that have that many turns.
    fn turns(
        path: Option<&Path>,
        kind: FileKind,
        source: impl BufRead,
        options: &WorkloadOptions,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Self>> {
        let count = options.conversations.unwrap_or(SAMPLED_CONVERSATIONS);
        let (sampler, unused) = sample_conversations(path, kind, source, count, options)?;
        ensure!(sampler.seen > 0, "it holds no conversation; write one in it");
        warnings.extend(unused.warning(&path.map(files::name_of).unwrap_or_default()));
        let available = sampler.seen;
        let seed = sampler.seed();
        let sampled = sampler.into_items();
        let sample = (available > 1).then_some(Sample { conversations: sampled.len(), seed });
        let turn = |number: usize| {
            let bytes = |one: &Arc<Conversation>| {
                let messages = one.up_to_turn(number)?.iter();
                Some(messages.map(|message| message.content.len()).sum::<usize>())
            };
            let mut conversations: Vec<_> =
                sampled.iter().filter(|one| bytes(one).is_some()).cloned().collect();
            let middle = conversations.len().checked_sub(1)? / 2;
            conversations.sort_by_key(bytes);
            conversations[..=middle].rotate_right(1);
            let pool = sample.map(|sample| Pool {
                conversations: conversations.iter().map(|one| one.number).collect(),
                available,
                seed: sample.seed,
            });
            let source =
                Source::Turn { file: path.map(files::name_of), number, reuse: true, sample };
            let content = Content::Turn { number, conversations, pool };
            let spec = Self::new(source, content, options.output_tokens_or(FILE_OUTPUT_TOKENS));
            Some(Self { path: path.map(Path::to_owned), ..spec })
        };
        Ok((1..).map_while(turn).collect())
    }

    fn mixed(options: &WorkloadOptions) -> Result<Self> {
        let count = options.conversations.unwrap_or(usize::MAX);
        let fresh = WorkloadOptions { kinds: vec![Kind::FreshPrompts], ..options.clone() };
        let (sampler, _) =
            sample_conversations(None, FileKind::Lines, MIXED.as_bytes(), count, &fresh)?;
        let seed = sampler.seed();
        let conversations = sampler.into_items();
        let source = Source::Mixed { sample: Sample { conversations: conversations.len(), seed } };
        let content = Content::Turn { number: 1, conversations, pool: None };
        Ok(Self::new(source, content, fresh.output_tokens_or(MIXED_OUTPUT_TOKENS)))
    }

    fn examples(
        typed: &str,
        options: &WorkloadOptions,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let path = Some(Path::new(typed))
            .filter(|path| path.is_file() || !typed.eq_ignore_ascii_case(STARTER));
        ensure!(
            path.is_none_or(|path| path.exists() && !path.is_dir()),
            "there is no file of examples named \"{}\"; give a .jsonl, .json or .csv file, or {STARTER} for ours",
            text::excerpt(typed)
        );
        let set = ExampleSet::read(path, options, warnings)?;
        let sample = Sample { conversations: set.examples.len(), seed: set.seed };
        let source =
            Source::Examples { file: path.map(files::name_of), sample, sha256: set.sha256() };
        let spec = Self::new(
            source,
            Content::Examples(set.examples.into()),
            options.output_tokens_or(EXAMPLE_OUTPUT_TOKENS),
        );
        Ok(Self { path: path.map(Path::to_owned), ..spec })
    }
}

/// Draws a sample of conversations. `path` is their file, or `None` for the built-in ones.
fn sample_conversations(
    path: Option<&Path>,
    kind: FileKind,
    source: impl BufRead,
    count: usize,
    options: &WorkloadOptions,
) -> Result<(Sampler<Arc<Conversation>>, Unused)> {
    let mut sampler = Sampler::new(count, options.seed.unwrap_or(0));
    let mut unused = Unused::default();
    kind.read(source, &mut |record: Record| {
        let (mut conversation, mut rest) = Conversation::read(record, &mut unused)?;
        conversation.complete(&mut rest, path.map_or(Path::new(""), files::folder_of), options)?;
        unused.add_rest(&rest);
        sampler.add(conversation.number, Arc::new(conversation));
        Ok(())
    })?;
    Ok((sampler, unused))
}
