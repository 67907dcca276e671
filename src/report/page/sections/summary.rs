//! What a report opens with: a few sentences, each device's headline table, and the warnings.

use super::{answers, figures, headline, trade_offs};
use crate::judge::recommendation::Recommendation;
use crate::judge::result_set::{Entry, ResultSet};
use crate::report::page::document::Block;
use crate::report::profile;
use crate::report::sentences::audience::{Audience, without_remedy};
use crate::report::sentences::{accuracy, advice, answer, circumstances};
use crate::report::table::case_tables;
use crate::results::{Limits, Quality, Status};
use crate::support::lists::{abridged, grouped, unique};
use crate::support::units::count;

const MOST_SENTENCES: usize = 3;
const MOST_WARNINGS: usize = 12;
const MOST_NAMED_IN_WARNING: usize = 3;

/// One engine's choice on a device, or what the device's cases show.
struct Paragraph {
    sentences: Vec<String>,
    is_choice: bool,
}

fn paragraphs(set: &ResultSet, recommendations: &[Recommendation]) -> Vec<Paragraph> {
    let has_devices = unique(set.entries.iter().map(|entry| &entry.device)).len() > 1;
    let mut all = Vec::new();
    for found in recommendations {
        let choices =
            advice::choices(found, Audience::Page).into_iter().map(|choice| (choice, true));
        for (mut sentences, is_choice) in
            choices.chain([(answer::sentences(set, found, Audience::Page), false)])
        {
            if let Some(first) = sentences.first_mut().filter(|_| has_devices) {
                *first = answer::after_opening(&format!("On {},", found.device), first);
            }
            all.extend((!sentences.is_empty()).then_some(Paragraph { sentences, is_choice }));
        }
    }
    all
}

/// Choices come before findings, and each paragraph's first sentence before any one's second.
fn opening(paragraphs: &[Paragraph]) -> Option<String> {
    let mut places: Vec<(usize, usize)> = (paragraphs.iter().enumerate())
        .flat_map(|(number, own)| (0..own.sentences.len()).map(move |sentence| (number, sentence)))
        .collect();
    places.sort_by_key(|(number, sentence)| (!paragraphs[*number].is_choice, *sentence));
    places.truncate(MOST_SENTENCES);
    places.sort_unstable();
    let sentences =
        places.into_iter().map(|(number, sentence)| paragraphs[number].sentences[sentence].clone());
    sentences.reduce(|text, next| format!("{text} {next}"))
}

/// The opening of a page that has profiles and no findings.
fn opening_of_profiles(set: &ResultSet) -> Option<String> {
    let sentence = |entry: &Entry| {
        let shares = profile::largest_shares(entry.case.profile.as_ref()?);
        (!shares.is_empty())
            .then(|| format!("For {} with {}, {shares}.", entry.series, entry.prompt))
    };
    let sentences = set.entries.iter().filter_map(sentence).take(MOST_SENTENCES);
    sentences.reduce(|text, next| format!("{text} {next}"))
}

/// `footnote` explains the mark of synthetic weights.
pub fn section(
    set: &ResultSet,
    recommendations: &[Recommendation],
    limits: &Limits,
    footnote: Option<String>,
) -> Vec<Block> {
    let paragraphs = paragraphs(set, recommendations);
    let opening = opening(&paragraphs).or_else(|| opening_of_profiles(set));
    let mut blocks = Vec::from_iter(opening.map(Block::Text));
    let devices = unique(set.timed().map(|entry| &entry.device));
    for device in &devices {
        blocks.extend((devices.len() > 1).then(|| Block::Subheading((*device).clone())));
        let found = recommendations.iter().find(|found| found.device == **device);
        blocks.extend(of_device(set, device, found, limits));
    }
    let qualities: Vec<Quality> = set.files.iter().flat_map(|file| file.quality.clone()).collect();
    if devices.is_empty() && !qualities.is_empty() {
        blocks.push(Block::Table(case_tables::quality(&qualities)));
        blocks.push(Block::Note(trade_offs::QUALITY_TERMS.to_owned()));
    }
    // With examples, the section on answers has these.
    if set.entries.iter().all(|entry| entry.case.workload.examples().is_none()) {
        let notices = accuracy::notices(set.entries.iter().map(|entry| entry.case));
        blocks.extend(notices.into_iter().map(Block::Note));
    }
    blocks.extend(footnote.map(Block::Note));

    let mut warnings = warnings(set);
    let further = warnings.split_off(warnings.len().min(MOST_WARNINGS));
    blocks.extend((!warnings.is_empty()).then_some(Block::Warnings(warnings)));
    if !further.is_empty() {
        blocks
            .push(Block::Folded(count(further.len(), "more warning"), vec![Block::List(further)]));
    }
    if paragraphs.iter().map(|own| own.sentences.len()).sum::<usize>() > MOST_SENTENCES {
        let texts = paragraphs.iter().map(|own| Block::Text(own.sentences.join(" ")));
        blocks.push(Block::Folded("The findings in full".to_owned(), texts.collect()));
    }
    let several = recommendations.iter().filter(|found| found.candidates.len() > 1);
    blocks.extend(several.filter_map(|found| ranking(found, devices.len() > 1)));
    blocks.extend(recommendations.iter().filter_map(answers::accuracy_against_time));
    blocks
}

