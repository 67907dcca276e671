//! Pauses between runs, which no timing includes.

use crate::protocol::{Conditions, SensorRequest};
use crate::results::{Between, Case, Protocol};
use crate::support::monitor::Monitor;
use crate::worker::Host;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A device counts as cool within this many degrees of its temperature at launch.
const MARGIN_C: f64 = 3.0;
const POLL: Duration = Duration::from_secs(1);

/// How long to pause.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cooldown {
    Fixed(Duration),
    /// A wait until the device is cool.
    Auto,
}

/// The rules for a study's pauses, and the conditions that count as cool.
#[derive(Clone, Debug)]
pub struct Cooling {
    pub cooldown: Cooldown,
    pub between: Between,
    /// The longest wait for `Auto`.
    pub limit: Duration,
    pub at_launch: Conditions,
    /// Whether the GPU must cool too.
    pub reads_gpu: bool,
}

impl Cooling {
    pub fn fixed_pause(&self) -> Duration {
        match self.cooldown {
            Cooldown::Fixed(pause) => pause,
            Cooldown::Auto => Duration::ZERO,
        }
    }

    /// A `Protocol` with only its cooldown fields filled in.
    pub fn protocol(&self) -> Protocol {
        Protocol {
            cooldown_ms: 1e3 * self.fixed_pause().as_secs_f64(),
            cooldown_auto: self.cooldown == Cooldown::Auto,
            cooldown_between: self.between,
            ..Protocol::default()
        }
    }

    /// Pauses before a run of `case`, and adds a warning to it if the device did not cool in time.
    pub fn pause_before(&self, case: &mut Case, host: &mut Host, monitor: &Monitor) -> Result<()> {
        let request = SensorRequest { gpu: self.reads_gpu, ..SensorRequest::default() };
        let read = || Ok(host.read_sensors(request.clone())?.conditions);
        if !self.wait(read, |time| monitor.pause(time))? {
            case.warn("the device did not cool in time; raise --cooldown-limit".to_owned());
        }
        Ok(())
    }

    /// Returns false if the time limit passed before the device was cool.
    fn wait(
        &self,
        mut read: impl FnMut() -> Result<Conditions>,
        mut sleep: impl FnMut(Duration) -> Result<()>,
    ) -> Result<bool> {
        sleep(self.fixed_pause())?;
        let mut waited = Duration::ZERO;
        while self.cooldown == Cooldown::Auto && !self.is_cool(&read()?) {
            if waited >= self.limit {
                return Ok(false);
            }
            sleep(POLL)?;
            waited += POLL;
        }
        Ok(true)
    }

    fn is_cool(&self, now: &Conditions) -> bool {
        // The state `fair` is cool enough if the device was no cooler at launch, since some devices
        // never reach `nominal`.
        let level = self.at_launch.thermal_level().unwrap_or(0).min(1);
        let is_warmer = now
            .hottest_c()
            .zip(self.at_launch.hottest_c())
            .is_some_and(|(now, then)| now > then + MARGIN_C);
        now.thermal_level().unwrap_or(0) <= level && !is_warmer
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    #[test]
    fn it_waits_until_the_device_is_cool_or_the_limit_is_spent() {
        let at = |degrees| Conditions { temperature_c: Some(degrees), ..Conditions::default() };
        for (limit_s, outcome) in [(60, (true, 27.0)), (10, (false, 10.0))] {
            let cooling = Cooling {
                cooldown: Cooldown::Auto,
                between: Between::Run,
                limit: Duration::from_secs(limit_s),
                at_launch: at(40.0),
                reads_gpu: false,
            };
            let seconds = Cell::new(0.0);
            let sleep = |time: Duration| {
                seconds.set(seconds.get() + time.as_secs_f64());
                Ok(())
            };
            assert_eq!(
                (cooling.wait(|| Ok(at(70.0 - seconds.get())), sleep).unwrap(), seconds.get()),
                outcome
            );
        }
    }
}
