//! `--prompt`, and the tasks that each kind of prompt gives.

use super::fitting::fit_prose;
use crate::protocol::RunRequest;
use crate::results::Prompt;
use crate::settings::MAX_TOKENS;
use crate::support::{files, text};
use crate::tokenizer::{ChatTemplate, Tokenizer};
use crate::worker::{Task, TextFit};
use anyhow::{Result, bail, ensure};
use std::path::{Path, PathBuf};

const SHORT: &str = include_str!("../../prompts/short.txt");
const MEDIUM: &str = include_str!("../../prompts/medium.txt");
const LONG: &str = include_str!("../../prompts/long.txt");
pub const ESSAY: &str = include_str!("../../prompts/essay.txt");

/// Name, prose, tokens in, tokens out.
const NAMED: [(&str, &str, usize, usize); 3] =
    [("short", SHORT, 47, 128), ("medium", MEDIUM, 279, 256), ("long", LONG, 690, 512)];

const SWEEP_TOKENS: [usize; 5] = [24, 48, 144, 336, 656];
const SWEEP_OUTPUT_TOKENS: usize = 64;
/// Each task's name, and the instruction that is appended to the essay.
const CHAT_TASKS: [(&str, &str); 3] = [
    ("summary", "\n\nSummarize the text above in one paragraph."),
    ("questions", "\n\nWrite five questions that the text above answers, as a numbered list."),
    ("letter", "\n\nWrite a short, friendly letter to the author of the text above."),
];
const CHAT_TOKENS: [usize; 2] = [256, 2048];
const CHAT_OUTPUT_TOKENS: usize = 256;
const FILE_OUTPUT_TOKENS: usize = 128;
const MAX_FILE_BYTES: u64 = 2_000_000;

enum Content {
    /// Repeated or cut so that, with each task's closing words, it gives exactly `tokens`.
    Fitted {
        prose: String,
        tokens: usize,
        tasks: &'static [(&'static str, &'static str)],
    },
    Whole {
        text: String,
        path: PathBuf,
    },
}

pub struct PromptSpec {
    pub name: String,
    content: Content,
    pub output_tokens: usize,
    /// Whether the reply may end early, and making its text is timed.
    pub is_visible: bool,
    in_sweep: bool,
}

impl PromptSpec {
    pub fn parse_all(
        typed: &[String],
        output_tokens: Option<usize>,
        is_visible: bool,
    ) -> Result<Vec<Self>> {
        let mut specs = Vec::new();
        for typed in typed {
            if typed.eq_ignore_ascii_case("sweep") {
                let swept = |tokens| Self {
                    name: format!("sweep {tokens}"),
                    in_sweep: true,
                    ..Self::with_token_counts(tokens, output_tokens.unwrap_or(SWEEP_OUTPUT_TOKENS))
                };
                specs.extend(SWEEP_TOKENS.map(swept));
            } else if typed.eq_ignore_ascii_case("chat") {
                specs.extend(CHAT_TOKENS.map(|tokens| Self {
                    name: format!("chat {tokens}"),
                    content: Content::Fitted {
                        prose: ESSAY.to_owned(),
                        tokens,
                        tasks: &CHAT_TASKS,
                    },
                    output_tokens: output_tokens.unwrap_or(CHAT_OUTPUT_TOKENS),
                    is_visible: true,
                    in_sweep: false,
                }));
            } else {
                specs.push(Self::parse(typed, output_tokens)?);
            }
        }
        specs.iter_mut().for_each(|spec| spec.is_visible |= is_visible);
        Ok(specs)
    }

    fn parse(typed: &str, output_tokens: Option<usize>) -> Result<Self> {
        if let Some((name, prose, tokens, own_output)) =
            NAMED.into_iter().find(|(name, ..)| name.eq_ignore_ascii_case(typed))
        {
            return Ok(Self::fitted(
                name.to_owned(),
                prose.to_owned(),
                tokens,
                output_tokens.unwrap_or(own_output),
            ));
        }
        let path = Path::new(typed);
        if path.exists() {
            let text = text::read(path, MAX_FILE_BYTES)?;
            ensure!(!text.is_empty(), "the prompt file {typed} is empty; write a prompt in it");
            let content = Content::Whole { text, path: path.to_owned() };
            return Ok(Self {
                name: files::name_of(path),
                content,
                output_tokens: output_tokens.unwrap_or(FILE_OUTPUT_TOKENS),
                is_visible: false,
                in_sweep: false,
            });
        }
        if let Some((tokens_in, tokens_out)) = typed.split_once(':') {
            let count = |text: &str| {
                text.trim().parse().ok().filter(|count| (1..=MAX_TOKENS).contains(count))
            };
            let (Some(tokens), Some(output_tokens)) = (count(tokens_in), count(tokens_out)) else {
                bail!(
                    "the prompt \"{}\" is not P:N with both from 1 to {MAX_TOKENS}, the limit on any context; write it as in 512:128",
                    text::excerpt(typed)
                );
            };
            return Ok(Self::with_token_counts(tokens, output_tokens));
        }
        let hint =
            text::nearest(typed, NAMED.map(|(name, ..)| name).into_iter().chain(["sweep", "chat"]))
                .map_or(String::new(), |name| format!(" did you mean {name}?"));
        bail!(
            "the prompt \"{}\" is no known name, and no such file exists;{hint} give short, medium, long, sweep, chat, P:N (such as 512:128) or a text file's path",
            text::excerpt(typed)
        )
    }

