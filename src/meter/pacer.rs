//! Takes a turn on a quota for each request, and settles it.

use std::{sync::Arc, time::Duration};

use tokio::sync::oneshot;

use super::{estimate::Estimator, jobs::Jobs, request::ModelRequest};
use crate::{
    Error,
    api::RateLimits,
    host::stdio::say,
    quota::{self, Cost, Permit, Quota, Request},
    trace::Tokens,
};

pub struct Pacer {
    quota: Quota,
    pub estimator: Estimator,
    jobs: Jobs,
}

pub enum Admission {
    Now(Turn),
    Later(Ticket),
}

/// A place in the queue. Dropping it gives the place up.
pub struct Ticket {
    pacer: Arc<Pacer>,
    call: Request,
    answer: oneshot::Receiver<Result<Turn, quota::Error>>,
}

impl Ticket {
    /// Waits for the turn. A wait that is given up can be taken up again.
    pub async fn turn(&mut self) -> Result<Turn, quota::Error> {
        (&mut self.answer).await.unwrap_or_else(|_| Err(Error::new("the wait for a turn crashed").into()))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.answer.is_terminated() {
            self.answer.close();
            let (quota, call) = (self.pacer.quota.clone(), self.call.clone());
            self.pacer.jobs.run(move || quota.wake(&call));
        }
    }
}

/// The right to send one request. It is settled when it is dropped.
pub struct Turn {
    pacer: Arc<Pacer>,
    request: Arc<ModelRequest>,
    permit: Option<Permit>,
    estimate: Tokens,
    pub spent: Spent,
    /// What the reply's headers say.
    pub limits: RateLimits,
}

#[derive(Clone, Copy)]
pub enum Spent {
    /// The request never left.
    Nothing,
    Exactly(Tokens),
    /// The reply broke off or gave no total, so the reservation stands unless this is more.
    AtLeast(Tokens),
}

impl Pacer {
    pub fn new(quota: Quota, jobs: Jobs) -> Self {
        Self { estimator: Estimator::new(quota.settings().clone()), quota, jobs }
    }

    /// Takes a turn if one is free, and otherwise a place in the queue.
    pub fn ask(self: &Arc<Self>, request: Arc<ModelRequest>) -> Admission {
        let estimate = self.estimator.estimate(&request);
        let call = Request::costing(self.estimator.cost(&request, estimate)).wakeable();
        let pacer = self.clone();
        let limits = RateLimits::default();
        let turn = move |permit| Turn { pacer, request, permit: Some(permit), estimate, spent: Spent::Nothing, limits };
        if let Some(permit) = self.quota.try_acquire_inline(&call) {
            return Admission::Now(turn(permit));
        }
        let (sender, answer) = oneshot::channel();
        let (quota, asked) = (self.quota.clone(), call.clone());
        tokio::task::spawn_blocking(move || {
            let permit = quota.wait_for_turn(&asked, &|| !sender.is_closed());
            let _ = sender.send(permit.map(turn));
        });
        Admission::Later(Ticket { pacer: self.clone(), call, answer })
    }

    pub fn max_wait(&self) -> Duration {
        self.quota.settings().max_wait()
    }

    /// Holds every caller back after a 429.
    pub async fn hold(self: &Arc<Self>, request: Arc<ModelRequest>, wait: Option<Duration>) {
        let pacer = self.clone();
        let hold = move || {
            // An agent may probe its account with a request for one token, which can be refused when real ones are not.
            if request.content().output_cap != Some(1) {
                pacer.quota.hold_or_warn(wait);
            }
        };
        let _ = tokio::task::spawn_blocking(hold).await;
    }

    fn cost(&self, request: &ModelRequest, estimate: Tokens, spent: Spent) -> Cost {
        match spent {
            Spent::Nothing => Cost { tokens: 0, input: 0, output: 0, requests: 0.0 },
            Spent::Exactly(used) => {
                if used.input > 0 {
                    self.estimator.learn_usage(request, used);
                }
                self.estimator.cost(request, used)
            }
            Spent::AtLeast(seen) => {
                let [reserved, seen] = [estimate, seen].map(|tokens| self.estimator.cost(request, tokens));
                Cost {
                    tokens: reserved.tokens.max(seen.tokens),
                    input: reserved.input.max(seen.input),
                    output: reserved.output.max(seen.output),
                    ..reserved
                }
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Some(permit) = self.permit.take() else { return };
        let (pacer, request) = (self.pacer.clone(), self.request.clone());
        let Self { estimate, spent, limits, .. } = *self;
        self.pacer.jobs.run(move || {
            let is_lowered = pacer.estimator.learn_limits(&request, limits);
            permit.settle_cost(pacer.cost(&request, estimate, spent));
            if is_lowered {
                let model = request.content().model.as_deref().unwrap_or("this model");
                say(&format!(
                    "{}: {} states a lower limit for {model}, which is kept to: {limits}",
                    pacer.quota, request.origin
                ));
            }
        });
    }
}
