//! Finds lasting changes in a series of logarithms, and tells them from its noise.

use super::difference::Difference;
use super::trend::SD_PER_MEDIAN_DEVIATION;
use super::{mean_and_sd, median};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The smallest change that is reported, however clear a smaller change is. As a logarithm, it
/// stands for about 4%.
pub const SMALLEST_CHANGE: f64 = 0.04;
/// A step compares the means of up to this many values on each side.
const WINDOW: usize = 10;
/// The fewest values that establish a level.
const FEWEST_AT_A_LEVEL: usize = 2;
/// The fewest values from whose scatter the noise is estimated.
const FEWEST_FOR_NOISE: usize = 5;
/// The weight of a noise level that is known beforehand, as a number of values.
const KNOWN_DEGREES_OF_FREEDOM: f64 = 19.0;

/// A sudden change of level that lasts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    /// The index of the first value at the new level.
    pub at: usize,
    pub size: f64,
}

/// What a search for steps found, and what it could have found.
#[derive(Debug, Default)]
pub struct Search {
    pub steps: Vec<Step>,
    /// The size of a step in the middle of the series that would be found 95 times in 100. `None`
    /// for too few values.
    pub sure_size: Option<f64>,
    /// The jump from the second-last value to the last, if it is large. It is not yet known whether
    /// that change lasts.
    pub last_jump: Option<f64>,
}

/// The standard deviation of the noise, and the degrees of freedom of that estimate.
#[derive(Clone, Copy)]
struct Noise {
    sd: f64,
    degrees_of_freedom: f64,
}

impl Noise {
    /// The larger of the noise that a series shows and the noise that is known beforehand.
    fn of(own: Option<Self>, known_sd: Option<f64>) -> Option<Self> {
        let known = known_sd.map(|sd| Self { sd, degrees_of_freedom: KNOWN_DEGREES_OF_FREEDOM });
        own.into_iter().chain(known).reduce(|own, known| Self {
            sd: own.sd.max(known.sd),
            degrees_of_freedom: own.degrees_of_freedom + known.degrees_of_freedom,
        })
    }

    /// The deviation that noise alone exceeds, in either direction, with a chance of `risk`.
    fn bound(self, risk: f64) -> Option<f64> {
        let student = StudentsT::new(0.0, 1.0, self.degrees_of_freedom).ok()?;
        Some(self.sd * student.inverse_cdf(1.0 - risk / 2.0))
    }
}

/// Estimates the noise from the changes between neighbours. A few steps, outliers or a slope hardly
/// affect that estimate.
fn scatter(values: &[f64]) -> Option<Noise> {
    let changes: Vec<f64> = values.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let usual = median(&changes).filter(|_| values.len() >= FEWEST_FOR_NOISE)?;
    let deviations: Vec<f64> = changes.iter().map(|change| (change - usual).abs()).collect();
    Some(Noise {
        sd: SD_PER_MEDIAN_DEVIATION * median(&deviations)? / std::f64::consts::SQRT_2,
        degrees_of_freedom: values.len() as f64 / 2.0,
    })
}

/// The change from the first few values to the last few, with a 99% interval. `None` for one value.
pub fn drift(values: &[f64], known_sd: Option<f64>) -> Option<Difference> {
    let count = (values.len() / 10).clamp(3, WINDOW).min(values.len() / 2);
    let estimate = median(&values[values.len() - count..])? - median(&values[..count])?;
    // The median of three normal values or more varies about 1.2 times as much as their mean.
    let median_penalty = if count >= 3 { 1.2 } else { 1.0 };
    let bound = Noise::of(scatter(values), known_sd).and_then(|noise| noise.bound(0.01));
    let margin = bound.map(|bound| bound * median_penalty * (2.0 / count as f64).sqrt());
    Some(Difference {
        estimate,
        interval: margin.map(|margin| [estimate - margin, estimate + margin]),
    })
}

/// The values just before and just after a possible step.
#[derive(Clone, Copy)]
struct Sides<'a> {
    before: &'a [f64],
    after: &'a [f64],
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn squared_deviations(values: &[f64]) -> f64 {
    mean_and_sd(values).1.map_or(0.0, |sd| sd.powi(2) * (values.len() - 1) as f64)
}

impl<'a> Sides<'a> {
    /// The values around index `at`, reaching no further than the neighbouring steps at `start` and
    /// `end`.
    fn of(values: &'a [f64], [start, at, end]: [usize; 3]) -> Self {
        Self {
            before: &values[start.max(at.saturating_sub(WINDOW))..at],
            after: &values[at..end.min(at + WINDOW)],
        }
    }

    fn size(self) -> f64 {
        mean(self.after) - mean(self.before)
    }

