//! A conversation, in each of the forms that data sets give it.

use super::Image;
use super::WorkloadOptions;
use super::fields::{Fields, Unused, as_text};
use super::messages::{FORM, as_list, link_calls, read_message, read_tool, take_images};
use super::records::{FileKind, Record, parse_line};
use crate::protocol::{ImagePart, Message};
use crate::support::text;
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use std::path::Path;
use std::sync::Arc;

const MAX_IMAGES: usize = 16;
/// LLaVA's placeholder in a message for a picture that the record lists separately.
const IMAGE_MARK: &str = "<image>";
const MAX_MESSAGES: usize = 200;
const MAX_CONVERSATION_BYTES: usize = 2_000_000;
const MESSAGE_LIST_FIELDS: [&str; 4] = ["messages", "conversations", "conversation", "turns"];
/// The fields that may hold the question, and then the answer, of a record with no list of messages.
pub const QUESTIONS: [&str; 5] = ["instruction", "question", "prompt", "query", "input"];
pub const ANSWERS: [&str; 8] =
    ["expected", "ideal", "answer", "output", "completion", "response", "target", "label"];

pub struct Conversation {
    /// Its line, its row, or its place in a list, counted from 1.
    pub number: usize,
    /// The number in words for an error message, such as "line 3".
    pub place: String,
    pub messages: Vec<Message>,
    /// The tools that the model may call, in OpenAI's format.
    pub tools: Vec<Value>,
    /// The kind of task that it is, where figures are given for each kind.
    pub category: Option<String>,
    /// The pictures of its messages, which refer to them by hash.
    pub images: Vec<Arc<Image>>,
}

/// Whether the file is meant to hold conversations. Other JSON is a prompt like any text.
pub fn holds_conversations(kind: FileKind, source: &str) -> bool {
    let is_question = |json: &Value| {
        QUESTIONS.iter().chain(&MESSAGE_LIST_FIELDS).any(|key| json.get(key).is_some())
    };
    let holds_questions = match kind {
        FileKind::Document => serde_json::from_str::<Vec<Value>>(source)
            .is_ok_and(|all| all.first().is_some_and(is_question)),
        FileKind::Lines => (source.lines().filter(|line| !line.trim().is_empty())).any(|line| {
            parse_line(line).ok().is_none_or(|json| {
                json.is_string() || is_question(&json) || is_question(&json["body"])
            })
        }),
    };
    holds_questions
        || ["\"messages\"", "\"role\"", "\"conversations\""].iter().any(|key| source.contains(key))
}

impl Conversation {
    /// Reads a record as a conversation. Also gives the record's other fields.
    pub fn read(record: Record, unused: &mut Unused) -> Result<(Self, Fields)> {
        let json = match record.json {
            list @ Value::Array(_) => json!({"messages": list}),
            text @ Value::String(_) => json!({"question": text}),
            other => other,
        };
        let mut fields =
            Fields::of(json).with_context(|| format!("it is not a conversation; {FORM}"))?;
        // A line of an OpenAI batch nests its request in "body", and a promptfoo test its input in "vars".
        ["body", "vars"].iter().for_each(|name| fields.flatten(name));
        let images = take_images(&mut fields)?;

        let system =
            fields.take(&["system", "system_prompt", "instructions"]).filter(|text| text != "");
        let mut items =
            Vec::from_iter(system.map(|text| json!({"role": "system", "content": text})));
        items.extend(take_messages(&mut fields, unused)?);
        items.extend(
            fields.take_text(&ANSWERS).map(|text| json!({"role": "assistant", "content": text})),
        );
        ensure!(
            items.len() <= MAX_MESSAGES,
            "its {} messages are over the limit of {MAX_MESSAGES}; shorten it",
            items.len()
        );
        let read = |(number, item)| {
            read_message(item, unused).with_context(|| format!("message {number}"))
        };
        let mut messages = (1usize..).zip(items).map(read).collect::<Result<Vec<_>>>()?.concat();
        link_calls(&mut messages);
        ensure!(
            messages.iter().any(|message| message.role == "user"),
            "it has no user message, so there is no turn to time; add one"
        );
        place_images(images, &mut messages);
        let tools = as_list(fields.take(&["tools", "functions"]), "its tools")?;
        let tools: Vec<Value> = tools.into_iter().map(read_tool).collect::<Result<_>>()?;
        let texts = messages.iter().map(Message::text).chain(tools.iter().map(Value::to_string));
        ensure!(
            texts.map(|text| text.len()).sum::<usize>() <= MAX_CONVERSATION_BYTES,
            "its text is over the limit of 2 MB; shorten it"
        );
        Ok((
            Self {
                number: record.number,
                place: record.place,
                messages,
                tools,
                category: None,
                images: Vec::new(),
            },
            fields,
        ))
    }

