//! The share of each operation in prefill and in decode.

use super::{Column, Screen, Table};
use crate::protocol::{OperationTime, Profile};
use crate::results::Case;
use crate::support::text::one_line;
use crate::support::units::figure;

/// The case's name and its table, if it was profiled.
pub fn text(case: &Case, screen: Screen) -> Option<String> {
    Some(screen.wrap(&one_line(&case.label())) + "\n" + &table(case.profile.as_ref()?).text(screen))
}

/// Such as `output takes 31% of prefill, and up takes 20% of decode`.
pub fn largest_shares(profile: &Profile) -> String {
    let largest = |(name, phase): (&str, &Vec<OperationTime>)| {
        let total_ms: f64 = phase.iter().map(|operation| operation.ms).sum();
        let longest = phase.iter().max_by(|a, b| a.ms.total_cmp(&b.ms))?;
        let share = 100.0 * longest.ms / total_ms;
        (total_ms > 0.0).then(|| format!("{} takes {share:.0}% of {name}", longest.name))
    };
    let phases = [("prefill", &profile.prefill), ("decode", &profile.decode)];
    phases.into_iter().filter_map(largest).collect::<Vec<_>>().join(", and ")
}

pub fn table(profile: &Profile) -> Table {
    let mut table = Table::new([
        Column::text("operation"),
        Column::number("prefill share"),
        Column::number("ms"),
        Column::number("GB/s"),
        Column::number("decode share"),
        Column::number("ms"),
        Column::number("GB/s"),
    ]);
    let total = |phase: &[OperationTime]| OperationTime {
        name: "total".to_owned(),
        ms: phase.iter().map(|operation| operation.ms).sum(),
        bytes: Some(phase.iter().filter_map(|operation| operation.bytes).sum()),
    };
    let cells = |phase: &[OperationTime], name: &str| {
        let total = total(phase);
        match phase
            .iter()
            .chain([&total])
            .find(|operation| operation.name == name && operation.ms > 0.0)
        {
            Some(operation) => [
                format!("{:.1}%", 100.0 * operation.ms / total.ms),
                figure(operation.ms),
                operation
                    .bytes
                    .map_or(String::new(), |bytes| figure(bytes as f64 / operation.ms / 1e6)),
            ],
            None => Default::default(),
        }
    };
    for name in profile.prefill.iter().map(|operation| operation.name.as_str()).chain(["total"]) {
        table.row(
            [name.to_owned()]
                .into_iter()
                .chain(cells(&profile.prefill, name))
                .chain(cells(&profile.decode, name)),
        );
    }
    table.without_empty_columns()
}
