//! Builds the `tokenizers` crate's tokenizer from a GGUF header, to give the ids that llama.cpp gives.

use super::codec::{SpecialIds, Tokenizer};
use super::markers::FILL_MARKERS;
use super::splitting::{Splitting, byte_level, split};
use super::vocabulary::{TokenKind, Vocabulary};
use super::{markers, ollama};
use crate::gguf::{Gguf, Metadata, Value};
use crate::support::text;
use anyhow::{Result, anyhow, bail};
use std::collections::HashSet;
use tokenizers::decoders::byte_fallback::ByteFallback;
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::normalizers::{NFC, Prepend, Replace};
use tokenizers::{AddedToken, decoders, normalizers};

/// How SentencePiece writes a space.
pub(super) const SPACE: &str = "\u{2581}";
/// The key that says whether letters and their accents are composed (NFC) before tokenizing.
pub(super) const NFC_KEY: &str = "tokenizer.ggml.normalizer.nfc";
/// The key of Ollama's list of the ids that end a reply, which may be of any length.
pub(super) const END_IDS_KEY: &str = "tokenizer.ggml.eos_token_ids";
/// The keys of our own two lists: the ids whose tokens swallow the white space before them, and
/// those that swallow the white space after them.
pub(super) const SWALLOWING_KEYS: [&str; 2] = ["bench.lstrip_token_ids", "bench.rstrip_token_ids"];
/// The longest token for which merges are derived, since that takes time quadratic in its length.
/// Real tokens are far shorter.
const LONGEST_PIECE_BYTES: usize = 256;

/// The kinds of vocabulary that `tokenizer.ggml.model` names.
enum Scheme {
    ByteLevel {
        splitting: &'static Splitting,
        composes_accents: bool,
    },
    SentencePiece {
        adds_space: bool,
    },
    /// BPE over the characters of whole lines, which are spelt as SentencePiece spells them.
    Gemma4,
}

impl Scheme {
    fn of(metadata: &Metadata) -> Result<Self> {
        Ok(match metadata.required("tokenizer.ggml.model", Value::as_text)? {
            "gpt2" => {
                let stated = metadata.optional("tokenizer.ggml.pre", Value::as_text)?;
                let name = ollama::missing_pre_tokenizer(metadata).or(stated);
                Self::ByteLevel {
                    splitting: Splitting::named(name.unwrap_or("(none given)"))?,
                    composes_accents: metadata.optional(NFC_KEY, Value::as_bool)?.unwrap_or(false),
                }
            }
            "llama" if ollama::is_mislabelled_gemma4(metadata) => Self::Gemma4,
            "llama" => Self::SentencePiece {
                adds_space: metadata
                    .optional("tokenizer.ggml.add_space_prefix", Value::as_bool)?
                    .unwrap_or(true),
            },
            "gemma4" => Self::Gemma4,
            other => bail!(
                "the tokenizer \"{}\" is not supported; try --backend llama.cpp, or use a model with byte-level BPE (gpt2), SentencePiece (llama) or Gemma 4's",
                text::excerpt(other)
            ),
        })
    }
}

impl Tokenizer {
    /// The tokenizer of a GGUF file. Tokens that have no row in the embedding are left out, so no
    /// text can give their ids.
    pub fn of_file(file: &Gguf) -> Result<Self> {
        let rows = file.tensors.get("token_embd.weight").and_then(|table| table.dims.get(1));
        Self::with_at_most(rows.copied().unwrap_or(usize::MAX), &file.metadata)
    }

    pub fn new(metadata: &Metadata) -> Result<Self> {
        Self::with_at_most(usize::MAX, metadata)
    }

    fn with_at_most(tokens: usize, metadata: &Metadata) -> Result<Self> {
        let mut vocabulary = Vocabulary::read(metadata)?;
        let scheme = Scheme::of(metadata)?;
        vocabulary.texts.truncate(tokens);
        let ids: Vocab = vocabulary.texts.iter().cloned().zip(0..).collect();
        let mut special = special_ids(metadata, &scheme, vocabulary.texts.len())?;
        special.other_ends.extend(mark_known_texts(metadata, &mut vocabulary, &ids)?);
        let merges = match scheme {
            Scheme::SentencePiece { .. } => merges_from_scores(metadata, &vocabulary, &ids)?,
            Scheme::ByteLevel { .. } | Scheme::Gemma4 => stored_merges(metadata, &ids)?,
        };
        let swallowing = |key| {
            anyhow::Ok(
                metadata.list(key, Value::as_count)?.unwrap_or_default().into_iter().collect(),
            )
        };
        let swallowing = [swallowing(SWALLOWING_KEYS[0])?, swallowing(SWALLOWING_KEYS[1])?];
        let inner = assemble(&scheme, &vocabulary, ids, merges, &swallowing).map_err(|error| {
            anyhow!("the vocabulary is damaged ({error}); convert the model again")
        })?;
        Ok(Self::wrap(inner, special))
    }
}

