//! What a report says. A section appears only where the data has its dimension.

mod answers;
mod evidence;
mod figures;
mod limits;
mod speculation;
mod speed;
mod trade_offs;
mod workloads;

use crate::judge::recommendation;
use crate::judge::recommendation::Recommendation;
use crate::judge::result_set::ResultSet;
use crate::report::energy;
use crate::report::page::document::Document;
use crate::report::page::document::{Block, Section};
use crate::report::sentences::{advice, answer, circumstances, cross_check};
use crate::report::table::case_tables;
use crate::results::{Limits, ResultFile, Status, Weights};
use crate::support::lists::{grouped, unique};
use crate::support::units::count;
use figures::explained;

fn titles(set: &ResultSet) -> (String, String) {
    let models = set
        .entries
        .iter()
        .map(|entry| &entry.case.model)
        .chain(set.files.iter().flat_map(|file| &file.quality).map(|quality| &quality.model));
    let models = grouped(models, |model| model.label());
    let devices = grouped(&set.entries, |entry| entry.device.clone());
    let what =
        if let [(only, _)] = &models[..] { only.clone() } else { count(models.len(), "model") };
    let title = match &devices[..] {
        [] => what,
        [(only, _)] => format!("{what} on {only}"),
        _ => format!("{what} on {}", count(devices.len(), "device")),
    };
    let runs = set.entries.iter().map(|entry| entry.case.runs.len()).sum();
    (
        title,
        format!(
            "{} and {}, measured with bench{}. TTFT is the time to the first token, and the decode rate is how fast the rest come.",
            count(set.entries.len(), "case"),
            count(runs, "run"),
            circumstances::when(set.files)
        ),
    )
}

fn all(set: &ResultSet, limits: &Limits, prompt: Option<&str>) -> Vec<Section> {
    let recommendations = recommendation::of(set, limits, prompt);
    let trade_offs = recommendations.iter().take(figures::MOST_CHARTS).filter_map(speed::trade_off);
    let sections = [
        ("Findings", findings(set, &recommendations, limits)),
        ("Answers", answers::section(set)),
        ("Speculation", speculation::section(set)),
        (
            "Speed",
            [
                speed::first_token(set),
                speed::memory(set).into_iter().collect(),
                trade_offs.collect(),
                speed::token_gaps(set).into_iter().collect(),
            ]
            .into_iter()
            .flatten()
            .collect(),
        ),
        ("Conversations", workloads::conversations(set)),
        ("Deep context", workloads::depths(set)),
        ("Pictures", workloads::images(set)),
        ("Cold starts", workloads::cold_starts(set)),
        ("Device against device", speed::devices(set)),
        ("Longer prompts", speed::lengths(set)),
        ("Backend against backend", speed::backends(set)),
        ("Threads", speed::threads(set)),
        ("What fewer bits cost", trade_offs::quantization(set)),
        (
            "What a person sees",
            explained(
                "Replies that end by themselves, with their text made inside the clock. Medians.",
                case_tables::visible(&set.entries),
            ),
        ),
        (
            "Does the speed last?",
            explained(
                "Decode rates from running without pause.",
                case_tables::sustained(&set.entries),
            ),
        ),
        (
            "Energy",
            (energy::tables(&set.entries).into_iter())
                .flat_map(|(table, words)| explained(&words, table))
                .collect(),
        ),
        ("Run by run", trade_offs::steadiness(set)),
        ("Where the time goes", trade_offs::profiles(set)),
        ("The limit that memory sets", trade_offs::roofline(set)),
        ("Method and data", method_and_data(set)),
    ];
    sections
        .into_iter()
        .filter(|(_, blocks)| !blocks.is_empty())
        .map(|(title, blocks)| Section { title, blocks })
        .collect()
}

fn method_and_data(set: &ResultSet) -> Vec<Block> {
    let parts = [
        ("Warnings and failures", evidence::troubles(set)),
        ("All results", evidence::results(set)),
        ("Replies", evidence::replies(set)),
        ("Method and provenance", evidence::provenance(set)),
    ];
    parts
        .into_iter()
        .filter(|(_, blocks)| !blocks.is_empty())
        .map(|(title, blocks)| Block::Folded(title.to_owned(), blocks))
        .collect()
}

fn findings(set: &ResultSet, recommendations: &[Recommendation], limits: &Limits) -> Vec<Block> {
    /// A longer table would push the chart off the first screens.
    const MOST_ROWS_UNFOLDED: usize = 12;
    let mut blocks = Vec::new();
    for found in recommendations {
        blocks.push(Block::Subheading(format!(
            "On {}, {} ran the prompt {}",
            found.device,
            count(found.candidates.len(), "setup"),
            found.example().work_title()
        )));
        let gpus = unique(
            found
                .entries()
                .into_iter()
                .filter_map(|entry| entry.case.backend.runtime.device_name.clone()),
        );
        blocks
            .extend((!gpus.is_empty()).then(|| Block::Text(format!("GPU: {}.", gpus.join("; ")))));
        let advice = advice::choices(found);
        let answer = Some(answer::sentences(set, found).join(" ")).filter(|text| !text.is_empty());
        let mut of_advice: Vec<Block> = advice.iter().cloned().map(Block::Text).collect();
        if let Some(words) = cross_check::of(found, set, limits) {
            of_advice.push(Block::Text(cross_check::REASON.to_owned()));
            of_advice.push(Block::Code(cross_check::as_line(&words)));
        }
        let mut paragraphs = [of_advice, answer.map(Block::Text).into_iter().collect()];
        if !found.can_choose() {
            paragraphs.reverse();
        }
        blocks.extend(paragraphs.into_iter().flatten());
        let table = (!advice.is_empty()).then(|| Block::Table(advice::table(found)));
        blocks.extend(table.map(|table| match found.candidates.len() > MOST_ROWS_UNFOLDED {
            true => Block::Folded("Every setup, the most capable first".to_owned(), vec![table]),
            false => table,
        }));
        let notes = advice::notes(found);
        blocks.extend((!notes.is_empty()).then(|| Block::Text(notes.join(" "))));
        blocks.extend(answers::accuracy_against_time(found));
    }
    if set.entries.iter().any(|entry| entry.case.model.weights == Weights::Synthetic) {
        blocks.push(Block::Text("A model marked synthetic has random weights in the real model's shapes and types. It shows speed and memory, and nothing of quality.".to_owned()));
    }
    blocks.extend(
        [circumstances::unlike_work(set), circumstances::unranked(set)]
            .concat()
            .into_iter()
            .map(Block::Text),
    );
    if let unfinished @ 1.. =
        set.entries.iter().filter(|entry| entry.case.status != Status::Ok).count()
    {
        blocks.push(Block::Text(format!(
            "Left out because they failed or did not finish: {}, listed below.",
            count(unfinished, "case")
        )));
    }
    blocks.extend(
        circumstances::caveats(set.entries.iter().map(|entry| entry.case))
            .into_iter()
            .map(Block::Text),
    );
    blocks.extend(speed::decode_rate(set));
    blocks
}

impl Document {
    /// `prompt` is the one to base the recommendation on.
    pub fn of(files: &[ResultFile], limits: &Limits, prompt: Option<&str>) -> Self {
        let set = ResultSet::of(files);
        let (title, subtitle) = titles(&set);
        let mut document = Self::new(title, subtitle, all(&set, limits, prompt));
        document.charts_mut().for_each(|chart| limits::draw_on(chart, limits));
        document
    }
}
