//! Warnings about conditions that make a case's figures less trustworthy but do not fail it. Each
//! warning names a remedy.

use crate::protocol::{Conditions, Device, SensorSnapshot};
use crate::results::{Case, Run};
use crate::stats::{median, trend};
use crate::workload::Kind;

pub const OUTAGE: &str = "the connection dropped between its runs, and a new worker went on; check the cable or the network";
const SCREEN_OFF: &str = "the phone's screen is off, which may slow it; wake it, and keep it on with `adb shell svc power stayon true`, or on battery with a longer screen timeout";
/// Other programs earn a warning if they keep more than this many cores busy.
const BUSY_CORES: f64 = 0.5;

/// The load of other programs that competes with a run, in cores.
///
/// A Mac's desktop is seldom idle, but an efficiency core can take its work. At most one core is
/// discounted for that, since a heavier load would still take memory bandwidth.
fn competing_load(conditions: &Conditions) -> Option<f64> {
    Some(conditions.other_load? - conditions.spare_cores.unwrap_or(0).min(1) as f64)
}

fn is_hot(conditions: &Conditions) -> bool {
    conditions.thermal_level() >= Some(2)
}

/// Warnings about the machine, before anything is measured.
pub fn at_launch(snapshot: &SensorSnapshot) -> Vec<String> {
    let load = snapshot.conditions.other_load.unwrap_or(0.0);
    let all = [
        (
            snapshot.power.on_battery == Some(true),
            "the device is on battery, which may slow it; plug it in, unless you want its drain from --duration".to_owned(),
        ),
        (
            snapshot.power.low_power_mode == Some(true),
            "the device is in low-power mode; turn that off".to_owned(),
        ),
        (snapshot.conditions.screen_on == Some(false), SCREEN_OFF.to_owned()),
        (
            is_hot(&snapshot.conditions),
            "the device is already hot; let it cool, or pass --cooldown auto".to_owned(),
        ),
        (
            competing_load(&snapshot.conditions) > Some(BUSY_CORES),
            format!("other programs kept {load:.1} cores busy at the start; close them"),
        ),
    ];
    all.into_iter().filter_map(|(applies, warning)| applies.then_some(warning)).collect()
}

/// Warns if the system translates this build's instructions.
pub fn of_device(device: &Device) -> Option<String> {
    device.native_arch.as_ref().map(|_| {
        "this x86-64 build runs under emulation on an ARM processor, so the built-in engine's rates are too low; build bench for aarch64-pc-windows-msvc".to_owned()
    })
}

/// Warnings about a case that has finished all its runs.
pub fn of_case(case: &Case) -> Vec<String> {
    let mut warnings = Vec::new();
    if case.backend.debug_build {
        warnings.push(
            "the worker is a debug build, whose timings mean nothing; build it with --release"
                .to_owned(),
        );
    }
    if median(&case.samples(|run| competing_load(run.after.as_ref()?))) > Some(BUSY_CORES) {
        warnings.push("other programs were busy during the runs; close them".to_owned());
    }
    warnings.extend(untimed_share(case).filter(|_| case.workload.kind != Kind::Cold));
    if readings(case).any(|conditions| conditions.screen_on == Some(false)) {
        warnings.push(SCREEN_OFF.to_owned());
    }
    warnings.extend(missing_drain(case));
    // A sustained run is meant to show heat and drift, so they earn no warning there.
    if case.workload.kind.duration().is_none() {
        warnings.extend(heat(case).or_else(|| moving_clock_cap(case)));
        warnings.extend(unsteadiness(case));
    }
    warnings
}

fn readings(case: &Case) -> impl Iterator<Item = &Conditions> {
    case.runs.iter().flat_map(|run| run.before.iter().chain(&run.after))
}

/// A warning that says why a run on battery has no rate of drain.
fn missing_drain(case: &Case) -> Option<String> {
    let mut batteries = readings(case).filter_map(|conditions| conditions.battery);
    let words = match case.drain {
        Some(drain) if drain.replies_per_percent.is_none() => {
            "the battery's level moved too little to tell its drain; raise --duration"
        }
        None if batteries.any(|battery| !battery.plugged_in) => {
            "the device was plugged in for a part of the run, so its battery drain was not measured; leave it unplugged"
        }
        _ => return None,
    };
    Some(words.to_owned())
}

/// Warns if the cap on the CPU's clock moved. Many systems always cap it below its top speed, so a
/// steady cap is no sign of trouble.
fn moving_clock_cap(case: &Case) -> Option<String> {
    let caps = || readings(case).filter_map(|conditions| conditions.clock_cap);
    (caps().reduce(f64::min)? < 0.9 * caps().reduce(f64::max)?).then(|| {
        "the system's cap on the processor's clock moved during the runs; try --cooldown, or study it with --duration".to_owned()
    })
}

