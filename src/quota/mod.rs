//! A limiter for calls to a model's API, shared between threads, processes or machines, that cannot deadlock.
//!
//! A [`Quota`] limits tokens and requests per window, and calls in flight. Reserve an estimate, make the call, then
//! settle with what it really used:
//!
//! ```
//! use preflight::quota::Quota;
//! # let scratch = tempfile::tempdir()?;
//! # let call_the_model = || 27_412;
//!
//! let quota = Quota::builder("glm").tokens(120_000).concurrency(4)
//! #   .folder(scratch.path())
//!     .open()?;
//! let permit = quota.acquire(30_000)?;
//! let used = call_the_model();
//! permit.settle(used)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The async methods work on any executor, and dropping a waiting future gives up its place:
//!
//! ```
//! use std::time::Duration;
//! use preflight::quota::{Error, Quota, Request};
//! # async fn call_the_model() -> u64 { 27_412 }
//!
//! async fn ask(quota: &Quota) -> Result<(), Error> {
//!     let permit = quota.acquire_async(Request::estimated().max_wait(Duration::from_secs(90))).await?;
//!     let used = call_the_model().await;
//!     permit.settle_async(used).await
//! }
//! # let scratch = tempfile::tempdir()?;
//! # let quota = Quota::builder("glm").tokens(120_000).folder(scratch.path()).open()?;
//! # tokio::runtime::Builder::new_current_thread().build()?.block_on(ask(&quota))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # The rule
//!
//! - Each budget refills evenly, once a window. Waiters go in order of arrival.
//! - Input and output may have budgets of their own. [`Request::split`] and [`Permit::settle_split`] give them apart,
//!   and a plain total counts in full as each.
//! - A call larger than the whole budget goes when the budget is full. The debt that it leaves is capped, by default so
//!   that the next call waits at most two windows. The rest is forgiven, with a [`Notice`].
//! - Until real usage has been seen, calls that state no size run one at a time, unless there is a
//!   [`Builder::estimate`]. One that never reports its usage pays that estimate, or a quarter of the budget.
//! - A waiter says why it waits (see [`Notice`]), and gives up at a deadline with [`Error::TimedOut`].
//! - A slot is free again when its [`Permit`] is settled or dropped, or its process dies.
//!
//! Quotas of one name in one store are one quota, whether they are opened here or by `preflight quota`. The default
//! store is a local file, and [`Builder::store`] names a Redis instead. `docs/quota.md` has the exact bounds.
#![warn(missing_docs)]

mod builder;
mod holder;
mod notice;
mod permit;
mod presence;
mod request;
mod rule;
mod settings;
mod status;
mod store;
#[cfg(test)]
mod tests;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

pub use builder::Builder;
pub use holder::{Holder, LEASE_VARIABLE, LeaseId};
pub use notice::{Error, Notice, Reason, Wait};
pub use permit::Permit;
pub(crate) use presence::Presence;
pub use request::Request;
pub(crate) use request::{Cost, LeaseOwner};
use rule::{Limits, Operation, Outcome, micros};
pub(crate) use rule::{TokenCounts, UsagePart};
pub(crate) use settings::Settings;
pub use status::{Budget, Caller, Status};
use store::{Deadlines, OPERATION_TIMEOUT, Store, StoreFailure};
pub(crate) use store::{Health, INLINE_ADMISSION, StateFlaw};

#[doc(inline)]
pub use crate::error::Error as Cause;

/// How long a settlement or a 429 waits for a store that is away, unless `max_wait` is shorter.
const REPORT_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause between attempts on a store that is away.
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// A handle on a quota. Clones are cheap, and share their files and connections.
#[derive(Clone)]
pub struct Quota(Arc<Shared>);

struct Shared {
    name: String,
    settings: Settings,
    limits: Limits,
    store: Box<dyn Store>,
    /// This host's name, if the store is shared with others.
    host: Option<String>,
    /// The leases that this process runs inside.
    outer_leases: Vec<LeaseId>,
    listener: builder::Listener,
    renewals: Mutex<permit::Renewals>,
}

impl Quota {
    /// Starts to describe a quota in code. `Builder::from_profile` reads one from a profile instead.
    pub fn builder(name: &str) -> Builder {
        Builder::new(name, Settings::default())
    }

    /// Blocks until the call may go, or its deadline comes.
    pub fn acquire(&self, request: impl Into<Request>) -> Result<Permit, Error> {
        self.wait_for_turn(&request.into(), &|| true)
    }

    /// [`acquire`](Self::acquire), without blocking the executor. The wait starts at once, on a thread of its own.
    pub fn acquire_async<R: Into<Request>>(
        &self,
        request: R,
    ) -> impl Future<Output = Result<Permit, Error>> + Send + use<R> {
        let quota = self.clone();
        let request = request.into();
        in_background(move |wanted| quota.wait_for_turn(&request, wanted))
    }

    /// Reports a provider's 429, which holds every caller back for `retry_after`, up to an hour. Without one, it is a
    /// minute, or a window if that is shorter.
    pub fn hold(&self, retry_after: Option<Duration>) -> Result<(), Error> {
        self.report(&self.hold_for(retry_after)).map(drop).map_err(|cause| self.failure(cause))
    }

