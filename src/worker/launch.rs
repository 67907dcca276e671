//! How to start a worker.

use super::AppEngine;
use anyhow::{Context, Result, ensure};
use std::ffi::OsString;

/// Where a worker runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Launch {
    Process(WorkerCommand),
    /// On a thread of this process.
    #[default]
    InProcess,
    /// On a thread of this process, with an engine from the app that links this library.
    InApp(AppEngine),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WorkerCommand {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub work_location: WorkLocation,
}

/// Where the work of a worker's process is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WorkLocation {
    /// In the worker's process or its children, so the worker has hung if they are all idle.
    OwnProcess,
    /// On another device, to which the worker's process only passes requests.
    Remote,
    /// Perhaps in a server, or in a process that the worker did not start.
    Unknown,
}

impl Launch {
    /// `PROGRAM ARGUMENT`, on this machine.
    pub fn local(
        program: impl Into<OsString>,
        argument: impl Into<OsString>,
        work_location: WorkLocation,
    ) -> Self {
        Self::Process(WorkerCommand {
            program: program.into(),
            arguments: vec![argument.into()],
            work_location,
        })
    }

    /// A worker of the user's own.
    pub fn command(command: &str) -> Result<Self> {
        split_command(command).map(Self::Process)
    }

    /// A worker on the device that the command `via` reaches. `program` is the path of `bench` on
    /// that device.
    pub fn remote(via: &str, program: &str) -> Result<Self> {
        // ssh and adb hand their arguments to a shell and other commands do not, so no quoting suits both.
        let is_plain = |c: char| c.is_alphanumeric() || "/._-+~".contains(c);
        ensure!(
            program.chars().all(is_plain),
            "--via-program may hold only letters, digits and /._-+~; move bench to a plainer path"
        );
        let mut command =
            WorkerCommand { work_location: WorkLocation::Remote, ..split_command(via)? };
        command.arguments.extend([program.into(), "worker".into()]);
        Ok(Self::Process(command))
    }

    pub fn is_in_process(&self) -> bool {
        !matches!(self, Self::Process(_))
    }

    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Process(command) if command.work_location == WorkLocation::Remote)
    }
}

/// Splits `command` as a shell would, but expands nothing.
fn split_command(command: &str) -> Result<WorkerCommand> {
    // On Windows a backslash is part of a path, and escapes nothing.
    let escaped = if cfg!(windows) { &command.replace('\\', r"\\") } else { command };
    let words = shlex::split(escaped).unwrap_or_default();
    let (program, arguments) = words
        .split_first()
        .with_context(|| format!("\"{command}\" is not a command; check its quotes"))?;
    let arguments = arguments.iter().map(OsString::from).collect();
    Ok(WorkerCommand { program: program.into(), arguments, work_location: WorkLocation::Unknown })
}
