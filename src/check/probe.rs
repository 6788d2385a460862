//! One subject of a check, and the verdict on it.

use super::{CheckId, Context, Finding};
use crate::{
    Result,
    agent::Server,
    change::Edit,
    profile::{AgentName, Declaration},
};

pub struct Probe {
    pub subject: String,
    pub dependencies: Vec<Dependency>,
    /// What the profile says must hold, whether or not it does. No other fix may go against it.
    pub claims: Vec<Claim>,
    /// What the rest of its fix belongs to, and is put back with.
    pub part_of: Option<Declaration>,
    /// An error is reported as `unknown`.
    pub run: Box<dyn FnOnce() -> Result<Finding> + Send>,
}

/// A finding whose failure turns this one into a `skip`, so that one cause gives one failure.
pub struct Dependency {
    pub id: CheckId,
    /// `None` for any.
    pub subject: Option<String>,
    /// Even a pass would mean nothing.
    pub voids_a_pass: bool,
}

pub struct Claim {
    pub declaration: Declaration,
    pub edit: Edit,
}

impl Probe {
    pub fn new(subject: impl ToString, run: impl FnOnce() -> Result<Finding> + Send + 'static) -> Self {
        Self {
            subject: subject.to_string(),
            dependencies: Vec::new(),
            claims: Vec::new(),
            part_of: None,
            run: Box::new(run),
        }
    }

    /// For a verdict that took no waiting.
    pub fn judged(subject: impl ToString, finding: Finding) -> Self {
        Self::new(subject, || Ok(finding))
    }

    /// It cannot be judged while that finding fails.
    pub fn needs(mut self, id: CheckId, subject: impl ToString) -> Self {
        self.dependencies.push(Dependency { id, subject: Some(subject.to_string()), voids_a_pass: true });
        self
    }

    /// If both fail, that finding is the cause.
    pub fn explained_by(mut self, id: CheckId, subject: impl ToString) -> Self {
        self.dependencies.push(Dependency { id, subject: Some(subject.to_string()), voids_a_pass: false });
        self
    }

    pub fn explained_by_any(mut self, id: CheckId) -> Self {
        self.dependencies.push(Dependency { id, subject: None, voids_a_pass: false });
        self
    }

    /// It rests on the agent's configuration.
    pub fn of_agent(self, agent: AgentName) -> Self {
        self.needs(CheckId::AGENT_CONFIG, agent)
    }

    /// It rests on a server's definition.
    pub fn of_server(self, cx: &Context, server: &Server) -> Self {
        let definition = Some(Declaration::Server(server.agent, server.name.clone()));
        Self { part_of: definition.filter(|definition| cx.profile.declares(definition)), ..self }
            .of_agent(server.agent)
            .needs(CheckId::SETTING, server.subject())
    }

    pub fn in_workspace(self, cx: &Context) -> Self {
        self.needs(CheckId::DIR, cx.workspace_name()).needs(CheckId::REPO, cx.workspace_name())
    }

    pub fn claims<'a>(mut self, declaration: Declaration, edits: impl IntoIterator<Item = &'a Edit>) -> Self {
        self.claims
            .extend(edits.into_iter().map(|edit| Claim { declaration: declaration.clone(), edit: edit.clone() }));
        self
    }
}