    /// The step's size, scaled so that for pure noise its standard deviation equals the noise's.
    fn strength(self) -> f64 {
        self.size().abs() / (1.0 / self.before.len() as f64 + 1.0 / self.after.len() as f64).sqrt()
    }

    /// Only the `FEWEST_AT_A_LEVEL` values nearest to the step on each side.
    fn nearest(self) -> Self {
        Self {
            before: &self.before[self.before.len() - FEWEST_AT_A_LEVEL..],
            after: &self.after[..FEWEST_AT_A_LEVEL],
        }
    }

    /// Whether the change comes gradually, or a straight line fits better than two levels do.
    fn is_slope(self, noise: Noise) -> bool {
        let all = [self.before, self.after].concat();
        let middle = (all.len() - 1) as f64 / 2.0;
        let places = || (0..all.len()).map(|place| place as f64 - middle);
        let product: f64 = places().zip(&all).map(|(place, value)| place * value).sum();
        let explained_by_line = product.powi(2) / places().map(|place| place.powi(2)).sum::<f64>();
        // Among a few values, noise alone can make a step look like a line.
        let allowance = if all.len() < 2 * WINDOW { 3.0 * noise.sd.powi(2) } else { 0.0 };
        let comes_at_once = self.nearest().size() / self.size() > 1.0 / 3.0;
        !comes_at_once || explained_by_line > self.strength().powi(2) + allowance
    }
}

/// The indices of possible steps in order, with 0 before them and the number of values after them.
///
/// The series is split at its strongest possible step, and then each part in the same way.
fn candidates(values: &[f64], least_strength: f64) -> Vec<usize> {
    let mut borders = vec![0, values.len()];
    let mut parts = vec![[0, values.len()]];
    while let Some([start, end]) = parts.pop() {
        let places = start + FEWEST_AT_A_LEVEL..=end.saturating_sub(FEWEST_AT_A_LEVEL);
        let strongest = places
            .map(|at| (at, Sides::of(values, [start, at, end])))
            .filter(|(_, sides)| sides.size().abs() >= SMALLEST_CHANGE)
            .map(|(at, sides)| (at, sides.strength()))
            .max_by(|a, b| a.1.total_cmp(&b.1));
        if let Some((at, _)) = strongest.filter(|(_, strength)| *strength > least_strength) {
            borders.push(at);
            parts.extend([[start, at], [at, end]]);
        }
    }
    borders.sort_unstable();
    borders
}

/// The noise around the levels between `borders`. A long level is taken in pieces, so that a slow
/// drift does not count as noise.
fn noise_about_levels(values: &[f64], borders: &[usize]) -> Option<Noise> {
    let pieces = || borders.windows(2).flat_map(|ends| values[ends[0]..ends[1]].chunks(2 * WINDOW));
    let degrees_of_freedom = pieces().map(|piece| piece.len() - 1).sum::<usize>() as f64;
    let sd = (pieces().map(squared_deviations).sum::<f64>() / degrees_of_freedom).sqrt();
    (values.len() >= FEWEST_FOR_NOISE).then_some(Noise { sd, degrees_of_freedom })
}

/// The allowed chance of a false step at each index. A short series is allowed more, or nothing
/// could be found in it.
fn risk_at_each_place(count: usize) -> f64 {
    let places = (count + 1).saturating_sub(2 * FEWEST_AT_A_LEVEL).max(1) as f64;
    (0.3 / places).clamp(0.01, 0.05) / places
}

/// Whether the value at `place` is an outlier: more than `margin` above all its neighbours, or
/// below them.
fn is_stray(values: &[f64], place: usize, margin: f64) -> bool {
    let neighbours = [place.checked_sub(1), Some(place + 1)];
    let gaps =
        || neighbours.iter().filter_map(|other| Some(values[place] - values.get((*other)?)?));
    gaps().all(|gap| gap > margin) || gaps().all(|gap| gap < -margin)
}

