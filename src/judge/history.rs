//! How each case has changed over the result files that hold it.

use super::answers::AnswerChanges;
use super::case_pair::typical_samples;
use super::invocations;
use super::result_set::{work_names, work_numbers};
use crate::results::{Aspect, Case, MEMORY_RESOLUTION, Metric, ResultFile};
use crate::stats::difference::Difference;
use crate::stats::steps::{SMALLEST_CHANGE, Step};
use crate::stats::{Summary, mean_and_sd, median, steps};
use crate::support::lists::grouped;
use std::collections::{HashMap, HashSet};

/// The standard normal value that leaves 5% at each end.
const Z_90: f64 = 1.645;
/// The logarithm of the smallest step, about 10%, that a series must rule out to show that all is well.
const STEP_TO_RULE_OUT: f64 = 0.1;
/// A hidden step in memory of up to this size does not matter, however small the process.
const SLIGHT_BYTES: f64 = 10e6;
/// However small a process is, its peak moves by about this much between invocations.
const MEMORY_NOISE_BYTES: f64 = 1e6;
/// The figures on each side of a changed setup are medians of up to this many results.
const MOST_BESIDE_A_CHANGE: usize = 3;

/// One model with one work and the same options, on one device.
pub struct CaseHistory<'a> {
    /// The case, as the newest file names it.
    pub name: String,
    pub device: String,
    /// Its changes of setup or prompt, in order. The first may be the one by which it replaced another case.
    pub changes: Vec<Change<'a>>,
    pub series: Vec<Series<'a>>,
    /// For examples: each result after the first, with how its answers differ from those before it.
    pub answers: Vec<(&'a ResultFile, AnswerChanges)>,
}

/// A result whose setup or prompt is not that of the result before it.
pub struct Change<'a> {
    pub file: &'a ResultFile,
    pub is_of_prompt: bool,
    /// What differs, in words.
    pub details: String,
    /// Each figure that moved with a setup, before and after. Figures of two prompts are not compared.
    pub figures: Vec<(Metric, [f64; 2])>,
}

/// One metric over time. The sizes of steps and drift are logarithms of later over earlier.
pub struct Series<'a> {
    pub metric: Metric,
    /// Whether the reference workload has taken the machine's own changes out of the values.
    pub is_relative: bool,
    pub points: Vec<Point<'a>>,
    /// The steps between results that have the same setup.
    pub steps: Vec<Step>,
    /// The place of the first point since the setup last changed. The fields below are of those points.
    pub since: usize,
    /// The change from the first few results to the last few. `None` for a single result.
    pub drift: Option<Difference>,
    /// The size of step that would surely have been found. `None` for too few results.
    pub sure_size: Option<f64>,
    /// A large change in the last result alone.
    pub last_jump: Option<f64>,
}

pub struct Point<'a> {
    pub file: &'a ResultFile,
    pub value: f64,
    pub interval: Option<[f64; 2]>,
    /// How often the setup had changed before it.
    pub setup: usize,
}

impl Series<'_> {
    /// The drift, if it is beyond the noise and large enough to matter.
    pub fn clear_drift(&self) -> Option<f64> {
        let drift = self.drift.filter(|drift| drift.excludes_zero())?;
        (drift.estimate.abs() >= SMALLEST_CHANGE).then_some(drift.estimate)
    }

    /// Whether its results are so many and so steady that a step would have been found.
    pub fn can_tell(&self) -> bool {
        let is_slight = |size: f64| {
            self.metric.is_memory() && size * self.points[self.since].value <= SLIGHT_BYTES
        };
        self.sure_size.is_some_and(|size| size <= STEP_TO_RULE_OUT || is_slight(size))
    }
}

/// One case of one file.
#[derive(Clone, Copy)]
struct Record<'a> {
    /// The file's place in time.
    place: usize,
    file: &'a ResultFile,
    case: &'a Case,
}