    /// Opens its pictures, whose paths start from `folder`, and takes from `rest` the fields that only some studies use.
    pub fn complete(
        &mut self,
        rest: &mut Fields,
        folder: &Path,
        options: &WorkloadOptions,
    ) -> Result<()> {
        for part in self.messages.iter_mut().flat_map(|message| &mut message.images) {
            ensure!(
                self.images.len() < MAX_IMAGES,
                "its pictures are over the limit of {MAX_IMAGES}; take some out"
            );
            let image = Image::referenced(&part.url, folder)?;
            part.url.clone_from(&image.sha256);
            self.images.push(image.into());
        }
        if options.has_fresh_prompts() {
            self.category = rest.take_text(&["category"]).map(|name| text::excerpt(name.trim()));
            self.category.take_if(|name| name.is_empty());
        }
        Ok(())
    }

    /// The messages up to and including user turn number `turn`, counted from 1. `None` if it has
    /// fewer turns.
    pub fn up_to_turn(&self, turn: usize) -> Option<&[Message]> {
        let mut users =
            self.messages.iter().enumerate().filter(|(_, message)| message.role == "user");
        users.nth(turn - 1).map(|(index, _)| &self.messages[..=index])
    }
}

/// Puts each picture at the next `<image>` mark. Pictures with no mark go at the start of the first
/// user message.
fn place_images(references: Vec<String>, messages: &mut [Message]) {
    let mut references = references.into_iter().peekable();
    let is_users = |message: &&mut Message| message.role == "user";
    for message in messages.iter_mut().filter(is_users) {
        while let Some(at) =
            message.content.find(IMAGE_MARK).filter(|_| references.peek().is_some())
        {
            message.content.replace_range(at..at + IMAGE_MARK.len(), "");
            message.images.extend(references.next().map(|url| ImagePart { at, url }));
        }
    }
    if let Some(first) = messages.iter_mut().find(is_users) {
        first.images.splice(..0, references.map(|url| ImagePart { at: 0, url }));
    }
}

fn take_messages(fields: &mut Fields, unused: &mut Unused) -> Result<Vec<Value>> {
    let asked = |text: String| vec![json!({"role": "user", "content": text})];
    if let Some(instruction) = fields.take_text(&["instruction"]) {
        // Alpaca's form, where the input is what the instruction is about.
        let input = fields.take_text(&["input", "context"]).filter(|input| !input.is_empty());
        return Ok(asked(
            input.map_or(instruction.clone(), |input| format!("{instruction}\n\n{input}")),
        ));
    }
    Ok(match fields.take(&[&MESSAGE_LIST_FIELDS[..], &QUESTIONS].concat()) {
        Some(Value::Array(items)) if items.first().is_some_and(Value::is_string) => {
            // MT-Bench's form, which has no reply to put between two turns.
            if items.len() > 1 {
                unused.add("turns after the first");
            }
            asked(as_text(items[0].clone()))
        }
        Some(Value::Array(items)) => items,
        Some(question) => asked(as_text(question)),
        None => bail!("it has no list of \"messages\", and no \"question\"; {FORM}"),
    })
}

#[cfg(test)]
mod tests {
    use super::super::messages::ROLES;
    use super::super::records::tests::records;
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    const HELLO: &str = r#"{"role": "user", "content": "Hello"}"#;