/// Finds the steps in `values`. `known_sd` is a known lower bound on the noise.
///
/// Single outliers are left out. The weakest candidate is dropped until all the rest pass Student's
/// test, with the risk shared among all indices at which a step could be.
pub fn search(values: &[f64], known_sd: Option<f64>) -> Search {
    let Some(rough) = Noise::of(scatter(values), known_sd) else { return Search::default() };
    let margin = (4.0 * rough.sd).max(2.0 * SMALLEST_CHANGE);
    let (places, kept): (Vec<usize>, Vec<f64>) = (0..values.len())
        .filter(|place| !is_stray(values, *place, margin))
        .map(|place| (place, values[place]))
        .unzip();
    let last_jump = match values {
        [.., before, last] => Some(last - before).filter(|jump| jump.abs() > margin),
        _ => None,
    };
    let mut borders = candidates(&kept, 2.0 * rough.sd);
    loop {
        let noise = Noise::of(noise_about_levels(&kept, &borders), known_sd)
            .filter(|_| kept.len() >= 2 * FEWEST_AT_A_LEVEL);
        let bound = noise.and_then(|noise| noise.bound(risk_at_each_place(kept.len())));
        let Some((noise, bound)) = noise.zip(bound) else {
            return Search { last_jump, ..Search::default() };
        };
        let all = || {
            borders
                .windows(3)
                .map(|three| (three[1], Sides::of(&kept, [three[0], three[1], three[2]])))
        };
        let weakest = all()
            .filter(|(_, sides)| sides.strength() <= bound || sides.size().abs() < SMALLEST_CHANGE)
            .min_by(|a, b| a.1.strength().total_cmp(&b.1.strength()));
        if let Some((weakest, _)) = weakest {
            borders.retain(|border| *border != weakest);
            continue;
        }
        let steps = all()
            .filter(|(_, sides)| !sides.is_slope(noise))
            .map(|(at, sides)| Step { at: places[at], size: sides.size() });
        let on_each_side = (kept.len() / 2).min(WINDOW) as f64;
        let sure_size = (bound + 1.645 * noise.sd) * (2.0 / on_each_side).sqrt();
        return Search { steps: steps.collect(), sure_size: Some(sure_size), last_jump };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;
    use statrs::distribution::Normal;

    fn places(values: &[f64]) -> Vec<usize> {
        search(values, None).steps.iter().map(|step| step.at).collect()
    }

    /// benches/gate-trials.md quotes what this prints with `--nocapture`.
    #[test]
    fn with_two_percent_noise_false_steps_are_rare_and_a_tenth_is_found() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let normal = Normal::new(1.0, 0.02).unwrap();
        for (count, histories) in [(10, 4000), (30, 2000), (100, 1000), (1000, 300)] {
            let mut noise = || -> Vec<f64> {
                (0..count)
                    .map(|_| normal.inverse_cdf(random.random_range(1e-12..1.0)).ln())
                    .collect()
            };
            let mut false_alarms = 0;
            let mut found = 0;
            for history in 0..histories {
                let [ttft, mut decode] = [noise(), noise()];
                false_alarms +=
                    usize::from(!places(&ttft).is_empty() || !places(&decode).is_empty());
                // Every place that has two results on each side, and up as well as down.
                let at = 2 + (history / 2 * 97) % (count - 3);
                let factor: f64 = if history % 2 == 0 { 1.1 } else { 0.9 };
                decode[at..].iter_mut().for_each(|value| *value += factor.ln());
                found += usize::from(places(&decode).iter().any(|place| place.abs_diff(at) <= 1));
            }
            let [false_alarms, found] =
                [false_alarms, found].map(|times| 100.0 * times as f64 / histories as f64);
            println!("{count} results: {false_alarms:.1}% false, {found:.1}% found");
            assert!(false_alarms < 5.0 && found >= 95.0);
        }
    }

    #[test]
    fn a_change_that_is_taken_back_is_two_steps_and_one_in_the_last_value_is_none_yet() {
        let series = |slow: std::ops::Range<usize>| -> Vec<f64> {
            let level = |place| if slow.contains(&place) { -0.2 } else { 0.0 };
            (0..20).map(|place| level(place) + 0.01 * (place % 3) as f64).collect()
        };
        assert_eq!(places(&series(8..11)), [8, 11]);
        let latest = search(&series(19..20), None);
        assert!(latest.steps.is_empty() && latest.last_jump.unwrap() < -0.15);
    }

    proptest! {
        #![proptest_config(seeded(200))]
        #[test]
        fn a_step_is_found_in_its_place_and_a_slope_or_a_stray_value_is_none(noise in prop::collection::vec(-0.01..0.01f64, 12..60), place: prop::sample::Index, size in prop_oneof![-0.5..-0.15f64, 0.15..0.5f64]) {
            let at = 2 + place.index(noise.len() - 3);
            let found = |shape: &dyn Fn(usize) -> f64| {
                places(&noise.iter().enumerate().map(|(place, noise)| shape(place) + noise).collect::<Vec<_>>())
            };
            prop_assert_eq!(found(&|place| if place >= at { size } else { 0.0 }), [at]);
            for stray in [0, 1, at, noise.len() - 1] {
                prop_assert_eq!(found(&|place| if place == stray { size } else { 0.0 }).len(), 0);
            }
            prop_assert!(found(&|place| size * place as f64 / 100.0).is_empty());
        }
    }
}
