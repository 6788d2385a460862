//! A throwaway copy of this machine.
//!
//! [`Enclosure::start`] runs this binary again in new mount, pid, IPC and UTS namespaces, as the same user, where every
//! file system is an overlay whose writes go to memory. An overlay has inodes of its own, so the real machine's
//! sockets and named pipes lead nowhere. When the program ends, so do all its processes, and its writes vanish.
//!
//! It guards against accidents. A program that runs as root and sets out to escape can do so.

#![expect(clippy::disallowed_methods, reason = "it builds the copy in a tmpfs of its own, before anything runs there")]

mod keeper;
mod layers;
mod network;
mod system;
mod written;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

pub use keeper::keep;
pub use network::PrivateNetwork;
use serde::{Deserialize, Serialize};
pub use written::{Difference, Stamp, Written, written};

use super::{
    Command, Env,
    command::{Child, Reply},
};
use crate::{Error, Result, bail, error::Doing, text};

/// Inside: where the enclosure keeps its own things. `/dev` is made from nothing, so this hides nobody's files.
const STORE: &str = "/dev/.enclosure";
/// Inside: a copy of this binary that every user may run.
pub const BINARY: &str = "/dev/.enclosure/preflight";
/// The hidden command that calls [`keep`].
const KEEPER: [&str; 2] = ["rehearse", "enclose"];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    /// A loopback interface of its own, and nothing else.
    #[default]
    Loopback,
    /// The machine's, the services on its loopback included.
    Kept,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Enclosure {
    /// A root file system to copy in place of this machine's.
    pub image: Option<PathBuf>,
    pub network: Network,
    /// Files that read differently inside, whoever owns them. A missing one is made, if the user could make it.
    pub covered: BTreeMap<PathBuf, String>,
    /// Whose files those are, if root builds the copy for another user.
    pub user: Option<String>,
    /// Where the program starts; `/` if the copy has no such folder.
    pub folder: PathBuf,
    /// What this binary is run with inside.
    pub arguments: Vec<String>,
}

impl Enclosure {
    /// Builds the copy and starts the program in it, or says why that cannot be done here. The program's input and
    /// output are the child's. Dropping the child, or the end of the calling thread, ends everything inside.
    pub fn start(&self, env: &Env, timeout: Duration) -> Result<Child> {
        // This path works even if the binary has been replaced, or lies in a folder that this user cannot enter.
        self.start_with(Path::new("/proc/self/exe"), env, timeout)
    }

    /// As [`start`](Self::start), from a program that is not preflight itself.
    pub fn start_with(&self, preflight: &Path, env: &Env, timeout: Duration) -> Result<Child> {
        let plan = serde_json::to_vec(self).doing(|| "cannot describe the throwaway copy")?;
        let mut child = Command::new(preflight, env).args(KEEPER).timeout(BUILDING).start()?;
        child.send(&(plan.len() as u64).to_le_bytes());
        child.send(&plan);
        match child.reply() {
            Reply::Line(line) => {
                serde_json::from_slice::<Result<()>>(&line).doing(|| "the throwaway copy failed")??
            }
            Reply::Flooded => bail!("the throwaway copy failed"),
            Reply::Ended(ending) => {
                let words = text::excerpt(child.stderr(), 4);
                return Err(Error::new(format!("making a throwaway copy of the machine {ending}\n{words}").trim_end())
                    .hint("every mount is copied, so one that hangs stops it; `findmnt` lists them"));
            }
        }
        child.allow(timeout);
        Ok(child)
    }
}

const BUILDING: Duration = Duration::from_secs(30);

/// Whether this process is in an enclosure. Code that would harm a real machine must ask first.
pub fn is_inside() -> bool {
    Path::new(BINARY).exists()
}

/// `path`, which is absolute, as seen from outside `root`.
fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path)).components().collect()
}
