//! The repository that the job commits to: the sandbox's copy of the workspace, so that every setting which depends
//! on the directory applies, from git's `includeIf` to an agent's trust.

use std::path::{Path, PathBuf};

use crate::{
    agent::{Launch, workspace::repository_around},
    check::{CheckId, Finding, Status},
    host::{Command, Env, fs, git_dirs::GitDirs},
};

/// Starts the name of each file that the job writes.
pub const FILE_PREFIX: &str = "preflight-rehearsal";

/// Returns an empty script for each of the repository's own hooks. They judge the project's work, not the machine, and
/// may run its whole suite.
pub fn silenced_hooks(workspace: &Path, env: &Env) -> Vec<(PathBuf, String)> {
    let Ok(dirs) = GitDirs::find(Path::new("git"), env, workspace) else { return Vec::new() };
    if !dirs.holds(&dirs.hooks) {
        return Vec::new();
    }
    // The name of a hook has no dot, unlike those of the samples and of helpers.
    let is_hook = |path: &PathBuf| path.extension().is_none() && path.is_file();
    let hooks = fs::list(&dirs.hooks).unwrap_or_default().into_iter().filter(is_hook);
    hooks.map(|hook| (hook, "#!/bin/sh\n".into())).collect()
}

/// Makes a repository, inside the sandbox, of a directory that is in none. If that fails, the commit will say why.
pub fn ensure(dir: &Path, env: &Env) {
    if repository_around(dir).is_none() {
        let _ = Command::new("git", env).args(["init", "--quiet"]).dir(dir).run();
        // The directory may be a whole home, of which an agent would take a snapshot.
        let _ = fs::replace(&dir.join(".git/info/exclude"), format!("/*\n!/{FILE_PREFIX}*\n").as_bytes(), None);
    }
}

/// Makes a failure to sign a warning if ssh-agent or gpg-agent may hold the key, since the sandbox cannot reach them.
pub fn downgrade_signing(finding: &mut Finding, launch: &Launch) {
    let gnupg = launch.named_path("GNUPGHOME").unwrap_or_else(|| launch.user.home.join(".gnupg"));
    let sockets = [gnupg, format!("/run/user/{}/gnupg", launch.user.uid).into()].map(|dir| dir.join("S.gpg-agent"));
    let mut sockets = sockets.into_iter().chain(launch.named_path("SSH_AUTH_SOCK"));
    if finding.cause == Some(CheckId::GIT_SIGNING)
        && finding.status.blocks()
        && sockets.any(|path| fs::is_visible(&path))
    {
        finding.status = Status::Warn;
        finding.message += "\nA rehearsal cannot reach ssh-agent or gpg-agent, which may hold the key.";
    }
}
