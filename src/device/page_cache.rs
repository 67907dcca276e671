//! Takes files out of the system's page cache, and checks that they are gone.

use std::io;
use std::path::Path;

/// Drops the file's pages from the page cache. Returns the bytes that are still cached, and the
/// file's size.
///
/// Pages stay where another process has them mapped, or where the file has no disk behind it.
/// Linux shows every page as cached to a user who may not write to the file.
#[cfg(unix)]
pub fn evict(path: &Path) -> io::Result<(u64, u64)> {
    let file = std::fs::File::open(path)?;
    // Dirty pages cannot be dropped, so they are written first. That may fail on a read-only disk,
    // which has no dirty pages.
    file.sync_data().ok();
    // SAFETY: nothing reads through the map, so no change of the file can do harm.
    let map = unsafe { memmap2::Mmap::map(&file)? };
    if map.is_empty() {
        return Ok((0, 0));
    }
    let start = map.as_ptr().cast_mut().cast();
    #[cfg(target_vendor = "apple")]
    // SAFETY: the range is that of the map. Whether it worked is checked below.
    unsafe {
        libc::msync(start, map.len(), libc::MS_INVALIDATE)
    };
    #[cfg(not(target_vendor = "apple"))]
    // SAFETY: the descriptor is open. Whether it worked is checked below.
    unsafe {
        libc::posix_fadvise(std::os::fd::AsRawFd::as_raw_fd(&file), 0, 0, libc::POSIX_FADV_DONTNEED)
    };

    // SAFETY: this only reads a constant of the system.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let mut pages = vec![0u8; map.len().div_ceil(page_bytes)];
    // SAFETY: the range is that of the map, and `pages` has a byte for each of its pages.
    if unsafe { libc::mincore(start, map.len(), pages.as_mut_ptr().cast()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let cached_bytes = page_bytes * pages.iter().filter(|page| *page & 1 == 1).count();
    Ok((cached_bytes.min(map.len()) as u64, map.len() as u64))
}

/// Windows cannot say what is cached, so no start there is known to be cold.
#[cfg(windows)]
pub fn evict(_path: &Path) -> io::Result<(u64, u64)> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn pages_that_cannot_be_dropped_are_found_to_be_there_still() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, vec![7; 1 << 20]).unwrap();
        // SAFETY: the file is this test's own, and does not change.
        let in_use = unsafe { memmap2::Mmap::map(file.as_file()).unwrap() };
        assert!(in_use.iter().all(|byte| *byte == 7));
        assert_eq!(evict(file.path()).unwrap(), (1 << 20, 1 << 20));
    }
}
