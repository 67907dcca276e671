//! Patterns in the order of a sample, which its summary hides.

use super::median;

/// Makes the median deviation of normal noise equal its standard deviation.
const SD_PER_MEDIAN_DEVIATION: f64 = 1.4826;

/// The change from first run to last, as a share of the median, if it is steady and over 5%.
pub fn drift(values: &[f64]) -> Option<f64> {
    let count = values.len();
    // The slopes are quadratic in number, and a long series shows its drift at any spacing.
    let spacing = count.div_ceil(200).max(1);
    let spaced: Vec<f64> = values.iter().copied().step_by(spacing).collect();
    let points = spaced.len();
    let slopes: Vec<f64> = (0..points)
        .flat_map(|early| (early + 1..points).map(move |late| (early, late)))
        .map(|(early, late)| (spaced[late] - spaced[early]) / (late - early) as f64)
        .collect();
    // The Mann-Kendall test at about 1%, with the Theil-Sen slope.
    let rises: f64 = slopes.iter().filter(|slope| **slope != 0.0).map(|slope| slope.signum()).sum();
    let spread = ((points * points.saturating_sub(1) * (2 * points + 5)) as f64 / 18.0).sqrt();
    let change = median(&slopes)? * (points - 1) as f64 / median(values)?;
    (rises.abs() > 2.58 * spread && change.abs() > 0.05).then_some(change)
}

/// The places of values that lie far above the rest: by a fifth, and by five times the typical deviation.
pub fn high_outliers(values: &[f64]) -> Vec<usize> {
    let Some(middle) = median(values).filter(|_| values.len() >= 5) else { return Vec::new() };
    let deviations: Vec<f64> = values.iter().map(|value| (value - middle).abs()).collect();
    let margin =
        (5.0 * SD_PER_MEDIAN_DEVIATION * median(&deviations).unwrap_or_default()).max(0.2 * middle);
    (0..values.len()).filter(|place| values[*place] > middle + margin).collect()
}

/// How a rate holds up over a long series.
#[derive(Debug, PartialEq)]
pub struct Endurance {
    pub peak: f64,
    /// The median of the last quarter.
    pub settled: f64,
    /// From this place on, the rate stays over a tenth below its peak.
    pub fell_at: Option<usize>,
}

pub fn endurance(rates: &[f64]) -> Option<Endurance> {
    // Medians of neighbours, so that one lucky or disturbed run is neither the peak nor the fall.
    let width = ((rates.len() / 20).clamp(3, 31) | 1).min(rates.len()).max(1);
    let smooth: Vec<f64> = rates.windows(width).filter_map(median).collect();
    let peak = smooth.iter().copied().reduce(f64::max)?;
    let settled = median(&rates[rates.len() * 3 / 4..])?;
    let last_fast = smooth.iter().rposition(|rate| *rate >= 0.9 * peak)?;
    let has_fallen = settled < 0.9 * peak && last_fast + 1 < smooth.len();
    Some(Endurance {
        peak: peak.max(settled),
        settled,
        fell_at: has_fallen.then_some(last_fast + 1 + width / 2),
    })
}

/// The standard deviation of a series' noise, from the changes between neighbours, which a few steps or a slope leave alone.
pub fn scatter(values: &[f64]) -> Option<f64> {
    const FEWEST_VALUES: usize = 5;
    let changes: Vec<f64> = values.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let usual = median(&changes).filter(|_| values.len() >= FEWEST_VALUES)?;
    let deviations: Vec<f64> = changes.iter().map(|change| (change - usual).abs()).collect();
    Some(SD_PER_MEDIAN_DEVIATION * median(&deviations)? / std::f64::consts::SQRT_2)
}

/// A sudden change of level that lasts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    /// The place of the first value at the new level.
    pub at: usize,
    pub size: f64,
}

