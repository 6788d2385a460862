//! How the store's tools get into a [`Launch`].

use std::{fs::File, path::PathBuf};

use super::{Launch, UpdateSwitch};
use crate::{
    Result,
    host::fs,
    profile::{AgentName, TOOLS_VARIABLE},
    store::{Environment, Store},
};

impl Launch {
    /// The tools that a new shell would have: those of a run or a shell around this process, or else those in force.
    pub fn tools_in_force(&self) -> Result<Option<Environment>> {
        let linked = |link: &PathBuf| Environment::linked(&Store::of_link(link)?, &fs::read_link(link)?);
        self.actor.act(|| {
            let inherited = self.env.non_empty(TOOLS_VARIABLE).and_then(|dir| Environment::at(dir.as_ref()));
            Ok(inherited.into_iter().chain(self.tools_link.as_ref().and_then(linked)).find(Environment::is_present))
        })
    }

    /// Takes every environment off PATH, and puts this one first. It is named by its own directory, so that a later
    /// switch changes nothing for the run.
    pub fn use_tools(&mut self, tools: Option<Environment>) -> Result<()> {
        let mut path = self.env.path();
        if tools.is_some() || path.iter().any(|dir| Store::is_bin(dir)) {
            path.retain(|dir| !Store::is_bin(dir));
            let path = std::env::join_paths(tools.iter().map(Environment::bin).chain(path));
            self.env.extend(path.ok().map(|path| ("PATH", path)));
        }
        self.env.remove(TOOLS_VARIABLE);
        self.tools = tools;
        let Some(tools) = &self.tools else { return Ok(()) };
        self.env.set(TOOLS_VARIABLE, tools.dir());
        // bash expands this value, so it must not hold the path itself.
        let script = format!("${TOOLS_VARIABLE}/{}", Environment::BASH_SCRIPT);
        if let Some(own) = self.env.non_empty("BASH_ENV").filter(|own| *own != script).map(str::to_owned) {
            self.env.set("PREFLIGHT_BASH_ENV", own);
        }
        self.env.set("BASH_ENV", script);
        self.actor.act(|| {
            tools.lend_authorities(&mut self.env);
            for agent in AgentName::ALL {
                if let UpdateSwitch::Variables(names) = agent.spec().update_switch
                    && fs::is_visible(&tools.bin().join(agent.as_str()))
                {
                    let unset = Vec::from_iter(names.iter().filter(|name| self.env.non_empty(name).is_none()));
                    self.env.extend(unset.into_iter().map(|name| (name, "1")));
                }
            }
            Ok(())
        })
    }

    /// Whether the run gets a program of this name from the store.
    pub fn has_tool(&self, program: &str) -> bool {
        !program.contains('/') && self.tools.as_ref().is_some_and(|tools| fs::is_visible(&tools.bin().join(program)))
    }

    /// Keeps `gc` away from the run's tools for as long as the file is open. They may have gone just before.
    pub fn lease_tools(&self) -> Result<Option<File>> {
        self.actor.act(|| self.tools.as_ref().map(|tools| tools.store.lease(&tools.id)).transpose())
    }
}
