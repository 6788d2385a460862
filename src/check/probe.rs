//! One subject of a check, such as one file or one server: the unit that the engine schedules.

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
    pub prerequisites: Vec<Prerequisite>,
    /// What the profile says must hold, whether or not it does. No other fix may go against it.
    pub declared_edits: Vec<DeclaredEdit>,
    /// The declaration to which the other edits of its fix belong. They are undone when the profile drops it.
    pub part_of: Option<Declaration>,
    /// An error is reported as `unknown`.
    pub run: Box<dyn FnOnce() -> Result<Finding> + Send>,
}

/// A finding whose failure turns this one into a `skip`, so that one cause gives one failure.
pub struct Dependency {
    pub id: CheckId,
    /// `None` for any.
    pub subject: Option<String>,
    /// Whether a pass becomes a skip too, since it would mean nothing.
    pub even_if_passing: bool,
}

/// A finding that must not fail when this one's fix is made. The finding itself is still reported, and `plan` lists the fix.
pub struct Prerequisite {
    pub id: CheckId,
    /// `None` for every subject.
    pub subject: Option<String>,
}

/// An edit that the profile asks for, and the declaration that asks for it.
pub struct DeclaredEdit {
    pub declaration: Declaration,
    pub edit: Edit,
}

impl Probe {
    pub fn new(subject: impl ToString, run: impl FnOnce() -> Result<Finding> + Send + 'static) -> Self {
        Self {
            subject: subject.to_string(),
            dependencies: Vec::new(),
            prerequisites: Vec::new(),
            declared_edits: Vec::new(),
            part_of: None,
            run: Box::new(run),
        }
    }

    /// A probe whose finding is known already.
    pub fn judged(subject: impl ToString, finding: Finding) -> Self {
        Self::new(subject, || Ok(finding))
    }

    /// It cannot be judged while that finding fails.
    pub fn needs(mut self, id: CheckId, subject: impl ToString) -> Self {
        self.dependencies.push(Dependency { id, subject: Some(subject.to_string()), even_if_passing: true });
        self
    }

    /// If both fail, that finding is the cause.
    pub fn explained_by(mut self, id: CheckId, subject: impl ToString) -> Self {
        self.dependencies.push(Dependency { id, subject: Some(subject.to_string()), even_if_passing: false });
        self
    }

    pub fn explained_by_any(mut self, id: CheckId) -> Self {
        self.dependencies.push(Dependency { id, subject: None, even_if_passing: false });
        self
    }

    /// Its fix is held back for as long as that finding fails.
    pub fn after(mut self, id: CheckId, subject: impl ToString) -> Self {
        self.prerequisites.push(Prerequisite { id, subject: Some(subject.to_string()) });
        self
    }

    /// Its fix is held back for as long as any finding of that check fails.
    pub fn after_any(mut self, id: CheckId) -> Self {
        self.prerequisites.push(Prerequisite { id, subject: None });
        self
    }

    /// It needs a sound reading of the agent's configuration.
    pub fn of_agent(self, agent: AgentName) -> Self {
        self.needs(CheckId::AGENT_CONFIG, agent)
    }

    /// It needs the server's definition.
    pub fn of_server(self, cx: &Context, server: &Server) -> Self {
        let definition = Declaration::Server(server.agent, server.name.clone());
        let part_of = cx.profile.declares(&definition).then_some(definition);
        Self { part_of, ..self }.of_agent(server.agent).needs(CheckId::SETTING, server.subject())
    }

    /// It needs the workspace to exist.
    pub fn in_workspace(self, cx: &Context) -> Self {
        self.needs(CheckId::DIR, cx.workspace_name()).needs(CheckId::REPO, cx.workspace_name())
    }

    pub fn declares<'a>(mut self, declaration: Declaration, edits: impl IntoIterator<Item = &'a Edit>) -> Self {
        for edit in edits {
            self.declared_edits.push(DeclaredEdit { declaration: declaration.clone(), edit: edit.clone() });
        }
        self
    }
}

/// A finding, with what its [`Probe`] said of its dependencies and declarations.
pub struct ProbeResult {
    pub finding: Finding,
    pub dependencies: Vec<Dependency>,
    pub prerequisites: Vec<Prerequisite>,
    pub declared_edits: Vec<DeclaredEdit>,
    pub part_of: Option<Declaration>,
}

impl From<Finding> for ProbeResult {
    fn from(finding: Finding) -> Self {
        Self { finding, dependencies: Vec::new(), prerequisites: Vec::new(), declared_edits: Vec::new(), part_of: None }
    }
}
