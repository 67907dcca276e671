//! The cases of several result files, named so that they can be told apart.

use super::case_pair::CasePair;
use crate::results::{Case, Metric, ResultFile, Status};
use crate::stats::difference::Difference;
use crate::support::lists::grouped;
use std::collections::HashMap;

pub struct Entry<'a> {
    pub case: &'a Case,
    /// The index of its file.
    pub file: usize,
    pub device: String,
    /// The backend, with its settings wherever they tell two cases apart.
    pub backend: String,
    /// The model, with the backend wherever the study has several or an emulated one.
    pub setup: String,
    /// The setup, with the device wherever the study has several. One series has each prompt once.
    pub series: String,
    /// One number for each model; with a single model, for each backend.
    pub colour: usize,
}

pub struct ResultSet<'a> {
    pub files: &'a [ResultFile],
    pub entries: Vec<Entry<'a>>,
}

fn device_names(files: &[ResultFile]) -> Vec<String> {
    let short = |file: &ResultFile| file.device.name().unwrap_or("unknown device".to_owned());
    let full = |file: &ResultFile| {
        let details =
            [file.device.cores.map(|cores| format!("{cores} cores")), file.device.os.clone()];
        [Some(short(file))].into_iter().chain(details).flatten().collect::<Vec<_>>().join(", ")
    };
    let kinds = grouped(files, |file| full(file));
    let is_ambiguous = |file: &ResultFile| {
        kinds.iter().filter(|(_, kind)| short(kind[0]) == short(file)).count() > 1
    };
    files.iter().map(|file| if is_ambiguous(file) { full(file) } else { short(file) }).collect()
}

impl<'a> ResultSet<'a> {
    pub fn of(files: &'a [ResultFile]) -> Self {
        let cases = || {
            files
                .iter()
                .enumerate()
                .flat_map(|(number, file)| file.results.iter().map(move |case| (number, case)))
        };
        let devices = device_names(files);
        let has_devices = grouped(cases(), |(file, _)| &devices[*file]).len() > 1;
        let backends = grouped(cases(), |(file, case)| (&devices[*file], &case.backend.name));
        let varied: Vec<_> = backends
            .iter()
            .filter(|(_, same)| grouped(same, |(_, case)| case.backend.label()).len() > 1)
            .map(|(key, _)| *key)
            .collect();
        let has_backends = !varied.is_empty()
            || cases().any(|(_, case)| case.is_emulated())
            || grouped(cases(), |(_, case)| &case.backend.name).len() > 1;
        let has_models = grouped(cases(), |(_, case)| case.model.label()).len() > 1;
        let (mut colours, mut repeats) = (HashMap::new(), HashMap::new());
        let entry = |(file, case): (usize, &'a Case)| {
            let (model, device) = (case.model.label(), devices[file].clone());
            // Threads and kernels are named only where they tell two cases apart.
            let mut backend = if varied.contains(&(&device, &case.backend.name)) {
                case.backend.label()
            } else {
                case.backend.short_label()
            };
            let next_colour = colours.len();
            let colour = *colours
                .entry(if has_models { model.clone() } else { backend.clone() })
                .or_insert(next_colour);
            let mut setup = if has_backends { format!("{model} on {backend}") } else { model };
            let work = (
                &case.prompt.name,
                case.prompt.output_tokens,
                case.visible.is_some(),
                case.runs.is_empty(),
            );
            if let count @ 2.. = *repeats
                .entry((setup.clone(), device.clone(), work))
                .and_modify(|count| *count += 1)
                .or_insert(1)
            {
                setup += &format!(" #{count}");
                backend += &format!(" #{count}");
            }
            let series = if has_devices { format!("{setup}, {device}") } else { setup.clone() };
            Entry { case, file, device, backend, setup, series, colour }
        };
        Self { files, entries: cases().map(entry).collect() }
    }

    /// Finished cases of a fixed length.
    pub fn timed(&self) -> impl Iterator<Item = &Entry<'a>> {
        self.entries.iter().filter(|entry| {
            entry.case.status == Status::Ok
                && entry.case.visible.is_none()
                && !entry.case.runs.is_empty()
        })
    }

    /// The timed cases that may be held against each other, or against a limit.
    pub fn ranked(&self) -> impl Iterator<Item = &Entry<'a>> {
        self.timed().filter(|entry| !entry.case.is_emulated())
    }
}

impl Entry<'_> {
    /// The prompt with its lengths. Only cases with the same are ranked against each other.
    pub fn work(&self) -> String {
        let prompt = &self.case.prompt;
        let lengths = format!(
            "{}:{}",
            prompt.requested_tokens.unwrap_or(prompt.tokens),
            prompt.output_tokens
        );
        // A file's count depends on the tokenizer.
        if prompt.name == lengths {
            lengths
        } else {
            format!("{}, {} tokens out", prompt.name, prompt.output_tokens)
        }
    }

    /// `other` over this one: from neighbouring runs where they took turns and there are enough.
    pub fn difference(&self, other: &Entry, metric: Metric) -> Option<Difference> {
        let pair = CasePair { first: self.case, other: other.case };
        let paired = pair
            .difference(metric)
            .filter(|difference| self.file == other.file && difference.interval.is_some());
        paired.or_else(|| pair.unpaired_difference(metric))
    }
}
