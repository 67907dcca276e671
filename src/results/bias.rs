//! How far the route to an engine, such as HTTP, may have moved its figures.

use crate::protocol::Overhead;
use crate::stats::median;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The largest share of a measured time that is put down to overhead. With a tiny model the bound
/// on the overhead can exceed the time itself, although the model surely took some of it.
const LARGEST_SHARE_OF_TIME: f64 = 0.9;

/// How much worse the measured figures may be than the engine's true figures, as shares of the true
/// figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Bias {
    /// At 0.2, an engine that decodes 100 tokens a second may show as 80. Null for a single token.
    pub decode_low_by: Option<f64>,
    /// At 0.2, a TTFT of 100 ms may show as 120.
    pub ttft_high_by: Option<f64>,
}

impl Bias {
    /// The bias from each run's overhead, TTFT in ms and decode rate. `None` if `runs` is empty.
    pub fn of(runs: &[(Overhead, Option<f64>, Option<f64>)]) -> Option<Self> {
        let typical = |shares: Vec<f64>| Some(median(&shares)?.clamp(0.0, LARGEST_SHARE_OF_TIME));
        let of_ttft =
            runs.iter().filter_map(|(cost, ttft_ms, _)| Some(cost.first_token_ms / (*ttft_ms)?));
        let of_gap = runs.iter().filter_map(|(cost, _, tps)| Some(cost.token_ms * (*tps)? / 1e3));
        (!runs.is_empty()).then(|| Self {
            decode_low_by: typical(of_gap.collect()),
            ttft_high_by: typical(of_ttft.collect()).map(|share| share / (1.0 - share)),
        })
    }

    /// How many times as fast as measured the engine itself may decode.
    pub fn decode_factor(self) -> f64 {
        1.0 / (1.0 - self.decode_low_by.unwrap_or(0.0).clamp(0.0, LARGEST_SHARE_OF_TIME))
    }

    /// How many times as long as the engine's true TTFT the measured TTFT may be.
    pub fn ttft_factor(self) -> f64 {
        1.0 + self.ttft_high_by.unwrap_or(0.0).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_factors_lead_back_to_the_engines_own_figures() {
        let overhead = Overhead { first_token_ms: 20.0, token_ms: 2.5 };
        let bias = Bias::of(&[(overhead, Some(120.0), Some(80.0))]).unwrap();
        assert!((80.0 * bias.decode_factor() - 100.0).abs() < 1e-9);
        assert!((120.0 / bias.ttft_factor() - 100.0).abs() < 1e-9);
        let swamped = Bias::of(&[(overhead, Some(1.0), None)]).unwrap();
        assert!(swamped.ttft_factor() < 11.0 && swamped.decode_low_by.is_none());
        assert_eq!(Bias::of(&[]), None);
    }
}
