//! The tokenizer and chat template of a model that is a folder, in Hugging Face's files.

use super::codec::SpecialIds;
use super::{ChatTemplate, Tokenizer};
use crate::support::{files, text};
use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use tokenizers::AddedToken;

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

    /// Reads the files. `find` returns the path of each of [`Self::NAMES`] that exists.
    pub fn read(find: impl Fn(&str) -> Option<PathBuf>) -> Result<Self> {
        let json = |name| read_json(name, &find);
        let settings = json("tokenizer_config.json")?;
        let template = Self::read_template(&find)?;
        let stated_ends = match json("generation_config.json")?["eos_token_id"].take() {
            Value::Null => json("config.json")?["eos_token_id"].take(),
            stated => stated,
        };
        Ok(Self {
            definition: read_text("tokenizer.json", &find)?
                .context("it has no tokenizer.json; put the model's own beside its weights")?,
            special_tokens: json("special_tokens_map.json")?,
            settings,
            stated_ends,
            template,
        })
    }

    /// The chat template, from the first file that has a template. A damaged template is an error,
    /// since without it the model would get a different prompt.
    pub fn read_template(find: impl Fn(&str) -> Option<PathBuf>) -> Result<Option<String>> {
        if let Some(source) = read_text("chat_template.jinja", &find)? {
            ensure!(
                !source.trim().is_empty(),
                "its chat_template.jinja is empty; save or download that again, or delete it if the model has no template there"
            );
            return Ok(Some(source));
        }
        match template_in("tokenizer_config.json", &find)? {
            // A vision model may keep its template with its processor's files.
            None => template_in("chat_template.json", &find),
            found => Ok(found),
        }
    }

    pub fn in_folder(folder: &Path) -> Result<Self> {
        Self::read(|name| Some(folder.join(name)).filter(|path| path.exists() || path.is_symlink()))
    }

    pub(super) fn parse(&self) -> Result<tokenizers::Tokenizer> {
        let mut whole: tokenizers::Tokenizer = self.definition.parse().map_err(damaged)?;
        whole.with_padding(None).with_truncation(None).map_err(damaged)?;
        let added = self.tokens_in_settings(&whole);
        whole.add_tokens(added).map_err(damaged)?;
        Ok(whole)
    }

    /// The added tokens that only `tokenizer_config.json` lists, by id. transformers adds them too.
    fn tokens_in_settings(&self, whole: &tokenizers::Tokenizer) -> Vec<AddedToken> {
        let known = whole.get_added_vocabulary().get_vocab();
        let read = |(id, token): (&String, &Value)| {
            let flag = |name: &str| token[name] == true;
            let content = token["content"].as_str().filter(|text| !known.contains_key(*text))?;
            let added = AddedToken::from(content, flag("special"))
                .lstrip(flag("lstrip"))
                .rstrip(flag("rstrip"));
            Some((
                id.parse::<u32>().ok()?,
                added.single_word(flag("single_word")).normalized(flag("normalized")),
            ))
        };
        let listed = self.settings["added_tokens_decoder"].as_object().into_iter().flatten();
        listed.filter_map(read).collect::<BTreeMap<_, _>>().into_values().collect()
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

/// Fails for a dangling symbolic link, such as those in a copy of the hub's cache.
pub fn check_not_dangling(path: &Path) -> Result<()> {
    ensure!(
        path.exists() || !path.is_symlink(),
        "its {} is a link to a file that does not exist; copy the folder again with `cp -RL`, or download the model again",
        files::name_of(path)
    );
    Ok(())
}

fn read_text(name: &str, find: impl Fn(&str) -> Option<PathBuf>) -> Result<Option<String>> {
    let Some(path) = find(name) else { return Ok(None) };
    check_not_dangling(&path)?;
    text::read(&path, MAX_FILE_BYTES).map(Some)
}

/// Reads the JSON object in a file. Returns null if there is no such file.
fn read_json(name: &str, find: impl Fn(&str) -> Option<PathBuf>) -> Result<Value> {
    let Some(source) = read_text(name, find)? else { return Ok(Value::Null) };
    let keys: serde_json::Map<_, _> = serde_json::from_str(&text::without_python_floats(&source))
        .with_context(|| {
        format!("{name} is not a JSON object; save or download the model again")
    })?;
    Ok(keys.into())
}

/// The `chat_template` of a JSON file. If that is a list, the template named "default".
fn template_in(name: &str, find: impl Fn(&str) -> Option<PathBuf>) -> Result<Option<String>> {
    let settings = read_json(name, find)?;
    let source = match &settings["chat_template"] {
        Value::Null => return Ok(None),
        Value::Array(named) => {
            named.iter().find(|one| one["name"] == "default").map(|one| &one["template"])
        }
        source => Some(source),
    };
    let source = source.and_then(Value::as_str).with_context(|| {
        format!("the chat_template in {name} is neither a text nor a list with a \"default\"; put the one to use in chat_template.jinja")
    })?;
    Ok(Some(source.to_owned()).filter(|source| !source.trim().is_empty()))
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
