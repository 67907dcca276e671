//! Renders a model's Jinja chat template as transformers does, but with a fixed date.

use super::{Tokenizer, limits, ollama, python};
use crate::gguf::{Metadata, Value};
use crate::protocol::Message;
use anyhow::{Result, anyhow, bail, ensure};
use minijinja::{Environment, Error, ErrorKind, context};
use std::time::Duration;

const MAX_SOURCE_BYTES: usize = 256_000;
/// The limit on a template's steps. Real templates take a few hundred steps for one message.
const MAX_STEPS: u64 = 100_000;
const STEPS_PER_FURTHER_MESSAGE: u64 = 10_000;
const MAX_ALLOCATED_BYTES: usize = 100_000_000;
const MAX_TIME: Duration = Duration::from_millis(750);
const REMEDY: &str = "pass --raw to measure without it";

#[derive(Clone)]
pub struct ChatTemplate {
    source: String,
    bos_text: String,
    eos_text: String,
    tools: Vec<serde_json::Value>,
    thinking: bool,
}

impl ChatTemplate {
    pub fn of(metadata: &Metadata, tokenizer: &Tokenizer) -> Result<Option<Self>> {
        let source = metadata.optional("tokenizer.chat_template", Value::as_text)?;
        source
            .filter(|source| !source.trim().is_empty())
            .or_else(|| ollama::missing_template(metadata))
            .map(|source| Self::new(source, &tokenizer.bos_text(), &tokenizer.eos_text()))
            .transpose()
    }

    pub fn new(source: &str, bos_text: &str, eos_text: &str) -> Result<Self> {
        ensure!(
            source.len() <= MAX_SOURCE_BYTES,
            "the chat template is over the limit of 256 kB; {REMEDY}"
        );
        Ok(Self {
            source: without_generation_tags(source),
            bos_text: bos_text.to_owned(),
            eos_text: eos_text.to_owned(),
            tools: Vec::new(),
            thinking: false,
        })
    }

    /// The same template, for a request that offers these tools, and that may let the model think.
    pub fn offering(&self, tools: &[serde_json::Value], thinking: bool) -> Self {
        Self { tools: tools.to_vec(), thinking, ..self.clone() }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// The prompt for `messages`, which ends with the start of the reply.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let remedy = remedy(messages);
        let template = self.clone();
        let messages = messages.to_vec();
        // The error becomes a string inside the thread: it can hold the template's nested values,
        // and dropping those needs the thread's large stack.
        let render =
            move || template.render_unguarded(&messages).map_err(|error| error.to_string());
        let text = limits::within(MAX_ALLOCATED_BYTES, MAX_TIME, render).map_err(|cause| {
            anyhow!("the model's chat template cannot be used: {cause:#}; {remedy}")
        })?;
        text.map_err(|error| {
            anyhow::anyhow!(
                "the model's chat template failed ({}); {remedy}",
                crate::support::text::excerpt(&error)
            )
        })
    }

    /// Like [`Self::render`], but fails if the template leaves out a message, a call or a tool, or cuts a message short.
    ///
    /// The template may still trim a text, or take the reasoning out of an earlier reply.
    pub fn render_whole(&self, messages: &[Message]) -> Result<String> {
        let mut template = self.clone();
        let mut marked = messages.to_vec();
        let mut faults = Vec::new();
        let mark = |number: usize| format!("ENDOFMESSAGE{number}X");
        let mut add_mark = |text: &mut String, fault: String| {
            *text += &mark(faults.len());
            faults.push(fault);
        };
        let remedy = remedy(messages);
        for Message { role, content, tool_calls, .. } in &mut marked {
            if tool_calls.is_empty() || !content.is_empty() {
                add_mark(content, format!("the {role} message; {remedy}"));
            }
            for call in tool_calls {
                add_mark(
                    &mut call.function.name,
                    "a tool call; write the call into \"content\" as the model does".to_owned(),
                );
            }
        }
        for tool in &mut template.tools {
            if let Some(serde_json::Value::String(name)) = tool.pointer_mut("/function/name") {
                add_mark(name, "the tools; describe them in the system message, or use a model that takes tools".to_owned());
            }
        }
        let with_marks = template.render(&marked)?;
        if let Some(number) = (0..faults.len()).find(|number| !with_marks.contains(&mark(*number)))
        {
            bail!("the model's chat template drops {}", faults[number]);
        }
        self.render(messages)
    }

