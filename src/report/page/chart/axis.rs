//! An axis with round ticks.

const MOST_STEPS: f64 = 5.0;

/// A limit of the user's, which is drawn as a dashed line.
#[derive(Clone)]
pub struct Limit {
    pub value: f64,
    pub label: String,
}

pub struct Axis {
    step: f64,
    /// The steps between zero and the first tick.
    skipped_steps: usize,
    steps: usize,
}

impl Axis {
    /// An axis from zero, so that lengths can be compared.
    pub fn covering(values: impl IntoIterator<Item = f64>) -> Self {
        Self::between(0.0, values.into_iter().fold(0.0, f64::max))
    }

    /// An axis for values whose changes matter more than their sizes.
    /// It spans at least a tenth of the largest value, so that noise looks small.
    pub fn around(values: &[f64]) -> Self {
        let top = values.iter().copied().fold(0.0, f64::max);
        let bottom = values.iter().copied().fold(top, f64::min);
        let padding = (0.1 * top - (top - bottom)).max(0.0) / 2.0;
        Self::between((bottom - padding).clamp(0.0, 1e17), top + padding)
    }

    fn between(bottom: f64, top: f64) -> Self {
        let top = if top > 0.0 { top.clamp(1e-9, 1e18) } else { 1.0 };
        let span = top - bottom;
        let power = 10f64.powf((span / MOST_STEPS).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .into_iter()
            .map(|factor| factor * power)
            .find(|step| step * MOST_STEPS >= span)
            .unwrap_or(10.0 * power);
        let skipped_steps = (bottom / step).floor() as usize;
        Self { step, skipped_steps, steps: (top / step).ceil() as usize - skipped_steps }
    }

    /// A value's place along the axis, from 0 to 1.
    pub fn share(&self, value: f64) -> f64 {
        let steps = value / self.step - self.skipped_steps as f64;
        if steps > 0.0 { (steps / self.steps as f64).min(1.0) } else { 0.0 }
    }

    /// Each tick's place along the axis, and its label.
    pub fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let decimals = (-self.step.log10() - 1e-9).ceil().max(0.0) as usize;
        (0..=self.steps).map(move |tick| {
            let value = (self.skipped_steps + tick) as f64 * self.step;
            // Zero stands at the chart's edge, where a longer label would be cut off.
            let label = if value == 0.0 {
                "0".to_owned()
            } else if self.step >= 1000.0 {
                format!("{:.0}k", value / 1e3)
            } else {
                format!("{value:.decimals$}")
            };
            (tick as f64 / self.steps as f64, label)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded(300))]
        #[test]
        fn a_few_true_ticks_cover_any_value(exponent in -5.0..3.0f64) {
            let top = 10f64.powf(exponent);
            let axis = Axis::covering([top]);
            let ticks: Vec<_> = axis.ticks().collect();
            prop_assert!((3..=7).contains(&ticks.len()) && axis.share(top) > 0.6 && axis.share(top * 0.999) < 1.0);
            prop_assert!(ticks.iter().all(|(share, label)| (axis.share(label.parse().unwrap()) - share).abs() < 1e-6));
        }

        #[test]
        fn an_axis_around_values_has_true_ticks_and_keeps_them_apart(low in 0.01..900.0f64, factor in 1.001..3.0f64) {
            let axis = Axis::around(&[low, low * factor]);
            let ticks: Vec<_> = axis.ticks().collect();
            prop_assert!((3..=8).contains(&ticks.len()) && axis.share(low) < axis.share(low * factor));
            prop_assert!(ticks.iter().all(|(share, label)| (axis.share(label.parse().unwrap()) - share).abs() < 1e-6));
        }
    }
}
