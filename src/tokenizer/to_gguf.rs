//! Stores a checkpoint's tokenizer in a GGUF header, and checks that it still gives the same ids.

use super::Tokenizer;
use super::codec::SpecialIds;
use super::folder::{TokenizerFiles, damaged};
use super::from_gguf::{END_IDS_KEY, NFC_KEY, SPACE, SWALLOWING_KEYS};
use super::splitting::SPLITTINGS;
use super::vocabulary::{TokenKind, Vocabulary};
use crate::gguf::{Metadata, Value};
use crate::support::lists::unique;
use crate::support::text::excerpt;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::collections::{BTreeMap, HashMap};
use tokenizers::{AddedToken, NormalizedString, Normalizer, OffsetReferential, OffsetType};
use tokenizers::{PreTokenizedString, PreTokenizer};

/// A test text. Each known way of splitting cuts it differently, and each usual normalizer changes
/// it.
pub(super) const PROBE: &str = "The camelCase HTMLParser's owner said WE'LL pay $1234567.89 (or x2,   3), didn't he?\n\n  if (a/b) {\r\n\treturn;\n/ }   Cafe\u{301} naïve ﬁn Привет हिन्दी 你好，世界 🙂 end ";
const REMEDY: &str =
    "convert the model with llama.cpp's convert_hf_to_gguf.py, and give --model that file";

/// The parts of `tokenizer.json` that the crate does not give back.
#[derive(Deserialize)]
struct Definition {
    model: BytePairModel,
}

#[derive(Deserialize)]
struct BytePairModel {
    vocab: HashMap<String, usize>,
    merges: Vec<Merge>,
    /// Set in a vocabulary that came from SentencePiece.
    #[serde(default)]
    byte_fallback: bool,
    #[serde(default)]
    ignore_merges: bool,
    unk_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Joined(String),
    Pair(String, String),
}

impl Merge {
    fn joined_by(&self, between: &str) -> String {
        match self {
            Self::Joined(text) => text.replacen(' ', between, 1),
            Self::Pair(left, right) => format!("{left}{between}{right}"),
        }
    }
}

impl TokenizerFiles {
    /// Stores the tokenizer in `metadata`. `size` is the number of rows in the model's embedding.
    /// Without a `pre_tokenizer`, it chooses the pre-tokenizer that splits text as these files do.
    pub fn store(
        &self,
        metadata: &mut Metadata,
        size: usize,
        pre_tokenizer: Option<&str>,
    ) -> Result<()> {
        let expected_ids = self.store_unchecked(metadata, size, pre_tokenizer)?;
        ensure!(
            Tokenizer::new(metadata)?.encode(PROBE).is_ok_and(|ids| ids == expected_ids),
            "its tokenizer has a step that GGUF cannot hold, and would give other tokens; measure the folder as it is with --backend mlx, or {REMEDY}"
        );
        Ok(())
    }

    /// Stores the tokenizer, and returns the ids that the original tokenizer gives for [`PROBE`].
    fn store_unchecked(
        &self,
        metadata: &mut Metadata,
        size: usize,
        pre_tokenizer: Option<&str>,
    ) -> Result<Vec<u32>> {
        let whole = self.parse()?;
        ensure!(
            matches!(whole.get_model(), tokenizers::ModelWrapper::BPE(_)),
            "its tokenizer is not a kind of BPE; {REMEDY}"
        );
        let definition: Definition = serde_json::from_str(&self.definition).map_err(damaged)?;
        let model = &definition.model;
        let template = self.template.as_deref();
        definition.vocabulary(&whole, size, template.unwrap_or_default())?.store(metadata);
        let encoding = whole.encode(PROBE, false).map_err(damaged)?;
        if model.byte_fallback {
            let adds_space =
                encoding.get_tokens().first().is_some_and(|text| text.starts_with(SPACE));
            metadata.set("tokenizer.ggml.model", "llama");
            metadata.set("tokenizer.ggml.pre", "default");
            metadata.set("tokenizer.ggml.add_space_prefix", Value::Bool(adds_space));
            metadata.set("tokenizer.ggml.scores", model.scores(size));
        } else {
            let name =
                pre_tokenizer.map_or_else(|| name_of_splitting(&whole, model.ignore_merges), Ok)?;
            let merges = model.merges.iter().map(|merge| Value::Text(merge.joined_by(" ")));
            metadata.set("tokenizer.ggml.model", "gpt2");
            metadata.set("tokenizer.ggml.pre", name);
            metadata.set("tokenizer.ggml.merges", Value::List(merges.collect()));
            if composes_accents(&whole) {
                metadata.set(NFC_KEY, Value::Bool(true));
            }
        }
        store_swallowing_ids(metadata, &whole);
        store_special_ids(metadata, &self.special_ids(&whole)?, size);
        if let Some(template) = template {
            metadata.set("tokenizer.chat_template", template);
        }
        Ok(encoding.get_ids().to_vec())
    }
}

