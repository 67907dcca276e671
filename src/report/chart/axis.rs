//! An axis with round ticks. It always takes in zero, so that lengths can be compared.

const MOST_STEPS: f64 = 5.0;

pub struct Axis {
    step: f64,
    steps: usize,
}

impl Axis {
    pub fn covering(values: impl IntoIterator<Item = f64>) -> Self {
        let top = values.into_iter().fold(0.0, f64::max);
        let top = if top > 0.0 { top.clamp(1e-9, 1e18) } else { 1.0 };
        let power = 10f64.powf((top / MOST_STEPS).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .into_iter()
            .map(|factor| factor * power)
            .find(|step| step * MOST_STEPS >= top)
            .unwrap_or(10.0 * power);
        Self { step, steps: (top / step).ceil() as usize }
    }

    /// A value's place along the axis, from 0 to 1.
    pub fn share(&self, value: f64) -> f64 {
        if value > 0.0 { (value / (self.step * self.steps as f64)).min(1.0) } else { 0.0 }
    }

    /// Each one's share and label.
    pub fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let decimals = (-self.step.log10() - 1e-9).ceil().max(0.0) as usize;
        (0..=self.steps).map(move |tick| {
            let value = tick as f64 * self.step;
            let label = if self.step >= 5000.0 && tick > 0 {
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
    }
}
