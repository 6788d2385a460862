//! An admitted call, and the renewal of its lease in a shared store.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fmt,
    fs::File,
    process::Command,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use super::{
    Cause, Cost, Error, LEASE_VARIABLE, LeaseId, Notice, Quota, RETRY_INTERVAL, Shared,
    rule::{Call, Limits, Operation, Outcome, TokenCounts, TokenKind, UsagePart, micros},
    store::{Deadlines, OPERATION_TIMEOUT},
};

/// The right to make one call. It holds a slot until it is settled or dropped, or its process dies.
///
/// Dropping it blocks as settling does, and leaves the reservation as the call's cost. A call that stated no size then
/// pays at least the quota's estimate, or a quarter of the budget, with a [`Notice::Unmetered`].
#[must_use = "dropping a permit gives up its slot"]
pub struct Permit {
    quota: Quota,
    admission: AdmittedCall,
    ended: bool,
}

/// All that it takes to restore a lease that the store has lost.
#[derive(Clone)]
struct AdmittedCall {
    call: Call,
    reserved: TokenCounts,
    time: Instant,
}

impl AdmittedCall {
    fn rejoin(&self, limits: Limits) -> Operation {
        Operation::Rejoin { limits, call: self.call.clone(), reserved: self.reserved, age: micros(self.time.elapsed()) }
    }
}

impl Permit {
    pub(super) fn new(quota: &Quota, call: Call, reserved: TokenCounts) -> Self {
        let admission = AdmittedCall { call, reserved, time: Instant::now() };
        if quota.is_shared() && admission.call.holder.followed.is_none() {
            quota.start_renewing(admission.clone());
        }
        Self { quota: quota.clone(), admission, ended: false }
    }

    /// Its name in [`Status`](super::Status).
    pub fn lease(&self) -> LeaseId {
        self.admission.call.id
    }

    /// The tokens set aside for the call.
    pub fn reserved(&self) -> u64 {
        self.admission.reserved.total
    }

    /// Ends the call, and refunds or charges the difference between `used` and the reservation. If the store is away,
    /// it tries for 30 seconds, or `max_wait` if that is less.
    pub fn settle(self, used: u64) -> Result<(), Error> {
        self.settle_counts(TokenCounts::unsplit(used))
    }

    /// [`settle`](Self::settle), without blocking the executor. It goes ahead whether or not it is awaited.
    pub fn settle_async(self, used: u64) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        super::in_background(move |_| self.settle(used))
    }

    /// [`settle`](Self::settle), with input and output apart, for a quota that has a budget for either.
    pub fn settle_split(self, input: u64, output: u64) -> Result<(), Error> {
        self.settle_counts(TokenCounts::split(input, output))
    }

    /// [`settle_split`](Self::settle_split), without blocking the executor. It goes ahead whether or not it is awaited.
    pub fn settle_split_async(
        self,
        input: u64,
        output: u64,
    ) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        super::in_background(move |_| self.settle_split(input, output))
    }

    fn settle_counts(mut self, used: TokenCounts) -> Result<(), Error> {
        self.end(Some(used)).map_err(|cause| self.quota.failure(cause))
    }

    /// Lets calls that `command` makes on the same quota borrow this slot, so that they cannot wait on their parent.
    pub fn share_with<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let outer = self.quota.0.outer_leases.iter().copied().filter(|id| *id != self.lease());
        let leases: Vec<_> = outer.chain([self.lease()]).map(|id| id.to_string()).collect();
        command.env(LEASE_VARIABLE, leases.join(","))
    }

    /// Ends a call with the usage that was read from its output. The call has run, so a failure is only a warning.
    pub(crate) fn settle_metered(mut self, parts: Vec<UsagePart>, is_complete: bool) {
        if let Err(cause) = self.end_with(&Operation::Settle { id: self.lease(), parts, is_complete }) {
            self.quota.warn(cause);
        }
    }

    /// Ends a call with what it really took of each budget. The call has run, so a failure is only a warning.
    pub(crate) fn settle_cost(mut self, cost: Cost) {
        let end = Operation::SettleCost { id: self.lease(), tokens: cost.token_counts(), requests: cost.weight() };
        if let Err(cause) = self.end_with(&end) {
            self.quota.warn(cause);
        }
    }

    /// A file that keeps the slot taken if this process dies, for as long as any other has it open.
    pub(crate) fn liveness_file(&self) -> crate::Result<Option<File>> {
        self.quota.0.store.liveness_file(self.lease())
    }

    /// Leaves the lease to the process that it follows.
    pub(crate) fn detach(mut self) {
        self.ended = true;
    }

    /// Renews a followed lease in a shared store, until it is settled or that process ends.
    pub(crate) fn keep_alive(self) {
        let holder = &self.admission.call.holder;
        let mut renewed = Instant::now();
        while holder.followed.is_some_and(|identity| identity.is_running(holder.pid) == Some(true)) {
            std::thread::sleep(RETRY_INTERVAL);
            if renewed.elapsed() < self.quota.renewal_interval() {
                continue;
            }
            match self.quota.renew(vec![self.lease()]) {
                Ok(unknown) if unknown.is_empty() => renewed = Instant::now(),
                // Another process settles this lease, so one that is gone must not rejoin.
                Ok(_) => return self.detach(),
                Err(_) => {}
            }
        }
        // The holder has died, and nobody reads what this process says. If ending the lease could bring a notice, it is
        // left to lapse, so that the next caller hears it.
        let size = self.admission.call.tokens;
        let budgets = self.quota.0.limits.tokens;
        let may_exceed = |kind| budgets[kind].is_some_and(|budget| size.is_none_or(|size| size[kind] > budget.get()));
        if TokenKind::ALL.into_iter().any(may_exceed) {
            self.detach();
        }
    }

    fn end(&mut self, used: Option<TokenCounts>) -> Result<(), Cause> {
        self.end_with(&Operation::End { id: self.lease(), used })
    }

    fn end_with(&mut self, end: &Operation) -> Result<(), Cause> {
        self.ended = true;
        let quota = &self.quota;
        quota.0.renewals.lock().leases.remove(&self.lease());
        let is_lost = quota.report(end)? != Outcome::DONE && self.admission.call.holder.followed.is_none();
        if is_lost && let Outcome::Admitted { .. } = quota.report(&self.admission.rejoin(quota.0.limits))? {
            quota.notify(Notice::Rejoined(self.lease()));
            quota.report(end)?;
        }
        Ok(())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if !self.ended
            && let Err(error) = self.end(None)
        {
            self.quota.warn(error);
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("lease", &self.lease())
            .field("reserved", &self.reserved())
            .finish_non_exhaustive()
    }
}

