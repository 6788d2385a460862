//! What each process of a run is doing, read from `/proc`.

use std::{fmt, path::PathBuf};

use nix::libc;
use serde::Serialize;

use super::stdin::{IdleInput, StdinWait};
use crate::{
    host::process::Process,
    quota::Presence,
    text::{self, safe},
};

/// What a process is waiting for, the most telling first. It is given the first kind that any of its threads has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum WaitKind {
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
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ProcessActivity {
    pub pid: i32,
    pub parent: i32,
    pub name: String,
    pub state: char,
    pub wait: WaitKind,
    /// The path, address or quota that it waits on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on: Option<String>,
}

impl ProcessActivity {
    pub fn of(process: &Process, input: Option<&IdleInput>) -> Self {
        let tasks = process.tasks();
        let of_tasks = tasks.iter().map(|task| (wait_of(task, input), task.state));
        let queued = Presence::of(process).filter(|call| call.waiting);
        let queued = queued.map(|call| ((WaitKind::Quota, Some(call.quota)), process.state));
        let ((mut wait, mut on), state) =
            of_tasks.chain(queued).min().unwrap_or(((WaitKind::Other, None), process.state));
        // An event loop does not say what it waits for, but its open connections are the likely answer.
        if matches!(wait, WaitKind::Socket | WaitKind::Other) {
            let peers = process.peers();
            if !peers.is_empty() {
                wait = WaitKind::Socket;
                on = Some(text::list(peers.iter().take(3)));
            }
        }
        Self { state, wait, on: on.as_deref().map(safe), ..Self::from_state(process) }
    }

    /// Judges by its state alone, and so reads nothing that a stuck process could block.
    pub fn from_state(process: &Process) -> Self {
        let Process { pid, parent, state, .. } = *process;
        let wait = match state {
            'D' => WaitKind::Disk,
            'T' | 't' => WaitKind::Stopped,
            'R' => WaitKind::Running,
            _ => WaitKind::Other,
        };
        Self { pid, parent, name: safe(&process.name), state, wait, on: None }
    }
}

/// Returns what one thread waits for, and the path of the file if it is one.
fn wait_of(task: &Process, input: Option<&IdleInput>) -> (WaitKind, Option<String>) {
    let shown = |path: Option<PathBuf>| path.map(|path| path.display().to_string());
    let kernel = task.kernel_wait().unwrap_or_default();
    match ProcessActivity::from_state(task).wait {
        // A parent of `vfork` is in state D until its child runs a program.
        WaitKind::Disk if kernel.contains("vfork") || kernel == "kernel_clone" => return (WaitKind::Child, None),
        // A request to a FUSE server sleeps in state S.
        wait if wait == WaitKind::Disk || kernel == "request_wait_answer" => {
            return (WaitKind::Disk, shown(task.blocked_on()));
        }
        WaitKind::Other => {}
        wait => return (wait, None),
    }
    match input.and_then(|input| input.wait_of(task)) {
        Some(StdinWait::InEventLoop) if !task.peers().is_empty() => return (WaitKind::Socket, None),
        Some(_) => return (WaitKind::Stdin, None),
        None => {}
    }
    let Some((call, arguments)) = task.system_call() else { return (WaitKind::Other, None) };
    let descriptor = arguments.first().copied();
    let file = || shown(task.link(&format!("fd/{}", descriptor?)));
    let stream = |wait| match file() {
        Some(file) if file.starts_with("socket:") => (WaitKind::Socket, None),
        Some(file) if file.starts_with("anon_inode:") => (WaitKind::Other, None),
        Some(file) if file.starts_with("pipe:") => (wait, Some("a pipe".into())),
        file => (wait, file),
    };
    match call as libc::c_long {
        libc::SYS_read if descriptor == Some(0) && task.link("fd/0") == std::fs::read_link("/proc/self/fd/0").ok() => {
            (WaitKind::Stdin, None)
        }
        libc::SYS_read | libc::SYS_readv | libc::SYS_splice => stream(WaitKind::Reading),
        libc::SYS_write | libc::SYS_writev => stream(WaitKind::Writing),
        libc::SYS_connect | libc::SYS_recvfrom | libc::SYS_recvmsg | libc::SYS_sendto | libc::SYS_sendmsg => {
            (WaitKind::Socket, None)
        }
        libc::SYS_flock | libc::SYS_fcntl => (WaitKind::Lock, file()),
        libc::SYS_openat => (WaitKind::Opening, shown(task.blocked_on())),
        libc::SYS_wait4 | libc::SYS_waitid | libc::SYS_rt_sigsuspend => (WaitKind::Child, None),
        libc::SYS_nanosleep | libc::SYS_clock_nanosleep => (WaitKind::Timer, None),
        _ => (WaitKind::Other, None),
    }
}

impl fmt::Display for ProcessActivity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {}) is ", self.name, self.pid)?;
        let on = self.on.as_deref().unwrap_or("a file");
        match self.wait {
            WaitKind::Disk => write!(f, "in state {}, waiting for the disk, on {on}", self.state),
            WaitKind::Stopped => f.write_str("stopped"),
            WaitKind::Quota => write!(f, "waiting on the quota `{on}`"),
            WaitKind::Stdin => f.write_str("reading stdin"),
            WaitKind::Lock => write!(f, "waiting for a lock on {on}"),
            WaitKind::Running => f.write_str("running"),
            WaitKind::Socket if self.on.is_some() => write!(f, "waiting on a socket to {on}"),
            WaitKind::Socket => f.write_str("waiting on a socket"),
            WaitKind::Reading => write!(f, "waiting to read {on}"),
            WaitKind::Writing => write!(f, "waiting to write to {on}"),
            WaitKind::Opening => write!(f, "waiting to open {on}"),
            WaitKind::Child => f.write_str("waiting for a child"),
            WaitKind::Timer => f.write_str("sleeping"),
            WaitKind::Other => f.write_str("idle"),
        }
    }
}
