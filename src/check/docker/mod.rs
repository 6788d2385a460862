//! The Docker daemon, for a profile that needs one. It is asked through `docker`, which knows the user's contexts.

pub mod daemon;
pub mod images;
pub mod networks;

use std::path::PathBuf;

use serde::Deserialize;

use super::{Cache, Context, Finding, Probe, settings};
use crate::{
    Error, Result,
    error::{ErrorContext, ErrorKind},
    host::{Command, command::Output},
};

/// What we use of the Engine API's `/info`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Info {
    server_version: String,
    /// The daemon's host name.
    name: String,
    docker_root_dir: PathBuf,
    default_address_pools: Option<Vec<AddressPool>>,
    /// Without a daemon, `docker info --format` may exit 0, and say so only here.
    server_errors: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AddressPool {
    base: String,
    size: u32,
}

fn docker(cx: &Context, arguments: &[&str]) -> Result<Output> {
    let limit = cx.profile.setting(&settings::docker_daemon::LIMIT)?.0;
    Command::new("docker", &cx.launch.env).args(arguments).timeout(limit).run()
}

/// Whether asking it would take the network, which `--offline` forbids. Reading a context contacts nothing.
fn needs_forbidden_network(cx: &Context) -> bool {
    static IS_REMOTE: Cache<bool> = Cache::new();
    let is_remote = || {
        let asked = || docker(cx, &["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]).ok();
        let address = cx.launch.env.non_empty("DOCKER_HOST").map(str::to_owned).or_else(|| Some(asked()?.text()));
        address.is_some_and(|address| !address.is_empty() && !address.starts_with("unix://"))
    };
    cx.options.offline && *cx.cached(&IS_REMOTE, (), is_remote)
}

fn info(cx: &Context) -> Result<&'static Info> {
    static INFO: Cache<Result<Info>> = Cache::new();
    let ask = || -> Result<Info> {
        let answer = docker(cx, &["info", "--format", "{{json .}}"])?;
        let info = serde_json::from_slice::<Info>(&answer.stdout);
        let failure = match info.as_ref().ok().and_then(|info| info.server_errors.first()) {
            Some(said) => Some(Error::new(said)),
            None => answer.success().err(),
        };
        if let Some(error) = failure {
            // Docker has no code for it, only these words.
            let is_refusal = error.message.to_lowercase().contains("permission denied");
            return Err(if is_refusal { error.with_kind(ErrorKind::AccessRefused) } else { error });
        }
        info.context(|| "cannot read what `docker info` says")
    };
    cx.try_cached(&INFO, (), ask)
}

/// Where the daemon keeps its images, if that is on this host.
pub fn store(cx: &Context) -> Result<Option<PathBuf>> {
    if needs_forbidden_network(cx) {
        return Ok(None);
    }
    let info = info(cx)?;
    Ok((info.name == crate::host::name()).then(|| info.docker_root_dir.clone()))
}

/// A probe that is skipped if the daemon may not be asked.
fn probe(cx: &'static Context, subject: &str, run: impl FnOnce() -> Result<Finding> + Send + 'static) -> Probe {
    let skipped = Finding::skip("The daemon is on the network.");
    Probe::new(subject, move || if needs_forbidden_network(cx) { Ok(skipped) } else { run() })
}
