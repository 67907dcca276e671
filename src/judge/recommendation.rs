//! What to ship on each device: the most capable model that meets the limits.

use super::answers::AnswerChanges;
use super::ranking::Lead;
use super::result_set::{Entry, ResultSet};
use crate::results::{LimitCheck, Limits, Metric, Quality, TotalMemory};
use crate::support::lists::{grouped, unique};
use crate::workload::Source;
use anyhow::{Result, ensure};
use serde::Serialize;
use std::collections::HashMap;

/// What capability was judged by.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// The share of the user's examples that were answered right.
    Accuracy,
    Perplexity,
    /// Parameters, and among the variants of one model their perplexity.
    ParametersThenPerplexity,
    ParametersThenBits,
    /// Some model's parameters are not known.
    FileSize,
}

pub struct Candidate<'a> {
    pub entry: &'a Entry<'a>,
    pub checks: Vec<LimitCheck>,
    pub perplexity: Option<f64>,
    pub decode_tps: Option<f64>,
    /// The median time to the whole reply.
    pub reply_ms: Option<f64>,
    pub memory: Option<TotalMemory>,
    /// Whether no other is at least as capable, as fast and as small, and better in one of the three.
    pub is_on_frontier: bool,
    /// More is more capable. Setups of one model have the same.
    capability: [f64; 2],
}

pub struct Recommendation<'a> {
    pub device: String,
    pub basis: Basis,
    /// From the most capable to the least, and among equals the fastest first.
    /// All do the same work.
    pub candidates: Vec<Candidate<'a>>,
    /// If no candidate meets the limits: for each other prompt, a case that does.
    pub met_with_other_prompts: Vec<&'a Entry<'a>>,
    /// If the device has several engines, one for each, since an app ships only one.
    pub by_engine: Vec<Recommendation<'a>>,
}

impl Candidate<'_> {
    pub fn meets_limits(&self) -> bool {
        self.checks.iter().all(|check| check.is_met)
    }

    /// The factor by which it misses its worst limit.
    fn shortfall(&self) -> f64 {
        let factor = |check: &LimitCheck| match check.value {
            Some(value) if check.metric.more_is_better() => check.limit / value,
            Some(value) => value / check.limit,
            None => f64::INFINITY,
        };
        self.checks.iter().filter(|check| !check.is_met).map(factor).fold(1.0, f64::max)
    }

    /// Its speed, where more is faster. Answers differ in length, so with examples the whole reply counts.
    fn speed(&self) -> Option<f64> {
        match self.entry.case.accuracy {
            Some(_) => self.reply_ms.map(f64::recip),
            None => self.decode_tps,
        }
    }

    /// How its answers differ from those of `better`.
    pub fn answers_against(&self, better: &Self) -> Option<AnswerChanges> {
        AnswerChanges::between(better.entry.case, self.entry.case)
    }

    fn least_bytes(&self) -> u64 {
        self.memory.map_or(u64::MAX, |memory| memory.bytes)
    }

    fn dominates(&self, other: &Self) -> bool {
        // A lower bound does not show that it is the smaller.
        let most_bytes = self.memory.and_then(|memory| memory.most_bytes).unwrap_or(u64::MAX);
        let merits = [
            self.capability.partial_cmp(&other.capability),
            self.speed().partial_cmp(&other.speed()),
            other.least_bytes().partial_cmp(&most_bytes),
        ];
        merits.iter().flatten().all(|merit| merit.is_ge())
            && merits.iter().flatten().any(|merit| merit.is_gt())
    }
}

impl<'a> Recommendation<'a> {
    /// The recommendation for each engine. With a single engine, that is this one.
    pub fn for_each_engine(&self) -> &[Self] {
        if self.by_engine.is_empty() { std::slice::from_ref(self) } else { &self.by_engine }
    }

    pub fn has_limits(&self) -> bool {
        self.candidates.iter().any(|candidate| !candidate.checks.is_empty())
    }

    /// Whether there is anything to choose by: limits, or the answers of several setups.
    pub fn can_choose(&self) -> bool {
        self.has_limits() || (self.basis == Basis::Accuracy && self.candidates.len() > 1)
    }

