//! Patterns in the order of a sample, which its summary hides.

use super::median;

/// The factor that turns the median absolute deviation of normal noise into its standard deviation.
pub(super) const SD_PER_MEDIAN_DEVIATION: f64 = 1.4826;

/// The change from first run to last, as a share of the median, if it is steady and over 5%.
pub fn drift(values: &[f64]) -> Option<f64> {
    let count = values.len();
    // A long series is thinned out: the number of slopes is quadratic in its length, and its drift
    // shows at any spacing.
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

/// The indices of values that lie far above the median: by a fifth, and by five times the typical
/// deviation.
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
    /// The median rate in the last quarter of the series.
    pub settled: f64,
    /// The index from which the rate stays more than a tenth below its peak.
    pub fell_at: Option<usize>,
}

pub fn endurance(rates: &[f64]) -> Option<Endurance> {
    // The rates are smoothed by a moving median, so that one lucky or disturbed run is neither the
    // peak nor the fall.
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

#[cfg(test)]
mod tests {
    use super::*;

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
