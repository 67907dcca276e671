//! Shares of yes-or-no outcomes, alone and in pairs.

use statrs::distribution::{Binomial, DiscreteCDF};

const Z_95: f64 = 1.959_964;

/// Wilson's 95% interval for the true share, given `hits` out of `total`. `total` must be above 0.
pub fn interval(hits: usize, total: usize) -> [f64; 2] {
    let hits = hits as f64;
    let total = total as f64;
    let z_squared = Z_95 * Z_95;
    let margin = Z_95 * (hits * (total - hits) / total + z_squared / 4.0).sqrt();
    let [low, high] =
        [-margin, margin].map(|margin| (hits + z_squared / 2.0 + margin) / (total + z_squared));
    [if hits == 0.0 { 0.0 } else { low }, if hits == total { 1.0 } else { high }]
}

/// McNemar's exact test. Of `ahead + behind` pairs in which two equally good sides differ, this is
/// the chance that one given side wins `ahead` or more.
pub fn chance_of_lead(ahead: usize, behind: usize) -> f64 {
    Binomial::new(0.5, (ahead + behind) as u64)
        .map_or(1.0, |either_way| either_way.cdf(behind as u64))
}

/// By what factor the number of pairs must grow for [`chance_of_lead`] to fall to `risk`, if the
/// new pairs split in the same proportion.
pub fn growth_to_show_lead(ahead: usize, behind: usize, risk: f64) -> Option<f64> {
    let shows = |growth: &f64| {
        let [ahead, behind] = [ahead, behind].map(|count| (growth * count as f64).round() as usize);
        chance_of_lead(ahead, behind) <= risk
    };
    let growths = std::iter::successors(Some(1.0), |growth| Some(growth * 1.05));
    growths.take_while(|growth| ahead > behind && *growth < 1e6).find(shows)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    #[test]
    fn the_figures_are_those_of_the_textbooks() {
        // Newcombe (1998), table II.
        for (hits, total, wanted) in
            [(81, 263, [0.2553, 0.3662]), (0, 20, [0.0, 0.1611]), (1, 29, [0.0061, 0.1718])]
        {
            let found = interval(hits, total);
            assert!((0..2).all(|end| (found[end] - wanted[end]).abs() < 1e-4), "{found:?}");
        }
        // (1 + 10 + 45) / 1024
        assert!((chance_of_lead(8, 2) - 0.054_687_5).abs() < 1e-12);
        assert_eq!(chance_of_lead(0, 0), 1.0);
    }

    proptest! {
        #![proptest_config(seeded(200))]
        #[test]
        fn an_interval_holds_its_share(hits in 0..300usize, misses in 1..300usize) {
            let [low, high] = interval(hits, hits + misses);
            let share = hits as f64 / (hits + misses) as f64;
            prop_assert!(0.0 <= low && low <= share && share < high && high < 1.0);
        }

        #[test]
        fn enough_pairs_show_any_lead_and_no_tie(ahead in 0..40usize, behind in 0..40usize) {
            let growth = growth_to_show_lead(ahead, behind, 0.025);
            prop_assert_eq!(growth.is_some(), ahead > behind);
            prop_assert_eq!(growth == Some(1.0), chance_of_lead(ahead, behind) <= 0.025);
        }
    }
}