    /// The most capable that meets the limits.
    pub fn most_capable(&self) -> Option<&Candidate<'a>> {
        self.candidates.iter().find(|candidate| candidate.meets_limits())
    }

    /// The most capable candidate, and the others that meet the limits and that the examples cannot tell from it.
    pub fn as_accurate(&self) -> Vec<&Candidate<'a>> {
        let Some(best) = self.most_capable() else { return Vec::new() };
        let is_level = |other: &&Candidate| {
            other.answers_against(best).is_some_and(|changes| !changes.show_base_ahead())
        };
        self.candidates.iter().filter(|other| other.meets_limits()).filter(is_level).collect()
    }

    /// With examples, the fastest of [`Self::as_accurate`]. Otherwise the most capable, or none if there are no limits.
    pub fn winner(&self) -> Option<&Candidate<'a>> {
        match self.basis {
            Basis::Accuracy => self
                .as_accurate()
                .into_iter()
                .reduce(|best, next| if next.speed() > best.speed() { next } else { best }),
            _ => self.most_capable().filter(|_| self.has_limits()),
        }
    }

    /// If none meets the limits, the one that comes nearest.
    pub fn nearest(&self) -> Option<&Candidate<'a>> {
        let nearest = self.candidates.iter().min_by(|a, b| a.shortfall().total_cmp(&b.shortfall()));
        nearest.filter(|_| self.candidates.iter().all(|candidate| !candidate.meets_limits()))
    }

    /// An equally capable setup that meets the limits too, and that the winner is not clearly ahead of.
    pub fn rival(&self) -> Option<&Candidate<'a>> {
        let winner = self.winner().filter(|_| self.basis != Basis::Accuracy)?;
        let is_behind = |other: &Candidate<'a>| {
            Lead::between(winner.entry, other.entry, Metric::Decode)
                .is_some_and(|lead| lead.is_clear() && std::ptr::eq(lead.better, winner.entry))
        };
        let mut others = self.candidates.iter().filter(|other| other.meets_limits()).skip(1);
        others.find(|other| other.capability == winner.capability && !is_behind(other))
    }

    /// A case that stands for the work that all candidates do.
    pub fn example(&self) -> &'a Entry<'a> {
        self.candidates[0].entry
    }

    pub fn entries(&self) -> Vec<&'a Entry<'a>> {
        self.candidates.iter().map(|candidate| candidate.entry).collect()
    }
}

/// Fails if a limit applies to no ranked case. With `prompt`, only its cases count.
pub fn check_limits(set: &ResultSet, limits: &Limits, prompt: Option<&str>) -> Result<()> {
    let wanted = set.ranked().filter(|entry| prompt.is_none_or(|name| entry.has_prompt(name)));
    let is_release =
        |entry: &&Entry| !entry.case.backend.debug_build && !set.files[entry.file].tool.debug_build;
    let cases: Vec<_> = wanted.filter(is_release).map(|entry| entry.case).collect();
    ensure!(
        !limits.are_set() || !cases.is_empty(),
        "the limits cannot be applied, since every case is unfinished, untimed, emulated, of a debug build or known to give wrong output; leave them out, or give other results"
    );
    limits.check_apply(cases.iter().copied())
}

