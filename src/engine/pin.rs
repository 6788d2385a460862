//! `lock`: finds the exact versions that a profile stands for today. It changes nothing on the host.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Session, Task, WorkerRequest, WorkerResponse};
use crate::{
    Error, Result,
    check::apt::patience,
    error::Doing,
    host::{
        Actor, User,
        apt::{Apt, dpkg::Database},
        clone::Cloner,
        credentials,
        npm::Npm,
        progress,
    },
    profile::{AptPins, NpmPin, Pins, RepoPin},
};

#[derive(Serialize, Deserialize)]
pub struct Pin {
    /// Those that still fit the profile stay as they are.
    pub kept: Pins,
    /// This is one of the profile's hosts: pin apt's packages, for its platform.
    pub apt: bool,
    /// Pin npm's packages and the repositories, which are the same for every platform.
    pub others: bool,
}

impl Task for Pin {
    const NAME: &'static str = "lock";
    type Detail = Pins;

    fn perform(self, request: WorkerRequest) -> Result<WorkerResponse<Pins>> {
        let (mut session, mut pins) = (Session::open(request)?, Pins::default());
        // The profile's proxy is for its hosts, and may be out of reach of the machine that directs them.
        if self.apt {
            session.env = session.profile.fetching_env(&session.env);
        }
        if let Some(user) = session.profile.run.user.as_deref().and_then(User::named)
            && credentials::can_become(user.uid)
        {
            session.env = session.env.out_of_reach_of(&Actor::of(&user)?);
        }
        if self.apt && !session.profile.packages.apt.is_empty() {
            pins.apt.extend([self.pin_apt(&session)?]);
        }
        if self.others {
            for (name, range) in &session.profile.packages.npm {
                let pin = self.kept.of_npm(name, range).cloned().map_or_else(|| pin_npm(&session, name, range), Ok);
                pins.npm.insert(name.clone(), pin.map_err(|error| error.at(name))?);
            }
            for (path, repo) in &session.profile.repos {
                let resolve = || {
                    go_online(&session, repo.url())?;
                    let commit = Cloner::new(&session.env).resolve(repo.url(), repo.rev.as_deref())?;
                    Ok(RepoPin { url: repo.url().into(), rev: repo.rev.clone(), commit })
                };
                let pin: Result<_> = self.kept.of_repo(path, repo).cloned().map_or_else(resolve, Ok);
                pins.repos.insert(path.clone(), pin.map_err(|error| error.at(path.display()))?);
            }
        }
        Ok(WorkerResponse::new(pins))
    }
}

impl Pin {
    fn pin_apt(&self, session: &Session) -> Result<(String, AptPins)> {
        let declared = &session.profile.packages.apt;
        let database = Database::read(&session.env)?.ok_or_else(|| {
            Error::new("this machine has no dpkg, so it cannot pin apt packages")
                .hint("name a machine of the kind that the profile is for, with -H")
        })?;
        let platform = database.installed().platform(&session.env.sysconf())?.name;
        let kept = self.kept.apt.get(&platform);
        if let Some(kept) = kept.filter(|kept| kept.declared == *declared) {
            return Ok((platform, kept.clone()));
        }
        go_online(session, "apt's mirrors")?;
        let mut apt = Apt::new(&session.env, patience(session.profile)?)?;
        apt.use_own_lists(&[])?;
        apt.start_from_nothing()?;
        apt.update()?;
        let mut plan = |versions| apt.prefer(versions, |_| true).and_then(|()| apt.plan(declared));
        let none = Default::default();
        // A new package may need newer dependencies than those that were pinned.
        let versions = plan(kept.map_or(&none, |kept| &kept.versions)).or_else(|_| plan(&none))?;
        Ok((platform, AptPins { time: now(), declared: declared.clone(), versions }))
    }
}

fn pin_npm(session: &Session, name: &str, range: &str) -> Result<NpmPin> {
    go_online(session, "npm's registry")?;
    let npm = Npm::find(&session.env)?.ok_or_else(|| {
        Error::new("`npm` is not on PATH").hint("lock on a machine that has it, and name the bare one with -H")
    })?;
    let scratch = tempfile::tempdir_in(session.env.temp_folder()).doing(|| "cannot prepare npm")?;
    let archive = npm.fetch(name, range, scratch.path())?;
    Ok(NpmPin { range: range.into(), version: archive.version, integrity: archive.integrity, time: now() })
}

fn go_online(session: &Session, whom: &str) -> Result<()> {
    if session.request.terms.offline {
        return Err(Error::new(format!("pinning it means asking {whom}")).hint("leave out --offline"));
    }
    progress::say(format!("asking {whom}"));
    Ok(())
}

fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}
