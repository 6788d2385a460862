//! What is decided outside the sandbox, for the processes inside it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Result, error::Doing, host::fs, profile::AgentName};

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub subject: Subject,
    pub roles: BTreeMap<AgentName, Role>,
    /// Where the program is started.
    pub folder: PathBuf,
    /// `run.output_tokens`.
    pub output_tokens: Option<u64>,
    pub timeout: Duration,
}

/// What one sandbox rehearses.
#[derive(Clone, Serialize, Deserialize)]
pub enum Subject {
    Agent(AgentName),
    Harness(Vec<String>),
}

/// How to start one agent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Role {
    pub agent: AgentName,
    pub arguments: Vec<String>,
    /// The flag among them that was assumed, since the profile gives none.
    pub assumed_flag: Option<String>,
    /// The endpoint and the key.
    pub env: BTreeMap<String, String>,
    /// Where it works, which a flag may move.
    pub folder: PathBuf,
    pub servers: Vec<Server>,
    /// Why it cannot be rehearsed as it is set up.
    pub obstacle: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Server {
    pub name: String,
    pub behind: Behind,
    /// The agent to start as its child.
    pub child_agent: Option<AgentName>,
}

impl Server {
    pub fn is_started(&self) -> bool {
        !matches!(self.behind, Behind::Skipped(_))
    }
}

/// What is behind a server's probe.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Behind {
    Command {
        program: String,
        arguments: Vec<String>,
    },
    /// The server is left out, for this reason.
    Skipped(String),
    /// The agent has no server, so the probe is one.
    Nothing,
}

/// Small files through which the processes of one sandbox tell each other things.
pub mod board {
    use super::*;

    /// The sandbox has its own.
    const FOLDER: &str = "/dev/shm";

    fn path(name: &str) -> PathBuf {
        Path::new(FOLDER).join(format!("preflight-{name}.json"))
    }

    pub fn post(name: &str, value: &impl Serialize) -> Result<()> {
        // An agent may run one server twice at once, so each writer stages a file of its own.
        let failed = || format!("cannot write {}", path(name).display());
        let staged = tempfile::NamedTempFile::new_in(FOLDER).doing(failed)?;
        std::io::Write::write_all(&mut staged.as_file(), &serde_json::to_vec(value).doing(failed)?).doing(failed)?;
        staged.persist(path(name)).map(drop).doing(failed)
    }

    pub fn read<T: DeserializeOwned>(name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(&path(name)).ok()??).ok()
    }
}
