//! Which slot of the KV cache holds each position, and which slots a token sees.

use std::ops::Range;

/// A prompt is processed in chunks of this many tokens, which bounds the scratch memory.
pub const CHUNK_TOKENS: usize = 512;

/// The number of attention sinks: the first tokens, which a rotating cache never drops, since
/// models attend to them whatever they say.
pub const SINKS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct CacheLayout {
    /// The most positions that a run can have.
    pub context: usize,
    /// The most positions that a token sees: the sinks and the latest positions.
    pub kept: usize,
    /// The number of slots. Besides the `kept` positions there is room for a chunk, since its first
    /// token still needs the oldest of them.
    pub slots: usize,
}

impl CacheLayout {
    pub fn new(context: usize, kv_window: Option<usize>) -> Self {
        let kept = kv_window.map_or(context, |window| window.max(SINKS + 1).min(context));
        Self { context, kept, slots: context.min(kept + CHUNK_TOKENS) }
    }

    pub fn chunk_tokens(self) -> usize {
        self.context.min(CHUNK_TOKENS)
    }

    pub fn slot(self, position: usize) -> usize {
        if position < self.slots {
            position
        } else {
            SINKS + (position - SINKS) % (self.slots - SINKS)
        }
    }

    /// How many tokens from `position` on fit in consecutive slots, before the cache wraps around.
    pub fn room(self, position: usize) -> usize {
        self.slots - self.slot(position)
    }

    /// Whether every position that the token at `position` sees is still cached, once `fed` tokens
    /// have been fed.
    pub fn is_intact(self, position: usize, fed: usize) -> bool {
        fed <= self.slots || fed - position <= self.slots - self.kept
    }

    /// The slots that the token at `position` sees in a layer with this window.
    /// Until the cache rotates, the first range has them all.
    pub fn visible(self, position: usize, window: Option<usize>) -> [Range<usize>; 3] {
        let first = window.map_or(0, |window| (position + 1).saturating_sub(window));
        if position < self.kept {
            return [first..position + 1, 0..0, 0..0];
        }
        let sinks = first.min(SINKS)..SINKS;
        let oldest = self.slot(first.max(position + 1 + SINKS - self.kept));
        let end = self.slot(position) + 1;
        if oldest < end {
            [oldest..end, sinks, 0..0]
        } else {
            [oldest..self.slots, sinks, SINKS..end]
        }
    }

    /// The smallest range of slots that covers everything that the tokens at `positions` see.
    pub fn hull(self, positions: Range<usize>, window: Option<usize>) -> Range<usize> {
        let ranges = positions.flat_map(|position| self.visible(position, window));
        let hull = ranges
            .filter(|range| !range.is_empty())
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        hull.unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded(20))]
        #[test]
        fn a_token_sees_the_sinks_and_the_latest_even_once_its_chunk_is_stored(
            kept in 5..700usize,
            window in proptest::option::of(1..800usize),
            chunk in 1..=CHUNK_TOKENS,
        ) {
            let layout = CacheLayout::new(3000, Some(kept));
            let mut held = vec![usize::MAX; layout.slots];
            let mut start = 0;
            while start < 3000 {
                let end = (start + chunk.min(layout.room(start))).min(3000);
                (start..end).for_each(|position| held[layout.slot(start) + position - start] = position);
                for position in [start, end - 1] {
                    let mut seen: Vec<_> = layout.visible(position, window).into_iter().flatten().map(|slot| held[slot]).collect();
                    seen.sort_unstable();
                    let is_kept = |other: &usize| {
                        (*other < SINKS || position - other < kept - SINKS) && position - other < window.unwrap_or(3000)
                    };
                    prop_assert_eq!(seen, (0..=position).filter(is_kept).collect::<Vec<_>>());
                }
                start = end;
            }
        }
    }
}
