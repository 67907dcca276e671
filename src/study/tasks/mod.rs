//! The tasks that run a prompt: as ids, or as text for an engine that tokenizes by itself.

use super::fitting::{filled, fit_prose};
use crate::protocol::{Message, RunRequest};
use crate::results::{self, Prompt};
use crate::tokenizer::{ChatTemplate, Tokenizer};
use crate::worker::{Filler, Task, TextFit};
use crate::workload::reasoning::Marks;
use crate::workload::{Content, ESSAY, Kind, PromptSpec, Source, TaskText};
use anyhow::{Context, Result, ensure};
use std::sync::Arc;

const ALWAYS_THINKS: &str = "the model's template always has it think, even with --thinking off; its reasoning is timed, and left out of the answer and of the first text";
const CANNOT_THINK: &str =
    "the model's template has no switch for thinking, so --thinking on changes nothing";

impl TaskText<'_> {
    /// The prompt with only its system messages, and `question` as the user's words.
    fn with_system_alone(&self, question: &str, template: &ChatTemplate) -> Result<String> {
        let is_system =
            |message: &&Message| ["system", "developer"].contains(&message.role.as_str());
        let system = self.history.iter().take_while(is_system).cloned();
        template.render(&system.chain([Message::new("user", question)]).collect::<Vec<_>>())
    }

    /// The start of `ids` that is the same for any question: the system message, the tools and the template's own words.
    fn system_ids(
        &self,
        ids: &[u32],
        tokenizer: &Tokenizer,
        template: &ChatTemplate,
    ) -> Result<Vec<u32>> {
        const MARK: &str = "QUESTIONGOESHERE";
        let prompt = self.with_system_alone(MARK, template)?;
        let start = tokenizer.encode_start(prompt.split(MARK).next().unwrap_or_default())?;
        Ok(start
            .into_iter()
            .zip(ids)
            .take_while(|(own, id)| own == *id)
            .map(|(id, _)| id)
            .collect())
    }

    /// The place in `history` of the last reply that the model would have made itself.
    fn last_reply(&self) -> Option<usize> {
        let last = self.history.iter().rposition(|message| message.role == "assistant");
        last.filter(|last| self.history[..*last].iter().any(|message| message.role == "user"))
    }

    /// What an app's cache holds after that reply: the prompt that led to it, and its own text.
    fn held_ids(&self, tokenizer: &Tokenizer, template: &ChatTemplate) -> Result<Vec<u32>> {
        let Some(reply) = self.last_reply() else { return Ok(Vec::new()) };
        let prompt = template.render(&self.history[..reply])?;
        tokenizer.encode_start(&(prompt + &self.history[reply].content))
    }
}

impl PromptSpec {
    /// A generous estimate of the prompt's tokens, for an engine that tokenizes by itself.
    pub fn estimated_tokens(&self) -> usize {
        const TEMPLATE_TOKENS: usize = 128;
        const TOKENS_AROUND_A_MESSAGE: usize = 8;
        let of_text = |text: &TaskText| {
            let earlier = text.history.iter().chain(text.after);
            let earlier = earlier.map(|message| message.text().len() / 2 + TOKENS_AROUND_A_MESSAGE);
            let is_fitted = matches!(self.content, Content::Fitted { .. });
            let of_tools = text.tools.iter().map(|tool| tool.to_string().len() / 2);
            earlier.chain(of_tools).sum::<usize>()
                + if is_fitted { 0 } else { text.message.len() / 2 }
        };
        let fitted = self.fewest_tokens();
        TEMPLATE_TOKENS + fitted + fitted / 8 + self.texts().iter().map(of_text).max().unwrap_or(0)
    }

