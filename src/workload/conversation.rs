//! Files of conversations, and the sample of them that a study takes.

use crate::protocol::Message;
use crate::support::{hash, text};
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use std::path::Path;

pub const MAX_FILE_BYTES: u64 = 100_000_000;
const MAX_MESSAGES: usize = 200;
const MAX_CONVERSATION_BYTES: usize = 2_000_000;
const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];
const FORM: &str =
    r#"write each conversation as {"messages": [{"role": "user", "content": "Hi"}]}"#;

#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    /// One conversation a line.
    Lines,
    /// One conversation, or a list of them.
    Document,
}

#[derive(Debug)]
pub struct Conversation {
    /// Its line, or its place in a list, counted from 1.
    pub number: usize,
    /// That number as a message names it.
    pub place: String,
    pub messages: Vec<Message>,
}

impl FileKind {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "jsonl" | "ndjson" => Some(Self::Lines),
            "json" => Some(Self::Document),
            _ => None,
        }
    }

    /// Whether the file is meant to hold conversations. Other JSON is a prompt like any text.
    pub fn holds_conversations(self, source: &str) -> bool {
        let is_json = |line: &str| line.trim().is_empty() || parse(line).is_ok();
        ["\"messages\"", "\"role\"", "\"conversations\""].iter().any(|key| source.contains(key))
            || (self == Self::Lines && !source.lines().all(is_json))
    }

    /// Fails at the first bad conversation, and names its place.
    pub fn read(self, source: &str) -> Result<Vec<Conversation>> {
        let conversations: Vec<Conversation> = match self {
            Self::Lines => {
                let lines = (1..).zip(source.lines()).filter(|(_, line)| !line.trim().is_empty());
                let read = |(number, line)| Conversation::read("line", number, parse(line));
                lines.map(read).collect::<Result<_>>()?
            }
            Self::Document => {
                let document = serde_json::from_str(source)
                    .map_err(|error| anyhow!("it is not one JSON document ({error}); mend it, or name it .jsonl if it has a conversation on each line"))?;
                let items = match document {
                    Value::Array(items) if items.iter().all(|item| item.get("role").is_none()) => {
                        items
                    }
                    one => vec![one],
                };
                let read = |(number, item)| Conversation::read("conversation", number, Ok(item));
                (1..).zip(items).map(read).collect::<Result<_>>()?
            }
        };
        ensure!(!conversations.is_empty(), "it holds no conversation; {FORM}");
        Ok(conversations)
    }
}

fn parse(line: &str) -> Result<Value> {
    // Files that were joined keep their byte order marks.
    serde_json::from_str(line.trim_start_matches('\u{feff}')).map_err(|error| {
        anyhow!("it is not JSON, from column {}; {FORM}, on one line", error.column())
    })
}

impl Conversation {
    fn read(noun: &str, number: usize, json: Result<Value>) -> Result<Self> {
        let place = format!("{noun} {number}");
        let messages = json.and_then(|json| read_messages(&json)).with_context(|| place.clone())?;
        Ok(Self { number, place, messages })
    }

    /// The messages up to and with the user's turn of this number, counted from 1, if it has that many.
    pub fn up_to_turn(&self, turn: usize) -> Option<&[Message]> {
        let mut users =
            self.messages.iter().enumerate().filter(|(_, message)| message.role == "user");
        users.nth(turn - 1).map(|(index, _)| &self.messages[..=index])
    }
}

fn read_messages(json: &Value) -> Result<Vec<Message>> {
    let items = json.get("messages").unwrap_or(json).as_array();
    let items = items.with_context(|| format!("it has no list of \"messages\"; {FORM}"))?;
    ensure!(
        items.len() <= MAX_MESSAGES,
        "its {} messages are over the limit of {MAX_MESSAGES}; shorten it",
        items.len()
    );
    let read = |(number, item)| read_message(item).with_context(|| format!("message {number}"));
    let messages: Vec<Message> = (1usize..).zip(items).map(read).collect::<Result<_>>()?;
    ensure!(
        messages.iter().any(|message| message.role == "user"),
        "it has no user message, so there is no turn to time; add one"
    );
    ensure!(
        messages.iter().map(|message| message.content.len()).sum::<usize>()
            <= MAX_CONVERSATION_BYTES,
        "its text is over the limit of 2 MB; shorten it"
    );
    Ok(messages)
}

