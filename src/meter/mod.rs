//! A relay between a run and its providers, which records each model request and may pace it through a quota.
//!
//! It forwards bytes, holds no keys and retries nothing. A request takes this way:
//!
//! 1. `connection` takes it from a client: as a proxy, inside a tunnel that `authority` lets it open, or at a base URL.
//! 2. If it is for a model, `forward` reads it, and `queue` has it wait for a turn from `pacer`.
//! 3. `upstream` sends it along its `route`.
//! 4. `reply` reads a copy of the answer as it passes, and `exchange` settles the turn and makes a `record`.
//!
//! All connections share one thread, and leave whatever may block to others. The exception is reading a local quota,
//! for a turn that is free: two changes of thread would take longer than all the rest of the request's way.

mod authority;
mod body;
mod connection;
mod decoder;
pub mod environment;
mod estimate;
mod exchange;
mod forward;
mod jobs;
mod pacer;
mod queue;
mod record;
mod reply;
mod request;
mod resolver;
mod route;
mod stream;
mod tally;
mod trace;
mod upstream;

use std::{
    net::TcpListener,
    num::NonZeroU64,
    sync::Arc,
    time::{Duration, Instant},
};

pub use authority::{Authority, new_token};
pub use connection::{BaseUrl, Entrance, ProxyAccess};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::{Mutex, MutexGuard};
pub use record::{LogFile, Record};
pub use route::{Origin, Route};
pub use tally::{Tally, Usage};
use tokio::{
    runtime::Handle,
    sync::{Notify, Semaphore},
};
pub use trace::{REQUESTS, TRACE_SOURCE, newer_format};

use self::{
    jobs::{Jobs, Pool},
    pacer::Pacer,
};
use crate::{
    Result,
    error::ErrorContext,
    host::{
        Env,
        background::{Background, Timeouts, poll_until},
        stdio::say,
        watch,
    },
    profile::Profile,
    quota::{INLINE_ADMISSION, Notice, Quota},
};

/// How the refusal of a request over the budget starts. Agents quote it in their traces.
pub const BUDGET_SPENT: &str = "this run has used its budget";

/// How long the last settlements may take. Each gives up on a store that is away after 30 seconds.
const STOP_TIMEOUT: Duration = Duration::from_secs(35);
/// Each request that waits for its turn has a thread, and a quota takes 10,000. Look-ups must still find one.
const MAX_WAITERS: usize = 11_000;
/// How many turns are settled at once. That matters only with a store that is far away.
const MAX_SETTLEMENTS: usize = 8;
/// The least time between two messages that requests are waiting.
const WAIT_NOTICE_INTERVAL: Duration = Duration::from_secs(30);

pub struct Config {
    pub listener: TcpListener,
    pub entrance: Entrance,
    pub quota: Option<Quota>,
    /// Requests are refused once this many tokens are used.
    pub budget: Option<NonZeroU64>,
    /// It is called on a thread that may block.
    pub on_record: Box<dyn Fn(Record) + Send + Sync>,
}

/// What all connections share.
struct Relay {
    entrance: Entrance,
    pacer: Option<Arc<Pacer>>,
    budget: Option<NonZeroU64>,
    on_record: Box<dyn Fn(Record) + Send + Sync>,
    /// One thread calls `on_record`, so the records keep their order and wait for no quota.
    recording: Jobs,
    parked: queue::Parked,
    uploads: Arc<Semaphore>,
    tally: Mutex<Tally>,
    runtime: Handle,
    stop: Notify,
}

/// A handle on a running relay.
#[derive(Clone)]
pub struct Meter {
    relay: Arc<Relay>,
    thread: Arc<Mutex<Background<()>>>,
}

