//! Judges results that were measured at different times.

use super::matching::Located;
use super::stored_metric::Sides;
pub use super::stored_metric::memory_difference;
use super::{Baselines, CaseVerdicts, Comparison, Criteria, Obstacle, Verdict, imported, matching};
use crate::results::{Case, Metric, ResultFile, Status};
use crate::support::units;
use crate::workload::Use;

/// The verdicts are in the order of the cases of `news`, followed by those that they lack.
pub fn compare(baselines: &Baselines, news: &[ResultFile], criteria: &Criteria) -> Comparison {
    let mut cases = Vec::new();
    for file in news {
        for (case, chosen) in file.results.iter().zip(baselines.choose(file, &criteria.across)) {
            let mut verdicts = judge(&chosen.bases, Located { file, case }, criteria);
            verdicts.notes.extend(chosen.notes);
            cases.push(verdicts);
        }
    }
    for (case, remedy) in baselines.missing_in(news, &criteria.across) {
        let note = format!("it is missing in the new results; {remedy}");
        cases.push(CaseVerdicts::blocked(case, Obstacle::MissingInNew, note));
    }
    Comparison::of(cases, criteria)
}

fn judge(bases: &[Located], new: Located, criteria: &Criteria) -> CaseVerdicts {
    let blocked = |obstacle, note| CaseVerdicts::blocked(new.case, obstacle, note);
    if new.case.status != Status::Ok || new.case.runs.is_empty() {
        return blocked(
            Obstacle::Failed,
            format!(
                "it failed in the new results: {}",
                new.case.error.as_deref().unwrap_or("there are no runs")
            ),
        );
    }
    if let Some(refusal) =
        CaseVerdicts::refusing_emulation(bases.iter().map(|base| base.case), new.case)
    {
        return refusal;
    }
    let are_debug = [bases.iter().any(|base| base.is_debug_build()), new.is_debug_build()];
    if let Some(refusal) = CaseVerdicts::refusing_debug_build(are_debug, new.case) {
        return refusal;
    }
    if let Some(objection) =
        bases.iter().find_map(|base| matching::objection(*base, new, &criteria.across))
    {
        return blocked(Obstacle::NotComparable, objection);
    }
    let bases: Vec<&Case> = bases
        .iter()
        .map(|base| base.case)
        .filter(|case| case.status == Status::Ok && !case.runs.is_empty())
        .collect();
    let Some(first_base) = bases.first() else {
        let remedy = if criteria.allows_no_baseline {
            ""
        } else {
            "; pass --allow-no-baseline if this is its first"
        };
        let mut verdicts =
            blocked(Obstacle::NoBaseline, format!("the baseline has no result for it{remedy}"));
        verdicts.check_limits(new.case, &criteria.limits);
        return verdicts;
    };

    let mixed = bases.iter().find_map(|base| imported::mixed_pair(base, new.case));
    if let Some(note) = mixed.and_then(imported::obstacle) {
        return blocked(Obstacle::NotComparable, note);
    }
    let prefill =
        if Metric::Ttft.samples(first_base).is_empty() { Metric::Prefill } else { Metric::Ttft };
    let metrics = match mixed {
        Some([imported, _]) => vec![imported::metric(imported)],
        None => vec![prefill, Metric::Decode, Metric::PeakMemory, Metric::GpuMemory],
    };
    if let Some(lost) = metrics.iter().filter(|metric| !metric.is_memory()).find(|metric| {
        metric.samples(new.case).is_empty() && !metric.samples(first_base).is_empty()
    }) {
        return blocked(Obstacle::Failed, format!("the new results have no {}", lost.title()));
    }
    let sides = Sides { bases: &bases, new: new.case, criteria };
    let judgements = metrics.into_iter().filter_map(|metric| sides.judge(metric));
    // If only the latest baseline counted, right answers could be lost a few at a time.
    let most_accurate = bases
        .iter()
        .rev()
        .max_by_key(|base| base.accuracy.as_ref().map(|accuracy| accuracy.passed));
    let mut verdicts = CaseVerdicts::judged(
        most_accurate.unwrap_or(first_base),
        new.case,
        judgements.collect(),
        criteria,
    );
    verdicts.note_unshared_footprint(&[&bases[..], &[new.case]].concat());
    verdicts.notes.extend(mixed.into_iter().flat_map(imported::notes));
    if bases
        .iter()
        .any(|base| base.workload.has_users_text() && base.workload.text_sha256.is_none())
    {
        verdicts.notes.push("the baseline does not record its prompt's text, so only the file's name was matched; measure it again".to_owned());
    }
    explain(&mut verdicts, &sides);
    verdicts
}

