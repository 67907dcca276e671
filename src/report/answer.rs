//! What a study found, in a sentence or two.

use super::{Screen, workloads};
use crate::judge::crossover::Rates;
use crate::judge::recommendation;
use crate::judge::recommendation::Recommendation;
use crate::judge::result_set::{Entry, ResultSet};
use crate::judge::standing;
use crate::judge::standing::{Lead, Standing};
use crate::results::{Limits, Metric, ResultFile};
use crate::support::lists::grouped;
use crate::support::text::one_line;
use crate::support::units::figure;

const MOST_NAMED: usize = 3;

/// For a terminal. It is empty if no case can be ranked.
pub fn text(results: &ResultFile, prompt: Option<&str>, screen: Screen) -> String {
    let set = ResultSet::of(std::slice::from_ref(results));
    let all = recommendation::of(&set, &Limits::default(), prompt);
    screen.wrap(&one_line(
        &all.iter().flat_map(|found| sentences(&set, found)).collect::<Vec<_>>().join(" "),
    ))
}

/// Of one device's cases, on the prompt that `found` is about.
pub fn sentences(set: &ResultSet, found: &Recommendation) -> Vec<String> {
    let entries = found.entries();
    let has_one_model =
        entries.iter().all(|entry| entry.case.model.label() == entries[0].case.model.label());
    let name =
        |entry: &Entry| if has_one_model { entry.backend.clone() } else { entry.setup.clone() };
    let of_workloads = workloads::sentences(set, &found.device);
    let mut sentences: Vec<String> = match entries[..] {
        [_] if !of_workloads.is_empty() => Vec::new(),
        [only] => one_case(only),
        _ => {
            let has_ttft = entries.iter().all(|entry| entry.case.ttft_ms.is_some());
            let metrics = [Metric::Decode, if has_ttft { Metric::Ttft } else { Metric::Prefill }];
            metrics.into_iter().filter_map(|metric| winner(&entries, metric, &name)).collect()
        }
    };
    if let ([a, b], true) = (&entries[..], has_one_model) {
        sentences.extend(by_prompt_length(set, [a, b]));
        sentences.extend(crossover(a, b));
    }
    let has_other_prompts =
        set.ranked().any(|entry| entry.device == found.device && entry.work() != found.work);
    if let Some(first) = sentences.first_mut().filter(|_| has_other_prompts) {
        *first = format!("With the prompt \"{}\", {first}", entries[0].case.prompt.name);
    }
    [sentences, of_workloads].concat()
}

fn one_case(entry: &Entry) -> Vec<String> {
    let case = entry.case;
    let decode = case.decode_tps.as_ref().map(|rate| {
        let interval = rate
            .median_interval
            .map(|ends| format!(" (95% interval {})", ends.map(figure).join(" to ")));
        format!("decodes {}{}", Metric::Decode.quantity(rate.p50), interval.unwrap_or_default())
    });
    let start = case
        .ttft_ms
        .as_ref()
        .map(|time| format!("gives its first token after {}", Metric::Ttft.quantity(time.p50)));
    let figures: Vec<String> = decode.into_iter().chain(start).collect();
    let figures =
        (!figures.is_empty()).then(|| format!("{} {}.", entry.setup, figures.join(" and ")));
    let limit = case
        .roofline
        .as_ref()
        .and_then(|roofline| Some((roofline.share?, roofline.gbps, roofline.limit_gbps?)));
    let limit = limit.map(|(share, gbps, limit_gbps)| match share > 1.0 {
        true => format!("Decoding reads {} GB/s, beyond the {} GB/s that memory gave a plain loop, so it is at the memory's limit.", figure(gbps), figure(limit_gbps)),
        false => format!("Decoding reads {} GB/s, which is {:.0}% of the memory's limit.", figure(gbps), 100.0 * share),
    });
    figures.into_iter().chain(limit).collect()
}

/// Such as `1.42× as fast as X (95% interval 1.38 to 1.47)`.
fn margin(lead: &Lead, other: &str) -> String {
    let sureness = match lead.by.interval.filter(|_| lead.standing == Standing::Ahead) {
        Some(ends) => format!("95% interval {}", ends.map(|end| figure(end.exp())).join(" to ")),
        None => "ahead in every run".to_owned(),
    };
    format!("{}× as fast as {other} ({sureness})", figure(lead.by.estimate.exp()))
}