/// Makes control tokens of the markers that some files type as normal, as llama.cpp does. Returns
/// the ids of the fill-in-the-middle markers that end a reply.
fn mark_known_texts(
    metadata: &Metadata,
    vocabulary: &mut Vocabulary,
    ids: &Vocab,
) -> Result<Vec<u32>> {
    let mut controls = markers::end_ids(|text| ids.get(text).copied());
    let mut ends = Vec::new();
    for marker in FILL_MARKERS {
        let stated = stated_id(metadata, marker.role, vocabulary.texts.len())?;
        let by_text = marker.texts.iter().find_map(|text| ids.get(*text).copied());
        controls.extend(by_text.filter(|_| stated.is_none()));
        ends.extend(stated.or(by_text).filter(|_| marker.ends_reply));
    }
    controls.into_iter().for_each(|id| vocabulary.kinds[id as usize] = TokenKind::Control);
    Ok(ends)
}

fn stated_id(metadata: &Metadata, role: &str, vocabulary_size: usize) -> Result<Option<u32>> {
    let id = metadata.optional(&format!("tokenizer.ggml.{role}_token_id"), Some)?;
    Ok(id.and_then(|id| token_id(id, vocabulary_size)))
}

fn token_id(value: &Value, vocabulary_size: usize) -> Option<u32> {
    value.as_count().filter(|id| *id < vocabulary_size).map(|id| id as u32)
}

fn stored_merges(metadata: &Metadata, ids: &Vocab) -> Result<Merges> {
    let pairs = metadata
        .list("tokenizer.ggml.merges", |merge| merge.as_text()?.split_once(' '))?
        .unwrap_or_default();
    // Merges that name an unknown token are dropped: llama.cpp loads such files, but the crate
    // refuses them.
    let is_known = |(left, right): &(&str, &str)| {
        [*left, *right, &format!("{left}{right}")].iter().all(|text| ids.contains_key(*text))
    };
    Ok(pairs
        .into_iter()
        .filter(is_known)
        .map(|(left, right)| (left.to_owned(), right.to_owned()))
        .collect())
}

/// Derives merges from scores. SentencePiece stores no merges; it joins the two neighbours that
/// make the token with the highest score.
fn merges_from_scores(metadata: &Metadata, vocabulary: &Vocabulary, ids: &Vocab) -> Result<Merges> {
    let scores = metadata.list("tokenizer.ggml.scores", Value::as_float)?.unwrap_or_default();
    let mut merges = Vec::new();
    for (id, piece) in
        vocabulary.texts.iter().enumerate().filter(|(_, piece)| piece.len() <= LONGEST_PIECE_BYTES)
    {
        let halves = piece.char_indices().skip(1).map(|(middle, _)| piece.split_at(middle));
        let known =
            halves.filter(|(left, right)| ids.contains_key(*left) && ids.contains_key(*right));
        merges.extend(
            known.map(|(left, right)| (scores.get(id).copied().unwrap_or(0.0), left, right)),
        );
    }
    // Between equal scores llama.cpp takes the leftmost pair. Scores tie only for runs of spaces,
    // where that is the pair whose left part has grown the longest.
    merges.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.len().cmp(&a.1.len())));
    Ok(merges.into_iter().map(|(_, left, right)| (left.to_owned(), right.to_owned())).collect())
}