    /// Like [`hold`](Self::hold), for a caller that goes on whether or not the store has heard.
    pub(crate) fn hold_or_warn(&self, retry_after: Option<Duration>) {
        if let Err(cause) = self.report(&self.hold_for(retry_after)) {
            self.warn(cause);
        }
    }

    fn hold_for(&self, retry_after: Option<Duration>) -> Operation {
        Operation::Hold(micros(retry_after.unwrap_or(self.0.settings.window().min(Duration::from_secs(60)))))
    }

    /// The budget, the holders and the queue. It changes nothing in the store.
    pub fn status(&self) -> Result<Status, Error> {
        match self.apply(&Operation::Look(self.0.limits)).map_err(|cause| self.failure(cause))? {
            Outcome::Seen(state) => Ok(Status::of(&self.0.name, &state)),
            other => unreachable!("a look ended in {other:?}"),
        }
    }

    /// Forgets all usage, debt, holders and holds. Waiters join the queue again by themselves.
    pub fn reset(&self) -> Result<(), Error> {
        self.apply(&Operation::Reset).map(drop).map_err(|cause| self.failure(cause))
    }

    /// Sets damaged state aside, as every operation but [`status`](Self::status) does.
    pub(crate) fn repair(&self) -> Result<(), Error> {
        self.apply(&Operation::Renew(Vec::new())).map(drop).map_err(|cause| self.failure(cause))
    }

    /// Ends a lease that another process acquired.
    pub(crate) fn settle(&self, id: LeaseId, used: Option<TokenCounts>) -> Result<(), Error> {
        match self.report(&Operation::End { id, used }).map_err(|cause| self.failure(cause))? {
            Outcome::Done { unknown } if unknown.is_empty() => Ok(()),
            _ => Err(self.failure(Cause::new(format!(
                "there is no lease {id}: it was settled or reset, or its holder has ended"
            )))),
        }
    }

    /// Unlike [`status`](Self::status), this waits for no lock.
    pub(crate) fn health(&self) -> Result<Health, Cause> {
        self.0.store.health()
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.0.host.is_some()
    }

    /// Closes idle connections, so that a forked child can make its own.
    pub(crate) fn disconnect(&self) {
        self.0.store.disconnect();
    }

    fn apply(&self, operation: &Operation) -> Result<Outcome, Cause> {
        Ok(self.attempt(operation, Deadlines::new(OPERATION_TIMEOUT, OPERATION_TIMEOUT))?)
    }

    /// Applies an operation whose loss would leave the quota too generous, and so tries again while the store is away.
    fn report(&self, operation: &Operation) -> Result<Outcome, Cause> {
        let deadline = Instant::now() + self.0.settings.max_wait().min(REPORT_TIMEOUT);
        let mut may_be_done = false;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            match self.attempt(operation, Deadlines::new(OPERATION_TIMEOUT, left)) {
                // The lease is unknown because an earlier attempt has ended it.
                Ok(_) if may_be_done => return Ok(Outcome::DONE),
                Ok(outcome) => return Ok(outcome),
                Err(StoreFailure::Unanswered(_)) if Instant::now() < deadline => may_be_done = true,
                Err(StoreFailure::Unreachable(_)) if Instant::now() < deadline => std::thread::sleep(RETRY_INTERVAL),
                Err(failure) => return Err(failure.into()),
            }
        }
    }

    fn attempt(&self, operation: &Operation, deadlines: Deadlines) -> Result<Outcome, StoreFailure> {
        self.0.store.apply(operation, deadlines, &|notice| self.notify(notice))
    }

    fn notify(&self, notice: Notice) {
        (self.0.listener)(&notice);
    }

    /// Tells the listener of an error that has no caller to go to.
    pub(crate) fn warn(&self, cause: Cause) {
        self.notify(Notice::Trouble(cause));
    }

    /// The error for a caller, which names the quota.
    fn failure(&self, cause: Cause) -> Error {
        Error::Failed(cause.at(self))
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "quota {}", self.0.name)
    }
}

impl fmt::Debug for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Quota").field("name", &self.0.name).field("settings", &self.0.settings).finish_non_exhaustive()
    }
}

/// Where local quotas live, under preflight's state directory.
pub(crate) fn dir_in(state: &Path) -> PathBuf {
    state.join("quota")
}

/// Does `work` on a new thread. Its argument says whether anybody still waits for the result.
fn in_background<T: Send + 'static>(
    work: impl FnOnce(&dyn Fn() -> bool) -> Result<T, Error> + Send + 'static,
) -> impl Future<Output = Result<T, Error>> + Send + 'static {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let started = std::thread::Builder::new().name("quota".into()).spawn(move || {
        let result = work(&|| !sender.is_closed());
        let _ = sender.send(result);
    });
    async move {
        started.map_err(|error| Cause::new(format!("cannot start a thread: {error}")))?;
        receiver.await.map_err(|_| Cause::new("the quota's thread panicked"))?
    }
}
