//! One workload with its text, which a result does not hold.

use super::conversation::Conversation;
use super::{Example, Image, Kind, Schema, Source, Workload};
use crate::protocol::{ImagePart, Message};
use crate::support::hash;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::path::PathBuf;
use std::sync::Arc;

const WARM_UP: &str = "Name three rivers, and say where each of them flows.";
const WARM_UP_OUTPUT_TOKENS: usize = 16;

#[derive(Clone)]
pub enum Content {
    /// Repeated or cut so that, with each task's closing words, it gives exactly `tokens`.
    Fitted {
        prose: Arc<str>,
        tokens: usize,
        tasks: &'static [(&'static str, &'static str)],
    },
    Whole(Arc<str>),
    /// User turn `number` of each conversation. The conversation of median length comes first.
    Turn {
        number: usize,
        conversations: Vec<Arc<Conversation>>,
        pool: Option<Pool>,
    },
    Examples(Arc<[Arc<Example>]>),
}

/// The conversations of a file that a case runs, each once in every round.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pool {
    /// The line of each, or its place in a list, counted from 1.
    pub conversations: Vec<usize>,
    /// How many conversations the file has.
    pub available: usize,
    /// The seed of the sample. Null if all were taken.
    pub seed: Option<u64>,
}

/// The prompt of one case.
#[derive(Clone)]
pub struct PromptSpec {
    /// The workload's name, numbered if another prompt of the study has it too.
    pub name: String,
    pub workload: Workload,
    pub content: Content,
    pub path: Option<PathBuf>,
    pub schema: Option<Arc<Schema>>,
    pub(super) system: Option<Arc<str>>,
    pub(super) image: Option<Arc<Image>>,
}

/// One task's words, before any template.
pub struct TaskText<'a> {
    pub name: String,
    /// What comes before the user's message.
    pub history: Vec<Message>,
    pub message: &'a str,
    /// The places of the pictures in that message.
    pub image_parts: Vec<ImagePart>,
    /// The pictures of all its messages.
    pub images: Vec<Arc<Image>>,
    /// The tool calls and tool results that follow the user's message.
    pub after: &'a [Message],
    pub tools: &'a [Value],
    pub example: Option<&'a Arc<Example>>,
    /// The instruction that ends a message whose prose is cut to length.
    pub closing: &'a str,
    pub conversation: Option<&'a Conversation>,
}

impl<'a> TaskText<'a> {
    /// This text as the turn of `conversation` whose user message is `last`.
    fn within(mut self, conversation: &'a Conversation, last: &Message) -> Self {
        self.image_parts.extend(last.images.clone());
        let parts = self.history.iter().chain([last]).flat_map(|message| &message.images);
        self.images.extend(conversation.images.iter().take(parts.count()).cloned());
        Self { conversation: Some(conversation), tools: &conversation.tools, ..self }
    }

    pub fn messages(&self) -> Vec<Message> {
        let last =
            Message { images: self.image_parts.clone(), ..Message::new("user", self.message) };
        [&self.history[..], &[last], self.after].concat()
    }

    /// The text of each message, and of each tool.
    pub fn all_texts(&self) -> Vec<String> {
        self.messages()
            .iter()
            .map(Message::text)
            .chain(self.tools.iter().map(Value::to_string))
            .collect()
    }
}

