//! How each case has changed over the result files that hold it.

use crate::judge::invocations;
use crate::results::{Case, MEMORY_RESOLUTION, Metric, ResultFile, Status};
use crate::stats::difference::Difference;
use crate::stats::trend::Step;
use crate::stats::{Summary, mean_and_sd, median, trend};
use crate::support::lists::grouped;

/// The standard normal value that leaves 5% at each end.
const Z_90: f64 = 1.645;
/// Smaller steps are not marked, however clear. It is a logarithm, of about 3%.
const SMALLEST_STEP: f64 = 0.03;
/// The drift compares the medians of up to this many results at each end.
const MOST_AT_AN_END: usize = 3;

/// One case on one device.
pub struct CaseHistory<'a> {
    /// The case, as the newest file has it.
    pub newest: &'a Case,
    pub device: String,
    pub series: Vec<Series<'a>>,
}

/// One metric over time. The sizes of steps and drift are logarithms of later over earlier.
pub struct Series<'a> {
    pub metric: Metric,
    /// Whether the reference workload has taken the machine's own changes out of the values.
    pub is_relative: bool,
    pub points: Vec<Point<'a>>,
    pub steps: Vec<Step>,
    /// From the first few results to the last few. `None` for a single result.
    pub drift: Option<Difference>,
}

pub struct Point<'a> {
    pub file: &'a ResultFile,
    pub value: f64,
    pub interval: Option<[f64; 2]>,
}

/// Finished cases that are not emulated. Files follow their starting times, or else the order given.
pub fn of(files: &[ResultFile]) -> Vec<CaseHistory<'_>> {
    let mut files: Vec<&ResultFile> = files.iter().filter(|file| !file.tool.debug_build).collect();
    files.sort_by_key(|file| &file.started_at);
    let cases =
        files.into_iter().flat_map(|file| file.results.iter().map(move |case| (file, case)));
    let usable = cases.filter(|(_, case)| case.status == Status::Ok && !case.is_emulated());
    // New weights, kernels or an update of the system are changes to show, and start no new series.
    let same = grouped(usable, |(file, case)| {
        let key = case.key().as_requested();
        (
            file.device.name(),
            file.device.cores,
            key.model,
            key.backend,
            &case.prompt.name,
            case.prompt.output_tokens,
            case.visible.is_some(),
        )
    });
    let histories = same.into_iter().filter_map(|(_, found)| {
        let (file, newest) = *found.last()?;
        let metrics =
            Metric::JUDGED.into_iter().chain(newest.ttft_ms.is_none().then_some(Metric::Prefill));
        Some(CaseHistory {
            newest,
            device: file.device.name().unwrap_or("an unknown device".to_owned()),
            series: metrics.filter_map(|metric| series(metric, &found)).collect(),
        })
    });
    histories.collect()
}

fn series<'a>(metric: Metric, found: &[(&'a ResultFile, &'a Case)]) -> Option<Series<'a>> {
    let all: Vec<&Case> = found.iter().map(|(_, case)| *case).collect();
    // Only a few cases are needed to know which memory counters all have.
    let kinds: Vec<&Case> = grouped(all, |case| {
        (case.peak_memory_bytes.is_some(), case.peak_footprint_bytes.is_some())
    })
    .into_iter()
    .map(|(_, same)| same[0])
    .collect();
    let (mut points, mut cases) = (Vec::new(), Vec::new());
    for (file, case) in found {
        let Some(summary) = Summary::of(&metric.samples_among(case, &kinds)) else { continue };
        let interval = summary.interval_or_extremes();
        points.push(Point { file, value: summary.p50, interval });
        cases.push(*case);
    }
    points.first()?;
    let logs = |points: &[Point]| points.iter().map(|point| point.value.ln()).collect::<Vec<_>>();

    let (mut known_sd, levels) = (
        metric.is_memory().then_some(MEMORY_RESOLUTION),
        invocations::relative_levels(metric, &cases),
    );
    if let Some(levels) = &levels {
        // Scaled back to the metric's own unit, as if the machine had always run at its mean speed.
        let offset = mean_and_sd(&logs(&points)).0
            - mean_and_sd(&levels.iter().map(|level| level.log).collect::<Vec<_>>()).0;
        for (point, level) in points.iter_mut().zip(levels) {
            point.value = (level.log + offset).exp();
            point.interval = Some([-Z_90, Z_90].map(|z| point.value * (z * level.sd).exp()));
        }
        known_sd = Some(mean_and_sd(&levels.iter().map(|level| level.sd).collect::<Vec<_>>()).0);
    }
    let logs = logs(&points);
    let sd = trend::scatter(&logs).into_iter().chain(known_sd).reduce(f64::max);
    let steps = sd.map(|sd| trend::steps(&logs, sd, SMALLEST_STEP)).unwrap_or_default();
    Some(Series { metric, is_relative: levels.is_some(), steps, drift: drift(&logs, sd), points })
}

fn drift(logs: &[f64], sd: Option<f64>) -> Option<Difference> {
    logs.get(1)?;
    let count = (logs.len() / 2).min(MOST_AT_AN_END);
    let estimate = median(&logs[logs.len() - count..])? - median(&logs[..count])?;
    // The median of three normal values varies 1.16 times as much as their mean.
    let median_penalty = if count == 3 { 1.16 } else { 1.0 };
    let margin = sd.map(|sd| Z_90 * median_penalty * sd * (2.0 / count as f64).sqrt());
    Some(Difference {
        estimate,
        interval: margin.map(|margin| [estimate - margin, estimate + margin]),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::{Reference, RelativeSpeed};
    use crate::testing::{measured_case, result_file};

    /// A file for each day, newest first, from the speeds of the machine and of the build.
    fn days(speeds: impl Fn(i32) -> [f64; 2], has_reference: bool) -> Vec<ResultFile> {
        let file = |day: i32| {
            let [machine, build] = speeds(day);
            let mut case = measured_case("m", "cpu", &[100.0 * machine * build; 3]);
            let workers = vec![RelativeSpeed { ttft: 1.0 / build, decode: Some(build) }; 3];
            case.reference = has_reference.then_some(Reference { version: 1, workers });
            ResultFile {
                started_at: Some(format!("2026-01-{:02}", day + 1)),
                ..result_file(vec![case])
            }
        };
        (0..20).rev().map(file).collect()
    }

    #[test]
    fn one_percent_a_day_is_drift_and_no_step() {
        let files = days(|day| [1.0, 0.99f64.powi(day)], false);
        let decode = &of(&files)[0].series[1];
        let drift = decode.drift.unwrap();
        assert!((drift.estimate - 17.0 * 0.99f64.ln()).abs() < 1e-9 && drift.excludes_zero());
        assert_eq!(decode.steps, []);
    }

    #[test]
    fn with_the_reference_a_slower_machine_is_no_step_and_a_slower_build_is_one() {
        let speeds = |day| [if day < 6 { 1.0 } else { 0.5 }, if day < 14 { 1.0 } else { 0.7 }];
        let places = |has_reference| {
            let files = days(speeds, has_reference);
            of(&files)[0].series[1].steps.iter().map(|step| step.at).collect::<Vec<_>>()
        };
        assert_eq!([places(false), places(true)], [vec![6, 14], vec![14]]);
    }
}
