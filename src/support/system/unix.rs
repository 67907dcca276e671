//! Linux, Android and Apple's systems.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

pub const NULL_DEVICE: &str = "/dev/null";
/// The interpreter on PATH, and its place in a virtual environment.
pub const PYTHON: &str = "python3";
pub const PYTHON_IN_ENVIRONMENT: &str = "bin/python";

/// A name or a path, as it would be typed in a command.
pub fn shell_word(text: &str) -> String {
    shlex::try_quote(text).unwrap_or_default().into_owned()
}

/// Reads at an offset, so that several threads may read one file at once.
pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buffer, offset)
}

/// A value that is equal for two paths that lead to one file.
pub fn file_identity(path: &Path) -> Option<impl PartialEq + use<>> {
    path.metadata().ok().map(|status| (status.dev(), status.ino()))
}

pub fn link_count(status: &Metadata) -> u64 {
    status.nlink()
}

/// Times that move whenever a file changes. A copy can carry over the time of modification, but
/// not that of the last change of status.
pub fn change_times(status: &Metadata) -> [i64; 4] {
    [status.mtime(), status.mtime_nsec(), status.ctime(), status.ctime_nsec()]
}

pub fn make_executable(path: &std::path::Path) -> std::io::Result<()> {
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))
}

/// The permissions of an ordinary new file, before the umask.
pub fn new_file_permissions() -> Option<Permissions> {
    Some(Permissions::from_mode(0o666))
}

/// Makes a symbolic link. `target` is a path from the link's folder.
pub fn link_file(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

/// Gives standard output. From here on, whatever a library prints there goes to standard error.
pub fn take_stdout() -> io::Result<File> {
    let own = io::stdout().as_fd().try_clone_to_owned()?;
    // SAFETY: both descriptors are open.
    unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) };
    Ok(own.into())
}

/// Ends the process without its exit handlers, which a busy thread could block.
pub fn exit_at_once() -> ! {
    // SAFETY: the call takes no pointer, and does not return.
    unsafe { libc::_exit(0) }
}

pub fn process_cpu_time() -> Duration {
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

pub fn thread_cpu_time() -> Duration {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes to `time`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The CPU time of our children that have ended.
pub fn ended_children_cpu_time() -> Duration {
    // SAFETY: all zeros is a valid `rusage`, and the call only writes to it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|time| Duration::new(time.tv_sec as u64, 1000 * time.tv_usec as u32))
        .sum()
}
