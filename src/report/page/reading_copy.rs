//! A copy of the results with the names that a page shows: lengths in words, and a short mark for synthetic weights.

use super::chart::Chart;
use crate::report::renaming::models_mut;
use crate::results::{Case, ResultFile, Weights};
use crate::support::units::count;
use crate::workload::Source;

const SYNTHETIC_MARK: char = '†';
const SYNTHETIC_MEANING: &str = "Synthetic: random weights in the real model's shapes and types, which show speed and memory, and nothing of quality.";

pub struct ReadingCopy {
    /// Here the mark is part of a model's name, and no weights count as synthetic.
    pub files: Vec<ResultFile>,
    has_synthetic: bool,
}

/// `name` with its leading `64:32` in words, if that is the case's prompt.
pub fn spelled_out(name: &str, case: &Case) -> Option<String> {
    let Source::Length { tokens } = case.workload.prompt else { return None };
    let output_tokens = case.workload.output_tokens;
    let rest = name.strip_prefix(&case.workload.prompt.typed(output_tokens))?;
    let most = if case.workload.kind.times_visible_text() { "up to " } else { "" };
    let start = format!("{} in, {most}{output_tokens} out", count(tokens, "token"));
    (!rest.starts_with(|next: char| next.is_ascii_digit())).then(|| start + rest)
}

impl ReadingCopy {
    pub fn of(files: &[ResultFile]) -> Self {
        let mut files = files.to_vec();
        for case in files.iter_mut().flat_map(|file| &mut file.results) {
            if let Some(name) = spelled_out(&case.prompt.name, case) {
                case.prompt.name = name;
            }
            // Such a reply is noise, and not worth showing.
            if let (Weights::Synthetic, Some(output)) = (case.model.weights, &mut case.output) {
                output.text.clear();
            }
        }
        let mut has_synthetic = false;
        let models = files.iter_mut().flat_map(models_mut);
        for model in models.filter(|model| model.weights == Weights::Synthetic) {
            model.name.push(SYNTHETIC_MARK);
            model.weights = Weights::File;
            has_synthetic = true;
        }
        Self { files, has_synthetic }
    }

    /// What the mark means, if any model has it.
    pub fn footnote(&self) -> Option<String> {
        self.has_synthetic.then(|| format!("{SYNTHETIC_MARK} {SYNTHETIC_MEANING}"))
    }

    /// A chart's own file may be seen without the page, so it needs the footnote too.
    pub fn explain_mark_on(&self, chart: &mut Chart) {
        let has_mark = chart.names().iter().any(|name| name.contains(SYNTHETIC_MARK));
        chart.footnote = self.footnote().filter(|_| has_mark);
    }
}
