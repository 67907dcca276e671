//! A prompt for an engine that tokenizes it by itself, so that only the engine's counts tell its
//! length.
//!
//! Each request starts with an "opening": a six-digit number that keeps the engine from reusing a
//! cached prompt.

use super::{Task, checks};
use crate::protocol::{Generated, Message, RunRequest};
use crate::support::lists::unique;
use anyhow::{Context, Result, ensure};

const MOST_TRIES: usize = 8;
const CHARACTERS_PER_TOKEN: f64 = 4.5;
/// Text that is added to a prompt, to check that the engine's count still grows.
const PADDING: &str = " One, two, three, four, five.";
const NO_COUNT: &str = "does not say how much of a prompt it reused";
const NOT_REUSED: &str = "did not keep its cache, so the whole prompt was timed";
const ERRATIC: &str = "the engine gave two different replies to one prompt, so its output cannot be compared with another result's; turn off any sampling in it";
/// The last five digits of an untimed request's opening. They are fixed, so that every invocation
/// cuts a text to the same length.
const UNTIMED_NUMBER: u32 = 10_427;
/// The most tokens that an opening takes as raw text: one for each of its bytes, a
/// beginning-of-text token and a leading space.
const MOST_OPENING_TOKENS: usize = 10;

/// A function that sends one `run` request to the worker.
pub type Send<'a> = &'a mut dyn FnMut(RunRequest) -> Result<Generated>;

/// A text prompt that has been cut to length, with what is known of how the engine counts it.
pub struct TextPrompt {
    text: String,
    is_message: bool,
    /// The filler of `--depth`. It opens the first message, which may be in `history`.
    filler: String,
    history: Vec<Message>,
    /// The fields of every request that add to its token count: `tools`, `after` and `thinking`.
    additions: RunRequest,
    /// The engine's count for the whole prompt.
    tokens: usize,
    /// The engine's count for an empty text.
    template_tokens: usize,
    /// The number of openings made so far.
    sent: u32,
    /// The reply to the prompt with a fixed opening, and the number of tokens that was asked for.
    repeatable_reply: Option<(String, usize)>,
    /// Whether the prompt with the fixed opening got two different replies.
    is_erratic: bool,
    /// The `other_model` of the first run. `None` before that run.
    answered_by: Option<Option<String>>,
}

impl TextPrompt {
    /// Cuts the task's text to its length by untimed requests, and fails if the engine cuts it further.
    pub fn find(task: &Task, send: Send) -> Result<Self> {
        let request = &task.request;
        let whole = request
            .message
            .as_ref()
            .or(request.text.as_ref())
            .context("the prompt has neither ids nor text")?;
        let mut text_prompt = Self {
            text: whole.clone(),
            is_message: request.message.is_some(),
            filler: String::new(),
            history: Vec::new(),
            additions: RunRequest { thinking: request.thinking, ..RunRequest::default() },
            tokens: 0,
            template_tokens: 0,
            sent: 0,
            repeatable_reply: None,
            is_erratic: false,
            answered_by: None,
        };
        text_prompt.template_tokens = text_prompt.count("", send)?;
        (text_prompt.text, text_prompt.tokens) = match &task.fit {
            Some(fit) => text_prompt.fit(whole, &fit.closing, fit.tokens, send)?,
            None => (whole.clone(), text_prompt.count(whole, send)?),
        };
        let mut wanted = task.fit.as_ref().map_or(0, |fit| fit.tokens);
        if let Some(filler) = &task.filler {
            let with_template = text_prompt.template_tokens + filler.tokens;
            text_prompt.filler = text_prompt.fit(filler.prose, "\n\n", with_template, send)?.0;
            wanted += filler.tokens;
        }
        if task.filler.is_some() || !request.history.is_empty() {
            text_prompt.history.clone_from(&request.history);
            text_prompt.tokens = text_prompt.count(&text_prompt.text.clone(), send)?;
        }
        if request.has_tools() {
            text_prompt.add_tools(request, send)?;
        }
        let tokens = text_prompt.tokens;
        let padded = text_prompt.count(&(text_prompt.text.clone() + PADDING), send)?;
        ensure!(
            padded > tokens && 10 * tokens >= 9 * wanted,
            "the engine silently cuts the prompt to {tokens} tokens; give it a larger context, or use a shorter prompt"
        );
        text_prompt.check_history_is_whole(padded - tokens, send)?;
        text_prompt.ask_for_repeatable_reply(task, send)?;
        Ok(text_prompt)
    }

    /// The user's last message, or the raw text, as it was cut to length.
    pub fn into_text(self) -> String {
        self.text
    }

    /// Adds the request's tools to the prompt. Fails if the engine drops them, which shows in a
    /// count that does not grow.
    fn add_tools(&mut self, request: &RunRequest, send: Send) -> Result<()> {
        /// The opening may take this many tokens more or less.
        const SLACK_TOKENS: usize = 3;
        self.additions.after.clone_from(&request.after);
        let without = self.count(&self.text.clone(), send)?;
        self.additions.tools.clone_from(&request.tools);
        self.tokens = self.count(&self.text.clone(), send)?;
        ensure!(
            request.tools.is_empty() || self.tokens > without + SLACK_TOKENS,
            "the engine silently drops the tools; give it a template that takes them, or describe them in the system message"
        );
        Ok(())
    }

