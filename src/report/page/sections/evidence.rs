//! What lets a reader check the rest.

use crate::judge::result_set::{Entry, ResultSet};
use crate::report::page::document::Block;
use crate::report::sentences::audience::without_remedy;
use crate::report::sentences::circumstances;
use crate::report::table::case_tables;
use crate::report::{Column, Table, energy};
use crate::results::{ResultFile, Status};
use crate::support::lists::{grouped, unique};
use crate::support::text::excerpt;
use crate::support::units;
use crate::support::units::figure;

fn short(hash: &str) -> String {
    hash.chars().take(12).collect()
}

pub fn replies(set: &ResultSet) -> Vec<Block> {
    let with_output = set
        .entries
        .iter()
        .filter(|entry| entry.case.status == Status::Ok && entry.case.output.is_some());
    let hash = |entry: &&Entry| {
        entry.case.output.as_ref().map(|output| short(&output.sha256)).unwrap_or_default()
    };
    let mut table = Table::new([
        Column::text("model"),
        Column::text("prompt"),
        Column::text("reply's hash"),
        Column::text("given by"),
    ]);
    let mut texts = Vec::new();
    for ((model, ..), entries) in grouped(with_output, |entry| {
        // A private reply's hash includes its prompt, so it never matches a plain hash.
        (entry.case.model.label(), entry.work, entry.case.prompt.is_private)
    }) {
        let work = entries[0].work_title();
        let has_others = entries.len() > 1;
        for (hash, same) in grouped(entries, hash) {
            if has_others {
                let givers = grouped(&same, |entry| {
                    format!("{} on {}", entry.case.backend.label(), entry.device)
                });
                table.row([
                    model.clone(),
                    work.clone(),
                    hash.clone(),
                    givers.into_iter().map(|(name, _)| name).collect::<Vec<_>>().join("; "),
                ]);
            }
            let output = same[0].case.output.as_ref().filter(|output| !output.text.is_empty());
            if let Some(output) = output {
                texts.extend([
                    Block::Subheading(format!("{model}, {work} ({hash})")),
                    Block::Code(excerpt(&output.text)),
                ]);
            }
        }
    }
    let mut blocks = super::figures::explained(
        "Which devices and backends gave the same reply. Rounding alone can make two replies differ, where two tokens are almost equally likely.",
        table,
    );
    blocks.extend(
        (!texts.is_empty()).then(|| Block::Folded("How each reply begins".to_owned(), texts)),
    );
    let has_private = set.timed().any(|entry| entry.case.prompt.is_private);
    blocks.extend(
        has_private.then(|| Block::Text("Replies to private prompts were not saved.".to_owned())),
    );
    blocks
}

pub fn failures(set: &ResultSet) -> Vec<Block> {
    let failure = |entry: &Entry| {
        let error = without_remedy(entry.case.error.as_ref()?);
        Some(format!("{} did not finish: {error}", entry.case.label()))
    };
    let lines = unique(set.entries.iter().filter_map(failure));
    if lines.is_empty() { Vec::new() } else { vec![Block::List(lines)] }
}

