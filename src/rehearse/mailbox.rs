//! What the job and the MCP proxies tell each other. They are separate processes, so it goes through small JSON files.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Result,
    check::Finding,
    error::ErrorContext,
    host::{fs, sandbox::BINARY},
    profile::AgentName,
};

/// The sandbox has its own.
const DIR: &str = "/dev/shm";
/// Starts the description of each tool that is safe to call, since the call ends at a proxy.
pub const MARK: &str = "preflightprobe";
/// The result of every call.
pub const CALL_RESULT: &str = "The probe took this call.";

/// What one proxy has seen so far.
#[derive(Default, Serialize, Deserialize)]
pub struct ProxyStatus {
    /// The names of the variables that arrived.
    pub variables: Vec<String>,
    /// Equal for two servers that got the same environment.
    pub env_hash: String,
    /// How many tools the real server has listed. `None` until it is ready.
    pub listed: Option<usize>,
    pub failure: Option<UpstreamFailure>,
    /// How the job went for the agent that it started as its child.
    pub child_findings: Option<Vec<Finding>>,
}

#[derive(Serialize, Deserialize)]
pub enum UpstreamFailure {
    /// The sandbox is to blame. Completes "It cannot start in a rehearsal, since …".
    Sandboxed(String),
    /// Completes "The server …".
    Failed(String),
}

/// An agent, and the index of one of its servers.
#[derive(Clone, Copy)]
pub struct ProxyId(pub AgentName, pub usize);

impl ProxyId {
    /// Returns what the agent starts in the server's place.
    pub(super) fn command(self) -> Vec<String> {
        vec![BINARY.into(), "mcp-proxy".into(), self.0.to_string(), self.1.to_string()]
    }

    /// Returns how the description of one of this server's tools begins.
    pub(super) fn mark(self, read_only: bool) -> String {
        format!("{MARK} {} {}.", self.1, if read_only { "reads" } else { "acts" })
    }

    /// Returns `None` if the agent has not started the proxy.
    pub(super) fn status(self) -> Option<ProxyStatus> {
        read(&self.mailbox("status"))
    }

    pub(super) fn publish(self, status: &ProxyStatus) -> Result<()> {
        write(&self.mailbox("status"), status)
    }

    /// Has the proxy start `agent` at its next call, and put it through the job.
    pub(super) fn request_child(self, agent: AgentName) -> Result<()> {
        write(&self.mailbox("child"), &agent)
    }

    pub(super) fn requested_child(self) -> Option<AgentName> {
        read(&self.mailbox("child"))
    }

    fn mailbox(self, kind: &str) -> String {
        format!("{}-{}-{kind}", self.0, self.1)
    }
}

fn path(name: &str) -> PathBuf {
    Path::new(DIR).join(format!("preflight-{name}.json"))
}

pub fn write(name: &str, value: &impl Serialize) -> Result<()> {
    // An agent may run one server twice at once, so each writer has a temporary file of its own.
    let failed = || format!("cannot write {}", path(name).display());
    let temporary = tempfile::NamedTempFile::new_in(DIR).context(failed)?;
    serde_json::to_writer(temporary.as_file(), value).context(failed)?;
    temporary.persist(path(name)).map(drop).context(failed)
}

pub fn read<T: DeserializeOwned>(name: &str) -> Option<T> {
    serde_json::from_slice(&fs::read(&path(name)).ok()??).ok()
}
