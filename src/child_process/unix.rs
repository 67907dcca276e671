//! A process group that a shell watches over.

use nix::pty::{Winsize, openpty};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};
use std::fs::File;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};

/// A shell that kills the process group when our end of its pipe closes, which happens even if we
/// are killed.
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

/// Gives the command a pseudo-terminal that alters no byte, and returns the end from which to read it.
pub fn attach_terminal(command: &mut Command) -> io::Result<File> {
    let size = Winsize { ws_row: 24, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
    let ends = openpty(&size, None)?;
    let mut modes = tcgetattr(&ends.slave)?;
    cfmakeraw(&mut modes);
    tcsetattr(&ends.slave, SetArg::TCSANOW, &modes)?;
    // Unlike the original descriptors, these copies are closed on exec, so other programs do not
    // inherit them.
    let theirs = || ends.slave.try_clone();
    command.stdin(theirs()?).stdout(theirs()?).stderr(theirs()?).env("TERM", "dumb");
    Ok(ends.master.try_clone()?.into())
}

/// How a process that held a model ended, worded to follow its name in a sentence.
pub fn describe_exit(status: ExitStatus) -> String {
    match status.signal() {
        Some(libc::SIGKILL) => "was killed (SIGKILL), most likely because the model did not fit in memory; try a smaller model or --context".to_owned(),
        Some(signal) => format!("crashed with signal {signal}"),
        None => format!("exited with status {}", status.code().unwrap_or_default()),
    }
}
