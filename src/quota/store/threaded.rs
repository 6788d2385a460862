//! Operations on a local store run in order on one [`Background`] thread, so that a hung disk holds only that one.

use std::{
    sync::{
        Arc, OnceLock,
        mpsc::{self, Sender, SyncSender},
    },
    time::{Duration, Instant},
};

use super::{Deadlines, Health, LocalStore, OPERATION_TIMEOUT, Store, StoreFailure, Waker};
use crate::{
    Error, Result,
    error::ErrorContext,
    host::{background::Background, watch},
    quota::{
        LeaseId, Notice, Reason, Wait,
        rule::{Operation, Outcome},
    },
};

/// How [`watch`] names an operation that is not left to that thread.
pub const INLINE_ADMISSION: &str = "an admission";

pub struct ThreadedStore {
    store: Arc<LocalStore>,
    /// The thread starts with the first operation, and ends when this is dropped and no job is left.
    jobs: OnceLock<Result<Sender<StoreJob>>>,
}

struct StoreJob {
    operation: Operation,
    deadlines: Deadlines,
    reply: SyncSender<(Result<Outcome>, Vec<Notice>)>,
}

impl StoreJob {
    fn run(self, store: &LocalStore) {
        // An end is recorded however late. Anything else is void once its caller has given up.
        if Instant::now() >= self.deadlines.disk && self.operation.ended().is_none() {
            return;
        }
        let mut notices = Vec::new();
        let outcome = store.apply(&self.operation, self.deadlines.answer, &mut notices);
        let abandoned = self.reply.send((outcome, notices)).is_err();
        if abandoned && let Some(call) = self.operation.call() {
            let undo = Operation::cancel(call.id);
            let _ = store.apply(&undo, Instant::now() + OPERATION_TIMEOUT, &mut Vec::new());
        }
    }
}

impl ThreadedStore {
    pub fn new(store: LocalStore) -> Self {
        Self { store: Arc::new(store), jobs: OnceLock::new() }
    }

    fn start(&self) -> Result<Sender<StoreJob>> {
        let (sender, jobs) = mpsc::channel::<StoreJob>();
        let store = self.store.clone();
        let work = move || jobs.into_iter().for_each(|job| job.run(&store));
        std::thread::Builder::new().name("quota store".into()).spawn(work).context(|| "cannot start a thread")?;
        Ok(sender)
    }
}

impl Store for ThreadedStore {
    fn apply(
        &self,
        operation: &Operation,
        deadlines: Deadlines,
        notify: &dyn Fn(Notice),
    ) -> Result<Outcome, StoreFailure> {
        let (reply, replies) = Background::channel();
        let jobs = self.jobs.get_or_init(|| self.start()).as_ref().map_err(Error::clone)?;
        let job = StoreJob { operation: operation.clone(), deadlines, reply };
        jobs.send(job).map_err(|_| Error::new("the store's thread panicked"))?;

        let left = || deadlines.disk.saturating_duration_since(Instant::now());
        let hung = || Error::new(format!("the disk of {} does not answer", self.store.path.display()));
        let mut received = replies.wait(left().min(OPERATION_TIMEOUT));
        if received.is_err() && !left().is_zero() {
            if let Operation::Acquire { .. } = operation {
                let wait = Wait { reason: Reason::Unavailable(hung()), ahead: 0, expected: None };
                notify(Notice::Waiting { wait, left: left() });
            }
            received = replies.wait(left());
        }
        let (outcome, notices) = received.map_err(|_| hung())?;
        notices.into_iter().for_each(notify);
        Ok(outcome?)
    }

    fn apply_inline(&self, operation: &Operation, notify: &dyn Fn(Notice)) -> Option<Outcome> {
        let jobs = self.jobs.get()?.as_ref().ok()?;
        let mut notices = Vec::new();
        let apply = || self.store.apply_unwritten(operation, &mut notices);
        let outcome = watch::on(INLINE_ADMISSION, &self.store.path, apply)?;
        // This changes nothing, and has the result written however late the thread gets to it.
        let write = Operation::Renew(Vec::new());
        let deadlines = Deadlines::new(OPERATION_TIMEOUT, Duration::MAX);
        let _ = jobs.send(StoreJob { operation: write, deadlines, reply: Background::channel().0 });
        notices.into_iter().for_each(notify);
        Some(outcome)
    }

    fn health(&self) -> Result<Health> {
        self.store.health()
    }

    fn liveness_file(&self, id: LeaseId) -> Result<Option<std::fs::File>> {
        self.store.liveness_file(id).map(Some)
    }

    fn waker(&self, id: LeaseId) -> Waker<'_> {
        super::local::waker(id)
    }

    fn wake(&self, id: LeaseId) {
        let _ = super::local::wake(id);
    }
}