fn assemble(
    scheme: &Scheme,
    vocabulary: &Vocabulary,
    ids: Vocab,
    merges: Merges,
    swallowing: &[HashSet<usize>; 2],
) -> tokenizers::Result<tokenizers::Tokenizer> {
    let model = BPE::builder().vocab_and_merges(ids, merges);
    let mut inner;
    if let Scheme::ByteLevel { splitting, composes_accents } = scheme {
        inner =
            tokenizers::Tokenizer::new(model.ignore_merges(splitting.takes_whole_words).build()?);
        inner.with_normalizer(composes_accents.then_some(NFC))?;
        inner.with_pre_tokenizer(Some(splitting.pre_tokenizer()?)).with_decoder(Some(byte_level()));
    } else {
        // The unknown token is set to a text that is in no vocabulary, so that text that cannot be
        // spelt is an error instead of being dropped.
        inner =
            tokenizers::Tokenizer::new(model.byte_fallback(true).unk_token(String::new()).build()?);
        let prefix = matches!(scheme, Scheme::SentencePiece { adds_space: true })
            .then(|| Prepend::new(SPACE.to_owned()).into());
        let steps = prefix.into_iter().chain([Replace::new(" ", SPACE)?.into()]).collect();
        inner.with_normalizer(Some(normalizers::Sequence::new(steps)))?;
        inner.with_pre_tokenizer(
            matches!(scheme, Scheme::Gemma4).then(|| split(r"\n+")).transpose()?,
        );
        inner.with_decoder(Some(decoders::sequence::Sequence::new(vec![
            Replace::new(SPACE, " ")?.into(),
            ByteFallback::new().into(),
        ])));
    }
    // In the crate's terms, a token is "special" if a reply does not show it.
    let tokens = vocabulary.texts.iter().zip(&vocabulary.kinds).enumerate();
    inner.add_tokens(tokens.filter(|(_, (_, kind))| kind.is_matched_whole()).map(
        |(id, (text, kind))| {
            let token =
                AddedToken::from(text.clone(), *kind == TokenKind::Control).normalized(false);
            token.lstrip(swallowing[0].contains(&id)).rstrip(swallowing[1].contains(&id))
        },
    ))?;
    Ok(inner)
}

fn special_ids(metadata: &Metadata, scheme: &Scheme, vocabulary_size: usize) -> Result<SpecialIds> {
    let id_of = |role: &str, sentence_piece_default: Option<u32>| -> Result<Option<u32>> {
        let default = sentence_piece_default.filter(|id| {
            matches!(scheme, Scheme::SentencePiece { .. }) && (*id as usize) < vocabulary_size
        });
        Ok(stated_id(metadata, role, vocabulary_size)?.or(default))
    };
    let stated = metadata.optional("tokenizer.ggml.add_bos_token", Value::as_bool)?;
    let adds_bos = match scheme {
        Scheme::ByteLevel { splitting, .. } => stated.unwrap_or(splitting.adds_bos),
        Scheme::SentencePiece { .. } => stated.unwrap_or(true),
        // Some Gemma 4 files wrongly say that they want no BOS.
        Scheme::Gemma4 => true,
    };
    let listed = metadata.0.get(END_IDS_KEY).and_then(Value::as_list).unwrap_or_default();
    let listed = listed.iter().map(|id| token_id(id, vocabulary_size));
    let other_ends = listed.chain([id_of("eot", None)?, id_of("eom", None)?]).flatten().collect();
    Ok(SpecialIds {
        bos: id_of("bos", Some(1))?,
        eos: id_of("eos", Some(2))?,
        adds_bos,
        other_ends,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_decide_the_joins_and_bytes_spell_the_rest() {
        let mut vocabulary = Vocabulary::default();
        ["<unk>", "<s>", "</s>"]
            .into_iter()
            .for_each(|text| vocabulary.push(text, TokenKind::Control));
        [SPACE, "a", "b", "c", "ab", "bc"]
            .into_iter()
            .for_each(|text| vocabulary.push(text, TokenKind::Normal));
        ["<0xC3>", "<0xA9>"].into_iter().for_each(|text| vocabulary.push(text, TokenKind::Byte));
        let mut metadata = Metadata::default();
        vocabulary.store(&mut metadata);
        metadata.set("tokenizer.ggml.model", "llama");
        let scores = [0., 0., 0., 0., 0., 0., 0., -2., -1., 0., 0.];
        metadata.set("tokenizer.ggml.scores", Value::List(scores.map(Value::Float).into()));

        let tokenizer = Tokenizer::new(&metadata).unwrap();
        let ids = tokenizer.encode_start("abc abé").unwrap();
        assert_eq!(ids, [1, 3, 4, 8, 3, 7, 9, 10]);
        assert_eq!(tokenizer.decode(&ids), "<s> abc abé");
        assert_eq!(tokenizer.end_ids(), [2]);
        assert!(tokenizer.encode("z").unwrap_err().to_string().contains("cannot spell"));
    }
}