    /// Whether a user's text is surely more than `limit_tokens`. It stops as soon as that is known, since
    /// tokenizing all of a long file takes seconds and hundreds of megabytes.
    pub fn surely_exceeds(&self, limit_tokens: usize, tokenizer: &Tokenizer) -> Result<bool> {
        const PIECE_BYTES: usize = 1 << 16;
        /// An upper bound on the tokens that a cut in the middle of a word can add.
        const CUT_TOKENS: usize = 64;
        for text in self.texts() {
            let whole = text.all_texts().concat();
            let mut rest = whole.as_str();
            let mut tokens = 0;
            while rest.len() > PIECE_BYTES {
                let piece;
                (piece, rest) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
                tokens += tokenizer.encode(piece)?.len().saturating_sub(CUT_TOKENS);
                if tokens > limit_tokens {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn reuses_turns(&self, text: &TaskText) -> bool {
        self.workload.turn().is_some()
            && !self.workload.is_without_reuse()
            && text.last_reply().is_some()
    }

    /// A task that lacks only its prompt.
    fn task(&self, text: &TaskText) -> Task {
        let request = RunRequest {
            count: self.workload.output_tokens,
            visible: self.workload.kind.times_visible_text(),
            reuse: self.workload.depth > 0
                || self.reuses_turns(text)
                || self.workload.caches_system,
            schema: self.schema.as_ref().map(|schema| schema.json.clone()),
            ..RunRequest::default()
        };
        Task {
            name: text.name.clone(),
            request,
            conversation: text.conversation.map(|conversation| conversation.number),
            category: text.conversation.and_then(|conversation| conversation.category.clone()),
            is_fresh: self.workload.kind == Kind::FreshPrompts,
            images: text.images.clone(),
            example: text.example.cloned(),
            schema: self.schema.clone(),
            ..Task::default()
        }
    }

    fn record(&self, templated: bool) -> Prompt {
        let pool = if let Content::Turn { pool, .. } = &self.content { pool.clone() } else { None };
        let workload = &self.workload;
        let has_messages =
            workload.turn().is_some() || workload.has_system || workload.prompts_in_set().is_some();
        Prompt {
            name: self.name.clone(),
            in_sweep: matches!(workload.prompt, Source::Sweep { .. })
                && workload.times_whole_prompt(),
            output_tokens: workload.output_tokens,
            templated: Some(templated),
            requested_depth: (workload.depth > 0).then_some(workload.depth),
            turn: workload.turn(),
            no_reuse: workload.is_without_reuse(),
            pool,
            messages_sha256: workload.text_sha256.clone().filter(|_| has_messages),
            source: Some(self.typed()).filter(|typed| *typed != self.name),
            ..Prompt::default()
        }
    }

    fn typed(&self) -> String {
        self.workload.prompt.typed(self.workload.output_tokens)
    }

    /// One task's own ids, and whether they have the template.
    fn encode(
        &self,
        text: &TaskText,
        tokenizer: &Tokenizer,
        template: Option<&ChatTemplate>,
    ) -> Result<(Vec<u32>, bool)> {
        ensure!(
            template.is_some()
                || (text.history.is_empty()
                    && text.conversation.is_none()
                    && !self.workload.caches_system
                    && !self.workload.thinking),
            "the model has no chat template, which a conversation or a system message needs; use an instruction-tuned model, or a text file as the prompt"
        );
        let (ids, templated) = match (&self.content, template) {
            (Content::Fitted { tokens, .. }, _) => fit_prose(
                (text.message, text.closing),
                *tokens,
                &text.history,
                tokenizer,
                template,
                self.workload.kind.times_visible_text(),
            )?,
            (_, Some(template)) => {
                (tokenizer.encode_start(&template.render_whole(&text.messages())?)?, true)
            }
            (_, None) => (tokenizer.encode_start(text.message)?, false),
        };
        ensure!(
            !ids.is_empty(),
            "the prompt {} has no tokens in this vocabulary; use another text",
            self.name
        );
        Ok((ids, templated))
    }

    /// Notes whether the prompt has the model think, and has a schema wait for the end of that.
    fn allow_for_reasoning(
        &self,
        task: &mut Task,
        is_switched_on: bool,
        tokenizer: &Tokenizer,
        template: &ChatTemplate,
    ) -> Result<()> {
        /// More than any mark that opens reasoning has, with the line ends after it.
        const LAST_TOKENS: usize = 24;
        let request = &mut task.request;
        let mut open = Marks::left_open_by(
            &tokenizer.decode(&request.ids[request.ids.len().saturating_sub(LAST_TOKENS)..]),
        );
        task.warning = match (self.workload.thinking, open) {
            (false, Some(_)) if request.visible => Some(ALWAYS_THINKS),
            (true, None) if !is_switched_on => Some(CANNOT_THINK),
            _ => None,
        };
        // The reasoning is opened for the model. If it answered at once, no end mark would ever
        // start the schema.
        if request.schema.is_some() && is_switched_on && open.is_none() {
            open = Marks::in_template(template.source());
            let start = open.context("bench does not know how this model ends its reasoning, after which the schema would apply; leave out --thinking on, or --json-schema")?.start;
            request.ids.extend(tokenizer.encode(&format!("{start}\n"))?);
        }
        task.opens_reasoning = open.is_some();
        request.schema_after =
            open.filter(|_| request.schema.is_some()).map(|marks| marks.end.to_owned());
        Ok(())
    }

    /// Tokenizes each task to its length. The `Prompt` holds the first task's ids.
    pub fn fit(
        &self,
        tokenizer: &Tokenizer,
        template: Option<&ChatTemplate>,
    ) -> Result<(Prompt, Vec<Task>)> {
        let filler_ids = if self.workload.depth > 0 {
            filled("", ESSAY, self.workload.depth, tokenizer)?
        } else {
            Vec::new()
        };
        let mut tasks = Vec::new();
        let mut templated = template.is_some();
        let switches_thinking =
            template.filter(|_| self.workload.thinking).is_some_and(|template| {
                let [off, on] = [false, true].map(|thinking| {
                    template.offering(&[], thinking).render(&[Message::new("user", "Hi")]).ok()
                });
                off != on
            });
        for text in self.texts() {
            let template =
                template.map(|template| template.offering(text.tools, self.workload.thinking));
            let template = template.as_ref();
            let mut encoded = self.encode(&text, tokenizer, template);
            if let Some(conversation) = text.conversation {
                encoded =
                    encoded.with_context(|| format!("{}, {}", self.typed(), conversation.place));
            }
            let own_ids;
            (own_ids, templated) = encoded?;
            let mut task = Task { held_ids: filler_ids.clone(), ..self.task(&text) };
            if let Some(template) = template.filter(|_| self.reuses_turns(&text)) {
                task.held_ids.extend(text.held_ids(tokenizer, template)?);
            } else if let Some(template) = template.filter(|_| self.workload.caches_system) {
                task.held_ids.extend(text.system_ids(&own_ids, tokenizer, template)?);
            }
            task.request.ids = [&filler_ids[..], &own_ids].concat();
            if let Some(template) = template.filter(|_| templated) {
                self.allow_for_reasoning(&mut task, switches_thinking, tokenizer, template)?;
            }
            let request = &mut task.request;
            request.text = Some(tokenizer.decode(&request.ids));
            request.mask = tokenizer.end_ids().to_vec();
            tasks.push(task);
        }
        if let Some(spec) = self.warm_up() {
            warm_up_with(spec.fit(tokenizer, template)?.1, &mut tasks);
        }
        let RunRequest { ids, mask, .. } = tasks[0].request.clone();
        let prompt = Prompt {
            tokens: ids.len(),
            ids_sha256: results::hash_of_ids(&ids),
            ids,
            masked_ids: mask,
            ..self.record(templated)
        };
        Ok((prompt, tasks))
    }

    /// The prompt as text, for an engine that tokenizes by itself.
    pub fn as_text(&self) -> (Prompt, Vec<Task>) {
        let is_raw = self.workload.is_raw;
        let task = |text: TaskText| {
            let mut task = self.task(&text);
            let form = if is_raw { &mut task.request.text } else { &mut task.request.message };
            *form = Some(text.message.to_owned());
            if let Content::Fitted { tokens, .. } = self.content {
                task.fit = Some(TextFit { tokens, closing: text.closing.to_owned() });
            }
            task.filler = (self.workload.depth > 0)
                .then_some(Filler { prose: ESSAY, tokens: self.workload.depth });
            let request = &mut task.request;
            request.history = text.history;
            request.after = text.after.to_vec();
            request.images = text.image_parts;
            request.tools = text.tools.to_vec();
            request.thinking = self.workload.thinking;
            task
        };
        let prompt = Prompt {
            tokens: self.fixed_tokens().unwrap_or(0),
            requested_tokens: self.fixed_tokens(),
            ..self.record(!is_raw)
        };
        let mut tasks: Vec<Task> = self.texts().into_iter().map(task).collect();
        if let Some(spec) = self.warm_up() {
            warm_up_with(spec.as_text().1, &mut tasks);
        }
        (prompt, tasks)
    }
}

fn warm_up_with(mut warm_ups: Vec<Task>, tasks: &mut [Task]) {
    let warm_up = warm_ups.pop().map(Arc::new);
    tasks.iter_mut().for_each(|task| task.warm_up.clone_from(&warm_up));
}

#[cfg(test)]
mod tests;
