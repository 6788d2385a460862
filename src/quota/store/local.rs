//! The local store: `NAME.json`, rewritten in place under `NAME.lock`, on the clock that counts from boot.
//!
//! Nothing is synced, since the state means nothing after a reboot.

use std::{
    fs::File,
    io::{self, Read},
    os::{
        linux::net::SocketAddrExt,
        unix::{
            fs::MetadataExt,
            net::{SocketAddr, UnixDatagram},
        },
    },
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};

use super::{
    Health, StateFlaw, Waker,
    lock::{QuotaLock, open_or_create},
    state_file::{PAGE, StoredState, now, write},
    to_wake,
};
use crate::{
    Error, Result,
    error::ErrorContext,
    host::{self, process::Process},
    quota::{
        LeaseId, Notice, Reason, Wait,
        rule::{Limits, Liveness, Micros, Operation, Outcome, State},
    },
};

/// How often an operation also checks that the holders are still alive.
const SWEEP_INTERVAL: Micros = 200_000;

pub struct LocalStore {
    pub path: PathBuf,
    lock_path: PathBuf,
    lock: Mutex<Option<QuotaLock>>,
    /// It is used only with `lock`.
    known: Mutex<Known>,
}

/// What a store remembers of the state between operations.
#[derive(Default)]
enum Known {
    #[default]
    Nothing,
    /// The file's content after this store's last write, and what that stands for. Unless another process has written
    /// since, it need not be parsed.
    Written(Vec<u8>, StoredState),
    /// The state has changed and is yet to be written. The lock is kept until then.
    Unwritten(OpenState),
}

/// The state, with the file that it was read from.
struct OpenState {
    file: File,
    length: usize,
    record: StoredState,
}

/// When an operation's result is written.
#[derive(Clone, Copy, PartialEq)]
enum Write {
    Now,
    /// With the next operation.
    Later,
}

impl LocalStore {
    pub fn new(dir: &Path, name: &str) -> Self {
        let path = dir.join(format!("{name}.json"));
        Self { lock_path: path.with_extension("lock"), path, lock: Mutex::default(), known: Mutex::default() }
    }

    fn sweep(&self, state: &mut State, now: Micros) {
        state.advance(now);
        if state.leases.is_empty() && state.queue.is_empty() {
            return;
        }
        let locks = QuotaLock::observe(&self.lock_path).ok();
        state.sweep(|id, holder| match holder.followed {
            Some(identity) => {
                identity.is_running(holder.pid).map_or(Liveness::Unknown, |runs| liveness(runs, Liveness::Lapsed))
            }
            None => match locks.as_ref().map(|locks| locks.is_alive(id)) {
                Some(Ok(present)) => liveness(present, Liveness::Gone),
                _ => Liveness::Unknown,
            },
        });
    }

    /// Locks the lock file, and opens it again if it has been removed meanwhile.
    fn take(&self, slot: &mut Option<QuotaLock>, deadline: Instant) -> io::Result<LockAttempt> {
        loop {
            let lock = match slot {
                Some(lock) => lock,
                None => {
                    host::fs::create_private_dir(host::fs::dir_of(&self.path)).map_err(io::Error::other)?;
                    slot.insert(QuotaLock::create(&self.lock_path)?)
                }
            };
            let blocker = lock.lock(deadline)?;
            match lock.file.metadata() {
                Ok(metadata) if metadata.nlink() > 0 => {
                    return Ok(blocker
                        .map_or(LockAttempt::Taken { spare: metadata.len() }, |pid| LockAttempt::Blocked { pid }));
                }
                Ok(_) if Instant::now() < deadline + super::OPERATION_TIMEOUT => *slot = None,
                other => {
                    *slot = None;
                    return Err(other.err().unwrap_or_else(|| io::Error::other("its lock file keeps vanishing")));
                }
            }
        }
    }

    /// Applies one operation, under the lock.
    fn transact(&self, lock: &QuotaLock, spare: u64, operation: &Operation, when: Write) -> Result<Completed> {
        let known = std::mem::take(&mut *self.known.lock());
        if let Operation::Look(limits) = operation {
            if let Known::Unwritten(open) = known {
                self.save(open, lock, spare)?;
            }
            return self.look(*limits);
        }
        let mut notices = Vec::new();
        let mut open = self.load(known, spare, &mut notices)?;
        let record = &mut open.record;
        let now = now();
        if let Some(call) = operation.call() {
            lock.enter(call.id).context(|| self.unusable())?;
        }
        let must_be_exact = matches!(operation, Operation::Acquire { queue_ttl: None, .. });
        if must_be_exact || now.abs_diff(record.swept) >= SWEEP_INTERVAL {
            record.state.adopt_limits(operation);
            self.sweep(&mut record.state, now);
            record.swept = now;
        }
        let outcome = record.state.apply(operation, now);
        notices.extend(record.state.take_notices());
        let wake = to_wake(&record.state, operation, &outcome);
        match when {
            Write::Now => self.save(open, lock, spare)?,
            Write::Later => *self.known.lock() = Known::Unwritten(open),
        }
        Ok(Completed { wake, outcome, notices })
    }

