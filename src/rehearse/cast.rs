//! Who takes part in one agent's rehearsal, and where it is held.

use std::path::Path;

use super::{limits, setup};
use crate::{check::Context, host::fs, profile::AgentName};

pub struct Cast {
    /// The agent that is rehearsed, and then those that its servers are to start.
    pub agents: Vec<AgentName>,
    /// Why an empty scratch repository takes the workspace's place, if it does.
    pub in_scratch: Option<String>,
}

impl Cast {
    /// `others` are all the agents that the run may start.
    pub fn of(lead: AgentName, others: &[AgentName], cx: &Context) -> Self {
        let child = lead.spec().driver.chain.as_ref().map(|chain| chain.child).filter(|child| others.contains(child));
        let workspace = cx.workspace_name();
        let in_scratch = if !cx.is_vouched_for(cx.agent(lead)) {
            Some(format!("run.workspace does not name {workspace}"))
        } else {
            limits::is_shared_checkout(cx).then(|| format!("only root can copy {workspace} with its owner and group"))
        };
        Self { agents: [lead].into_iter().chain(child).collect(), in_scratch }
    }

    pub fn is_in_workspace(&self) -> bool {
        self.in_scratch.is_none()
    }

    pub fn lead(&self) -> AgentName {
        self.agents[0]
    }

    /// Completes "It cannot be rehearsed, since …", if the place or the flags are the reason.
    pub fn obstacle(&self, cx: &Context) -> Option<String> {
        let workspace = &cx.launch.workspace;
        let words = setup::launchers_arguments(self.lead(), cx);
        let mut paths = words.iter().flat_map(|word| word.split('=')).map(Path::new);
        if paths.clone().any(fs::is_descriptor) {
            return Some("its flags name a pipe, which can be read only once".into());
        } else if self.is_in_workspace() {
            let is_missing = cx.as_user(|| fs::canonical(workspace)).starts_with("/dev");
            return is_missing.then(|| "the throwaway copy has a /dev of its own, without the workspace".into());
        }
        let moves = self.lead().flags(&words).mentions(self.lead().spec().command_line.dir_options);
        let is_in_it = |path: &Path| path.file_name().is_some() && path.is_relative() && workspace.join(path).is_file();
        let needs_it = moves || paths.any(|path| cx.as_user(|| is_in_it(path)));
        self.in_scratch.as_ref().filter(|_| needs_it).map(|why| format!("its flags refer to the workspace, and {why}"))
    }

    /// Returns the same run in `scratch`, which is ours and empty, and which the agents therefore trust.
    pub fn moved_to(&self, scratch: &Path, cx: &Context) -> &'static Context {
        let mut launch = cx.launch.clone();
        launch.workspace = scratch.into();
        launch.env.extend(self.agents.iter().filter_map(|agent| agent.spec().trust_variable));
        cx.with_launch(launch)
    }
}
