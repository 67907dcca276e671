//! The error for logits that are NaN or infinite.

use anyhow::Result;

/// The error of a pick among logits of which one is NaN or infinite.
#[derive(Debug)]
pub struct NotFinite;

impl NotFinite {
    /// Ignores this error in a pick after dummy tokens, since it matters only if a real prompt
    /// causes it.
    pub fn ignore(pick: Result<u32>) -> Result<()> {
        match pick {
            Err(error) if !error.is::<Self>() => Err(error),
            _ => Ok(()),
        }
    }
}

impl std::fmt::Display for NotFinite {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("the model produced a logit that is not finite (NaN or infinity), so its timing would mean nothing; check the file, or try another backend")
    }
}
