//! A local quota's lock file. The kernel drops its locks when their holder dies, whatever its pid or namespace.
//!
//! These are open file description locks on ranges that lie beyond the file's content. Bytes 0 to N are the mutex,
//! where N is the taker's pid, so that a waiter can name who keeps it. Each call in progress also locks one byte of
//! its own, which is its sign of life.

use std::{
    fs::File,
    io,
    path::Path,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
    libc::{self, F_RDLCK, F_UNLCK, F_WRLCK, c_int},
};

use crate::{
    host::fs::{self, OFlags},
    quota::LeaseId,
};

/// Above any pid.
const FIRST_CALL: i64 = 1 << 32;

pub struct QuotaLock {
    pub file: File,
    pid: i64,
}

impl QuotaLock {
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self::with(open_or_create(path)?.0))
    }

    /// Opens the file to test locks, or to hold a call's byte. A descriptor cannot see its own locks, so each use gets
    /// a new one.
    pub fn observe(path: &Path) -> io::Result<Self> {
        fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK).map(Self::with)
    }

    fn with(file: File) -> Self {
        Self { file, pid: std::process::id().into() }
    }

    /// Takes the mutex and returns `None`, or at `deadline` returns the pid of whoever has it. It polls, since the
    /// kernel has no lock with a timeout.
    pub fn lock(&self, deadline: Instant) -> io::Result<Option<i32>> {
        let mut pause = Duration::from_micros(50);
        loop {
            match self.set(F_WRLCK, 0, self.pid + 1) {
                Err(Errno::EAGAIN | Errno::EACCES) => {}
                Ok(()) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
            if Instant::now() >= deadline
                && let Some(pid) = self.locker()?
            {
                return Ok(Some(pid));
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(10));
        }
    }

    pub fn unlock(&self) -> io::Result<()> {
        Ok(self.set(F_UNLCK, 0, FIRST_CALL)?)
    }

    /// Who has the mutex.
    pub fn locker(&self) -> io::Result<Option<i32>> {
        Ok(self.conflict(0)?.map(|lock| (lock.l_len - 1) as i32))
    }

    /// Marks call `id` as alive, for as long as this descriptor is open.
    pub fn enter(&self, id: LeaseId) -> io::Result<()> {
        Ok(self.set(F_RDLCK, byte_of(id), 1)?)
    }

    pub fn leave(&self, id: LeaseId) -> io::Result<()> {
        Ok(self.set(F_UNLCK, byte_of(id), 1)?)
    }

    pub fn is_alive(&self, id: LeaseId) -> io::Result<bool> {
        Ok(self.conflict(byte_of(id))?.is_some())
    }

    fn set(&self, kind: c_int, start: i64, length: i64) -> nix::Result<()> {
        fcntl(&self.file, FcntlArg::F_OFD_SETLK(&range(kind, start, length))).map(drop)
    }

    fn conflict(&self, byte: i64) -> nix::Result<Option<libc::flock>> {
        let mut lock = range(F_WRLCK, byte, 1);
        fcntl(&self.file, FcntlArg::F_OFD_GETLK(&mut lock))?;
        Ok((c_int::from(lock.l_type) != F_UNLCK).then_some(lock))
    }
}

/// Opens one of a quota's files to read and write. Says too whether it had to be made, for its owner alone.
pub fn open_or_create(path: &Path) -> io::Result<(File, bool)> {
    let open = || fs::open(path, OFlags::RDWR | OFlags::NONBLOCK);
    match open() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        opened => return Ok((opened?, false)),
    }
    match fs::create_new(path, 0o600) {
        Ok(_) => Ok((open()?, true)),
        // Another process may have made it first.
        Err(error) => open().map(|file| (file, false)).map_err(|_| io::Error::other(error)),
    }
}

fn byte_of(id: LeaseId) -> i64 {
    FIRST_CALL + (id.0 % (1 << 52)) as i64
}

fn range(kind: c_int, start: i64, length: i64) -> libc::flock {
    libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start: start, l_len: length, l_pid: 0 }
}
