//! Patterns in the order of a sample, which its summary hides.

use super::median;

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
}
