//! Constrains a reply to a JSON schema, by picking the likeliest token that the schema allows.

use crate::backend::{SteppedEngine, greedy};
use crate::protocol::RunRequest;
use crate::support::text;
use crate::tokenizer::Tokenizer;
use anyhow::{Context, Result, anyhow};
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};
use std::sync::Arc;

/// The white space allowed between JSON tokens, which is enough to indent. Without a limit, a small
/// model can emit white space for ever.
const WHITE_SPACE: &str = r"[\x20\x0A\x0D\x09]{1,20}";

/// A vocabulary, indexed for masking. An app builds the index once, so that is not timed.
pub struct IndexedVocabulary(ParserFactory);

impl IndexedVocabulary {
    pub fn of(tokenizer: &Tokenizer) -> Result<Self> {
        let control = || vec![TokTrie::SPECIAL_TOKEN_MARKER];
        let tokens: Vec<_> = tokenizer
            .token_bytes()
            .into_iter()
            .map(|bytes| bytes.unwrap_or_else(control))
            .collect();
        let end_id = *tokenizer
            .end_ids()
            .first()
            .context("the model has no token that ends a reply; leave out --json-schema")?;
        let trie = TokTrie::from(&TokRxInfo::new(tokens.len() as u32, end_id), &tokens);
        let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new_simple(&environment)?;
        factory.quiet();
        Ok(Self(factory))
    }
}

/// The state of one constrained reply.
pub struct Constraint<'a> {
    matcher: Matcher,
    tokenizer: &'a Tokenizer,
    vocabulary_size: usize,
    end_ids: &'a [u32],
    /// While the model reasons: the text that will end the reasoning, and the reasoning so far.
    reasoning: Option<(&'a str, String)>,
}

fn unusable(error: anyhow::Error) -> anyhow::Error {
    let cause = text::excerpt(error.to_string().lines().next().unwrap_or_default());
    anyhow!("the schema cannot constrain a reply ({cause}); make it simpler")
}

impl<'a> Constraint<'a> {
    pub fn new(
        schema: &Value,
        request: &'a RunRequest,
        tokenizer: &'a Tokenizer,
        vocabulary: &IndexedVocabulary,
    ) -> Result<Self> {
        let mut schema = schema.clone();
        if let Some(keywords) = schema.as_object_mut() {
            keywords.entry("x-guidance").or_insert(json!({"whitespace_pattern": WHITE_SPACE}));
        }
        let parser = vocabulary
            .0
            .create_parser(TopLevelGrammar::from_json_schema(schema))
            .map_err(unusable)?;
        Ok(Self {
            matcher: Matcher::new(Ok(parser)),
            tokenizer,
            vocabulary_size: vocabulary.0.tok_env().tok_trie().vocab_size(),
            end_ids: &request.mask,
            reasoning: request.schema_after.as_deref().map(|end| (end, String::new())),
        })
    }

    /// Whether the JSON is whole, and nothing may follow it.
    pub fn is_complete(&self) -> bool {
        self.matcher.is_stopped()
    }

    /// Picks the next token. The model's own pick is tried first, since it is mostly allowed, and
    /// checking one token is far cheaper than computing a whole mask.
    pub fn pick(&mut self, backend: &mut dyn SteppedEngine) -> Result<u32> {
        let mut id = backend.pick()?;
        if let Some((end, so_far)) = &mut self.reasoning {
            if self.end_ids.contains(&id) {
                id = greedy::pick(&backend.logits()?, self.end_ids)?;
            }
            *so_far += &self.tokenizer.decode(&[id]);
            if so_far.contains(*end) {
                self.reasoning = None;
            }
            return Ok(id);
        }
        if !self.allows(id).map_err(unusable)? {
            id = self.best_allowed(&backend.logits()?)?;
        }
        if !self.end_ids.contains(&id) {
            self.matcher.consume_token(id).map_err(unusable)?;
        }
        Ok(id)
    }

    fn allows(&mut self, id: u32) -> Result<bool> {
        match self.end_ids.contains(&id) {
            true => self.matcher.is_accepting(),
            false => {
                Ok((id as usize) < self.vocabulary_size
                    && self.matcher.validate_tokens(&[id])? == 1)
            }
        }
    }

