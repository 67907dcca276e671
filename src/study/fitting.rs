//! Fits prose to an exact number of tokens.

use crate::tokenizer::{ChatTemplate, Tokenizer};
use anyhow::{Result, bail, ensure};

/// Cuts ids and not text, since no text is sure to give a wanted count. Also says if the template fitted.
pub fn fit_prose(
    prose: &str,
    closing: &str,
    tokens: usize,
    tokenizer: &Tokenizer,
    template: Option<&ChatTemplate>,
) -> Result<(Vec<u32>, bool)> {
    const MARK: &str = "MESSAGEGOESHERE";
    // Line ends are made LF in case a checkout changed them.
    let prose = prose.replace('\r', "");
    let filled = |head: &str, tokens: usize| {
        let copies = tokens / tokenizer.encode(&prose)?.len().max(1) + 2;
        let mut ids = tokenizer.encode_start(&format!("{head}{}", prose.repeat(copies)))?;
        ensure!(
            ids.len() >= tokens,
            "the vocabulary cannot spell the built-in prompts; give --prompt a text file"
        );
        ids.truncate(tokens);
        Ok(ids)
    };
    if let Some(template) = template {
        let frame = template.render(MARK)?;
        let Some((head, tail)) = frame.split_once(MARK) else {
            bail!("the model's chat template drops the message; pass --raw to measure without it")
        };
        let tail_ids = tokenizer.encode(&format!("{closing}{tail}"))?;
        if tokenizer.encode_start(head)?.len() + tail_ids.len() < tokens {
            return Ok(([filled(head, tokens - tail_ids.len())?, tail_ids].concat(), true));
        }
    }
    let closing_ids = tokenizer.encode(closing)?;
    Ok(([filled("", tokens.saturating_sub(closing_ids.len()))?, closing_ids].concat(), false))
}
