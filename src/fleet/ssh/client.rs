//! The options, builds and socket directory that all connections share.

use std::path::PathBuf;

use tempfile::TempDir;

use super::binary::Binaries;
use crate::{
    Error, Result, bail,
    host::{Env, fs},
    text::Period,
};

// What the command line says about reaching hosts. clap would show a doc comment here as the program's description.
#[derive(Debug, Clone, clap::Args)]
pub struct SshOptions {
    /// Use this file in place of ~/.ssh/config
    #[arg(long, global = true, value_name = "FILE")]
    pub ssh_config: Option<PathBuf>,
    /// Trust and record the key of a host that ssh has not met; a changed key is still refused
    #[arg(long, global = true)]
    pub accept_new_hosts: bool,
    /// Work as root, through a sudo that asks for no password
    #[arg(long, global = true)]
    pub sudo: bool,
    /// Send this build of preflight to the hosts that have its processor (repeatable)
    #[arg(long = "binary", global = true, value_name = "FILE")]
    pub binaries: Vec<PathBuf>,
    /// How many hosts to work on at once
    #[arg(long, global = true, value_name = "N", default_value = "32", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub parallel: u16,
    /// Give up on a host that is silent for this long
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s", value_parser = host_timeout)]
    pub host_timeout: Period,
    /// Whether each host is first sent the archives that it lacks. Only `apply` has a flag for it.
    #[arg(skip)]
    pub push: bool,
}

/// A worker sends a heartbeat once a second, so a shorter timeout would give up on healthy hosts.
fn host_timeout(text: &str) -> Result<Period, String> {
    let timeout: Period = text.parse()?;
    if timeout.0.as_secs() < 2 {
        return Err("it must be at least 2s".into());
    }
    Ok(timeout)
}

pub struct SshClient {
    pub(super) options: SshOptions,
    pub(super) ssh: PathBuf,
    pub(super) binaries: Binaries,
    /// Private, for the connections' sockets and logs.
    pub(super) dir: TempDir,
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
        Ok(Self { ssh, binaries: Binaries::open(&options.binaries)?, dir: socket_dir(&env)?, options })
    }
}

/// A socket's path has at most 107 bytes, of which ssh takes 17, and ssh gives `%`, `$` and quotes in it a meaning.
fn socket_dir(env: &Env) -> Result<TempDir> {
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