fn read_message(item: &Value) -> Result<Message> {
    let role = item["role"].as_str().with_context(|| format!("it has no \"role\"; {FORM}"))?;
    let role = role.trim().to_lowercase();
    ensure!(
        ROLES.contains(&role.as_str()),
        "its role \"{}\" is unknown; use one of {}",
        text::excerpt(&role),
        ROLES.join(", ")
    );
    ensure!(
        item["tool_calls"].as_array().is_none_or(Vec::is_empty) && item["function_call"].is_null(),
        "its tool call would be left out of the prompt; write the call into \"content\" as the model does"
    );
    let content = match &item["content"] {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(text_of_part).collect::<Result<_>>()?,
        _ => bail!("it has no \"content\" of text; {FORM}"),
    };
    ensure!(
        role != "user" || !content.trim().is_empty(),
        "it is empty; write the user's words in it"
    );
    Ok(Message { role, content })
}

fn text_of_part(part: &Value) -> Result<&str> {
    let kind = part["type"].as_str().unwrap_or("text");
    ensure!(
        ["text", "input_text", "output_text"].contains(&kind),
        "it has a part of the type \"{}\", and only text can be measured; take that part out",
        text::excerpt(kind)
    );
    part.as_str().or(part["text"].as_str()).context("a part of it has no \"text\"; add that")
}

/// At most `count` of them, in the file's order.
///
/// They are drawn by hash and not by a generator, so that a seed means the same in every release.
pub fn sample(mut all: Vec<Conversation>, count: usize, seed: u64) -> Vec<Conversation> {
    all.sort_by_cached_key(|one| hash::sha256(format!("{seed} {}", one.number).as_bytes()));
    all.truncate(count);
    all.sort_by_key(|one| one.number);
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;
    use serde_json::json;

    const HELLO: &str = r#"{"role": "user", "content": "Hello"}"#;

    #[test]
    fn each_usual_shape_gives_the_same_conversation() {
        let parts = r#"[{"role": "User", "name": "x", "tool_calls": null, "content": [{"type": "text", "text": "Hel"}, "lo"]}]"#;
        let object = format!(r#"{{"id": 7, "messages": [{HELLO}]}}"#);
        for (kind, source) in [
            (FileKind::Lines, format!("\n{object}\n\n")),
            (FileKind::Lines, parts.to_owned()),
            (FileKind::Document, format!("[{object}]")),
            (FileKind::Document, format!("[[{HELLO}]]")),
            (FileKind::Document, format!("[{HELLO}]")),
            (FileKind::Document, object),
        ] {
            assert!(kind.holds_conversations(&source));
            let all = kind.read(&source).unwrap();
            assert!(
                all.len() == 1 && all[0].messages == [Message::new("user", "Hello")],
                "{source}"
            );
        }
    }

    #[test]
    fn a_bad_line_is_named_with_its_fault() {
        for (line, words) in [
            (r#"{"messages": [{"role": "user""#, "not JSON"),
            (r#"{"conversations": []}"#, "no list of"),
            (r#"[{"role": "human", "content": "a"}]"#, "message 1: its role \"human\""),
            (r#"[{"role": "system", "content": "a"}]"#, "no user message"),
            (r#"[{"role": "user", "content": null}]"#, "no \"content\""),
            (r#"[{"role": "user", "content": [{"type": "image_url"}]}]"#, "\"image_url\""),
            (r#"[{"role": "assistant", "content": "", "tool_calls": [{}]}]"#, "tool call"),
        ] {
            let error = FileKind::Lines.read(&format!("[{HELLO}]\n\n{line}")).unwrap_err();
            let error = format!("{error:#}");
            assert!(error.starts_with("line 3: ") && error.contains(words), "{error}");
        }
    }

    #[test]
    fn a_seed_draws_the_same_sample_in_every_release() {
        let drawn = |seed| {
            let all = FileKind::Lines.read(&format!("[{HELLO}]\n").repeat(300)).unwrap();
            sample(all, 3, seed).iter().map(|one| one.number).collect::<Vec<_>>()
        };
        // From Python's hashlib.
        assert_eq!([drawn(0), drawn(1)], [[61, 111, 296], [1, 47, 133]]);
    }

    proptest! {
        #![proptest_config(seeded(50))]
        #[test]
        fn any_text_survives_and_each_turn_ends_with_its_user(
            messages in prop::collection::vec((0..ROLES.len(), "x\\PC{0,9}\n?"), 0..8)
        ) {
            let mut messages: Vec<_> = messages.iter().map(|(role, text)| Message::new(ROLES[*role], text)).collect();
            messages.push(Message::new("user", "last"));
            let read = FileKind::Lines.read(&json!({"messages": messages}).to_string()).unwrap().remove(0);
            let turns = messages.iter().filter(|message| message.role == "user").count();
            prop_assert_eq!(read.up_to_turn(turns), Some(&messages[..]));
            prop_assert!(read.up_to_turn(turns + 1).is_none());
            prop_assert_eq!(&read.up_to_turn(1).unwrap().last().unwrap().role, "user");
        }
    }
}
