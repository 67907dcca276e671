//! Progress on stderr: a bar on a terminal, an occasional line in a log.

use crate::measure::Progress;
use crate::support::units::figure;
use crate::support::{terminal, text};
use indicatif::ProgressBar;
use std::time::{Duration, Instant};

const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Draws only when told to, so that nothing stirs during a run.
pub struct Display {
    bar: ProgressBar,
    last_logged: Option<Instant>,
}

impl Display {
    pub fn new() -> Self {
        Self { bar: terminal::progress_bar("{bar:16} {wide_msg}"), last_logged: None }
    }

    pub fn show_run(&mut self, progress: &Progress) {
        let Some(run) = progress.run else { return };
        let rates = [
            run.decode_tps
                .or_else(|| run.reply.as_ref()?.visible_tps)
                .map(|rate| format!("{} tok/s", figure(rate))),
            run.ttft_ms.map(|time| format!("TTFT {} ms", figure(time))),
        ];
        let left = humantime::format_duration(Duration::from_secs(progress.time_left.as_secs()));
        let rates = rates.into_iter().flatten().collect::<Vec<_>>().join(", ");
        let (done, total) = (progress.done_runs, progress.total_runs);
        self.show(
            done,
            total,
            &format!("{done}/{total}, {left} left: {rates} ({})", progress.case.label()),
        );
    }

    pub fn show(&mut self, done: usize, total: usize, message: &str) {
        self.bar.set_length(total as u64);
        self.bar.set_position(done as u64);
        self.bar.set_message(text::one_line(message));
        if self.bar.is_hidden() && self.last_logged.is_none_or(|time| time.elapsed() > LOG_INTERVAL)
        {
            self.last_logged = Some(Instant::now());
            terminal::note(message);
        }
    }

    pub fn note(&self, message: &str) {
        self.bar.suspend(|| terminal::note(message));
    }
}
