//! What is decided outside the sandbox, for the processes inside it.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use super::job::JobSetup;
use crate::profile::AgentName;

#[derive(Clone, Serialize, Deserialize)]
pub struct Scenario {
    pub agents: BTreeMap<AgentName, AgentSetup>,
    /// Where the program is started.
    pub dir: PathBuf,
    /// `run.output_tokens`.
    pub output_tokens: Option<u64>,
    pub timeout: Duration,
}

/// How to start one agent.
#[derive(Clone, Serialize, Deserialize)]
pub struct AgentSetup {
    pub agent: AgentName,
    /// Its name, unless the run starts it by its path.
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// Whether they hold the flag that skips approvals only because the profile gives no flags.
    pub is_flag_assumed: bool,
    /// The endpoint and the key.
    pub env: BTreeMap<String, String>,
    /// Where it works, which a flag may move.
    pub dir: PathBuf,
    pub servers: Vec<ProxiedServer>,
    pub job: JobSetup,
    /// Why it cannot be rehearsed as it is set up.
    pub unsupported: Option<String>,
    /// The files that lead it to the model when a harness starts it. Those that exist stay as they are.
    pub fallback_files: Vec<(PathBuf, String)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ProxiedServer {
    pub name: String,
    pub backend: Backend,
    /// The agent to start as its child.
    pub child_agent: Option<AgentName>,
}

impl ProxiedServer {
    pub fn is_started(&self) -> bool {
        !matches!(self.backend, Backend::Skipped(_))
    }
}

/// What is behind a server's proxy.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Backend {
    Command {
        program: String,
        arguments: Vec<String>,
    },
    /// The server is left out, for this reason.
    Skipped(String),
}
