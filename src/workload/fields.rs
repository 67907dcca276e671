//! A JSON object whose fields are taken one by one, so that those which nothing took can be named.

use crate::support::text;
use serde_json::{Map, Value};
use std::collections::BTreeSet;

const MAX_NAMED: usize = 12;
/// Fields that only identify a record or say how it was sent, and so earn no warning.
const LABELS: [&str; 9] =
    ["id", "custom_id", "question_id", "idx", "index", "method", "url", "model", "description"];

pub struct Fields(Map<String, Value>);

/// The names of a file's fields that have no effect.
#[derive(Default)]
pub struct Unused(BTreeSet<String>);

impl Fields {
    pub fn of(json: Value) -> Option<Self> {
        if let Value::Object(fields) = json { Some(Self(fields)) } else { None }
    }

    /// Removes and gives the first of these fields that is present and not null.
    pub fn take(&mut self, names: &[&str]) -> Option<Value> {
        names.iter().find_map(|name| self.0.shift_remove(*name).filter(|value| !value.is_null()))
    }

    pub fn take_text(&mut self, names: &[&str]) -> Option<String> {
        self.take(names).map(as_text)
    }

    /// Moves the fields of the object under `name` up among these.
    pub fn flatten(&mut self, name: &str) {
        if self.0.get(name).is_some_and(Value::is_object)
            && let Some(Value::Object(inner)) = self.0.shift_remove(name)
        {
            self.0.extend(inner);
        }
    }

    /// The names that are left, and whose values hold something.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let is_empty = |value: &Value| {
            value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
        };
        self.0.iter().filter(move |(_, value)| !is_empty(value)).map(|(name, _)| name.as_str())
    }
}

/// A string as it is, and any other value as JSON.
pub fn as_text(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}

impl Unused {
    pub fn add(&mut self, name: &str) {
        if self.0.len() <= MAX_NAMED && !LABELS.contains(&name) {
            self.0.insert(text::excerpt(name));
        }
    }

    pub fn add_rest(&mut self, fields: &Fields) {
        fields.names().for_each(|name| self.add(name));
    }

    pub fn warning(&self, file: &str) -> Option<String> {
        let names: Vec<_> =
            self.0.iter().take(MAX_NAMED).map(|name| format!("\"{name}\"")).collect();
        let more = if self.0.len() > MAX_NAMED { ", and more" } else { "" };
        (!names.is_empty()).then(|| {
            format!("these parts of {file} are not used: {}{more}; put what the model should see in a message", names.join(", "))
        })
    }
}
