//! What each process of a run is doing, read from `/proc`.

use std::{fmt, path::PathBuf};

use nix::libc;
use serde::{Deserialize, Serialize};

use super::stdin::{IdleInput, Waiting};
use crate::{
    host::process::Process,
    quota::Presence,
    text::{self, safe},
};

/// The most telling first. A process is doing the first of those that any of its threads does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Wait {
    Disk,
    Stopped,
    Quota,
    Stdin,
    Lock,
    Running,
    Socket,
    Reading,
    Writing,
    Opening,
    Child,
    Timer,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    pub pid: i32,
    pub parent: i32,
    pub name: String,
    pub state: char,
    pub wait: Wait,
    /// The path, address or quota that it waits on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on: Option<String>,
}

impl Activity {
    pub fn of(process: &Process, input: Option<&IdleInput>) -> Self {
        let tasks = process.tasks();
        let of_tasks = tasks.iter().map(|task| (wait_of(task, input), task.state));
        let queued = Presence::of(process).filter(|call| call.waiting);
        let queued = queued.map(|call| ((Wait::Quota, Some(call.quota)), process.state));
        let ((mut wait, mut on), state) = of_tasks.chain(queued).min().unwrap_or(((Wait::Other, None), process.state));
        // An event loop does not say what it waits for, but its open connections are the likely answer.
        if matches!(wait, Wait::Socket | Wait::Other) {
            let peers = process.peers();
            if !peers.is_empty() {
                (wait, on) = (Wait::Socket, Some(text::list(peers.iter().take(3))));
            }
        }
        Self { state, wait, on: on.as_deref().map(safe), ..Self::at_a_glance(process) }
    }

    /// From its state alone.
    pub fn at_a_glance(process: &Process) -> Self {
        let Process { pid, parent, state, .. } = *process;
        let wait = match state {
            'D' => Wait::Disk,
            'T' | 't' => Wait::Stopped,
            'R' => Wait::Running,
            _ => Wait::Other,
        };
        Self { pid, parent, name: safe(&process.name), state, wait, on: None }
    }
}

fn wait_of(task: &Process, input: Option<&IdleInput>) -> (Wait, Option<String>) {
    let shown = |path: Option<PathBuf>| path.map(|path| path.display().to_string());
    let kernel = task.kernel_wait().unwrap_or_default();
    match Activity::at_a_glance(task).wait {
        // A parent of `vfork` is in state D until its child runs a program.
        Wait::Disk if kernel.contains("vfork") || kernel == "kernel_clone" => return (Wait::Child, None),
        // A request to a FUSE server sleeps in state S.
        wait if wait == Wait::Disk || kernel == "request_wait_answer" => return (Wait::Disk, shown(task.blocked_on())),
        Wait::Other => {}
        wait => return (wait, None),
    }
    match input.and_then(|input| input.wait_of(task)) {
        Some(Waiting::InEventLoop) if !task.peers().is_empty() => return (Wait::Socket, None),
        Some(_) => return (Wait::Stdin, None),
        None => {}
    }
    let Some((call, arguments)) = task.system_call() else { return (Wait::Other, None) };
    let descriptor = arguments.first().copied();
    let file = || shown(task.link(&format!("fd/{}", descriptor?)));
    let stream = |wait| match file() {
        Some(file) if file.starts_with("socket:") => (Wait::Socket, None),
        Some(file) if file.starts_with("anon_inode:") => (Wait::Other, None),
        Some(file) if file.starts_with("pipe:") => (wait, Some("a pipe".into())),
        file => (wait, file),
    };
    match call as libc::c_long {
        libc::SYS_read if descriptor == Some(0) && task.link("fd/0") == std::fs::read_link("/proc/self/fd/0").ok() => {
            (Wait::Stdin, None)
        }
        libc::SYS_read | libc::SYS_readv | libc::SYS_splice => stream(Wait::Reading),
        libc::SYS_write | libc::SYS_writev => stream(Wait::Writing),
        libc::SYS_connect | libc::SYS_recvfrom | libc::SYS_recvmsg | libc::SYS_sendto | libc::SYS_sendmsg => {
            (Wait::Socket, None)
        }
        libc::SYS_flock | libc::SYS_fcntl => (Wait::Lock, file()),
        libc::SYS_openat => (Wait::Opening, shown(task.blocked_on())),
        libc::SYS_wait4 | libc::SYS_waitid | libc::SYS_rt_sigsuspend => (Wait::Child, None),
        libc::SYS_nanosleep | libc::SYS_clock_nanosleep => (Wait::Timer, None),
        _ => (Wait::Other, None),
    }
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {}) is ", self.name, self.pid)?;
        let on = self.on.as_deref().unwrap_or("a file");
        match self.wait {
            Wait::Disk => write!(f, "in state {}, waiting for the disk, on {on}", self.state),
            Wait::Stopped => f.write_str("stopped"),
            Wait::Quota => write!(f, "waiting on the quota `{on}`"),
            Wait::Stdin => f.write_str("reading stdin"),
            Wait::Lock => write!(f, "waiting for a lock on {on}"),
            Wait::Running => f.write_str("running"),
            Wait::Socket if self.on.is_some() => write!(f, "waiting on a socket to {on}"),
            Wait::Socket => f.write_str("waiting on a socket"),
            Wait::Reading => write!(f, "waiting to read {on}"),
            Wait::Writing => write!(f, "waiting to write to {on}"),
            Wait::Opening => write!(f, "waiting to open {on}"),
            Wait::Child => f.write_str("waiting for a child"),
            Wait::Timer => f.write_str("sleeping"),
            Wait::Other => f.write_str("idle"),
        }
    }
}
