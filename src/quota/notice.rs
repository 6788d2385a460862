//! What a quota tells its callers: why they wait, and why they were refused.

use std::{fmt, time::Duration};

use super::{Holder, LeaseId};
use crate::text::{self, human};

const STATE_A_SIZE: &str = "state a call's size with --tokens or Request::tokens, or set the quota's `estimate`";

/// Why a call cannot go yet.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait {
    /// What holds it back the longest.
    pub reason: Reason,
    /// How many waiters go first.
    pub ahead: usize,
    /// How much longer, if that depends on the clock alone.
    pub expected: Option<Duration>,
}

/// What holds a call back.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The budget of tokens has to refill.
    Tokens {
        /// The call's size, or the whole budget if that is less.
        needed: u64,
        /// Below zero, the debt.
        available: i64,
    },
    /// The budget of input tokens has to refill.
    InputTokens {
        /// The call's input, or the whole budget if that is less.
        needed: u64,
        /// Below zero, the debt.
        available: i64,
    },
    /// The budget of output tokens has to refill.
    OutputTokens {
        /// The call's output, or the whole budget if that is less.
        needed: u64,
        /// Below zero, the debt.
        available: i64,
    },
    /// The budget of requests has to refill.
    Requests,
    /// As many calls are in flight as the quota allows.
    Slots {
        /// Whose calls they are.
        holders: Vec<Holder>,
    },
    /// The quota has no estimate and has seen no real usage, so calls that state no size run one at a time.
    Cold,
    /// The store was away or has lost data, and the calls that still run are taking their slots back.
    Recovering,
    /// The store does not answer, or cannot be reached.
    Unavailable(crate::Error),
    /// Somebody reported a 429.
    RateLimited,
    /// Earlier callers are about to go.
    Turn,
    /// A process does not let go of the local state, most likely because it is stopped.
    Locked {
        /// That process.
        pid: i32,
    },
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.reason {
            Reason::Tokens { needed, available } => write_shortage(f, "tokens", *needed, *available),
            Reason::InputTokens { needed, available } => write_shortage(f, "input tokens", *needed, *available),
            Reason::OutputTokens { needed, available } => write_shortage(f, "output tokens", *needed, *available),
            Reason::Requests => f.write_str("the budget of requests is spent"),
            Reason::Slots { holders } if holders.len() <= 4 => {
                write!(f, "every slot is held, by {}", text::list(holders))
            }
            Reason::Slots { holders } => write!(f, "all {} slots are held", holders.len()),
            Reason::Cold => write!(f, "calls run one at a time until one has reported its usage ({STATE_A_SIZE})"),
            Reason::Recovering => f.write_str("the store is back, and running calls get their slots first"),
            Reason::Unavailable(error) => error.fmt(f),
            Reason::RateLimited => f.write_str("the provider answered 429"),
            Reason::Turn => f.write_str("it is not this call's turn"),
            Reason::Locked { pid } => write!(f, "pid {pid} keeps the state locked, and may be stopped"),
        }?;
        if self.ahead > 0 { write!(f, ", with {} ahead", text::count(self.ahead, "call")) } else { Ok(()) }
    }
}

fn write_shortage(f: &mut fmt::Formatter<'_>, unit: &str, needed: u64, available: i64) -> fmt::Result {
    match available {
        ..0 => write!(f, "the call needs {needed} {unit} and the budget is {} in debt", available.unsigned_abs()),
        _ => write!(f, "the call needs {needed} {unit} and {available} are free"),
    }
}

/// Something that the user should hear of. Unless [`Builder::on_notice`](super::Builder::on_notice) says otherwise,
/// each is one line on standard error.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// Sent when a wait starts, when its reason changes, and every half minute.
    Waiting {
        /// Why.
        wait: Wait,
        /// The time until the caller gives up.
        left: Duration,
    },
    /// The stored state was unusable, and the quota starts afresh.
    Rebuilt {
        /// What was wrong with it.
        why: String,
        /// Where it is now.
        kept: String,
    },
    /// Calls that stated no size have ended, died or fallen silent without reporting their usage. Whoever uses the
    /// quota next hears of a call that cannot be told itself.
    Unmetered {
        /// How many.
        calls: usize,
        /// What they were charged in all.
        tokens: u64,
    },
    /// More was spent than the cap on debt allows for, and later calls will not wait for the rest.
    Forgiven {
        /// The part that was not charged.
        tokens: u64,
        /// The cap.
        max_debt: Duration,
    },
    /// The store had lost a call that was running. It has its lease back, and its reservation was charged again.
    Rejoined(LeaseId),
    /// The quota was reset under a call that is still running, so that call holds no slot.
    Lost(LeaseId),
    /// The store failed where no caller could be told: in renewing a lease, or in dropping a permit.
    Trouble(crate::Error),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waiting { wait, left } => match wait.expected {
                Some(expected) => write!(f, "waiting about {} (at most {}): {wait}", human(expected), human(*left)),
                None => write!(f, "waiting at most {}: {wait}", human(*left)),
            },
            Self::Rebuilt { why, kept } => write!(f, "the state {why}, so it was set aside as {kept} and rebuilt"),
            Self::Unmetered { calls, tokens } => {
                let calls = text::count(*calls, "call");
                write!(f, "no usage was reported for {calls}, so {tokens} tokens were charged; {STATE_A_SIZE}")
            }
            Self::Forgiven { tokens, max_debt } => write!(
                f,
                "{tokens} tokens of debt were forgiven, so that no call waits over {} for them; raise `max_debt` to wait them out",
                human(*max_debt)
            ),
            Self::Rejoined(lease) => write!(f, "the store had lost lease {lease}, and may have lost other usage too"),
            Self::Lost(lease) => write!(f, "lease {lease} is no longer in the store, so its call holds no slot"),
            Self::Trouble(error) => error.fmt(f),
        }
    }
}

/// Why a quota did not do what was asked.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The deadline came before the call's turn.
    TimedOut {
        /// The quota's name.
        quota: String,
        /// How long the caller waited.
        waited: Duration,
        /// What still held it back.
        wait: Wait,
    },
    /// The settings are wrong, or the store cannot be used or was still away at the deadline. No call is ever admitted without the store.
    Failed(crate::Error),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TimedOut { quota, waited, wait } => {
                write!(f, "quota {quota}: gave up after {}: {wait}", human(*waited))?;
                wait.expected.iter().try_for_each(|more| write!(f, "; it would take about {} more", human(*more)))
            }
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Error> for crate::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::TimedOut { ref quota, .. } => Self::new(error.to_string())
                .with_kind(crate::error::ErrorKind::QuotaTimeout)
                .hint(format!("raise --max-wait, or see who has the quota: preflight quota status {quota}")),
            Error::Failed(error) => error,
        }
    }
}