/// The leases that this process keeps alive in a shared store. One thread serves them all, while there are any.
#[derive(Default)]
pub(super) struct Renewals {
    leases: BTreeMap<LeaseId, AdmittedCall>,
    has_thread: bool,
}

impl Quota {
    fn renewal_interval(&self) -> Duration {
        self.0.settings.lease() / 4
    }

    /// Returns the leases that the store does not know.
    fn renew(&self, leases: Vec<LeaseId>) -> Result<Vec<LeaseId>, Cause> {
        match self.apply(&Operation::Renew(leases))? {
            Outcome::Done { unknown } => Ok(unknown),
            other => unreachable!("a renewal ended in {other:?}"),
        }
    }

    /// Renews the leases of this process's permits, and restores those that the store has lost.
    fn renew_permits(&self) -> Result<(), Cause> {
        let renewals = &self.0.renewals;
        let leases = renewals.lock().leases.keys().copied().collect();
        for id in self.renew(leases)? {
            // One that was settled meanwhile is no longer listed. The lock is kept, so that none is settled just now.
            let mut renewing = renewals.lock();
            let Some(admission) = renewing.leases.get(&id) else { continue };
            let notices = RefCell::new(Vec::new());
            let deadlines = Deadlines::new(OPERATION_TIMEOUT, OPERATION_TIMEOUT);
            let collect = |notice| notices.borrow_mut().push(notice);
            let outcome = self.0.store.apply(&admission.rejoin(self.0.limits), deadlines, &collect);
            if let Outcome::Admitted { .. } = outcome? {
                collect(Notice::Rejoined(id));
            } else {
                renewing.leases.remove(&id);
                collect(Notice::Lost(id));
            }
            // A listener may use the quota.
            drop(renewing);
            notices.take().into_iter().for_each(|notice| self.notify(notice));
        }
        Ok(())
    }

    fn start_renewing(&self, admission: AdmittedCall) {
        let mut renewing = self.0.renewals.lock();
        renewing.leases.insert(admission.call.id, admission);
        if !renewing.has_thread {
            let quota = Arc::downgrade(&self.0);
            let interval = self.renewal_interval();
            let started =
                std::thread::Builder::new().name("quota renewal".into()).spawn(move || keep_renewing(&quota, interval));
            renewing.has_thread = started.is_ok();
            drop(renewing);
            if let Err(error) = started {
                self.warn(Cause::new(format!("cannot start the thread that renews leases: {error}")));
            }
        }
    }
}

/// It holds the quota weakly, so that dropping the last handle closes the store at once.
fn keep_renewing(quota: &Weak<Shared>, interval: Duration) {
    let mut failing = false;
    loop {
        std::thread::sleep(if failing { RETRY_INTERVAL } else { interval });
        let Some(quota) = quota.upgrade().map(Quota) else { return };
        let mut renewing = quota.0.renewals.lock();
        renewing.has_thread = !renewing.leases.is_empty();
        if !renewing.has_thread {
            return;
        }
        drop(renewing);
        let renewed = quota.renew_permits();
        let failed_before = std::mem::replace(&mut failing, renewed.is_err());
        if !failed_before && let Err(error) = renewed {
            quota.warn(error);
        }
    }
}
