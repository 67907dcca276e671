//! `bench run --via ios`, on the Mac.

use super::files::{self, RunFiles, RunOutcome};
use crate::catalog::Catalog;
use crate::phone::ios::App;
use crate::results::{Acceptance, Destination, ResultFile};
use crate::study::{Plan, Study};
use crate::support::monitor::{Event, Monitor};
use crate::worker::WaitPolicy;
use anyhow::{Result, ensure};
use std::path::Path;

pub fn connect_and_plan(
    phone: Option<&str>,
    study: &Study,
    files: &RunFiles,
    monitor: &Monitor,
) -> Result<(App, Plan)> {
    ensure!(
        files.baseline.is_none(),
        "--baseline cannot steer a study on iOS; leave it out, and then run `bench compare BASE.json NEW.json`"
    );
    let catalog = Catalog::load(&study.catalogs)?;
    let app = App::connect(phone, monitor)?;
    let plan = Plan::new(study, &catalog, &app.device, Some(study.default_prompts()))?;
    Ok((app, plan))
}

pub fn run(
    phone: Option<&str>,
    study: &Study,
    files: &RunFiles,
    monitor: &Monitor,
) -> Result<RunOutcome> {
    let (mut app, plan) = connect_and_plan(phone, study, files, monitor)?;
    let earlier = files::read_earlier(files)?;
    let resumed = earlier.as_ref().map(|(path, _)| path.as_path());
    let destination = files::check(files, resumed, &plan.input_paths())?;
    let mut sent = plan.pack(study, |path, name| app.send_once(path, name, monitor), monitor)?;
    sent.study.device_model = app.device.model.clone();
    sent.earlier = earlier.map(|(_, results)| results);

    monitor.report(Event::Cancellable);
    let wait_policy = study.wait_policy(monitor);
    let timeout = wait_policy.timeout + study.repetition.longest_pause();
    let outcome = app.run(&sent, &WaitPolicy { timeout, ..wait_policy });
    monitor.report(Event::Finished);
    let mut results = match (outcome, app.fetch_results()) {
        (Ok(()), fetched) => fetched?,
        (Err(cause), Ok(results)) => {
            if !monitor.is_cancelled() {
                monitor.report(Event::Failure(&format!("{cause:#}")));
            }
            results
        }
        (Err(cause), Err(not_fetched)) if app.has_measured() => {
            monitor.report(Event::Failure(&format!("{cause:#}")));
            return Err(not_fetched);
        }
        (Err(cause), Err(_)) => return Err(cause),
    };
    if files.accepts {
        results.results.iter_mut().for_each(|case| case.acceptance = Some(Acceptance::Accepted));
    }
    Ok(RunOutcome { saved: save(&results, destination), results, comparison: None })
}

fn save(results: &ResultFile, mut destination: Destination) -> Result<Option<std::path::PathBuf>> {
    destination.save(results)?;
    Ok(destination.path().map(Path::to_owned))
}
