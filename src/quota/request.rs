//! Asking for a turn, and waiting for it.

use std::{
    mem::discriminant,
    time::{Duration, Instant},
};

use super::{
    Error, Holder, LeaseId, Notice, Permit, Presence, Quota, Reason, Wait,
    holder::Birth,
    rule::{Call, HOUR, MOST_CALLS, Operation, Outcome, micros},
    store::{Failure, PATIENCE, Timeouts},
};
use crate::host::process::Process;

/// How often the first waiters look again unasked, which is how they notice a holder's death.
const POLL: Duration = Duration::from_millis(400);
/// How late a waiter may be before those behind it go first.
const LATENESS: Duration = Duration::from_secs(2);
/// The least that a store is given for one operation, however near the deadline is.
const MOMENT: Duration = Duration::from_secs(1);
const REMINDER: Duration = Duration::from_secs(30);

/// What a call asks of a quota. A plain number of tokens converts into one.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Request {
    pub(crate) tokens: Option<u64>,
    pub(crate) max_wait: Option<Duration>,
    pub(crate) inside: Option<LeaseId>,
    pub(crate) owner: Owner,
}

/// Whose life a lease is tied to.
#[derive(Debug, Clone, Default)]
pub(crate) enum Owner {
    /// The [`Permit`]'s.
    #[default]
    Permit,
    /// The permit's, on behalf of this process, which does nothing else. All below it are nested in the call.
    Wrapper(Process),
    Followed(Process),
}

impl Request {
    /// A call of unknown size, for which the quota reserves what it has learned from recent calls. While it has
    /// learned nothing and has no estimate, such calls run one at a time.
    pub fn estimated() -> Self {
        Self::default()
    }

    /// A call that is expected to use this many tokens. Any number is admitted in the end.
    pub fn tokens(tokens: u64) -> Self {
        Self { tokens: Some(tokens), ..Self::default() }
    }

    /// Gives up after `time`. With zero, the call goes at once or not at all.
    pub fn max_wait(self, time: Duration) -> Self {
        Self { max_wait: Some(time), ..self }
    }

    /// Makes this a call that `parent` waits for, which may therefore borrow its slot.
    pub fn inside(self, parent: &Permit) -> Self {
        Self { inside: Some(parent.lease()), ..self }
    }
}

impl From<u64> for Request {
    fn from(tokens: u64) -> Self {
        Self::tokens(tokens)
    }
}

impl Quota {
    /// Waits for a turn, for as long as it is `wanted`.
    pub(super) fn wait_for_turn(&self, request: &Request, wanted: &dyn Fn() -> bool) -> Result<Permit, Error> {
        let (call, started) = (self.describe(request), Instant::now());
        let max_wait = request.max_wait.unwrap_or_else(|| self.0.settings.max_wait());
        let _presence = Presence::waiting(&self.0.name, call.id);
        let (mut bell, mut told, mut pause) = (None, None::<(Instant, Wait)>, POLL);
        let mut is_first = true;
        loop {
            let left = max_wait.saturating_sub(started.elapsed());
            let stay = (!left.is_zero()).then(|| micros(pause + LATENESS));
            let limits = self.0.limits;
            let operation = if self.is_shared() && !is_first {
                Operation::Retry { limits, call: call.clone(), stay, age: micros(started.elapsed()) }
            } else {
                Operation::Acquire { limits, call: call.clone(), stay }
            };
            is_first = false;
            let answer = if self.is_shared() { left.clamp(MOMENT, PATIENCE) } else { MOMENT };
            let wait = match self.attempt(&operation, Timeouts::new(answer, left)) {
                Ok(Outcome::Admitted { reserved }) => return Ok(Permit::new(self, call, reserved)),
                Ok(Outcome::Wait(wait)) => wait,
                Ok(_) => {
                    return Err(self.failure(format!("{MOST_CALLS} calls wait or run already, which is the limit")));
                }
                Err(Failure::Unreachable(error) | Failure::Unanswered(error)) if started.elapsed() < max_wait => {
                    Wait { reason: Reason::Unavailable(error), ahead: 0, expected: None }
                }
                Err(failure) => return Err(self.store_error(failure)),
            };
            if stay.is_none() {
                let waited = if max_wait.is_zero() { max_wait } else { started.elapsed() };
                return Err(Error::TimedOut { quota: self.0.name.clone(), waited, wait });
            } else if !wanted() || call.holder.followed.is_some_and(|it| it.is_running(call.holder.pid) == Some(false))
            {
                self.apply(&Operation::End { id: call.id, used: None })?;
                return Err(self.failure(format!("{} ended while its call waited", call.holder)));
            }
            // The turn may have come before there was a bell to ring, so look again before the first sleep.
            let Some(bell) = &bell else {
                bell = Some(self.0.store.bell(call.id));
                continue;
            };
            let left = max_wait.saturating_sub(started.elapsed());
            if told.as_ref().is_none_or(|(when, before)| is_news(&wait, before, when.elapsed())) {
                self.notify(Notice::Waiting { wait: wait.clone(), left });
                told = Some((Instant::now(), wait.clone()));
            }
            bell(pause.min(left).min(wait.expected.unwrap_or(pause)));
            // Those far back look seldom, or a long queue would keep the store busy with nothing.
            pause = (POLL / 16 * wait.ahead as u32).clamp(POLL, POLL * 16);
        }
    }

    fn describe(&self, request: &Request) -> Call {
        let host = self.0.host.clone();
        let holder = match &request.owner {
            Owner::Followed(process) => Holder { pid: process.pid, host, followed: Some(Birth::of(process)) },
            Owner::Wrapper(process) => Holder { pid: process.pid, host, followed: None },
            Owner::Permit => Holder { pid: nix::unistd::getpid().as_raw(), host, followed: None },
        };
        let id = match &request.owner {
            Owner::Wrapper(process) => LeaseId::of(process),
            _ => LeaseId::random(),
        };
        Call {
            id,
            holder,
            tokens: request.tokens,
            inside: self.0.around.iter().copied().filter(|around| *around != id).chain(request.inside).collect(),
            ttl: if self.is_shared() { micros(self.0.settings.lease()) } else { HOUR },
        }
    }
}

fn is_news(wait: &Wait, before: &Wait, since: Duration) -> bool {
    let changed = discriminant(&wait.reason) != discriminant(&before.reason) && wait.reason != Reason::Turn;
    since >= if changed { MOMENT } else { REMINDER }
}
