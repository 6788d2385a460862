//! The Docker daemon does not answer the run's user.

use super::{info, probe};
use crate::{
    Result,
    check::{CheckId, Context, Excuse, Finding, Probe, settings},
    error::ErrorKind,
    text,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let profile = cx.profile;
    let implied = profile.states(&settings::docker_networks::PARALLEL)
        || profile.states(&settings::docker_images::IMAGES)
        || profile.states(&settings::fs_space::DOCKER);
    if !profile.stated(&settings::docker_daemon::NEEDED)?.unwrap_or(implied) {
        return Ok(Vec::new());
    }
    Ok(vec![probe(cx, "daemon", || Ok(judge(cx))).explained_by_any(CheckId::PACKAGE)])
}

fn judge(cx: &Context) -> Finding {
    let error = match info(cx) {
        Ok(info) => return Finding::pass(format!("Version {} answers.", info.server_version)),
        Err(error) => error,
    };
    let (advice, excuse) = if cx.launch.env.which("docker", "/".as_ref()).is_none() {
        ("install Docker".into(), None)
    } else if error.kind == ErrorKind::AccessRefused {
        (format!("sudo usermod -aG docker {}, and log in again", text::shell_word(&cx.launch.user.name)), None)
    } else {
        ("sudo systemctl restart docker, or point DOCKER_HOST at a daemon that runs".into(), Some(Excuse::Docker))
    };
    Finding::fail(format!("No container could start: {error}")).advice(advice).excusable(excuse)
}
