//! Which folder a run works in, when the repository that the profile names has several work trees.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::Repository;
use crate::host::fs;

/// Returns the workspace of a run that is started in `here`. That is `named`, unless `here` is in a linked worktree of
/// the same repository: then it is the folder that corresponds to `named` in that worktree.
///
/// It reads files that the run's user can write, so it must be called with that user's rights. What those files hold
/// only decides between `named` and a folder around `here`, and never supplies a path.
pub fn choose(named: PathBuf, here: &Path) -> PathBuf {
    let mut worktrees = work_trees_around(here).filter(is_linked).peekable();
    if worktrees.peek().is_none() {
        return named;
    }
    let real = fs::canonical(&named);
    let home = work_trees_around(&real).next();
    for worktree in worktrees {
        // A bare repository has no work tree of its own.
        if worktree.common == real {
            return worktree.top;
        }
        let Some(home) = &home else { continue };
        if worktree.top == home.top {
            break;
        }
        if worktree.common == home.common {
            return worktree.top.components().chain(real.components().skip(home.top.components().count())).collect();
        }
    }
    named
}

/// Returns the top of the innermost work tree that holds `folder`, or `folder` itself if there is none.
pub fn top_of(folder: &Path) -> PathBuf {
    let folder = fs::canonical(folder);
    let innermost = work_trees_around(&folder).next();
    innermost.map_or(folder, |repository| repository.top)
}

/// Whether `folder` is the top of a work tree.
pub fn is_work_tree(folder: &Path) -> bool {
    work_trees_around(folder).next().is_some_and(|repository| repository.top == folder)
}

/// Returns the folder by which the agents know the project that holds `folder`.
pub fn project_of(folder: &Path) -> PathBuf {
    Repository::project_of(folder)
}

/// Lists the work trees that hold `folder`, the innermost first. As in git, a `.git` with no `HEAD` does not count.
fn work_trees_around(folder: &Path) -> impl Iterator<Item = Repository> {
    let outer = |inner: &Repository| Repository::around(inner.top.parent()?);
    let has_head = |repository: &Repository| matches!(fs::metadata(&repository.own.join("HEAD")), Ok(Some(_)));
    std::iter::successors(Repository::around(folder), outer).filter(has_head)
}

/// Whether this is a worktree that its repository lists. Any folder can hold a `.git` file that claims as much, and in
/// a shared folder such as `/tmp`, anybody can put one.
fn is_linked(Repository { top, own, common }: &Repository) -> bool {
    let link = top.join(".git");
    let owner = |path: &Path| Some(fs::metadata(path).ok()??.uid());
    let Ok(Some(listed)) = fs::read_text(&own.join("gitdir")) else { return false };
    own.parent() == Some(&common.join("worktrees"))
        && fs::canonical(&own.join(listed.trim_end_matches(['\r', '\n']))) == link
        && owner(&link) == owner(top)
}
