//! What shapes a run's results, apart from the task and the model's luck. Times, paths and host names do not.

use std::collections::BTreeMap;

use nix::{
    sched::{CpuSet, sched_getaffinity},
    unistd::Pid,
};
use semver::Version;
use serde::{Deserialize, Serialize};

use super::{Plan, readiness::Ready};
use crate::{
    agent::{Agent, Install, Launch},
    check::Context,
    host::{Command, cgroup::Cgroups, clone, watch},
    profile::AgentName,
    text::{Period, printable, secret},
};

#[derive(Debug, Serialize)]
pub struct Conditions {
    /// The profile's hash.
    pub profile: String,
    pub agents: BTreeMap<AgentName, AgentConditions>,
    pub timeout: Option<Period>,
    pub stall: Option<Period>,
    pub cpus: Option<f64>,
    pub memory_mib: Option<u64>,
    /// The workspace's, before the run.
    pub commit: Option<String>,
    /// From `--condition`: what only the harness knows.
    pub declared: BTreeMap<String, String>,
}

impl Conditions {
    pub fn of(plan: &Plan, ready: Ready, cgroups: &Cgroups) -> Self {
        Self {
            timeout: plan.timeout.or(ready.resolved.profile.run.timeout),
            profile: ready.resolved.hash,
            agents: ready.agents,
            stall: plan.stall,
            cpus: cpus(cgroups),
            memory_mib: memory_mib(cgroups),
            commit: ready.commit,
            declared: plan
                .declared
                .iter()
                .map(|(name, value)| (name.clone(), secret::redact_named(name, &printable(value))))
                .collect(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AgentConditions {
    version: Option<Version>,
    /// An agent may update itself while it runs.
    pub version_after: Option<Version>,
    model: Option<String>,
    effort: Option<String>,
    output_cap: Option<u64>,
    /// By MCP server, where a worker that the server starts would have another cap.
    output_cap_behind: BTreeMap<String, u64>,
    timeouts: BTreeMap<String, Period>,
    /// By MCP server.
    tool_timeouts: BTreeMap<String, Period>,
}

pub fn agents(cx: &Context) -> BTreeMap<AgentName, AgentConditions> {
    let of = |agent: &dyn Agent| {
        let output_cap = agent.output_cap(&cx.launch.env).map(|cap| cap.value);
        let hosts = cx.servers().filter(|(_, server)| server.is_stdio() && server.agent != agent.name());
        let behind = hosts.filter_map(|(_, server)| Some((server.subject(), agent.output_cap(&server.env)?.value)));
        let timers = agent.timers().into_iter();
        AgentConditions {
            version: cx.launch.actors.act(|| Ok(cx.install(agent.name()).version().cloned())).ok().flatten(),
            version_after: None,
            model: agent.model().map(|model| secret::redact_known(&model.value)),
            effort: agent.effort().map(|effort| effort.value),
            output_cap,
            output_cap_behind: behind.filter(|(_, cap)| Some(*cap) != output_cap).collect(),
            timeouts: timers
                .map(|(timer, limit)| (timer.label().to_lowercase().replace(' ', "_"), Period(limit.value)))
                .collect(),
            tool_timeouts: agent
                .servers()
                .iter()
                .map(|server| (server.name.clone(), Period(server.tool_timeout.value)))
                .collect(),
        }
    };
    cx.agents().map(|agent| (agent.name(), of(agent))).collect()
}

/// Looked up afresh.
pub fn version(agent: AgentName, launch: &'static Launch) -> Option<Version> {
    launch.actors.act(|| Ok(Install::find(agent, launch).version().cloned())).ok()?
}

/// The cores that the run may use, or its quota if that is less.
fn cpus(cgroups: &Cgroups) -> Option<f64> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).ok();
    let cores = allowed.map(|set| (0..CpuSet::count()).filter(|&core| set.is_set(core) == Ok(true)).count() as f64);
    cores.into_iter().chain(cgroups.cpu_quota().ok()?).reduce(f64::min)
}

/// The limit, or else the machine's memory rounded up by a few percent: machines of one type differ by some pages.
fn memory_mib(cgroups: &Cgroups) -> Option<u64> {
    let installed = nix::sys::sysinfo::sysinfo().ok()?.ram_total() >> 20;
    let limit = cgroups.memory().ok()?.map(|memory| memory.limit >> 20).filter(|&limit| limit <= installed);
    Some(limit.unwrap_or(installed.next_multiple_of((installed.next_power_of_two() / 16).max(1))))
}

pub fn commit(launch: &Launch) -> Option<String> {
    let checkout = Launch::repository_around(&launch.workspace)?;
    let head = watch::on("a read", checkout, || clone::open(checkout).ok()?.refname_to_id("HEAD").ok());
    // libgit2 does not read every repository that git does, such as one that keeps its refs in a reftable.
    let asked =
        || Command::new("git", &launch.env).folder(checkout).args(["rev-parse", "--verify", "HEAD"]).run()?.success();
    head.map(|id| id.to_string()).or_else(|| asked().ok())
}
