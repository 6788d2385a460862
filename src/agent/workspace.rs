//! The git work tree around a directory, and which of a repository's work trees a run is in.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::host::fs;

/// A git work tree, as the agents find it: by its files alone.
pub struct WorkTree {
    pub top: PathBuf,
    /// Where its index is.
    pub own: PathBuf,
    /// Where its objects are, which for a linked worktree is the main checkout's `.git`.
    pub common: PathBuf,
}

impl WorkTree {
    pub fn around(dir: &Path) -> Option<Self> {
        let top = repository_around(dir)?;
        let follow = |dir: &Path, file: &str| {
            let text = fs::read_text(&dir.join(file)).ok()??;
            Some(fs::canonical(&dir.join(text.trim().trim_start_matches("gitdir: "))))
        };
        let own = follow(top, ".git").unwrap_or_else(|| fs::canonical(&top.join(".git")));
        Some(Self { top: top.into(), common: follow(&own, "commondir").unwrap_or_else(|| own.clone()), own })
    }
}

/// Returns the nearest directory at or above `dir` that has a `.git`, whatever that holds.
pub fn repository_around(dir: &Path) -> Option<&Path> {
    dir.ancestors().find(|dir| fs::is_visible(&dir.join(".git")))
}

/// Returns the workspace of a run that is started in `here`. That is `named`, unless `here` is in a linked worktree of
/// the same repository: then it is the directory that corresponds to `named` in that worktree.
///
/// It reads files that the run's user can write, so it must be called with that user's rights. What those files hold
/// only decides between `named` and a directory around `here`, and never supplies a path.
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

/// Returns the top of the innermost work tree that holds `dir`, or `dir` itself if there is none.
pub fn top_of(dir: &Path) -> PathBuf {
    let dir = fs::canonical(dir);
    let innermost = work_trees_around(&dir).next();
    innermost.map_or(dir, |tree| tree.top)
}

/// Returns the file that grows each time HEAD moves in the work tree that holds `dir`.
pub fn head_log(dir: &Path) -> Option<PathBuf> {
    Some(WorkTree::around(dir)?.own.join("logs/HEAD"))
}

/// Whether `dir` is the top of a work tree.
pub fn is_work_tree(dir: &Path) -> bool {
    work_trees_around(dir).next().is_some_and(|tree| tree.top == dir)
}

/// Returns the directory by which the agents know the project that holds `dir`. A linked worktree goes by its main
/// checkout.
pub fn project_of(dir: &Path) -> PathBuf {
    let dir = fs::canonical(dir);
    match WorkTree::around(&dir) {
        Some(linked) if linked.own != linked.common && linked.common.ends_with(".git") => {
            fs::dir_of(&linked.common).into()
        }
        Some(tree) => tree.top,
        None => dir,
    }
}

/// Lists the work trees that hold `dir`, the innermost first. As in git, a `.git` with no `HEAD` does not count.
fn work_trees_around(dir: &Path) -> impl Iterator<Item = WorkTree> {
    let outer = |inner: &WorkTree| WorkTree::around(inner.top.parent()?);
    let has_head = |tree: &WorkTree| matches!(fs::metadata(&tree.own.join("HEAD")), Ok(Some(_)));
    std::iter::successors(WorkTree::around(dir), outer).filter(has_head)
}

/// Whether this is a worktree that its repository lists. Any directory can hold a `.git` file that claims as much, and
/// in a shared directory such as `/tmp`, anybody can put one.
fn is_linked(WorkTree { top, own, common }: &WorkTree) -> bool {
    let link = top.join(".git");
    let owner = |path: &Path| Some(fs::metadata(path).ok()??.uid());
    let Ok(Some(listed)) = fs::read_text(&own.join("gitdir")) else { return false };
    own.parent() == Some(&common.join("worktrees"))
        && fs::canonical(&own.join(listed.trim_end_matches(['\r', '\n']))) == link
        && owner(&link) == owner(top)
}
