//! How much of the battery a sustained run used.

use super::{Drain, Run};
use crate::protocol::Battery;

/// The smallest fall in charge that gives a rate. A battery's gauge is too uneven for less.
const LEAST_DRAIN_PERCENT: f64 = 2.0;

impl Drain {
    /// The drain over `runs`, which followed each other without pause. `None` if a charger was
    /// plugged in, or the level was never read.
    ///
    /// The level moves in steps, and it is not known how far into a step a run begins or ends. So
    /// the rates are taken from the level's first fall to its last.
    pub fn of(runs: &[Run]) -> Option<Self> {
        let readings: Vec<(usize, Battery)> = (runs.iter().enumerate())
            .filter_map(|(place, run)| Some((place, run.after.as_ref()?.battery?)))
            .collect();
        if readings.iter().any(|(_, battery)| battery.plugged_in) {
            return None;
        }
        let from_percent = readings.first()?.1.percent;
        let to_percent = readings.last()?.1.percent;
        let mut lowest = from_percent;
        let mut falls = Vec::new();
        for (place, Battery { percent, .. }) in readings {
            if percent < lowest {
                lowest = percent;
                falls.push((place, percent));
            }
        }
        let ended_s = |place: usize| Some(runs[place].started_s? + runs[place].harness_ms? / 1e3);
        let (percent_per_hour, replies_per_percent) = match falls[..] {
            [(first, high), .., (last, low)] if high - low >= LEAST_DRAIN_PERCENT => {
                let hours = (ended_s(last)? - ended_s(first)?) / 3600.0;
                (Some((high - low) / hours), Some((last - first) as f64 / (high - low)))
            }
            _ => (None, None),
        };
        Some(Self { from_percent, to_percent, percent_per_hour, replies_per_percent })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Conditions;
    use crate::testing::seeded;
    use proptest::prelude::*;

    /// A run of two seconds for each level.
    fn runs(levels: impl IntoIterator<Item = f64>) -> Vec<Run> {
        let run = |(place, percent): (usize, f64)| Run {
            started_s: Some(2.0 * place as f64),
            harness_ms: Some(2000.0),
            after: Some(Conditions {
                battery: Some(Battery { percent, plugged_in: false }),
                ..Conditions::default()
            }),
            ..Run::default()
        };
        levels.into_iter().enumerate().map(run).collect()
    }

    #[test]
    fn a_level_that_hardly_moves_gives_no_rate_and_a_charger_gives_nothing() {
        for levels in [&[80.0, 80.0][..], &[80.0, 75.0, 75.0], &[80.0, 79.0, 80.0, 79.0, 78.0]] {
            let drain = Drain::of(&runs(levels.iter().copied())).unwrap();
            assert_eq!((drain.percent_per_hour, drain.replies_per_percent), (None, None));
        }
        let mut charged = runs([80.0, 79.0, 78.0, 77.0, 76.0]);
        assert_eq!(Drain::of(&charged).unwrap().replies_per_percent, Some(1.0));
        charged[2].after.as_mut().unwrap().battery.as_mut().unwrap().plugged_in = true;
        assert_eq!([Drain::of(&charged), Drain::of(&[Run::default()])], [None; 2]);
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn the_rate_does_not_depend_on_where_in_a_step_the_run_begins(
            start in 50.0..100.0f64,
            replies_per_percent in 20.0..60.0f64,
            step in prop::sample::select(vec![1.0, 5.0]),
        ) {
            let shown = |reply: f64| step * ((start - reply / replies_per_percent) / step).floor();
            let replies = (3.5 * step * replies_per_percent) as u32;
            let drain = Drain::of(&runs((0..replies).map(f64::from).map(shown))).unwrap();
            let is_near = |found: Option<f64>, real: f64| (found.unwrap() / real - 1.0).abs() < 0.03;
            prop_assert!(is_near(drain.replies_per_percent, replies_per_percent));
            prop_assert!(is_near(drain.percent_per_hour, 1800.0 / replies_per_percent));
        }
    }
}
