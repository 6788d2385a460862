//! What is made ready outside the sandbox, and the task that takes over inside.

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use super::{cast::Cast, chain, harness, job, mailbox, redirect, repository, scenario::Scenario, scrub, setup};
use crate::{
    Result,
    check::{CheckId, Context, Finding, Status},
    fleet::{SandboxedWorker, Task, WorkerRequest, WorkerResponse},
    host::{
        Actor, Env, fs,
        sandbox::{self, Access, SandboxSpec},
    },
    profile::AgentName,
};

/// How long the sandbox has to report, after the deadline of what it rehearses.
const MARGIN: Duration = Duration::from_secs(20);

/// What every sandbox of one rehearsal is made from.
pub(super) struct SandboxSetup {
    cx: &'static Context,
    env: Env,
    overrides: BTreeMap<PathBuf, String>,
    scenario: Scenario,
}

#[derive(Serialize, Deserialize)]
enum Subject {
    Agent(AgentName),
    Harness(harness::Harness),
}

/// The part of a rehearsal that runs in the sandbox.
#[derive(Serialize, Deserialize)]
pub struct SandboxedRehearsal {
    subject: Subject,
    scenario: Scenario,
    env: Vec<(OsString, OsString)>,
    /// Root builds the sandbox for another user, so that it needs no user namespace.
    user: Option<String>,
}

/// What the processes of a rehearsal used of the machine.
#[derive(Serialize, Deserialize)]
pub struct Footprint {
    /// Each path that was read or looked for. The error says why they are not all known.
    pub accesses: Result<Vec<Access>>,
    pub written_mounts: Vec<PathBuf>,
}

impl SandboxSetup {
    pub fn new(cx: &'static Context, timeout: Duration) -> Result<Self> {
        let launch = cx.launch;
        launch.actor.act(|| {
            // Reading the agents' files teaches us their keys, so it comes first.
            let names: Vec<_> = cx.installed_agents().map(|agent| agent.name()).collect();
            let env = redirect::environment(&launch.env);
            let mut overrides = scrub::files(launch);
            overrides.extend(repository::silenced_hooks(&launch.workspace, &env));
            let mut agents = BTreeMap::new();
            for name in names {
                agents.insert(name, setup::agent(name, cx, &mut overrides)?);
            }

            let output_tokens = cx.profile.run.output_tokens;
            let scenario = Scenario { agents, dir: launch.workspace.clone(), output_tokens, timeout };
            Ok(Self { cx, env, overrides, scenario })
        })
    }

    /// Also redirects the agents that the run does not name or PATH lacks, since a harness may bring its own copy.
    pub fn with_every_agent(mut self) -> Result<Self> {
        for name in AgentName::ALL {
            if !self.scenario.agents.contains_key(&name) {
                let setup = self.cx.launch.actor.act(|| setup::agent(name, self.cx, &mut self.overrides))?;
                self.scenario.agents.insert(name, setup);
            }
        }
        Ok(self)
    }

    /// Why an agent cannot be rehearsed as it is set up, if it cannot.
    pub fn obstacle(&self, name: AgentName) -> Option<&str> {
        self.scenario.agents[&name].unsupported.as_deref()
    }

    /// An error means that there is no sandbox here.
    pub fn agent(&self, cast: &Cast) -> Result<(Vec<Finding>, Footprint)> {
        let mut scenario = self.scenario.clone();
        scenario.agents.retain(|name, _| cast.agents.contains(name));
        chain::assign(&mut scenario.agents, self.cx);
        Ok(match perform(self.start(Subject::Agent(cast.lead()), scenario)?) {
            Ok(WorkerResponse { findings, detail, .. }) => (findings, detail.expect("an agent's accesses are logged")),
            Err(error) => {
                let finding = Finding::of_error(Status::Unknown, error.clone());
                (
                    vec![finding.of(CheckId::REHEARSE_START, cast.lead())],
                    Footprint { accesses: Err(error), written_mounts: Vec::new() },
                )
            }
        })
    }

    /// Rehearses a harness, which starts where `preflight run` would start it.
    pub fn harness(&self, harness: harness::Harness) -> Result<Vec<Finding>> {
        let mut scenario = self.scenario.clone();
        let here = std::env::current_dir().ok().filter(|here| here.starts_with(fs::canonical(&scenario.dir)));
        scenario.dir = here.unwrap_or(scenario.dir);
        let worker =
            self.start(Subject::Harness(harness), scenario).map_err(|error| error.at("cannot rehearse safely"))?;
        Ok(perform(worker)?.findings)
    }

    fn start(&self, subject: Subject, scenario: Scenario) -> Result<SandboxedWorker<SandboxedRehearsal>> {
        let launch = self.cx.launch;
        let env = self.env.clone().with("PWD", &scenario.dir).raw().clone().into_iter().collect();
        let task = SandboxedRehearsal { subject, scenario, env, user: launch.actor.name().map(Into::into) };
        let sandbox = SandboxSpec {
            overrides: self.overrides.clone(),
            user: task.user.clone(),
            dir: launch.workspace.clone(),
            logs_accesses: matches!(task.subject, Subject::Agent(_)),
            ..SandboxSpec::default()
        };
        let builders_env = if task.user.is_some() { &self.cx.own_env } else { &self.env };
        let places = builders_env.filtered(|name| name.ends_with("HOME") || name.ends_with("DIR"));
        SandboxedWorker::start(task, &sandbox, &places, self.scenario.timeout + MARGIN)
    }
}

fn perform(worker: SandboxedWorker<SandboxedRehearsal>) -> Result<WorkerResponse<Option<Footprint>>> {
    worker.perform(&WorkerRequest::default(), |_| {}, |exit| format!("the rehearsal {exit}"))
}

impl Task for SandboxedRehearsal {
    const NAME: &'static str = "perform";
    /// `None` for a harness, whose pass is not remembered.
    type Detail = Option<Footprint>;

    fn perform(self, _: WorkerRequest) -> Result<WorkerResponse<Option<Footprint>>> {
        let Self { subject, scenario, env: variables, user } = self;
        let mut env = Env::default();
        env.extend(variables);
        let rehearse = || {
            mailbox::write("scenario", &scenario)?;
            match &subject {
                Subject::Harness(harness) => Ok(harness::rehearse(&scenario, harness, &env)),
                Subject::Agent(name) => {
                    repository::ensure(&scenario.agents[name].dir, &env);
                    repository::spare_large_tree(&scenario.agents[name].dir, &env);
                    Ok(job::run(&scenario, *name, &env))
                }
            }
        };
        let findings = Actor::named(user.as_deref())?.act(rehearse)?;
        let detail = matches!(subject, Subject::Agent(_)).then(|| Footprint {
            accesses: sandbox::accessed(),
            written_mounts: sandbox::written_mounts().unwrap_or_default(),
        });
        Ok(WorkerResponse { findings, detail, ..WorkerResponse::default() })
    }
}
