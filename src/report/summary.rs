//! What `bench run` prints.

use super::Table;
use crate::results::{Case, Order, ResultFile, Status};
use crate::stats::Summary;
use crate::support::text::one_line;
use crate::support::units::{self, figure};

const NOT_MEASURED: &str = "-";

pub fn machine(results: &ResultFile) -> String {
    let device = &results.device;
    let parts = [
        device.cpu.clone(),
        device.cores.map(|cores| units::count(cores, "core")),
        device.memory_bytes.map(units::bytes),
        device.os.clone(),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

pub fn method(results: &ResultFile) -> String {
    let protocol = &results.protocol;
    let order = match protocol.order {
        _ if results.results.len() < 2 => "",
        Order::Interleaved => ", cases taking turns",
        Order::Sequential => ", cases one after another",
    };
    format!(
        "{} after {}{order}",
        units::count(protocol.runs, "run"),
        units::count(protocol.warmup, "warm-up")
    )
}

pub fn table(cases: &[Case]) -> Table {
    let mut table = Table::new([
        "model",
        "backend",
        "kernels",
        ">threads",
        "prompt",
        ">in:out",
        ">TTFT ms p50",
        ">p90",
        ">prefill tok/s",
        ">decode tok/s p50",
        ">p90",
        ">p10",
        ">peak memory",
        ">GPU memory",
        "status",
    ]);
    for case in cases {
        let statistic = |summary: &Option<Summary>, pick: fn(&Summary) -> f64| {
            summary.as_ref().map(pick).map_or(NOT_MEASURED.to_owned(), figure)
        };
        table.row([
            case.model.label(),
            case.backend.name.clone(),
            case.backend.runtime.kernels.clone().unwrap_or_default(),
            case.backend.threads.map(|threads| threads.to_string()).unwrap_or_default(),
            case.prompt.name.clone(),
            format!("{}:{}", case.prompt.tokens, case.prompt.output_tokens),
            statistic(&case.ttft_ms, |summary| summary.p50),
            statistic(&case.ttft_ms, |summary| summary.p90),
            statistic(&case.prefill_tps, |summary| summary.p50),
            statistic(&case.decode_tps, |summary| summary.p50),
            statistic(&case.decode_tps, |summary| summary.p90),
            statistic(&case.decode_tps, |summary| summary.p10),
            case.peak_memory_bytes.map_or(NOT_MEASURED.to_owned(), units::bytes),
            case.gpu_memory_bytes.map(units::bytes).unwrap_or_default(),
            match case.status {
                Status::Ok => String::new(),
                Status::Failed => "failed".to_owned(),
                Status::Incomplete => {
                    format!("stopped after {}", units::count(case.runs.len(), "run"))
                }
            },
        ]);
    }
    table.without_empty_columns()
}

pub fn text(results: &ResultFile) -> String {
    let mut text = format!(
        "{}; {}\n\n{}",
        one_line(&machine(results)),
        method(results),
        table(&results.results).text()
    );
    for (heading, lines) in super::rivals::findings(&results.results) {
        text += &format!("\n{}\n", one_line(&heading));
        text.extend(lines.iter().map(|line| format!("  {}\n", one_line(line))));
    }
    text
}

/// Each distinct warning once, naming its cases unless it is true of all.
pub fn warnings(results: &ResultFile) -> Vec<String> {
    let mut lines = results.warnings.clone();
    let mut seen = Vec::new();
    for warning in results.results.iter().flat_map(|case| &case.warnings) {
        if !seen.contains(&warning) {
            seen.push(warning);
            let cases: Vec<String> = results
                .results
                .iter()
                .filter(|case| case.warnings.contains(warning))
                .map(Case::label)
                .collect();
            lines.push(match &cases[..] {
                _ if cases.len() == results.results.len() => warning.clone(),
                [first, _, _, ..] => format!("{first} and {} more: {warning}", cases.len() - 1),
                _ => format!("{}: {warning}", cases.join("; ")),
            });
        }
    }
    lines
}
