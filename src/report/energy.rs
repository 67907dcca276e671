//! Energy and the battery's drain, for every view. No figure comes without what it covers, and none is ranked.

use super::table::case_tables::{NOT_MEASURED, names};
use super::table::{Column, Table};
use crate::judge::result_set::Entry;
use crate::protocol::EnergyScope;
use crate::results::Energy;
use crate::support::lists::unique;
use crate::support::units::figure;

/// The counter's name in a table.
pub fn counter(scope: &EnergyScope) -> &str {
    match scope {
        EnergyScope::CpuPackage => "CPU package",
        EnergyScope::ProcessCpu => "process's CPU",
        EnergyScope::GpuBoard => "GPU board",
        EnergyScope::GpuCores => "GPU cores",
        EnergyScope::Other(name) => name,
    }
}

/// What the counter covers, in words that follow "counts".
pub fn coverage(scope: &EnergyScope) -> &str {
    match scope {
        EnergyScope::CpuPackage => "the whole processor, for all programs, without the memory",
        EnergyScope::ProcessCpu => "the cores' work for the engine's process, without the memory",
        EnergyScope::GpuBoard => "the card and its memory, for all programs, without the processor",
        EnergyScope::GpuCores => "the GPU, for all programs, without the processor or the memory",
        EnergyScope::Other(_) => "something that this release of bench does not know",
    }
}

/// The tables of energy and of the battery's drain, if they have rows, each with its explanation.
pub fn tables(entries: &[Entry]) -> Vec<(Table, String)> {
    let real: Vec<&Entry> = entries.iter().filter(|entry| !entry.case.is_emulated()).collect();
    [by_counter(&real), by_battery(&real)]
        .into_iter()
        .filter(|(table, _)| !table.is_empty())
        .collect()
}

/// A table that names cases, and then has `figures`.
fn table(figures: [Column; 3]) -> Table {
    Table::new(
        ["device", "model", "backend", "prompt"].map(Column::text).into_iter().chain(figures),
    )
}

fn row(entry: &Entry, among: &[&Entry], figures: [String; 3]) -> Vec<String> {
    let has_others = among.iter().any(|other| other.device != entry.device);
    let device = if has_others { entry.device.clone() } else { String::new() };
    [device].into_iter().chain(names(entry)).chain(figures).collect()
}

fn by_counter(entries: &[&Entry]) -> (Table, String) {
    let mut table =
        table([Column::number("J/reply"), Column::number("mJ/token"), Column::prose("counter")]);
    let mut counted: Vec<(&Entry, &Energy)> =
        entries.iter().filter_map(|entry| Some((*entry, entry.case.energy.as_ref()?))).collect();
    // Neighbours invite comparison, so each counter's rows stay together.
    counted.sort_by_key(|(_, energy)| energy.scope.name());
    for (entry, Energy { scope, joules_per_reply, joules_per_token }) in &counted {
        let figures =
            [figure(*joules_per_reply), figure(1e3 * joules_per_token), counter(scope).into()];
        table.row(row(entry, entries, figures));
    }
    let scopes = unique(counted.iter().map(|(_, energy)| &energy.scope));
    let mut sentences: Vec<String> = scopes
        .iter()
        .map(|scope| format!("\"{}\" counts {}.", counter(scope), coverage(scope)))
        .collect();
    sentences.extend((scopes.len() > 1).then(|| {
        "Figures of different counters do not compare; the battery's drain over a sustained run does.".to_owned()
    }));
    (table.without_empty_columns(), sentences.join(" "))
}

fn by_battery(entries: &[&Entry]) -> (Table, String) {
    let mut table = table(["battery %", "% an hour", "replies for 1%"].map(Column::number));
    let mut words = "The battery's drain covers the whole device, with its screen.".to_owned();
    let drains = || entries.iter().filter_map(|entry| Some((entry, entry.case.drain?)));
    for (entry, drain) in drains() {
        let levels = format!("{:.0} to {:.0}", drain.from_percent, drain.to_percent);
        let [hourly, replies] = [drain.percent_per_hour, drain.replies_per_percent]
            .map(|rate| rate.map_or(NOT_MEASURED.to_owned(), figure));
        table.row(row(entry, entries, [levels, hourly, replies]));
    }
    if drains().any(|(_, drain)| drain.replies_per_percent.is_none()) {
        words += " Where there is no rate, the level moved too little to tell.";
    }
    (table.without_empty_columns(), words)
}