/// The history of each case that can be ranked and is from a release build.
/// Files are ordered by their starting times, or else as given.
pub fn of(files: &[ResultFile]) -> Vec<CaseHistory<'_>> {
    let mut files: Vec<&ResultFile> = files.iter().filter(|file| !file.tool.debug_build).collect();
    files.sort_by_key(|file| &file.started_at);
    let records = files.into_iter().enumerate().flat_map(|(place, file)| {
        file.results
            .iter()
            .filter(|case| case.is_rankable() && !case.backend.debug_build)
            .map(move |case| Record { place, file, case })
    });
    let models = grouped(records, |Record { file, case, .. }| {
        (file.device.name(), file.device.cores, case.key().as_requested().model)
    });
    models.iter().flat_map(|(_, records)| of_one_model(records)).collect()
}

/// The results that one history is made of.
struct Track<'a> {
    work: usize,
    records: Vec<Record<'a>>,
}

fn of_one_model<'a>(records: &[Record<'a>]) -> Vec<CaseHistory<'a>> {
    let cases: Vec<&Case> = records.iter().map(|record| record.case).collect();
    let works = work_numbers(&cases);
    let prompts = work_names(&cases, &works);
    let same = grouped(records.iter().copied().zip(works), |(record, work)| {
        (record.case.key().as_requested().backend, *work)
    });
    let track = |((_, work), same): ((_, usize), Vec<(Record<'a>, usize)>)| Track {
        work,
        records: same.into_iter().map(|(record, _)| record).collect(),
    };
    let tracks: Vec<Track> = same.into_iter().map(track).collect();
    let history = |(track, predecessor): (&Track<'a>, Option<&[Record<'a>]>)| {
        let Record { file, case, .. } = *track.records.last()?;
        // Kernels, weights and threads that were left to the engine can change under the same options.
        let setups: Vec<&[Record]> =
            track.records.chunk_by(|a, b| setup_difference(a.case, b.case).is_none()).collect();
        let in_order: Vec<_> = predecessor.into_iter().chain(setups.iter().copied()).collect();
        let has_ttft = !Metric::Ttft.samples(case).is_empty();
        let metrics = Metric::JUDGED.into_iter().chain((!has_ttft).then_some(Metric::Prefill));
        let metrics = case.accuracy.iter().map(|_| Metric::ReplyTime).chain(metrics);
        let answers = |pair: &[Record<'a>]| {
            Some((pair[1].file, AnswerChanges::between(pair[0].case, pair[1].case)?))
        };
        Some(CaseHistory {
            name: format!(
                "{} on {}, {}",
                case.model.label(),
                case.backend.label(),
                prompts[track.work]
            ),
            device: file.device.name().unwrap_or("an unknown device".to_owned()),
            changes: in_order.windows(2).map(|pair| change(pair[0], pair[1])).collect(),
            answers: track.records.windows(2).filter_map(answers).collect(),
            series: metrics.filter_map(|metric| series(metric, &setups)).collect(),
        })
    };
    tracks.iter().zip(predecessors(&tracks)).filter_map(history).collect()
}

/// For each track that replaced another, that other track's results until then.
fn predecessors<'t, 'a>(tracks: &'t [Track<'a>]) -> Vec<Option<&'t [Record<'a>]>> {
    let members = tracks
        .iter()
        .enumerate()
        .flat_map(|(number, track)| track.records.iter().map(move |record| (record.place, number)));
    let mut files = grouped(members, |(place, _)| *place);
    files.sort_by_key(|(place, _)| *place);
    let options = |number: usize| tracks[number].records[0].case.key().as_requested().backend;
    let name = |number: usize| &tracks[number].records[0].case.prompt.name;

    let mut found = vec![None; tracks.len()];
    for pair in files.windows(2) {
        let [(_, earlier), (place, later)] = pair else { continue };
        let present: HashSet<usize> = later.iter().map(|(_, number)| *number).collect();
        let gone: Vec<usize> = earlier
            .iter()
            .map(|(_, number)| *number)
            .filter(|number| !present.contains(number))
            .collect();
        let by_work: HashMap<_, _> = gone.iter().map(|gone| (tracks[*gone].work, *gone)).collect();
        let by_name: HashMap<_, _> = gone.iter().map(|gone| (name(*gone), *gone)).collect();
        let by_options: HashMap<_, _> = gone.iter().map(|gone| (options(*gone), *gone)).collect();
        for (_, new) in later.iter().filter(|(_, new)| tracks[*new].records[0].place == *place) {
            let nearest = by_work.get(&tracks[*new].work).or(by_name.get(name(*new)));
            let Some(old) = nearest.or(by_options.get(&options(*new))).or(gone.first()) else {
                continue;
            };
            let records = &tracks[*old].records;
            let (before, after) =
                records.split_at(records.partition_point(|old| old.place < *place));
            // Two studies that alternately save into one folder have not replaced each other.
            let next = after.first().zip(tracks[*new].records.get(1));
            found[*new] = next.is_none_or(|(old, new)| old.place >= new.place).then_some(before);
        }
    }
    found
}