pub fn results(set: &ResultSet) -> Vec<Block> {
    let mut blocks = Vec::new();
    let devices = grouped(&set.entries, |entry| entry.device.clone());
    for (device, entries) in &devices {
        let table = case_tables::all_figures(entries.iter().copied());
        if !table.is_empty() {
            blocks.extend((devices.len() > 1).then(|| Block::Subheading(device.clone())));
            blocks.push(Block::Table(table));
        }
    }
    let mut runs = Table::new([
        Column::text("setup"),
        Column::text("prompt"),
        Column::number("run"),
        Column::number("started at (s)"),
        Column::number("TTFT ms"),
        Column::number("decode tok/s"),
        Column::number("first text ms"),
        Column::number("visible tok/s"),
        Column::number("°C"),
        Column::number("clock cap %"),
        Column::number("battery %"),
        Column::number("memory probe GB/s"),
        Column::number("J/reply"),
        Column::number("mJ/token"),
        Column::text("counter"),
    ]);
    for entry in &set.entries {
        for (number, run) in entry.case.runs.iter().enumerate() {
            let reply = run.reply.as_ref();
            let figures = [
                run.started_s,
                run.ttft_ms,
                run.decode_tps,
                reply.and_then(|reply| reply.first_text_ms),
                reply.and_then(|reply| reply.visible_tps),
                run.after.as_ref().and_then(|after| after.hottest_c()),
                run.after.as_ref().and_then(|after| Some(100.0 * after.clock_cap?)),
                run.after.as_ref().and_then(|after| Some(after.battery?.percent)),
                run.probes.map(|probes| probes.memory_gbps),
                run.joules_per_reply,
                run.joules_per_token.map(|joules| 1e3 * joules),
            ];
            let names = [
                entry.series.clone(),
                reply.map_or(&entry.prompt, |reply| &reply.task).clone(),
                (number + 1).to_string(),
            ];
            let figures = figures.map(|value| value.map(figure).unwrap_or_default());
            let counter = run.energy_scope.as_ref().map_or("", energy::counter).to_owned();
            runs.row(names.into_iter().chain(figures).chain([counter]));
        }
    }
    blocks.extend((!runs.is_empty()).then(|| {
        Block::Folded(
            "Every observation".to_owned(),
            vec![Block::Table(runs.without_empty_columns())],
        )
    }));
    blocks
}

/// `files` are as they were read, so that the table says which weights are synthetic.
pub fn provenance(files: &[ResultFile]) -> Vec<Block> {
    let set = ResultSet::of(files);
    let mut blocks = Vec::new();
    for (number, file) in set.files.iter().enumerate() {
        let tool = [
            Some(format!("bench {}", file.tool.version)),
            file.tool.revision.clone(),
            file.tool.binary_sha256.as_ref().map(|hash| format!("binary {}", short(hash))),
        ];
        let method = file
            .results
            .iter()
            .any(|case| !case.runs.is_empty())
            .then(|| circumstances::method(file));
        let facts = [
            Some(circumstances::machine(&file.device)),
            method,
            file.started_at.clone(),
            file.label.clone(),
            file.commit.as_ref().map(|commit| format!("commit {commit}")),
            Some(tool.into_iter().flatten().collect::<Vec<_>>().join(", ")),
        ];
        blocks.push(Block::Text(format!(
            "Result file {}: {}.",
            number + 1,
            facts.into_iter().flatten().collect::<Vec<_>>().join("; ")
        )));
        if !file.command.is_empty() {
            blocks.push(Block::Code(file.command_line()));
        }
    }
    let mut table = Table::new([
        Column::text("model"),
        Column::text("weights"),
        Column::number("size"),
        Column::text("SHA-256"),
        Column::text("origin"),
        Column::text("engine"),
        Column::text("runtime"),
        Column::text("GPU"),
    ]);
    let identity = |entry: &&Entry| {
        (
            entry.case.model.name.clone(),
            entry.case.model.sha256.clone(),
            entry.case.backend.engine_in_words(),
            entry.case.backend.runtime.engine_version.clone(),
            entry.case.backend.runtime.device_name.clone(),
        )
    };
    for ((name, sha256, engine, version, gpu), entries) in grouped(&set.entries, identity) {
        let model = &entries[0].case.model;
        let cells = [
            model.bytes.map(units::bytes),
            sha256.as_deref().map(short),
            model.origin.clone(),
            Some(engine),
            version,
            gpu,
        ];
        table.row(
            [name, model.weights.name().to_owned()]
                .into_iter()
                .chain(cells.map(Option::unwrap_or_default)),
        );
    }
    blocks.extend((!table.is_empty()).then(|| Block::Table(table.without_empty_columns())));
    blocks
}
