//! The tokenizer and chat template of a model that is a folder, in Hugging Face's files.

use super::codec::SpecialIds;
use super::{ChatTemplate, Tokenizer};
use crate::support::text;
use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use std::path::Path;

const MAX_FILE_BYTES: u64 = 64_000_000;

fn settings(folder: &Path, name: &str) -> Result<Value> {
    let path = folder.join(name);
    if !path.exists() {
        return Ok(Value::Null);
    }
    serde_json::from_str(&text::read(&path, MAX_FILE_BYTES)?)
        .with_context(|| format!("{name} is not JSON; download the model again"))
}

impl Tokenizer {
    pub fn of_folder(folder: &Path) -> Result<Self> {
        let damaged =
            |error| anyhow!("tokenizer.json is damaged ({error}); download the model again");
        let mut whole: tokenizers::Tokenizer =
            text::read(&folder.join("tokenizer.json"), MAX_FILE_BYTES)?.parse().map_err(damaged)?;
        whole.with_padding(None).with_truncation(None).map_err(damaged)?;
        let config = settings(folder, "tokenizer_config.json")?;
        let id_of = |role: &str| {
            whole.token_to_id(config[role].as_str().or(config[role]["content"].as_str())?)
        };
        let (bos_id, eos_id) = (id_of("bos_token"), id_of("eos_token"));
        let adds_bos = bos_id.is_some()
            && whole.encode("", true).map_err(damaged)?.get_ids().first().copied() == bos_id;
        let listed = settings(folder, "generation_config.json")?["eos_token_id"].take();
        let listed = listed.as_array().map_or(std::slice::from_ref(&listed), Vec::as_slice);
        let end_ids = listed.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()).collect();
        Ok(Self::wrap(
            whole,
            SpecialIds { bos: bos_id, eos: eos_id, adds_bos, other_ends: end_ids },
        ))
    }
}

impl ChatTemplate {
    pub fn of_folder(folder: &Path, tokenizer: &Tokenizer) -> Result<Option<Self>> {
        let own_file = folder.join("chat_template.jinja");
        let source = match settings(folder, "tokenizer_config.json")?["chat_template"].take() {
            _ if own_file.exists() => Some(text::read(&own_file, MAX_FILE_BYTES)?),
            Value::Array(named) => named
                .iter()
                .find(|one| one["name"] == "default")
                .and_then(|one| one["template"].as_str())
                .map(str::to_owned),
            source => source.as_str().map(str::to_owned),
        };
        source
            .map(|source| Self::new(&source, &tokenizer.bos_text(), &tokenizer.eos_text()))
            .transpose()
    }
}
