//! How often each case runs, as a study asks for it.

use super::Cooldown;
use crate::results::{Between, Order};
use crate::workload::Kind;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// How often each case runs, in what order, and under what conditions.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Repetition {
    pub runs: Option<usize>,
    pub warmup: Option<usize>,
    pub cooldown: Option<Cooldown>,
    pub cooldown_between: Option<Between>,
    pub cooldown_limit: Option<Duration>,
    pub order: Order,
    pub require_quiet: bool,
    /// Whether to add runs that alternate with the reference workload.
    pub uses_reference_workload: bool,
    pub ignore_memory: bool,
    /// Whether the defaults are those of a short study.
    pub quick: bool,
}

impl Repetition {
    /// The fewest measured runs of a case of this kind.
    pub fn runs(&self, kind: Kind) -> usize {
        let default = match (kind.duration(), self.quick) {
            (Some(_), _) => 1,
            _ if kind.runs_each_once() => 1,
            (None, true) => 3,
            (None, false) => 10,
        };
        self.runs.unwrap_or(default)
    }

    pub fn warmup(&self, kind: Kind) -> usize {
        self.warmup.unwrap_or(if self.quick || kind.runs_each_once() { 1 } else { 2 })
    }

    pub fn cooldown_limit(&self) -> Duration {
        self.cooldown_limit.unwrap_or(Duration::from_secs(5 * 60))
    }

    /// The longest that a study may wait between two runs.
    pub fn longest_pause(&self) -> Duration {
        match self.cooldown {
            Some(Cooldown::Fixed(pause)) => pause,
            Some(Cooldown::Auto) | None => self.cooldown_limit(),
        }
    }

    pub fn memory_limit_bytes(&self, free_bytes: Option<u64>) -> Option<u64> {
        free_bytes.filter(|_| !self.ignore_memory)
    }
}
