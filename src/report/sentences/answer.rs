//! What a study found, in a sentence or two.

use super::audience::Audience;
use super::{accuracy, curves, speculation, who_is_ahead};
use crate::judge::ranking::Lead;
use crate::judge::recommendation;
use crate::judge::recommendation::{Basis, Recommendation};
use crate::judge::result_set::{Entry, ResultSet};
use crate::report::Screen;
use crate::results::{Limits, Metric, ResultFile, in_words};
use crate::support::lists::grouped;
use crate::support::text::one_line;
use crate::support::units::figure;
use crate::workload::Sweep;
use std::cell::Cell;

/// For a terminal. It is empty if no case can be ranked.
pub fn text(results: &ResultFile, prompt: Option<&str>, screen: Screen) -> String {
    let set = ResultSet::of(std::slice::from_ref(results));
    let all = recommendation::of(&set, &Limits::default(), prompt);
    screen.wrap(&one_line(
        &all.iter()
            .flat_map(|found| sentences(&set, found, Audience::Terminal))
            .collect::<Vec<_>>()
            .join(" "),
    ))
}

/// What one device's cases show on the prompt that `found` is about, a sentence an item.
pub fn sentences(set: &ResultSet, found: &Recommendation, audience: Audience) -> Vec<String> {
    let of_speculation = speculation::answers(set, &found.device, audience);
    // Speculation is judged by the whole reply, so who leads in one phase would only contradict it.
    let has_own_answer = of_speculation.is_empty() || found.basis == Basis::Accuracy;
    let mut all = if has_own_answer { of_cases(set, found, audience) } else { Vec::new() };
    all.extend(
        of_speculation
            .into_iter()
            .chain(audience.in_terminal(speculation::without_plain_case(set)).flatten()),
    );
    all
}

fn of_cases(set: &ResultSet, found: &Recommendation, audience: Audience) -> Vec<String> {
    let entries = found.entries();
    let has_one_model =
        entries.iter().all(|entry| entry.case.model.label() == entries[0].case.model.label());
    let has_named_ours = Cell::new(false);
    // The built-in engine gets its full name once.
    let name = |entry: &Entry| {
        let is_first_mention = entry.names_backend()
            && in_words(&entry.backend) != entry.backend
            && !has_named_ours.replace(true);
        match (has_one_model, is_first_mention) {
            (true, true) => in_words(&entry.backend),
            (true, false) => entry.backend.clone(),
            (false, true) => entry.setup_in_words(),
            (false, false) => entry.setup.clone(),
        }
    };
    let of_workloads = curves::sentences(set, &found.device);
    let mut sentences: Vec<String> = match entries[..] {
        _ if found.basis == Basis::Accuracy => accuracy::of_best(found, &name, audience),
        [_] if !of_workloads.is_empty() => Vec::new(),
        [only] => one_case(only, audience),
        _ => who_is_ahead::in_each_phase(&entries, &name, audience),
    };
    if let ([a, b], true) = (&entries[..], has_one_model && found.basis != Basis::Accuracy) {
        sentences.extend(by_prompt_length(set, [a, b]));
        sentences.extend(who_is_ahead::crossover(a, b, &name));
    }
    let has_other_prompts = set
        .ranked()
        .any(|entry| entry.device == found.device && entry.work != found.example().work);
    let prompt = (has_other_prompts && !sentences.is_empty())
        .then(|| format!("the prompt \"{}\"", found.example().prompt));
    let example = found.example();
    let is_unnamed = !example.names_backend() && (entries.len() == 1 || !has_one_model);
    let backend = is_unnamed.then(|| in_words(&example.case.backend.short_label()));
    let given: Vec<String> = prompt.into_iter().chain(backend).collect();
    sentences.extend(of_workloads);
    if let Some(first) = sentences.first_mut().filter(|_| !given.is_empty()) {
        *first = after_opening(&format!("With {},", given.join(" and ")), first);
    }
    sentences
}

/// `sentence` after a phrase. Its first word loses its capital, unless that word is a name.
pub fn after_opening(opening: &str, sentence: &str) -> String {
    let words = ["In ", "For ", "The ", "With "];
    let word = words.into_iter().find(|word| sentence.starts_with(word)).unwrap_or("");
    format!("{opening} {}{}", word.to_lowercase(), &sentence[word.len()..])
}

fn one_case(entry: &Entry, audience: Audience) -> Vec<String> {
    let case = entry.case;
    let decode = entry.decode_tps.as_ref().map(|rate| {
        if let Some(sustained) = &case.sustained {
            let fall = (sustained.throttled_at_s)
                .map(|_| format!(" (down from a peak of {})", figure(sustained.peak_tps)));
            return format!(
                "decodes {} once settled{}",
                Metric::Decode.quantity(sustained.settled_tps),
                fall.unwrap_or_default()
            );
        }
        let interval = rate
            .median_interval
            .filter(|_| audience == Audience::Terminal)
            .map(|ends| format!(" (95% interval {})", ends.map(figure).join(" to ")));
        format!("decodes {}{}", Metric::Decode.quantity(rate.p50), interval.unwrap_or_default())
    });
    let start = curves::first_output(entry);
    let figures: Vec<String> = decode.into_iter().chain(start).collect();
    let name = if entry.names_backend() { entry.setup_in_words() } else { entry.setup.clone() };
    let figures = (!figures.is_empty()).then(|| format!("{name} {}.", figures.join(" and ")));
    let limit = case
        .roofline
        .as_ref()
        .and_then(|roofline| Some((roofline.share?, roofline.gbps, roofline.limit_gbps?)));
    let limit = limit.map(|(share, gbps, limit_gbps)| match share > 1.0 {
        true => format!("Decoding reads {} GB/s, beyond the {} GB/s that memory gave a plain loop, so it is at the memory's limit.", figure(gbps), figure(limit_gbps)),
        false => format!("Decoding reads {} GB/s, which is {:.0}% of the memory's limit.", figure(gbps), 100.0 * share),
    });
    figures.into_iter().chain(audience.in_terminal(limit).flatten()).collect()
}

/// From which prompt length on one setup has the shorter TTFT, if both ran several lengths.
fn by_prompt_length(set: &ResultSet, setups: [&Entry; 2]) -> Option<String> {
    let curve = setups[0].case.workload.apart_from(Sweep::Length);
    let of_both = set.ranked().filter(|entry| {
        entry.case.workload.times_whole_prompt()
            && entry.case.workload.apart_from(Sweep::Length) == curve
            && setups.iter().any(|setup| setup.series == entry.series)
    });
    let lead = |(_, pair): (usize, Vec<_>)| match pair[..] {
        [a, b] => Lead::between(a, b, Metric::Ttft),
        _ => None,
    };
    let mut leads: Vec<Lead> =
        grouped(of_both, |entry| entry.work).into_iter().filter_map(lead).collect();
    let tokens = |lead: &Lead| lead.better.case.prompt.tokens;
    leads.sort_by_key(tokens);
    let longest =
        leads.last().filter(|longest| longest.is_clear() && tokens(longest) > tokens(&leads[0]))?;
    let is_same_winner =
        |lead: &&Lead| lead.is_clear() && lead.better.series == longest.better.series;
    let won = leads.iter().rev().take_while(is_same_winner).count();
    let winner = &longest.better.backend;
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
