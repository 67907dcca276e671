//! `bench app`: what the iOS app does. `bench run --via ios` starts it, and reads what it prints.

use super::{Exit, terminal};
use anyhow::{Context, Result};
use ondevice_bench::commands::app;
use ondevice_bench::phone::ios::{APP_FOLDER, AppMessage, LAUNCH_VARIABLE, TRANSCRIPT_FILE};
use ondevice_bench::support::monitor::{Event, Monitor};
use ondevice_bench::support::threads;
use std::fs::File;
use std::io::Write;
use std::sync::OnceLock;

static TRANSCRIPT: OnceLock<File> = OnceLock::new();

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
        let outcome = threads::run_apart(|| run_step(step, monitor));
        tell(AppMessage::Ended { error: outcome.err().map(|cause| format!("{cause:#}")) });
    };
    #[cfg(target_os = "ios")]
    super::uikit::run_in_foreground(monitor, work);
    #[cfg(not(target_os = "ios"))]
    work(&monitor);
    Ok(Exit::Success)
}

fn run_step(step: Step, monitor: &Monitor) -> Result<()> {
    let folder = dirs::home_dir().context("the app has no container")?.join(APP_FOLDER);
    std::fs::create_dir_all(&folder)?;
    std::env::set_current_dir(folder)?;
    // A full phone may have no room for the transcript, and the console may still work.
    start_transcript().ok();
    match step {
        Step::Prepare => app::prepare().map(|greeting| tell(AppMessage::Ready(greeting.into()))),
        Step::Run => app::run_sent_study(monitor),
        Step::Stop => Ok(()),
    }
}

fn start_transcript() -> Result<()> {
    let mut file = File::create(TRANSCRIPT_FILE)?;
    writeln!(file, "{}", std::env::var(LAUNCH_VARIABLE)?)?;
    TRANSCRIPT.set(file).ok();
    Ok(())
}

/// Sends a message to the Mac, by the transcript and the console. Either may fail, which is no
/// reason to stop a study.
fn tell(message: AppMessage) {
    let line = message.to_line();
    if let Some(mut transcript) = TRANSCRIPT.get() {
        transcript.write_all(format!("{line}\n").as_bytes()).ok();
    }
    terminal::print(line).ok();
}