    fn fitted(name: String, prose: String, tokens: usize, output_tokens: usize) -> Self {
        Self {
            name,
            content: Content::Fitted { prose, tokens, tasks: &[("", "")] },
            output_tokens,
            is_visible: false,
            in_sweep: false,
        }
    }

    fn with_token_counts(tokens: usize, output_tokens: usize) -> Self {
        Self::fitted(
            format!("{tokens}:{output_tokens}"),
            [LONG, MEDIUM, SHORT].join("\n"),
            tokens,
            output_tokens,
        )
    }

    /// The number of tokens in, unless it depends on the tokenizer.
    pub fn fixed_tokens(&self) -> Option<usize> {
        match self.content {
            Content::Fitted { tokens, .. } => Some(tokens),
            Content::Whole { .. } => None,
        }
    }

    /// The room to leave for an engine that tokenizes by itself.
    pub fn estimated_tokens(&self) -> usize {
        const TEMPLATE_TOKENS: usize = 128;
        TEMPLATE_TOKENS
            + match &self.content {
                Content::Fitted { tokens, .. } => tokens + tokens / 8,
                Content::Whole { text, .. } => text.len() / 2,
            }
    }

    pub fn path(&self) -> Option<&Path> {
        match &self.content {
            Content::Whole { path, .. } => Some(path),
            Content::Fitted { .. } => None,
        }
    }

    /// Whether a file is surely more than `limit_tokens`. It stops as soon as that is known, since
    /// tokenizing all of a long file takes seconds and hundreds of megabytes.
    pub fn surely_exceeds(&self, limit_tokens: usize, tokenizer: &Tokenizer) -> Result<bool> {
        const PIECE_BYTES: usize = 1 << 16;
        /// An upper bound on the tokens that a cut in the middle of a word can add.
        const CUT_TOKENS: usize = 64;
        let Content::Whole { text, .. } = &self.content else { return Ok(false) };
        let (mut rest, mut tokens) = (text.as_str(), 0);
        while rest.len() > PIECE_BYTES && tokens <= limit_tokens {
            let piece;
            (piece, rest) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
            tokens += tokenizer.encode(piece)?.len().saturating_sub(CUT_TOKENS);
        }
        Ok(tokens > limit_tokens)
    }

    /// Each task's name and closing words.
    fn tasks(&self) -> impl Iterator<Item = (String, &'static str)> {
        let tasks =
            if let Content::Fitted { tasks, .. } = self.content { tasks } else { &[("", "")] };
        tasks.iter().map(|(name, closing)| {
            (format!("{} {name}", self.name).trim_end().to_owned(), *closing)
        })
    }

    fn request(&self) -> RunRequest {
        RunRequest { count: self.output_tokens, visible: self.is_visible, ..RunRequest::default() }
    }

    fn record(&self, templated: bool) -> Prompt {
        Prompt {
            name: self.name.clone(),
            in_sweep: self.in_sweep,
            output_tokens: self.output_tokens,
            templated: Some(templated),
            ..Prompt::default()
        }
    }

    /// Tokenizes each task to its length. The `Prompt` holds the first task's ids.
    pub fn fit(
        &self,
        tokenizer: &Tokenizer,
        template: Option<&ChatTemplate>,
    ) -> Result<(Prompt, Vec<Task>)> {
        let (mut tasks, mut templated) = (Vec::new(), template.is_some());
        for (name, closing) in self.tasks() {
            let ids;
            (ids, templated) = match (&self.content, template) {
                (Content::Fitted { prose, tokens, .. }, _) => {
                    fit_prose(prose, closing, *tokens, tokenizer, template)?
                }
                (Content::Whole { text, .. }, Some(template)) => {
                    (tokenizer.encode_start(&template.render(text)?)?, true)
                }
                (Content::Whole { text, .. }, None) => (tokenizer.encode_start(text)?, false),
            };
            ensure!(
                !ids.is_empty(),
                "the prompt {} has no tokens in this vocabulary; use another text",
                self.name
            );
            let request = RunRequest {
                text: Some(tokenizer.decode(&ids)),
                ids,
                mask: tokenizer.end_ids().to_vec(),
                ..self.request()
            };
            tasks.push(Task { name, request, ..Task::default() });
        }
        let RunRequest { ids, mask, .. } = tasks[0].request.clone();
        Ok((Prompt { tokens: ids.len(), ids, masked_ids: mask, ..self.record(templated) }, tasks))
    }