    fn read(kind: FileKind, source: &str) -> (Conversation, Option<String>) {
        assert!(holds_conversations(kind, source), "{source}");
        let mut all = records(kind, source).unwrap();
        let mut unused = Unused::default();
        assert_eq!(all.len(), 1, "{source}");
        let (conversation, rest) = Conversation::read(all.remove(0), &mut unused).unwrap();
        unused.add_rest(&rest);
        (conversation, unused.warning("f"))
    }

    #[test]
    fn each_usual_shape_gives_the_same_conversation() {
        let parts = r#"[{"role": "User", "tool_calls": null, "content": [{"type": "text", "text": "Hel"}, "lo"]}]"#;
        let object = format!(r#"{{"id": 7, "messages": [{HELLO}]}}"#);
        for (kind, source) in [
            (FileKind::Lines, format!("\n{object}\n\n")),
            (FileKind::Lines, parts.to_owned()),
            (
                FileKind::Lines,
                format!(r#"{{"custom_id": "a", "method": "POST", "body": {object}}}"#),
            ),
            (FileKind::Lines, r#"{"body": {"input": "Hello"}}"#.to_owned()),
            (
                FileKind::Lines,
                r#"{"conversations": [{"from": "human", "value": "Hello"}], "tools": ""}"#
                    .to_owned(),
            ),
            (FileKind::Lines, r#"{"question_id": 1, "turns": ["Hello"]}"#.to_owned()),
            (FileKind::Lines, r#"{"question": "Hello"}"#.to_owned()),
            (FileKind::Lines, r#""Hello""#.to_owned()),
            (FileKind::Document, r#"[{"instruction": "Hello", "input": ""}]"#.to_owned()),
            (FileKind::Document, format!("[{object}]")),
            (FileKind::Document, format!("[[{HELLO}]]")),
            (FileKind::Document, format!("[{HELLO}]")),
            (FileKind::Document, object),
        ] {
            let (conversation, warning) = read(kind, &source);
            assert_eq!(
                (conversation.messages, warning),
                (vec![Message::new("user", "Hello")], None),
                "{source}"
            );
        }
    }

    #[test]
    fn each_form_of_tools_gives_the_same_conversation() {
        let user = json!({"role": "user", "content": "Tide?"});
        let arguments = json!({"port": "Hull"});
        let function = json!({"name": "tide", "parameters": {"type": "object"}});
        let openai = json!({"tools": [{"type": "function", "function": function}], "messages": [
            {"role": "system", "content": "Be brief."}, user,
            {"role": "assistant", "content": null, "tool_calls": [{"id": "call00001", "type": "function", "function": {"name": "tide", "arguments": arguments.to_string()}}]},
            {"role": "tool", "tool_call_id": "call00001", "content": "noon"},
        ]});
        let anthropic = json!({"system": "Be brief.", "tools": [{"name": "tide", "input_schema": {"type": "object"}}], "messages": [
            user, {"role": "assistant", "content": [{"type": "tool_use", "id": "call00001", "name": "tide", "input": arguments}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call00001", "content": "noon"}]},
        ]});
        let sharegpt = json!({"system": "Be brief.", "tools": json!([function]).to_string(), "conversations": [
            {"from": "human", "value": "Tide?"},
            {"from": "function_call", "value": json!({"name": "tide", "arguments": arguments}).to_string()},
            {"from": "observation", "value": "noon"},
        ]});
        let [first, others @ ..] =
            [openai, anthropic, sharegpt].map(|json| read(FileKind::Lines, &json.to_string()));
        assert_eq!(first.0.messages[2].tool_calls[0].function.arguments, arguments);
        assert_eq!(first.0.messages[3].name.as_deref(), Some("tide"));
        for (other, warning) in others {
            assert_eq!(
                (&other.messages, &other.tools, warning),
                (&first.0.messages, &first.0.tools, None)
            );
        }
    }

    #[test]
    fn each_form_of_a_picture_gives_the_same_message() {
        let with_part = |part: Value| json!([{"role": "user", "content": [part, "Who?"]}]);
        for json in [
            with_part(json!({"type": "image_url", "image_url": {"url": "a.png", "detail": "low"}})),
            with_part(json!({"type": "input_image", "image_url": "a.png"})),
            with_part(json!({"type": "image", "source": {"type": "base64", "data": "a.png"}})),
            with_part(json!({"type": "image", "path": "a.png"})),
            json!([{"role": "user", "content": "Who?", "images": ["a.png"]}]),
            json!({"image": "a.png", "conversations": [{"from": "human", "value": "<image>Who?"}]}),
            json!({"question": "Who?", "image": "a.png"}),
        ] {
            let (conversation, warning) = read(FileKind::Lines, &json.to_string());
            let parts = json!([{"type": "image_url", "image_url": {"url": "a.png"}}, {"type": "text", "text": "Who?"}]);
            assert_eq!(
                (&conversation.messages[0].for_server()["content"], warning),
                (&parts, None),
                "{json}"
            );
        }
        let between = json!({"question": "Is <image> or <image> né?", "images": ["a", "b"]});
        let parts = read(FileKind::Lines, &between.to_string()).0.messages[0].for_server();
        assert_eq!(
            [0, 2, 4].map(|place| parts["content"][place]["text"].clone()),
            ["Is ", " or ", " né?"]
        );
    }

    #[test]
    fn what_has_no_effect_is_named() {
        let line = r#"{"id": 1, "max_tokens": 9, "turns": ["a", "b"]}"#;
        assert!(
            read(FileKind::Lines, line)
                .1
                .unwrap()
                .contains(r#""max_tokens", "turns after the first";"#)
        );
        assert!(
            read(FileKind::Lines, r#"[{"role": "user", "name": "x", "content": "a"}]"#)
                .1
                .unwrap()
                .contains("\"name\"")
        );
    }

    #[test]
    fn a_bad_line_is_named_with_its_fault() {
        for (line, words) in [
            (r#"{"messages": [{"role": "user""#, "not JSON"),
            (r#"{"dialogue": []}"#, "no list of"),
            (r#"[{"role": "robot", "content": "a"}]"#, "message 1: its role \"robot\""),
            (r#"[{"role": "system", "content": "a"}]"#, "no user message"),
            (r#"[{"role": "user", "content": null}]"#, "no \"content\""),
            (r#"[{"role": "user", "content": [{"type": "image_url"}]}]"#, "no path or data"),
            (r#"[{"role": "user", "content": [{"type": "input_audio"}]}]"#, "\"input_audio\""),
            (r#"[{"role": "user", "content": "a", "video": "a.mp4"}]"#, "\"video\""),
            (r#"[{"role": "system", "content": "a", "images": ["a.png"]}]"#, "only the user's"),
            (
                r#"[{"role": "assistant", "content": "", "tool_calls": [{}]}]"#,
                "tool call has no name",
            ),
        ] {
            let mut sink = |record| Conversation::read(record, &mut Unused::default()).map(drop);
            let error = FileKind::Lines
                .read(format!("[{HELLO}]\n\n{line}").as_bytes(), &mut sink)
                .unwrap_err();
            let error = format!("{error:#}");
            assert!(error.starts_with("line 3: ") && error.contains(words), "{error}");
        }
    }

    proptest! {
        #![proptest_config(seeded(50))]
        #[test]
        fn any_text_survives_and_each_turn_ends_with_its_user(
            messages in prop::collection::vec((0..ROLES.len(), "x\\PC{0,9}\n?"), 0..8)
        ) {
            let mut messages: Vec<_> = messages.iter().map(|(role, text)| Message::new(ROLES[*role], text)).collect();
            messages.push(Message::new("user", "last"));
            let (read, _) = read(FileKind::Lines, &json!({"messages": messages}).to_string());
            let turns = messages.iter().filter(|message| message.role == "user").count();
            prop_assert_eq!(read.up_to_turn(turns), Some(&messages[..]));
            prop_assert!(read.up_to_turn(turns + 1).is_none());
            prop_assert_eq!(&read.up_to_turn(1).unwrap().last().unwrap().role, "user");
        }
    }
}