    fn best_allowed(&mut self, logits: &[f32]) -> Result<u32> {
        let may_end = self.matcher.is_accepting().map_err(unusable)?;
        let mask = self.matcher.compute_mask().map_err(unusable)?;
        let ids = mask.iter().chain(self.end_ids.iter().copied().filter(|_| may_end));
        let scored = ids.filter_map(|id| Some((id, *logits.get(id as usize)?)));
        let best = scored.reduce(|best, next| if next.1 > best.1 { next } else { best });
        Ok(best
            .context(
                "the model's vocabulary has no token that the schema allows next; make it simpler",
            )?
            .0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{seeded, stand_in_metadata};
    use crate::worker::timed;
    use crate::workload::Schema;
    use proptest::prelude::*;
    use rand::SeedableRng;
    use rand_xoshiro::Xoshiro256PlusPlus;
    use std::time::Instant;

    /// Gives random logits, with some for ids beyond the vocabulary, and would always rather end.
    struct Noise {
        random: Xoshiro256PlusPlus,
        logits: Vec<f32>,
        end_id: usize,
    }

    impl SteppedEngine for Noise {
        fn reset(&mut self, _: &[u32]) -> Result<()> {
            Ok(())
        }
        fn feed(&mut self, _: &[u32]) -> Result<()> {
            self.logits = (0..420).map(|_| rand::Rng::random(&mut self.random)).collect();
            self.logits[self.end_id] += 0.5;
            Ok(())
        }
        fn pick(&mut self) -> Result<u32> {
            greedy::pick(&self.logits, &[])
        }
        fn logits(&mut self) -> Result<Vec<f32>> {
            Ok(self.logits.clone())
        }
    }

    fn reply_to(schema: &Value, after: Option<&str>, seed: u64) -> Result<String> {
        let tokenizer = Tokenizer::new(&stand_in_metadata(400)).unwrap();
        let vocabulary = IndexedVocabulary::of(&tokenizer).unwrap();
        let mask = tokenizer.end_ids().to_vec();
        let mut noise = Noise {
            random: SeedableRng::seed_from_u64(seed),
            logits: Vec::new(),
            end_id: mask[0] as usize,
        };
        let request = RunRequest {
            count: 9000,
            mask,
            schema_after: after.map(str::to_owned),
            ..RunRequest::default()
        };
        let constraint = || Constraint::new(schema, &request, &tokenizer, &vocabulary).map(Some);
        let reply = timed::reply(
            &mut noise,
            &Instant::now(),
            &[1],
            &request,
            tokenizer.reply_decoder(),
            constraint,
        )?;
        assert!(reply.ended_ms.is_some());
        Ok(reply.pieces.concat())
    }

    #[test]
    fn the_schema_applies_once_the_reasoning_has_ended() {
        let reply = reply_to(&json!({"const": 7}), Some("~"), 1).unwrap();
        let (reasoning, answer) = reply.split_once('~').unwrap();
        assert!(reasoning.len() > 3 && answer.trim() == "7", "{reply}");
    }

    #[test]
    fn a_keyword_that_cannot_be_kept_is_named() {
        let error = reply_to(&json!({"type": "array", "uniqueItems": true}), None, 0).unwrap_err();
        assert!(error.to_string().contains("uniqueItems"), "{error}");
    }

    proptest! {
        #![proptest_config(seeded(30))]
        #[test]
        fn every_reply_that_ends_is_valid(seed: u64, which in 0..2usize) {
            let properties = json!({"team": {"enum": ["billing", "bügs"]}, "note": {"type": "string", "maxLength": 5}, "at": {"type": "array", "items": {"$ref": "#/$defs/day"}, "maxItems": 2}});
            let day = json!({"type": "integer", "minimum": 1, "maximum": 31});
            let object = json!({"properties": properties, "type": "object", "required": ["team", "note"], "additionalProperties": false, "$defs": {"day": day}});
            let schema = Schema::new([object, day][which].clone()).unwrap();
            let reply = reply_to(&schema.json, None, seed).unwrap();
            prop_assert!(schema.allows(&reply), "{reply}");
        }
    }
}
