//! Judges results that were measured at different times.

use super::matching::Located;
use super::verdict::LAST_LOOK_RISK;
use super::{
    CaseVerdicts, Comparison, Criteria, Judgement, Obstacle, Outcome, Verdict, imported,
    invocations, matching,
};
use crate::protocol::Probes;
use crate::results::{Aspect, Case, MEMORY_RESOLUTION, Metric, ResultFile, Status};
use crate::stats::difference::Difference;
use crate::stats::{difference, median};
use crate::support::units;

/// A model feels other load more than a short probe does.
const PROBE_LEVERAGE: f64 = 2.0;

/// The verdicts are in the order of `new`'s cases, followed by those that it lacks.
pub fn compare(bases: &[ResultFile], new: &ResultFile, criteria: &Criteria) -> Comparison {
    let across = &criteria.across;
    let counterparts: Vec<_> =
        bases.iter().map(|base| matching::counterparts(base, new, across)).collect();
    let risk = LAST_LOOK_RISK;
    let judge_case = |(index, case): (usize, &Case)| {
        let found = bases.iter().zip(&counterparts).filter_map(|(file, chosen)| {
            Some(Located { file, case: &file.results[chosen[index]?] })
        });
        judge(&found.collect::<Vec<_>>(), Located { file: new, case }, across, risk, criteria)
    };
    let mut cases: Vec<_> = new.results.iter().enumerate().map(judge_case).collect();

    let mut missing: Vec<Located> = Vec::new();
    for (file, chosen) in bases.iter().zip(&counterparts) {
        for (index, case) in file.results.iter().enumerate() {
            let here = Located { file, case };
            if !chosen.contains(&Some(index))
                && missing.iter().all(|known| !matching::differences(*known, here, &[]).is_empty())
            {
                missing.push(here);
            }
        }
    }
    let has_own_cases = new.results.iter().any(|case| !case.is_imported());
    let note = |base: &Case| match base.is_imported() && has_own_cases {
        true => format!(
            "it is missing in the new results; measure it with {}, and compare --across backend,model",
            imported::options_for(base)
        ),
        false => {
            "it is missing in the new results; measure it, or compare --across model or backend"
                .to_owned()
        }
    };
    cases.extend(
        missing
            .iter()
            .map(|base| CaseVerdicts::blocked(base.case, Obstacle::MissingInNew, note(base.case))),
    );
    Comparison::of(cases, criteria)
}