impl Definition {
    fn vocabulary(
        &self,
        whole: &tokenizers::Tokenizer,
        size: usize,
        template: &str,
    ) -> Result<Vocabulary> {
        let too_many = |text: &str| {
            format!(
                "its token {} lies past the model's {size} embeddings; call resize_token_embeddings before saving, or use the model's own tokenizer",
                excerpt(text)
            )
        };
        let mut vocabulary = Vocabulary::default();
        (0..size).for_each(|id| vocabulary.push(format!("[PAD{id}]"), TokenKind::Unused));
        for (text, id) in &self.model.vocab {
            ensure!(*id < size, too_many(text));
            let is_byte = self.model.byte_fallback && text.len() == 6 && text.starts_with("<0x");
            let kind = if is_byte { TokenKind::Byte } else { TokenKind::Normal };
            vocabulary.texts[*id] = text.clone();
            vocabulary.kinds[*id] = kind;
        }
        for (id, token) in &whole.get_added_tokens_decoder() {
            let id = *id as usize;
            let AddedToken { content, special, .. } = token;
            // Gemma 3's text models have a token for pictures, and no embedding for it.
            if id >= size {
                ensure!(!template.contains(content), too_many(content));
                continue;
            }
            let from_sentence_piece = self.model.byte_fallback;
            let kind = match special {
                _ if from_sentence_piece && self.model.unk_token.as_ref() == Some(content) => {
                    TokenKind::Unknown
                }
                true => TokenKind::Control,
                // A run of spaces is reached by merging, and only a normal token is shown as spaces.
                false if from_sentence_piece && content.starts_with(SPACE) => TokenKind::Normal,
                false => TokenKind::UserDefined,
            };
            vocabulary.texts[id] = content.clone();
            vocabulary.kinds[id] = kind;
        }
        Ok(vocabulary)
    }
}

impl BytePairModel {
    /// Turns merge ranks into scores. SentencePiece first joins the pair whose token scores
    /// highest, so an earlier merge gets a higher score.
    fn scores(&self, size: usize) -> Value {
        let mut scores = vec![-1e9; size];
        for (rank, merge) in self.merges.iter().enumerate().rev() {
            if let Some(score) =
                self.vocab.get(&merge.joined_by("")).and_then(|id| scores.get_mut(*id))
            {
                *score = -(rank as f32);
            }
        }
        Value::List(scores.into_iter().map(Value::Float).collect())
    }
}

pub(super) fn words_of_probe(steps: &impl PreTokenizer) -> Option<Vec<String>> {
    let mut text = PreTokenizedString::from(PROBE);
    steps.pre_tokenize(&mut text).ok()?;
    let words = text.get_splits(OffsetReferential::Original, OffsetType::Byte);
    Some(words.into_iter().map(|(word, ..)| word.to_owned()).collect())
}

/// The name of the known splitting that matches the tokenizer's. Patterns are compared by their
/// effect, since one pattern has many spellings.
fn name_of_splitting(
    whole: &tokenizers::Tokenizer,
    takes_whole_words: bool,
) -> Result<&'static str> {
    let words = whole.get_pre_tokenizer().and_then(words_of_probe);
    let alike = SPLITTINGS.iter().filter(|splitting| {
        words.is_some()
            && splitting.pre_tokenizer().is_ok_and(|steps| words_of_probe(&steps) == words)
    });
    let best = alike.min_by_key(|splitting| splitting.takes_whole_words != takes_whole_words);
    best.map(|splitting| splitting.names[0]).with_context(|| {
        format!("its tokenizer splits text in an unknown way; {REMEDY}, with --backend llama.cpp")
    })
}

fn composes_accents(whole: &tokenizers::Tokenizer) -> bool {
    let mut text = NormalizedString::from("e\u{301}");
    whole.get_normalizer().is_some_and(|steps| steps.normalize(&mut text).is_ok())
        && text.get() == "\u{e9}"
}

fn store_swallowing_ids(metadata: &mut Metadata, whole: &tokenizers::Tokenizer) {
    let added: BTreeMap<_, _> = whole.get_added_tokens_decoder().into_iter().collect();
    for (side, key) in SWALLOWING_KEYS.into_iter().enumerate() {
        let swallowing = added.iter().filter(|(_, token)| [token.lstrip, token.rstrip][side]);
        let ids: Vec<_> = swallowing.map(|(id, _)| Value::from(*id as usize)).collect();
        if !ids.is_empty() {
            metadata.set(key, Value::List(ids));
        }
    }
}

fn store_special_ids(metadata: &mut Metadata, special: &SpecialIds, size: usize) {
    let in_range = |id: &u32| Some(*id as usize).filter(|id| *id < size);
    let ends = unique(special.eos.iter().chain(&special.other_ends).filter_map(in_range));
    // llama.cpp reads up to three end ids, each under a key of its own.
    let roles = ["eos", "eot", "eom"].into_iter().zip(ends.iter().copied());
    for (role, id) in roles.chain(special.bos.as_ref().and_then(in_range).map(|id| ("bos", id))) {
        metadata.set(format!("tokenizer.ggml.{role}_token_id"), id);
    }
    if ends.len() > 1 {
        metadata.set(END_IDS_KEY, Value::List(ends.into_iter().map(Value::from).collect()));
    }
    metadata.set("tokenizer.ggml.add_bos_token", Value::Bool(special.adds_bos));
}
