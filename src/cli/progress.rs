//! Progress on stderr: a bar on a terminal, and an occasional line in a log.

use super::terminal;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ondevice_bench::support::monitor::{Event, Monitor};
use ondevice_bench::support::text;
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

const LOG_INTERVAL: Duration = Duration::from_secs(10);
const TRANSFER_BAR: &str = "{bar:16} {decimal_bytes} of {decimal_total_bytes}, {eta} left";
const STEP_BAR: &str = "{bar:16} {wide_msg}";

/// The state of the progress display. It has no timer, so that nothing is drawn during a timed run.
#[derive(Default)]
struct Display {
    bar: Option<ProgressBar>,
    last_logged: Option<Instant>,
    warned: HashSet<String>,
}

/// Shows the library's events, and says each warning only once.
pub fn monitor() -> Monitor {
    let display = Mutex::new(Display::default());
    let cancelled = Arc::new(AtomicBool::new(false));
    Monitor::new(Arc::clone(&cancelled), move |event| {
        let mut display = display.lock().unwrap_or_else(PoisonError::into_inner);
        match event {
            Event::Note(message) => display.say(message),
            Event::Warning(message) => {
                if display.warned.insert(message.to_owned()) {
                    display.say(&format!("warning: {message}"));
                }
            }
            Event::Failure(message) => display.say(&format!("error: {message}")),
            Event::Transfer { done_bytes, total_bytes } => {
                _ = display.draw(TRANSFER_BAR, done_bytes, total_bytes)
            }
            Event::Step { done, total, message } => display.show_step(done, total, message),
            Event::Finished => display.bar = None,
            Event::Cancellable => cancel_on_signals(Arc::clone(&cancelled)),
        }
    })
}

/// From now on Ctrl-C, SIGTERM and a hang-up end the measuring in good order, and not the process.
fn cancel_on_signals(cancelled: Arc<AtomicBool>) {
    let is_under_nohup = ignore_hang_up();
    // If this fails, a signal ends the process, and what was saved is kept all the same.
    ctrlc::set_handler(move || cancelled.store(true, Ordering::Relaxed)).ok();
    if is_under_nohup {
        ignore_hang_up();
    }
}

/// Ignores SIGHUP, and gives whether it was ignored already.
fn ignore_hang_up() -> bool {
    #[cfg(unix)]
    // SAFETY: ignoring a signal installs no code. The call gives the earlier disposition.
    return unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) == libc::SIG_IGN };
    #[cfg(windows)]
    false
}

impl Display {
    /// The bar hides unless stderr is a terminal, and vanishes when dropped.
    fn draw(&mut self, template: &str, done: u64, total: u64) -> &ProgressBar {
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(template)
                .unwrap_or_else(|_| ProgressStyle::default_bar());
            ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear)
        });
        bar.set_length(total);
        bar.set_position(done);
        bar
    }

    fn show_step(&mut self, done: usize, total: usize, message: &str) {
        let bar = self.draw(STEP_BAR, done as u64, total as u64);
        bar.set_message(text::one_line(message));
        if bar.is_hidden() && self.last_logged.is_none_or(|time| time.elapsed() > LOG_INTERVAL) {
            self.last_logged = Some(Instant::now());
            terminal::note(message);
        }
    }

    fn say(&self, message: &str) {
        match &self.bar {
            Some(bar) => bar.suspend(|| terminal::note(message)),
            None => terminal::note(message),
        }
    }
}