/// A recommendation for each device, based on the work that most setups did. `prompt` narrows the choice of work.
pub fn of<'a>(
    set: &'a ResultSet<'a>,
    limits: &Limits,
    prompt: Option<&str>,
) -> Vec<Recommendation<'a>> {
    let qualities: Vec<&Quality> = set.files.iter().flat_map(|file| &file.quality).collect();
    let suitability = |entries: &&Vec<&Entry>| {
        let case = entries[0].case;
        (
            prompt.is_some_and(|name| entries[0].prompt.eq_ignore_ascii_case(name)),
            limits.check_apply(entries.iter().map(|entry| entry.case)).is_ok(),
            case.accuracy.is_some(),
            entries[0].decode_tps.is_some(),
            entries.len(),
            matches!(&case.workload.prompt, Source::Named { name } if name == "medium"),
        )
    };
    let among = |device: String, entries: Vec<&'a Entry<'a>>, preferred_work: Option<usize>| {
        let works: Vec<_> =
            grouped(entries, |entry| entry.work).into_iter().map(|(_, same)| same).collect();
        let is_wanted = |same: &&Vec<&Entry>| {
            prompt.is_none_or(|name| same.iter().any(|entry| entry.has_prompt(name)))
        };
        let chosen = (works.iter().filter(is_wanted).rev())
            .max_by_key(|same| (Some(same[0].work) == preferred_work, suitability(same)))?;
        let (basis, candidates) = candidates(chosen, limits, &qualities);
        let meeting = |same: &Vec<&'a Entry<'a>>| {
            same.iter().copied().find(|entry| limits.are_met_by(entry.case))
        };
        let met_with_other_prompts = match candidates.iter().any(Candidate::meets_limits) {
            true => Vec::new(),
            false => works.iter().filter_map(meeting).collect(),
        };
        Some(Recommendation {
            device,
            basis,
            candidates,
            met_with_other_prompts,
            by_engine: Vec::new(),
        })
    };
    let for_device = |(device, entries): (String, Vec<&'a Entry<'a>>)| {
        let engines = grouped(entries.clone(), |entry| &entry.case.backend.engine);
        let mut found = among(device, entries, None)?;
        if engines.len() > 1 {
            let work = Some(found.example().work);
            let each =
                engines.into_iter().filter_map(|(_, own)| among(found.device.clone(), own, work));
            found.by_engine = each.collect();
        }
        Some(found)
    };
    grouped(set.ranked(), |entry| entry.device.clone()).into_iter().filter_map(for_device).collect()
}

fn candidates<'a>(
    entries: &[&'a Entry<'a>],
    limits: &Limits,
    qualities: &[&Quality],
) -> (Basis, Vec<Candidate<'a>>) {
    let (basis, capabilities) = capabilities(entries, qualities);
    let candidate = |(entry, capability): (&'a Entry<'a>, _)| Candidate {
        entry,
        checks: limits.check(entry.case),
        perplexity: qualities
            .iter()
            .find(|quality| quality.describes(entry.case))
            .map(|quality| quality.perplexity.mean),
        decode_tps: Metric::Decode.typical(entry.case),
        reply_ms: Metric::ReplyTime.typical(entry.case),
        memory: entry.case.total_memory(),
        is_on_frontier: false,
        capability,
    };
    let mut all: Vec<_> = entries.iter().copied().zip(capabilities).map(candidate).collect();
    all.sort_by(|a, b| {
        (b.capability, b.speed(), a.least_bytes())
            .partial_cmp(&(a.capability, a.speed(), b.least_bytes()))
            .unwrap_or(std::cmp::Ordering::Equal)
    });
    // In this order, whatever is dominated is so by an earlier one that is on the frontier.
    let mut frontier: Vec<usize> = Vec::new();
    for place in 0..all.len() {
        if !frontier.iter().rev().any(|earlier| all[*earlier].dominates(&all[place])) {
            all[place].is_on_frontier = true;
            frontier.push(place);
        }
    }
    (basis, all)
}

/// The perplexity of each, if all were measured on the same tokens of the same text.
fn perplexities(entries: &[&Entry], qualities: &[&Quality]) -> Option<Vec<f64>> {
    let texts = unique(qualities.iter().map(|quality| (&quality.text, quality.tokens)));
    texts.into_iter().find_map(|text| {
        let on_text = |entry: &&Entry| {
            qualities.iter().find(|quality| {
                (&quality.text, quality.tokens) == text && quality.describes(entry.case)
            })
        };
        entries.iter().map(|entry| Some(on_text(entry)?.perplexity.mean)).collect()
    })
}

