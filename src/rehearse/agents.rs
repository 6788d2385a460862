//! The verdict of the real agents, for `check`, `run`, `apply` and `rehearse` alike.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use derive_more::From;
use itertools::Itertools;

use super::{cast::Cast, chain, job, limits, proof, setup};
use crate::{
    Error, Result,
    agent::find_version,
    check::{CheckId, Context, Finding, Status, mcp},
    host::parallel,
    profile::AgentName,
    text,
};

/// A rehearsal of some agents.
pub struct Rehearsal<'a> {
    pub cx: &'static Context,
    /// The agents that are rehearsed on their own.
    pub leads: Vec<AgentName>,
    /// The agents that a server of theirs may start.
    pub children: Vec<AgentName>,
    /// The deadline of each agent.
    pub timeout: Duration,
    pub profile_hash: &'a str,
    /// Whether a step is to be reported.
    pub selects: &'a (dyn Fn(CheckId) -> bool + Sync),
}

/// What the real agents did.
#[derive(Default)]
pub struct Evidence {
    pub findings: Vec<Finding>,
    /// Where and how a rehearsal fell short of the real run, for the report's summary.
    pub notes: Vec<String>,
    /// The steps that an agent, or one of its servers, passed under the run's own conditions.
    proved: Vec<(String, CheckId)>,
}

#[derive(From)]
pub(super) enum NotRehearsed {
    /// The way in which the agent is set up does not allow it. The words complete "It cannot be rehearsed, since …".
    Agent(String),
    Machine(Error),
}

impl Evidence {
    /// Whether the real agent did what this finding says that it cannot.
    pub fn refutes(&self, finding: &Finding) -> bool {
        self.proved.iter().any(|(subject, step)| finding.predicts == Some(*step) && finding.subject == *subject)
    }
}

impl Rehearsal<'_> {
    /// Rehearses the agents, or recalls their passes. One that cannot be rehearsed here must at least print its version,
    /// unless the rehearsal is all that was asked for.
    pub fn run(&self) -> Result<Evidence> {
        let cx = self.cx;
        let casts = self.leads.iter().map(|&name| Cast::of(name, &self.children, cx)).collect_vec();
        let rehearse = |cast: &Cast| {
            let result = catch_unwind(AssertUnwindSafe(|| proof::findings(cast, self)));
            result.unwrap_or_else(|_| Ok(vec![unknown(cast, "Its rehearsal crashed, which is a bug in preflight.")]))
        };
        let mut evidence = Evidence::default();
        let mut in_scratch = BTreeMap::<_, Vec<_>>::new();
        // Agents that compete for a core would make each other's servers late.
        for (cast, result) in casts.iter().zip(parallel::map(&casts, parallel::cores(), rehearse)) {
            let lead = cast.lead();
            let findings = match result {
                Ok(findings) => {
                    match &cast.in_scratch {
                        Some(why) => in_scratch.entry(why).or_default().push(lead),
                        None => evidence.proved.extend(proved_steps(lead, &findings, cx)),
                    }
                    findings
                }
                Err(NotRehearsed::Agent(why)) if cx.options.is_rehearsal => {
                    vec![
                        unknown(cast, &format!("It cannot be rehearsed, since {why}."))
                            .advice("leave it out of run.agents"),
                    ]
                }
                Err(NotRehearsed::Machine(error)) if cx.options.is_rehearsal => {
                    return Err(error.at("cannot rehearse safely"));
                }
                Err(why) => {
                    evidence.notes.push(why.describe(lead));
                    vec![prints_version(cx, lead, self.timeout)]
                }
            };
            evidence.findings.extend(findings.into_iter().filter_map(|finding| self.weigh(finding, cast)));
        }
        for (why, agents) in in_scratch {
            evidence.notes.push(format!("Rehearsed {} in an empty repository: {why}.", text::list(agents)));
        }
        // Two agents may write to the same full disk.
        let mut disks = BTreeSet::new();
        evidence.findings.retain(|found| found.id != CheckId::FS_SPACE || disks.insert(found.subject.clone()));
        evidence.notes = evidence.notes.iter().unique().map(|note| text::safe(note)).collect();
        chain::attribute(&mut evidence.findings, cx);
        evidence.findings = evidence.findings.into_iter().map(|finding| job::with_fix(finding, cx)).collect();
        Ok(evidence)
    }

    /// Returns a step as it counts for this run, or `None` if it is left out.
    pub(super) fn weigh(&self, mut step: Finding, cast: &Cast) -> Option<Finding> {
        // A server may need the workspace's files, and `mcp.starts` can tell whether it does.
        if !cast.is_in_workspace() && step.id == CheckId::REHEARSE_TOOLS && step.status.blocks() {
            step = Finding::skip("It offered no tools in an empty repository.").of(step.id, step.subject);
        }

        if self.may_do_no_harm(&step, cast) {
            step.status = Status::Warn;
            step.message.truncate(step.message.find('\n').unwrap_or(step.message.len()));
        }

        // The launcher may have taken the tools away on purpose.
        let run = &self.cx.profile.run;
        let may_be_meant = run.flags.get(&cast.lead()).is_some_and(|flags| !flags.is_empty()) && run.work.is_none();
        if step.status == Status::Fail && step.cause == Some(CheckId::AGENT_PERMISSIONS) && may_be_meant {
            step.status = Status::Warn;
            step.message += "\nThis fails once run.work says that the run needs it.";
        }
        limits::excuse(&mut step, self.cx.launch);
        step.status = step.status.at(self.cx.profile.level(step.id));
        is_reported(&step, self.selects).then_some(step)
    }

    /// Whether a step failed for a server that nobody says is needed, and in a way that an account in daily use has too.
    fn may_do_no_harm(&self, step: &Finding, cast: &Cast) -> bool {
        let cx = self.cx;
        let server = || cx.agent(cast.lead()).servers().iter().find(|server| server.subject() == step.subject);
        if step.status != Status::Fail || server().is_none_or(|server| mcp::is_needed(cx, server)) {
            return false;
        }
        match &step.seen {
            // It was late. One that had not answered at all may be dead, which in a check `mcp.starts` can tell.
            Some(seen) if step.id == CheckId::REHEARSE_TOOLS => {
                seen["running"] == true && (seen["listed"].is_number() || !cx.options.is_rehearsal)
            }
            // Nobody has said how the agent is started, and one flag would approve the call.
            _ => step.cause == Some(CheckId::MCP_APPROVAL),
        }
    }
}