    /// Gets an untimed reply that other results can be compared with. A timed run's reply cannot
    /// serve for that, since its prompt has a random opening.
    fn ask_for_repeatable_reply(&mut self, task: &Task, send: Send) -> Result<()> {
        let like = RunRequest { reuse: false, ..task.request.clone() };
        let request = self.request(&self.opening(0, UNTIMED_NUMBER), &self.text, &like);
        let reply = send(request.clone())?.pieces.concat();
        // One conversation of a data set is enough to show whether the engine repeats itself.
        let is_asked_twice = task.conversation.is_none_or(|number| number == 1);
        self.is_erratic = is_asked_twice && send(request)?.pieces.concat() != reply;
        self.repeatable_reply = (!self.is_erratic).then_some((reply, like.count));
        Ok(())
    }

    /// Fails if the engine drops an earlier message, which shows in a count that does not grow with
    /// that message.
    fn check_history_is_whole(&mut self, padding_tokens: usize, send: Send) -> Result<()> {
        // To fit a context, servers drop the oldest messages or those in the middle. Most keep a
        // system message, and some keep the first question too.
        let messages = self.history.len();
        let first_turn = self.history.iter().take_while(|message| message.role == "system").count();
        let places = unique([0, first_turn, first_turn + 1, messages / 2]);
        for place in places.into_iter().filter(|place| *place < messages) {
            let mut request = self.counting_request(&self.text.clone());
            request.history[place].content += PADDING;
            // Half of the padding's tokens is enough, since the opening may take a token more or
            // less.
            ensure!(
                2 * count_of(request, send)?.saturating_sub(self.tokens) > padding_tokens,
                "the engine silently drops earlier messages, and takes in only {} tokens; give it a larger context and a template that keeps every message, or use a shorter conversation",
                self.tokens
            );
        }
        Ok(())
    }

    /// Repeats or cuts `prose` until the engine counts about `wanted` tokens. Returns the text and
    /// its count.
    fn fit(
        &mut self,
        prose: &str,
        closing: &str,
        wanted: usize,
        send: Send,
    ) -> Result<(String, usize)> {
        let own_tokens = wanted.saturating_sub(self.template_tokens);
        let mut characters = (CHARACTERS_PER_TOKEN * own_tokens as f64) as usize;
        let mut best: Option<(String, usize)> = None;
        for _ in 0..MOST_TRIES {
            let text: String =
                prose.chars().cycle().take(characters).chain(closing.chars()).collect();
            let tokens = self.count(&text, send)?;
            if best.as_ref().is_none_or(|(_, best)| tokens.abs_diff(wanted) < best.abs_diff(wanted))
            {
                best = Some((text, tokens));
            }
            if tokens == wanted || characters == 0 {
                break;
            }
            let per_token = (characters + closing.len()) as f64
                / tokens.saturating_sub(self.template_tokens).max(1) as f64;
            let change =
                (wanted as f64 - tokens as f64) * per_token.clamp(1.0, 2.0 * CHARACTERS_PER_TOKEN);
            characters = characters.saturating_add_signed(change as isize);
        }
        best.context("the prompt was never sent")
    }

    /// An opening whose first digit differs from the last opening's, so that the engine cannot
    /// reuse the last prompt from its cache.
    fn next_opening(&mut self, number: u32) -> String {
        self.sent += 1;
        self.opening(1 + self.sent % 9, number)
    }

    fn opening(&self, first_digit: u32, number: u32) -> String {
        format!("{first_digit}{number:05}. {}", self.filler)
    }

    fn request(&self, opening: &str, text: &str, like: &RunRequest) -> RunRequest {
        let mut history = self.history.clone();
        let mut text = text.to_owned();
        history.first_mut().map_or(&mut text, |first| &mut first.content).insert_str(0, opening);
        let (message, text) = if self.is_message { (Some(text), None) } else { (None, Some(text)) };
        let RunRequest { after, tools, thinking, .. } = self.additions.clone();
        RunRequest { message, text, history, after, tools, thinking, ..like.clone() }
    }

    fn counting_request(&mut self, text: &str) -> RunRequest {
        let opening = self.next_opening(UNTIMED_NUMBER);
        self.request(&opening, text, &RunRequest { count: 1, ..RunRequest::default() })
    }

    fn count(&mut self, text: &str, send: Send) -> Result<usize> {
        count_of(self.counting_request(text), send)
    }