/// The aspects in which two cases differ, each with its words for both.
fn setup_difference(before: &Case, after: &Case) -> Option<Vec<(Aspect, [String; 2])>> {
    let keys = [before.key(), after.key()];
    if keys[0] == keys[1] {
        return None;
    }
    let described =
        Aspect::ALL.map(|aspect| (aspect, keys.each_ref().map(|key| key.describe(aspect))));
    let differing: Vec<_> = described.into_iter().filter(|(_, [old, new])| old != new).collect();
    (!differing.is_empty()).then_some(differing)
}

/// The change from `before` to `after`, neither of which may be empty.
fn change<'a>(before: &[Record<'a>], after: &[Record<'a>]) -> Change<'a> {
    let old = before[before.len() - 1].case;
    let new = after[0].case;
    let file = after[0].file;
    if let Some(details) = old.work_difference(new) {
        return Change { file, is_of_prompt: true, details, figures: Vec::new() };
    }
    let aspects = setup_difference(old, new).unwrap_or_default();
    let describe = |(aspect, sides): &(Aspect, [String; 2])| {
        let [old, new] = [0, 1].map(|side| {
            let is_shared = |part: &&str| sides[1 - side].split(", ").any(|other| other == *part);
            let own: Vec<&str> = sides[side].split(", ").filter(|part| !is_shared(part)).collect();
            match own.join(", ") {
                words if words.is_empty() => "none".to_owned(),
                hash if *aspect == Aspect::Weights => format!("{hash:.12}"),
                words => words,
            }
        });
        format!("{} from {old} to {new}", aspect.name())
    };
    let details = match aspects.is_empty() {
        true => "other options were given".to_owned(),
        false => aspects.iter().map(describe).collect::<Vec<_>>().join("; "),
    };
    let is_of_prompt = matches!(aspects[..], [(Aspect::Prompt, _)]);
    let sides = [
        &before[before.len().saturating_sub(MOST_BESIDE_A_CHANGE)..],
        &after[..after.len().min(MOST_BESIDE_A_CHANGE)],
    ];
    let moved = |metric: Metric| {
        let [old, new] = sides.map(|side| {
            median(
                &side.iter().filter_map(|record| metric.typical(record.case)).collect::<Vec<_>>(),
            )
        });
        let (old, new) = old.zip(new).filter(|_| !is_of_prompt)?;
        ((new / old).ln().abs() >= SMALLEST_CHANGE).then_some((metric, [old, new]))
    };
    Change {
        file,
        is_of_prompt,
        details,
        figures: Metric::JUDGED.into_iter().filter_map(moved).collect(),
    }
}

fn series<'a>(metric: Metric, setups: &[&[Record<'a>]]) -> Option<Series<'a>> {
    // Only a few cases are needed to know which memory counters all have.
    let kinds: Vec<&Case> = grouped(setups.iter().copied().flatten(), |Record { case, .. }| {
        (case.peak_memory_bytes.is_some(), case.peak_footprint_bytes.is_some())
    })
    .into_iter()
    .map(|(_, same)| same[0].case)
    .collect();
    let mut points = Vec::new();
    let mut cases = Vec::new();
    for (setup, records) in setups.iter().enumerate() {
        for Record { file, case, .. } in records.iter().copied() {
            let samples = match metric.is_memory() {
                true => metric.samples_among(case, &kinds),
                false => typical_samples(metric, case),
            };
            let Some(summary) = Summary::of(&samples) else { continue };
            points.push(Point {
                file,
                value: summary.p50,
                interval: summary.interval_or_extremes(),
                setup,
            });
            cases.push(case);
        }
    }
    let logs = |points: &[Point]| points.iter().map(|point| point.value.ln()).collect::<Vec<_>>();

    let memory_sd = MEMORY_RESOLUTION.max(MEMORY_NOISE_BYTES / points.first()?.value);
    let mut known_sd = metric.is_memory().then_some(memory_sd);
    let levels = invocations::relative_levels(metric, &cases);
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

    let mut all_steps = Vec::new();
    let mut start = 0;
    let mut latest = None;
    for stretch in points.chunk_by(|a, b| a.setup == b.setup) {
        let search = steps::search(&logs(stretch), known_sd);
        all_steps.extend(search.steps.iter().map(|step| Step { at: start + step.at, ..*step }));
        latest = Some((start, search));
        start += stretch.len();
    }
    let (since, search) = latest?;
    Some(Series {
        metric,
        is_relative: levels.is_some(),
        steps: all_steps,
        since,
        drift: steps::drift(&logs(&points[since..]), known_sd),
        sure_size: search.sure_size,
        last_jump: search.last_jump,
        points,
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

    /// Twenty days of which the last eight are half as fast, and have been changed by `edit`.
    fn slower_with(edit: impl Fn(&mut ResultFile)) -> Vec<ResultFile> {
        let mut files = days(|day| [1.0, if day < 12 { 1.0 } else { 0.5 }], false);
        files[..8].iter_mut().for_each(edit);
        files
    }

    #[test]
    fn a_changed_setup_or_prompt_is_named_and_is_no_step() {
        type Edit = fn(&mut Case);
        let edits: [(Edit, &str); 4] = [
            (
                |case| case.backend.settings.kernels = Some("portable".into()),
                "kernels from none to portable",
            ),
            (|case| case.backend.requested.threads = Some(1), "other options"),
            (|case| case.model.sha256 = Some("ab".to_owned()), "weights from none to ab"),
            (|case| case.workload.output_tokens = 9, "the output length differs"),
        ];
        for (edit, words) in edits {
            let files = slower_with(|file| edit(&mut file.results[0]));
            let histories = of(&files);
            let changes: Vec<_> = histories.iter().flat_map(|history| &history.changes).collect();
            let [change] = changes[..] else { panic!("one change for {words}") };
            assert!(change.details.contains(words), "{}", change.details);
            assert_eq!(change.file.started_at.as_deref(), Some("2026-01-13"));
            assert_eq!(
                [change.is_of_prompt, change.figures.is_empty()],
                [words.contains("output"); 2]
            );
            let mut all = histories.iter().flat_map(|history| &history.series);
            assert!(all.all(|series| series.steps.is_empty() && series.clear_drift().is_none()));
        }
    }

    #[test]
    fn studies_that_take_turns_are_no_change_and_a_debug_build_is_no_step() {
        let mut files = days(|_| [1.0, 1.0], false);
        files.iter_mut().step_by(2).for_each(|file| file.results[0].workload.depth = 9);
        assert_eq!(
            of(&files).iter().map(|history| history.changes.len()).collect::<Vec<_>>(),
            [0, 0]
        );
        let files = slower_with(|file| file.tool.debug_build = true);
        assert_eq!(of(&files)[0].series[1].points.len(), 12);
        let files = slower_with(|file| file.results[0].backend.debug_build = true);
        assert_eq!(of(&files)[0].series[1].points.len(), 12);
    }
}