/// Says what the verdicts rest on, and what would decide those that are open.
fn explain(verdicts: &mut CaseVerdicts, sides: &Sides) {
    let speeds = verdicts.metrics.iter().filter(|judgement| !judgement.metric.is_memory());
    let (corrected, uncorrected): (Vec<_>, Vec<_>) =
        speeds.cloned().partition(|judgement| sides.by_reference(judgement.metric).is_some());
    let all = || sides.bases.iter().copied().chain([sides.new]);
    verdicts.advise(|runs| {
        let more_runs = units::count(runs, "more run");
        if all().any(|case| case.mean_only.is_some()) {
            "import what `llama-bench -o json` prints, which has every sample".to_owned()
        } else if all().any(Case::is_imported) {
            format!("measure both with about {more_runs}")
        } else if uncorrected.is_empty() {
            "give more baselines, or use `bench gate`".to_owned()
        } else if sides.new.workload.kind.check_suits(Use::ReferenceWorkload).is_err() {
            "give three baselines or more".to_owned()
        } else {
            format!("measure both with --reference-workload, or with about {more_runs}")
        }
    });
    if !corrected.is_empty() {
        let measured =
            corrected.iter().map(|judgement| judgement.metric.quantity(judgement.medians[1]));
        verdicts.notes.push(format!(
            "the reference workload puts the new side at the baseline's machine speed; as measured, it gave {}",
            measured.collect::<Vec<_>>().join(" and ")
        ));
    }
    if uncorrected.is_empty() || sides.is_across_devices() {
        return;
    }
    let [slower, faster] = (sides.machine_changes().flatten())
        .fold([0.0f64; 2], |most, change| [most[0].min(change[0]), most[1].max(change[1])]);
    let is_open = uncorrected.iter().any(|judgement| judgement.verdict == Verdict::Inconclusive);
    if is_open && faster - slower > 0.02 {
        let percent = 100.0 * if -slower > faster { slower } else { faster }.exp_m1();
        verdicts.notes.push(format!("the machine's own speed changed by {percent:+.0}%, which could explain a difference; `bench gate` is not fooled by that"));
    }
    if sides.machine_changes().any(|change| change.is_none()) {
        verdicts.notes.push(
            "there are no probes of the machine, so a change in its own speed is not ruled out"
                .to_owned(),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::Outcome;
    use crate::protocol::Probes;
    use crate::results::Aspect;
    use crate::results::{Reference, RelativeSpeed};
    use crate::testing::{measured_case, result_file, seeded};
    use crate::workload::{Kind, Source, Workload};
    use proptest::prelude::{prop, prop_assert_eq, proptest};
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus as Random;

    /// Ten runs within 2% of `speed`, on a machine whose probes read `machine`.
    fn steady(random: &mut Random, speed: f64, machine: f64) -> ResultFile {
        let rates: Vec<f64> =
            (0..10).map(|_| 100.0 * speed * random.random_range(0.98..1.02)).collect();
        let mut case = measured_case("m", "cpu", &rates);
        case.runs.iter_mut().for_each(|run| {
            run.probes = Some(Probes { memory_gbps: 50.0 * machine, arithmetic_gops: 90.0 })
        });
        result_file(vec![case])
    }

    fn compare(bases: &[ResultFile], new: &ResultFile, criteria: &Criteria) -> Comparison {
        let baselines = Baselines { named: bases.to_vec(), ..Baselines::default() };
        super::compare(&baselines, std::slice::from_ref(new), criteria)
    }

    fn outcome(bases: &[ResultFile], new: &ResultFile) -> Outcome {
        compare(bases, new, &Criteria::default()).outcome
    }

    #[test]
    fn replay_of_steady_stored_runs_catches_ten_percent_and_passes_none() {
        let random = &mut Random::seed_from_u64(1);
        let mut count = |speed, wanted| {
            let decode_verdict = |_| {
                compare(
                    &[steady(random, 1.0, 1.0)],
                    &steady(random, speed, 1.0),
                    &Criteria::default(),
                )
                .cases[0]
                    .metrics[1]
                    .verdict
            };
            (0..1000).map(decode_verdict).filter(|verdict| *verdict == wanted).count()
        };
        let caught = count(1.0 / 1.1, Verdict::Regression);
        let false_alarms = count(1.0, Verdict::Regression);
        println!(
            "compare, steady runs: {caught} of 1000 slowdowns caught, {false_alarms} false regressions"
        );
        assert!(caught >= 950 && false_alarms == 0);
    }

    #[test]
    fn further_passes_raise_no_more_false_alarms_than_one_look() {
        let random = &mut Random::seed_from_u64(6);
        let once = Criteria { threshold: Some(0.0), ..Criteria::default() };
        let again = Criteria { looks_again: true, ..once.clone() };
        let mut workers = |count| -> Vec<_> {
            let mut noise = || (0..4).map(|_| random.random_range(-0.2..0.2f64)).sum::<f64>().exp();
            (0..count).map(|_| RelativeSpeed { ttft: 1.0, decode: Some(noise()) }).collect()
        };
        let file = |workers: &[RelativeSpeed]| {
            let mut case = measured_case("m", "cpu", &[50.0]);
            case.reference = Some(Reference { workers: workers.to_vec(), ..reference(1.0, 1) });
            result_file(vec![case])
        };
        let mut alarms = [0; 3];
        for _ in 0..2000 {
            let base = [file(&workers(30))];
            let new = workers(30);
            let is_alarm = |looks: usize, criteria| {
                let verdict = |look| {
                    compare(&base, &file(&new[..6 * look]), criteria).cases[0].metrics[1].verdict
                };
                (1..=looks).map(verdict).find(|verdict| *verdict != Verdict::Inconclusive)
                    == Some(Verdict::Regression)
            };
            let looks = 1 + crate::judge::MOST_FURTHER_PASSES;
            for (count, (looks, criteria)) in
                alarms.iter_mut().zip([(1, &once), (looks, &again), (looks, &once)])
            {
                *count += usize::from(is_alarm(looks, criteria));
            }
        }
        println!(
            "false alarms in 2000: one look, five looks, and five looks uncorrected: {alarms:?}"
        );
        assert!(alarms[1] <= alarms[0] && alarms[0] < alarms[2], "{alarms:?}");
    }

    #[test]
    fn a_change_that_the_machine_could_explain_is_inconclusive() {
        let random = &mut Random::seed_from_u64(2);
        let base = [steady(random, 1.0, 1.0)];
        assert_eq!(outcome(&base, &steady(random, 0.8, 0.88)), Outcome::Inconclusive);
        assert_eq!(outcome(&base, &steady(random, 0.5, 0.88)), Outcome::Regression);
        assert_eq!(
            outcome(&base, &steady(random, 1.0, 1.2)),
            Outcome::Inconclusive,
            "a faster machine can hide a slowdown"
        );
    }

    #[test]
    fn several_baselines_give_the_spread_between_invocations() {
        let random = &mut Random::seed_from_u64(3);
        let bases = [1.0, 1.02, 0.87].map(|speed| steady(random, speed, 1.0));
        let new = steady(random, 0.88, 1.0);
        assert_eq!(
            (outcome(&bases[..2], &new), outcome(&bases, &new)),
            (Outcome::Regression, Outcome::Inconclusive)
        );
    }

    #[test]
    fn cases_are_matched_by_their_settings_in_any_order() {
        let with_threads = |(threads, rate): (usize, f64)| {
            let mut case = measured_case("m", "cpu", &[rate; 5]);
            case.backend.settings.threads = Some(threads);
            case
        };
        let base = [result_file([(1, 50.0), (2, 90.0)].map(with_threads).into())];
        assert_eq!(
            outcome(&base, &result_file([(2, 90.0), (4, 9.0), (1, 50.0)].map(with_threads).into())),
            Outcome::Inconclusive
        );
        assert_eq!(
            outcome(&base, &result_file([(2, 90.0), (1, 50.0)].map(with_threads).into())),
            Outcome::Pass
        );
        assert_eq!(
            outcome(&base, &result_file([(2, 90.0)].map(with_threads).into())),
            Outcome::CaseFailed
        );
        assert_eq!(
            outcome(&base, &result_file(vec![measured_case("other", "cpu", &[90.0; 5])])),
            Outcome::NotComparable
        );
        assert_eq!(
            outcome(&[result_file(Vec::new())], &result_file(Vec::new())),
            Outcome::NotComparable
        );
    }

    #[test]
    fn a_change_follows_from_the_two_values_beside_it_by_every_method() {
        let random = &mut Random::seed_from_u64(5);
        for (baselines, has_reference) in [(1, false), (2, false), (3, false), (1, true), (4, true)]
        {
            let mut files: Vec<_> =
                (0..=baselines).map(|day| steady(random, 1.0 + 0.1 * day as f64, 1.0)).collect();
            for (day, file) in files.iter_mut().enumerate().filter(|_| has_reference) {
                file.results[0].reference = Some(reference(1.0 - 0.1 * day as f64, 1));
            }
            let verdicts = compare(&files[..baselines], &files[baselines], &Criteria::default());
            assert_eq!(verdicts.cases[0].metrics.len(), 3);
            for judgement in &verdicts.cases[0].metrics {
                assert!((judgement.new / judgement.base - 1.0 - judgement.change).abs() < 1e-9);
                let is_as_measured = (judgement.new / judgement.medians[1] - 1.0).abs() < 0.02;
                assert_eq!(is_as_measured, !has_reference || judgement.metric.is_memory());
            }
        }
    }

    fn reference(speed: f64, version: u32) -> Reference {
        let workers = vec![RelativeSpeed { ttft: 1.0 / speed, decode: Some(speed) }; 3];
        Reference { version, workers }
    }

    /// Each changes one thing about the work.
    const CHANGES: [fn(&mut Workload); 12] = [
        |work| work.kind = Kind::Cold,
        |work| work.kind = Kind::Sustained { duration_ms: 1000 },
        |work| work.kind = Kind::Sustained { duration_ms: 2000 },
        |work| work.prompt = Source::Length { tokens: 50 },
        |work| work.prompt = Source::Sweep { tokens: 50 },
        |work| work.prompt = Source::Text { file: "short".to_owned() },
        |work| {
            work.prompt = Source::Turn { file: None, number: 1, reuse: work.is_raw, sample: None }
        },
        |work| work.output_tokens += 1,
        |work| work.has_system ^= true,
        |work| work.text_sha256 = Some("another".to_owned()),
        |work| work.is_raw ^= true,
        |work| work.depth += 8,
    ];

    proptest! {
        #![proptest_config(seeded(400))]
        #[test]
        fn cases_are_judged_exactly_if_their_workloads_are_the_same(
            changes in prop::array::uniform2(prop::collection::vec(0..CHANGES.len(), 0..3)),
            across in prop::sample::subsequence(Aspect::ALL.to_vec(), 0..4),
            is_folder: bool,
        ) {
            let [base, new] = changes.map(|changes| {
                let mut case = measured_case("m", "cpu", &[50.0; 5]);
                case.workload.text_sha256 = Some("one".to_owned());
                changes.iter().for_each(|change| CHANGES[*change](&mut case.workload));
                result_file(vec![case])
            });
            let [old_work, new_work] = [&base, &new].map(|file| file.results[0].workload.clone());
            let is_asked_for = across.contains(&Aspect::Prompt) && old_work.kind == new_work.kind;
            let mut baselines = Baselines::default();
            if is_folder { &mut baselines.in_folders } else { &mut baselines.named }.push(base);
            let comparison = super::compare(&baselines, &[new], &Criteria { across, ..Criteria::default() });
            let is_judged = !comparison.cases[0].metrics.is_empty();
            prop_assert_eq!(is_judged, old_work == new_work || is_asked_for);
            prop_assert_eq!(comparison.has_passed, is_judged);
        }
    }

    #[test]
    fn a_debug_build_is_not_judged_on_either_side() {
        let release = result_file(vec![measured_case("m", "cpu", &[50.0; 5])]);
        let mut debug = release.clone();
        debug.tool.debug_build = true;
        assert_eq!(outcome(std::slice::from_ref(&debug), &release), Outcome::NotComparable);
        assert_eq!(outcome(&[release], &debug), Outcome::NotComparable);
    }

    #[test]
    fn the_reference_workload_tells_a_slower_machine_from_a_slower_build() {
        let random = &mut Random::seed_from_u64(4);
        let mut measured = |speed: f64, probes: f64, ratio: f64, version| {
            let mut file = steady(random, speed, probes);
            file.results[0].reference = Some(reference(ratio, version));
            file
        };
        let base = [measured(1.0, 1.0, 1.0, 1)];
        let criteria = Criteria { threshold: Some(0.15), ..Criteria::default() };
        for (new, outcome, passes) in [
            (measured(0.5, 0.7, 1.0, 1), Outcome::Pass, true),
            (measured(0.83, 1.0, 1.0, 1), Outcome::Pass, true),
            (measured(1.0, 2.0, 0.5, 1), Outcome::Regression, false),
            (measured(0.5, 1.0, 1.0, 2), Outcome::Regression, false),
            // Its own runs are twice as slow, and nothing says that the machine is.
            (measured(0.5, 1.0, 1.0, 1), Outcome::Inconclusive, false),
        ] {
            let comparison = compare(&base, &new, &criteria);
            assert_eq!((comparison.outcome, comparison.has_passed), (outcome, passes));
        }
    }
}
