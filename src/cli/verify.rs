//! `bench verify`

use super::study_flags::{ForCases, StudyFlags};
use super::{Exit, terminal};
use anyhow::Result;
use ondevice_bench::commands::verify::{Agreement, Verification};
use ondevice_bench::report::{Column, Table};
use ondevice_bench::support::monitor::Monitor;
use ondevice_bench::support::units::figure;
use ondevice_bench::{commands, results};

const EXAMPLES: &str = "\
Examples:
  bench verify --model gemma3-1b-4bit --backend metal
  bench verify --model smollm2-135m-f16 --backend llama.cpp:cpu,onnx:cpu

Exits with 3 if a backend disagrees with the built-in engine on the CPU.";

/// Check that a backend computes what the CPU does, when both are fed the same tokens
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    study: StudyFlags<ForCases>,
}

pub fn execute(options: &Options, monitor: &Monitor) -> Result<Exit> {
    let verdicts = commands::verify::verify(&options.study.study()?, monitor)?;
    terminal::print(if options.json {
        results::to_json(&serde_json::json!({ "results": verdicts }))?
    } else {
        table(&verdicts)
    })?;
    Ok(Exit::failed_unless(verdicts.iter().all(|verdict| verdict.passed)))
}

fn table(verdicts: &[Verification]) -> String {
    let mut table = Table::new([
        Column::text("model"),
        Column::text("backend"),
        Column::text("against"),
        Column::number("agreement"),
        Column::number("mean margin"),
        Column::number("KL"),
        Column::prose("first divergence"),
        Column::prose("verdict"),
    ]);
    for verdict in verdicts {
        let cell = |show: fn(&Agreement) -> Option<String>| {
            verdict.agreement.as_ref().and_then(show).unwrap_or("-".to_owned())
        };
        table.row([
            verdict.model.clone(),
            verdict.backend.clone(),
            verdict.reference.clone(),
            cell(|found| Some(format!("{} of {}", found.agreed, found.steps))),
            cell(|found| Some(format!("{:.4}", found.mean_margin))),
            cell(|found| found.kl.map(|kl| format!("{kl:.4}"))),
            cell(|found| {
                found
                    .first_divergence
                    .as_ref()
                    .map(|first| format!("token {}, by {}", first.step, figure(first.margin)))
            }),
            match verdict.passed {
                true if !verdict.has_same_weights => "passed, allowing for other weights",
                true => "passed",
                false => "FAILED",
            }
            .to_owned(),
        ]);
    }
    let errors = verdicts.iter().filter_map(|verdict| {
        Some(format!("\n{} on {}: {}", verdict.model, verdict.backend, verdict.error.as_ref()?))
    });
    let screen = terminal::screen();
    table.text_below_shared(&["model", "backend", "against"], screen)
        + &screen.wrap(&errors.collect::<String>())
}
