//! The arguments that `quota run` and `quota acquire` share.

use crate::{
    host::supervisor::{Abort, Supervisor},
    quota::{Owner, Permit, Quota, Request},
    text::Period,
};

/// What `run` and `acquire` ask for.
#[derive(clap::Args)]
pub struct TurnArgs {
    /// A quota of the profile
    pub name: String,
    /// The tokens to reserve [default: an estimate from recent calls]
    #[arg(long, value_name = "N")]
    tokens: Option<u64>,
    /// Give up with status 124 after this long [default: the quota's max_wait]
    #[arg(long, value_name = "DURATION")]
    max_wait: Option<Period>,
}

impl TurnArgs {
    /// Waits for a turn, unless a signal asks to stop.
    pub fn acquire(&self, supervisor: &Supervisor, quota: &Quota, owner: Owner) -> Result<Permit, Abort> {
        let max_wait = self.max_wait.map(|period| period.0);
        let request = Request { tokens: self.tokens, max_wait, inside: None, owner };
        let quota = quota.clone();
        supervisor.wait(move || Ok(quota.acquire(request)?))
    }
}
