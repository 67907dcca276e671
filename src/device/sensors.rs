//! The machine's state between runs: sensors, other load, and its own speed.

use super::memory_limit::MemoryLimits;
use super::probes::Prober;
use super::{os, overview};
use crate::protocol::{Conditions, Power, SensorRequest, SensorSnapshot};
use crate::support::system;
use std::time::{Duration, Instant};

/// CPU time comes in ticks, so load over a shorter span is mostly rounding.
const SHORTEST_LOAD_SPAN: Duration = Duration::from_millis(250);

/// The likely reasons why this machine has no energy counter: first for its processor, then for its
/// GPU.
pub fn why_no_energy() -> [&'static str; 2] {
    [os::why_no_cpu_energy(), os::Gpu::WHY_NO_ENERGY]
}

#[derive(Default)]
pub struct Sensors {
    load: overview::Load,
    /// When load was last read, and our own CPU time then.
    last_load: Option<(Instant, Duration)>,
    prober: Option<Prober>,
    memory_limits: MemoryLimits,
    gpu: Option<os::Gpu>,
}

impl Sensors {
    pub fn read(&mut self, request: &SensorRequest) -> SensorSnapshot {
        if request.is_first_reading {
            self.other_load(&request.own_pids);
            std::thread::sleep(SHORTEST_LOAD_SPAN);
        }
        let gpu =
            request.gpu.then(|| self.gpu.get_or_insert_with(os::Gpu::open).conditions()).flatten();
        let reading = os::conditions(request);
        SensorSnapshot {
            conditions: Conditions {
                gpu,
                battery: request.battery.then(os::battery).flatten(),
                other_load: self.other_load(&request.own_pids),
                ..reading
            },
            probes: request.probes.then(|| self.prober.get_or_insert_with(Prober::new).read()),
            memory_limit_gbps: request
                .memory_readers
                .as_ref()
                .and_then(|readers| self.memory_limits.for_model(readers)),
            power: if request.is_first_reading { os::power() } else { Power::default() },
            available_memory_bytes: request.is_first_reading.then(overview::available_memory_bytes),
        }
    }

    /// The cores that other programs kept busy since the last reading, if that was long enough ago.
    fn other_load(&mut self, own_pids: &[u32]) -> Option<f64> {
        if self.last_load.is_some_and(|(time, _)| time.elapsed() < SHORTEST_LOAD_SPAN) {
            return None;
        }
        let busy_cores = self.load.busy_cores();
        let now = (
            Instant::now(),
            overview::tree_cpu_time(&[own_pids, &[std::process::id()]].concat())
                + system::ended_children_cpu_time(),
        );
        let (then, own_then) = self.last_load.replace(now)?;
        let own_cores = now.1.checked_sub(own_then)?.div_duration_f64(now.0 - then);
        Some((100.0 * (busy_cores? - own_cores).max(0.0)).round() / 100.0)
    }
}
