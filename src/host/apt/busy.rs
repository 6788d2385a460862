//! Who else is installing packages. On a new VM, cloud-init and unattended-upgrades both are.

use std::{
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use derive_more::Display;
use nix::{
    fcntl::{FcntlArg, fcntl},
    libc,
};
use procfs::{LockKind, LockType};

use super::dpkg;
use crate::{
    Error, Result,
    error::ErrorContext,
    host::{
        Env, fs,
        process::{self, Process},
        progress, watch,
    },
    text::human,
};

/// A cloud-init that has not moved on for this long has died.
const MAX_STAGE: Duration = Duration::from_secs(30 * 60);

#[derive(Display)]
pub enum Busy {
    #[display("cloud-init is setting this machine up")]
    CloudInit,
    /// Its holder may be out of sight, in another container.
    #[display("{} holds {}", _1.as_ref().map_or("another process".into(), Process::to_string), _0.display())]
    Lock(PathBuf, Option<Process>),
}

impl Busy {
    pub fn now(env: &Env) -> Result<Option<Self>> {
        let dpkg = dpkg::dir(env);
        let mut locks = vec![dpkg.join("lock-frontend"), dpkg.join("lock")];
        // apt's own locks guard the machine's own database, and not one that `$DPKG_ADMINDIR` names.
        if dpkg == dpkg::dir(&Env::default()) {
            locks.extend(["/var/lib/apt/lists/lock", "/var/cache/apt/archives/lock"].map(PathBuf::from));
        }
        if let Some(booting) = Self::booting() {
            return Ok(Some(booting));
        }
        locks.into_iter().find_map(|lock| lock_holder(lock).transpose()).transpose()
    }

    /// cloud-init writes `status.json` as each stage starts and ends, and `result.json` after the last.
    pub fn booting() -> Option<Self> {
        let status = fs::metadata(Path::new("/run/cloud-init/status.json")).ok()??;
        let is_recent = !status.modified().ok()?.elapsed().is_ok_and(|age| age > MAX_STAGE);
        // User data may be what started us, and then cloud-init is waiting for us.
        let mut ancestors = Process::current().into_iter().flat_map(Process::ancestors);
        (is_recent
            && !fs::is_visible(Path::new("/run/cloud-init/result.json"))
            && !ancestors.any(|process| process.name == "cloud-init"))
        .then_some(Self::CloudInit)
    }

    /// Waits until `look` finds nobody installing.
    pub fn wait_until_free(timeout: Duration, look: impl Fn() -> Option<Self>) -> Result<()> {
        let started = Instant::now();
        while let Some(busy) = look() {
            if started.elapsed() >= timeout {
                return Err(Error::new(format!("after {}, {busy} still", human(timeout)))
                    .hint("apply again when it has finished; never remove the lock"));
            }
            progress::say(format!("waiting, since {busy}"));
            thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }
}

/// These are `fcntl` locks, which `flock` does not see.
fn lock_holder(path: PathBuf) -> Result<Option<Busy>> {
    let file = match watch::on("an open", &path, || fs::open(&path, fs::OFlags::RDONLY)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return listed_lock_holder(path),
        opened => opened.context(|| format!("cannot open {}", path.display()))?,
    };
    let mut lock =
        libc::flock { l_type: libc::F_WRLCK as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 };
    fs::attempt("ask who holds", "a lock", &path, || Ok(fcntl(&file, FcntlArg::F_GETLK(&mut lock))?))?;
    Ok((i32::from(lock.l_type) != libc::F_UNLCK).then(|| Busy::Lock(path, Process::find(lock.l_pid))))
}

/// Only root may open the locks, but anybody may read the kernel's list of them. btrfs and overlays show `stat`
/// another device than the one listed there, so only the inode is compared.
fn listed_lock_holder(path: PathBuf) -> Result<Option<Busy>> {
    let Some(found) = fs::metadata(&path)? else { return Ok(None) };
    let locks = match process::locks() {
        // gVisor has no such list, so there the programs that take these locks are looked for.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let at_work = Process::all().find(|process| ["dpkg", "apt", "apt-get"].contains(&process.name.as_str()));
            return Ok(at_work.map(|process| Busy::Lock(path, Some(process))));
        }
        locks => locks.context(|| format!("cannot tell who holds {}: cannot read /proc/locks", path.display()))?,
    };
    let holder = locks.into_iter().find(|lock| {
        matches!(lock.lock_type, LockType::Posix | LockType::ODF)
            && matches!(lock.kind, LockKind::Write)
            && lock.inode == found.ino()
    });
    Ok(holder.map(|lock| Busy::Lock(path, lock.pid.and_then(Process::find))))
}
