//! llama-bench's JSON, JSON Lines, CSV and Markdown, from any version and from its forks.

mod case;
mod device;
mod json;
mod log;
mod row;
mod settings;
mod table;
mod test;

use crate::protocol::{Device, Tool};
use crate::results;
use crate::results::{Order, Protocol, ResultFile};
use crate::support::lists::unique;
use crate::support::units;
use anyhow::{Context, Result, bail, ensure};
use row::Found;
use std::collections::HashSet;
use test::Test;

const REMEDY: &str =
    "give it what llama-bench printed, with the header of any table; `-o json` keeps the most";
/// The most unreadable tests that get a warning each. More would bury the other warnings.
const MOST_FAULTS_NAMED: usize = 5;

pub fn read(source: &str, tool: Tool) -> Result<ResultFile> {
    let mut found = Found::default();
    let rest = json::take_tests(source, &mut found)?;
    let log = table::read_rows(&rest, &mut found)?;
    let (tests, mut faults) = whole_tests(found);
    if tests.is_empty() {
        let Some((line, cause)) = faults.first() else { bail!("it holds no tests; {REMEDY}") };
        bail!("it holds no whole test: the one at line {line} {cause}; {REMEDY}");
    }
    let cpus = unique(tests.iter().filter_map(|test| test.row.text("cpu_info")));
    ensure!(cpus.len() <= 1, "its tests ran on different CPUs; import each machine's apart");
    let (blended, split): (Vec<&Test>, Vec<&Test>) =
        tests.iter().partition(|test| test.is_blended());
    let first = split.first().context(
        "it has only -pg tests, which blend prefill and decode into one rate; run llama-bench with -p and -n",
    )?;

    let unnamed = faults.split_off(faults.len().min(MOST_FAULTS_NAMED)).len();
    let mut warnings: Vec<String> = faults
        .iter()
        .map(|(line, cause)| format!("the test at line {line} {cause}, so it was left out"))
        .collect();
    warnings.extend(
        (unnamed > 0).then(|| format!("{} could not be read", units::count(unnamed, "more test"))),
    );
    warnings.extend(log.warnings());
    warnings.extend((!blended.is_empty()).then(|| {
        format!(
            "-pg tests blend prefill and decode into one rate, so {} were left out",
            blended.len()
        )
    }));
    Ok(ResultFile {
        schema_version: results::SCHEMA_VERSION,
        tool,
        started_at: tests[0].started_at(),
        device: Device { cpu: cpus.first().map(|cpu| cpu.to_string()), ..Device::default() },
        protocol: Protocol {
            runs: first.rates.len(),
            order: Order::Sequential,
            ..Protocol::default()
        },
        warnings,
        results: case::of_each(&split),
        ..ResultFile::default()
    })
}

/// The complete tests in the file's order, and the line and the fault of each incomplete test.
fn whole_tests(found: Found) -> (Vec<Test>, Vec<(usize, String)>) {
    let mut tests = Vec::new();
    let mut faults = found.faults;
    for row in found.rows {
        let line = row.line;
        match Test::of(row) {
            Ok(test) => tests.push(test),
            Err(cause) => faults.push((line, cause.to_string())),
        }
    }
    // `-o json -oe md 2>&1` gives each test twice.
    let sampled: HashSet<_> = tests
        .iter()
        .filter(|test| test.mean_only.is_none())
        .filter_map(Test::fingerprint)
        .collect();
    tests.retain(|test| {
        test.mean_only.is_none() || test.fingerprint().is_none_or(|own| !sampled.contains(&own))
    });
    tests.sort_by_key(|test| test.row.line);
    faults.sort();
    (tests, faults)
}

#[cfg(test)]
mod tests;
