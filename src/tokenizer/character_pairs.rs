//! Gemma 4's BPE: over the characters of whole lines, spelt as SentencePiece spells them.

use super::sentence_piece::SPACE;
use super::{Vocabulary, byte_pairs};
use crate::gguf::Metadata;
use anyhow::{Result, anyhow};
use tokenizers::Model;
use tokenizers::models::bpe::BPE;

pub struct CharacterPairs(BPE);

impl CharacterPairs {
    pub fn new(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self> {
        byte_pairs::build(byte_pairs::merging(metadata, vocabulary)?.byte_fallback(true)).map(Self)
    }

    pub fn encode(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        let text = text.replace(' ', SPACE);
        let mut rest = text.as_str();
        while !rest.is_empty() {
            let (is_blank, run);
            is_blank = rest.starts_with('\n');
            (run, rest) =
                rest.split_at(rest.find(|next| (next == '\n') != is_blank).unwrap_or(rest.len()));
            match self.0.token_to_id(run).filter(|_| is_blank) {
                Some(id) => ids.push(id),
                None => ids.extend(
                    self.0
                        .tokenize(run)
                        .map_err(|error| anyhow!(error))?
                        .iter()
                        .map(|token| token.id),
                ),
            }
        }
        Ok(())
    }
}
