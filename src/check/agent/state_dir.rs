//! The agent cannot write where it keeps its state.

use std::{os::unix::fs::MetadataExt, path::Path};

use nix::{
    errno::Errno,
    unistd::{AccessFlags, access},
};

use crate::{
    Result,
    agent::{Agent, StatePath},
    check::{CheckId, Context, Finding, Probe},
    host::{fs, watch},
    text::shell_word,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let probe = |agent: &'static dyn Agent| {
        let observe = move || {
            let findings = agent.state_paths().into_iter().filter_map(|state| judge(cx, agent, state));
            Ok(findings
                .min_by_key(|finding| finding.status)
                .unwrap_or_else(|| Finding::pass("It can write its state.")))
        };
        Probe::new(agent.name(), observe).explained_by(CheckId::AGENT_CONFIG, agent.name())
    };
    Ok(cx.agents().map(probe).collect())
}

fn judge(cx: &Context, agent: &dyn Agent, state: StatePath) -> Option<Finding> {
    let user = &cx.launch.user;
    let name = agent.name();
    let look = |path: &Path| watch::on("a look-up", path, || path.symlink_metadata()).ok();
    // The agent creates what is missing, so the nearest ancestor that exists must be writable.
    let (existing, found) = state.path.ancestors().find_map(|path| Some((path, look(path)?)))?;
    let shown = cx.show(existing);
    if let Some(fix) = &state.relocate
        && existing == state.path
        && (found.uid() != user.uid || !found.is_dir())
    {
        let message =
            format!("{name} will not start: it refuses {shown}, which is not a folder of {}'s own.", user.name);
        return Some(Finding::fail(message).fix(fix.clone()));
    }
    let is_dir = fs::is_dir(existing) == Ok(true);
    let wanted = if is_dir { AccessFlags::W_OK | AccessFlags::X_OK } else { AccessFlags::W_OK };
    // Only the few files among these places have an extension.
    let is_in_the_way = !is_dir && (existing != state.path || existing.extension().is_none());
    let word = shell_word(existing);
    let (why, advice) = match watch::on("a look-up", existing, || access(existing, wanted)) {
        Err(Errno::ENOENT) => ("is a link to nothing".into(), format!("remove {shown}, or make what it points to")),
        _ if is_in_the_way => ("is not a folder".into(), format!("move {shown} out of the way")),
        Ok(()) => return None,
        Err(Errno::EROFS) => {
            ("is on a read-only file system".into(), format!("mount {shown} writable, or move {name}'s state"))
        }
        Err(_) if found.uid() == user.uid => ("is not writable".into(), format!("chmod u+rwX {word}")),
        Err(_) => {
            let owner = shell_word(&user.name);
            let wanted = shell_word(&state.path);
            let command = if existing == state.path {
                format!("chown -R {owner}: {word}")
            } else {
                format!("install -d -o {owner} {wanted}")
            };
            (format!("belongs to uid {}", found.uid()), format!("sudo {command}"))
        }
    };
    let effect = if state.required { "fail" } else { "keep no record of the run" };
    let finding = Finding::fail_if(state.required, format!("{name} will {effect}: {shown} {why}."));
    Some(match state.relocate {
        Some(fix) => finding.fix(fix),
        None => finding.advice(advice),
    })
}
