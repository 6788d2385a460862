//! Proves, on a throwaway copy of the machine, that a profile settles.
//!
//! The worker starts another in a sandbox. That one's [`Trial`] applies, checks, applies again and rolls back, each
//! through a worker as a user's command would. `disk` says which paths really changed, and `history` who changed them.
//! `verdict` says which of the checks' findings count against the profile.

mod disk;
mod history;
mod trial;
mod verdict;

use std::{cell::RefCell, path::PathBuf};

use serde::{Deserialize, Serialize};
pub use trial::Trial;

use crate::{
    Error, Result,
    engine::Engine,
    fleet::{Nothing, SandboxedWorker, Task, WorkerRequest, WorkerResponse},
    host::{
        self, credentials, progress,
        sandbox::{Network, SandboxSpec},
    },
    profile::Profile,
    text::Period,
};

/// `preflight converge`, for one profile.
#[derive(Serialize, Deserialize)]
pub struct Converge {
    pub image: Option<PathBuf>,
    pub timeout: Period,
}

impl Task for Converge {
    const NAME: &'static str = "converge";
    type Detail = Nothing;

    fn perform(self, request: WorkerRequest) -> Result<WorkerResponse> {
        let engine = Engine::open(request)?;
        refuse_a_copy_without_users(engine.profile)?;
        let original = self.image.as_ref().map_or_else(host::name, |image| image.display().to_string());
        let sandbox = SandboxSpec {
            image: self.image,
            network: if engine.request.options.offline { Network::Loopback } else { Network::Host },
            dir: std::env::current_dir().unwrap_or_default(),
            ..SandboxSpec::default()
        };
        let step = RefCell::new("starting".to_owned());
        let show_step = |next: &str| {
            progress::say(format!("{}: {next}", engine.resolved.name));
            step.replace(next.into());
        };
        let describe_exit = |exit| format!("the throwaway copy {exit}, while {}", step.borrow());
        let worker = SandboxedWorker::start(Trial, &sandbox, &engine.env, self.timeout.0)?;
        let response = worker.perform(&engine.self_contained(), show_step, describe_exit)?;
        Ok(WorkerResponse { machine: format!("a copy of {original}"), ..response })
    }
}

/// A container's root falls back to a user namespace of one user, and every change of owner there would fail.
fn refuse_a_copy_without_users(profile: &Profile) -> Result<()> {
    let needs_users =
        !profile.packages.for_apt().is_empty() || profile.run.user.as_ref().is_some_and(|user| user != "root");
    if nix::unistd::geteuid().is_root() && !credentials::has_sys_admin() && needs_users {
        return Err(Error::new("without CAP_SYS_ADMIN a copy has only one user, and apt and `run.user` need others")
            .hint("in Docker, that takes --privileged"));
    }
    Ok(())
}
