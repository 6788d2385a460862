//! The checks that come before a run. A worker does them, and says what the run will be started with.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{Plan, conditions::Found, invocation::Invocation, launch};
use crate::{
    Error, Result,
    agent::Launch,
    engine::{Answer, Nothing, Request, Session, Supplied, Task},
    fleet,
    host::Env,
    profile::{AgentName, Resolved},
};

#[derive(Serialize, Deserialize)]
pub struct Assess {
    invocation: Invocation,
    /// From `--task`.
    tasks: Vec<String>,
}

/// It holds secrets, so it must stay out of reports.
#[derive(Serialize, Deserialize)]
pub struct Briefing {
    supplied: Supplied,
    /// Where the checks found each agent.
    programs: BTreeMap<AgentName, PathBuf>,
    found: Found,
}

impl Task for Assess {
    const NAME: &'static str = "run";
    /// Missing unless the host is ready.
    type Detail = Option<Briefing>;

    fn perform(self, mut request: Request) -> Result<Answer<Self::Detail>> {
        let Self { invocation, tasks } = &self;
        if let Some(agent) = invocation.agent() {
            request.flags = Some((agent, invocation.arguments.clone()));
            request.env = invocation.env.clone();
        }
        let mut session = Session::open(request)?;
        if let Some(agent) = invocation.agent()
            && invocation.program.contains('/')
        {
            let launch = session.launch()?;
            let folder = launch.actor.act(|| Ok(launch::program_folder(invocation, &launch)))?;
            session.request.programs.insert(agent, folder.join(&invocation.program).components().collect());
        }
        let round = session.inspect()?;
        let (mut answer, cx) = (session.answer(&round, None), round.cx);
        if answer.is_ready() {
            let found = cx.launch.actor.act(|| Ok(Found::of(cx, invocation, tasks)))?;
            let program = |name| Some((name, cx.install(name).program.clone()?));
            let programs = found.agents.keys().copied().filter_map(program).collect();
            let supplied = Supplied { resolved: session.resolved, secrets: cx.launch.secrets.clone() };
            answer.detail = Some(Briefing { supplied, programs, found });
        }
        Ok(answer)
    }
}

/// A run that may start.
pub struct Ready {
    pub resolved: Resolved,
    pub launch: &'static Launch,
    pub found: Found,
}

pub fn assess(plan: &Plan) -> Result<(Answer, Option<Ready>)> {
    let mut request = plan.request.clone();
    request.terms.hands_over_env = true;
    // The command itself is watched for that, which raises no alarm over a slow producer.
    request.terms.idle_stdin = false;
    let assess = Assess { invocation: Invocation::of(&plan.command), tasks: plan.tasks.clone() };
    let Answer { machine, user, profile, findings, changes, detail } = fleet::local(&request, &assess)?;
    let ready = |Briefing { supplied: Supplied { resolved, secrets }, programs, found }| {
        let launch = Launch { programs, ..Launch::new(&resolved.profile, &Env::current(), secrets)? };
        // With its check skipped, the command would otherwise run with our own rights.
        if !launch.user_exists {
            let message = format!("the run's user, {}, does not exist", launch.user.name);
            return Err(Error::new(message).hint("create the account, or correct run.user"));
        }
        Ok(Ready { resolved, launch: Box::leak(Box::new(launch)), found })
    };
    Ok((Answer { machine, user, profile, findings, changes, detail: Nothing {} }, detail.map(ready).transpose()?))
}