    /// The prompt as text, for an engine that tokenizes by itself.
    pub fn as_text(&self, is_raw: bool) -> (Prompt, Vec<Task>) {
        let (Content::Fitted { prose: text, .. } | Content::Whole { text, .. }) = &self.content;
        let task = |(name, closing): (String, &str)| Task {
            name,
            request: RunRequest {
                text: is_raw.then(|| text.clone()),
                message: (!is_raw).then(|| text.clone()),
                ..self.request()
            },
            fit: self.fixed_tokens().map(|tokens| TextFit { tokens, closing: closing.to_owned() }),
            ..Task::default()
        };
        let prompt = Prompt {
            tokens: self.fixed_tokens().unwrap_or(0),
            requested_tokens: self.fixed_tokens(),
            ..self.record(!is_raw)
        };
        (prompt, self.tasks().map(task).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gguf::Gguf;
    use crate::testing::{llama_cpp_data, seeded, stand_in_metadata};
    use proptest::prelude::*;
    use std::sync::LazyLock;

    static TOOLS: LazyLock<(Tokenizer, ChatTemplate)> = LazyLock::new(|| {
        let metadata = stand_in_metadata(3000);
        let tokenizer = Tokenizer::new(&metadata).unwrap();
        let template = ChatTemplate::of(&metadata, &tokenizer).unwrap().unwrap();
        (tokenizer, template)
    });

    fn fitted(typed: &str) -> (Prompt, String) {
        let prompt =
            PromptSpec::parse(typed, None).unwrap().fit(&TOOLS.0, Some(&TOOLS.1)).unwrap().0;
        let text = TOOLS.0.decode(&prompt.ids);
        (prompt, text)
    }

    #[test]
    fn named_prompts_have_their_lengths_with_the_template_included() {
        for (name, lengths) in [("short", (47, 128)), ("Medium", (279, 256)), ("long", (690, 512))]
        {
            let (prompt, text) = fitted(name);
            assert_eq!((prompt.ids.len(), prompt.output_tokens), lengths);
            assert!(
                text.starts_with("<|im_start|>user\n")
                    && text.ends_with("<|im_end|>\n<|im_start|>assistant\n")
            );
        }
    }

    #[test]
    fn a_length_too_short_for_the_template_goes_without() {
        let (prompt, text) = fitted("5:1");
        assert!(prompt.templated == Some(false) && LONG.starts_with(&text));
    }

    #[test]
    fn chat_is_three_tasks_at_each_of_two_exact_lengths() {
        let specs = PromptSpec::parse_all(&["Chat".to_owned()], None, false).unwrap();
        for (spec, tokens) in specs.iter().zip([256, 2048]) {
            let tasks = spec.fit(&TOOLS.0, Some(&TOOLS.1)).unwrap().1;
            assert_eq!(tasks.len(), 3);
            for (Task { request, .. }, (_, closing)) in tasks.iter().zip(CHAT_TASKS) {
                assert!(
                    request.visible
                        && request.ids.len() == tokens
                        && request.text.as_ref().unwrap().contains(closing)
                );
            }
        }
    }

    #[test]
    fn a_file_is_used_whole() {
        let folder = crate::testing::file_tree([("ask.txt", "\u{feff} two\r\nlines \r\n")]);
        let spec =
            PromptSpec::parse(folder.path().join("ask.txt").to_str().unwrap(), None).unwrap();
        let prompt = spec.fit(&TOOLS.0, None).unwrap().0;
        assert_eq!(
            (prompt.name.as_str(), TOOLS.0.decode(&prompt.ids).as_str()),
            ("ask.txt", " two\nlines \n")
        );
    }

    #[test]
    fn a_long_file_is_refused_early_only_if_it_cannot_fit() {
        let text = "naïve café ".repeat(20_000);
        let folder = crate::testing::file_tree([("long.txt", text.as_str())]);
        let spec =
            PromptSpec::parse(folder.path().join("long.txt").to_str().unwrap(), None).unwrap();
        let tokens = TOOLS.0.encode(&text).unwrap().len();
        assert!(spec.surely_exceeds(tokens / 2, &TOOLS.0).unwrap());
        assert!(!spec.surely_exceeds(tokens, &TOOLS.0).unwrap());
    }

    #[test]
    #[ignore = "needs llama.cpp's source; .ci/run provides it"]
    fn real_vocabularies_need_no_repeated_prose() {
        for name in ["qwen2", "llama-bpe", "llama-spm", "gpt-2"] {
            let tokenizer = Tokenizer::new(
                &Gguf::open(&llama_cpp_data(&format!("ggml-vocab-{name}.gguf"))).unwrap().metadata,
            )
            .unwrap();
            assert!(
                NAMED
                    .iter()
                    .all(|(_, prose, tokens, _)| tokenizer.encode(prose).unwrap().len() >= *tokens),
                "{name}"
            );
        }
    }

    proptest! {
        #![proptest_config(seeded(25))]
        #[test]
        fn any_length_is_met_exactly(tokens in prop_oneof![1..30usize, 1..9000usize]) {
            prop_assert_eq!(fitted(&format!("{tokens}:1")).0.ids.len(), tokens);
        }
    }
}
