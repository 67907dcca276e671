//! A result file in a terminal: what its cases share, and then a table of what differs.

use super::{replies, speculation, wrong_answers};
use crate::judge::ranking;
use crate::judge::result_set::ResultSet;
use crate::report::sentences::audience::Audience;
use crate::report::sentences::{accuracy, circumstances, pair_by_pair};
use crate::report::table::case_tables;
use crate::report::table::case_tables::NOT_MEASURED;
use crate::report::{Cell, Column, Screen, Table, Tone, energy, facts, profile};
use crate::results::{Case, Metric, ResultFile, Status, Weights};
use crate::stats::Summary;
use crate::support::lists::{grouped, unique};
use crate::support::text::one_line;
use crate::support::units;
use crate::support::units::figure;
use std::collections::HashSet;

/// The columns of the other tables that may be the same in every row.
const NAMES: [&str; 8] =
    ["model", "backend", "kernels", "threads", "settings", "prompt", "reference", "text"];

/// A column's heading, and its text for a case.
type Naming = (&'static str, fn(&Case) -> String);

const SETTINGS: [Naming; 3] = [
    ("threads", |case| {
        case.backend.settings.threads.map(|count| count.to_string()).unwrap_or_default()
    }),
    ("kernels", |case| case.backend.settings.kernels.clone().map(String::from).unwrap_or_default()),
    ("settings", case_tables::settings),
];

/// `is_wide` gives every figure, and the findings for each prompt.
pub fn text(results: &ResultFile, screen: Screen, is_wide: bool) -> String {
    let cases = &results.results;
    let set = ResultSet::of(std::slice::from_ref(results));
    let fixed: Vec<&Case> =
        cases.iter().filter(|case| case_tables::is_in_main_table(case)).collect();
    let mut shared = vec![("device", circumstances::machine(&results.device))];
    shared.extend(
        cases
            .iter()
            .any(|case| !case.runs.is_empty())
            .then(|| ("method", circumstances::method(results))),
    );
    let mut parts = Vec::new();
    if is_wide && !fixed.is_empty() {
        parts.push(case_tables::all_figures(&set.entries).text_below_shared(&NAMES, screen));
    } else if !fixed.is_empty() {
        let names = name_cases(&fixed, &mut shared);
        parts.push(main_table(&set, &fixed, &names).text(screen));
    }
    for (number, mut table) in case_tables::examples(&set.entries)
        .into_iter()
        .enumerate()
        .filter(|(_, table)| !table.is_empty())
    {
        let same = table.take_shared(&NAMES);
        let named = |(heading, value): (String, String)| {
            Some((NAMES.into_iter().find(|name| *name == heading)?, value))
        };
        shared.extend(same.into_iter().filter(|_| number == 0).filter_map(named));
        parts.push(table.text(screen));
    }
    shared.retain(|(_, value)| !value.is_empty());
    parts.insert(0, facts(&shared, screen));

    let trials = crate::judge::speculation::trials(&set);
    let in_trials: HashSet<_> =
        trials.iter().flat_map(|trial| trial.entries()).map(std::ptr::from_ref).collect();
    let others = [
        case_tables::visible(
            set.entries
                .iter()
                .filter(|entry| is_wide || !in_trials.contains(&std::ptr::from_ref(*entry))),
        ),
        case_tables::sustained(&set.entries),
        case_tables::cold(&set.entries),
        case_tables::images(&set.entries),
    ];
    parts.extend(
        others
            .into_iter()
            .filter(|table| !table.is_empty())
            .map(|table| table.text_below_shared(&NAMES, screen)),
    );
    parts.extend(energy::tables(&set.entries).into_iter().map(|(table, words)| {
        table.text_below_shared(&NAMES, screen) + "\n" + &screen.wrap(&one_line(&words))
    }));
    parts.extend(speculation::parts(&trials, screen));
    parts.extend(replies::text(cases, screen));
    parts.extend(wrong_answers::text(&set.entries, screen));
    parts.extend((!results.quality.is_empty()).then(|| quality(results, screen)));
    parts.extend(cases.iter().filter_map(|case| profile::text(case, screen)));
    let notices = [
        circumstances::pools(cases),
        accuracy::notices(cases),
        circumstances::unranked(&set),
        circumstances::unlike_work(&set),
    ]
    .concat();
    parts.extend(notices.iter().map(|notice| screen.wrap(&one_line(notice))));

    let caveats =
        Some(("Where the protocol could not be kept".to_owned(), circumstances::caveats(cases)));
    let findings =
        if is_wide { pair_by_pair::findings(&set, Audience::Terminal) } else { Vec::new() };
    for (heading, lines) in
        caveats.filter(|(_, lines)| !lines.is_empty()).into_iter().chain(findings)
    {
        let lines: String =
            lines.iter().map(|line| screen.wrap_after("  ", &one_line(line))).collect();
        parts.push(screen.wrap(&one_line(&heading)) + &lines);
    }
    parts.join("\n")
}

/// What a reader of several files' views must know before holding one against another.
pub fn between_files(files: &[ResultFile], screen: Screen) -> String {
    let notices = circumstances::unlike_work(&ResultSet::of(files));
    notices.iter().map(|notice| screen.wrap(&one_line(notice))).collect()
}

pub fn quality(results: &ResultFile, screen: Screen) -> String {
    case_tables::quality(&results.quality)
        .text_below_shared(&[&NAMES[..], &["tokens"]].concat(), screen)
}

/// The columns that tell the cases apart. What they have in common is added to `shared`.
fn name_cases(cases: &[&Case], shared: &mut Vec<(&'static str, String)>) -> Vec<Naming> {
    let varies = |cases: &[&Case], text: fn(&Case) -> String| {
        cases.iter().any(|case| text(case) != text(cases[0]))
    };
    let mut columns: Vec<Naming> = Vec::new();

    if !varies(cases, |case| case.model.label()) {
        shared.push(("model", cases[0].model.label()));
    } else if cases.iter().all(|case| case.model.weights == Weights::Synthetic) {
        shared.push(("weights", "synthetic: random, in each model's own shapes".to_owned()));
        columns.push(("model", |case| case.model.name.clone()));
    } else {
        columns.push(("model", |case| case.model.label()));
    }

    // A setting that only follows from the backend is said once, with that backend.
    let backends = grouped(cases.iter().copied(), |case| case.backend.short_label());
    let (swept, fixed): (Vec<Naming>, Vec<Naming>) = SETTINGS
        .into_iter()
        .partition(|(_, text)| backends.iter().any(|(_, same)| varies(same, *text)));
    let describe = |(name, same): &(String, Vec<&Case>)| {
        let words = fixed.iter().map(|(heading, text)| {
            match (*heading, same[0].backend.settings.threads) {
                ("threads", Some(threads)) => units::count(threads, "thread"),
                _ => text(same[0]),
            }
        });
        [name.clone()]
            .into_iter()
            .chain(same[0].backend.runtime.device_name.clone())
            .chain(words.filter(|words| !words.is_empty()))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let headings = ["backend"].into_iter().chain(std::iter::repeat(""));
    shared.extend(headings.zip(backends.iter().map(describe)));
    columns.extend(
        (backends.len() > 1).then_some::<Naming>(("backend", |case| case.backend.short_label())),
    );
    columns.extend(swept);

    let lengths: fn(&Case) -> String =
        |case| format!("{}:{}", case.prompt.tokens, case.prompt.output_tokens);
    let prompts = grouped(cases.iter().copied(), |case| &case.prompt.name);
    columns.extend(
        (prompts.len() > 1).then_some::<Naming>(("prompt", |case| case.prompt.name.clone())),
    );
    // Turns and depths are many, and it is their lengths that explain their times.
    if prompts.len() > 1
        && cases
            .iter()
            .any(|case| !case_tables::cached(case).is_empty() || case.workload.turn().is_some())
    {
        columns.push(("in:out", lengths));
        return columns;
    }
    let have_own_lengths = prompts.iter().any(|(_, same)| varies(same, lengths));
    columns.extend(have_own_lengths.then_some(("in:out", lengths)));
    let describe = |(name, same): &(&String, Vec<&Case>)| match have_own_lengths
        || name.split(' ').next() == Some(&lengths(same[0]))
    {
        true => (*name).clone(),
        false => format!("{name} {}", lengths(same[0])),
    };
    let unit = if have_own_lengths { "" } else { " (tokens in:out)" };
    shared.push(("prompt", prompts.iter().map(describe).collect::<Vec<_>>().join(", ") + unit));
    columns
}

/// For each prompt, the case that is ahead of all others in this metric, if one is.
fn leaders(set: &ResultSet, metric: Metric) -> HashSet<*const Case> {
    let works = grouped(set.ranked(), |entry| entry.work);
    let winners = works.iter().filter_map(|(_, entries)| ranking::winner(entries, metric));
    winners.map(|winner| std::ptr::from_ref(winner.case)).collect()
}

fn main_table(set: &ResultSet, cases: &[&Case], names: &[Naming]) -> Table {
    let [quickest, fastest] = [Metric::Ttft, Metric::Decode].map(|metric| leaders(set, metric));
    let names_of = |case: &Case| names.iter().map(|(_, text)| text(case)).collect::<Vec<_>>();
    let has_twins = unique(cases.iter().map(|case| names_of(case))).len() < cases.len();
    // Other tools measure a prefill rate in place of TTFT.
    let has_ttft = cases.iter().any(|case| case.ttft_ms.is_some())
        || cases.iter().all(|case| case.prefill_tps.is_none());
    let shows_mapped = cases.iter().any(|case| case.maps_its_weights());
    let first_phase = match has_ttft {
        true => ["TTFT ms p50", "TTFT ms p90 (slow)"],
        false => ["prefill tok/s p50", "prefill tok/s p10 (slow)"],
    };
    let figures = [
        "cached",
        first_phase[0],
        first_phase[1],
        "first request ms",
        "decode tok/s p50",
        "decode tok/s p10 (slow)",
        "peak memory",
        "of it mapped",
        "GPU memory",
    ];
    let headings = ["#"].into_iter().chain(names.iter().map(|(heading, _)| *heading));
    let mut table = Table::new(
        headings
            .map(Column::text)
            .chain(figures.map(Column::number))
            .chain([Column::prose("status")]),
    );

    for (number, case) in cases.iter().enumerate() {
        let percentiles = |metric: Metric, summary: &Option<Summary>, leaders: &HashSet<_>| {
            let tone =
                if leaders.contains(&std::ptr::from_ref(*case)) { Tone::Good } else { Tone::Plain };
            let [median, slow] = summary.as_ref().map_or_else(
                || [NOT_MEASURED; 2].map(str::to_owned),
                |summary| [summary.p50, case_tables::slow_tail(metric, summary)].map(figure),
            );
            [Cell { text: median, tone }, slow.into()]
        };
        let mut cells: Vec<Cell> =
            vec![if has_twins { (number + 1).to_string() } else { String::new() }.into()];
        cells.extend(names_of(case).into_iter().map(Cell::from));
        cells.push(case_tables::cached(case).into());
        cells.extend(match has_ttft {
            true => percentiles(Metric::Ttft, &case.ttft_ms, &quickest),
            false => percentiles(Metric::Prefill, &case.prefill_tps, &quickest),
        });
        cells.push(case_tables::first_request(case).into());
        cells.extend(percentiles(Metric::Decode, &case.decode_tps, &fastest));
        cells.push(case.memory_bytes().map_or(NOT_MEASURED.to_owned(), units::bytes).into());
        let mapped = case.mapped_memory_bytes.filter(|_| shows_mapped);
        cells.push(mapped.map(units::bytes).unwrap_or_default().into());
        cells.push(case.gpu_memory_bytes.map(units::bytes).unwrap_or_default().into());
        let tone = if case.status == Status::Failed { Tone::Bad } else { Tone::Plain };
        cells.push(Cell { text: case_tables::status(case), tone });
        table.row(cells);
    }
    table.without_empty_columns()
}
