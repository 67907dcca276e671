//! What to ship on each device. A lead that noise could explain is a tie.

use super::result_set::Entry;
use crate::analysis::result_set::ResultSet;
use crate::compare::{Limits, Metric};
use crate::stats::median;
use crate::support::lists::grouped;
use statrs::distribution::{ContinuousCDF, FisherSnedecor};

pub struct Award<'a> {
    pub title: &'static str,
    /// The leader, then those that tie with it. Empty if none keeps the limits.
    pub winners: Vec<&'a Entry<'a>>,
    /// The leader's figure, with its unit.
    pub figure: String,
}

pub struct Recommendation<'a> {
    pub device: String,
    pub work: String,
    pub candidates: usize,
    pub awards: Vec<Award<'a>>,
}

/// Judged on the prompt that most setups have run, or on the one that is asked for.
pub fn of<'a>(
    set: &'a ResultSet<'a>,
    limits: &Limits,
    prompt: Option<&str>,
) -> Vec<Recommendation<'a>> {
    let wanted = set.ranked().filter(|entry| {
        prompt.is_none_or(|name| entry.case.prompt.name.eq_ignore_ascii_case(name))
    });
    let for_device = |(device, entries): (String, Vec<&'a Entry<'a>>)| {
        let rank = |(_, entries): &(String, Vec<&Entry>)| {
            (
                entries[0].case.decode_tps.is_some(),
                entries.len(),
                entries[0].case.prompt.name == "medium",
            )
        };
        let (work, candidates) =
            grouped(entries, |entry| entry.work()).into_iter().rev().max_by_key(rank)?;
        let within: Vec<_> = candidates
            .iter()
            .copied()
            .filter(|entry| limits.missed_by(entry.case).is_empty())
            .collect();
        let none = || Award {
            title: "Best within the limits",
            winners: Vec::new(),
            figure: "No model meets these limits".to_owned(),
        };
        let awards = [
            limits.are_set().then(|| {
                best("Best within the limits", &within, Metric::Decode, " tok/s")
                    .unwrap_or_else(none)
            }),
            best("Fastest", &candidates, Metric::Decode, " tok/s"),
            best("Quickest to start", &candidates, Metric::Ttft, " ms"),
            best("Smallest", &candidates, Metric::PeakMemory, ""),
            steadiest(&candidates),
        ];
        Some(Recommendation {
            device,
            work,
            candidates: candidates.len(),
            awards: awards.into_iter().flatten().collect(),
        })
    };
    grouped(wanted, |entry| entry.device.clone()).into_iter().filter_map(for_device).collect()
}

/// The candidates that have a score, lowest first.
fn ranked<'a>(
    candidates: &[&'a Entry<'a>],
    score: impl Fn(&Entry) -> Option<f64>,
) -> Vec<(f64, &'a Entry<'a>)> {
    let mut scored: Vec<_> =
        candidates.iter().filter_map(|entry| Some((score(entry)?, *entry))).collect();
    scored.sort_by(|a, b| a.0.total_cmp(&b.0));
    scored
}

fn best<'a>(
    title: &'static str,
    candidates: &[&'a Entry<'a>],
    metric: Metric,
    unit: &str,
) -> Option<Award<'a>> {
    let sign = if metric.more_is_better() { -1.0 } else { 1.0 };
    let ranked = ranked(candidates, |entry| Some(sign * median(&metric.samples(entry.case))?));
    let (score, leader) = *ranked.first()?;
    let ties = |other: &&Entry| {
        !leader.difference(other, metric).is_some_and(|difference| difference.excludes_zero())
    };
    let winners = [leader]
        .into_iter()
        .chain(ranked[1..].iter().map(|(_, entry)| *entry).filter(ties))
        .collect();
    Some(Award { title, winners, figure: metric.show(score.abs()) + unit })
}

fn steadiest<'a>(candidates: &[&'a Entry<'a>]) -> Option<Award<'a>> {
    let ranked = ranked(candidates, |entry| {
        entry.case.decode_tps.as_ref().and_then(|rate| Some(rate.sd? / rate.mean))
    });
    let (least, leader) = *ranked.first()?;
    let freedom = |entry: &Entry| entry.case.runs.len() as f64 - 1.0;
    // The F test, at 95%.
    let ties = |(variation, other): &&(f64, &Entry)| {
        let ratio = (variation / least).powi(2);
        *variation == least
            || (ratio.is_finite()
                && FisherSnedecor::new(freedom(other), freedom(leader))
                    .is_ok_and(|ratios| ratios.cdf(ratio) < 0.975))
    };
    Some(Award {
        title: "Steadiest",
        winners: ranked.iter().filter(ties).map(|(_, entry)| *entry).collect(),
        figure: format!("±{:.1}%", 100.0 * least),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{measured_case, result_file};

    #[test]
    fn a_lead_within_noise_is_a_tie_and_a_clear_one_is_not() {
        let mut small = measured_case("small", "cpu", &[50.0, 50.1, 50.0, 49.9, 50.0, 50.1]);
        small.peak_memory_bytes = Some(100_000_000);
        let files = [result_file(vec![
            measured_case("a", "cpu", &[100.0, 104.0, 98.0, 103.0, 97.0, 101.0]),
            measured_case("b", "cpu", &[103.0, 99.0, 102.0, 100.0, 104.0, 102.0]),
            small,
        ])];
        let set = ResultSet::of(&files);
        let winners = |award: &Award| {
            (
                award.title,
                award
                    .winners
                    .iter()
                    .map(|entry| entry.setup.as_str())
                    .collect::<Vec<_>>()
                    .join(" "),
            )
        };
        let awards: Vec<_> =
            of(&set, &Limits::default(), None)[0].awards.iter().map(winners).collect();
        let expected = [
            ("Fastest", "b a"),
            ("Quickest to start", "b a"),
            ("Smallest", "small"),
            ("Steadiest", "small"),
        ];
        assert_eq!(awards, expected.map(|(title, names)| (title, names.to_owned())));
    }
}
