//! Both sides of the enclosure's wall: what is made ready outside, and the process that takes over inside.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io::BufRead,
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
    Result, bail,
    check::{CheckId, Context, Finding},
    error::Doing,
    host::{
        Actor, Env,
        enclosure::{self, Enclosure},
        fs,
    },
    profile::AgentName,
};

/// How long the enclosure has to report, after the deadline of what it rehearses.
const MARGIN: Duration = Duration::from_secs(20);

pub(super) struct Stage {
    cx: &'static Context,
    timeout: Duration,
    env: Env,
    covered: BTreeMap<PathBuf, String>,
    pub roles: BTreeMap<AgentName, Role>,
}

/// What the process inside is told.
#[derive(Serialize, Deserialize)]
struct Order {
    plan: Plan,
    env: Vec<(OsString, OsString)>,
    /// Root builds the enclosure for another user, so that it needs no user namespace.
    user: Option<String>,
}

impl Stage {
    pub fn set(cx: &'static Context, timeout: Duration) -> Result<Self> {
        let launch = cx.launch;
        launch.actor.act(|| {
            // Reading the agents' files teaches us their keys, so it comes first.
            let names: Vec<_> = cx.agents().map(|agent| agent.name()).collect();
            let env = redirect::environment(&launch.env);
            let mut covered = withhold::files(launch);
            covered.extend(repository::silenced_hooks(&launch.workspace, &env));
            let mut roles = BTreeMap::new();
            for name in names {
                roles.insert(name, assign::role(name, cx, &mut covered)?);
            }
            chain::assign(&mut roles, cx);
            Ok(Self { cx, timeout, env, covered, roles })
        })
    }

    pub fn agent(&self, name: AgentName) -> Result<Vec<Finding>> {
        if let Some(obstacle) = &self.roles[&name].obstacle {
            let outcome = Finding::unknown(format!("It cannot be rehearsed, since {obstacle}."));
            return Ok(vec![outcome.of(CheckId::REHEARSE_START, name.as_str()).advice("leave it out of run.agents")]);
        }
        self.enclose(Subject::Agent(name), &self.cx.launch.workspace)
    }

    /// It starts where `preflight run` would start it.
    pub fn harness(&self, words: Vec<String>) -> Result<Vec<Finding>> {
        let workspace = &self.cx.launch.workspace;
        let here = std::env::current_dir().ok().filter(|here| here.starts_with(fs::canonical(workspace)));
        self.enclose(Subject::Harness(words), here.as_ref().unwrap_or(workspace))
    }

    fn enclose(&self, subject: Subject, folder: &Path) -> Result<Vec<Finding>> {
        let Context { launch, profile, .. } = self.cx;
        let (roles, folder) = (self.roles.clone(), folder.to_owned());
        let order = Order {
            env: self.env.clone().with("PWD", &folder).raw().clone().into_iter().collect(),
            user: launch.actor.name().map(Into::into),
            plan: Plan { subject, roles, folder, output_tokens: profile.run.output_tokens, timeout: self.timeout },
        };
        let enclosure = Enclosure {
            covered: self.covered.clone(),
            user: order.user.clone(),
            folder: launch.workspace.clone(),
            arguments: vec!["rehearse".into(), "perform".into()],
            ..Enclosure::default()
        };
        let builders_env = if order.user.is_some() { &self.cx.own_env } else { &self.env };
        let places = builders_env.filtered(|name| name.ends_with("HOME") || name.ends_with("DIR"));
        let mut inside =
            enclosure.start(&places, self.timeout + MARGIN).map_err(|error| error.at("cannot rehearse safely"))?;
        inside.send(&serde_json::to_vec(&order).doing(|| "cannot describe the rehearsal")?);
        inside.close_input();
        let output = inside.finish();
        // The enclosure's own answer is the line before.
        let answer = output.stdout.lines().map_while(Result::ok).last().filter(|_| output.ok());
        match answer.and_then(|answer| serde_json::from_str(&answer).ok()) {
            Some(answer) => answer,
            None => bail!("the rehearsal {}\n{}", output.ending, output.last_words()),
        }
    }
}

/// Runs inside the enclosure: reads its order from standard input, and returns its answer as one line.
pub fn perform() -> Result<String> {
    if !enclosure::is_inside() {
        bail!("this runs only within `preflight rehearse`");
    }
    let Order { plan, env: variables, user } =
        serde_json::from_reader(std::io::stdin().lock()).doing(|| "cannot read the rehearsal's plan")?;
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
    let answer = match user {
        Some(name) => Actor::named(&name)?.act(rehearse),
        None => rehearse(),
    };
    Ok(format!("{}\n", serde_json::json!(answer)))
}
