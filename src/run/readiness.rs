//! The checks that come before a run. A worker does them, and says what the run will be started with.

use std::{collections::BTreeMap, fs::File, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{
    args::RunArgs, conditions::WorkerConditions, destination::Destination, invocation::Invocation, providers, tools,
    traces, workdir,
};
use crate::{
    Result,
    agent::Launch,
    check::Finding,
    engine::Engine,
    fleet::{self, Nothing, Supplied, Task, WorkerRequest, WorkerResponse},
    meter::Route,
    profile::{AgentName, Resolved},
    store::Environment,
};

/// The worker's task before a run.
#[derive(Serialize, Deserialize)]
pub struct ReadinessCheck {
    invocation: Invocation,
    /// From `--task`.
    tasks: Vec<String>,
    is_metered: bool,
}

/// What the worker has learned of how to start the command. It holds secrets, so it must stay out of reports.
#[derive(Serialize, Deserialize)]
pub struct LaunchDetails {
    supplied: Supplied,
    /// Where the checks found each agent.
    programs: BTreeMap<AgentName, PathBuf>,
    tools: Option<Environment>,
    location: RunLocation,
    found: WorkerConditions,
    meter: Option<MeterPlan>,
}

/// What a metered run needs.
#[derive(Serialize, Deserialize)]
pub struct MeterPlan {
    pub routes: Vec<Route>,
    /// What the agent that is the command gets in place of its own arguments.
    pub arguments: Option<Vec<String>>,
}

/// Where the run works, once its command has made any moves of its own.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunLocation {
    pub workspace: PathBuf,
    /// The directory in the workspace that the program works in.
    pub dir: PathBuf,
}

impl Task for ReadinessCheck {
    const NAME: &'static str = "run";
    /// Missing unless the host is ready.
    type Detail = Option<LaunchDetails>;

    fn perform(self, mut request: WorkerRequest) -> Result<WorkerResponse<Self::Detail>> {
        let Self { invocation, tasks, is_metered } = &self;
        if let Some(agent) = invocation.agent() {
            request.flags = Some((agent, invocation.arguments.clone()));
            request.options.command = Some(agent);
        }
        let mut engine = Engine::open(request)?;
        let (launch, _lease) = engine.launch_with_tools(false)?;
        let destination = launch.actor.act(|| Ok(Destination::of(invocation, &launch)))?;
        if destination.is_moved {
            engine.request.dir = Some(destination.dir.clone());
        }
        if let Some(agent) = invocation.agent() {
            engine.request.env = destination.env.clone();
            if invocation.program.contains('/') {
                let dir = workdir::of_program(invocation, &destination.start);
                engine.request.programs.insert(agent, dir.join(&invocation.program).components().collect());
            }
            if destination.is_moved || destination.dir != launch.workspace {
                let flags = Some((agent, destination.flags(agent, &invocation.arguments)));
                engine = Engine::open(WorkerRequest { flags, ..engine.self_contained() })?;
            }
        }
        let inspection = engine.inspect()?;
        let mut response = engine.answer(&inspection, None);
        let cx = inspection.cx;
        let mut meter = None;
        if *is_metered && response.is_ready() {
            let routes = cx.as_user(|| providers::routes(cx));
            response.findings.extend(cx.as_user(|| providers::bypasses(cx, invocation, &routes)));
            Finding::sort(&mut response.findings);
            meter = Some(MeterPlan { routes, arguments: cx.as_user(|| providers::arguments(cx, invocation)) });
        }
        if response.is_ready() {
            let found = cx.launch.actor.act(|| Ok(WorkerConditions::of(cx, invocation, tasks, &destination)))?;
            let program = |name| Some((name, cx.install(name).program.clone()?));
            let programs = found.agents.keys().copied().filter_map(program).collect();
            let supplied = Supplied { resolved: engine.resolved, secrets: cx.launch.secrets.clone() };
            let location = RunLocation { workspace: cx.launch.workspace.clone(), dir: destination.dir };
            let tools = cx.launch.tools.clone();
            response.detail = Some(LaunchDetails { supplied, programs, tools, location, found, meter });
        }
        Ok(response)
    }
}

/// A run that may start.
pub struct ReadyRun {
    pub resolved: Resolved,
    /// How the command is started. It may then move to another `location`.
    pub launch: &'static Launch,
    /// The lease of the launch's tools.
    pub lease: Option<File>,
    pub location: RunLocation,
    pub found: WorkerConditions,
    pub meter: Option<MeterPlan>,
}

pub fn assess(args: &RunArgs, mut request: WorkerRequest) -> Result<(WorkerResponse, Option<ReadyRun>)> {
    request.options.run_provides_env = true;
    // The watchdog looks for a wait on idle input instead, which raises no alarm over a slow producer.
    request.options.idle_stdin = false;
    request.options.outputs = traces::outputs(&args.traces);
    let invocation = Invocation::of(&args.command);
    let assess = ReadinessCheck { invocation, tasks: args.tasks.clone(), is_metered: args.is_metered() };
    tools::until_leased(|| {
        let WorkerResponse { machine, user, profile, findings, changes, detail } = fleet::local(&request, &assess)?;
        let response = WorkerResponse { machine, user, profile, findings, changes, detail: Nothing {} };
        let Some(LaunchDetails { supplied, programs, tools, location, found, meter }) = detail else {
            return Ok(Some((response, None)));
        };
        let Some((launch, lease)) = tools::launch(&supplied.resolved.profile, supplied.secrets, tools)? else {
            return Ok(None);
        };
        let launch = Box::leak(Box::new(Launch { programs, ..launch }));
        Ok(Some((response, Some(ReadyRun { resolved: supplied.resolved, launch, lease, location, found, meter }))))
    })
}
