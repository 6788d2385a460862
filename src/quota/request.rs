//! Asking for a turn, and waiting for it.

use std::{
    mem::discriminant,
    time::{Duration, Instant},
};

use super::{
    Cause, Error, Holder, LeaseId, Notice, Permit, Presence, Quota, Reason, Wait,
    holder::ProcessIdentity,
    rule::{Call, HOUR, MAX_CALLS, Operation, Outcome, TokenCounts, micros},
    store::{Deadlines, OPERATION_TIMEOUT, StoreFailure},
};
use crate::host::process::Process;

/// How often the first waiters try again without being woken, which is how they notice a holder's death.
const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// How late a waiter may be before those behind it go first.
const MAX_LATENESS: Duration = Duration::from_secs(2);
/// The least that a store is given for one operation, however near the deadline is.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);

/// What a call asks of a quota. A plain number of tokens converts into one.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Request {
    pub(crate) tokens: Option<TokenCounts>,
    /// How many requests it counts as, if it is one that the meter relays.
    pub(crate) weight: Option<f64>,
    /// The name of its lease, if that is chosen beforehand.
    pub(crate) id: Option<LeaseId>,
    pub(crate) max_wait: Option<Duration>,
    pub(crate) inside: Option<LeaseId>,
    pub(crate) owner: LeaseOwner,
}

/// What a request takes of each budget. The meter may weigh each one up, so `tokens` need not be `input + output`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Cost {
    pub tokens: u64,
    pub input: u64,
    pub output: u64,
    pub requests: f64,
}

impl Cost {
    pub(super) fn token_counts(self) -> TokenCounts {
        TokenCounts { total: self.tokens, input: self.input, output: self.output }
    }

    /// Returns `requests` as a number that the stores can hold, which neither infinity nor NaN is.
    pub(super) fn weight(self) -> f64 {
        if self.requests.is_nan() { 1.0 } else { self.requests.clamp(0.0, u64::MAX as f64) }
    }
}