    /// Reads the state, and sets it aside if it is damaged.
    fn load(&self, known: Known, spare: u64, notices: &mut Vec<Notice>) -> Result<OpenState> {
        if let Known::Unwritten(open) = known {
            return Ok(open);
        }
        let (file, stored) = self.open().context(|| self.unusable())?;
        let length = stored.as_ref().map_or(0, Vec::len);
        let rescued = if spare > 0 { host::fs::read(&self.lock_path)? } else { None };
        let found = match known {
            Known::Written(bytes, record) if rescued.is_none() && stored.as_ref() == Some(&bytes) => Ok(record),
            _ => StoredState::latest([stored, rescued]),
        };
        match found {
            Ok(record) => Ok(OpenState { file, length, record }),
            Err(flaw @ StateFlaw::Newer(_)) => Err(flaw.refusal(self.path.display())),
            Err(flaw) => {
                let kept = self.path.with_extension("damaged");
                notices.push(Notice::Rebuilt { why: flaw.describe(), kept: kept.display().to_string() });
                host::fs::rename(&self.path, &kept)?;
                Ok(OpenState {
                    file: self.open().context(|| self.unusable())?.0,
                    length: 0,
                    record: StoredState::fresh(),
                })
            }
        }
    }

    fn save(&self, OpenState { file, length, record }: OpenState, lock: &QuotaLock, spare: u64) -> Result<()> {
        let written = write(&file, length, lock, spare > 0, &record).context(|| self.unusable())?;
        *self.known.lock() = Known::Written(written, record);
        Ok(())
    }

    fn unusable(&self) -> String {
        format!("cannot use {}", self.path.display())
    }

    /// Reads the state file and the lock file, for [`StoredState::latest`].
    fn read(&self) -> Result<[Option<Vec<u8>>; 2]> {
        Ok([host::fs::read(&self.path)?, host::fs::read(&self.lock_path)?])
    }

    fn look(&self, limits: Limits) -> Result<Completed> {
        let mut notices = Vec::new();
        let mut state = match StoredState::latest(self.read()?) {
            Ok(record) => record.state,
            Err(flaw @ StateFlaw::Newer(_)) => return Err(flaw.refusal(self.path.display())),
            Err(flaw) => {
                notices.push(flaw.notice());
                State::default()
            }
        };
        let now = now();
        state.set_limits(limits);
        self.sweep(&mut state, now);
        Ok(Completed { outcome: state.look(limits, now), wake: None, notices })
    }

    /// The state file, and its content unless it is new.
    fn open(&self) -> io::Result<(File, Option<Vec<u8>>)> {
        let (file, is_new) = open_or_create(&self.path)?;
        if is_new {
            return Ok((file, None));
        }
        let mut bytes = Vec::with_capacity(PAGE);
        (&file).take(host::fs::MAX_FILE_SIZE).read_to_end(&mut bytes)?;
        Ok((file, Some(bytes)))
    }

    /// What becomes of `operation` while process `pid` keeps the lock.
    fn blocked(&self, operation: &Operation, pid: i32) -> Result<Outcome> {
        let wait = Wait { reason: Reason::Locked { pid }, ahead: 0, expected: None };
        match operation {
            Operation::Acquire { .. } => Ok(Outcome::Wait(wait)),
            // A reset removes the files, so that the stopped process holds a lock which nobody else asks for.
            Operation::Reset if !matches!(StoredState::latest(self.read()?), Err(StateFlaw::Newer(_))) => {
                host::fs::remove(&self.path).and_then(|()| host::fs::remove(&self.lock_path)).map(|()| Outcome::DONE)
            }
            _ => Err(Error::new(wait.to_string()).hint(format!("let it go on with `kill -CONT {pid}`, or end it"))),
        }
    }
}

enum LockAttempt {
    /// The lock file holds `spare` bytes, left by a writer that was killed.
    Taken { spare: u64 },
    /// This process still had the lock at the deadline.
    Blocked { pid: i32 },
}

struct Completed {
    outcome: Outcome,
    wake: Option<LeaseId>,
    notices: Vec<Notice>,
}

