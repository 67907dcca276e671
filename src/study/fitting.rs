//! Fits prose to an exact number of tokens.

use crate::protocol::Message;
use crate::tokenizer::{ChatTemplate, Tokenizer};
use anyhow::{Context, Result, ensure};

/// The first `tokens` ids of `head` followed by the prose, which is repeated as often as needed.
///
/// It cuts ids and not text, since no text is sure to give a wanted count.
pub fn filled(head: &str, prose: &str, tokens: usize, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
    // Line ends are made LF in case a checkout changed them.
    let prose = prose.replace('\r', "");
    let copies = tokens / tokenizer.encode(&prose)?.len().max(1) + 2;
    let mut ids = tokenizer.encode_start(&format!("{head}{}", prose.repeat(copies)))?;
    ensure!(
        ids.len() >= tokens,
        "the vocabulary cannot spell the built-in prompts; give --prompt a text file"
    );
    ids.truncate(tokens);
    Ok(ids)
}

/// What a template puts around the user's prose.
struct Frame {
    head: String,
    tail_ids: Vec<u32>,
    tokens: usize,
}

impl Frame {
    fn new(
        template: &ChatTemplate,
        history: &[Message],
        closing: &str,
        tokenizer: &Tokenizer,
    ) -> Result<Self> {
        const MARK: &str = "MESSAGEGOESHERE";
        let text = template.render_whole(&[history, &[Message::new("user", MARK)]].concat())?;
        let (head, tail) = text.split_once(MARK).context(
            "the model's chat template drops the message; pass --raw to measure without it",
        )?;
        let tail_ids = tokenizer.encode(&format!("{closing}{tail}"))?;
        let tokens = tokenizer.encode_start(head)?.len() + tail_ids.len();
        Ok(Self { head: head.to_owned(), tail_ids, tokens })
    }
}

/// Gives `tokens` ids, and whether the template fitted in them. A `history` comes on top of that
/// count: the user's message is as long as it would be without. So does a template that does not
/// fit, if `times_visible_text`, since a model would not answer without it.
pub fn fit_prose(
    (prose, closing): (&str, &str),
    tokens: usize,
    history: &[Message],
    tokenizer: &Tokenizer,
    template: Option<&ChatTemplate>,
    times_visible_text: bool,
) -> Result<(Vec<u32>, bool)> {
    if let Some(template) = template {
        let bare = Frame::new(template, &[], closing, tokenizer)?;
        let prose_tokens = tokens.checked_sub(bare.tokens).filter(|room| *room > 0);
        if prose_tokens.is_some() || !history.is_empty() || times_visible_text {
            let frame = Frame::new(template, history, closing, tokenizer)?;
            let before_tail = frame.tokens - frame.tail_ids.len() + prose_tokens.unwrap_or(tokens);
            let ids = filled(&frame.head, prose, before_tail, tokenizer)?;
            return Ok(([ids, frame.tail_ids].concat(), true));
        }
    }
    let closing_ids = tokenizer.encode(closing)?;
    let ids = filled("", prose, tokens.saturating_sub(closing_ids.len()), tokenizer)?;
    Ok(([ids, closing_ids].concat(), false))
}