/// Whose life a lease is tied to.
#[derive(Debug, Clone, Default)]
pub(crate) enum LeaseOwner {
    /// The [`Permit`]'s.
    #[default]
    Permit,
    /// The permit's, on behalf of this `quota run`. Every call from a process below it is nested in this one.
    Wrapper(Process),
    /// Another process's, as for `quota acquire`.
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
        Self { tokens: Some(TokenCounts::unsplit(tokens)), ..Self::default() }
    }

    /// A call that is expected to use this many tokens of input and of output, for a quota that has a budget for either.
    pub fn split(input: u64, output: u64) -> Self {
        Self { tokens: Some(TokenCounts::split(input, output)), ..Self::default() }
    }

    /// A relayed request that is expected to take this much of each budget. It pays for itself, so the calls around it
    /// give up their reservations.
    pub(crate) fn costing(cost: Cost) -> Self {
        Self { tokens: Some(cost.token_counts()), weight: Some(cost.weight()), ..Self::default() }
    }

    /// Lets [`Quota::wake`] find this call. The request and its clones then stand for one call, and must not be used for two.
    pub(crate) fn wakeable(self) -> Self {
        Self { id: Some(LeaseId::random()), ..self }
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
    /// Makes a [wakeable](Request::wakeable) call that waits ask at once whether it is still wanted. With Redis this
    /// blocks for a round trip. If it fails, the call asks at its next poll.
    pub(crate) fn wake(&self, request: &Request) {
        if let Some(id) = request.id {
            self.0.store.wake(id);
        }
    }

    /// Asks for a turn on this very thread, which saves two changes of thread. It only reads, and if even that hangs,
    /// [`watch`](crate::host::watch) shows it. With `None`, the [wakeable](Request::wakeable) call may have a place in the
    /// queue, and must go on to [`wait_for_turn`](Self::wait_for_turn).
    pub(crate) fn try_acquire_inline(&self, request: &Request) -> Option<Permit> {
        let call = self.describe(request);
        let queue_ttl = Some(micros(POLL_INTERVAL + MAX_LATENESS));
        let operation = Operation::Acquire { limits: self.0.limits, call: call.clone(), queue_ttl };
        match self.0.store.apply_inline(&operation, &|notice| self.notify(notice))? {
            Outcome::Admitted { reserved } => Some(Permit::new(self, call, reserved)),
            _ => None,
        }
    }

    /// Waits for a turn, for as long as it is `wanted`. A call that is no longer wanted pays nothing.
    pub(crate) fn wait_for_turn(&self, request: &Request, wanted: &dyn Fn() -> bool) -> Result<Permit, Error> {
        let call = self.describe(request);
        let started = Instant::now();
        let max_wait = request.max_wait.unwrap_or_else(|| self.0.settings.max_wait());
        let _presence = Presence::waiting(&self.0.name, call.id);
        let mut waker = None;
        let mut last_notice: Option<(Instant, Wait)> = None;
        let mut pause = POLL_INTERVAL;
        let mut is_first = true;
        loop {
            let left = max_wait.saturating_sub(started.elapsed());
            let queue_ttl = (!left.is_zero()).then(|| micros(pause + MAX_LATENESS));
            let limits = self.0.limits;
            let operation = if self.is_shared() && !is_first {
                Operation::Retry { limits, call: call.clone(), queue_ttl, age: micros(started.elapsed()) }
            } else {
                Operation::Acquire { limits, call: call.clone(), queue_ttl }
            };
            is_first = false;
            let answer = if self.is_shared() { left.clamp(MIN_TIMEOUT, OPERATION_TIMEOUT) } else { MIN_TIMEOUT };
            let wait = match self.attempt(&operation, Deadlines::new(answer, left)) {
                Ok(Outcome::Admitted { .. }) if !wanted() => return Err(self.withdraw(&call)),
                Ok(Outcome::Admitted { reserved }) => return Ok(Permit::new(self, call, reserved)),
                Ok(Outcome::Wait(wait)) => wait,
                Ok(_) => {
                    return Err(
                        self.failure(Cause::new(format!("{MAX_CALLS} calls wait or run already, which is the limit")))
                    );
                }
                Err(StoreFailure::Unreachable(error) | StoreFailure::Unanswered(error))
                    if started.elapsed() < max_wait =>
                {
                    Wait { reason: Reason::Unavailable(error), ahead: 0, expected: None }
                }
                Err(failure) => return Err(self.failure(failure.into())),
            };
            if queue_ttl.is_none() {
                let waited = if max_wait.is_zero() { max_wait } else { started.elapsed() };
                return Err(Error::TimedOut { quota: self.0.name.clone(), waited, wait });
            } else if !wanted() || call.holder.followed.is_some_and(|it| it.is_running(call.holder.pid) == Some(false))
            {
                return Err(self.withdraw(&call));
            }
            // The turn may have come before this call was listening, so look again before the first sleep.
            let Some(waker) = &waker else {
                waker = Some(self.0.store.waker(call.id));
                continue;
            };
            let left = max_wait.saturating_sub(started.elapsed());
            if last_notice.as_ref().is_none_or(|(when, before)| is_worth_telling(&wait, before, when.elapsed())) {
                self.notify(Notice::Waiting { wait: wait.clone(), left });
                last_notice = Some((Instant::now(), wait.clone()));
            }
            waker(pause.min(left).min(wait.expected.unwrap_or(pause)));
            // Waiters far back try less often, or a long queue would keep the store busy with nothing.
            pause = (POLL_INTERVAL / 16 * wait.ahead as u32).clamp(POLL_INTERVAL, POLL_INTERVAL * 16);
        }
    }

    /// Takes back a call that nobody waits for, with whatever it was charged, and returns the error for its caller.
    fn withdraw(&self, call: &Call) -> Error {
        self.failure(match self.apply(&Operation::cancel(call.id)) {
            Ok(_) => Cause::new(format!("{} ended while its call waited", call.holder)),
            Err(cause) => cause,
        })
    }

    fn describe(&self, request: &Request) -> Call {
        let host = self.0.host.clone();
        let holder = match &request.owner {
            LeaseOwner::Followed(process) => {
                Holder { pid: process.pid, host, followed: Some(ProcessIdentity::of(process)) }
            }
            LeaseOwner::Wrapper(process) => Holder { pid: process.pid, host, followed: None },
            LeaseOwner::Permit => Holder { pid: nix::unistd::getpid().as_raw(), host, followed: None },
        };
        let id = match &request.owner {
            LeaseOwner::Wrapper(process) => LeaseId::of(process),
            _ => request.id.unwrap_or_else(LeaseId::random),
        };
        let outer = self.0.outer_leases.iter().copied().filter(|outer| *outer != id);
        Call {
            id,
            holder,
            tokens: request.tokens.map(|tokens| self.0.limits.counted(tokens)),
            inside: outer.chain(request.inside).collect(),
            ttl: if self.is_shared() { micros(self.0.settings.lease()) } else { HOUR },
            weight: request.weight,
        }
    }
}

fn is_worth_telling(wait: &Wait, before: &Wait, since: Duration) -> bool {
    let changed = discriminant(&wait.reason) != discriminant(&before.reason) && wait.reason != Reason::Turn;
    since >= if changed { MIN_TIMEOUT } else { REMINDER_INTERVAL }
}
