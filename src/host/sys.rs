//! Safe forms of the system calls that no library makes safe.

use std::{
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    ptr,
    time::Duration,
};

use nix::{
    errno::Errno,
    libc,
    sys::signal::{self, SigHandler, Signal},
    unistd::ForkResult,
};

use super::background::poll_until;

/// Whether this process has more than one thread, as far as `/proc` shows.
fn has_other_threads() -> bool {
    fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() > 1)
}

/// Waits until this is the only thread, and returns whether that came within `timeout`.
pub fn await_other_threads(timeout: Duration) -> bool {
    poll_until(timeout, || !has_other_threads())
}

/// Copies this process.
///
/// # Panics
/// If there is another thread, since a lock that it holds would never be released in the copy.
pub fn fork() -> io::Result<ForkResult> {
    assert!(!has_other_threads(), "a thread was started before the fork");
    // SAFETY: there is one thread, so the child has a whole and consistent copy of this process.
    Ok(unsafe { nix::unistd::fork() }?)
}

/// Ends this process without running its exit handlers, which a stuck thread could hold up.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: it runs no code in this process.
    unsafe { libc::_exit(status) }
}

/// Gives a signal its default action.
pub fn reset_signal(number: Signal) {
    // SAFETY: the default action runs no code, and the handler that it replaces is not looked at.
    let _ = unsafe { signal::signal(number, SigHandler::SigDfl) };
}

pub fn ignore_signal(number: Signal) {
    // SAFETY: ignoring a signal runs no code, and the handler that it replaces is not looked at.
    let _ = unsafe { signal::signal(number, SigHandler::SigIgn) };
}

/// Closes the descriptors that this process was started with, apart from its standard streams.
pub fn close_inherited() {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten();
    let open: Vec<i32> = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: whatever this program opens is marked close-on-exec, so nothing owns a descriptor with no flags.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFD) == 0 {
                libc::close(descriptor);
            }
        }
    }
}

/// Whether the file can be mapped as the loader would map it. A security module has a say in that, as the mount does.
pub fn maps_as_code(file: &File) -> io::Result<bool> {
    let protection = libc::PROT_READ | libc::PROT_EXEC;
    // SAFETY: the kernel picks the address, and the page is unmapped again without being touched.
    unsafe {
        let page = libc::mmap(ptr::null_mut(), 1, protection, libc::MAP_PRIVATE, file.as_raw_fd(), 0);
        if page != libc::MAP_FAILED {
            libc::munmap(page, 1);
            return Ok(true);
        }
    }
    match Errno::last() {
        // ENODEV is from a file system that maps no files at all.
        Errno::EPERM | Errno::EACCES | Errno::ENODEV => Ok(false),
        other => Err(other.into()),
    }
}
