//! One connection to the server, and the copy of the state that it keeps up to date.

use std::{
    io,
    sync::LazyLock,
    time::{Duration, Instant},
};

use redis::{Client, Cmd, Connection, FromRedisValue, RedisError, RedisResult, Script, cmd};

use super::log::{self, Replayed, Replica};
use crate::{
    host::background::Background,
    quota::{
        LeaseId, Notice,
        rule::{Limits, Micros, Operation, Outcome, State},
        store::{StateFlaw, to_wake},
    },
};

/// Takes the head and offset that the client knows, and an operation. Appends the operation, unless the log is of another
/// format. Returns `+` and the part of the log that the client lacks, or `=` and the whole log.
static APPEND: LazyLock<Script> = LazyLock::new(|| {
    Script::new(&format!(
        "local head = redis.call('GETRANGE', KEYS[1], '0', '{last}')
        local known = head == ARGV[1] and head ~= ''
        if known or head:sub(1, {length}) == '{signature}' then
            local now = redis.call('TIME')
            redis.call('APPEND', KEYS[1], now[1] .. ('00000' .. now[2]):sub(-6) .. ' ' .. ARGV[3])
        end
        return (known and '+' or '=') .. redis.call('GETRANGE', KEYS[1], known and ARGV[2] or '0', '-1')",
        last = log::HEAD - 1,
        length = log::SIGNATURE.len(),
        signature = log::SIGNATURE,
    ))
});

/// Takes a head, an offset and a first line. If the log still has that head, puts the line in place of all before the
/// offset; with no offset, in place of the whole log, which moves to the second key. A fourth argument is the length that
/// the log must still have. Returns whether it did.
static REWRITE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(&format!(
        "local log = redis.call('GET', KEYS[1]) or ''
        if log:sub(1, {head}) ~= ARGV[1] or (ARGV[4] and #log ~= tonumber(ARGV[4])) then return 0 end
        if ARGV[2] == '' and log ~= '' then redis.call('SET', KEYS[2], log, 'EX', 604800) end
        redis.call('SET', KEYS[1], ARGV[3] .. (ARGV[2] == '' and '' or log:sub(ARGV[2] + 1)))
        return 1",
        head = log::HEAD,
    ))
});

/// Fails if the user may not run a command that the other scripts use. It writes nothing. Redis 6 cannot be asked.
static TEST_RIGHTS: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "for _, call in ipairs({{'GETRANGE', KEYS[1], '0', '0'}, {'APPEND', KEYS[1], ''}, {'SET', KEYS[1], ''}}) do
            if redis.acl_check_cmd and not redis.acl_check_cmd(unpack(call)) then
                return redis.error_reply('NOPERM this user may not run ' .. call[1])
            end
        end",
    )
});

/// Redis ends a blocked call only at its next tick, which by default comes ten times a second.
pub const TICK: Duration = Duration::from_millis(100);

pub enum SessionError {
    Server(RedisError),
    Newer(StateFlaw),
    /// The log is damaged again as soon as it is rebuilt.
    Unstable,
}

impl From<RedisError> for SessionError {
    fn from(error: RedisError) -> Self {
        Self::Server(error)
    }
}

pub struct RedisSession {
    connection: Connection,
    key: String,
    timeout: Duration,
    replica: Replica,
}

impl RedisSession {
    /// Connects on a thread, since looking up a name takes no timeout.
    pub fn connect(client: &Client, key: &str, deadline: Instant) -> RedisResult<Self> {
        let timeout = deadline.saturating_duration_since(Instant::now()).max(TICK);
        let client = client.clone();
        let connecting =
            Background::spawn(move || client.get_connection_with_timeout(timeout)).map_err(io::Error::other)?;
        let connection = connecting.wait(timeout).map_err(|_| io::Error::from(io::ErrorKind::TimedOut))??;
        Ok(Self { connection, key: key.into(), timeout: Duration::ZERO, replica: Replica::default() })
    }

    pub fn set_deadline(&mut self, deadline: Instant) -> RedisResult<()> {
        // Rounded, so that it seldom changes.
        let ticks = deadline.saturating_duration_since(Instant::now()).div_duration_f32(TICK).ceil();
        let timeout = TICK * (ticks as u32).max(1);
        if std::mem::replace(&mut self.timeout, timeout) != timeout {
            self.connection.set_read_timeout(Some(timeout))?;
            self.connection.set_write_timeout(Some(timeout))?;
        }
        Ok(())
    }

    fn run<T: FromRedisValue>(&mut self, script: &Script, arguments: impl FnOnce(&mut Cmd, &Self)) -> RedisResult<T> {
        let mut command = cmd("EVALSHA");
        arguments(command.arg(script.get_hash()), self);
        match command.query(&mut self.connection) {
            Err(error) if error.code() == Some("NOSCRIPT") => {
                script.load(&mut self.connection)?;
                command.query(&mut self.connection)
            }
            reply => reply,
        }
    }

