//! `bench app`: what the iOS app does. `bench run --via ios` starts it, and reads what it prints.

use super::{Exit, terminal};
use anyhow::{Context, Result};
use ondevice_bench::commands::app;
use ondevice_bench::phone::ios::{APP_FOLDER, AppMessage};
use ondevice_bench::support::monitor::{Event, Monitor};
use ondevice_bench::support::threads;

#[derive(clap::Args)]
pub struct Options {
    step: Step,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Step {
    Prepare,
    Run,
    /// Starting at all has ended the app that was running
    Stop,
}

pub fn execute(&Options { step }: &Options) -> Result<Exit> {
    let monitor = Monitor::new(Default::default(), |event| match event {
        Event::Note(message) => tell(AppMessage::Note(message.to_owned())),
        Event::Warning(message) => tell(AppMessage::Warning(message.to_owned())),
        Event::Failure(message) => tell(AppMessage::Failure(message.to_owned())),
        Event::Step { done, total, message } => {
            tell(AppMessage::Step { done, total, message: message.to_owned() })
        }
        Event::Transfer { .. } | Event::Cancellable | Event::Finished => {}
    });
    let work = move |monitor: &Monitor| {
        let outcome = threads::run_apart(|| take(step, monitor));
        tell(AppMessage::Ended { error: outcome.err().map(|cause| format!("{cause:#}")) });
    };
    #[cfg(target_os = "ios")]
    super::uikit::run_in_foreground(monitor, work);
    #[cfg(not(target_os = "ios"))]
    work(&monitor);
    Ok(Exit::Success)
}

fn take(step: Step, monitor: &Monitor) -> Result<()> {
    let folder = dirs::home_dir().context("the app has no container")?.join(APP_FOLDER);
    std::fs::create_dir_all(&folder)?;
    std::env::set_current_dir(folder)?;
    match step {
        Step::Prepare => app::prepare().map(|greeting| tell(AppMessage::Ready(greeting.into()))),
        Step::Run => app::run_sent_study(monitor),
        Step::Stop => Ok(()),
    }
}

/// With the cable pulled nobody reads, and the study goes on.
fn tell(message: AppMessage) {
    terminal::print(message.to_line()).ok();
}
