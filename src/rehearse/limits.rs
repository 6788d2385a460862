//! What fails only in the throwaway copy, and so says nothing of the real run.

use std::os::unix::fs::MetadataExt;

use nix::unistd::{getegid, geteuid};

use crate::{
    agent::{Launch, workspace::repository_around},
    check::{CheckId, Context, Finding, Status},
    host::fs,
};

/// How programs word EOVERFLOW.
const UNMAPPED_OWNER: [&str; 2] = ["value too large for defined data type", "eoverflow"];
const NO_NETWORK: [&str; 8] = [
    "connection refused",
    "econnrefused",
    "could not resolve",
    "name resolution",
    "eai_again",
    "network is unreachable",
    "failed to connect",
    "cannot connect to",
];

/// Whether the workspace may be written, yet not in the copy. In a user namespace, overlayfs cannot write what has
/// another owner or group than ours.
pub fn is_shared_checkout(cx: &Context) -> bool {
    let workspace = &cx.launch.workspace;
    let ours = (geteuid().as_raw(), getegid().as_raw());
    let git_dir = || repository_around(workspace).map(|top| top.join(".git"));
    let is_foreign = |dir: &_| fs::stat(dir).is_ok_and(|found| (found.uid(), found.gid()) != ours);
    !geteuid().is_root() && git_dir().is_some_and(|dir| is_foreign(&dir) && fs::may_write_under(&dir))
}

/// Makes a failed step a warning if the copy may be the cause.
pub fn excuse(step: &mut Finding, launch: &Launch) {
    if !step.status.blocks() {
        return;
    }
    let said = step.message.to_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| said.contains(sign));
    // An agent complains of the network whatever else has gone wrong, so the complaint must be a hook's or a helper's.
    let is_from_hook = step.id == CheckId::REHEARSE_COMMIT || says(&["hook", "apikeyhelper"]);
    let limit = if step.cause == Some(CheckId::GIT_SIGNING) && has_signing_agent(launch) {
        "A rehearsal cannot reach ssh-agent or gpg-agent, which may hold the key."
    } else if says(&UNMAPPED_OWNER) && !geteuid().is_root() {
        "Without root, a rehearsal cannot write where the owner or the group is another. The real run may."
    } else if is_from_hook && says(&NO_NETWORK) {
        "A rehearsal has no network, and reaches none of the machine's services. The real run may."
    } else {
        return;
    };
    step.status = Status::Warn;
    step.message += &format!("\n{limit}");
}

fn has_signing_agent(launch: &Launch) -> bool {
    let gnupg = launch.named_path("GNUPGHOME").unwrap_or_else(|| launch.user.home.join(".gnupg"));
    let sockets = [gnupg, format!("/run/user/{}/gnupg", launch.user.uid).into()].map(|dir| dir.join("S.gpg-agent"));
    sockets.into_iter().chain(launch.named_path("SSH_AUTH_SOCK")).any(|path| fs::is_visible(&path))
}
