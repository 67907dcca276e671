//! Windows. `unix.rs` says what each item is.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::windows::fs::{FileExt, MetadataExt};
use std::os::windows::io::{AsHandle, AsRawHandle};
use std::path::Path;
use std::time::Duration;
use windows_sys::Win32::Foundation::{FILETIME, HANDLE};
use windows_sys::Win32::System::Console::{STD_OUTPUT_HANDLE, SetStdHandle};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetCurrentThread, GetProcessTimes, GetSystemTimes, GetThreadTimes,
    TerminateProcess,
};

pub const NULL_DEVICE: &str = "NUL";
pub const PYTHON: &str = "python";
pub const PYTHON_IN_ENVIRONMENT: &str = r"Scripts\python.exe";

/// `cmd` knows only double quotes, and neither it nor PowerShell escapes with a backslash.
pub fn shell_word(text: &str) -> String {
    let is_plain =
        text.chars().all(|letter| letter.is_alphanumeric() || r"\/:._-".contains(letter));
    match text {
        _ if is_plain => text.to_owned(),
        // PowerShell would expand these between double quotes.
        _ if text.contains(['$', '`']) => format!("'{}'", text.replace('\'', "''")),
        _ => format!("\"{text}\""),
    }
}

pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    let mut done = 0;
    while done < buffer.len() {
        match file.seek_read(&mut buffer[done..], offset + done as u64)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => done += count,
        }
    }
    Ok(())
}

pub fn file_identity(path: &Path) -> Option<impl PartialEq + use<>> {
    path.canonicalize().ok()
}

/// Stable Rust does not give the count here.
pub fn link_count(_status: &Metadata) -> u64 {
    1
}

pub fn change_times(status: &Metadata) -> [u64; 2] {
    [status.last_write_time(), status.creation_time()]
}

/// Windows has no such mode.
pub fn make_executable(_path: &std::path::Path) -> std::io::Result<()> {
    Ok(())
}

/// A new file inherits its folder's permissions.
pub fn new_file_permissions() -> Option<Permissions> {
    None
}

/// A hard link, since a symbolic one needs a privilege that most users lack.
pub fn link_file(target: &Path, link: &Path) -> io::Result<()> {
    std::fs::hard_link(link.with_file_name(target), link)
}

pub fn take_stdout() -> io::Result<File> {
    let own = io::stdout().as_handle().try_clone_to_owned()?;
    // SAFETY: standard error's handle stays open as long as the process.
    unsafe { SetStdHandle(STD_OUTPUT_HANDLE, io::stderr().as_raw_handle()) };
    Ok(own.into())
}

pub fn exit_at_once() -> ! {
    // SAFETY: the handle is this process's own.
    unsafe { TerminateProcess(GetCurrentProcess(), 0) };
    std::process::abort()
}

type GetTimes = unsafe extern "system" fn(
    HANDLE,
    *mut FILETIME,
    *mut FILETIME,
    *mut FILETIME,
    *mut FILETIME,
) -> i32;

/// # Safety
/// `handle` is open, and of the kind that `get_times` takes.
unsafe fn cpu_time(get_times: GetTimes, handle: HANDLE) -> Option<Duration> {
    let [mut start, mut end, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the caller's promise. The call only writes the four times.
    let is_read = unsafe { get_times(handle, &mut start, &mut end, &mut kernel, &mut user) } != 0;
    is_read.then(|| duration(kernel) + duration(user))
}

fn duration(time: FILETIME) -> Duration {
    let ticks = u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
    Duration::from_nanos(ticks) * 100
}

/// The time that all cores together have been busy.
pub fn machine_cpu_time() -> Option<Duration> {
    let [mut idle, mut kernel, mut user] = [FILETIME::default(); 3];
    // SAFETY: the call only writes the three times.
    let is_read = unsafe { GetSystemTimes(&mut idle, &mut kernel, &mut user) } != 0;
    // Idle time counts as the kernel's.
    (duration(kernel) + duration(user)).checked_sub(duration(idle)).filter(|_| is_read)
}

pub fn cpu_time_of(process: impl AsHandle) -> Option<Duration> {
    // SAFETY: a borrowed handle is open, and the call refuses one that is no process's.
    unsafe { cpu_time(GetProcessTimes, process.as_handle().as_raw_handle()) }
}

pub fn process_cpu_time() -> Duration {
    // SAFETY: the handle is this process's own.
    unsafe { cpu_time(GetProcessTimes, GetCurrentProcess()) }.unwrap_or_default()
}

/// It moves in ticks of about 16 ms.
pub fn thread_cpu_time() -> Duration {
    // SAFETY: the handle is this thread's own.
    unsafe { cpu_time(GetThreadTimes, GetCurrentThread()) }.unwrap_or_default()
}

/// Windows keeps no such sum.
pub fn ended_children_cpu_time() -> Duration {
    Duration::ZERO
}
