//! A prompt for an engine that tokenizes it by itself, and whose counts are all that we have.

use super::{Task, checks};
use crate::protocol::{Generated, RunRequest};
use anyhow::{Context, Result, ensure};

const MOST_TRIES: usize = 8;
const CHARACTERS_PER_TOKEN: f64 = 4.5;
/// Added to a prompt, to see that the count still grows.
const PADDING: &str = " One, two, three, four, five.";

type Send<'a> = &'a mut dyn FnMut(RunRequest) -> Result<Generated>;

pub struct TextPrompt {
    text: String,
    is_message: bool,
    /// The engine's count for `text`, and for no text at all.
    tokens: usize,
    template_tokens: usize,
    sent: u32,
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
            tokens: 0,
            template_tokens: 0,
            sent: 0,
        };
        text_prompt.template_tokens = text_prompt.count("", send)?;
        (text_prompt.text, text_prompt.tokens) = match &task.fit {
            Some(fit) => text_prompt.fit(whole, &fit.closing, fit.tokens, send)?,
            None => (whole.clone(), text_prompt.count(whole, send)?),
        };
        let (tokens, wanted) = (text_prompt.tokens, task.fit.as_ref().map_or(0, |fit| fit.tokens));
        let padded = text_prompt.count(&(text_prompt.text.clone() + PADDING), send)?;
        ensure!(
            padded > tokens && 10 * tokens >= 9 * wanted,
            "the engine silently cuts the prompt to {tokens} tokens; give it a larger context, or use a shorter prompt"
        );
        Ok(text_prompt)
    }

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

    /// Each starts with a new number, whose first digit differs from the last one's, so no cache can help.
    fn request(&mut self, text: &str, like: &RunRequest) -> RunRequest {
        self.sent += 1;
        let text =
            Some(format!("{}{:05}. {text}", 1 + self.sent % 9, rand::random_range(0..100_000)));
        let (message, text) = if self.is_message { (text, None) } else { (None, text) };
        RunRequest { message, text, ..like.clone() }
    }

    fn count(&mut self, text: &str, send: Send) -> Result<usize> {
        let generated =
            send(self.request(text, &RunRequest { count: 1, ..RunRequest::default() }))?;
        generated.prompt_tokens.context("the engine does not say how many prompt tokens it took in")
    }

    pub fn run(&mut self, like: &RunRequest, send: Send) -> Result<Generated> {
        let request = self.request(&self.text.clone(), like);
        let generated = send(request.clone())?;
        checks::whole_reply(&request, &generated)?;
        let (taken, cached) =
            (generated.prompt_tokens.unwrap_or(0), generated.cached_tokens.unwrap_or(0));
        // The number at the start may take a few tokens more or less.
        ensure!(
            taken.abs_diff(self.tokens) <= 3 + self.tokens / 50,
            "the engine took in {taken} prompt tokens where it took {} before",
            self.tokens
        );
        // A template's opening words come before anything that we can change.
        ensure!(
            cached <= self.template_tokens.min(taken * 3 / 4),
            "the engine reused {cached} of {taken} prompt tokens from a cache; turn its prompt cache off, or use a longer prompt"
        );
        Ok(generated)
    }
}
