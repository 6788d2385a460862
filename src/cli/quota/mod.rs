//! `preflight quota`

mod acquire;
mod relay;
mod run;
mod status;
mod supervisor;

use std::{process::ExitCode, time::Duration};

use supervisor::{Abort, Supervisor};

use super::Options;
use crate::{
    Error, Result,
    host::Env,
    profile::{Profile, Selection},
    quota::{LeaseId, Owner, Quota, Request},
    text::Period,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Wait for a turn, run a command, and settle with the usage that it prints
    Run(run::Args),
    /// Wait for a turn, and print a lease that lasts until it is settled or its process ends
    Acquire(acquire::Args),
    /// End a lease, and refund or charge the difference from its reservation
    Settle {
        /// The quota
        name: String,
        /// What `quota acquire` printed
        lease: LeaseId,
        /// What the call really used [default: the size that it stated, or else at least the quota's estimate]
        #[arg(long, value_name = "N")]
        tokens: Option<u64>,
        /// The provider answered 429 with this Retry-After, so hold every caller back
        #[arg(long, value_name = "SECONDS|DATE|DURATION", value_parser = retry_after)]
        retry_after: Option<Duration>,
    },
    /// Report a provider's 429, which holds every caller back
    Hold {
        /// The quota
        name: String,
        /// The provider's Retry-After [default: a minute, or a window if that is shorter]
        #[arg(long, value_name = "SECONDS|DATE|DURATION", value_parser = retry_after)]
        retry_after: Option<Duration>,
    },
    /// Show the budget, the holders and the queue
    Status {
        /// The quota [default: all of the profile's]
        name: Option<String>,
    },
    /// Forget all usage, debt, holders and holds
    Reset {
        /// The quota
        name: String,
    },
}

/// What `run` and `acquire` ask for.
#[derive(clap::Args)]
struct Turn {
    /// A quota of the profile
    name: String,
    /// The tokens to reserve [default: an estimate from recent calls]
    #[arg(long, value_name = "N")]
    tokens: Option<u64>,
    /// Give up with status 124 after this long [default: the quota's max_wait]
    #[arg(long, value_name = "DURATION")]
    max_wait: Option<Period>,
}

impl Turn {
    fn request(&self, owner: Owner) -> Request {
        Request { tokens: self.tokens, max_wait: self.max_wait.map(|period| period.0), inside: None, owner }
    }
}

impl Args {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        let failure_status = if let Verb::Run(_) = self.verb { run::NOT_STARTED } else { super::TROUBLE };
        Ok(supervisor::supervise(failure_status, |supervisor| self.verb.run(supervisor, options)).into())
    }
}

impl Verb {
    /// Returns the status to exit with.
    fn run(self, supervisor: &Supervisor, options: &Options) -> Result<u8, Abort> {
        if options.is_remote() {
            let error = Error::new("`quota` works on this machine only");
            return Err(error.hint("to share a quota between machines, give it a `store`").into());
        }
        let (selection, offline) = (options.selection(), options.offline);
        let quotas = supervisor.read(move || Quotas::load(&selection, offline))?;
        match self {
            Self::Run(args) => return args.run(supervisor, &supervisor.open(quotas, args.name())?),
            Self::Acquire(args) => args.run(supervisor, &supervisor.open(quotas, args.name())?, options.format)?,
            Self::Settle { name, lease, tokens, retry_after } => {
                let quota = supervisor.open(quotas, &name)?;
                supervisor.wait(move || {
                    // The hold comes first, or the next waiter would go as soon as the slot is free.
                    retry_after.map_or(Ok(()), |time| quota.hold(Some(time)))?;
                    quota.settle(lease, tokens)
                })?;
            }
            Self::Hold { name, retry_after } => {
                let quota = supervisor.open(quotas, &name)?;
                supervisor.wait(move || quota.hold(retry_after))?;
            }
            Self::Status { name } => {
                let format = options.format;
                supervisor.wait(move || Ok(status::show(&quotas, name, format)?))?;
            }
            Self::Reset { name } => {
                let quota = supervisor.open(quotas, &name)?;
                supervisor.wait(move || quota.reset())?;
            }
        }
        Ok(0)
    }
}

/// The quotas that the command line's profile declares.
struct Quotas {
    profile: Profile,
    env: Env,
    offline: bool,
}

impl Quotas {
    fn load(selection: &Selection, offline: bool) -> Result<Self> {
        let env = Env::current();
        let profile = selection.for_quotas(&env)?;
        Ok(Self { profile, env, offline })
    }

    fn open(&self, name: &str) -> Result<Quota> {
        let quota = self.profile.quota_builder(name, &self.env)?.open()?;
        if self.offline && quota.is_shared() {
            crate::bail!("{quota} is kept in Redis, which --offline puts out of reach");
        }
        Ok(quota)
    }
}

/// The header's two forms (RFC 9110, section 10.2.3), or a duration as anywhere else.
fn retry_after(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let date = || {
        let then = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
        Some(then.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
    };
    let period = || text.parse().ok().map(|Period(time)| time);
    seconds
        .or_else(date)
        .or_else(period)
        .ok_or("it is not a number of seconds, an HTTP date, or a duration such as 90s")
}