/// The least that an agent must do where it cannot be rehearsed.
pub fn prints_version(cx: &Context, agent: AgentName, timeout: Duration) -> Finding {
    let ran = cx.install(agent).print_version(timeout).expect("only an installed agent is rehearsed");
    let finding = match ran {
        Ok(output) if output.ok() && find_version(&output.text()).is_some() => {
            Finding::pass("It starts and prints its version, and was not rehearsed.")
        }
        Ok(output) => {
            let quoted = text::error_excerpt(&[output.stdout, output.stderr].concat(), 8);
            Finding::fail(format!("`{agent} --version` {}, and printed no version.", output.exit)).append(&quoted)
        }
        Err(error) => Finding::of_error(Status::Fail, error),
    };
    finding.of(CheckId::REHEARSE_START, agent).masked()
}

/// No step can be said to pass if the agent did not start, so that failure is reported whichever steps were asked for.
pub fn is_reported(step: &Finding, selects: impl Fn(CheckId) -> bool) -> bool {
    selects(step.id) || (step.id == CheckId::REHEARSE_START && step.status.blocks())
}

impl NotRehearsed {
    fn describe(&self, agent: AgentName) -> String {
        match self {
            Self::Agent(why) => format!("{agent} was not rehearsed, since {why}."),
            Self::Machine(Error { message, hint, .. }) => {
                let hint = hint.as_ref().map(|hint| format!(" {}", text::sentence(hint))).unwrap_or_default();
                format!("The machine was not rehearsed: {message}.{hint}")
            }
        }
    }
}

fn unknown(cast: &Cast, message: &str) -> Finding {
    Finding::unknown(message).of(CheckId::REHEARSE_START, cast.lead())
}

/// With a flag that we only assumed, the steps after the start say nothing of the real launcher.
fn proved_steps(agent: AgentName, findings: &[Finding], cx: &Context) -> Vec<(String, CheckId)> {
    let has_real_flags = setup::assumed_flag(agent, cx).is_none();
    let passed = findings.iter().filter(|step| step.status == Status::Pass);
    passed
        .filter(|step| has_real_flags || step.id == CheckId::REHEARSE_START)
        .map(|step| (step.subject.clone(), step.id))
        .collect()
}
