//! Where git keeps the workspace's repository.

use std::path::{Path, PathBuf};

use super::ask;
use crate::{
    Result, bail,
    check::{Cache, Context},
    host::fs,
};

pub struct Repository {
    /// The top of the work tree.
    pub top: PathBuf,
    /// What belongs to this work tree alone, such as the index.
    pub own: PathBuf,
    /// What linked worktrees share, such as the branches.
    pub common: PathBuf,
    pub hooks: PathBuf,
}

impl Repository {
    /// An error quotes git, in English.
    pub fn of(cx: &Context) -> Result<&'static Self> {
        static REPOSITORY: Cache<Result<Repository>> = Cache::new();
        let find = || -> Result<Self> {
            let env = cx.launch.env.clone().with("LC_ALL", "C");
            let question = ["rev-parse", "--show-cdup", "--git-dir", "--git-common-dir", "--git-path", "hooks"];
            let output = ask(cx, &env, &question)?;
            let answer = String::from_utf8_lossy(&output.stdout).into_owned();
            output.success()?;
            let mut paths = answer.lines().rev().map(|path| fs::canonical(&cx.launch.workspace.join(path)));
            let (Some(hooks), Some(common), Some(own)) = (paths.next(), paths.next(), paths.next()) else {
                bail!("`git rev-parse` did not say where the repository is")
            };
            // Outside the work tree, as inside `.git`, the first question gets no line.
            Ok(Self { top: paths.next().unwrap_or_else(|| own.clone()), own, common, hooks })
        };
        cx.try_cached(&REPOSITORY, (), find)
    }

    /// Whether a file is the repository's own, and so as little to be trusted as its code.
    pub fn holds(&self, file: &Path) -> bool {
        let file = fs::canonical(file);
        file.starts_with(&self.top) || file.starts_with(&self.common)
    }
}