    /// Appends `operation` to the log, and replays the log up to it to learn its outcome.
    pub fn apply(&mut self, operation: &Operation, notify: &dyn Fn(Notice)) -> Result<Outcome, SessionError> {
        let sent = log::encode(operation);
        // Enough to find that the replica is stale, then that the log is damaged or old, then to lose races to replace it.
        for _ in 0..8 {
            let reply: Vec<u8> = self.run(&APPEND, |command, Self { key, replica, .. }| {
                command.arg(1).arg(key).arg(&replica.head[..]).arg(replica.offset).arg(&sent[..]);
            })?;
            let whole = reply.starts_with(b"=");
            let log = reply.get(1..).unwrap_or_default();
            let records = if whole { self.replica.restart(log) } else { Ok(log) };
            match records.and_then(|records| self.replica.replay(records)) {
                // Nothing was appended to it.
                Ok(_) if self.replica.state.old_format.is_some() => self.upgrade()?,
                Ok(Some(Replayed { operation: last, outcome, notices })) if last == *operation => {
                    notices.into_iter().for_each(notify);
                    // A refusal here costs only time or space, but a broken connection cannot be used again.
                    return match self.follow_up(operation, &outcome) {
                        Err(error) if error.is_io_error() => Err(error.into()),
                        _ => Ok(outcome),
                    };
                }
                Err(flaw @ StateFlaw::Newer(_)) => return Err(SessionError::Newer(flaw)),
                Err(flaw) if whole => self.rebuild(log, &flaw, notify)?,
                Ok(_) if whole => self.rebuild(log, &StateFlaw::Truncated, notify)?,
                Ok(_) | Err(_) => {}
            }
            self.replica = Replica::default();
        }
        Err(SessionError::Unstable)
    }

    /// Wakes the next waiter, and shortens the log if that is due.
    fn follow_up(&mut self, operation: &Operation, outcome: &Outcome) -> RedisResult<()> {
        if let Some(id) = to_wake(&self.replica.state, operation, outcome) {
            self.wake(id)?;
        }
        if self.replica.is_long() {
            self.run::<()>(&REWRITE, |command, Self { key, replica, .. }| {
                command.arg(1).arg(key).arg(&replica.head[..]).arg(replica.offset).arg(log::snapshot(&replica.state));
            })?;
        }
        Ok(())
    }

    /// Replaces the old log that the replica has read with its state, unless an older client has added to it since.
    fn upgrade(&mut self) -> RedisResult<()> {
        self.run(&REWRITE, |command, Self { key, replica, .. }| {
            command.arg(1).arg(key).arg(&replica.head[..]).arg(replica.offset);
            command.arg(log::snapshot(&replica.state)).arg(replica.offset);
        })
    }

    /// Starts a new log in place of `log`, which is missing or has `flaw`.
    fn rebuild(&mut self, log: &[u8], flaw: &StateFlaw, notify: &dyn Fn(Notice)) -> RedisResult<()> {
        let kept = format!("{}:damaged", self.key);
        let head = &log[..log.len().min(log::HEAD)];
        let rebuilt: bool = self.run(&REWRITE, |command, Self { key, .. }| {
            command.arg(2).arg(key).arg(&kept).arg(head).arg("").arg(log::snapshot(&State::default()));
        })?;
        if rebuilt && !log.is_empty() {
            notify(Notice::Rebuilt { why: flaw.describe(), kept });
        }
        Ok(())
    }

    /// Returns the state as of its last operation, and the server's time. It writes nothing.
    pub fn read(&mut self) -> RedisResult<(Result<State, StateFlaw>, Micros)> {
        let log: Option<Vec<u8>> = cmd("GET").arg(&self.key).query(&mut self.connection)?;
        let (seconds, micros): (u64, u64) = cmd("TIME").query(&mut self.connection)?;
        let now = seconds * 1_000_000 + micros;
        Ok((log.map_or(Ok(State::default()), |log| log::read(&log, now)), now))
    }

    /// Fails unless the user may do all that a call needs. A script that is cached today must be loaded after a restart.
    pub fn test_rights(&mut self) -> RedisResult<()> {
        TEST_RIGHTS.load(&mut self.connection)?;
        self.run(&TEST_RIGHTS, |command, Self { key, .. }| {
            command.arg(1).arg(key);
        })
    }

    pub fn look(&mut self, limits: Limits, notify: &dyn Fn(Notice)) -> Result<Outcome, SessionError> {
        let (found, now) = self.read()?;
        let state = match found {
            Ok(state) => state,
            Err(flaw @ StateFlaw::Newer(_)) => return Err(SessionError::Newer(flaw)),
            Err(flaw) => {
                notify(flaw.notice());
                State::default()
            }
        };
        Ok(state.look(limits, now))
    }

    pub fn wake(&mut self, id: LeaseId) -> RedisResult<()> {
        let waker = self.waker_key(id);
        redis::pipe().atomic().rpush(&waker, 1).ltrim(&waker, 0, 0).expire(&waker, 10).exec(&mut self.connection)
    }

    /// Whether call `id` was woken within `time`, which must not be zero.
    pub fn listen(&mut self, id: LeaseId, time: Duration) -> RedisResult<bool> {
        let rung: Option<(String, u8)> =
            cmd("BLPOP").arg(self.waker_key(id)).arg(time.as_secs_f64()).query(&mut self.connection)?;
        Ok(rung.is_some())
    }

    fn waker_key(&self, id: LeaseId) -> String {
        format!("{}:bell:{id}", self.key)
    }
}
