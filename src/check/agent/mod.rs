//! An agent's own installation and configuration.

pub mod config;
pub mod permissions;
pub mod sandbox;
pub mod state_dir;
pub mod trust;
pub mod version;

use super::{Context, Finding, Probe};
use crate::{
    agent::{Agent, Problem, Risk},
    profile::{AgentName, Work},
};

/// The verdict on what an agent would allow, where that rests on rules which preflight does not read.
pub fn unread_rules(agent: &dyn Agent) -> Finding {
    Finding::skip(format!("{}'s policy files decide this, and only `preflight rehearse` tries them.", agent.name()))
}

/// Sets a problem against what the profile says of the run. `None` if that run does not mind.
fn weigh(cx: &Context, agent: AgentName, problem: Problem) -> Option<Finding> {
    let (run, Problem { risk, mut message, fix }) = (&cx.profile.run, problem);
    let has_flags = run.flags.contains_key(&agent);
    let certain = match (risk, run.work) {
        (Risk::Certain, _) => true,
        (Risk::IfUsed, _) => cx.relies_on(agent),
        (Risk::UnlessFlagged, _) => has_flags,
        (Risk::Blocks(work), Some(stated)) => Some(stated >= work).filter(|needed| *needed)?,
        // No agent edits until its launcher lets it, and that is no news about one that is merely installed.
        (Risk::Blocks(Work::Edit), None) if !cx.relies_on(agent) => return None,
        (Risk::Blocks(_) | Risk::Slight, _) => false,
    };
    if matches!(risk, Risk::UnlessFlagged | Risk::Blocks(_)) && !has_flags {
        message += &format!("\nIf the launcher's flags see to this, give them in run.flags.{agent}.");
    }
    Some(Finding::fail_if(certain, message).fix(fix))
}

/// A finding for each problem that matters, so that one which needs a person holds back no other's fix.
fn findings(
    cx: &Context,
    agent: AgentName,
    problems: impl IntoIterator<Item = Problem>,
    otherwise: &str,
) -> Vec<Probe> {
    let mut findings: Vec<_> = problems.into_iter().filter_map(|problem| weigh(cx, agent, problem)).collect();
    findings.extend(findings.is_empty().then(|| Finding::pass(otherwise)));
    findings.into_iter().map(|finding| Probe::judged(agent, finding)).collect()
}
