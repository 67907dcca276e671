//! A job object, whose processes end when its last handle closes.

use std::io;
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::ptr;
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
    SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::Threading::CREATE_NEW_PROCESS_GROUP;

/// The job object's handle, which the system closes even if we are killed.
pub struct Guard(OwnedHandle);

fn check(status: i32) -> io::Result<()> {
    if status == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

impl Guard {
    pub fn start(command: &mut Command) -> io::Result<(Self, Child)> {
        // SAFETY: the call takes no pointer that is not null, and gives a new handle or null.
        let job =
            unsafe { HandleOrNull::from_raw_handle(CreateJobObjectW(ptr::null(), ptr::null())) };
        let job = OwnedHandle::try_from(job).map_err(|_| io::Error::last_os_error())?;
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        // SAFETY: the job is open, and `limits` is the structure that its class names.
        check(unsafe {
            SetInformationJobObject(
                job.as_raw_handle(),
                JobObjectExtendedLimitInformation,
                (&raw const limits).cast(),
                size_of_val(&limits) as u32,
            )
        })?;
        // A new group does not get our Ctrl-C.
        let mut child = command.creation_flags(CREATE_NEW_PROCESS_GROUP).spawn()?;
        // SAFETY: both handles are open.
        let joined =
            check(unsafe { AssignProcessToJobObject(job.as_raw_handle(), child.as_raw_handle()) });
        match joined {
            // A process that has ended already cannot join, and need not.
            Err(error) if child.try_wait()?.is_none() => child.kill().and(Err(error)),
            _ => Ok((Self(job), child)),
        }
    }

    pub fn end_group(&mut self) {
        // SAFETY: the job is open.
        unsafe { TerminateJobObject(self.0.as_raw_handle(), 1) };
    }
}

/// How a process ended, worded to follow its name in a sentence.
pub fn describe_exit(status: ExitStatus) -> String {
    match status.code().unwrap_or_default() {
        exception @ ..0 => format!("crashed with the exception {exception:#010X}"),
        code => format!("exited with status {code}"),
    }
}

/// Not supported on Windows. Only Xcode's tools need a terminal.
pub fn attach_terminal(_command: &mut Command) -> std::io::Result<std::fs::File> {
    Err(std::io::ErrorKind::Unsupported.into())
}
