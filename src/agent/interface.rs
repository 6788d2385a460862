//! What the checks can ask of an agent's configuration on this host.

use std::sync::Arc;

use serde_json::Value;

use super::{
    Account, Adjustment, Dialect, Drift, Layer, Layers, Model, OutputCap, Permissions, Problem, Sandbox, Server,
    StatePath, Storage, Timer, Tool, ToolStatus, Trust,
};
use crate::{change::Fix, host::Env, profile::AgentName};

/// What an agent has read.
pub struct Config<'a> {
    pub name: AgentName,
    /// With the launcher's flags applied.
    pub settings: &'a Layers,
    /// Its environment once it has read its own files, which is what its shell commands get.
    pub env: &'a Env,
    /// The layers that define or allow servers, and are not among its settings.
    pub server_layers: &'a [Arc<Layer>],
}

/// An agent with its configuration loaded. No method has a default, so the compiler names any that a new agent lacks.
pub trait Agent: McpClient + Send + Sync {
    fn config(&self) -> Config<'_>;

    /// Gives one of its settings a value that no other layer overrides.
    fn set(&self, key: &[&str], value: Value) -> Fix;

    /// What it would refuse, or silently ignore, in its configuration.
    fn problems(&self) -> Vec<Problem>;

    fn trust(&self) -> Trust;

    fn permissions(&self) -> Permissions;

    fn sandbox(&self) -> Option<Sandbox>;

    fn drift(&self) -> Drift;

    fn storage(&self) -> Storage<'_>;

    /// Each path that it must be able to write. Unlike [`storage`](Self::storage), this looks at the disk.
    fn state_paths(&self) -> Vec<StatePath>;

    fn account(&self) -> Account;

    fn model(&self) -> Model<'_>;

    /// The cap that its requests carry, if any, when it is started in `env`.
    fn output_cap<'a>(&'a self, env: &'a Env) -> Option<OutputCap<'a>>;

    /// Its timers, besides those on MCP servers.
    fn timers(&self) -> Vec<Timer<'_>>;
}

impl dyn Agent + '_ {
    pub fn name(&self) -> AgentName {
        self.config().name
    }

    pub fn settings(&self) -> &Layers {
        self.config().settings
    }

    pub fn env(&self) -> &Env {
        self.config().env
    }

    pub fn server_layers(&self) -> &[Arc<Layer>] {
        self.config().server_layers
    }
}

/// How an agent runs its MCP servers.
pub trait McpClient {
    /// The servers that it would use.
    fn servers(&self) -> &[Server];

    fn dialect(&self, server: &Server) -> Dialect;

    fn adjust(&self, server: &str, adjustment: Adjustment) -> Fix;

    fn tool_status(&self, server: &Server, tool: &Tool) -> ToolStatus;
}
