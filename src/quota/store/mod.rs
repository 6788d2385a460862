//! Where a quota's state lives. A store puts operations in one order, gives them a time, and wakes the next waiter.

mod local;
mod lock;
#[cfg(feature = "redis")]
mod redis;
mod state_file;
mod threaded;

use std::{
    fs::File,
    time::{Duration, Instant},
};

pub use local::LocalStore;
#[cfg(feature = "redis")]
pub use redis::RedisStore;
use serde::{Deserialize, de::DeserializeOwned};
pub use threaded::{INLINE_ADMISSION, ThreadedStore};

use super::{
    LeaseId, Notice,
    rule::{Micros, Operation, Outcome, State},
};
use crate::{Error, Result, host::process::Process};

/// The version of the stored state, of the operations, and of the rule that joins them.
pub const FORMAT: u32 = 3;

/// How long a store may take over one operation.
pub const OPERATION_TIMEOUT: Duration = Duration::from_secs(5);

/// When to give up on one operation.
#[derive(Clone, Copy)]
pub struct Deadlines {
    /// For a server's answer, or for another process to release the lock.
    pub answer: Instant,
    /// For a disk that has hung. That operation cannot be tried again, so it gets all the time that its caller has.
    pub disk: Instant,
}

impl Deadlines {
    /// `answer` from now, and for a disk `total`, or a little more than `answer` if that is longer.
    pub fn new(answer: Duration, total: Duration) -> Self {
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        let now = Instant::now();
        Self { answer: now + answer, disk: now + total.clamp(answer + Duration::from_secs(2), YEAR) }
    }
}

/// Why an operation has no outcome.
pub enum StoreFailure {
    /// The server could not be reached, or is not ready. That may pass.
    Unreachable(Error),
    /// The server did not answer in time. That may pass too, and it may yet carry the operation out.
    Unanswered(Error),
    /// Another attempt would not help.
    Permanent(Error),
}

impl From<Error> for StoreFailure {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

impl From<StoreFailure> for Error {
    fn from(failure: StoreFailure) -> Self {
        let (StoreFailure::Unreachable(error) | StoreFailure::Unanswered(error) | StoreFailure::Permanent(error)) =
            failure;
        error
    }
}

pub trait Store: Send + Sync {
    /// Applies `operation` at the store's own time. A `Look` writes nothing, so it neither upgrades nor repairs the state.
    fn apply(
        &self,
        operation: &Operation,
        deadlines: Deadlines,
        notify: &dyn Fn(Notice),
    ) -> Result<Outcome, StoreFailure>;

    /// Applies `operation` on this thread, if that needs no wait for a server, a lock or a write. A failure is `None` too.
    fn apply_inline(&self, _operation: &Operation, _notify: &dyn Fn(Notice)) -> Option<Outcome> {
        None
    }

    /// What the next call would find. It takes no lock, and writes nothing.
    fn health(&self) -> Result<Health>;

    /// A file that keeps lease `id` from counting as dead while any process has it open, if the store has such a thing.
    fn liveness_file(&self, _id: LeaseId) -> Result<Option<File>> {
        Ok(None)
    }

    /// Starts to listen for the turn of call `id`, which another caller's operation may bring.
    fn waker(&self, id: LeaseId) -> Waker<'_>;

    /// Wakes call `id` if it listens. A failure only delays its next poll.
    fn wake(&self, id: LeaseId);

    /// Closes idle connections.
    fn disconnect(&self) {}
}

/// Blocks until woken, or for the time given. A lost wake-up only delays the next poll.
pub type Waker<'a> = Box<dyn Fn(Duration) + 'a>;

/// The waiter to wake, now that an operation has had `outcome`.
fn to_wake(state: &State, operation: &Operation, outcome: &Outcome) -> Option<LeaseId> {
    match (operation, outcome) {
        (
            Operation::End { .. }
            | Operation::Settle { .. }
            | Operation::SettleCost { .. }
            | Operation::Acquire { queue_ttl: None, .. }
            | Operation::Retry { queue_ttl: None, .. },
            _,
        )
        | (_, Outcome::Admitted { .. }) => state.next_up(),
        _ => None,
    }
}

pub enum Health {
    /// The state is usable, and this much is left of a provider's Retry-After.
    Healthy {
        hold: Duration,
    },
    Flawed(StateFlaw),
    /// A stopped process has the lock.
    Locked(Process),
}

impl Health {
    fn of(found: Result<State, StateFlaw>, now: Micros) -> Self {
        found.map_or_else(Self::Flawed, |mut state| {
            state.advance(now);
            Self::Healthy { hold: Duration::from_micros(state.hold) }
        })
    }
}

/// Why stored state cannot be used.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StateFlaw {
    Truncated,
    Garbage,
    OtherBoot,
    Future,
    /// The one flaw that is not repaired: the state is refused and left alone.
    Newer(u32),
}

impl StateFlaw {
    /// Completes "the state …".
    pub fn describe(&self) -> String {
        match self {
            Self::Truncated => "is truncated".into(),
            Self::Garbage => "is unreadable".into(),
            Self::OtherBoot => "is from another boot".into(),
            Self::Future => "is stamped in the future".into(),
            Self::Newer(format) => {
                format!("has format {format}, from a newer preflight; this one reads up to {FORMAT}")
            }
        }
    }

    /// What `status` says of damaged state. It shows the fresh state that the next call will find.
    fn notice(&self) -> Notice {
        Notice::Trouble(Error::new(format!("the state {}, so the next call will set it aside", self.describe())))
    }

    /// The error for newer state at `place`.
    fn refusal(&self, place: impl std::fmt::Display) -> Error {
        Error::new(format!("{place} {}", self.describe())).hint("upgrade preflight")
    }
}

/// Reads a JSON object that has its format in `schema`. Formats 2 and 3 added fields, which have defaults, and format 3
/// lets a list of three stand for a number of tokens.
fn decode<T: DeserializeOwned>(bytes: &[u8], schema: impl Fn(&T) -> u32) -> Result<T, StateFlaw> {
    #[derive(Deserialize)]
    struct Version {
        schema: u32,
    }
    match serde_json::from_slice(bytes) {
        Ok(record) if (1..=FORMAT).contains(&schema(&record)) => Ok(record),
        _ => Err(match serde_json::from_slice(bytes) {
            Ok(Version { schema }) if schema > FORMAT => StateFlaw::Newer(schema),
            Err(error) if error.is_eof() => StateFlaw::Truncated,
            _ => StateFlaw::Garbage,
        }),
    }
}
