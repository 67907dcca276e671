//! The tokenizer and chat template of a model that is a folder, in Hugging Face's files.

use super::codec::SpecialIds;
use super::{ChatTemplate, Tokenizer};
use crate::support::text;
use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: u64 = 64_000_000;

/// What transformers reads to make a tokenizer, and to know where a reply ends.
pub struct TokenizerFiles {
    /// The text of `tokenizer.json`.
    pub(super) definition: String,
    settings: Value,
    /// Older checkpoints name their special tokens in a file of their own.
    special_tokens: Value,
    stated_ends: Value,
    pub(super) template: Option<String>,
}

pub(super) fn damaged(error: impl std::fmt::Display) -> anyhow::Error {
    let error = text::excerpt(&error.to_string());
    anyhow!("tokenizer.json is damaged ({error}); save or download the model again")
}

impl TokenizerFiles {
    pub const NAMES: [&str; 7] = [
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "generation_config.json",
        "config.json",
        "chat_template.jinja",
        "chat_template.json",
    ];

    /// `find` gives the path of each of [`Self::NAMES`] that is there.
    pub fn read(find: impl Fn(&str) -> Option<PathBuf>) -> Result<Self> {
        let read = |name| find(name).map(|path| text::read(&path, MAX_FILE_BYTES)).transpose();
        let json = |name| -> Result<Value> {
            let Some(source) = read(name)? else { return Ok(Value::Null) };
            let keys: serde_json::Map<_, _> = serde_json::from_str(&source).with_context(|| {
                format!("{name} is not a JSON object; save or download the model again")
            })?;
            Ok(keys.into())
        };
        let settings = json("tokenizer_config.json")?;
        let template = match read("chat_template.jinja")?.or_else(|| default_template(&settings)) {
            // A model with vision may keep it with its processor.
            None => default_template(&json("chat_template.json")?),
            found => found,
        };
        let stated_ends = match json("generation_config.json")?["eos_token_id"].take() {
            Value::Null => json("config.json")?["eos_token_id"].take(),
            stated => stated,
        };
        Ok(Self {
            definition: read("tokenizer.json")?
                .context("it has no tokenizer.json; put the model's own beside its weights")?,
            special_tokens: json("special_tokens_map.json")?,
            settings,
            stated_ends,
            template,
        })
    }

    pub fn in_folder(folder: &Path) -> Result<Self> {
        Self::read(|name| Some(folder.join(name)).filter(|path| path.exists()))
    }

    pub(super) fn parse(&self) -> Result<tokenizers::Tokenizer> {
        let mut whole: tokenizers::Tokenizer = self.definition.parse().map_err(damaged)?;
        whole.with_padding(None).with_truncation(None).map_err(damaged)?;
        Ok(whole)
    }

    pub(super) fn special_ids(&self, whole: &tokenizers::Tokenizer) -> Result<SpecialIds> {
        let id_of = |role: &str| {
            [&self.settings[role], &self.special_tokens[role]]
                .into_iter()
                .find_map(|token| whole.token_to_id(token.as_str().or(token["content"].as_str())?))
        };
        let bos = id_of("bos_token");
        let opening = whole.encode("", true).map_err(damaged)?.get_ids().first().copied();
        let adds_bos = bos.is_some() && (opening == bos || self.settings["add_bos_token"] == true);
        let ends = &self.stated_ends;
        let ends = ends.as_array().map_or(std::slice::from_ref(ends), Vec::as_slice);
        let other_ends = ends.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()).collect();
        Ok(SpecialIds { bos, eos: id_of("eos_token"), adds_bos, other_ends })
    }
}

fn default_template(settings: &Value) -> Option<String> {
    let source = match &settings["chat_template"] {
        Value::Array(named) => &named.iter().find(|one| one["name"] == "default")?["template"],
        source => source,
    };
    source.as_str().map(str::to_owned)
}

impl Tokenizer {
    pub fn of_folder(folder: &Path) -> Result<Self> {
        let files = TokenizerFiles::in_folder(folder)?;
        let whole = files.parse()?;
        let special = files.special_ids(&whole)?;
        Ok(Self::wrap(whole, special))
    }
}

impl ChatTemplate {
    pub fn of_folder(folder: &Path, tokenizer: &Tokenizer) -> Result<Option<Self>> {
        let source = TokenizerFiles::in_folder(folder)?.template;
        source
            .map(|source| Self::new(&source, &tokenizer.bos_text(), &tokenizer.eos_text()))
            .transpose()
    }
}
