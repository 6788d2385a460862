//! What a worker is asked, and what it responds. Both cross a pipe or an ssh session.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Result,
    change::FileDiff,
    check::{CheckId, CheckOptions, Finding, fs::latency},
    error::PARTLY_CHANGED,
    host::{self, Env, watch::PendingCall},
    profile::{AgentName, Closure, Resolved, Selection},
    text::{Secret, secret},
};

/// A job for a worker. `cli/internal.rs` lists them.
pub trait Task: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &'static str;

    /// Whether the host may be left partly changed if its worker never responds.
    const CHANGES_HOST: bool = false;

    /// Whether it reads the request's attachments from standard input. It must then end when that does.
    const READS_INPUT: bool = false;

    /// What it adds to a response. The fields join the host's in a JSON report.
    type Detail: Serialize + DeserializeOwned + Default + Send + 'static;

    /// It may take any time, as long as each of its own waits has a deadline or is [watched](host::watch).
    fn perform(self, request: WorkerRequest) -> Result<WorkerResponse<Self::Detail>>;
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct WorkerRequest {
    pub selection: Selection,
    /// Takes the selection's place, for a host that has neither the profile's files nor the secrets' sources.
    pub supplied: Option<Supplied>,
    /// The closure that `apply --push` has chosen for this host's tools. It is sent with the host's variables.
    #[serde(skip)]
    pub pushed: Option<Closure>,
    /// The names of the variables in `selection` that come from a hosts file. The worker notes them.
    #[serde(skip)]
    pub host_vars: Vec<String>,
    /// An apply is to leave this binary on the host's PATH, and a plan is to say so.
    pub install: bool,
    pub only: Vec<String>,
    pub skip: Vec<String>,
    pub options: CheckOptions,
    /// The real flags of an agent that is about to be started, in place of its `run.flags`.
    pub flags: Option<(AgentName, Vec<String>)>,
    /// That agent's program, if it is started by its path and not from PATH.
    pub programs: BTreeMap<AgentName, PathBuf>,
    /// What a wrapper such as `env` does to that agent's environment, in order.
    pub env: Vec<EnvChange>,
    /// The directory that the agent's own flags move it to.
    pub dir: Option<PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum EnvChange {
    Clear,
    Unset(String),
    Set(String, String),
}

impl EnvChange {
    pub fn apply_to(&self, env: &mut Env) {
        match self {
            Self::Clear => *env = env.filtered(|_| false),
            Self::Unset(name) => env.remove(name),
            Self::Set(name, value) => {
                secret::remember_if_named(name, value);
                env.set(name, value);
            }
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Supplied {
    /// It is serialised without its large contents, which follow the request as plain bytes.
    #[serde(serialize_with = "detached")]
    pub resolved: Resolved,
    pub secrets: BTreeMap<String, Secret>,
}

fn detached<S: serde::Serializer>(resolved: &Resolved, serializer: S) -> Result<S::Ok, S::Error> {
    resolved.detached().serialize(serializer)
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct WorkerResponse<D = Nothing> {
    /// The host's own name for itself.
    pub machine: String,
    pub user: Option<String>,
    pub profile: Option<ProfileName>,
    /// The worst first.
    pub findings: Vec<Finding>,
    pub changes: Changes,
    pub detail: D,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Nothing {}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ProfileName {
    pub name: String,
    pub hash: String,
    /// It is the one last applied, and its source now says something else.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub source_changed: bool,
}

/// What a plan would change, or an apply or rollback has.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileDiff>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The work was given up after it had begun, so more may have changed than is listed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cut_short: bool,
}

impl Changes {
    pub fn count(&self) -> usize {
        let paths: std::collections::BTreeSet<_> = self.files.iter().map(|file| &file.path).collect();
        paths.len() + self.actions.len()
    }
}

impl<D: Default> WorkerResponse<D> {
    pub fn new(detail: D) -> Self {
        Self { machine: host::name(), detail, ..Self::default() }
    }

    /// The response for a task that is stuck on a disk.
    pub fn hung(wait: &PendingCall, cut_short: bool) -> Self {
        let mut finding = latency::hung(wait).of(CheckId::FS_LATENCY, wait.path.display()).masked();
        if cut_short {
            finding = finding.append(PARTLY_CHANGED);
        }
        let changes = Changes { cut_short, ..Changes::default() };
        Self { findings: vec![finding], changes, ..Self::new(D::default()) }
    }
}

impl<D> WorkerResponse<D> {
    pub fn is_ready(&self) -> bool {
        !self.findings.iter().any(|finding| finding.status.blocks())
    }
}
