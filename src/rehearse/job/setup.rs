//! What the job must know of the run and its user, which only the worker outside the sandbox can tell.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{agent::Agent, check::Context, host::User, profile::Work, text::secret};

#[derive(Clone, Serialize, Deserialize)]
pub struct JobSetup {
    /// `run.work`.
    pub work: Option<Work>,

    pub user: User,
    /// Where the agent keeps the user's own instructions and skills.
    pub user_dirs: Vec<PathBuf>,
    /// The other names that its settings give to a project's instructions.
    pub renamed_instructions: Vec<String>,
    /// The files that its settings list as instructions, by a plain path.
    pub listed_instructions: Vec<PathBuf>,
    /// The names under `[env]`, except those of secrets, which an agent may well keep from its commands.
    pub declared_variables: Vec<String>,
}

impl JobSetup {
    pub fn new(agent: &dyn Agent, cx: &Context) -> Self {
        let spec = &agent.name().spec().instructions;
        let settings = &agent.settings().merged;
        let renamed = spec.renamed_by.and_then(|pointer| settings.pointer(pointer));
        let renamed = renamed.map(|names| names.as_array().map_or(std::slice::from_ref(names), Vec::as_slice));
        let listed = spec.path_settings.iter().filter_map(|key| settings[key].as_array()).flatten();
        let listed = listed.filter_map(Value::as_str).filter(|path| !path.contains(['*', '?', '{', '[', ':']));
        Self {
            work: cx.profile.run.work,

            user: cx.launch.user.clone(),
            user_dirs: agent.storage().dirs,
            renamed_instructions: renamed.into_iter().flatten().filter_map(Value::as_str).map(Into::into).collect(),
            listed_instructions: listed.map(|path| cx.launch.user.expand(Path::new(path))).collect(),
            declared_variables: cx.profile.env.keys().filter(|name| !secret::is_secret_name(name)).cloned().collect(),
        }
    }

    /// Whether the run may have this work to do.
    pub fn may_need(&self, work: Work) -> bool {
        self.work.is_none_or(|stated| stated >= work)
    }
}
