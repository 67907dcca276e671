//! What a report says. A section appears only where the data has its dimension.

mod evidence;
mod figures;
mod speed;
mod trade_offs;

use super::document::{Block, Card, Section};
use super::summary;
use crate::analysis::recommendation::{
    Award, {self},
};
use crate::analysis::result_set::Study;
use crate::compare::Limits;
use crate::report::document::Document;
use crate::report::other_tables;
use crate::results::{ResultFile, Status, Weights};
use crate::support::lists::grouped;
use crate::support::units::count;
use figures::explained;

fn titles(study: &Study) -> (String, String) {
    let models = study
        .entries
        .iter()
        .map(|entry| &entry.case.model)
        .chain(study.files.iter().flat_map(|file| &file.quality).map(|quality| &quality.model));
    let (models, devices) = (
        grouped(models, |model| model.label()),
        grouped(&study.entries, |entry| entry.device.clone()),
    );
    let what =
        if let [(only, _)] = &models[..] { only.clone() } else { count(models.len(), "model") };
    let title = match &devices[..] {
        [] => what,
        [(only, _)] => format!("{what} on {only}"),
        _ => format!("{what} on {}", count(devices.len(), "device")),
    };
    let days =
        grouped(study.files.iter().filter_map(|file| file.started_at.as_ref()?.get(..10)), |day| {
            *day
        });
    let (first, last) =
        (days.iter().map(|(day, _)| day).min(), days.iter().map(|(day, _)| day).max());
    let when = first.zip(last).map(|(first, last)| {
        if first == last { format!(" on {first}") } else { format!(" from {first} to {last}") }
    });
    let runs = study.entries.iter().map(|entry| entry.case.runs.len()).sum();
    (
        title,
        format!(
            "{} and {}, measured with bench{}.",
            count(study.entries.len(), "case"),
            count(runs, "run"),
            when.unwrap_or_default()
        ),
    )
}

fn all(study: &Study, limits: &Limits, prompt: Option<&str>) -> Vec<Section> {
    let cases = || study.entries.iter().map(|entry| entry.case);
    let sections = [
        ("Recommendation", recommendation(study, limits, prompt)),
        ("Speed", speed::by_prompt(study)),
        ("Device against device", speed::devices(study)),
        ("Longer prompts", speed::lengths(study)),
        ("Backend against backend", speed::backends(study)),
        ("Threads", speed::threads(study)),
        ("What fewer bits cost", trade_offs::quantization(study)),
        (
            "What a person sees",
            explained(
                "Replies that end by themselves, with their text made inside the clock. Medians.",
                other_tables::visible(cases()),
            ),
        ),
        (
            "Does the speed last?",
            explained("Decode rates from running without pause.", other_tables::sustained(cases())),
        ),
        ("Run by run", trade_offs::steadiness(study)),
        ("Where the time goes", trade_offs::profiles(study)),
        ("The limit that memory sets", trade_offs::roofline(study)),
        ("Replies", evidence::replies(study)),
        ("Warnings and failures", evidence::troubles(study)),
        ("All results", evidence::results(study)),
        ("Provenance", evidence::provenance(study)),
    ];
    sections
        .into_iter()
        .filter(|(_, blocks)| !blocks.is_empty())
        .map(|(title, blocks)| Section { title, blocks })
        .collect()
}

fn recommendation(study: &Study, limits: &Limits, prompt: Option<&str>) -> Vec<Block> {
    const MOST_NAMED: usize = 3;
    let card = |award: &Award| {
        let names: Vec<&str> =
            award.winners.iter().take(MOST_NAMED).map(|entry| entry.setup.as_str()).collect();
        let text = match award.winners.len() {
            0 | 1 => names.concat(),
            2..=MOST_NAMED => format!("A tie within noise: {}", names.join("; ")),
            all => {
                format!("A tie within noise: {}; and {} more", names.join("; "), all - MOST_NAMED)
            }
        };
        Card { title: award.title.to_owned(), figure: award.figure.clone(), text }
    };
    let mut blocks = Vec::new();
    for found in recommendation::of(study, limits, prompt) {
        blocks.push(Block::Text(format!(
            "On {}, {} ran the prompt {}:",
            found.device,
            count(found.candidates, "setup"),
            found.work
        )));
        blocks.push(Block::Cards(found.awards.iter().map(card).collect()));
    }
    if limits.are_set() && !blocks.is_empty() {
        blocks.push(Block::Text(
            "The best within the limits is the fastest of those that keep them.".to_owned(),
        ));
    }
    if study.entries.iter().any(|entry| entry.case.model.weights == Weights::Synthetic) {
        blocks.push(Block::Text("A model marked synthetic has random weights in the real model's shapes and types. It shows speed and memory, and nothing of quality.".to_owned()));
    }
    blocks
        .extend(summary::emulation(study.entries.iter().map(|entry| entry.case)).map(Block::Text));
    if let unfinished @ 1.. =
        study.entries.iter().filter(|entry| entry.case.status != Status::Ok).count()
    {
        blocks.push(Block::Text(format!(
            "Left out because they failed or did not finish: {}, listed below.",
            count(unfinished, "case")
        )));
    }
    blocks.extend(
        summary::caveats(study.entries.iter().map(|entry| entry.case)).into_iter().map(Block::Text),
    );
    blocks
}

impl Document {
    /// `prompt` is the one to base the recommendation on.
    pub fn of(files: &[ResultFile], limits: &Limits, prompt: Option<&str>) -> Self {
        let study = Study::of(files);
        let (title, subtitle) = titles(&study);
        let mut document = Self { title, subtitle, sections: all(&study, limits, prompt) };
        let mut seen = std::collections::HashMap::new();
        for block in document.sections.iter_mut().flat_map(|section| &mut section.blocks) {
            if let Block::Chart(chart) = block {
                chart.number = *seen.entry(chart.name).and_modify(|count| *count += 1).or_insert(1);
            }
        }
        document
    }
}