fn winner(entries: &[&Entry], metric: Metric, name: &dyn Fn(&Entry) -> String) -> Option<String> {
    let ranking = standing::rank(entries, metric)?;
    let (leader, value) = (name(ranking.leader), metric.quantity(ranking.median));
    let (wins, subject) = match metric {
        Metric::Decode => ("decodes fastest", "decode rate"),
        Metric::Ttft => ("has the shortest time to first token", "time to first token"),
        _ => ("reads the prompt fastest", "prefill rate"),
    };
    if ranking.not_behind.is_empty() {
        let lead = ranking.lead.map(|lead| format!(", {}", margin(&lead, &name(lead.other))));
        return Some(format!("{leader} {wins}: {value}{}.", lead.unwrap_or_default()));
    }
    let mut others: Vec<String> =
        ranking.not_behind.iter().take(MOST_NAMED).map(|(entry, _)| name(entry)).collect();
    others.extend(
        ranking
            .not_behind
            .get(MOST_NAMED)
            .map(|_| format!("{} more", ranking.not_behind.len() - MOST_NAMED)),
    );
    let others = others.join(" and ");
    Some(match ranking.not_behind.iter().all(|(_, standing)| *standing == Standing::Same) {
        true => format!("{leader} and {others} have the same {subject} within 3%: {value}."),
        false => {
            let nearest = Lead::between(ranking.leader, ranking.not_behind[0].0, metric)?;
            let by = if std::ptr::eq(nearest.better, ranking.leader) {
                nearest.by
            } else {
                nearest.by.negated()
            };
            let doubt = match by.interval.filter(|_| ranking.not_behind.len() == 1) {
                Some(ends) => format!(
                    "95% interval {} times as fast",
                    ends.map(|end| figure(end.exp())).join(" to ")
                ),
                None if ranking.leader.case.is_imported() => "too few samples".to_owned(),
                None => "raise --runs".to_owned(),
            };
            format!(
                "{leader} has the best {subject}, {value}, but these runs cannot tell it from {others} ({doubt})."
            )
        }
    })
}

/// From what length on the prefill's winner wins, if both setups ran several lengths.
fn by_prompt_length(set: &ResultSet, setups: [&Entry; 2]) -> Option<String> {
    let of_both = set.ranked().filter(|entry| {
        entry.case.workload.times_whole_prompt()
            && setups.iter().any(|setup| setup.series == entry.series)
    });
    let lead = |(_, pair): (String, Vec<_>)| match pair[..] {
        [a, b] => Lead::between(a, b, Metric::Ttft),
        _ => None,
    };
    let mut leads: Vec<Lead> =
        grouped(of_both, |entry| entry.work()).into_iter().filter_map(lead).collect();
    let tokens = |lead: &Lead| lead.better.case.prompt.tokens;
    leads.sort_by_key(tokens);
    let longest =
        leads.last().filter(|longest| longest.is_clear() && tokens(longest) > tokens(&leads[0]))?;
    let is_same_winner =
        |lead: &&Lead| lead.is_clear() && lead.better.series == longest.better.series;
    let (won, winner) =
        (leads.iter().rev().take_while(is_same_winner).count(), &longest.better.backend);
    let from = tokens(&leads[leads.len() - won]);
    Some(match leads.iter().rev().nth(won) {
        None => format!(
            "{winner} is ahead in TTFT at every length measured, from {from} to {} tokens.",
            tokens(longest)
        ),
        Some(below) if below.is_clear() => format!(
            "{winner} starts sooner from {from} tokens on, and {} at {}.",
            below.better.backend,
            tokens(below)
        ),
        Some(below) => format!(
            "{winner} starts sooner from {from} tokens on; at {} neither is clearly ahead.",
            tokens(below)
        ),
    })
}

/// Which finishes a whole reply first, where each clearly wins one phase.
fn crossover(a: &Entry, b: &Entry) -> Option<String> {
    let [prefill, decode] = [Metric::Prefill, Metric::Decode]
        .map(|metric| Lead::between(a, b, metric).filter(Lead::is_clear));
    let ratio = Rates::of(a.case)?.crossover(Rates::of(b.case)?)?;
    Some(format!(
        "{} finishes first where the prompt is over {} times as long as the reply, and {} otherwise.",
        prefill?.better.backend,
        figure(ratio),
        decode?.better.backend
    ))
}
