//! The cases of several result files, named so that they can be told apart.

use crate::results::{Case, Metric, ResultFile, Status, in_words, without_engine};
use crate::stats::Summary;
use crate::support::lists::grouped;
use crate::support::units::count;
use crate::workload::{Kind, Sample, Source, Sweep, Workload};
use std::collections::{HashMap, HashSet};

pub struct Entry<'a> {
    pub case: &'a Case,
    /// The index of its file.
    pub file: usize,
    pub device: String,
    /// The backend, with its settings wherever they tell two cases apart.
    pub backend: String,
    /// The model, with the backend wherever the study has several or an emulated one.
    pub setup: String,
    /// The setup for a program to read, with the backend as `--backend` takes it.
    pub plain_setup: String,
    /// The setup, with the device wherever the study has several. One series has each prompt once.
    pub series: String,
    /// One number for each model; with a single model, for each backend.
    pub colour: usize,
    /// Only entries with the same number are ranked against each other.
    pub work: usize,
    /// The prompt's name, with what tells it from other work of that name.
    pub prompt: String,
    /// `ttft_ms` and `decode_tps` summarize the figures that stand for them in the case's kind of work.
    pub ttft_ms: Option<Summary>,
    pub decode_tps: Option<Summary>,
}

pub struct ResultSet<'a> {
    pub files: &'a [ResultFile],
    pub entries: Vec<Entry<'a>>,
}

