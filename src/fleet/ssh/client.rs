//! The options, builds and socket directory that all connections share.

use std::{path::PathBuf, time::Duration};

use tempfile::TempDir;

use super::binary::Binaries;
use crate::{
    Error, Result, bail,
    host::{Env, fs},
};

/// What the command line says about reaching hosts.
pub struct SshOptions {
    pub ssh_config: Option<PathBuf>,
    pub accept_new_hosts: bool,
    pub sudo: bool,
    /// Builds to send in place of this one, each to the hosts that have its processor.
    pub binaries: Vec<PathBuf>,
    pub parallel: usize,
    /// How long a host may be silent.
    pub patience: Duration,
}

pub struct SshClient {
    pub(super) options: SshOptions,
    pub(super) ssh: PathBuf,
    pub(super) binaries: Binaries,
    /// Private, for the connections' sockets and logs.
    pub(super) folder: TempDir,
}

impl SshClient {
    pub fn new(options: SshOptions) -> Result<Self> {
        let env = Env::current();
        let missing =
            || Error::new("`ssh` is not on PATH").hint("install OpenSSH's client: apt install openssh-client");
        let ssh = env.which("ssh", "/".as_ref()).ok_or_else(missing)?;
        if let Some(path) =
            options.ssh_config.as_ref().filter(|path| path.as_os_str() != "none" && !fs::is_visible(path))
        {
            bail!("there is no ssh configuration at {}", path.display());
        }
        Ok(Self { ssh, binaries: Binaries::open(&options.binaries)?, folder: socket_folder(&env)?, options })
    }
}

/// A socket's path has at most 107 bytes, of which ssh takes 17, and ssh gives `%`, `$` and quotes in it a meaning.
fn socket_folder(env: &Env) -> Result<TempDir> {
    let is_usable = |parent: &&str| {
        parent.starts_with('/') && parent.len() <= 50 && !parent.contains(['%', '$', '"', '\'', '\\', ' '])
    };
    let private = || std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let make = |parent| tempfile::Builder::new().prefix("preflight-").permissions(private()).tempdir_in(parent).ok();
    let parents = [env.get("XDG_RUNTIME_DIR"), env.get("TMPDIR"), Some("/tmp"), Some("/dev/shm")];
    parents.into_iter().flatten().filter(is_usable).find_map(make).ok_or_else(|| {
        Error::new("cannot make a folder for ssh's sockets in /tmp").hint("set TMPDIR to a short, writable path")
    })
}
