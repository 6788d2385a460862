//! Finds what only this clone has, and so must not be moved away from.

use std::path::Path;

use git2::{ErrorCode, Repository, RepositoryState};

use crate::{
    Result,
    error::ErrorContext,
    host::{
        clone::{self, Cloner},
        submodule::{Checkout, Submodule},
        watch,
    },
};

/// Returns words that complete "it has …", if the clone in `dir` or one of its submodules has work of its own.
pub fn find(git: &Cloner, dir: &Path, repository: &Repository) -> Result<Option<&'static str>> {
    let own_commits = || {
        if repository.head().is_err_and(|error| error.code() == ErrorCode::UnbornBranch) {
            return Ok(false);
        }
        let mut commits = repository.revwalk()?;
        commits.push_head()?;
        ["refs/remotes", "refs/tags", clone::FETCHED].into_iter().try_for_each(|refs| commits.hide_glob(refs))?;
        commits.next().transpose().map(|commit| commit.is_some())
    };
    if repository.state() != RepositoryState::Clean {
        return Ok(Some("a merge or rebase in progress"));
    } else if watch::on("a read", dir, own_commits).context(|| "cannot read its history")? {
        return Ok(Some("commits that the origin lacks"));
    } else if git.has_changes(dir)? {
        return Ok(Some("changes that are not committed"));
    }
    for submodule in Submodule::list(git, dir)? {
        if let Checkout::Cloned(inner) = submodule.checkout()?
            && find(git, &submodule.dir(), &inner)?.is_some()
        {
            return Ok(Some("local work in a submodule"));
        }
    }
    Ok(None)
}