fn of_device<'a>(
    set: &'a ResultSet<'a>,
    device: &str,
    found: Option<&Recommendation<'a>>,
    limits: &Limits,
) -> [Block; 2] {
    let headline = headline::of(set, device, found, limits);
    let mut notes = vec![
        "Times and rates are medians, unless a heading names a percentile.".to_owned(),
        figures::circumstances(&headline.shown),
    ];
    let threads = headline.shown.iter().find_map(|entry| entry.case.backend.settings.threads);
    notes.extend(threads.map(|threads| {
        format!("After an engine's name, ×{threads} stands for {}.", count(threads, "thread"))
    }));
    if headline.left_out > 0 {
        notes.push(format!("Not shown here: {}.", count(headline.left_out, "more row")));
    }
    notes.extend(
        found.into_iter().flat_map(|found| advice::notes_on_figures(found, &headline.shown)),
    );
    notes.extend(found.filter(|found| found.can_choose()).and_then(advice::basis));
    [Block::Table(headline.table), Block::Note(notes.join(" "))]
}

/// The table that a choice among several models is made from.
fn ranking(found: &Recommendation, names_device: bool) -> Option<Block> {
    advice::basis(found)?;
    let device = if names_device { format!(" on {}", found.device) } else { String::new() };
    let blocks =
        vec![Block::Table(advice::table(found)), Block::Note(advice::notes(found).join(" "))];
    Some(Block::Folded(format!("Every setup{device}, the most capable first"), blocks))
}

/// All that bears on the figures, without the remedies.
fn warnings(set: &ResultSet) -> Vec<String> {
    let unfinished = set.entries.iter().filter(|entry| entry.case.status != Status::Ok).count();
    let unfinished = (unfinished > 0).then(|| {
        format!(
            "Left out because they failed or did not finish: {}, listed below.",
            count(unfinished, "case")
        )
    });
    let caveats = circumstances::caveats(set.entries.iter().map(|entry| entry.case));
    [
        Vec::from_iter(unfinished),
        circumstances::unranked(set),
        circumstances::unlike_work(set),
        recorded_warnings(set),
        caveats,
    ]
    .concat()
}

/// Each warning in the files once, with the setups that it is about unless those are all.
fn recorded_warnings(set: &ResultSet) -> Vec<String> {
    let mut all: Vec<(&str, Option<&Entry>)> = Vec::new();
    for file in set.files.iter().filter(|file| file.results.is_empty()) {
        all.extend(file.warnings.iter().map(|warning| (without_remedy(warning), None)));
    }
    for entry in &set.entries {
        let warnings = set.files[entry.file].warnings.iter().chain(&entry.case.warnings);
        all.extend(warnings.map(|warning| (without_remedy(warning), Some(entry))));
    }
    let every: Vec<&Entry> = set.entries.iter().collect();
    let has_one_series = every.iter().all(|entry| entry.series == every[0].series);
    let has_one_device = every.iter().all(|entry| entry.device == every[0].device);
    let name = |entry: &Entry| match (has_one_series, has_one_device) {
        (true, _) => format!("\"{}\"", entry.prompt),
        (false, true) => figures::short_name(entry, &every),
        (false, false) => entry.series.clone(),
    };
    let sentence = |(warning, about): (&str, Vec<(&str, Option<&Entry>)>)| {
        let warning = warning.trim_end_matches('.');
        let entries: Vec<&Entry> = about.into_iter().filter_map(|(_, entry)| entry).collect();
        if entries.is_empty() || entries.len() >= every.len() {
            return capitalized(warning, &every) + ".";
        }
        let names = abridged(unique(entries.into_iter().map(name)), MOST_NAMED_IN_WARNING, "; ");
        format!("For {names}: {warning}.")
    };
    grouped(all, |(warning, _)| *warning).into_iter().map(sentence).collect()
}

/// `sentence` with a capital, unless it starts with a name, such as an engine's.
fn capitalized(sentence: &str, entries: &[&Entry]) -> String {
    let word = sentence.split([' ', '\'']).next().unwrap_or_default();
    let is_name =
        word == "bench" || entries.iter().any(|entry| entry.case.backend.engine.name() == word);
    match word.bytes().all(|letter| letter.is_ascii_lowercase()) && !word.is_empty() && !is_name {
        true => sentence[..1].to_uppercase() + &sentence[1..],
        false => sentence.to_owned(),
    }
}
