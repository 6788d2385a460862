//! The exclusive lock that a run has on its workspace, or on a name.
//!
//! The kernel keeps both kinds and nothing is written, so none goes stale, and they bind every user whatever their
//! home. A workspace is held by `flock` on the directory itself, a name by an abstract socket.

use std::{
    fmt,
    fs::{File, TryLockError},
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    time::Duration,
};

use derive_more::Display;
use nix::sys::{
    socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr, sockopt::PeerCredentials},
    stat::makedev,
};
use procfs::{
    FromRead, LockType,
    net::{UnixNetEntries, UnixState},
};

use super::{
    background::retry,
    fs,
    process::{self, Process, descendants},
};
use crate::{Result, error::ErrorContext, text};

#[derive(Debug, Clone, PartialEq, Eq, Display)]
pub enum LockKey {
    /// The directory, by whatever path or mount it is reached.
    #[display("the workspace {}", _0.display())]
    Workspace(PathBuf),
    /// The workspace's path, which stays locked when a harness deletes the directory and clones it anew.
    #[display("the workspace {}", workspace.display())]
    Path { workspace: PathBuf, name: String },
    #[display("the name `{_0}`")]
    Name(String),
}

/// Lasts until every copy of its descriptor is closed.
pub struct RunLock(OwnedFd);

impl AsFd for RunLock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whoever holds a lock. There is no process if it is out of sight, as in another container.
pub struct LockHolder(pub Option<Process>);

impl LockKey {
    /// Returns the keys of one directory, whose path must have no symlinks.
    pub fn on_workspace(real: PathBuf) -> Result<[Self; 2]> {
        // Containers that share a network may each have a directory of their own at one path.
        let parent = fs::metadata(fs::dir_of(&real))?.map(|parent| (parent.dev(), parent.ino()));
        let name = format!("\0{parent:?}{}", real.display());
        Ok([Self::Workspace(real.clone()), Self::Path { workspace: real, name }])
    }

    /// Returns `None` if another holds the lock. It waits a moment, since a check may be looking at the lock, or the
    /// last run may be letting go of it.
    pub fn take(&self) -> Result<Option<RunLock>> {
        retry(Duration::from_millis(500), || self.try_take())
    }

    fn try_take(&self) -> Result<Option<RunLock>> {
        match self {
            Self::Workspace(dir) => Ok(lock(dir, File::try_lock)?.map(|dir| RunLock(dir.into()))),
            Self::Name(name) | Self::Path { name, .. } => match listen(name) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => Ok(None),
                other => other.map(|socket| Some(RunLock(socket))).context(|| format!("cannot lock {self}")),
            },
        }
    }

    pub fn find_holder(&self) -> LockHolder {
        let pid = match self {
            Self::Workspace(dir) => locker(dir),
            Self::Name(name) | Self::Path { name, .. } => listener(name),
        };
        LockHolder(pid.and_then(Process::find).filter(|taker| taker.state != 'Z').or_else(|| self.find_inheritor()))
    }

    /// The kernel goes on naming the process that took a lock, even when only its children are left to hold it.
    fn find_inheritor(&self) -> Option<Process> {
        let (target, mark) = match self {
            Self::Workspace(dir) => (fs::canonical(dir), "WRITE"),
            Self::Name(name) | Self::Path { name, .. } => (socket_of(name)?, ""),
        };
        let holds = |process: &Process| {
            let marked = |number| process.entry(&format!("fdinfo/{number}")).is_some_and(|info| info.contains(mark));
            process.descriptors().any(|(number, file)| file == target && marked(number))
        };
        Process::all().filter(holds).min_by_key(|process| process.started)
    }
}

/// Who holds `dir`, if anybody does. Any number of callers may ask at once.
pub fn holder_of(dir: &Path) -> Result<Option<LockHolder>> {
    let Some(probe) = lock(dir, File::try_lock_shared)? else {
        return Ok(Some(LockKey::Workspace(dir.into()).find_holder()));
    };
    // Closing is not enough while a child that another thread is starting has a copy of the descriptor.
    let _ = probe.unlock();
    Ok(None)
}

fn lock(dir: &Path, how: fn(&File) -> Result<(), TryLockError>) -> Result<Option<File>> {
    fs::attempt("lock", "a lock", dir, || {
        let file = fs::open(dir, fs::OFlags::RDONLY | fs::OFlags::DIRECTORY)?;
        match how(&file) {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    })
}

/// btrfs and overlays show `stat` another device than the one that the kernel lists with a lock, so the inode alone
/// will do if nothing matches better.
fn locker(dir: &Path) -> Option<i32> {
    let dir = fs::metadata(dir).ok()??;
    let locks = process::locks().ok()?.into_iter();
    let locks = locks.filter(|lock| lock.lock_type == LockType::FLock && lock.inode == dir.ino());
    locks.max_by_key(|lock| (makedev(lock.devmaj.into(), lock.devmin.into()) == dir.dev(), lock.pid))?.pid
}

fn address(name: &str) -> String {
    format!("preflight/lock/{}", text::sha256(name.as_bytes()))
}

/// What a descriptor of the listening socket links to.
fn socket_of(name: &str) -> Option<PathBuf> {
    let table = std::fs::read("/proc/net/unix").ok()?;
    let table = String::from_utf8_lossy(&table);
    // Another socket's name may hold any bytes, which would fail procfs. It gets only the heading and our own lines.
    let address = address(name);
    let lines: Vec<_> = table.lines().take(1).chain(table.lines().filter(|line| line.ends_with(&address))).collect();
    let sockets = UnixNetEntries::from_read(lines.join("\n").as_bytes()).ok()?.0;
    let listener = sockets.iter().find(|socket| socket.state == UnixState::UNCONNECTED)?;
    Some(process::socket_link(listener.inode))
}

fn endpoint(name: &str) -> io::Result<(OwnedFd, UnixAddr)> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    Ok((
        socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?,
        UnixAddr::new_abstract(address(name).as_bytes())?,
    ))
}

fn listen(name: &str) -> io::Result<OwnedFd> {
    let (socket, address) = endpoint(name)?;
    socket::bind(socket.as_raw_fd(), &address)?;
    socket::listen(&socket, Backlog::MAXCONN)?;
    Ok(socket)
}

/// The kernel names the listener to whoever connects, though nothing is ever accepted.
fn listener(name: &str) -> Option<i32> {
    let (socket, address) = endpoint(name).ok()?;
    socket::connect(socket.as_raw_fd(), &address).ok()?;
    Some(socket::getsockopt(&socket, PeerCredentials).ok()?.pid())
}

/// "preflight (pid 40), started 5m ago by uid 0, running node (pid 41)".
impl fmt::Display for LockHolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(process) = &self.0 else { return f.write_str("a process that cannot be seen from here") };
        write!(f, "{process}")?;
        if let Ok(owner) = std::fs::metadata(format!("/proc/{}", process.pid)) {
            write!(f, ", started {} ago by uid {}", text::human(process.age()), owner.uid())?;
        }
        match descendants(process.pid).into_iter().find_map(Process::find) {
            Some(child) => write!(f, ", running {child}"),
            None => Ok(()),
        }
    }
}
