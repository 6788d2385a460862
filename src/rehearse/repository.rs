//! The repository that the job commits to: the sandbox's copy of the workspace, so that every setting which depends
//! on the directory applies, from git's `includeIf` to an agent's trust.

use std::path::{Path, PathBuf};

use crate::{
    agent::workspace::repository_around,
    host::{Command, Env, clone, command::Output, fs, git_dirs::GitDirs},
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

/// Keeps git, inside the sandbox, from looking at every file of a large work tree. That would take seconds there, and
/// make each of those files an input of the proof.
pub fn spare_large_tree(dir: &Path, env: &Env) {
    const LARGE_INDEX: u64 = 100_000;
    let Some(top) = repository_around(dir) else { return };
    let index = clone::open(top).ok().and_then(|repository| fs::stat(&repository.path().join("index")).ok());
    if index.is_some_and(|index| index.len() > LARGE_INDEX) {
        // The last command spares the commit a look at every object.
        let script = "git config status.showUntrackedFiles no
            git ls-files -z | git update-index -z --skip-worktree --stdin
            git write-tree --missing-ok";
        let _ = Command::shell(script, env).dir(top).run();
    }
}

/// Sets aside, inside the sandbox, what refuses the job's commit and not the task's: conflicts, which may be the task,
/// and a sparse checkout's patterns. Returns whether there was any of that.
pub fn make_way_for_commit(dir: &Path, env: &Env) -> bool {
    let git = |words: &[&str]| Command::new("git", env).args(words).dir(dir).run().ok().filter(Output::ok);
    let has_conflicts = git(&["ls-files", "--unmerged", ":/"]).is_some_and(|listed| !listed.stdout.is_empty());
    let is_sparse = git(&["config", "--bool", "core.sparseCheckout"]).is_some_and(|set| set.text() == "true");
    let has_reset = has_conflicts && git(&["reset", "--quiet"]).is_some();
    let has_widened = is_sparse && git(&["config", "--worktree", "core.sparseCheckout", "false"]).is_some();
    has_reset || has_widened
}
