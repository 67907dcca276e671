//! A process group that a shell watches over.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};

/// Ends the group when our end of its pipe closes, which happens even if we are killed.
pub struct Guard(Child);

impl Guard {
    pub fn start(command: &mut Command) -> io::Result<(Self, Child)> {
        let shell = if std::path::Path::new("/bin/sh").exists() { "/bin/sh" } else { "sh" };
        let mut guard = Command::new(shell)
            .args(["-c", "read -r _; kill -s KILL 0"])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        match command.process_group(guard.id() as i32).spawn() {
            Ok(child) => Ok((Self(guard), child)),
            Err(error) => guard.wait().and(Err(error)),
        }
    }

    pub fn end_group(&mut self) {
        // Waiting closes the guard's pipe.
        self.0.wait().ok();
    }
}

/// How a process that held a model has ended, as the rest of a sentence about it.
pub fn describe_exit(status: ExitStatus) -> String {
    match status.signal() {
        Some(libc::SIGKILL) => "was killed (SIGKILL), most likely because the model did not fit in memory; try a smaller model or --context".to_owned(),
        Some(signal) => format!("crashed with signal {signal}"),
        None => format!("exited with status {}", status.code().unwrap_or_default()),
    }
}
