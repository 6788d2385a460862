//! Who takes part in one agent's rehearsal, and where it is held.

use std::path::Path;

use super::setup;
use crate::{check::Context, host::fs, profile::AgentName};

pub struct Cast {
    /// The agent that is rehearsed, and then those that its servers are to start.
    pub agents: Vec<AgentName>,
    /// Otherwise an empty scratch repository takes the place of a workspace that nobody has vouched for.
    pub is_in_workspace: bool,
}

impl Cast {
    /// `others` are all the agents that the run may start.
    pub fn of(lead: AgentName, others: &[AgentName], cx: &Context) -> Self {
        let child = lead.spec().driver.chain.as_ref().map(|chain| chain.child).filter(|child| others.contains(child));
        Self { agents: [lead].into_iter().chain(child).collect(), is_in_workspace: cx.is_vouched_for(cx.agent(lead)) }
    }

    pub fn lead(&self) -> AgentName {
        self.agents[0]
    }

    /// Completes "It cannot be rehearsed, since …", if the place is the reason.
    pub fn obstacle(&self, cx: &Context) -> Option<String> {
        let workspace = &cx.launch.workspace;
        if self.is_in_workspace {
            let is_missing = cx.as_user(|| fs::canonical(workspace)).starts_with("/dev");
            return is_missing.then(|| "the throwaway copy has a /dev of its own, without the workspace".into());
        }
        let words = setup::launchers_arguments(self.lead(), cx);
        let moves = self.lead().flags(&words).mentions(self.lead().spec().command_line.dir_options);
        let mut paths = words.iter().flat_map(|word| word.split('=')).map(Path::new);
        let is_in_it = |path: &Path| path.file_name().is_some() && path.is_relative() && workspace.join(path).is_file();
        let needs_it = moves || paths.any(|path| cx.as_user(|| is_in_it(path)));
        needs_it.then(|| format!("its flags refer to {}, which run.workspace does not name", cx.workspace_name()))
    }

    /// Returns the same run in `scratch`, which is ours and empty, and which the agents therefore trust.
    pub fn moved_to(&self, scratch: &Path, cx: &Context) -> &'static Context {
        let mut launch = cx.launch.clone();
        launch.workspace = scratch.into();
        launch.env.extend(self.agents.iter().filter_map(|agent| agent.spec().trust_variable));
        cx.with_launch(launch)
    }
}