    pub fn run(&mut self, like: &RunRequest, is_server: bool, send: Send) -> Result<Generated> {
        // The number is random, since a server may still hold the prompts of an earlier invocation.
        let opening = self.next_opening(rand::random_range(UNTIMED_NUMBER + 1..100_000));
        let mut held_tokens = 0;
        if like.reuse {
            // Puts the earlier messages in the cache by sending them as a prompt. Generating them
            // would not do, since the engine's own replies differ from those in the conversation's
            // file.
            let one_token = RunRequest { count: 1, reuse: true, ..RunRequest::default() };
            held_tokens = send(self.request(&opening, "?", &one_token))?.prompt_tokens.unwrap_or(0);
        }
        let mut request = self.request(&opening, &self.text, like);
        let mut generated = send(request.clone())?;
        // A server may be off by one token. The worker has already warned of that.
        if is_server && generated.count().abs_diff(request.count) == 1 {
            request.count = generated.count();
        }
        checks::whole_reply(&request, &generated)?;
        ensure!(
            *self.answered_by.get_or_insert(generated.other_model.clone()) == generated.other_model,
            "another model answered than in this case's earlier runs; have the server load only one model"
        );
        let repeatable = self.repeatable_reply.as_ref().filter(|(_, count)| *count == like.count);
        generated.repeatable_text = repeatable.map(|(text, _)| text.clone());
        generated.warnings.extend(self.is_erratic.then(|| ERRATIC.to_owned()));
        generated.added_template |= !self.is_message && self.template_tokens > MOST_OPENING_TOKENS;
        let taken = generated.prompt_tokens.unwrap_or(0);
        let cached = generated.cached_tokens.unwrap_or(0);
        // The number at the start may take a few tokens more or less.
        ensure!(
            taken.abs_diff(self.tokens) <= 3 + self.tokens / 50,
            "the engine took in {taken} prompt tokens where it took {} before",
            self.tokens
        );
        if like.reuse {
            ensure!(
                cached < taken,
                "the engine says that it reused {cached} of {taken} prompt tokens, which leaves none to time; check its log"
            );
            ensure!(
                cached <= held_tokens,
                "the engine reused {cached} prompt tokens where only {held_tokens} were held; turn off any further cache"
            );
            let caveat = match generated.cached_tokens {
                None => Some(NO_COUNT),
                Some(0) => Some(NOT_REUSED),
                Some(_) => None,
            };
            generated.caveats.extend(caveat.map(str::to_owned));
            return Ok(generated);
        }
        // The template's first tokens come before our opening, so the engine may reuse those.
        ensure!(
            cached <= self.template_tokens.min(taken * 3 / 4),
            "the engine reused {cached} of {taken} prompt tokens from a cache; turn its prompt cache off, or use a longer prompt"
        );
        Ok(generated)
    }
}

/// The engine's count of a request's prompt.
fn count_of(request: RunRequest, send: Send) -> Result<usize> {
    send(request)?
        .prompt_tokens
        .context("the engine does not say how many prompt tokens it took in")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::hash;
    use crate::worker::TextFit;
    use std::collections::HashSet;

    /// Three runs on an engine that answers as `reply` says, each with the prompt that was timed.
    fn invocation(mut reply: impl FnMut(&str) -> String) -> Vec<(String, Generated)> {
        let message = Some("The tide came in. ".to_owned());
        let request = RunRequest { message, count: 2, ..RunRequest::default() };
        let fit = Some(TextFit { tokens: 80, closing: String::new() });
        let task = Task { request, fit, ..Task::default() };
        let mut answer = |request: RunRequest| {
            let prompt = request.message.unwrap();
            // As with some tokenizers, the count depends on the digits.
            let prompt_tokens = prompt.len() / 4 + usize::from(prompt.as_bytes()[5] % 2);
            let generated = Generated {
                token_ms: vec![1.0],
                tokens: Some(request.count),
                pieces: vec![reply(&prompt)],
                prompt_tokens: Some(prompt_tokens),
                ..Generated::default()
            };
            (prompt, generated)
        };
        let mut found = TextPrompt::find(&task, &mut |request| Ok(answer(request).1)).unwrap();
        let run = |_| {
            let mut timed = String::new();
            let generated = found.run(&task.request, true, &mut |request| {
                let (prompt, generated) = answer(request);
                timed = prompt;
                Ok(generated)
            });
            (timed, generated.unwrap())
        };
        (0..3).map(run).collect()
    }

    #[test]
    fn invocations_give_one_output_although_their_timed_prompts_differ() {
        let of_prompt = |prompt: &str| hash::sha256(prompt.as_bytes());
        let invocations: Vec<_> = (0..8).map(|_| invocation(of_prompt)).collect();
        let timed = invocations.iter().map(|runs| runs.iter().map(|(prompt, _)| prompt).collect());
        assert_eq!(timed.collect::<HashSet<Vec<_>>>().len(), invocations.len());

        let output = invocations[0][0].1.repeatable_text.clone();
        assert!(output.is_some());
        assert!(invocations.iter().flatten().all(|(_, run)| run.repeatable_text == output));
        assert_ne!(invocation(str::to_uppercase)[0].1.repeatable_text, output);
    }

    #[test]
    fn an_engine_that_does_not_repeat_itself_has_no_output_to_compare() {
        let mut replies = 0..;
        let (_, run) = invocation(|_| replies.next().unwrap().to_string()).remove(0);
        assert_eq!((run.repeatable_text, run.warnings), (None, vec![ERRATIC.to_owned()]));
    }
}
