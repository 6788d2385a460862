//! `preflight quota`

mod acquire;
mod paced;
mod run;
mod serve;
mod status;

use std::{process::ExitCode, time::Duration};

use super::{Options, print_error};
use crate::{
    Error, Result, api,
    error::ErrorKind,
    host::{
        Env, User,
        process::Process,
        stdio::say,
        supervisor::{Abort, Supervisor},
        sys,
    },
    profile::Profile,
    quota::{LeaseId, Quota},
    run::Ending,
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
    /// Relay requests to a provider, each in its turn, and print the base URL that stands for it
    Serve(serve::Args),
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
        #[command(flatten)]
        split: acquire::SplitArgs,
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

impl Args {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        let failure_status = if let Verb::Run(_) = self.verb { Ending::NOT_STARTED } else { super::ERROR_STATUS };
        let refuse = |error: Error| {
            print_error(&error);
            if error.kind == ErrorKind::QuotaTimeout { Ending::DEADLINE } else { failure_status }
        };
        if let Some(done) = paced::run(&self.verb, options.format()) {
            return Ok(done.map_or_else(refuse, |()| 0).into());
        }
        let status = Supervisor::fork(|supervisor| {
            supervisor.die_with_parent();
            let status = match self.verb.run(supervisor, options) {
                Ok(status) => status,
                Err(Abort::Error(error)) => refuse(error),
                Err(Abort::Signal(signal)) => return supervisor.release(128 + signal as u8),
            };
            supervisor.outlive_parent();
            supervisor.release(status);
            if status == failure_status {
                // A write to a hung disk goes through when the disk recovers. If it admits a call that has been given
                // up, the thread that made it must still be there to end that call.
                sys::await_other_threads(Duration::MAX);
            }
        });
        Ok(status.unwrap_or_else(refuse).into())
    }
}

impl Verb {
    /// Returns the status to exit with.
    fn run(self, supervisor: &Supervisor, options: &Options) -> Result<u8, Abort> {
        // The quota knows a call by the process that the caller started.
        let Some(this) = Process::find(supervisor.parent) else {
            return Err(Error::new("cannot find this process in /proc").hint("mount /proc").into());
        };
        if options.is_remote() {
            let error = Error::new("`quota` works on this machine only");
            return Err(error.hint("to share a quota between machines, give it a `store`").into());
        }
        let selection = options.selection();
        let offline = options.offline;
        let profile = supervisor.wait_for_disk(move || selection.for_quotas(&Env::current()))?;
        if matches!(self, Self::Status { .. } | Self::Reset { .. } | Self::Hold { .. }) {
            warn_of_another_user(&profile);
        }
        // Opening a quota may read its password and its certificates.
        let open = |profile, name: String| supervisor.wait_for_disk(move || open_quota(&profile, &name, offline));
        match self {
            Self::Run(args) => return args.run(supervisor, this, &open(profile, args.turn.name.clone())?),
            Self::Serve(args) => args.run(supervisor, profile, offline)?,
            Self::Acquire(args) => {
                args.run(supervisor, this, &open(profile, args.turn.name.clone())?, options.format())?
            }
            Self::Settle { name, lease, tokens, split, retry_after } => {
                let quota = open(profile, name)?;
                supervisor.wait(move || {
                    // The hold comes first, or the next waiter would go as soon as the slot is free.
                    if retry_after.is_some() {
                        quota.hold(retry_after)?;
                    }
                    Ok(quota.settle(lease, split.or_total(tokens))?)
                })?;
            }
            Self::Hold { name, retry_after } => {
                let quota = open(profile, name)?;
                supervisor.wait(move || Ok(quota.hold(retry_after)?))?;
            }
            Self::Status { name } => {
                let format = options.format();
                let names = name.map_or_else(|| profile.quota.keys().cloned().collect(), |name| vec![name]);
                let status_of = move |name: &String| Ok(open_quota(&profile, name, offline)?.status()?);
                supervisor.wait(move || status::show(names.iter().map(status_of).collect::<Result<_>>()?, format))?;
            }
            Self::Reset { name } => {
                let quota = open(profile, name)?;
                supervisor.wait(move || Ok(quota.reset()?))?;
            }
        }
        Ok(0)
    }
}

fn warn_of_another_user(profile: &Profile) {
    let has_local = profile.quota.values().any(|settings| settings.store.is_none());
    if let Some(user) = &profile.run.user
        && has_local
        && *user != User::current(&Env::current()).name
    {
        say(&format!("a local quota is each user's own, and runs use {user}'s; for that one, run this as {user}"));
    }
}

fn open_quota(profile: &Profile, name: &str, offline: bool) -> Result<Quota> {
    profile.quota_builder(name, &Env::current())?.open()?.unless_offline(offline)
}

/// Reads what a `Retry-After` may hold, or a duration.
fn retry_after(text: &str) -> Result<Duration, &'static str> {
    let period = || text.trim().parse().ok().map(|Period(time)| time);
    api::retry_after(text)
        .or_else(period)
        .ok_or("it is not a number of seconds, an HTTP date, an RFC 3339 time, or a duration such as 90s")
}
