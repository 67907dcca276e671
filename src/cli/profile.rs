//! `bench profile`

use super::{Exit, forecast, invocation};
use crate::measure::{Job, record};
use crate::report;
use crate::results::{
    Case, Destination, Status, {self},
};
use crate::study::{MatrixOptions, Plan};
use crate::support::{terminal, text};
use crate::worker::Worker;
use anyhow::Result;
use std::path::PathBuf;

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

    /// Also save the profiles as a result file, for `bench report`
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,

    #[command(flatten)]
    matrix: MatrixOptions,
}

pub fn execute(options: &Options) -> Result<Exit> {
    let mut plan = Plan::new(&options.matrix, "279:32")?;
    let mut destination = Destination::if_given(options.out.as_deref(), &plan.input_paths())?;
    forecast::announce(&plan.forecast()?);
    let (mut results, ..) = invocation::begin(&mut plan.host, false)?;
    let cases = &mut results.results;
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
    destination.save(&results)?;
    if options.json {
        terminal::print(results::to_json(&results)?)?;
    }
    Ok(Exit::failed_unless(results.results.iter().all(|case| case.status == Status::Ok)))
}

fn profile(job: &Job, case: &mut Case) -> Result<()> {
    let (mut worker, loaded) = Worker::start(&job.launch, &job.setup)?;
    record::load(case, &loaded);
    // The first pass pays for whatever an engine does only once.
    worker.profile(&job.tasks[0])?;
    case.profile = Some(worker.profile(&job.tasks[0])?);
    Ok(())
}
