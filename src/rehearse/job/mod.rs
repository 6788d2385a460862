//! The tiny job that each agent is put through. Each step is one finding, judged by its effect on the machine.

mod environment;
mod folder;
mod hooks;
mod instructions;
mod remedy;
mod runner;
mod servers;
mod setup;
mod toolbox;
mod tools;
mod work;

pub use remedy::with_fix;
use runner::JobRunner;
pub use setup::JobSetup;

use super::scenario::Scenario;
use crate::{check::Finding, host::Env, profile::AgentName};

pub fn run(scenario: &Scenario, agent: AgentName, env: &Env) -> Vec<Finding> {
    JobRunner::run(scenario, agent, env, |job| {
        job.judge_instructions();
        job.try_servers();
        job.try_work();
        job.try_children();
        job.soften_refusals();
    })
}

/// Runs in a proxy, whose environment `agent` then inherits as the child of a real server would.
pub fn run_as_child(scenario: &Scenario, agent: AgentName, env: &Env) -> Vec<Finding> {
    // The child must time out before its parent does, so that a hang is seen to be its own.
    JobRunner::run(&Scenario { timeout: scenario.timeout / 2, ..scenario.clone() }, agent, env, |job| {
        job.try_work_as_child()
    })
}
