//! A checkpoint's `config.json`, read with errors that name the key.

use crate::support::text;
use anyhow::{Context, Error, Result, anyhow};
use serde_json::{Map, Value};
use std::path::Path;

const MAX_BYTES: u64 = 16_000_000;
const MAX_COUNT: u64 = 1 << 24;

/// What to do with a checkpoint that is sound, and that only this converter cannot take.
pub const USE_LLAMA_CPP: &str =
    "convert it with llama.cpp's convert_hf_to_gguf.py, and give --model that file";

/// Two values of the key `layer_types`.
pub const FULL: &str = "full_attention";
pub const SLIDING: &str = "sliding_attention";

#[derive(Clone, Default)]
pub struct Config(pub Map<String, Value>);

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let source = text::read(path, MAX_BYTES)?;
        let keys =
            serde_json::from_str(&text::without_python_floats(&source)).map_err(|error| {
                anyhow!("{} is not a JSON object ({error}); save the model again", path.display())
            })?;
        Ok(Self(keys))
    }

    /// Fills in the keys that are absent. One that is null stays so, as in transformers.
    pub fn with_defaults(mut self, defaults: Value) -> Self {
        for (key, value) in defaults.as_object().into_iter().flatten() {
            self.0.entry(key).or_insert_with(|| value.clone());
        }
        self
    }

    /// Moves a key of an older spelling to its name of today.
    pub fn rename(&mut self, old: &str, new: &str) {
        if let Some(value) = self.0.remove(old) {
            self.0.insert(new.to_owned(), value);
        }
    }

    /// The text model's own config, in one that also has parts for pictures or sound.
    pub fn text_part(&self) -> Result<Self> {
        let mut text = self.section("text_config")?.unwrap_or_default();
        if let Some(ties) = self.optional("tie_word_embeddings", Value::as_bool)? {
            text.0.insert("tie_word_embeddings".to_owned(), ties.into());
        }
        Ok(text)
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|value| !value.is_null())
    }

    /// A key that is absent or null gives `None`; one that `read` rejects is an error.
    pub fn optional<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong =
            || format!("config.json has {}, which is impossible; mend it", self.quoted(key));
        let value = self.0.get(key).filter(|value| !value.is_null());
        value.map(|value| read(value).with_context(wrong)).transpose()
    }

    pub fn required<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<T> {
        self.optional(key, read)?
            .with_context(|| format!("config.json lacks {key}; save the model again"))
    }

    pub fn list<'a, T>(
        &'a self,
        key: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<Vec<T>>> {
        self.optional(key, |value| value.as_array()?.iter().map(read).collect())
    }

    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.optional(key, Value::as_bool)?.unwrap_or(false))
    }

    pub fn section(&self, key: &str) -> Result<Option<Self>> {
        Ok(self.optional(key, Value::as_object)?.cloned().map(Self))
    }

    /// Refuses a key that is set to anything but one of `supported`.
    pub fn allow_only(&self, key: &str, supported: &[Value]) -> Result<()> {
        let is_same = |value: &Value, other: &Value| {
            value == other || value.as_f64().is_some_and(|number| Some(number) == other.as_f64())
        };
        match self.optional(key, Some)? {
            Some(value) if !supported.iter().any(|other| is_same(value, other)) => {
                Err(self.unsupported(key))
            }
            _ => Ok(()),
        }
    }

    pub fn unsupported(&self, key: &str) -> Error {
        anyhow!(
            "config.json has {}, which changes the output and cannot be converted; measure the folder as it is with --backend mlx, or {USE_LLAMA_CPP}",
            self.quoted(key)
        )
    }

    fn quoted(&self, key: &str) -> String {
        format!("{key} = {}", text::excerpt(&self.0.get(key).unwrap_or(&Value::Null).to_string()))
    }
}

/// A whole number, which may be zero.
pub fn index(value: &Value) -> Option<usize> {
    value.as_u64().filter(|number| *number <= MAX_COUNT).map(|number| number as usize)
}

/// A whole number above zero.
pub fn count(value: &Value) -> Option<usize> {
    index(value).filter(|number| *number > 0)
}

/// A number that is above zero and finite, at 32 bits too.
pub fn positive(value: &Value) -> Option<f64> {
    value.as_f64().filter(|number| *number > 0.0 && (*number as f32).is_normal())
}
