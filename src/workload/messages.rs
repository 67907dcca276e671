//! One message, or one tool, in the forms of OpenAI, Anthropic and ShareGPT.

use super::fields::{Fields, Unused, as_text};
use crate::protocol::{Call, ImagePart, Message, ToolCall};
use crate::support::text;
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

pub const FORM: &str =
    r#"write each conversation as {"messages": [{"role": "user", "content": "Hi"}]}"#;
pub const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];
const IMAGE_FIELDS: [&str; 4] = ["images", "image", "image_url", "image_path"];
const OTHER_MEDIA: [&str; 4] = ["audio", "audios", "video", "videos"];

/// Takes the pictures that are listed beside the text. Audio and video are refused, since dropping
/// them would time a different request.
pub fn take_images(fields: &mut Fields) -> Result<Vec<String>> {
    if let Some(name) = fields.names().find(|name| OTHER_MEDIA.contains(name)) {
        bail!("it has \"{name}\", and only text and pictures can be measured; take that out");
    }
    let given = IMAGE_FIELDS.iter().filter_map(|name| fields.take(&[name]));
    let items =
        given.flat_map(|json| if let Value::Array(items) = json { items } else { vec![json] });
    items.filter(|item| item != "").map(|item| image_reference(&item)).collect()
}

/// A picture's path or data, in the forms of OpenAI, Anthropic, Ollama and transformers.
fn image_reference(json: &Value) -> Result<String> {
    let inner = ["image_url", "source", "image", "url", "path", "data"];
    match (json, inner.iter().find_map(|key| json.get(key).filter(|value| !value.is_null()))) {
        (Value::String(reference), _) => Ok(reference.clone()),
        (_, Some(inner)) => image_reference(inner),
        _ => bail!(
            r#"a picture has no path or data; write it as {{"type": "image_url", "image_url": {{"url": "cat.jpg"}}}}"#
        ),
    }
}

/// Reads one message of a file. In Anthropic's format a user message also holds tool results, which
/// become messages of their own.
pub fn read_message(json: Value, unused: &mut Unused) -> Result<Vec<Message>> {
    let mut fields = Fields::of(json).with_context(|| format!("it has no \"role\"; {FORM}"))?;
    let role = fields
        .take_text(&["role", "from"])
        .with_context(|| format!("it has no \"role\"; {FORM}"))?;
    let role = role.trim().to_lowercase();
    let mut content = fields.take(&["content", "value"]);
    let mut calls = fields.take(&["tool_calls", "function_call"]);
    let role = match role.as_str() {
        "human" => "user",
        "gpt" | "model" | "chatgpt" | "bot" => "assistant",
        "function" | "observation" | "ipython" => "tool",
        "function_call" => {
            calls = content.take();
            "assistant"
        }
        known if ROLES.contains(&known) => known,
        other => bail!(
            "its role \"{}\" is unknown; use one of {}",
            text::excerpt(other),
            ROLES.join(", ")
        ),
    };
    let mut message = Message::new(role, "");
    message.tool_calls =
        as_list(calls, "its tool calls")?.iter().map(read_call).collect::<Result<_>>()?;
    if role == "tool" {
        message.tool_call_id = fields.take_text(&["tool_call_id"]);
        message.name = fields.take_text(&["name"]);
    }
    message.images =
        take_images(&mut fields)?.into_iter().map(|url| ImagePart { at: 0, url }).collect();
    unused.add_rest(&fields);

    let mut results = Vec::new();
    match content {
        Some(Value::String(text)) => message.content = text,
        Some(Value::Array(parts)) if role == "user" || parts.iter().any(is_part) => {
            parts.iter().try_for_each(|part| add_part(part, &mut message, &mut results))?
        }
        // A result or an expected answer may be JSON that nobody has put in a string.
        Some(json) if ["assistant", "tool"].contains(&role) => message.content = json.to_string(),
        None if !message.tool_calls.is_empty() => {}
        _ => bail!("it has no \"content\" of text; {FORM}"),
    }
    let is_blank = role == "user" && message.content.trim().is_empty() && message.images.is_empty();
    ensure!(!is_blank || !results.is_empty(), "it is empty; write the user's words in it");
    results.extend((!is_blank).then_some(message));
    ensure!(
        results.iter().all(|message| message.role == "user" || message.images.is_empty()),
        "it has a picture, which only the user's messages can have; move it to one of those"
    );
    Ok(results)
}

