//! A command that waits on an open pipe which nobody writes to. Some agents do so for ever, but a slow producer
//! looks the same, so it is only reported.

use std::{
    collections::HashMap,
    io,
    os::fd::AsFd,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use nix::{
    libc,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};

use super::progress::RunProgress;
use crate::host::{
    process::{Process, descendants},
    supervisor::ProcessTree,
};

pub const REPORT_AFTER: Duration = Duration::from_secs(10);

/// Our standard input, while it is a pipe or socket with nothing to read.
pub struct IdleInput {
    link: PathBuf,
    inode: u64,
}

pub enum StdinWait {
    InRead,
    /// It is one of several things that an event loop waits for, so the process may well be busy.
    InEventLoop,
}

impl IdleInput {
    pub fn find() -> Option<Self> {
        let stat = nix::sys::stat::fstat(io::stdin()).ok()?;
        if !matches!(stat.st_mode & libc::S_IFMT, libc::S_IFIFO | libc::S_IFSOCK) {
            return None;
        }
        let link = std::fs::read_link("/proc/self/fd/0").ok()?;
        let ready = poll(&mut [PollFd::new(io::stdin().as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO);
        (ready == Ok(0)).then_some(Self { link, inode: stat.st_ino })
    }

    /// Returns how the thread `task` is waiting on this input, if it is.
    pub fn wait_of(&self, task: &Process) -> Option<StdinWait> {
        let (call, arguments) = task.system_call()?;
        let descriptor = arguments.first()?;
        let file = task.link(&format!("fd/{descriptor}"))?;
        let reads = [libc::SYS_read, libc::SYS_readv, libc::SYS_splice, libc::SYS_recvfrom, libc::SYS_recvmsg];
        if file == self.link && reads.contains(&(call as libc::c_long)) {
            return Some(StdinWait::InRead);
        }
        if file.as_os_str() != "anon_inode:[eventpoll]" {
            return None;
        }
        let polled = task.entry(&format!("fdinfo/{descriptor}"))?;
        polled.contains(&format!(" ino:{:x} ", self.inode)).then_some(StdinWait::InEventLoop)
    }
}

/// Returns the first process to wait on standard input for [`REPORT_AFTER`], and otherwise never returns.
pub fn await_blocked_reader(progress: &RunProgress) -> Process {
    let mut since = HashMap::new();
    loop {
        thread::sleep(Duration::from_millis(500));
        let before = std::mem::take(&mut since);
        let Some(input) = IdleInput::find() else { continue };
        let has_our_input = |process: &Process| process.link("fd/0").as_ref() == Some(&input.link);
        for process in ProcessTree::members().into_iter().filter(has_our_input) {
            for task in process.tasks() {
                // The clock starts again when a slow producer delivers. An event loop's reads say nothing of that.
                let wait = match input.wait_of(&task) {
                    Some(StdinWait::InRead) => (task.pid, task.bytes_read_by_thread()),
                    Some(StdinWait::InEventLoop) if has_nothing_else_to_await(&process) => (task.pid, None),
                    _ => continue,
                };
                let started = *since.entry(wait).or_insert(before.get(&wait).copied().unwrap_or_else(Instant::now));
                if started.elapsed() >= REPORT_AFTER && (wait.1.is_some() || progress.quiet_for() >= REPORT_AFTER) {
                    return process;
                }
            }
        }
    }
}

fn has_nothing_else_to_await(process: &Process) -> bool {
    descendants(process.pid).is_empty() && process.peers().is_empty()
}
