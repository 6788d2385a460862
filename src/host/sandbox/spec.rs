//! What a sandbox is to be, and the caller's side of starting one.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    Error, Result, bail,
    error::Doing,
    host::{
        Command, Env,
        command::{Child, Received},
    },
    text,
};

const BUILD_TIMEOUT: Duration = Duration::from_secs(30);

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
}

impl SandboxSpec {
    /// Builds the sandbox and starts `command` in it, or says why that cannot be done here. The command's input and
    /// output are the child's. Dropping the child, or the end of the calling thread, ends everything inside.
    pub fn start(&self, command: &[&str], env: &Env, timeout: Duration) -> Result<Child> {
        let spec = serde_json::to_vec(self).doing(|| "cannot describe the throwaway copy")?;
        // This path works even if the binary has been replaced, or lies in a directory that this user cannot enter.
        let preflight = Command::new("/proc/self/exe", env).args(["sandbox", "--"]).args(command);
        let mut child = preflight.timeout(BUILD_TIMEOUT).start()?;
        child.send(&spec);
        child.send(b"\n");
        match child.receive() {
            Received::Line(line) => {
                serde_json::from_slice::<Result<()>>(&line).doing(|| "the throwaway copy failed")??
            }
            Received::Flooded => bail!("the throwaway copy failed"),
            Received::Ended(ending) => {
                let stderr = text::excerpt(child.stderr(), 4);
                return Err(Error::new(
                    format!("making a throwaway copy of the machine {ending}\n{stderr}").trim_end(),
                )
                .hint("every mount is copied, so one that hangs stops it; `findmnt` lists them"));
            }
        }
        child.set_timeout(timeout);
        Ok(child)
    }
}