fn is_part(json: &Value) -> bool {
    json.is_string() || json["type"].is_string() || json["text"].is_string()
}

fn add_part(part: &Value, message: &mut Message, results: &mut Vec<Message>) -> Result<()> {
    match part["type"].as_str().unwrap_or("text") {
        "text" | "input_text" | "output_text" => {
            message.content += part
                .as_str()
                .or(part["text"].as_str())
                .context("a part of it has no \"text\"; add that")?
        }
        "image_url" | "input_image" | "image" => message
            .images
            .push(ImagePart { at: message.content.len(), url: image_reference(part)? }),
        "tool_use" => message.tool_calls.push(read_call(part)?),
        "tool_result" => {
            let mut result = Message::new("tool", "");
            result.tool_call_id = part["tool_use_id"].as_str().map(str::to_owned);
            match &part["content"] {
                Value::Array(parts) => {
                    parts.iter().try_for_each(|part| add_part(part, &mut result, results))?
                }
                other => result.content = as_text(other.clone()),
            }
            results.push(result);
        }
        other => bail!(
            "it has a part of the type \"{}\", and only text and pictures can be measured; take that part out",
            text::excerpt(other)
        ),
    }
    Ok(())
}

/// The items of a list, which may be a single one, or JSON inside a string.
pub fn as_list(json: Option<Value>, what: &str) -> Result<Vec<Value>> {
    Ok(match json {
        None => Vec::new(),
        Some(Value::String(text)) if text.trim().is_empty() => Vec::new(),
        Some(Value::String(text)) => {
            let parsed = serde_json::from_str(&text).ok().filter(|json: &Value| !json.is_string());
            as_list(
                Some(parsed.with_context(|| format!("{what} are not JSON; write them as a list"))?),
                what,
            )?
        }
        Some(Value::Array(items)) => items,
        Some(one) => vec![one],
    })
}

fn read_call(json: &Value) -> Result<ToolCall> {
    let function = json.get("function").unwrap_or(json);
    let name = function["name"].as_str().context(
        r#"a tool call has no name; write it as {"function": {"name": "tide", "arguments": {}}}"#,
    )?;
    let arguments = ["arguments", "parameters", "input"].iter().find_map(|key| function.get(key));
    let function = Call::new(name, arguments.unwrap_or(&Value::Null));
    ensure!(
        function.arguments.is_object(),
        "a tool call's arguments are not a JSON object; write them as one"
    );
    Ok(ToolCall { id: json["id"].as_str().unwrap_or_default().to_owned(), function })
}

/// Reads a tool's definition into OpenAI's format, which chat templates expect.
pub fn read_tool(json: Value) -> Result<Value> {
    if json["function"]["name"].is_string() {
        return Ok(json);
    }
    let Value::Object(mut function) = json else {
        bail!("a tool is not a JSON object; write it as one")
    };
    ensure!(
        function.get("name").is_some_and(Value::is_string),
        r#"a tool has no name; write it as {{"type": "function", "function": {{"name": "tide", "parameters": {{}}}}}}"#
    );
    function.shift_remove("type");
    if let Some(schema) = function.shift_remove("input_schema") {
        function.insert("parameters".to_owned(), schema);
    }
    Ok(json!({"type": "function", "function": function}))
}

/// Gives each tool call an id, and each tool result the id of its call, since some templates and
/// servers need them.
pub fn link_calls(messages: &mut [Message]) {
    let mut unanswered = Vec::<ToolCall>::new();
    let mut calls = 0;
    for message in messages {
        for call in &mut message.tool_calls {
            calls += 1;
            if call.id.is_empty() {
                // Mistral's templates take only nine letters and digits.
                call.id = format!("call{calls:05}");
            }
            unanswered.push(call.clone());
        }
        let is_its_call =
            |call: &ToolCall| message.tool_call_id.as_ref().is_none_or(|id| *id == call.id);
        if let Some(place) =
            unanswered.iter().position(is_its_call).filter(|_| message.role == "tool")
        {
            let call = unanswered.remove(place);
            message.tool_call_id = Some(call.id);
            message.name.get_or_insert(call.function.name);
        }
    }
}