/// The steps of at least `smallest`, in order, in a series whose noise has the standard deviation `sd`.
///
/// At a step, the medians of the few values on each side differ by four standard errors, and at
/// least half of that difference comes at once. So neither one stray value nor a slope is a step.
pub fn steps(values: &[f64], sd: f64, smallest: f64) -> Vec<Step> {
    const WINDOW: usize = 5;
    let jump = |at: usize| values[at] - values[at - 1];
    let step_at = |at: usize| {
        let (before, after) =
            (&values[at.saturating_sub(WINDOW)..at], &values[at..values.len().min(at + WINDOW)]);
        let (from, to) = (median(before)?, median(after)?);
        let margin = 4.0 * sd * (1.0 / before.len() as f64 + 1.0 / after.len() as f64).sqrt();
        let size = to - from;
        // It takes two values to show a level, and their median would follow a stray one halfway.
        let holds = |side: &[f64], level: f64| match side {
            [_] => false,
            [_, _] => side.iter().all(|value| (value - level).abs() < size.abs() / 2.0),
            _ => true,
        };
        (size.abs() > margin.max(smallest)
            && jump(at) / size > 0.5
            && holds(before, from)
            && holds(after, to))
        .then_some(Step { at, size })
    };
    let mut found: Vec<Step> = Vec::new();
    for step in (1..values.len()).filter_map(step_at) {
        // Noise lets the neighbours of a step pass for it too.
        match found
            .last_mut()
            .filter(|last| step.at - last.at <= WINDOW / 2 && last.size * step.size > 0.0)
        {
            Some(last) if jump(step.at).abs() > jump(last.at).abs() => *last = step,
            Some(_) => {}
            None => found.push(step),
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded(200))]
        #[test]
        fn a_step_is_found_in_its_place_and_a_slope_or_a_stray_value_is_none(noise in prop::collection::vec(-0.01..0.01f64, 12..60), place: prop::sample::Index, size in prop_oneof![-0.5..-0.15f64, 0.15..0.5f64]) {
            let at = 2 + place.index(noise.len() - 3);
            let places = |shape: &dyn Fn(usize) -> f64| {
                let values: Vec<f64> = noise.iter().enumerate().map(|(place, noise)| shape(place) + noise).collect();
                steps(&values, scatter(&values).unwrap(), 0.05).iter().map(|step| step.at).collect::<Vec<_>>()
            };
            prop_assert_eq!(places(&|place| if place >= at { size } else { 0.0 }), [at]);
            for stray in [0, 1, at, noise.len() - 1] {
                prop_assert_eq!(places(&|place| if place == stray { size } else { 0.0 }).len(), 0);
            }
            prop_assert!(places(&|place| size * place as f64 / 100.0).is_empty());
        }
    }

    #[test]
    fn a_steady_fall_is_drift_and_scatter_is_not() {
        let falling: Vec<f64> = (0..10).map(|run| 100.0 - 3.0 * f64::from(run)).collect();
        assert!((drift(&falling).unwrap() + 27.0 / 86.5).abs() < 1e-9);
        assert_eq!(drift(&[100., 73., 97., 76., 94., 79., 91., 82., 88., 85.]), None);
        assert_eq!(drift(&[100., 90., 80.]), None);
        assert_eq!(drift(&[]), None);
    }

    #[test]
    fn a_lasting_fall_is_found_and_a_passing_one_is_not() {
        let series = |slow: std::ops::Range<usize>| {
            (0..100).map(|run| if slow.contains(&run) { 70.0 } else { 100.0 }).collect::<Vec<_>>()
        };
        assert_eq!(
            endurance(&series(40..100)),
            Some(Endurance { peak: 100.0, settled: 70.0, fell_at: Some(40) })
        );
        assert_eq!(
            endurance(&series(40..50)),
            Some(Endurance { peak: 100.0, settled: 100.0, fell_at: None })
        );
        assert_eq!((endurance(&[]), endurance(&[5.0]).unwrap().peak), (None, 5.0));
    }
}
