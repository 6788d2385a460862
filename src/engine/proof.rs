//! Adds the real agents' verdict to an inspection. Where they and our model of them disagree, they are right.

use std::time::Duration;

use super::{Engine, Inspection, validate};
use crate::{
    Result,
    agent::Agent,
    catalogue::Page,
    check::{
        CheckId, Context, Finding, ProbeResult, Status,
        auth::usage::{self, Usage},
        settings,
    },
    host::{background::Background, fs},
    profile::{AgentName, Profile},
    rehearse::{self, Evidence, Rehearsal},
    store::Environment,
    text::Period,
};

/// The agents by the part that they play in the run.
#[derive(Default)]
struct Roles {
    leads: Vec<AgentName>,
    /// Those that a server may start, which include the leads.
    children: Vec<AgentName>,
    idle: Vec<&'static dyn Agent>,
}

impl Roles {
    fn of(cx: &Context) -> Result<Self> {
        let mut roles = Self::default();
        for agent in cx.agents() {
            match usage::of(cx, agent)? {
                Usage::Direct => roles.leads.push(agent.name()),
                Usage::BehindServer => roles.children.push(agent.name()),
                Usage::None => roles.idle.push(agent),
            }
        }
        roles.children.extend(&roles.leads);
        Ok(roles)
    }
}

/// Until the profile's tools are built, PATH leads to other agents than the run's.
fn lacks_tools(cx: &Context) -> bool {
    cx.launch.toolset.is_some() && !cx.launch.tools.as_ref().is_some_and(Environment::is_present)
}

impl Engine {
    /// Starts to see whether the remembered passes still hold, which need not wait for the checks.
    pub(super) fn prefetch_proofs(&self, cx: &'static Context) {
        if self.selects_rehearsal() && cx.launch.user_exists {
            let hash = self.resolved.hash.clone();
            let prefetch =
                move || Roles::of(cx).map(|roles| rehearse::prefetch(&roles.leads, &roles.children, cx, &hash));
            drop(Background::spawn(prefetch));
        }
    }

    /// Whether any step of a rehearsal is selected.
    pub(super) fn selects_rehearsal(&self) -> bool {
        Page::all().any(|page| page.id.is_in("rehearse") && self.selects(page.id))
    }

    /// Rehearses the agents that are in use, unless their passes are remembered, and judges the other findings by that.
    pub(super) fn prove(&self, inspection: &mut Inspection) -> Result<()> {
        let cx = inspection.cx;
        // Other findings say why there is nowhere, or nobody, to rehearse.
        let has_stage = || cx.launch.user_exists && cx.as_user(|| fs::is_visible(&cx.launch.workspace));
        if !self.selects_rehearsal() || inspection.cut_short || lacks_tools(cx) || !has_stage() {
            return Ok(());
        }
        let Roles { leads, children, idle } = Roles::of(cx)?;
        let none_can_run = leads.is_empty() && self.resolved.origin == "auto" && !cx.options.run_provides_env;
        let Period(timeout) = cx.profile.setting(&settings::rehearse_start::TIMEOUT)?;
        let evidence = self.rehearse(cx, leads, children, timeout)?;

        let failed_steps = || evidence.findings.iter().filter(|step| step.status == Status::Fail);
        let has_restored = inspection.restore_dependents();
        let has_new_fixes = has_restored || evidence.findings.iter().any(|step| step.fix.is_some());
        for ProbeResult { finding, .. } in &mut inspection.results {
            if finding.status.blocks() && evidence.refutes(finding) {
                finding.status = Status::Warn;
                finding.message += "\nYet the real agent was not stopped by this in its rehearsal.";
            } else if finding.status == Status::Warn && failed_steps().any(|step| finding.explains(step)) {
                self.promote(finding, "The real agent failed on this in its rehearsal.");
            } else if let Some(agent) = idle.iter().find(|agent| finding.subject == agent.name().as_str()) {
                self.judge_idle(finding, *agent, none_can_run);
            }
        }
        inspection.skip_dependents();
        for mut step in evidence.findings {
            self.mark_due(&mut step);
            inspection.results.push(rehearse::advise(step).into());
        }
        if has_new_fixes {
            validate::fixes(inspection);
        }
        inspection.notes.extend(evidence.notes);
        Ok(())
    }

    /// Asks each agent for its version, in place of a rehearsal. One that the profile installs counts even if it is not in
    /// use, since it may lack only a login.
    pub fn start_agents(&self) -> Result<Vec<Finding>> {
        if !self.selects_rehearsal() {
            return Ok(Vec::new());
        }
        let cx = self.context(self.launch()?);
        if !cx.launch.user_exists || lacks_tools(cx) {
            return Ok(Vec::new());
        }
        let Profile { programs, tools, packages, .. } = self.profile;
        let is_declared = |name: &AgentName| {
            let package = name.spec().npm_package;
            programs.contains_key(name.as_str())
                || tools.npm.contains_key(package)
                || packages.npm.contains_key(package)
        };
        let Roles { children: mut agents, idle, .. } = Roles::of(cx)?;
        agents.extend(idle.iter().map(|agent| agent.name()).filter(is_declared));
        let Period(timeout) = cx.profile.setting(&settings::rehearse_start::TIMEOUT)?;
        let start = |agent| {
            let step = rehearse::prints_version(cx, agent, timeout);
            Finding { status: step.status.at(self.profile.level(step.id)), ..step }
        };
        Ok(agents.into_iter().map(start).filter(|step| rehearse::is_reported(step, |id| self.selects(id))).collect())
    }

    pub(super) fn rehearse(
        &self,
        cx: &'static Context,
        leads: Vec<AgentName>,
        children: Vec<AgentName>,
        timeout: Duration,
    ) -> Result<Evidence> {
        let selects = |id| self.selects(id);
        Rehearsal { cx, leads, children, timeout, profile_hash: &self.resolved.hash, selects: &selects }.run()
    }

    /// Makes a warning a failure, unless the profile says otherwise.
    fn promote(&self, finding: &mut Finding, reason: &str) {
        finding.status = Status::Fail.at(self.profile.level(finding.id));
        finding.message += &format!("\n{reason}");
        self.mark_due(finding);
    }

    /// An agent that was installed and never set up gets one finding, which is that it has no credential.
    fn judge_idle(&self, finding: &mut Finding, agent: &dyn Agent, none_can_run: bool) {
        if finding.id == CheckId::AUTH_CREDENTIALS {
            if none_can_run && finding.status == Status::Warn {
                self.promote(finding, "So no agent on this machine can run.");
            }
        } else if finding.status == Status::Warn && finding.due_fix().is_none() && !usage::is_set_up(agent) {
            *finding = Finding::skip(format!("{} has not been set up.", agent.name())).of(finding.id, agent.name());
        }
    }
}
