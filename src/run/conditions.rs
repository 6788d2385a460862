//! What shapes a run's results, apart from the task and the model's luck. Times, paths and host names do not.

use std::collections::{BTreeMap, BTreeSet};

use semver::Version;
use serde::{Deserialize, Serialize};

use super::{
    args::RunArgs,
    commits::Commits,
    destination::Destination,
    instructions,
    invocation::Invocation,
    metering::WireConditions,
    program::{Program, Substitute, digest},
    settings,
};
use crate::{
    agent::{Agent, Installation, Launch, Origin, Sourced},
    check::Context,
    host::{cgroup::Cgroups, hardware},
    profile::{AgentName, Resolved},
    store::Toolset,
    text::{Period, printable, safe, secret},
};

#[derive(Debug, Serialize)]
pub struct Conditions {
    /// The profile's hash.
    pub profile: String,
    #[serde(flatten)]
    pub found: WorkerConditions,
    pub timeout: Option<Period>,
    pub stall: Option<Period>,
    pub cpus: Option<f64>,
    pub memory_mib: Option<u64>,
    /// From `--condition`: what only the harness knows.
    pub declared: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meter: Option<WireConditions>,
}

impl Conditions {
    pub fn of(args: &RunArgs, resolved: &Resolved, found: WorkerConditions, cgroups: &Cgroups) -> Self {
        let masked = |(name, value): &(String, String)| (name.clone(), secret::redact_named(name, &printable(value)));
        Self {
            timeout: args.timeout.or(resolved.profile.run.timeout),
            profile: resolved.hash.clone(),
            found,
            stall: args.stall,
            cpus: cpus(cgroups),
            memory_mib: memory_mib(cgroups),
            declared: args.conditions.iter().map(masked).collect(),
            meter: None,
        }
    }
}

/// The conditions that the worker finds, along with the checks.
#[derive(Debug, Serialize, Deserialize)]
pub struct WorkerConditions {
    program: Program,
    pub agents: BTreeMap<AgentName, AgentConditions>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tools: Option<ToolConditions>,
    /// A digest of each other variable that may shape the run.
    variables: BTreeMap<String, String>,
    #[serde(flatten)]
    commits: Commits,
    /// What may shape the run and could not be recorded.
    unknown: Vec<String>,
}

impl WorkerConditions {
    /// It must be called as the run's user.
    pub fn of(cx: &Context, invocation: &Invocation, tasks: &[String], destination: &Destination) -> Self {
        let mut unknown = destination.unknown.clone();
        let command = invocation.agent().map(|name| cx.agent(name));
        // An agent starts another by way of a server. A harness may start any.
        let is_alone = command.is_some_and(|agent| !agent.servers().iter().any(|server| server.is_stdio()));
        let mut recorded = BTreeSet::new();
        let mut agents = BTreeMap::new();
        for agent in cx.installed_agents() {
            let is_command = invocation.agent() == Some(agent.name());
            if is_alone && !is_command {
                continue;
            }
            let flags =
                agent.name().flags(cx.profile.run.flags.get(&agent.name()).map(Vec::as_slice).unwrap_or_default());
            let mut conditions = AgentConditions::of(cx, agent, is_alone, &mut recorded);
            conditions.instructions = instructions::of(agent, &flags, destination, cx.launch, &mut unknown);
            if is_command
                && let Some((options, part)) = agent.name().spec().command_line.untracked
                && flags.mentions(options)
            {
                unknown.push(part.into());
            }
            if let Some(substitute) = Substitute::find(cx.install(agent.name())) {
                conditions.digest = substitute.digest;
                if is_command && substitute.is_wrapper {
                    conditions.forget_overridable();
                    unknown.push(format!("what the wrapper named {} passes to the agent", agent.name()));
                }
            }
            agents.insert(agent.name(), conditions);
        }
        Self {
            program: Program::of(invocation, tasks, &destination.start, cx.launch),
            agents,
            tools: ToolConditions::of(cx.launch),
            variables: settings::variables(command.map_or(&cx.launch.env, |agent| agent.env()), &recorded, cx.launch),
            commits: Commits::of(&destination.dir, cx.launch, &mut unknown),
            unknown,
        }
    }
}

/// The run's tools from the store.
#[derive(Debug, Serialize, Deserialize)]
struct ToolConditions {
    /// The environment's hash, which covers every archive.
    environment: String,
    /// The version of each package that the profile declares. It is empty if the tools are another profile's.
    versions: BTreeMap<String, String>,
}

