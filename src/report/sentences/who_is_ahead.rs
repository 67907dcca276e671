//! Who is ahead, in the words that every view uses.

use super::audience::Audience;
use crate::judge::crossover::Rates;
use crate::judge::ranking;
use crate::judge::ranking::{Lead, LeadVerdict};
use crate::judge::result_set::Entry;
use crate::results::Metric;
use crate::support::lists::abridged;
use crate::support::units::figure;

const MOST_NAMED: usize = 3;
const SPEED_CHANGES: &str = "the machine's own speed changes between invocations";

/// A sentence on decoding and one on starting, for cases that do the same work.
pub fn in_each_phase(
    entries: &[&Entry],
    name: &dyn Fn(&Entry) -> String,
    audience: Audience,
) -> Vec<String> {
    let has_ttft = entries.iter().all(|entry| entry.ttft_ms.is_some());
    let metrics = [Metric::Decode, if has_ttft { Metric::Ttft } else { Metric::Prefill }];
    metrics.into_iter().filter_map(|metric| winner(entries, metric, name, audience)).collect()
}

/// Such as `1.42× as fast as X (95% interval 1.38 to 1.47)`.
fn margin(lead: &Lead, other: &str, audience: Audience) -> String {
    let sureness = match lead.by.interval.filter(|_| lead.verdict == LeadVerdict::Ahead) {
        Some(ends) => format!("95% interval {}", ends.map(|end| figure(end.exp())).join(" to ")),
        None => "ahead in every run".to_owned(),
    };
    let allowance = (lead.allowance > 1.0)
        .then(|| format!("up to {}× of that may be its server's cost", figure(lead.allowance)));
    let remarks: Vec<String> =
        audience.in_terminal(sureness).into_iter().chain(allowance).collect();
    let remarks = (!remarks.is_empty()).then(|| format!(" ({})", remarks.join("; ")));
    format!("{}× as fast as {other}{}", figure(lead.by.estimate.exp()), remarks.unwrap_or_default())
}

fn winner(
    entries: &[&Entry],
    metric: Metric,
    name: &dyn Fn(&Entry) -> String,
    audience: Audience,
) -> Option<String> {
    let ranking = ranking::rank(entries, metric)?;
    let leader = name(ranking.leader);
    let value = metric.quantity(ranking.median);
    let kind = ranking.leader.case.workload.kind;
    let (wins, subject) = match metric {
        Metric::Decode if kind.duration().is_some() => {
            ("decodes fastest once settled", "settled decode rate")
        }
        Metric::Ttft if kind.times_visible_text() => {
            ("has the shortest time to first text", "time to first text")
        }
        Metric::Decode => ("decodes fastest", "decode rate"),
        Metric::Ttft => ("has the shortest time to first token", "time to first token"),
        _ => ("reads the prompt fastest", "prefill rate"),
    };
    if ranking.not_behind.is_empty() {
        let lead = ranking.lead?;
        return Some(format!(
            "{leader} {wins}: {value}, {}.",
            margin(&lead, &name(lead.other), audience)
        ));
    }
    let others = ranking.not_behind.iter().map(|(entry, _)| name(entry));
    let others = abridged(others, MOST_NAMED, " and ");
    Some(match ranking.not_behind.iter().all(|(_, verdict)| *verdict == LeadVerdict::Same) {
        true => format!("{leader} and {others} have the same {subject} within 3%: {value}."),
        false => {
            let nearest = Lead::between(ranking.leader, ranking.not_behind[0].0, metric)?;
            let by = if std::ptr::eq(nearest.better, ranking.leader) {
                nearest.by
            } else {
                nearest.by.negated()
            };
            let is_apart = nearest.better.file != nearest.other.file;
            let reason = match (by.interval.filter(|_| ranking.not_behind.len() == 1), audience) {
                _ if nearest.verdict == LeadVerdict::WithinBias => Some(format!(
                    "it measured {}× as fast, and timing {} through its server may cost up to {}×",
                    figure(by.estimate.exp()),
                    name(nearest.other),
                    figure(metric.bias_factor(nearest.other.case))
                )),
                (_, Audience::Page) => is_apart.then(|| SPEED_CHANGES.to_owned()),
                (Some(ends), _) => Some(format!(
                    "95% interval {} times as fast; raise --runs to narrow it",
                    ends.map(|end| figure(end.exp())).join(" to ")
                )),
                (None, _) if is_apart => Some(format!("{SPEED_CHANGES}; measure them in one")),
                (None, _) if ranking.leader.case.is_imported() => {
                    Some("too few samples".to_owned())
                }
                (None, _) => Some("raise --runs".to_owned()),
            };
            let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
            format!(
                "In {subject}, these runs cannot tell {leader}, at {value}, from {others}{reason}."
            )
        }
    })
}

/// Which finishes a whole reply first, where each clearly wins one phase.
pub fn crossover(a: &Entry, b: &Entry, name: &dyn Fn(&Entry) -> String) -> Option<String> {
    let [prefill, decode] = [Metric::Prefill, Metric::Decode]
        .map(|metric| Lead::between(a, b, metric).filter(Lead::is_clear));
    let prefiller = prefill?.better;
    let decoder = decode?.better;
    if std::ptr::eq(prefiller, decoder) {
        return None;
    }
    let ratio = Rates::of(a.case)?.crossover(Rates::of(b.case)?)?;
    Some(format!(
        "{} finishes first where the prompt is over {} times as long as the reply, and {} otherwise.",
        name(prefiller),
        figure(ratio),
        name(decoder)
    ))
}
