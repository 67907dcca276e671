//! The header's keys and values.

use anyhow::{Context, Result};
use serde::Deserialize;
use std::collections::BTreeMap;

/// The format's thirteen value types, with the widths of numbers dropped.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Value {
    Bool(bool),
    Int(i64),
    Float(f32),
    Text(String),
    List(Vec<Value>),
}

impl Value {
    pub fn as_count(&self) -> Option<usize> {
        match self {
            Self::Int(number) => usize::try_from(*number).ok(),
            _ => None,
        }
    }

    pub fn as_float(&self) -> Option<f32> {
        match self {
            Self::Float(number) => Some(*number),
            Self::Int(number) => Some(*number as f32),
            _ => None,
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        match self {
            Self::Bool(flag) => Some(*flag),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_list(&self) -> Option<&[Value]> {
        match self {
            Self::List(values) => Some(values),
            _ => None,
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self::Int(count as i64)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata(pub BTreeMap<String, Value>);

impl Metadata {
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        self.0.insert(key.into(), value.into());
    }

    /// The value of `key`, or `None` if the key is absent. Fails if `read` rejects the value.
    pub fn optional<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong =
            || format!("the model's {key} has an impossible value; download or convert it again");
        self.0.get(key).map(|value| read(value).with_context(wrong)).transpose()
    }

    pub fn required<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<T> {
        self.optional(key, read)?.with_context(|| {
            format!("the model lacks the key {key}; use a complete language model")
        })
    }

    pub fn list<'a, T>(
        &'a self,
        key: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<Vec<T>>> {
        self.optional(key, |value| value.as_list()?.iter().map(read).collect())
    }

    pub fn architecture(&self) -> Result<&str> {
        self.required("general.architecture", Value::as_text)
    }
}
