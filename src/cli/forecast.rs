//! What a command is about to do: its cases, downloads and memory.

use super::Exit;
use crate::report::{Column, Table};
use crate::results;
use crate::study::PlannedCase;
use crate::support::{terminal, units};
use anyhow::Result;

pub fn announce(cases: &[PlannedCase]) {
    let of_unknown_size =
        cases.iter().filter(|case| case.download.is_some() && case.download_bytes.is_none());
    let download = match (
        cases.iter().filter_map(|case| case.download_bytes).sum(),
        of_unknown_size.count(),
    ) {
        (0, 0) => "nothing".to_owned(),
        (bytes, 0) => units::bytes(bytes),
        (0, files) => format!("{} of unknown size", units::count(files, "file")),
        (bytes, files) => {
            format!("{} and {} of unknown size", units::bytes(bytes), units::count(files, "file"))
        }
    };
    let memory = cases
        .iter()
        .filter_map(|case| case.memory_bytes)
        .max()
        .map_or("memory not known yet".to_owned(), |bytes| {
            format!("about {} of memory for the largest", units::bytes(bytes))
        });
    terminal::note(format!(
        "{}; {download} to download; {memory}",
        units::count(cases.len(), "case")
    ));
}

/// For `--dry-run`.
pub fn list(cases: &[PlannedCase], as_json: bool) -> Result<Exit> {
    announce(cases);
    let mut table = Table::new([
        Column::text("model"),
        Column::text("backend"),
        Column::text("prompt"),
        Column::number("in:out"),
        Column::number("download"),
        Column::number("expected memory"),
    ]);
    for case in cases {
        let size = |bytes: Option<u64>| bytes.map_or("unknown".to_owned(), units::bytes);
        table.row([
            case.model.clone(),
            case.backend.clone(),
            case.prompt.clone(),
            format!(
                "{}:{}",
                case.tokens.map_or("?".to_owned(), |tokens| tokens.to_string()),
                case.output_tokens
            ),
            case.download.as_ref().map(|_| size(case.download_bytes)).unwrap_or_default(),
            size(case.memory_bytes),
        ]);
    }
    terminal::print(if as_json {
        results::to_json(&serde_json::json!({ "cases": cases }))?
    } else {
        table.text()
    })?;
    Ok(Exit::Fine)
}
