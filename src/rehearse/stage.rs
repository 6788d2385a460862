//! What is made ready outside the sandbox, and the task that takes over inside.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    assign, chain, harness, job,
    plan::{Plan, Role, Subject, board},
    redirect, repository, withhold,
};
use crate::{
    Result,
    check::{CheckId, Context, Finding},
    engine::{Nothing, Task, WorkerRequest, WorkerResponse},
    fleet::SandboxedWorker,
    host::{Actor, Env, fs, sandbox::SandboxSpec},
    profile::AgentName,
};

/// How long the sandbox has to report, after the deadline of what it rehearses.
const MARGIN: Duration = Duration::from_secs(20);

pub(super) struct Stage {
    cx: &'static Context,
    timeout: Duration,
    env: Env,
    overrides: BTreeMap<PathBuf, String>,
    pub roles: BTreeMap<AgentName, Role>,
}

/// The part of a rehearsal that runs in the sandbox.
#[derive(Serialize, Deserialize)]
pub struct Perform {
    plan: Plan,
    env: Vec<(OsString, OsString)>,
    /// Root builds the sandbox for another user, so that it needs no user namespace.
    user: Option<String>,
}

impl Stage {
    pub fn set(cx: &'static Context, timeout: Duration) -> Result<Self> {
        let launch = cx.launch;
        launch.actor.act(|| {
            // Reading the agents' files teaches us their keys, so it comes first.
            let names: Vec<_> = cx.agents().map(|agent| agent.name()).collect();
            let env = redirect::environment(&launch.env);
            let mut overrides = withhold::files(launch);
            overrides.extend(repository::silenced_hooks(&launch.workspace, &env));
            let mut roles = BTreeMap::new();
            for name in names {
                roles.insert(name, assign::role(name, cx, &mut overrides)?);
            }
            chain::assign(&mut roles, cx);
            Ok(Self { cx, timeout, env, overrides, roles })
        })
    }

    pub fn agent(&self, name: AgentName) -> Result<Vec<Finding>> {
        if let Some(obstacle) = &self.roles[&name].obstacle {
            let outcome = Finding::unknown(format!("It cannot be rehearsed, since {obstacle}."));
            return Ok(vec![outcome.of(CheckId::REHEARSE_START, name.as_str()).advice("leave it out of run.agents")]);
        }
        self.in_sandbox(Subject::Agent(name), &self.cx.launch.workspace)
    }

    /// It starts where `preflight run` would start it.
    pub fn harness(&self, words: Vec<String>) -> Result<Vec<Finding>> {
        let workspace = &self.cx.launch.workspace;
        let here = std::env::current_dir().ok().filter(|here| here.starts_with(fs::canonical(workspace)));
        self.in_sandbox(Subject::Harness(words), here.as_ref().unwrap_or(workspace))
    }

    fn in_sandbox(&self, subject: Subject, folder: &Path) -> Result<Vec<Finding>> {
        let Context { launch, profile, .. } = self.cx;
        let (roles, folder) = (self.roles.clone(), folder.to_owned());
        let task = Perform {
            env: self.env.clone().with("PWD", &folder).raw().clone().into_iter().collect(),
            user: launch.actor.name().map(Into::into),
            plan: Plan { subject, roles, folder, output_tokens: profile.run.output_tokens, timeout: self.timeout },
        };
        let sandbox = SandboxSpec {
            overrides: self.overrides.clone(),
            user: task.user.clone(),
            dir: launch.workspace.clone(),
            ..SandboxSpec::default()
        };
        let builders_env = if task.user.is_some() { &self.cx.own_env } else { &self.env };
        let places = builders_env.filtered(|name| name.ends_with("HOME") || name.ends_with("DIR"));
        let worker = SandboxedWorker::start(task, &sandbox, &places, self.timeout + MARGIN)
            .map_err(|error| error.at("cannot rehearse safely"))?;
        let response = worker.perform(&WorkerRequest::default(), |_| {}, |exit| format!("the rehearsal {exit}"))?;
        Ok(response.findings)
    }
}

impl Task for Perform {
    const NAME: &'static str = "perform";
    type Detail = Nothing;

    fn perform(self, _: WorkerRequest) -> Result<WorkerResponse> {
        let Self { plan, env: variables, user } = self;
        let mut env = Env::default();
        env.extend(variables);
        let rehearse = || {
            board::post("plan", &plan)?;
            match &plan.subject {
                Subject::Harness(words) => Ok(harness::rehearse(&plan, words, &env)),
                Subject::Agent(name) => {
                    repository::ensure(&plan.roles[name].folder, &env);
                    job::whole(&plan, *name, &env)
                }
            }
        };
        let findings = match user {
            Some(name) => Actor::named(&name)?.act(rehearse)?,
            None => rehearse()?,
        };
        Ok(WorkerResponse { findings, ..WorkerResponse::default() })
    }
}
