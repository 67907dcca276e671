//! `--prompt`, and fitting prose to an exact number of tokens.

use super::options::MAX_TOKENS;
use crate::gguf::{ChatTemplate, Tokenizer};
use crate::results::Prompt;
use crate::support::{files, text};
use anyhow::{Result, bail, ensure};
use std::path::{Path, PathBuf};

const SHORT: &str = include_str!("../../prompts/short.txt");
const MEDIUM: &str = include_str!("../../prompts/medium.txt");
const LONG: &str = include_str!("../../prompts/long.txt");

/// Name, prose, tokens in, tokens out.
const NAMED: [(&str, &str, usize, usize); 3] =
    [("short", SHORT, 47, 128), ("medium", MEDIUM, 279, 256), ("long", LONG, 690, 512)];

const SWEEP_TOKENS: [usize; 5] = [24, 48, 144, 336, 656];
const SWEEP_OUTPUT_TOKENS: usize = 64;
const FILE_OUTPUT_TOKENS: usize = 128;
const MAX_FILE_BYTES: u64 = 2_000_000;

enum Content {
    /// Repeated or cut to give exactly `tokens`.
    Fitted {
        prose: String,
        tokens: usize,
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
}

impl PromptSpec {
    pub fn parse_all(typed: &[String], output_tokens: Option<usize>) -> Result<Vec<Self>> {
        let mut specs = Vec::new();
        for typed in typed {
            if typed.eq_ignore_ascii_case("sweep") {
                let swept = |tokens| Self {
                    name: format!("sweep {tokens}"),
                    ..Self::counted(tokens, output_tokens.unwrap_or(SWEEP_OUTPUT_TOKENS))
                };
                specs.extend(SWEEP_TOKENS.map(swept));
            } else {
                specs.push(Self::parse(typed, output_tokens)?);
            }
        }
        Ok(specs)
    }

    fn parse(typed: &str, output_tokens: Option<usize>) -> Result<Self> {
        if let Some((name, prose, tokens, own_output)) =
            NAMED.into_iter().find(|(name, ..)| name.eq_ignore_ascii_case(typed))
        {
            let content = Content::Fitted { prose: prose.to_owned(), tokens };
            return Ok(Self {
                name: name.to_owned(),
                content,
                output_tokens: output_tokens.unwrap_or(own_output),
            });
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
            return Ok(Self::counted(tokens, output_tokens));
        }
        let hint = text::nearest(typed, NAMED.map(|(name, ..)| name))
            .map_or(String::new(), |name| format!(" did you mean {name}?"));
        bail!(
            "the prompt \"{}\" is no known name, and no such file exists;{hint} give short, medium, long, P:N (such as 512:128) or a text file's path",
            text::excerpt(typed)
        )
    }

    fn counted(tokens: usize, output_tokens: usize) -> Self {
        let content = Content::Fitted { prose: [LONG, MEDIUM, SHORT].join("\n"), tokens };
        Self { name: format!("{tokens}:{output_tokens}"), content, output_tokens }
    }

    /// The number of tokens in, unless it depends on the tokenizer.
    pub fn fixed_tokens(&self) -> Option<usize> {
        match self.content {
            Content::Fitted { tokens, .. } => Some(tokens),
            Content::Whole { .. } => None,
        }
    }

    pub fn path(&self) -> Option<&Path> {
        match &self.content {
            Content::Whole { path, .. } => Some(path),
            Content::Fitted { .. } => None,
        }
    }

    pub fn fit(&self, tokenizer: &Tokenizer, template: Option<&ChatTemplate>) -> Result<Prompt> {
        let (ids, templated) = match (&self.content, template) {
            (Content::Fitted { prose, tokens }, _) => {
                fit_prose(prose, *tokens, tokenizer, template)?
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
        Ok(Prompt {
            name: self.name.clone(),
            tokens: ids.len(),
            output_tokens: self.output_tokens,
            templated: Some(templated),
            ids,
            masked_ids: tokenizer.end_ids().to_vec(),
        })
    }
}

/// Cuts ids and not text, since no text is sure to give a wanted count. Also says if the template fitted.
fn fit_prose(
    prose: &str,
    tokens: usize,
    tokenizer: &Tokenizer,
    template: Option<&ChatTemplate>,
) -> Result<(Vec<u32>, bool)> {
    const MARK: &str = "MESSAGEGOESHERE";
    // Line ends are made LF in case a checkout changed them.
    let prose = prose.replace('\r', "");
    let filled = |head: &str, tokens: usize| {
        let copies = tokens / tokenizer.encode(&prose)?.len().max(1) + 2;
        let mut ids = tokenizer.encode_start(&format!("{head}{}", prose.repeat(copies)))?;
        ensure!(
            ids.len() >= tokens,
            "the vocabulary cannot spell the built-in prompts; give --prompt a text file"
        );
        ids.truncate(tokens);
        Ok(ids)
    };
    if let Some(template) = template {
        let frame = template.render(MARK)?;
        let Some((head, tail)) = frame.split_once(MARK) else {
            bail!("the model's chat template drops the message; pass --raw to measure without it")
        };
        let tail_ids = tokenizer.encode(tail)?;
        if tokenizer.encode_start(head)?.len() + tail_ids.len() < tokens {
            return Ok(([filled(head, tokens - tail_ids.len())?, tail_ids].concat(), true));
        }
    }
    Ok((filled("", tokens)?, false))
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
        let prompt = PromptSpec::parse(typed, None).unwrap().fit(&TOOLS.0, Some(&TOOLS.1)).unwrap();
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
    fn a_file_is_used_whole() {
        let folder = crate::testing::file_tree([("ask.txt", "\u{feff} two\r\nlines \r\n")]);
        let spec =
            PromptSpec::parse(folder.path().join("ask.txt").to_str().unwrap(), None).unwrap();
        let prompt = spec.fit(&TOOLS.0, None).unwrap();
        assert_eq!(
            (prompt.name.as_str(), TOOLS.0.decode(&prompt.ids).as_str()),
            ("ask.txt", " two\nlines \n")
        );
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
