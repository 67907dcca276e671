//! SentencePiece's BPE. GGUF stores scores and no merges, which the `tokenizers` crate cannot use.

use super::{TokenKind, Vocabulary};
use crate::gguf::{Metadata, Value};
use anyhow::{Context, Result};
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

pub const SPACE: &str = "\u{2581}";

pub struct SentencePiece {
    /// Each text's id, and a priority that orders as its score does.
    pieces: HashMap<String, (u32, i32)>,
    adds_space: bool,
}

impl SentencePiece {
    pub fn new(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self> {
        let scores = metadata.list("tokenizer.ggml.scores", Value::as_float)?.unwrap_or_default();
        let pieces = vocabulary.texts.iter().enumerate().map(|(id, text)| {
            let bits = scores.get(id).map_or(0, |score| score.to_bits() as i32);
            let priority = if bits < 0 { -(bits & i32::MAX) } else { bits };
            (text.clone(), (id as u32, priority))
        });
        let adds_space =
            metadata.optional("tokenizer.ggml.add_space_prefix", Value::as_bool)?.unwrap_or(true);
        Ok(Self { pieces: pieces.collect(), adds_space })
    }

    pub fn encode(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        let text =
            format!("{}{}", if self.adds_space { SPACE } else { "" }, text.replace(' ', SPACE));
        for piece in self.split(&text) {
            if let Some((id, _)) = self.pieces.get(piece) {
                ids.push(*id);
                continue;
            }
            for byte in piece.bytes() {
                let token = self.pieces.get(&format!("<0x{byte:02X}>"));
                ids.push(
                    token
                        .with_context(|| {
                            format!(
                                "the vocabulary cannot spell {piece:?}; take it out of the prompt"
                            )
                        })?
                        .0,
                );
            }
        }
        Ok(())
    }

    /// Starts from characters, and keeps joining the best-scoring neighbours, leftmost first.
    fn split<'a>(&self, text: &'a str) -> Vec<&'a str> {
        // Pieces are known by their byte bounds. A bound that is joined over loses its `next`.
        let mut next: Vec<Option<usize>> = vec![None; text.len() + 1];
        let mut previous = next.clone();
        for (start, character) in text.char_indices() {
            let end = start + character.len_utf8();
            (next[start], previous[end]) = (Some(end), Some(start));
        }
        let candidate = |next: &[Option<usize>], start: usize| {
            let end = next[next[start]?]?;
            Some((self.pieces.get(&text[start..end])?.1, Reverse(start), end))
        };
        let mut joins: BinaryHeap<_> =
            (0..text.len()).filter_map(|start| candidate(&next, start)).collect();
        while let Some((_, Reverse(start), end)) = joins.pop() {
            let Some(middle) = next[start].filter(|middle| next[*middle] == Some(end)) else {
                continue;
            };
            (next[start], next[middle], previous[end]) = (Some(end), None, Some(start));
            joins.extend(
                [previous[start], Some(start)]
                    .into_iter()
                    .flatten()
                    .filter_map(|start| candidate(&next, start)),
            );
        }
        (0..text.len()).filter_map(|start| Some(&text[start..next[start]?])).collect()
    }
}

pub fn decode(token: &str, kind: TokenKind, bytes: &mut Vec<u8>) {
    match token.get(3..5).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
        Some(byte) if kind == TokenKind::Byte => bytes.push(byte),
        _ => bytes.extend(token.replace(SPACE, " ").as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tokenizer::Tokenizer;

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
    }
}