/// Warns if the worker's times leave out most of each run, and more than a reset should take.
fn untimed_share(case: &Case) -> Option<String> {
    const LONG_RESET_MS: f64 = 200.0;
    let claimed_ms =
        median(&case.samples(|run| run.token_ms.last().or(run.chunk_ms.last()).copied()))?;
    let waited_ms = median(&case.samples(|run| run.harness_ms))?;
    (waited_ms > 2.0 * claimed_ms + LONG_RESET_MS).then(|| {
        "the worker's times cover under half of what its runs took; unless its reset or its connection is slow, check its clock".to_owned()
    })
}

fn heat(case: &Case) -> Option<String> {
    let is_throttled = |conditions: &Conditions| {
        let mut reasons =
            conditions.gpu.iter().flat_map(|gpu| gpu.throttle_reasons.iter().flatten());
        is_hot(conditions) || reasons.any(|reason| reason.contains("slowdown"))
    };
    let was_throttled = case.runs.iter().filter_map(|run| run.after.as_ref()).any(is_throttled);
    was_throttled.then(|| "the device was hot enough to throttle; pass --cooldown auto, or study it with --duration".to_owned())
}

fn unsteadiness(case: &Case) -> Vec<String> {
    let mut warnings = Vec::new();
    for (name, metric) in
        [("decode rate", (|run| run.decode_tps) as fn(&Run) -> _), ("TTFT", |run| run.ttft_ms)]
    {
        if let Some(change) = trend::drift(&case.round_samples(metric)) {
            // The warning has no figure in it, so that all affected cases share one warning.
            let direction = if change > 0.0 { "rose" } else { "fell" };
            warnings.push(format!("{name} {direction} steadily over the runs, so heat or other load changed; try --cooldown, and close other programs"));
        }
    }
    let whole_ms = case.round_samples(|run| run.token_ms.last().or(run.chunk_ms.last()).copied());
    let slow_starts = trend::high_outliers(&case.round_samples(|run| run.ttft_ms));
    let slow_runs = trend::high_outliers(&whole_ms);
    if slow_starts == [0] || slow_runs == [0] {
        warnings.push("the first measured run was much slower than the rest, so the warm-up was too short; raise --warmup".to_owned());
    } else if !slow_runs.is_empty() {
        warnings.push("some runs were much slower than the rest, which moves the slow tail more than p50; close other programs, or raise --runs".to_owned());
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Power, ThermalState};
    use crate::testing::measured_case;

    fn warned(rates: &[f64]) -> String {
        of_case(&measured_case("m", "cpu", rates)).join("\n")
    }

    #[test]
    fn each_pattern_has_its_own_warning() {
        assert_eq!(warned(&[100.0, 99.0, 101.0, 100.0, 98.0, 102.0]), "");
        assert!(
            warned(&(0..10).map(|run| 100.0 - 3.0 * f64::from(run)).collect::<Vec<_>>())
                .contains("decode rate fell steadily")
        );
        assert!(warned(&[60.0, 99.0, 101.0, 100.0, 98.0, 102.0]).contains("raise --warmup"));
        assert!(
            warned(&[100.0, 99.0, 101.0, 60.0, 98.0, 102.0]).contains("some runs were much slower")
        );
    }

    #[test]
    fn heat_and_load_warn() {
        let mut case = measured_case("m", "cpu", &[50.0]);
        let poor = Conditions {
            thermal_state: Some(ThermalState::Serious),
            other_load: Some(1.5),
            ..Conditions::default()
        };
        case.runs[0].after = Some(poor.clone());
        assert_eq!(of_case(&case).len(), 2);
        let power = Power { on_battery: Some(true), low_power_mode: Some(true) };
        assert_eq!(
            at_launch(&SensorSnapshot { conditions: poor, power, ..SensorSnapshot::default() })
                .len(),
            4
        );
        assert!(at_launch(&SensorSnapshot::default()).is_empty());
    }

    #[test]
    fn a_clock_cap_warns_only_if_it_moves() {
        let capped = |share| Some(Conditions { clock_cap: Some(share), ..Conditions::default() });
        for (after, warnings) in [(0.75, 0), (0.5, 1)] {
            let mut case = measured_case("m", "cpu", &[50.0]);
            case.runs[0].before = capped(0.75);
            case.runs[0].after = capped(after);
            assert_eq!(of_case(&case).len(), warnings);
        }
    }

    #[test]
    fn efficiency_cores_absorb_one_core_of_other_load() {
        for (load, spare_cores, warnings) in
            [(0.9, None, 1), (0.9, Some(0), 1), (1.4, Some(4), 0), (1.6, Some(4), 1)]
        {
            let conditions =
                Conditions { other_load: Some(load), spare_cores, ..Conditions::default() };
            let mut case = measured_case("m", "cpu", &[50.0]);
            case.runs[0].after = Some(conditions.clone());
            let at_launch = at_launch(&SensorSnapshot { conditions, ..SensorSnapshot::default() });
            assert_eq!([at_launch.len(), of_case(&case).len()], [warnings; 2], "{load}");
        }
    }
}
