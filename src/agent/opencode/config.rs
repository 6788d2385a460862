//! opencode's configuration, and the model that it chooses.

use std::{path::PathBuf, sync::OnceLock};

use super::files;
use crate::agent::{Flags, Installation, Launch, Layers, Server, Sourced};

pub struct Opencode {
    pub install: &'static Installation,
    pub launch: &'static Launch,
    pub flags: Flags,
    /// The session's directory, which `--dir` moves.
    pub dir: PathBuf,
    pub settings: Layers,
    pub servers: OnceLock<Vec<Server>>,
}

impl Opencode {
    pub fn load(install: &'static Installation, launch: &'static Launch, flags: Flags) -> Self {
        let dir: PathBuf = launch.workspace.join(flags.value(&["--dir"]).unwrap_or("")).components().collect();
        let settings = files::layers(launch, &dir);
        Self { install, launch, flags, dir, settings, servers: OnceLock::new() }
    }

    /// Its directories for data, configuration, state and caches.
    pub fn dirs(&self) -> [PathBuf; 4] {
        let places = [("DATA", ".local/share"), ("CONFIG", ".config"), ("STATE", ".local/state"), ("CACHE", ".cache")];
        places.map(|(kind, default)| self.launch.env.xdg(kind, &self.launch.user.home, default).join("opencode"))
    }

    /// The agent, in opencode's sense, that takes the prompt.
    pub fn role(&self) -> &str {
        self.flags.value(&["--agent"]).or(self.settings.text(&["default_agent"])).unwrap_or("build")
    }

    pub fn model_name(&self) -> Option<Sourced<String>> {
        let set =
            || self.settings.string(&["agent", self.role(), "model"]).or_else(|| self.settings.string(&["model"]));
        let chosen = self.flags.sourced(&["-m", "--model"]).or_else(set)?;
        Some(chosen.map(|model| files::with_variables(&model, &self.launch.env)))
    }
}
