//! Comparisons of two engines' logits for the same token.

/// The natural logarithms of the probabilities that `logits` stand for.
pub fn log_softmax(logits: &[f32]) -> Vec<f64> {
    let top = f64::from(logits.iter().copied().fold(f32::MIN, f32::max));
    let log_sum =
        top + logits.iter().map(|logit| (f64::from(*logit) - top).exp()).sum::<f64>().ln();
    logits.iter().map(|logit| f64::from(*logit) - log_sum).collect()
}

/// The KL divergence in nats, between two results of [`log_softmax`].
pub fn kl_divergence(reference: &[f64], other: &[f64]) -> f64 {
    reference.iter().zip(other).map(|(p, q)| p.exp() * (p - q)).sum::<f64>().max(0.0)
}

/// The likeliest id that is not masked, or the first such id in a tie.
pub fn argmax<T: PartialOrd>(scores: &[T], mask: &[u32]) -> usize {
    let better = |best: Option<usize>, id: usize| {
        if best.is_none_or(|best| scores[id] > scores[best]) && !mask.contains(&(id as u32)) {
            Some(id)
        } else {
            best
        }
    };
    (0..scores.len()).fold(None, better).unwrap_or(0)
}

/// The spread of the differences, as a share of the reference's own spread. Unrelated logits give 1 or more.
pub fn relative_error(reference: &[f64], other: &[f64]) -> f64 {
    let spread = |values: &[f64]| super::mean_and_sd(values).1.unwrap_or(0.0);
    let differences: Vec<f64> = reference.iter().zip(other).map(|(a, b)| a - b).collect();
    spread(&differences) / spread(reference).max(f64::MIN_POSITIVE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    #[test]
    fn a_fair_coin_against_a_bent_one() {
        let fair = log_softmax(&[7.0, 7.0]);
        let bent = log_softmax(&[0.0, 3f32.ln()]);
        assert!((kl_divergence(&fair, &bent) - 0.5 * (4.0f64 / 3.0).ln()).abs() < 1e-7);
        assert_eq!([argmax(&fair, &[]), argmax(&bent, &[]), argmax(&bent, &[1])], [0, 1, 0]);
    }

    proptest! {
        #![proptest_config(seeded(100))]
        #[test]
        fn a_shift_of_all_logits_changes_nothing(logits in prop::collection::vec(-500..500i16, 2..50), shift in -9000..9000i16) {
            let scores = |shift: i16| log_softmax(&logits.iter().map(|logit| f32::from(logit + shift)).collect::<Vec<_>>());
            let plain = scores(0);
            let shifted = scores(shift);
            prop_assert!((plain.iter().map(|score| score.exp()).sum::<f64>() - 1.0).abs() < 1e-9);
            prop_assert!(kl_divergence(&plain, &shifted) < 1e-9 && relative_error(&plain, &shifted) < 1e-9);
        }
    }
}
