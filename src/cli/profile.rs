//! `bench profile`

use super::{Exit, progress};
use crate::measure::{Job, Worker, record};
use crate::plan::{MatrixOptions, Plan};
use crate::report;
use crate::results::{self, Case, Status};
use crate::support::{terminal, text};
use anyhow::Result;

const EXAMPLES: &str = "\
Examples:
  bench profile --model lfm2.5-4bit --synthetic
  bench profile --prompt 2048:32 --kernels auto,portable";

/// Show where prefill and decode spend their time, in a separate untimed run
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    matrix: MatrixOptions,
}

pub fn execute(options: &Options) -> Result<Exit> {
    let plan = Plan::new(&options.matrix, "279:32")?;
    progress::announce(&plan.forecast()?);
    let mut cases = Vec::new();
    for job in plan.jobs()? {
        let mut case = job.record.clone();
        case.status = Status::Ok;
        if let Err(error) = profile(&job, &mut case) {
            terminal::note(format!("error: {} failed: {error:#}", case.label()));
            record::failure(&mut case, &error);
        }
        if let Some(profile) = case.profile.as_ref().filter(|_| !options.json) {
            let kernels = case.backend.runtime.kernels.as_deref().unwrap_or("its own");
            let heading = text::one_line(&format!("{}, with {kernels} kernels", case.label()));
            terminal::print(format!(
                "{}{heading}\n\n{}",
                if cases.is_empty() { "" } else { "\n" },
                report::profile::table(profile).text()
            ))?;
        }
        cases.push(case);
    }
    if options.json {
        terminal::print(results::to_json(&serde_json::json!({ "results": cases }))?)?;
    }
    Ok(if cases.iter().all(|case| case.status == Status::Ok) {
        Exit::Fine
    } else {
        Exit::CaseFailed
    })
}

fn profile(job: &Job, case: &mut Case) -> Result<()> {
    let (mut worker, loaded) = Worker::start(job)?;
    record::load(case, &loaded);
    // The first pass pays for whatever an engine does only once.
    worker.profile(&case.prompt)?;
    case.profile = Some(worker.profile(&case.prompt)?);
    Ok(())
}