impl ToolConditions {
    fn of(launch: &Launch) -> Option<Self> {
        let mut versions = BTreeMap::new();
        if let Some(Toolset { tools, closure: Some(closure), .. }) = launch.toolset.as_deref() {
            for (table, name, _) in tools.entries() {
                versions.extend(closure.version(table, name).map(|version| (name.clone(), version.into())));
            }
        }
        Some(Self { environment: safe(&launch.tools.as_ref()?.id), versions })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AgentConditions {
    version: Option<Version>,
    /// An agent may update itself while it runs.
    pub version_after: Option<Version>,
    /// A digest of its program, where that is not the agent's own installation.
    digest: Option<String>,
    model: Option<String>,
    effort: Option<String>,
    /// `None` where a cloud's library or a catalogue finds the address.
    endpoint: Option<String>,
    sandbox: Option<String>,
    output_cap: Option<u64>,
    /// The cap of a worker that an MCP server starts, by server, where it would be another.
    output_cap_behind: BTreeMap<String, u64>,
    timeouts: BTreeMap<String, Period>,
    /// The timeout of a tool call, by MCP server.
    tool_timeouts: BTreeMap<String, Period>,
    /// A digest of each of its other settings.
    settings: BTreeMap<String, String>,
    /// A digest of each kind of file that instructs it.
    instructions: BTreeMap<String, String>,
}

impl AgentConditions {
    /// Adds to `variables` the names of those that gave one of these conditions its value. `is_alone` says that no
    /// other agent takes part in the run.
    fn of(cx: &Context, agent: &dyn Agent, is_alone: bool, variables: &mut BTreeSet<String>) -> Self {
        let mut origins = Vec::new();
        let output_cap = record_origin(agent.output_cap(&cx.launch.env).map(|cap| cap.tokens), &mut origins);
        let model = record_origin(agent.model().name, &mut origins);
        let effort = record_origin(agent.model().effort, &mut origins);
        let endpoint = record_origin(agent.account().endpoint.map(|endpoint| endpoint.base), &mut origins);
        for origin in &origins {
            if let Origin::Variable(name) = origin {
                variables.insert(name.clone());
            }
        }
        let hosts = cx.servers().filter(|(_, server)| !is_alone && server.is_stdio() && server.agent != agent.name());
        let behind =
            hosts.filter_map(|(_, server)| Some((server.subject(), agent.output_cap(&server.env)?.tokens.value)));
        let timers = agent.timers().into_iter();
        let servers = agent.servers().iter();
        Self {
            version: cx.install(agent.name()).version().cloned(),
            version_after: None,
            digest: None,
            model: model.map(|model| secret::redact_known(&model)),
            effort,
            endpoint: endpoint.map(|base| without_credentials(&base)),
            sandbox: Some(agent.sandbox().map_or_else(|| "none".into(), |sandbox| sandbox.mode)),
            output_cap,
            output_cap_behind: behind.filter(|(_, cap)| Some(*cap) != output_cap).collect(),
            timeouts: timers
                .map(|timer| (timer.kind.to_string().to_lowercase().replace(' ', "_"), Period(timer.limit.value)))
                .collect(),
            tool_timeouts: servers.map(|server| (server.name.clone(), Period(server.tool_timeout.value))).collect(),
            settings: settings::of_agent(agent, &origins, cx.launch),
            instructions: BTreeMap::new(),
        }
    }

    /// Forgets the values that a wrapper may have overridden.
    fn forget_overridable(&mut self) {
        for value in [&mut self.model, &mut self.effort, &mut self.endpoint, &mut self.sandbox] {
            *value = None;
        }
        self.output_cap = None;
        self.timeouts.clear();
        self.tool_timeouts.clear();
    }
}

/// Returns the value, and adds its origin to `origins`.
fn record_origin<T>(found: Option<Sourced<T>>, origins: &mut Vec<Origin>) -> Option<T> {
    let Sourced { value, origin } = found?;
    origins.push(origin);
    Some(value)
}

/// A gateway may take a key anywhere in its address. So beyond the host and the usual `/v1`, a digest stands for it.
fn without_credentials(base: &str) -> String {
    let Ok(url) = url::Url::parse(base) else { return digest(base.as_bytes()) };
    let rest = url[url::Position::BeforePath..].trim_end_matches('/');
    let origin = url.origin().ascii_serialization();
    match rest {
        "" | "/v1" => format!("{origin}{rest}"),
        _ => format!("{origin}/…{}", digest(secret::redact(rest).as_bytes())),
    }
}

/// Looks the agent's version up again, since it may have updated itself.
pub fn version(agent: AgentName, launch: &'static Launch) -> Option<Version> {
    launch.actor.act(|| Ok(Installation::find(agent, launch).version().cloned())).ok()?
}

/// The cores that the run may use, or its quota if that is less.
fn cpus(cgroups: &Cgroups) -> Option<f64> {
    let cores = hardware::allowed_cores() as f64;
    Some(cgroups.cpu_quota().ok()?.map_or(cores, |quota| quota.min(cores)))
}

/// The limit, or else the machine's memory rounded up by a few percent: machines of one type differ by some pages.
fn memory_mib(cgroups: &Cgroups) -> Option<u64> {
    let installed = hardware::memory().ok()?.total >> 20;
    let limit = cgroups.memory().ok()?.map(|memory| memory.limit >> 20).filter(|&limit| limit <= installed);
    Some(limit.unwrap_or(installed.next_multiple_of((installed.next_power_of_two() / 16).max(1))))
}
