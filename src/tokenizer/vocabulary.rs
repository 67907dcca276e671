//! The list of tokens.

use crate::gguf::{Metadata, Value};
use anyhow::{Context, Result, ensure};

const TEXTS_KEY: &str = "tokenizer.ggml.tokens";
const KINDS_KEY: &str = "tokenizer.ggml.token_type";

/// A token's type. The numbers are those of the GGUF format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenKind {
    Normal = 1,
    Unknown = 2,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

impl TokenKind {
    fn from_value(value: &Value) -> Option<Self> {
        let number = value.as_count()?;
        let kinds = [Self::Unknown, Self::Control, Self::UserDefined, Self::Unused, Self::Byte];
        Some(kinds.into_iter().find(|kind| *kind as usize == number).unwrap_or(Self::Normal))
    }

    /// Whether such a token is stored as it is written, and is found in a text before any merging.
    pub fn is_matched_whole(self) -> bool {
        matches!(self, Self::Unknown | Self::Control | Self::UserDefined)
    }
}

#[derive(Default)]
pub struct Vocabulary {
    pub texts: Vec<String>,
    pub kinds: Vec<TokenKind>,
}

impl Vocabulary {
    pub fn read(metadata: &Metadata) -> Result<Self> {
        let texts = metadata
            .list(TEXTS_KEY, |value| value.as_text().map(str::to_owned))?
            .context("the file holds no vocabulary; use a complete language model")?;
        let kinds = metadata
            .list(KINDS_KEY, TokenKind::from_value)?
            .unwrap_or_else(|| vec![TokenKind::Normal; texts.len()]);
        ensure!(
            kinds.len() == texts.len(),
            "{KINDS_KEY} does not match the vocabulary; convert the model again"
        );
        Ok(Self { texts, kinds })
    }

    pub fn store(self, metadata: &mut Metadata) {
        metadata.set(TEXTS_KEY, Value::List(self.texts.into_iter().map(Value::Text).collect()));
        metadata.set(
            KINDS_KEY,
            Value::List(self.kinds.into_iter().map(|kind| Value::Int(kind as i64)).collect()),
        );
    }

    pub fn push(&mut self, text: impl Into<String>, kind: TokenKind) {
        self.texts.push(text.into());
        self.kinds.push(kind);
    }
}
