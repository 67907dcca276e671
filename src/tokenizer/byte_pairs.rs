//! Byte-level BPE, through the `tokenizers` crate.

use super::Vocabulary;
use crate::gguf::{Metadata, Value};
use crate::support::text::excerpt;
use anyhow::{Context, Result, anyhow};
use std::collections::HashMap;
use tokenizers::models::bpe::{BPE, BpeBuilder, Vocab};
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{
    Model, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer, SplitDelimiterBehavior,
};

/// How a family cuts text into words before merging. The patterns are its published ones.
struct Splitting {
    names: &'static [&'static str],
    patterns: &'static [&'static str],
    /// Llama 3's habits: a BOS by default, and a word that is a token is never merged anew.
    like_llama3: bool,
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

/// The character that stands for each byte: itself if visible in Latin-1, else one from U+0100 on.
pub fn byte_alphabet() -> [char; 256] {
    let mut spare = '\u{100}'..;
    std::array::from_fn(|byte| match byte as u8 {
        visible @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) => char::from(visible),
        _ => spare.next().unwrap_or_default(),
    })
}

/// A file's tokens and merges.
pub fn merging(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<BpeBuilder> {
    let ids: Vocab = vocabulary.texts.iter().cloned().zip(0..).collect();
    let pairs = metadata
        .list("tokenizer.ggml.merges", |merge| merge.as_text()?.split_once(' '))?
        .unwrap_or_default();
    // llama.cpp loads files with merges that name no token; the crate refuses them.
    let merges = pairs
        .into_iter()
        .filter(|(left, right)| {
            [*left, *right, &format!("{left}{right}")].iter().all(|text| ids.contains_key(*text))
        })
        .map(|(left, right)| (left.to_owned(), right.to_owned()))
        .collect();
    Ok(BPE::builder().vocab_and_merges(ids, merges))
}

pub fn build(builder: BpeBuilder) -> Result<BPE> {
    builder
        .build()
        .map_err(|error| anyhow!("the vocabulary is damaged ({error}); convert the model again"))
}

pub struct BytePairs {
    splitters: Vec<Split>,
    model: BPE,
    alphabet: [char; 256],
    byte_of: HashMap<char, u8>,
    pub adds_bos: bool,
}

impl BytePairs {
    pub fn new(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self> {
        let name =
            metadata.optional("tokenizer.ggml.pre", Value::as_text)?.unwrap_or("(none given)");
        let splitting = SPLITTINGS.iter().find(|splitting| splitting.names.contains(&name)).with_context(|| {
            let known: Vec<_> = SPLITTINGS.iter().flat_map(|splitting| splitting.names).copied().collect();
            format!(
                "the pre-tokenizer \"{}\" is unknown, and a guess would give wrong token counts; try --backend llama.cpp, or use a file whose tokenizer.ggml.pre is one of {}",
                excerpt(name),
                known.join(", ")
            )
        })?;
        let splitters = splitting.patterns.iter().map(|pattern| {
            Split::new(
                SplitPattern::Regex((*pattern).to_owned()),
                SplitDelimiterBehavior::Isolated,
                false,
            )
        });

        let alphabet = byte_alphabet();
        Ok(Self {
            splitters: splitters.collect::<Result<_, _>>().map_err(|error| anyhow!(error))?,
            model: build(merging(metadata, vocabulary)?.ignore_merges(splitting.like_llama3))?,
            alphabet,
            byte_of: alphabet.into_iter().zip(0..=255).collect(),
            adds_bos: splitting.like_llama3,
        })
    }

    pub fn encode(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        let mut words = PreTokenizedString::from(text);
        for splitter in &self.splitters {
            splitter.pre_tokenize(&mut words).map_err(|error| anyhow!(error))?;
        }
        for (word, ..) in words.get_splits(OffsetReferential::Original, OffsetType::None) {
            let spelled: String =
                word.bytes().map(|byte| self.alphabet[usize::from(byte)]).collect();
            let tokens = self.model.tokenize(&spelled).map_err(|error| anyhow!(error))?;
            ids.extend(tokens.iter().map(|token| token.id));
        }
        Ok(())
    }

    pub fn decode(&self, token: &str, bytes: &mut Vec<u8>) {
        bytes.extend(token.chars().filter_map(|character| self.byte_of.get(&character)));
    }
}
