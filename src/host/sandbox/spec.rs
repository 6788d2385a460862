//! What a sandbox is to be.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    /// A loopback interface of its own, and nothing else.
    #[default]
    Loopback,
    /// The machine's network, with the services on its loopback interface.
    Host,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxSpec {
    /// A root file system to copy in place of this machine's.
    pub image: Option<PathBuf>,
    pub network: Network,
    /// Files that have this content inside, whoever owns them. A missing one is made, if the user could make it.
    pub overrides: BTreeMap<PathBuf, String>,
    /// The user who writes the overrides, if root builds the sandbox for another.
    pub user: Option<String>,
    /// The program's working directory; `/` if the sandbox has no such directory.
    pub dir: PathBuf,
    /// Whether to keep the log that [`accessed`](super::accessed) reads.
    pub logs_accesses: bool,
}
