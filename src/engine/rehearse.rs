//! `preflight rehearse`: the agents afresh and then the scorer, or else a harness.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::{
    Error, Result, bail,
    check::{CheckId, Context, Finding, Status, install_advice, run::exclusive, settings},
    fleet::{Nothing, Task, WorkerRequest, WorkerResponse},
    host::{fs, progress},
    rehearse::{self, Fault, scorer},
    text::Period,
};

#[derive(clap::Args, Serialize, Deserialize)]
pub struct Rehearse {
    /// The deadline of each agent, or of CMD [default: 1m]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Period>,

    /// Make the model's first replies fail, one for each KIND, to see how the program copes
    #[arg(long = "fault", value_name = "KIND", value_delimiter = ',')]
    #[serde(default)]
    faults: Vec<Fault>,
    /// A harness to judge, in place of the agents and the scorer
    #[arg(last = true, value_name = "CMD")]
    harness: Vec<String>,
}

impl Task for Rehearse {
    const NAME: &'static str = "rehearse";
    type Detail = Nothing;

    fn perform(self, mut request: WorkerRequest) -> Result<WorkerResponse> {
        request.options.is_rehearsal = true;
        let engine = Engine::open(request)?;
        let (launch, _lease) = engine.launch_with_tools(false)?;
        let cx = engine.context(launch);
        if !cx.launch.user_exists {
            let message = format!("the run's user, {}, does not exist", cx.launch.user.name);
            return Err(Error::new(message).hint("`preflight apply` creates it"));
        } else if !fs::is_visible(&cx.launch.workspace) {
            bail!("the workspace, {}, does not exist", cx.workspace_name());
        }
        let is_plain = self.harness.is_empty() && self.faults.is_empty();
        let wants_scorer = is_plain && scorer::IDS.into_iter().any(|id| engine.selects(id));
        let scorer = if wants_scorer { cx.profile.scorer.as_ref() } else { None };
        if scorer.is_some()
            && let Some(holder) = exclusive::other_run_in(&cx.launch.workspace)?
        {
            let message = format!("the scorer would work in {}, which is held by {holder}", cx.workspace_name());
            return Err(Error::new(message).hint("wait for that run to end, or pass --skip scorer"));
        }
        let mut findings = Vec::new();

        if engine.selects_rehearsal() {
            let Period(timeout) =
                self.timeout.map_or_else(|| cx.profile.setting(&settings::rehearse_start::TIMEOUT), Ok)?;
            findings = match is_plain {
                true => agents(&engine, cx, timeout)?,
                false => rehearse::with_harness(cx, timeout, self.harness, &self.faults)?,
            };
        }
        if let Some(scorer) = scorer {
            progress::say("running the scorer");
            findings.extend(cx.launch.actor.act(|| scorer::rehearse(scorer, cx))?);
        }
        findings.retain(|found| rehearse::is_reported(found, |id| engine.selects(id)));
        if findings.is_empty() {
            let hint = match engine.selects_rehearsal() {
                true => "install an agent, describe a [scorer], or name a harness: preflight rehearse -- CMD",
                false => "describe a [scorer], or let --only, --skip and [checks] select `rehearse`",
            };
            return Err(Error::new("there is nothing to rehearse").hint(hint));
        }
        let mut answer = engine.blank_answer(cx, Nothing {});
        answer.findings = findings.into_iter().map(|finding| for_the_report(finding, cx)).collect();
        answer.changes.notes = answer.findings.iter().filter_map(note).collect();
        // The steps keep their order within a status.
        answer.findings.sort_by_key(|finding| finding.status);
        Ok(answer)
    }
}

/// Rehearses every agent that is installed, whether or not it has a credential.
fn agents(engine: &Engine, cx: &'static Context, timeout: Duration) -> Result<Vec<Finding>> {
    let names: Vec<_> = cx.agents().map(|agent| agent.name()).collect();
    Ok([missing(cx), engine.rehearse(cx, names.clone(), names, timeout)?.findings].concat())
}

/// Reports the agents and servers that the profile names, and the host lacks.
fn missing(cx: &Context) -> Vec<Finding> {
    let mut findings = Vec::new();
    for &agent in cx.profile.run.agents.iter().flatten().filter(|&&agent| cx.install(agent).program.is_none()) {
        let finding = Finding::fail(format!("`{agent}` is not on PATH.")).cause(CheckId::SHELL_PATH);
        let advice = install_advice(cx, agent);
        findings.push(finding.of(CheckId::REHEARSE_START, agent).advice(advice));
    }
    let defined = cx.profile.mcp.iter().filter(|(_, server)| server.command.is_some() || server.url.is_some());
    for (name, declared) in defined {
        let agents = cx.agents().filter(|agent| declared.is_for(agent.name()));
        for agent in agents.filter(|agent| agent.servers().iter().all(|server| server.name != *name)) {
            let finding = Finding::fail("The profile declares this server, and the agent does not have it.");
            let subject = format!("{}/{name}", agent.name());
            findings.push(finding.of(CheckId::REHEARSE_TOOLS, subject).cause(CheckId::SETTING));
        }
    }
    findings
}

/// Masking is done out here, since the sandbox knows only the dummy keys, and may have met a real one in some file.
fn for_the_report(finding: Finding, cx: &Context) -> Finding {
    let status = finding.status.at(cx.profile.level(finding.id));
    rehearse::advise(Finding { status, ..finding }.masked())
}

/// Returns what was seen on the wire, which is shown even when all is well.
fn note(finding: &Finding) -> Option<String> {
    if finding.status != Status::Pass
        || !matches!(finding.id, CheckId::REHEARSE_START | CheckId::REHEARSE_TOOLS | CheckId::REHEARSE_FAULT)
    {
        return None;
    }
    Some(format!("{}: {}", finding.subject, finding.message.lines().next()?))
}
