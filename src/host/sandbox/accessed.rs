//! Every path that the sandbox's processes have read, run or merely looked for.
//!
//! A thread of the sandbox's init sees each system call that names a path, before the call goes ahead, and appends what
//! is new to a log. The sandbox's program reads that log when its work is done.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::Write,
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
};

use nix::libc::{self, c_long};
use serde::{Deserialize, Serialize};

use super::{
    layers::KERNEL_DIRS,
    paths::STORE,
    seccomp::{Listener, PausedCall},
};
use crate::{
    Error, Result,
    error::ErrorContext,
    host::{process, stored::AnyPath},
};

/// The log must fit in one message from the sandbox. This holds about 100,000 paths: an agent touches a thousand, and
/// git one for each file of the work tree.
const MAX_LOG_BYTES: usize = 12 << 20;

/// Each depends on all that the one before it does, and on more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum AccessKind {
    /// It was opened only to be written, and would have been made if it were missing.
    Write,
    /// It was opened, examined, made or removed.
    Lookup,
    Run,
    /// The names in a directory were read.
    List,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Access {
    pub kind: AccessKind,
    /// Whether anything was there at the first such access.
    pub existed: bool,
    pub path: AnyPath,
}

/// How a system call names a file, by the positions of its arguments.
#[derive(Clone, Copy)]
enum Name {
    Path(usize),
    /// A directory's descriptor, and in the next argument a path that may be relative to it.
    At(usize),
    Descriptor(usize),
}

use AccessKind::{List, Lookup, Run};
use Name::{At, Descriptor, Path as Plain};

/// A call that changes a file's mode, owner or times is left out, since programs make those on what they have opened.
const CALLS: &[(c_long, AccessKind, &[Name])] = &[
    (libc::SYS_openat, Lookup, &[At(0)]),
    (libc::SYS_openat2, Lookup, &[At(0)]),
    (libc::SYS_newfstatat, Lookup, &[At(0)]),
    (libc::SYS_statx, Lookup, &[At(0)]),
    (libc::SYS_faccessat, Lookup, &[At(0)]),
    (libc::SYS_faccessat2, Lookup, &[At(0)]),
    (libc::SYS_readlinkat, Lookup, &[At(0)]),
    (libc::SYS_mkdirat, Lookup, &[At(0)]),
    (libc::SYS_mknodat, Lookup, &[At(0)]),
    (libc::SYS_unlinkat, Lookup, &[At(0)]),
    (libc::SYS_symlinkat, Lookup, &[At(1)]),
    (libc::SYS_linkat, Lookup, &[At(0), At(2)]),
    (libc::SYS_renameat2, Lookup, &[At(0), At(2)]),
    (libc::SYS_chdir, Lookup, &[Plain(0)]),
    (libc::SYS_statfs, Lookup, &[Plain(0)]),
    (libc::SYS_truncate, Lookup, &[Plain(0)]),
    (libc::SYS_inotify_add_watch, Lookup, &[Plain(1)]),
    (libc::SYS_getdents64, List, &[Descriptor(0)]),
    (libc::SYS_execve, Run, &[Plain(0)]),
    (libc::SYS_execveat, Run, &[At(0)]),
];

