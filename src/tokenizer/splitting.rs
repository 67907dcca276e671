//! How each family of byte-level BPE cuts text into words before merging.

use crate::gguf::{Metadata, Value};
use crate::support::text::excerpt;
use anyhow::{Context, Result};

/// How a family cuts text into words before merging. The patterns are its published ones.
pub struct Splitting {
    names: &'static [&'static str],
    pub patterns: &'static [&'static str],
    /// Whether it adds a BOS by default and takes a word that is a token whole, as Llama 3 does.
    pub like_llama3: bool,
}

const GPT2_WORDS: &str =
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

const SPLITTINGS: [Splitting; 5] = [
    Splitting {
        names: &["gpt-2", "phi-2", "olmo", "mpt"],
        patterns: &[GPT2_WORDS],
        like_llama3: false,
    },
    Splitting {
        names: &["smollm", "starcoder", "refact"],
        patterns: &[r"\p{N}", GPT2_WORDS],
        like_llama3: false,
    },
    Splitting {
        names: &["qwen2", "deepseek-r1-qwen"],
        patterns: &[
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        ],
        like_llama3: false,
    },
    Splitting {
        names: &["qwen35"],
        patterns: &[
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        ],
        like_llama3: false,
    },
    Splitting {
        names: &["llama-bpe", "llama3", "llama-v3", "lfm2", "falcon3"],
        patterns: &[
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        ],
        like_llama3: true,
    },
];

impl Splitting {
    pub fn of(metadata: &Metadata) -> Result<&'static Self> {
        let name =
            metadata.optional("tokenizer.ggml.pre", Value::as_text)?.unwrap_or("(none given)");
        SPLITTINGS.iter().find(|splitting| splitting.names.contains(&name)).with_context(|| {
            let known: Vec<_> = SPLITTINGS.iter().flat_map(|splitting| splitting.names).copied().collect();
            format!(
                "the pre-tokenizer \"{}\" is unknown, and a guess would give wrong token counts; try --backend llama.cpp, or use a file whose tokenizer.ggml.pre is one of {}",
                excerpt(name),
                known.join(", ")
            )
        })
    }
}