impl PromptSpec {
    /// The tasks that make one round.
    pub fn texts(&self) -> Vec<TaskText<'_>> {
        let text = |name: &str, history: &[Message], message| {
            let mut history = history.to_vec();
            match (&self.system, history.first_mut()) {
                // Many templates take only one system message.
                (Some(system), Some(own)) if own.role == "system" => {
                    own.content = format!("{system}\n\n{}", own.content)
                }
                (Some(system), _) => history.insert(0, Message::new("system", system)),
                (None, _) => {}
            }
            let name = format!("{} {name}", self.name).trim_end().to_owned();
            TaskText {
                name,
                history,
                message,
                image_parts: self
                    .image
                    .iter()
                    .map(|image| ImagePart { at: 0, url: image.sha256.clone() })
                    .collect(),
                images: self.image.iter().cloned().collect(),
                after: &[],
                tools: &[],
                example: None,
                closing: "",
                conversation: None,
            }
        };
        match &self.content {
            Content::Fitted { prose, tasks, .. } => tasks
                .iter()
                .map(|(name, closing)| TaskText { closing, ..text(name, &[], &**prose) })
                .collect(),
            Content::Whole(whole) => vec![text("", &[], whole)],
            Content::Turn { number, conversations, .. } => conversations
                .iter()
                .filter_map(|one| {
                    let (last, history) = one.up_to_turn(*number)?.split_last()?;
                    let has_others = self.workload.prompt.sample().is_some();
                    let name = if has_others { one.place.as_str() } else { "" };
                    Some(text(name, history, &last.content).within(one, last))
                })
                .collect(),
            Content::Examples(examples) => examples
                .iter()
                .filter_map(|example| {
                    let Conversation { place, messages, .. } = &example.conversation;
                    let last = messages.iter().rposition(|message| message.role == "user")?;
                    Some(TaskText {
                        after: &messages[last + 1..],
                        example: Some(example),
                        ..text(place, &messages[..last], &messages[last].content)
                            .within(&example.conversation, &messages[last])
                    })
                })
                .collect(),
        }
    }

    /// The pictures of all its tasks.
    pub fn images(&self) -> impl Iterator<Item = &Arc<Image>> {
        let conversations: Vec<(&Conversation, &[Message])> = match &self.content {
            Content::Turn { number, conversations, .. } => conversations
                .iter()
                .filter_map(|one| Some((&**one, one.up_to_turn(*number)?)))
                .collect(),
            Content::Examples(all) => {
                all.iter().map(|one| (&one.conversation, &one.conversation.messages[..])).collect()
            }
            Content::Fitted { .. } | Content::Whole(_) => Vec::new(),
        };
        let of_messages = conversations.into_iter().flat_map(|(conversation, messages)| {
            conversation
                .images
                .iter()
                .take(messages.iter().map(|message| message.images.len()).sum())
        });
        self.image.iter().chain(of_messages)
    }

    pub fn has_images(&self) -> bool {
        self.images().next().is_some()
    }

    /// The positions to leave for the pictures of its largest task.
    pub fn image_room_tokens(&self) -> usize {
        let of_task = |text: &TaskText| text.images.iter().map(|image| image.most_tokens()).sum();
        let texts = if self.has_images() { self.texts() } else { Vec::new() };
        texts.iter().map(of_task).max().unwrap_or(0)
    }

    /// A separate prompt for warming up, if the workload's own prompts must stay unseen.
    pub fn warm_up(&self) -> Option<Self> {
        let Workload { kind, is_raw, output_tokens, .. } = self.workload;
        let source = Source::Named { name: "warm-up".to_owned() };
        let output_tokens = output_tokens.min(WARM_UP_OUTPUT_TOKENS);
        let mut spec = Self::new(source, Content::Whole(WARM_UP.into()), output_tokens);
        spec.workload.kind = Kind::Visible;
        spec.workload.is_raw = is_raw;
        (kind == Kind::FreshPrompts).then_some(spec)
    }

    /// The hash of every task's messages and tools, unless the prompt's name says what they are.
    pub(super) fn text_sha256(&self) -> Option<String> {
        let is_named = self.system.is_none()
            && self.image.is_none()
            && matches!(self.content, Content::Fitted { .. });
        (!is_named).then(|| {
            let of_task = |text: &TaskText| match text.tools {
                [] => json!(text.messages()).to_string(),
                tools => json!([text.messages(), tools]).to_string(),
            };
            let tasks: Vec<_> = self.texts().iter().map(of_task).collect();
            hash::sha256(format!("[{}]", tasks.join(",")).as_bytes())
        })
    }

    /// The number of tokens in, unless it depends on the tokenizer.
    pub fn fixed_tokens(&self) -> Option<usize> {
        let is_fixed = matches!(self.content, Content::Fitted { .. })
            && self.system.is_none()
            && self.image.is_none();
        is_fixed.then(|| self.fewest_tokens())
    }

    /// A lower bound on the prompt's tokens, whatever the tokenizer.
    pub fn fewest_tokens(&self) -> usize {
        let own_tokens = if let Content::Fitted { tokens, .. } = self.content { tokens } else { 1 };
        self.workload.depth + own_tokens
    }

    pub(super) fn new(prompt: Source, content: Content, output_tokens: usize) -> Self {
        let workload = Workload { prompt, output_tokens, ..Workload::default() };
        Self {
            name: workload.name(),
            workload,
            content,
            path: None,
            schema: None,
            system: None,
            image: None,
        }
    }
}