#[cfg(target_arch = "x86_64")]
const OLDER_CALLS: &[(c_long, AccessKind, &[Name])] = &[
    (libc::SYS_open, Lookup, &[Plain(0)]),
    (libc::SYS_creat, Lookup, &[Plain(0)]),
    (libc::SYS_stat, Lookup, &[Plain(0)]),
    (libc::SYS_lstat, Lookup, &[Plain(0)]),
    (libc::SYS_access, Lookup, &[Plain(0)]),
    (libc::SYS_readlink, Lookup, &[Plain(0)]),
    (libc::SYS_mkdir, Lookup, &[Plain(0)]),
    (libc::SYS_rmdir, Lookup, &[Plain(0)]),
    (libc::SYS_unlink, Lookup, &[Plain(0)]),
    (libc::SYS_symlink, Lookup, &[Plain(1)]),
    (libc::SYS_link, Lookup, &[Plain(0), Plain(1)]),
    (libc::SYS_rename, Lookup, &[Plain(0), Plain(1)]),
    (libc::SYS_renameat, Lookup, &[At(0), At(2)]),
    (libc::SYS_getdents, List, &[Descriptor(0)]),
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_CALLS: &[(c_long, AccessKind, &[Name])] = &[];

/// Each line is a `Result<Access>` in JSON. An error means that something was missed.
fn log_file() -> PathBuf {
    Path::new(STORE).join("accessed")
}

/// Logs the accesses of every process that this thread starts from now on. Where the kernel does not allow that, the
/// log says so, and the processes run all the same.
pub(super) fn start_logging() -> Result<()> {
    let failed = || "cannot log what is read in the throwaway copy";
    let file = File::options().append(true).create_new(true).mode(0o600).open(log_file()).context(failed)?;
    let mut log = AccessLog { file, seen: HashSet::new(), bytes: 0 };
    // The listener's thread starts first, or it would be paused by its own calls.
    let (sender, receiver) = mpsc::channel::<Result<Listener>>();
    let listen = move || {
        if let Ok(Err(error)) = receiver.recv().map(|listener| log.serve(&listener?)) {
            log.append(Err(error));
        }
    };
    thread::Builder::new().spawn(listen).context(failed)?;
    let numbers: Vec<_> = CALLS.iter().chain(OLDER_CALLS).map(|(number, ..)| *number).collect();
    let _ = sender.send(Listener::install(&numbers).context(|| "the kernel does not show system calls here"));
    Ok(())
}

/// Returns the accesses so far in the sandbox that this process is in. It is an error if any may be missing.
pub fn accessed() -> Result<Vec<Access>> {
    let failed = || "cannot tell what was read in the throwaway copy";
    let log = fs::read_to_string(log_file()).context(failed)?;
    // A process that is still running may be adding the last line.
    let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole_lines.map(|line| serde_json::from_str::<Result<Access>>(line).context(failed)?).collect()
}

struct AccessLog {
    file: File,
    seen: HashSet<(AccessKind, PathBuf)>,
    bytes: usize,
}

impl AccessLog {
    fn serve(&mut self, listener: &Listener) -> Result<()> {
        let mut is_whole = true;
        loop {
            let call = listener.next().context(|| "cannot see system calls")?;
            let recorded = if is_whole { self.record_call(&call) } else { Ok(()) };
            // A call that is no longer waiting never happened, and its process may be gone.
            if listener.resume(call)
                && let Err(error) = recorded
            {
                self.append(Err(error));
                is_whole = false;
            }
        }
    }

    fn record_call(&mut self, call: &PausedCall) -> Result<()> {
        let known = CALLS.iter().chain(OLDER_CALLS).find(|(number, ..)| Some(*number) == call.number);
        let (_, kind, names) = known.ok_or_else(|| Error::new("a program of another architecture ran"))?;
        let kind = if is_for_writing(call) { &AccessKind::Write } else { kind };
        for name in *names {
            let path = path_of(call, *name).context(|| "a process hid the path that it opened")?;
            path.into_iter().for_each(|path| self.record(*kind, path));
        }
        if self.bytes > MAX_LOG_BYTES {
            return Err(Error::new(format!("more than {} paths were read", self.seen.len())));
        }
        Ok(())
    }

    fn record(&mut self, kind: AccessKind, path: PathBuf) {
        let is_of_machine = path.is_absolute() && !KERNEL_DIRS.iter().any(|dir| path.starts_with(dir));
        if !is_of_machine || !self.seen.insert((kind, path.clone())) {
            return;
        }
        let found = File::options().read(true).custom_flags(libc::O_PATH).open(&path).ok();
        // The way to a real file may lead through a directory or a symlink that exists only in the sandbox.
        let real = found.as_ref().and_then(|found| fs::read_link(format!("/proc/self/fd/{}", found.as_raw_fd())).ok());
        let real = real.filter(|real| *real != path);
        self.append(Ok(Access { kind, existed: found.is_some(), path: path.into() }));
        real.into_iter().for_each(|real| self.record(kind, real));
    }

    fn append(&mut self, entry: Result<Access>) {
        let line = serde_json::to_string(&entry).expect("an access is plain data") + "\n";
        self.bytes += line.len();
        // A log with a line missing must not pass for whole, and one with no file does not.
        if self.file.write_all(line.as_bytes()).is_err() {
            let _ = fs::remove_file(log_file());
        }
    }
}

/// Whether a call opens a file as a log is opened.
fn is_for_writing(call: &PausedCall) -> bool {
    let flags = call.arguments[2] as i32 & (libc::O_ACCMODE | libc::O_CREAT | libc::O_EXCL);
    call.number == Some(libc::SYS_openat) && flags == libc::O_WRONLY | libc::O_CREAT
}

/// Returns the path that a call names. `None` if it names none, and so either fails or concerns a file that is open.
fn path_of(call: &PausedCall, name: Name) -> std::io::Result<Option<PathBuf>> {
    let link = |entry: &str| match fs::read_link(format!("/proc/{}/{entry}", call.thread)) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        target => target.map(Some),
    };
    let descriptor = |index: usize| call.arguments[index] as i32;
    let (dir, address) = match name {
        Descriptor(index) => return link(&format!("fd/{}", descriptor(index))),
        Plain(index) => (libc::AT_FDCWD, call.arguments[index]),
        At(index) => (descriptor(index), call.arguments[index + 1]),
    };
    let Some(path) = process::path_in_memory(call.thread, address)? else { return Ok(None) };
    let through_descriptor = path.strip_prefix("/proc/self/fd").ok().and_then(|rest| {
        let mut names = rest.iter();
        Some((names.next()?.to_str()?.parse().ok()?, names.as_path()))
    });
    let (dir, rest) = through_descriptor.unwrap_or((dir, &path));
    let start = match dir {
        _ if rest.is_absolute() => Some(PathBuf::new()),
        libc::AT_FDCWD => link("cwd")?,
        _ => link(&format!("fd/{dir}"))?,
    };
    Ok(start.map(|start| start.join(rest).components().collect()))
}