    /// Renders with no limit on memory or time. There is no loader, so a template can read no file.
    fn render_unguarded(&self, messages: &[Message]) -> Result<String, Error> {
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        let further_messages = (messages.len().saturating_sub(1) + self.tools.len()) as u64;
        environment.set_fuel(Some(MAX_STEPS + STEPS_PER_FURTHER_MESSAGE * further_messages));
        python::imitate(&mut environment);
        environment.add_function("strftime_now", pinned_date);
        environment.add_function("raise_exception", |message: String| {
            Err::<String, _>(Error::new(ErrorKind::InvalidOperation, message))
        });
        let variables = context! {
            messages,
            tools => (!self.tools.is_empty()).then_some(&self.tools),
            documents => (),
            add_generation_prompt => true,
            enable_thinking => self.thinking,
            bos_token => self.bos_text,
            eos_token => self.eos_text,
        };
        environment.render_str(&self.source, variables)
    }
}

fn remedy(messages: &[Message]) -> &'static str {
    if messages.len() > 1 {
        "give it only roles that it takes, in an order that it takes"
    } else {
        REMEDY
    }
}

/// Neutralizes `{% generation %}` tags, which only mark text for training and are not a part of
/// Jinja.
fn without_generation_tags(source: &str) -> String {
    let tags = source.split("{%").enumerate().map(|(index, part)| {
        let word = part.split_once("%}").map(|(tag, _)| tag.trim_matches(['-', '+', ' ']));
        match word {
            Some("generation") if index > 0 => part.replacen("generation", "if true", 1),
            Some("endgeneration") if index > 0 => part.replacen("endgeneration", "endif", 1),
            _ => part.to_owned(),
        }
    });
    tags.collect::<Vec<_>>().join("{%")
}

/// Formats noon of 26 July 2024, the date that Llama 3's templates fall back to.
fn pinned_date(format: &str) -> String {
    const FIELDS: [(&str, &str); 13] = [
        ("%Y", "2024"),
        ("%y", "24"),
        ("%m", "07"),
        ("%B", "July"),
        ("%b", "Jul"),
        ("%d", "26"),
        ("%-d", "26"),
        ("%A", "Friday"),
        ("%a", "Fri"),
        ("%H", "12"),
        ("%M", "00"),
        ("%S", "00"),
        ("%F", "2024-07-26"),
    ];
    FIELDS.iter().fold(format.to_owned(), |text, (field, value)| text.replace(field, value))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::llama_cpp_data;

    fn render(source: &str) -> Result<String> {
        ChatTemplate::new(source, "<s>", "</s>")?.render(&[Message::new("user", "Hi {{ 1 }}")])
    }

    #[test]
    fn the_date_is_pinned_and_the_message_stays_text() {
        let source = "{{ bos_token }}{{ strftime_now('%d %b %Y') }} {%- generation %} {{ messages[0].content.strip() }}{% endgeneration %}";
        assert_eq!(render(source).unwrap(), "<s>26 Jul 2024 Hi {{ 1 }}");
    }

    #[test]
    fn endless_loops_and_includes_fail_with_a_remedy() {
        let endless =
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        for source in
            [endless, "{% include 'Cargo.toml' %}", "{% if %}", "{{ raise_exception('no') }}"]
        {
            assert!(render(source).unwrap_err().to_string().contains("--raw"), "{source}");
        }
    }

    #[test]
    #[ignore = "needs llama.cpp's source; .ci/run provides it"]
    fn published_templates_open_the_reply_with_thinking_off() {
        let no_thought = "<|im_start|>assistant\n<think>\n\n</think>\n\n";
        for (file, start, end) in [
            ("Qwen-Qwen3-0.6B", "<|im_start|>user\nHi", no_thought),
            ("Qwen3.5-4B", "<|im_start|>user\nHi", no_thought),
            (
                "Qwen-Qwen2.5-7B-Instruct",
                "<|im_start|>system\nYou are Qwen",
                "<|im_start|>assistant\n",
            ),
            ("LFM2.5-Instruct", "<s><|im_start|>user\nHi", "<|im_end|>\n<|im_start|>assistant\n"),
            ("LFM2.5-8B-A1B", "<s><|im_start|>user\nHi", "<|im_end|>\n<|im_start|>assistant\n"),
            (
                "meta-llama-Llama-3.2-3B-Instruct",
                "<s><|start_header_id|>system",
                "assistant<|end_header_id|>\n\n",
            ),
            ("google-gemma-2-2b-it", "<s><start_of_turn>user\nHi", "<start_of_turn>model\n"),
        ] {
            let source =
                std::fs::read_to_string(llama_cpp_data(&format!("templates/{file}.jinja")))
                    .unwrap();
            let text = render(&source).unwrap();
            assert!(text.starts_with(start) && text.ends_with(end), "{file}: {text:?}");
        }
    }
}