fn capabilities(entries: &[&Entry], qualities: &[&Quality]) -> (Basis, Vec<[f64; 2]>) {
    let accuracy = |entry: &&Entry| Some([entry.case.accuracy.as_ref()?.rate, 0.0]);
    if let Some(all) = entries.iter().map(accuracy).collect() {
        return (Basis::Accuracy, all);
    }
    // Perplexity is per token, so only models with one tokenizer share a scale. Such models turn a prompt into the same ids.
    let share_tokenizer = entries
        .iter()
        .all(|entry| entry.case.prompt.ids_sha256 == entries[0].case.prompt.ids_sha256);
    if let Some(all) = perplexities(entries, qualities).filter(|_| share_tokenizer) {
        return (Basis::Perplexity, all.into_iter().map(|perplexity| [-perplexity, 0.0]).collect());
    }
    let models = || entries.iter().map(|entry| &entry.case.model);
    let by_name: HashMap<_, _> =
        grouped(models(), |model| model.name.as_str()).into_iter().collect();
    if models().any(|model| model.parameters.is_none()) && by_name.len() > 1 {
        // One model's files for several engines count as one size.
        let size = |name: &str| by_name[name].iter().filter_map(|model| model.bytes).max();
        return (
            Basis::FileSize,
            models().map(|model| [size(model.name.as_str()).unwrap_or(0) as f64, 0.0]).collect(),
        );
    }
    let mut basis = Basis::ParametersThenBits;
    let mut all = vec![[0.0; 2]; entries.len()];
    let first_of_name = |entry: &Entry| by_name[entry.case.model.name.as_str()][0];
    for (parameters, places) in
        grouped(0..entries.len(), |place| first_of_name(entries[*place]).parameters)
    {
        let variants: Vec<&Entry> = places.iter().map(|place| entries[*place]).collect();
        let has_variants =
            variants.iter().any(|entry| entry.case.model.name != variants[0].case.model.name);
        let measured = perplexities(&variants, qualities).filter(|_| has_variants);
        if measured.is_some() {
            basis = Basis::ParametersThenPerplexity;
        }
        for (number, place) in places.into_iter().enumerate() {
            let bits = first_of_name(entries[place]).bits_per_weight.unwrap_or(0.0);
            all[place] = [
                parameters.unwrap_or(0) as f64,
                measured.as_ref().map_or(bits, |all| -all[number]),
            ];
        }
    }
    (basis, all)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::{Estimate, ResultFile, WRONG_OUTPUT};
    use crate::testing::{measured_case, result_file};

    fn study() -> ResultFile {
        let case = |(name, millions, bits, rate, megabytes): (&str, u64, f64, f64, u64)| {
            let mut case = measured_case(name, "cpu", &[0.95, 1.0, 1.05].map(|noise| noise * rate));
            case.model.parameters = Some(millions * 1_000_000);
            case.model.bits_per_weight = Some(bits);
            case.model.sha256 = Some(name.to_owned());
            case.peak_memory_bytes = Some(megabytes * 1_000_000);
            case
        };
        let models = [
            ("tiny", 135, 4.5, 200.0, 150),
            ("wasteful", 300, 16.0, 25.0, 900),
            ("mid-4bit", 1000, 4.5, 40.0, 700),
            ("mid-6bit", 1000, 6.5, 30.0, 950),
            ("large", 2000, 4.5, 18.0, 1400),
        ];
        result_file(models.map(case).into())
    }

    /// The basis, the winner, the nearest and the frontier.
    fn advice(
        file: ResultFile,
        min_tps: Option<f64>,
        max_memory_bytes: Option<f64>,
    ) -> (Basis, [String; 3]) {
        let files = [file];
        let set = ResultSet::of(&files);
        let found = &of(&set, &Limits { min_tps, max_memory_bytes, ..Limits::default() }, None)[0];
        let name = |candidate: &Candidate| {
            candidate.entry.setup.clone()
                + if candidate.checks.iter().any(|check| check.is_close) { " (close)" } else { "" }
        };
        let frontier: Vec<_> = found
            .candidates
            .iter()
            .filter(|candidate| candidate.is_on_frontier)
            .map(name)
            .collect();
        (
            found.basis,
            [found.winner().map(name), found.nearest().map(name), Some(frontier.join(" "))]
                .map(Option::unwrap_or_default),
        )
    }

    #[test]
    fn the_most_capable_within_the_limits_wins_and_with_no_limits_none_does() {
        let choice =
            |min_tps, max_memory| advice(study(), Some(min_tps), max_memory).1[..2].join("/");
        assert_eq!(
            [choice(20.0, None), choice(29.0, None), choice(20.0, Some(8e8)), choice(300.0, None)],
            ["mid-6bit/", "mid-6bit (close)/", "mid-4bit/", "/tiny"]
        );
        assert_eq!(advice(study(), None, None).1, ["", "", "large mid-6bit mid-4bit tiny"]);
    }

    #[test]
    fn an_engine_that_gives_wrong_output_is_no_candidate() {
        let mut file = study();
        file.results[3].backend.runtime.caveats = vec![WRONG_OUTPUT.to_owned()];
        let [winner, _, frontier] = advice(file, Some(20.0), None).1;
        assert!(
            winner == "mid-4bit on built-in cpu" && !frontier.contains("6bit"),
            "{winner}: {frontier}"
        );
    }

    #[test]
    fn the_frontier_counts_the_gpus_memory_and_does_not_trust_a_lower_bound() {
        let frontier = |gpu_memory_bytes| {
            let mut on_gpu = measured_case("m", "cuda", &[200.0; 3]);
            on_gpu.peak_memory_bytes = Some(100_000_000);
            on_gpu.gpu_memory_bytes = gpu_memory_bytes;
            let file = result_file(vec![measured_case("m", "cpu", &[50.0; 3]), on_gpu]);
            advice(file, None, None).1[2].clone()
        };
        let both = "m on built-in cuda m on built-in cpu";
        assert_eq!(
            [Some(300_000_000), Some(900_000_000), None].map(frontier),
            ["m on built-in cuda", both, both]
        );
    }

    #[test]
    fn measured_quality_counts_where_it_can_be_compared() {
        let with_quality = |perplexities: &[(usize, f64)], other_tokens_for: usize| {
            let mut file = study();
            let quality = |&(place, mean): &(usize, f64)| Quality {
                model: file.results[place].model.clone(),
                backend: "cpu".to_owned(),
                emulated: false,
                reference: None,
                text: "essay".to_owned(),
                tokens: 500 + usize::from(place == other_tokens_for),
                perplexity: Estimate { mean, standard_error: None },
                kl: None,
                top1_agreement: None,
            };
            file.quality = perplexities.iter().map(quality).collect();
            let (basis, [winner, ..]) = advice(file, Some(20.0), None);
            (basis, winner)
        };
        let all = [(0, 30.0), (1, 9.0), (2, 11.0), (3, 12.0), (4, 8.0)];
        assert_eq!(with_quality(&all, 9), (Basis::Perplexity, "wasteful".to_owned()));
        assert_eq!(with_quality(&all, 0), (Basis::ParametersThenPerplexity, "mid-4bit".to_owned()));
        assert_eq!(with_quality(&all, 2), (Basis::ParametersThenBits, "mid-6bit".to_owned()));
    }

    #[test]
    fn of_the_models_that_the_examples_cannot_tell_apart_the_fastest_wins() {
        let case = |model, right: usize, reply_ms| {
            crate::testing::answered_case(
                model,
                &(0..40).map(|place| place < right).collect::<Vec<_>>(),
                reply_ms,
            )
        };
        let cases =
            vec![case("tiny", 10, 50.0), case("small", 27, 200.0), case("large", 30, 900.0)];
        let files = [crate::testing::result_file(cases)];
        let set = ResultSet::of(&files);
        let chosen = |min_accuracy, max_reply_ms| {
            let found = of(&set, &Limits { min_accuracy, max_reply_ms, ..Limits::default() }, None);
            found[0].winner().map(|winner| winner.entry.case.model.name.clone())
        };
        assert_eq!(chosen(None, None).unwrap(), "small");
        assert_eq!(chosen(Some(0.75), None).unwrap(), "large");
        assert_eq!(chosen(None, Some(100.0)).unwrap(), "tiny");
        assert_eq!(chosen(Some(0.7), Some(500.0)), None);
    }
}
