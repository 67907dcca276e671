//! The messages of a conversation, in the form that chat templates take.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::fmt;

/// One message of a conversation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub role: String,
    pub content: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<ImagePart>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// In a tool's result: the id of the call that it answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// In a tool's result: the tool's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// A picture within a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImagePart {
    /// How many bytes of the message's text come before the picture.
    pub at: usize,
    /// For a worker, a data URL of a PNG or a JPEG. The harness holds the picture's hash here until it sends it.
    pub url: String,
}

/// A call of a tool within a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "function")]
pub struct ToolCall {
    pub id: String,
    pub function: Call,
}

/// A tool's name, and what it is called with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Call {
    pub name: String,
    pub arguments: Value,
}

impl Message {
    pub fn new(role: &str, content: &str) -> Self {
        Self { role: role.to_owned(), content: content.to_owned(), ..Self::default() }
    }

    /// The message's content, followed by its tool calls.
    pub fn text(&self) -> String {
        let calls = self.tool_calls.iter().map(|call| call.function.to_string());
        self.content.clone() + &calls.collect::<Vec<_>>().join(" ")
    }

    /// The message as OpenAI's API takes it, with each call's arguments as a string.
    pub fn for_server(&self) -> Value {
        let mut message = json!(Self { images: Vec::new(), ..self.clone() });
        if !self.images.is_empty() {
            message["content"] = self.parts().into();
        }
        for (place, call) in self.tool_calls.iter().enumerate() {
            message["tool_calls"][place]["function"]["arguments"] =
                json!(call.function.arguments.to_string());
        }
        message
    }

    /// The message's content as a list of parts, in which texts and pictures alternate.
    fn parts(&self) -> Vec<Value> {
        let text_part =
            |text: &str| (!text.is_empty()).then(|| json!({"type": "text", "text": text}));
        let mut parts = Vec::new();
        let mut start = 0;
        for ImagePart { at, url } in &self.images {
            let end = self.content.floor_char_boundary(*at).max(start);
            parts.extend(text_part(&self.content[start..end]));
            parts.push(json!({"type": "image_url", "image_url": {"url": url}}));
            start = end;
        }
        parts.into_iter().chain(text_part(&self.content[start..])).collect()
    }
}

impl Call {
    /// `arguments` may be JSON inside a string, as OpenAI's API has them.
    pub fn new(name: &str, arguments: &Value) -> Self {
        let arguments = match arguments {
            Value::Null => json!({}),
            Value::String(text) if text.trim().is_empty() => json!({}),
            Value::String(text) => serde_json::from_str(text).unwrap_or_else(|_| json!(text)),
            other => other.clone(),
        };
        Self { name: name.to_owned(), arguments }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}({})", self.name, self.arguments)
    }
}
