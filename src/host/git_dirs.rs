//! Where a repository is, as git sees it. `agent::Repository` finds one as the agents do.

use std::path::{Path, PathBuf};

use super::{Env, command::GuardedGit, fs};
use crate::{Result, bail, error::ErrorKind};

pub struct GitDirs {
    /// The top of the work tree.
    pub top: PathBuf,
    /// What belongs to this work tree alone, such as the index.
    pub own: PathBuf,
    /// What linked worktrees share, such as the branches.
    pub common: PathBuf,
    pub hooks: PathBuf,
}

impl GitDirs {
    /// Asks `git` about the repository that holds `dir`. If git refuses it for its owner, the error's kind is
    /// `AccessRefused`.
    pub fn find(git: &Path, env: &Env, dir: &Path) -> Result<Self> {
        let env = env.clone().with("LC_ALL", "C");
        let question = ["rev-parse", "--show-cdup", "--git-dir", "--git-common-dir", "--git-path", "hooks"];
        let output = GuardedGit::new(git, &env, dir).command(&question)?.run()?.in_time()?;
        let answer = String::from_utf8_lossy(&output.stdout).into_owned();
        let said = String::from_utf8_lossy(&output.stderr);
        // Older versions of git use the first phrase.
        let is_refused = said.contains("unsafe repository") || said.contains("dubious ownership");
        output.success().map_err(|error| if is_refused { error.with_kind(ErrorKind::AccessRefused) } else { error })?;
        let mut paths = answer.lines().rev().map(|path| fs::canonical(&dir.join(path)));
        let (Some(hooks), Some(common), Some(own)) = (paths.next(), paths.next(), paths.next()) else {
            bail!("`git rev-parse` did not say where the repository is")
        };
        // Outside the work tree, as inside `.git`, the first question gets no line.
        Ok(Self { top: paths.next().unwrap_or_else(|| own.clone()), own, common, hooks })
    }

    /// Whether git's search from `dir` would come to a repository, even one that it then refuses. The search passes
    /// over an empty `.git`, such as a sandbox leaves, and stops at a mount point.
    pub fn exist(env: &Env, dir: &Path) -> bool {
        let dir = fs::canonical(dir);
        let device = fs::device(&dir);
        let crosses_mounts = env.get("GIT_DISCOVERY_ACROSS_FILESYSTEM").is_some();
        let is_repository = |mark: &Path| match fs::metadata(mark) {
            Ok(Some(found)) => found.is_file() || !fs::list(mark).is_ok_and(|entries| entries.is_empty()),
            _ => false,
        };
        let mut searched = dir.ancestors().take_while(|dir| crosses_mounts || fs::device(dir) == device);
        searched.any(|dir| is_repository(&dir.join(".git")))
    }

    /// Whether a file is the repository's own, and so as little to be trusted as its code.
    pub fn holds(&self, file: &Path) -> bool {
        let file = fs::canonical(file);
        file.starts_with(&self.top) || file.starts_with(&self.common)
    }
}