fn judge(
    bases: &[Located],
    new: Located,
    across: &[Aspect],
    risk: f64,
    criteria: &Criteria,
) -> CaseVerdicts {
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
    for base in bases {
        let aspects = matching::differences(*base, new, across);
        if !aspects.is_empty() {
            let causes: Vec<_> = aspects
                .iter()
                .map(|aspect| matching::describe_difference(*aspect, *base, new))
                .collect();
            let names: Vec<_> = aspects.iter().map(|aspect| aspect.name()).collect();
            return blocked(
                Obstacle::NotComparable,
                format!(
                    "{}; pass --across {} to compare anyway",
                    causes.join(", and "),
                    names.join(",")
                ),
            );
        }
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
            "; measure one, or pass --allow-no-baseline"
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
    // On another device the probes differ by nature, and that difference is what is asked about.
    let machine_changes: Vec<_> = bases
        .iter()
        .map(|base| machine_change(base, new.case).filter(|_| !across.contains(&Aspect::Device)))
        .collect();
    let by_reference = |metric| {
        invocations::by_reference(metric, &bases, new.case, risk)
            .filter(|_| !across.contains(&Aspect::Device))
    };
    let judgements = metrics.into_iter().filter_map(|metric| {
        let difference = by_reference(metric)
            .or_else(|| invocations::by_baselines(metric, &bases, new.case, risk))
            .or_else(|| against_each_baseline(metric, &bases, &machine_changes, new.case, risk))?;
        judge_metric(metric, &bases, new.case, difference, criteria)
    });
    let mut verdicts = CaseVerdicts::judged(first_base, new.case, judgements.collect(), criteria);
    verdicts.note_unshared_footprint(&[&bases[..], &[new.case]].concat());

    verdicts.notes.extend(mixed.into_iter().flat_map(imported::notes));

    let is_open = |judgement: &&Judgement| judgement.verdict == Verdict::Inconclusive;
    let [slower, faster] = machine_changes
        .iter()
        .flatten()
        .fold([0.0f64; 2], |most, change| [most[0].min(change[0]), most[1].max(change[1])]);
    let has_reference = by_reference(Metric::Ttft).is_some();
    let sides = || bases.iter().copied().chain([new.case]);
    let more = |runs| match has_reference {
        _ if sides().any(|case| case.mean_only.is_some()) => {
            "import what `llama-bench -o json` prints, which has every sample".to_owned()
        }
        _ if sides().any(Case::is_imported) => {
            format!("measure both with about {}", units::count(runs, "more run"))
        }
        true => "give more baselines, or use `bench gate`".to_owned(),
        false => format!(
            "measure both with --reference-workload, or with about {}",
            units::count(runs, "more run")
        ),
    };
    verdicts.advise(more);
    if has_reference {
        verdicts.notes.push(
            "the changes in TTFT and decode rate are relative to the reference workload".to_owned(),
        );
        return verdicts;
    }
    if verdicts.metrics.iter().any(|judgement| is_open(&judgement)) && faster - slower > 0.02 {
        let percent = 100.0 * if -slower > faster { slower } else { faster }.exp_m1();
        verdicts.notes.push(format!("the machine's own speed changed by {percent:+.0}%, which could explain a difference; `bench gate` is not fooled by that"));
    }
    if machine_changes.contains(&None) && !across.contains(&Aspect::Device) {
        verdicts.notes.push(
            "there are no probes of the machine, so a change in its own speed is not ruled out"
                .to_owned(),
        );
    }
    verdicts
}

/// The largest fall and the largest rise among the probes, as logarithms of new over base.
fn machine_change(base: &Case, new: &Case) -> Option<[f64; 2]> {
    let change = |probe: fn(Probes) -> f64| {
        let level = |case: &Case| {
            median(&case.samples(|run| run.probes.map(probe).filter(|rate| *rate > 0.0)))
        };
        Some((level(new)? / level(base)?).ln())
    };
    let (memory, arithmetic) =
        (change(|probes| probes.memory_gbps)?, change(|probes| probes.arithmetic_gops)?);
    Some([memory.min(arithmetic).min(0.0), memory.max(arithmetic).max(0.0)])
}

/// `new` over `base`, by the memory counters that both have.
pub fn memory_difference(metric: Metric, base: &Case, new: &Case) -> Option<Difference> {
    let samples = [base, new].map(|case| metric.samples_among(case, &[base, new]));
    allowing_for(None, metric, samples, LAST_LOOK_RISK)
}

/// `new` over `base`, less whatever the machine's own change could explain.
fn allowing_for(
    machine_change: Option<[f64; 2]>,
    metric: Metric,
    [base, new]: [Vec<f64>; 2],
    risk: f64,
) -> Option<Difference> {
    if metric.is_memory() {
        let estimate = (new.first()? / base.first()?).ln();
        return Some(Difference {
            estimate,
            interval: Some([estimate - MEMORY_RESOLUTION, estimate + MEMORY_RESOLUTION]),
        });
    }
    let [slower, faster] =
        machine_change.unwrap_or_default().map(|change| PROBE_LEVERAGE * change.abs());
    let difference = difference::unpaired(&base, &new, risk)?;
    Some(if metric.more_is_better() {
        difference.widened(faster, slower)
    } else {
        difference.widened(slower, faster)
    })
}

/// For one or two baselines: the interval spans those against each.
fn against_each_baseline(
    metric: Metric,
    bases: &[&Case],
    machine_changes: &[Option<[f64; 2]>],
    new: &Case,
    risk: f64,
) -> Option<Difference> {
    let all = [bases, &[new]].concat();
    let each = bases.iter().zip(machine_changes).filter_map(|(base, change)| {
        allowing_for(
            *change,
            metric,
            [base, new].map(|case| metric.samples_among(case, &all)),
            risk,
        )
    });
    let (estimates, intervals): (Vec<_>, Vec<_>) =
        each.map(|difference| (difference.estimate, difference.interval)).unzip();
    let interval = intervals
        .into_iter()
        .reduce(|a, b| a.zip(b).map(|(a, b)| [a[0].min(b[0]), a[1].max(b[1])]))?;
    Some(Difference { estimate: median(&estimates)?, interval })
}

fn judge_metric(
    metric: Metric,
    bases: &[&Case],
    new: &Case,
    difference: Difference,
    criteria: &Criteria,
) -> Option<Judgement> {
    let all = [bases, &[new]].concat();
    let samples_of = |case: &Case| metric.samples_among(case, &all);
    let base_medians: Vec<f64> =
        bases.iter().filter_map(|base| median(&samples_of(base))).collect();
    let samples = all.iter().map(|case| samples_of(case).len()).min()?;
    let medians = [median(&base_medians)?, median(&samples_of(new))?];
    Some(Judgement::new(metric, medians, difference, samples, criteria))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::{Reference, RelativeSpeed};
    use crate::testing::{measured_case, result_file};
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
        let (caught, false_alarms) =
            (count(1.0 / 1.1, Verdict::Regression), count(1.0, Verdict::Regression));
        println!(
            "compare, steady runs: {caught} of 1000 slowdowns caught, {false_alarms} false regressions"
        );
        assert!(caught >= 950 && false_alarms == 0);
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
        let mut measured = |machine: f64, build: f64, version| {
            let mut file = steady(random, machine * build, 1.0);
            let workers = vec![RelativeSpeed { ttft: 1.0 / build, decode: Some(build) }; 3];
            file.results[0].reference = Some(Reference { version, workers });
            file
        };
        let (base, criteria) =
            ([measured(1.0, 1.0, 1)], Criteria { threshold: Some(0.3), ..Criteria::default() });
        let news = [measured(0.5, 1.0, 1), measured(2.0, 0.5, 1), measured(0.5, 1.0, 2)];
        assert_eq!(
            news.map(|new| compare(&base, &new, &criteria).outcome),
            [Outcome::Pass, Outcome::Regression, Outcome::Regression]
        );
    }
}
