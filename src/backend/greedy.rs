//! The greedy pick among another engine's logits. It counts in that engine's time, so it must be
//! cheap.

use crate::engine::NotFinite;
use anyhow::{Context, Result, ensure};

/// Four NEON or SSE vectors, which is enough to keep the pipelines full.
const LANES: usize = 16;
/// The logits are scanned in blocks of this size. Only the best block, and blocks with a masked id,
/// are scanned a second time.
const BLOCK_LOGITS: usize = 1024;

/// The likeliest id that is not masked, or the first such id in a tie. Fails if any logit is not
/// finite.
pub fn pick(logits: &[f32], masked_ids: &[u32]) -> Result<u32> {
    let is_allowed = |id: &usize| !masked_ids.contains(&(*id as u32));
    let mut best = f32::NEG_INFINITY;
    let mut best_ids = 0..0;
    for (block, start) in logits.chunks(BLOCK_LOGITS).zip((0..).step_by(BLOCK_LOGITS)) {
        let (mut top, sum) = top_and_sum(block);
        // Finite logits can overflow a sum too.
        ensure!(sum.is_finite() || block.iter().all(|logit| logit.is_finite()), NotFinite);
        let ids = start..start + block.len();
        let is_masked_top = |id: &u32| ids.contains(&(*id as usize)) && logits[*id as usize] == top;
        if top > best && masked_ids.iter().any(is_masked_top) {
            let allowed = ids.clone().filter(is_allowed).map(|id| logits[id]);
            top = allowed.fold(f32::NEG_INFINITY, larger);
        }
        if top > best {
            best = top;
            best_ids = ids;
        }
    }
    let id = best_ids.find(|id| logits[*id] == best && is_allowed(id));
    Ok(id.context("the engine gave logits only for masked tokens; give one for each token")? as u32)
}

/// The larger of two values. This is one instruction on x86, which `f32::max` is not.
fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

fn top_and_sum(logits: &[f32]) -> (f32, f32) {
    let (rows, rest) = logits.as_chunks::<LANES>();
    let (tops, sums) = tops_and_sums(rows);
    let top = tops.iter().chain(rest).copied().fold(f32::NEG_INFINITY, larger);
    (top, sums.iter().chain(rest).sum())
}

/// The maximum and the sum of each lane. It is not inlined, since its caller's sums across lanes
/// would make the compiler add shuffles to this loop.
#[inline(never)]
fn tops_and_sums(rows: &[[f32; LANES]]) -> ([f32; LANES], [f32; LANES]) {
    let mut tops = [f32::NEG_INFINITY; LANES];
    let mut sums = [0.0; LANES];
    for row in rows {
        for lane in 0..LANES {
            tops[lane] = larger(tops[lane], row[lane]);
            sums[lane] += row[lane];
        }
    }
    (tops, sums)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::logits::argmax;
    use crate::testing::seeded;
    use proptest::prelude::*;
    use proptest::sample::Index;

    proptest! {
        #![proptest_config(seeded(60))]
        #[test]
        fn it_is_the_plain_argmax_and_sees_every_bad_logit(
            steps in prop::collection::vec(-400..400i16, 9..3500),
            scale in prop::sample::select(vec![0.5, f32::MAX / 512.0]),
            masked_tops in 0..8usize,
            bad in prop::sample::select(vec![f32::NAN, f32::INFINITY, f32::NEG_INFINITY]),
            place in any::<Index>(),
        ) {
            let mut logits: Vec<_> = steps.iter().map(|step| f32::from(*step) * scale).collect();
            let mut masked_ids = vec![u32::MAX];
            for _ in 0..masked_tops {
                masked_ids.push(argmax(&logits, &masked_ids) as u32);
            }
            prop_assert_eq!(pick(&logits, &masked_ids).unwrap() as usize, argmax(&logits, &masked_ids));
            *place.get_mut(&mut logits) = bad;
            prop_assert!(pick(&logits, &masked_ids).unwrap_err().is::<NotFinite>());
        }
    }

    #[test]
    fn with_every_token_masked_there_is_no_pick() {
        assert!(pick(&[1.0, 2.0], &[0, 1]).is_err());
    }
}
