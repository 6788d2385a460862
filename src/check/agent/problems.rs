//! Turns an agent's problems into findings.

use crate::{
    agent::{Agent, Fails, Problem},
    check::{Context, Finding, Probe},
    profile::{AgentName, Work},
};

/// The finding on what an agent would allow, where that depends on rules which preflight does not read.
pub fn unread_rules(agent: &dyn Agent) -> Finding {
    Finding::skip(format!("{}'s policy files decide this, and only `preflight rehearse` tries them.", agent.name()))
}

/// Decides by what the profile says of the run whether a problem fails or warns. `None` if it does not affect that run.
pub(super) fn judge(cx: &Context, agent: AgentName, problem: Problem) -> Option<Finding> {
    let Problem { fails, mut message, fix, stops } = problem;
    let run = &cx.profile.run;
    let has_flags = run.flags.contains_key(&agent);
    let certain = match (fails, run.work) {
        (Fails::Always, _) => true,
        (Fails::IfUsed, _) => cx.relies_on(agent),
        (Fails::UnlessFlagged, _) => has_flags,
        (Fails::IfWork(work), Some(stated)) if stated < work => return None,
        (Fails::IfWork(_), Some(_)) => true,
        // No agent edits until its launcher lets it, so that is not worth saying of one that is merely installed.
        (Fails::IfWork(Work::Edit), None) if !cx.relies_on(agent) => return None,
        (Fails::IfWork(_) | Fails::Never, _) => false,
    };
    if matches!(fails, Fails::UnlessFlagged | Fails::IfWork(_)) && !has_flags {
        message += &format!("\nIf the launcher's flags see to this, give them in run.flags.{agent}.");
    }
    Some(Finding::fail_if(certain, message).fix(fix).predicts(stops))
}

/// One probe for each problem that affects the run, so that a problem which needs a person holds back no other's fix.
/// With no such problem, one probe passes with the message `otherwise`.
pub(super) fn probes_for(
    cx: &Context,
    agent: AgentName,
    problems: impl IntoIterator<Item = Problem>,
    otherwise: &str,
) -> Vec<Probe> {
    let mut findings: Vec<_> = problems.into_iter().filter_map(|problem| judge(cx, agent, problem)).collect();
    if findings.is_empty() {
        findings.push(Finding::pass(otherwise));
    }
    findings.into_iter().map(|finding| Probe::judged(agent, finding)).collect()
}
