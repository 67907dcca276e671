//! How each family of byte-level BPE cuts text into words before merging.

use crate::support::text::excerpt;
use anyhow::{Context, Result};
use tokenizers::SplitDelimiterBehavior;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};

/// How a family cuts text into words before merging. The patterns are its published ones.
pub struct Splitting {
    /// This splitting's names in `tokenizer.ggml.pre`. Our converter writes the first name.
    pub names: &'static [&'static str],
    patterns: &'static [&'static str],
    /// Whether a word that is itself a token is taken whole, whatever the merges would make of it.
    pub takes_whole_words: bool,
    /// Whether a prompt starts with a BOS, where the file does not say.
    pub adds_bos: bool,
}

const GPT2_WORDS: &str =
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN2_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN35_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const MINICPM5_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}+| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
/// This pattern and `GPT4O_WORDS` start a new word at a capital letter.
const TEKKEN_WORDS: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const GPT4O_WORDS: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";

const fn plain(names: &'static [&'static str], patterns: &'static [&'static str]) -> Splitting {
    Splitting { names, patterns, takes_whole_words: false, adds_bos: false }
}

pub const SPLITTINGS: &[Splitting] = &[
    plain(&["gpt-2", "phi-2", "olmo", "mpt", "granite-docling"], &[GPT2_WORDS]),
    plain(&["smollm", "starcoder", "refact"], &[r"\p{N}", GPT2_WORDS]),
    plain(&["qwen2", "deepseek-r1-qwen"], &[QWEN2_WORDS]),
    plain(&["qwen35"], &[QWEN35_WORDS]),
    plain(&["dbrx", "smaug-bpe"], &[LLAMA3_WORDS]),
    plain(&["gpt-4o"], &[GPT4O_WORDS]),
    Splitting {
        takes_whole_words: true,
        adds_bos: true,
        ..plain(&["llama-bpe", "llama3", "llama-v3", "lfm2", "falcon3"], &[LLAMA3_WORDS])
    },
    Splitting {
        takes_whole_words: true,
        adds_bos: true,
        ..plain(&["tekken", "pixtral"], &[TEKKEN_WORDS])
    },
    Splitting { takes_whole_words: true, ..plain(&["minicpm5"], &[r"\p{N}{1,3}", MINICPM5_WORDS]) },
];

impl Splitting {
    pub fn named(name: &str) -> Result<&'static Self> {
        SPLITTINGS.iter().find(|splitting| splitting.names.contains(&name)).with_context(|| {
            let known: Vec<_> = SPLITTINGS.iter().flat_map(|splitting| splitting.names).copied().collect();
            format!(
                "the pre-tokenizer \"{}\" is unknown, and a guess would give wrong token counts; try --backend llama.cpp, or use a file whose tokenizer.ggml.pre is one of {}",
                excerpt(name),
                known.join(", ")
            )
        })
    }

    /// Cuts by each pattern in turn, then spells each byte as a character.
    pub fn pre_tokenizer(&self) -> tokenizers::Result<Sequence> {
        let steps = self.patterns.iter().map(|pattern| Ok(split(pattern)?.into()));
        Ok(Sequence::new(
            steps.chain([Ok(byte_level().into())]).collect::<tokenizers::Result<_>>()?,
        ))
    }
}

pub fn split(pattern: &str) -> tokenizers::Result<Split> {
    Split::new(SplitPattern::Regex(pattern.to_owned()), SplitDelimiterBehavior::Isolated, false)
}

pub fn byte_level() -> ByteLevel {
    ByteLevel::default().add_prefix_space(false).use_regex(false)
}