/// The name of each file's device, with its cores and system where two devices share a name.
pub fn device_names(files: &[ResultFile]) -> Vec<String> {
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

/// A number for each case, counted from 0. Any two cases with one number do each other's work.
///
/// [`Case::does_work_of`] also accepts workloads that gave the very same ids, which is not
/// transitive. Such workloads share a number only if all of their cases have those ids.
pub fn work_numbers(cases: &[&Case]) -> Vec<usize> {
    numbers_by(cases, |case| case.workload.clone())
}

/// Whether the case thinks while it answers examples, which counts as another setup and not as other work.
fn thinks_as_setup(case: &Case) -> bool {
    case.workload.kind == Kind::Examples && case.workload.thinking
}

fn numbers_by(cases: &[&Case], work_of: fn(&Case) -> Workload) -> Vec<usize> {
    let mut shared_ids: HashMap<Workload, Option<&str>> = HashMap::new();
    for case in cases {
        let ids = case.prompt.ids_sha256.as_deref();
        let shared = shared_ids.entry(work_of(case)).or_insert(ids);
        if *shared != ids {
            *shared = None;
        }
    }
    let mut numbers = HashMap::new();
    let number = |case: &&Case| {
        let work = work_of(case);
        let key = match shared_ids[&work] {
            Some(ids) => (work.given_same_ids(), Some(ids)),
            None => (work, None),
        };
        let next = numbers.len();
        *numbers.entry(key).or_insert(next)
    };
    cases.iter().map(number).collect()
}

/// The parts of a workload that its name leaves out, in a few words each.
fn unnamed_parts(workload: &Workload) -> [String; 7] {
    let sample = match workload.prompt.sample() {
        Some(Sample { conversations, seed }) => {
            let seed = seed.map(|seed| format!(" by seed {seed}"));
            count(conversations, "conversation") + &seed.unwrap_or_default()
        }
        _ => String::new(),
    };
    [
        workload.kind.label(),
        tokens_out(workload),
        if workload.is_raw { "raw" } else { "templated" }.to_owned(),
        sample,
        workload.text_sha256.as_ref().map(|hash| format!("text {hash:.6}")).unwrap_or_default(),
        workload
            .prompt
            .examples_sha256()
            .map(|hash| format!("examples {hash:.6}"))
            .unwrap_or_default(),
        workload.schema_sha256.as_ref().map(|hash| format!("schema {hash:.6}")).unwrap_or_default(),
    ]
}

fn tokens_out(workload: &Workload) -> String {
    format!("{} tokens out", workload.output_tokens)
}

/// A name of its own for each work, in the order of `numbers`, which [`work_numbers`] gave.
pub fn work_names(cases: &[&Case], numbers: &[usize]) -> Vec<String> {
    let works = grouped(cases.iter().zip(numbers), |(_, number)| **number);
    let firsts: Vec<&Case> = works.iter().map(|(_, same)| *same[0].0).collect();
    let mut names = vec![String::new(); firsts.len()];
    for (name, namesakes) in grouped(0..firsts.len(), |work| &firsts[*work].prompt.name) {
        let parts: Vec<_> =
            namesakes.iter().map(|work| unnamed_parts(&firsts[*work].workload)).collect();
        let varied: Vec<usize> = (0..parts[0].len())
            .filter(|part| parts.iter().any(|own| own[*part] != parts[0][*part]))
            .collect();
        for (work, own) in namesakes.iter().zip(&parts) {
            let telling = varied.iter().map(|part| &own[*part]).filter(|words| !words.is_empty());
            names[*work] = telling.fold(name.clone(), |name, words| format!("{name}, {words}"));
        }
    }
    let mut uses = HashMap::new();
    for name in &mut names {
        let uses = uses.entry(name.clone()).or_insert(0);
        *uses += 1;
        if *uses > 1 {
            *name += &format!(", work {uses}");
        }
    }
    names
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
        let varied: HashSet<_> = backends
            .iter()
            .filter(|(_, same)| grouped(same, |(_, case)| case.backend.label()).len() > 1)
            .map(|(key, _)| *key)
            .collect();
        let has_backends = !varied.is_empty()
            || cases().any(|(_, case)| {
                case.is_emulated() || case.gives_wrong_output() || thinks_as_setup(case)
            })
            || grouped(cases(), |(_, case)| &case.backend.name).len() > 1;
        let has_models = grouped(cases(), |(_, case)| case.model.label()).len() > 1;
        let mut colours = HashMap::new();
        let mut repeats = HashMap::new();
        let all: Vec<&Case> = cases().map(|(_, case)| case).collect();
        let works = numbers_by(&all, |case| match thinks_as_setup(case) {
            true => case.workload.apart_from(Sweep::Thinking),
            false => case.workload.clone(),
        });
        let prompts = work_names(&all, &works);
        let entry = |((file, case), work): ((usize, &'a Case), usize)| {
            let model = case.model.label();
            let device = devices[file].clone();
            // Threads and kernels are named only where they tell two cases apart.
            let mut backend = if varied.contains(&(&device, &case.backend.name)) {
                case.backend.label()
            } else {
                case.backend.short_label()
            };
            if case.gives_wrong_output() {
                backend += " (wrong output)";
            }
            let mut prompt = prompts[work].clone();
            if case.workload.kind == Kind::Examples {
                prompt = prompt.replace(Workload::THINKING_ENDING, "");
                backend.extend(case.workload.thinking.then_some(", thinking"));
            }
            let next_colour = colours.len();
            let colour = *colours
                .entry(if has_models { model.clone() } else { backend.clone() })
                .or_insert(next_colour);
            let mut setup = if has_backends { format!("{model} on {backend}") } else { model };
            if let number @ 2.. = *repeats
                .entry((setup.clone(), device.clone(), work, case.runs.is_empty()))
                .and_modify(|count| *count += 1)
                .or_insert(1)
            {
                setup += &format!(" #{number}");
                backend += &format!(" #{number}");
            }
            let plain_setup = match setup.strip_suffix(&backend).filter(|_| has_backends) {
                Some(start) => format!("{start}{}", without_engine(&backend)),
                None => setup.clone(),
            };
            let series = if has_devices { format!("{setup}, {device}") } else { setup.clone() };
            let [ttft_ms, decode_tps] = [Metric::Ttft, Metric::Decode]
                .map(|metric| metric.summary(case).filter(|_| case.status != Status::Failed));
            Entry {
                case,
                file,
                device,
                backend,
                setup,
                plain_setup,
                series,
                colour,
                work,
                prompt,
                ttft_ms,
                decode_tps,
            }
        };
        Self { files, entries: cases().zip(works).map(entry).collect() }
    }

    /// Finished cases that have runs.
    pub fn timed(&self) -> impl Iterator<Item = &Entry<'a>> {
        let is_timed = |case: &Case| case.status == Status::Ok && !case.runs.is_empty();
        self.entries.iter().filter(move |entry| is_timed(entry.case))
    }

    /// The timed cases that may be held against each other, or against a limit.
    pub fn ranked(&self) -> impl Iterator<Item = &Entry<'a>> {
        self.entries.iter().filter(|entry| entry.case.is_rankable())
    }

    /// For each prompt name that several different workloads share, the first case of each workload.
    pub fn namesakes(&self) -> Vec<Vec<&Entry<'a>>> {
        let firsts = grouped(self.timed(), |entry| entry.work).into_iter().map(|(_, same)| same[0]);
        let by_name = grouped(firsts, |entry| &entry.case.prompt.name).into_iter();
        by_name.map(|(_, works)| works).filter(|works| works.len() > 1).collect()
    }
}

