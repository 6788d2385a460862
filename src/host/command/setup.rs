//! What is done to a child between its fork and the start of its program.

use std::{
    ffi::CStr,
    fs::File,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
};

use nix::{
    errno::Errno,
    libc,
    sched::{CloneFlags, unshare},
    sys::{
        prctl::{set_child_subreaper, set_pdeathsig},
        signal::{SigSet, Signal},
    },
    unistd::{Pid, getegid, geteuid, getpid, getppid, setsid},
};
use rustix::{
    fs::{Mode, OFlags},
    io::{FdFlags, fcntl_setfd},
};

/// The settings that [`Command`] lacks. The default changes nothing.
#[derive(Default)]
pub struct ChildSetup {
    /// Gives it a session of its own, where it cannot prompt on our terminal, and unblocks its signals.
    pub new_session: bool,
    /// Keeps even its daemonised children below it, where a kill can find them.
    pub subreaper: bool,
    /// The signal that it gets when the thread that started it ends.
    pub death_signal: Option<Signal>,
    /// Descriptors that stay open in it.
    pub inherited: Vec<OwnedFd>,
    /// Makes its descriptor 3 a copy of its standard output.
    pub stdout_as_third: bool,
    /// A controlling terminal for it to give up. It keeps its streams and its process group, and so still gets Ctrl-C.
    pub detach_from: Option<File>,
    pub own_network: Option<OwnNetwork>,
}

/// An empty network namespace. It holds the id maps that a user namespace would need, since a child may not allocate.
pub struct OwnNetwork([(&'static CStr, String); 3]);

impl OwnNetwork {
    pub(super) fn new() -> Self {
        let (uid, gid) = (geteuid(), getegid());
        Self([
            (c"/proc/self/setgroups", "deny".into()),
            (c"/proc/self/uid_map", format!("{uid} {uid} 1")),
            (c"/proc/self/gid_map", format!("{gid} {gid} 1")),
        ])
    }

    /// Does nothing where namespaces are refused, as in most containers.
    fn enter(&self) {
        let network = CloneFlags::CLONE_NEWNET;
        if unshare(network).is_ok() || unshare(network | CloneFlags::CLONE_NEWUSER).is_err() {
            return;
        }
        for (path, content) in &self.0 {
            // Ubuntu 24.04 refuses the maps. The program then sees itself as nobody, and has the same rights to files.
            let file = rustix::fs::open(*path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
            let _ = file.and_then(|file| rustix::io::write(file, content.as_bytes()));
        }
    }
}

impl ChildSetup {
    pub fn apply(self, command: &mut Command) {
        let parent = getpid();
        // SAFETY: `run` allocates nothing and makes only system calls, which are safe between fork and exec.
        unsafe { command.pre_exec(move || self.run(parent)) };
    }

    fn run(&self, parent: Pid) -> std::io::Result<()> {
        if self.new_session {
            setsid()?;
            SigSet::empty().thread_set_mask()?;
        }
        if self.subreaper {
            // An emulator may lack this, and the program can run without it.
            let _ = set_child_subreaper(true);
        }
        if let Some(signal) = self.death_signal {
            set_pdeathsig(signal)?;
            // The parent may have died before the signal was set.
            if getppid() != parent {
                return Err(Errno::EINTR.into());
            }
        }
        if let Some(network) = &self.own_network {
            network.enter();
        }
        for descriptor in &self.inherited {
            fcntl_setfd(descriptor, FdFlags::empty())?;
        }
        if self.stdout_as_third {
            // SAFETY: nothing in the child uses what descriptor 3 was, since its program starts next.
            Errno::result(unsafe { libc::dup2(1, 3) })?;
        }
        if let Some(terminal) = &self.detach_from {
            // SAFETY: this request takes no argument.
            Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) })?;
        }
        Ok(())
    }
}