impl Meter {
    /// Its threads keep the rights of the calling one, so it reaches no more than that user could.
    pub fn start(Config { listener, entrance, quota, budget, on_record }: Config) -> Result<Self> {
        let failed = || "cannot start the meter";
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_io().enable_time().max_blocking_threads(MAX_WAITERS).build().context(failed)?;
        let recording = Pool::new(1).context(failed)?;
        let settling = Pool::new(MAX_SETTLEMENTS).context(failed)?;
        listener.set_nonblocking(true).context(failed)?;
        let listener = {
            let _entered = runtime.enter();
            tokio::net::TcpListener::from_std(listener).context(failed)?
        };
        let relay = Arc::new(Relay {
            entrance,
            pacer: quota.map(|quota| Arc::new(Pacer::new(quota, settling.jobs()))),
            budget,
            on_record,
            recording: recording.jobs(),
            parked: queue::Parked::default(),
            uploads: Semaphore::new(forward::MAX_UPLOADS).into(),
            tally: Mutex::default(),
            runtime: runtime.handle().clone(),
            stop: Notify::new(),
        });
        relay.spawn(connection::accept(relay.clone(), listener));
        let served = relay.clone();
        let thread = Background::spawn_with(std::thread::Builder::new().name("meter".into()), move || {
            runtime.block_on(served.stop.notified());
            served.parked.clear();
            // What it may still be waiting for is a name's look-up, or a waiter's leaving the queue.
            runtime.shutdown_timeout(Duration::from_secs(1));
            recording.finish(watch::TIMEOUT);
            settling.finish(STOP_TIMEOUT);
        })?;
        Ok(Self { relay, thread: Arc::new(Mutex::new(thread)) })
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.relay.tally.lock()
    }

    /// Says why it can serve no more requests, in words that follow "the meter".
    pub fn failure(&self) -> Option<String> {
        if self.tally().has_crashed {
            return Some("crashed, which is a bug in preflight".into());
        }
        let limit = self.relay.pacer.as_ref()?.max_wait().max(watch::TIMEOUT);
        let stuck = watch::longer_than(limit).into_iter().find(|call| call.operation == INLINE_ADMISSION)?;
        Some(format!("is stuck: {stuck}"))
    }

    /// Sends no more requests, and waits for those in flight, up to `timeout`.
    pub fn drain(&self, timeout: Duration) {
        self.tally().is_draining = true;
        if self.tally().in_flight > 0 && poll_until(timeout, || self.tally().in_flight == 0) {
            // The end of the last reply may follow its last event.
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Closes every connection, and waits for their turns to be settled and their records to be made.
    pub fn stop(&self) {
        self.relay.stop.notify_one();
        let _ = self.thread.lock().wait_with(Timeouts { total: STOP_TIMEOUT, stall: watch::TIMEOUT });
    }
}

impl Relay {
    /// Starts a task. If it panics, the whole meter stops: its counts could no longer be trusted.
    fn spawn(self: &Arc<Self>, task: impl Future + Send + 'static) {
        struct Guard(Arc<Relay>);
        impl Drop for Guard {
            fn drop(&mut self) {
                if std::thread::panicking() {
                    self.0.tally.lock().has_crashed = true;
                    self.0.stop.notify_one();
                }
            }
        }
        let relay = self.clone();
        self.runtime.spawn(async move {
            let _guard = Guard(relay);
            task.await;
        });
    }
}

/// Opens a quota for a meter. Many of its requests may wait, so that is said only now and then.
pub fn open_quota(profile: &Profile, name: &str, env: &Env, offline: bool) -> Result<Quota> {
    let builder = profile.quota_builder(name, env)?;
    let name = name.to_owned();
    let last_wait = Mutex::new(None::<Instant>);
    let listener = move |notice: &Notice| {
        if let Notice::Waiting { .. } = notice {
            let mut last_wait = last_wait.lock();
            if last_wait.is_some_and(|said| said.elapsed() < WAIT_NOTICE_INTERVAL) {
                return;
            }
            *last_wait = Some(Instant::now());
        }
        say(&format!("quota {name}: {notice}"));
    };
    builder.on_notice(listener).open()?.unless_offline(offline)
}

/// Each stream takes two descriptors. Children inherit the limit, so this must come after the command has started.
pub fn raise_descriptor_limit() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}