fn liveness(alive: bool, otherwise: Liveness) -> Liveness {
    if alive { Liveness::Alive } else { otherwise }
}

impl LocalStore {
    /// Applies `operation`, unless another process keeps the lock until `deadline`. On a hung disk it never returns.
    pub fn apply(&self, operation: &Operation, deadline: Instant, notices: &mut Vec<Notice>) -> Result<Outcome> {
        // A look takes the lock so as to see no write half way, but it makes no lock file.
        if let Operation::Look(limits) = operation
            && host::fs::read(&self.lock_path)?.is_none()
        {
            let done = self.look(*limits)?;
            notices.extend(done.notices);
            return Ok(done.outcome);
        }
        self.apply_with(self.lock.lock(), operation, deadline, Write::Now, notices)
    }

    /// Applies `operation` in memory, and keeps the lock until another operation has written the result. That one must
    /// follow at once. A disk that hangs or is full then stops it, and so all those after it.
    ///
    /// Returns `None` if the last write failed, or if another thread is at work for longer than one operation takes.
    pub fn apply_unwritten(&self, operation: &Operation, notices: &mut Vec<Notice>) -> Option<Outcome> {
        let slot = self.lock.try_lock_for(Duration::from_millis(1))?;
        if matches!(*self.known.lock(), Known::Nothing) {
            return None;
        }
        self.apply_with(slot, operation, Instant::now(), Write::Later, notices).ok()
    }

    fn apply_with(
        &self,
        mut slot: MutexGuard<Option<QuotaLock>>,
        operation: &Operation,
        deadline: Instant,
        when: Write,
        notices: &mut Vec<Notice>,
    ) -> Result<Outcome> {
        let unlockable = || format!("cannot lock {}", self.lock_path.display());
        let taken = self.take(&mut slot, deadline).context(unlockable)?;
        let lock = slot.as_ref().expect("`take` has opened it");
        let done = match taken {
            LockAttempt::Taken { spare } => match self.transact(lock, spare, operation, when) {
                Ok(done) if when == Write::Later => Ok(done),
                done => lock.unlock().context(unlockable).and(done),
            },
            LockAttempt::Blocked { pid } => {
                self.blocked(operation, pid).map(|outcome| Completed { outcome, wake: None, notices: Vec::new() })
            }
        };
        // Even if the state could not be written, a call that is over must stop showing life.
        let finished = match (operation, done.as_ref().map(|done| &done.outcome)) {
            (_, Ok(Outcome::Admitted { .. })) => None,
            (Operation::Acquire { queue_ttl: Some(_), .. }, Ok(Outcome::Wait(_))) => None,
            (Operation::Acquire { call, .. } | Operation::Rejoin { call, .. }, _) => Some(call.id),
            _ => operation.ended(),
        };
        if let Some(id) = finished {
            lock.leave(id).context(unlockable)?;
        }
        drop(slot);

        let done = done?;
        notices.extend(done.notices);
        if let Some(id) = done.wake {
            let _ = wake(id);
        }
        Ok(done.outcome)
    }

    pub fn health(&self) -> Result<Health> {
        let locker = host::watch::on("a lock", &self.lock_path, || QuotaLock::observe(&self.lock_path)?.locker());
        if let Some(process) = locker.ok().flatten().and_then(Process::find)
            && matches!(process.state, 'T' | 't')
        {
            return Ok(Health::Locked(process));
        }
        let mut found = StoredState::latest(self.read()?);
        if let Err(StateFlaw::Truncated | StateFlaw::Garbage) = found {
            // A writer may be half way.
            std::thread::sleep(Duration::from_millis(20));
            found = StoredState::latest(self.read()?);
        }
        Ok(Health::of(found.map(|file| file.state), now()))
    }

    pub fn liveness_file(&self, id: LeaseId) -> Result<File> {
        host::fs::attempt("lock", "a lock", &self.lock_path, || {
            let lock = QuotaLock::observe(&self.lock_path)?;
            lock.enter(id)?;
            Ok(lock.file)
        })
    }
}

pub fn waker(id: LeaseId) -> Waker<'static> {
    let socket = address(id).and_then(|address| UnixDatagram::bind_addr(&address));
    Box::new(move |time| match &socket {
        Ok(socket) if socket.set_read_timeout(Some(time)).is_ok() => drop(socket.recv(&mut [0])),
        _ => std::thread::sleep(time),
    })
}

fn address(id: LeaseId) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("preflight-quota-{id}"))
}

pub fn wake(id: LeaseId) -> io::Result<usize> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to_addr(&[0], &address(id)?)
}
