//! What a report says. A section appears only where the data has its dimension.

mod answers;
mod evidence;
mod figures;
mod headline;
mod limits;
mod repeating;
mod speculation;
mod speed;
mod summary;
mod trade_offs;
mod workloads;

use crate::judge::recommendation;
use crate::judge::result_set::ResultSet;
use crate::protocol::DeviceName;
use crate::report::energy;
use crate::report::page::document::Document;
use crate::report::page::document::{Block, Section};
use crate::report::page::reading_copy::{ReadingCopy, spelled_out};
use crate::report::sentences::circumstances;
use crate::report::table::case_tables;
use crate::results::{Limits, ResultFile};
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
        [(only, _)] => format!("{what} on {}", with_gpus(only, set)),
        _ => format!("{what} on {}", count(devices.len(), "device")),
    };
    let when = circumstances::when(set.files);
    let subtitle = match set.entries.iter().map(|entry| entry.case.runs.len()).sum() {
        0 => format!("Measured with bench{when}."),
        runs => format!(
            "{} and {}, measured with bench{when}. TTFT is the time to the first token, and the decode rate is how fast the rest come.",
            count(set.entries.len(), "case"),
            count(runs, "run"),
        ),
    };
    (title, subtitle)
}

/// A device's name, followed by each real GPU that was measured and that the name leaves out.
fn with_gpus(device: &str, set: &ResultSet) -> String {
    let backends = set.ranked().map(|entry| &entry.case.backend);
    let gpus = backends
        .filter(|backend| backend.device != DeviceName::Cpu)
        .filter_map(|backend| backend.runtime.device_name.as_deref())
        .filter(|gpu| !device.contains(gpu));
    unique([device].into_iter().chain(gpus)).join(" and ")
}

/// `set` holds the cases of `copy`, which was made from `files`.
fn all(
    files: &[ResultFile],
    copy: &ReadingCopy,
    set: &ResultSet,
    limits: &Limits,
    prompt: Option<&str>,
) -> Vec<Section> {
    let recommendations = recommendation::of(set, limits, prompt);
    let trade_offs = recommendations.iter().take(figures::MOST_CHARTS).filter_map(speed::trade_off);
    let sections = [
        ("Summary", summary::section(set, &recommendations, limits, copy.footnote())),
        ("Answers", answers::section(set)),
        ("Speculation", speculation::section(set)),
        ("Conversations", workloads::conversations(set)),
        ("Deep context", workloads::depths(set)),
        ("Pictures", workloads::images(set)),
        ("Cold starts", workloads::cold_starts(set)),
        (
            "What a person sees",
            explained(
                "These replies were free to end by themselves, and turning their tokens into text was timed too. The figures are medians.",
                case_tables::visible(&set.entries),
            ),
        ),
        (
            "Does the speed last?",
            explained(
                "Each case ran without a pause. The settled rate is the median of the last quarter, and throttling began when the rate fell more than 10% below its peak and stayed there.",
                case_tables::sustained(&set.entries),
            ),
        ),
        (
            "Speed and memory",
            [
                speed::decode_rate(set).into_iter().collect(),
                speed::first_token(set),
                speed::memory(set).into_iter().collect(),
                trade_offs.collect(),
                speed::token_gaps(set).into_iter().collect(),
            ]
            .into_iter()
            .flatten()
            .collect(),
        ),
        ("Device against device", speed::devices(set)),
        ("Longer prompts", speed::lengths(set)),
        ("Backend against backend", speed::backends(set)),
        ("Threads", speed::threads(set)),
        ("What fewer bits cost", trade_offs::quantization(set)),
        (
            "Energy",
            (energy::tables(&set.entries).into_iter())
                .flat_map(|(table, words)| explained(&words, table))
                .collect(),
        ),
        ("Run by run", trade_offs::steadiness(set)),
        ("Where the time goes", trade_offs::profiles(set)),
        ("Memory bandwidth", trade_offs::roofline(set)),
        ("Repeat this study", repeating::section(files)),
        ("Method and data", method_and_data(files, set)),
    ];
    sections
        .into_iter()
        .filter(|(_, blocks)| !blocks.is_empty())
        .map(|(title, blocks)| Section { title, blocks })
        .collect()
}

fn method_and_data(files: &[ResultFile], set: &ResultSet) -> Vec<Block> {
    let parts = [
        ("Failures", evidence::failures(set)),
        ("All results", evidence::results(set)),
        ("Replies", evidence::replies(set)),
        ("Method and provenance", evidence::provenance(files)),
    ];
    parts
        .into_iter()
        .filter(|(_, blocks)| !blocks.is_empty())
        .map(|(title, blocks)| Block::Folded(title.to_owned(), blocks))
        .collect()
}

impl Document {
    /// `prompt` is the one to base the recommendation on.
    pub fn of(files: &[ResultFile], limits: &Limits, prompt: Option<&str>) -> Self {
        let copy = ReadingCopy::of(files);
        let set = ResultSet::of(&copy.files);
        let in_words = set.entries.iter().find_map(|entry| spelled_out(prompt?, entry.case));
        let sections = all(files, &copy, &set, limits, in_words.as_deref().or(prompt));
        let (title, subtitle) = titles(&set);
        let mut document = Self::new(title, subtitle, sections);
        for chart in document.charts_mut() {
            limits::draw_on(chart, limits);
            copy.explain_mark_on(chart);
        }
        document
    }
}
