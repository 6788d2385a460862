//! The processes that a test has started, and those below them.

use std::path::PathBuf;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use procfs::process::{FDTarget, StatFlags, all_processes};

/// A process as it was when it was found.
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub name: String,
    pub state: char,
    threads: i64,
    handle: procfs::process::Process,
}

impl Process {
    fn of(handle: procfs::process::Process) -> Option<Self> {
        let stat = handle.stat().ok()?;
        Some(Self {
            pid: stat.pid,
            parent: stat.ppid,
            name: stat.comm,
            state: stat.state,
            threads: stat.num_threads,
            handle,
        })
    }

    pub fn find(pid: i32) -> Option<Self> {
        Self::of(procfs::process::Process::new(pid).ok()?)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        all_processes().unwrap().flatten().filter_map(Self::of)
    }

    /// A process whose first thread has ended shows as a zombie while the others run.
    pub fn is_running(&self) -> bool {
        self.state != 'Z' || self.threads > 1
    }

    /// Whether it has run no program since it was forked.
    pub fn is_bare_fork(&self) -> bool {
        self.handle.stat().and_then(|stat| stat.flags()).is_ok_and(|flags| flags.contains(StatFlags::PF_FORKNOEXEC))
    }

    /// Its arguments, each followed by a NUL.
    pub fn command_line(&self) -> Option<String> {
        Some(String::from_utf8_lossy(&std::fs::read(format!("/proc/{}/cmdline", self.pid)).ok()?).into_owned())
    }

    pub fn open_files(&self) -> impl Iterator<Item = PathBuf> {
        self.handle.fd().into_iter().flatten().flatten().filter_map(|descriptor| match descriptor.target {
            FDTarget::Path(path) => Some(path),
            _ => None,
        })
    }
}

/// Sends a signal to a process that may have gone already.
pub fn signal(pid: i32, signal: Signal) {
    let _ = kill(Pid::from_raw(pid), signal);
}