impl Entry<'_> {
    /// Whether its setup's name has the backend in it, as it has where a study has several.
    pub fn names_backend(&self) -> bool {
        self.setup.ends_with(&self.backend)
    }

    /// The model and its engine, as a sentence first names them.
    pub fn setup_in_words(&self) -> String {
        format!("{} with {}", self.case.model.label(), in_words(&self.backend))
    }

    /// The prompt with the length of its reply, for a heading.
    pub fn work_title(&self) -> String {
        let workload = &self.case.workload;
        if let Some(examples) = workload.examples() {
            return format!("{}, {}", self.prompt, count(examples, "example"));
        }
        let length = tokens_out(workload);
        match matches!(workload.prompt, Source::Length { .. }) || self.prompt.contains(&length) {
            true => self.prompt.clone(),
            false => format!("{}, {length}", self.prompt),
        }
    }

    /// Whether `report --prompt NAME` means this entry's prompt.
    pub fn has_prompt(&self, name: &str) -> bool {
        [&self.prompt, &self.case.prompt.name].iter().any(|own| own.eq_ignore_ascii_case(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::ranking::Lead;
    use crate::judge::{case_pair, history, recommendation};
    use crate::results::{Limits, Reply};
    use crate::testing::{measured_case, result_file, seeded};
    use crate::workload::Kind;
    use proptest::prelude::*;

    /// How many fields a workload has, with those of a turn.
    const FIELDS: usize = 10;

    /// Each choice gives one field one of its values.
    fn workload(choices: [usize; FIELDS]) -> Workload {
        let [kind, source, output, system, text, raw, depth, number, reuse, sample] = choices;
        let turn = |file: &str| Source::Turn {
            file: Some(file.to_owned()),
            number: 1 + number,
            reuse: reuse % 2 == 0,
            sample: (sample > 0).then_some(Sample { conversations: 8, seed: Some(sample as u64) }),
        };
        let sources = [
            turn("a.jsonl"),
            turn("b.jsonl"),
            Source::Named { name: "short".to_owned() },
            Source::Text { file: "short".to_owned() },
            Source::Length { tokens: 50 + number },
            Source::Sweep { tokens: 50 + number },
        ];
        let sustained = |duration_ms| Kind::Sustained { duration_ms };
        let kinds = [Kind::Fixed, Kind::Visible, Kind::Cold, sustained(1000), sustained(2000)];
        Workload {
            kind: kinds[kind % kinds.len()],
            prompt: sources[source].clone(),
            output_tokens: 5 + output,
            has_system: system % 2 == 1,
            text_sha256: Some(text.to_string().repeat(64)),
            is_raw: raw % 2 == 1,
            depth,
            ..Workload::default()
        }
    }

    /// It has figures for any kind of work, and the same prompt's name whatever its work.
    fn case(backend: &str, rate: f64, workload: &Workload) -> Case {
        let mut case =
            Case { workload: workload.clone(), ..measured_case("m", backend, &[rate; 6]) };
        for run in &mut case.runs {
            run.reply = Some(Reply {
                tokens: None,
                unsaved_text: None,
                task: String::new(),
                first_text_ms: run.ttft_ms,
                visible_tps: run.decode_tps,
                completion_ms: 1.0,
                ended_by_itself: true,
                text: String::new(),
                sha256: String::new(),
                reasoning: None,
            });
        }
        case
    }

    /// Whether a case of each is ranked, paired, recommended among, in one history, and named alike.
    fn meetings(a: &Workload, b: &Workload) -> [bool; 5] {
        let files = [result_file(vec![case("cpu", 10.0, a), case("metal", 100.0, b)])];
        let set = ResultSet::of(&files);
        let days = [a, b].map(|workload| result_file(vec![case("cpu", 10.0, workload)]));
        [
            Lead::between(&set.entries[0], &set.entries[1], Metric::Decode).is_some(),
            !case_pair::of(&set).is_empty(),
            recommendation::of(&set, &Limits::default(), None)[0].candidates.len() == 2,
            history::of(&days).len() == 1,
            set.entries[0].prompt == set.entries[1].prompt || set.namesakes().is_empty(),
        ]
    }

    proptest! {
        #![proptest_config(seeded(500))]
        #[test]
        fn cases_meet_only_if_their_workloads_are_the_same(choices in prop::array::uniform10(0..6usize), field in 0..FIELDS, value in 0..6usize) {
            let mut changed = choices;
            changed[field] = value;
            let [a, b] = [choices, changed].map(workload);
            prop_assert_eq!(meetings(&a, &b), [a == b; 5]);
            prop_assert_eq!(meetings(&a, &a), [true; 5]);
        }

        #[test]
        fn cases_with_one_number_do_each_others_work(all in prop::collection::vec((0..2usize, 0..2usize, prop::option::of(0..2usize)), 2..6)) {
            let made = |(text, raw, ids): &(usize, usize, Option<usize>)| {
                let mut case = case("cpu", 10.0, &workload([0, 3, 0, 0, *text, *raw, 0, 0, 0, 0]));
                case.prompt.ids_sha256 = ids.map(|ids| ids.to_string());
                case
            };
            let cases: Vec<Case> = all.iter().map(made).collect();
            let numbers = work_numbers(&cases.iter().collect::<Vec<_>>());
            for (a, own) in cases.iter().zip(&numbers) {
                for (b, theirs) in cases.iter().zip(&numbers) {
                    prop_assert!(own != theirs || a.does_work_of(b));
                    prop_assert!(own == theirs || (a.workload != b.workload && (cases.len() > 2 || !a.does_work_of(b))));
                }
            }
        }
    }
}
