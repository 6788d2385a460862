//! The git work tree around a folder, and which of a repository's work trees a run is in.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::host::fs;

/// A git work tree, as the agents find it: by its files alone.
pub(super) struct WorkTree {
    pub top: PathBuf,
    /// Where its index is.
    pub own: PathBuf,
    /// Where its objects are, which for a linked worktree is the main checkout's `.git`.
    pub common: PathBuf,
}

impl WorkTree {
    pub fn around(folder: &Path) -> Option<Self> {
        let top = repository_around(folder)?;
        let follow = |folder: &Path, file: &str| {
            let text = fs::read_text(&folder.join(file)).ok()??;
            Some(fs::canonical(&folder.join(text.trim().trim_start_matches("gitdir: "))))
        };
        let own = follow(top, ".git").unwrap_or_else(|| fs::canonical(&top.join(".git")));
        Some(Self { top: top.into(), common: follow(&own, "commondir").unwrap_or_else(|| own.clone()), own })
    }
}

/// Returns the nearest folder at or above `folder` that has a `.git`, whatever that holds.
pub fn repository_around(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|folder| fs::is_visible(&folder.join(".git")))
}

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
    innermost.map_or(folder, |tree| tree.top)
}

/// Whether `folder` is the top of a work tree.
pub fn is_work_tree(folder: &Path) -> bool {
    work_trees_around(folder).next().is_some_and(|tree| tree.top == folder)
}

/// Returns the folder by which the agents know the project that holds `folder`. A linked worktree goes by its main
/// checkout.
pub fn project_of(folder: &Path) -> PathBuf {
    let folder = fs::canonical(folder);
    match WorkTree::around(&folder) {
        Some(linked) if linked.own != linked.common && linked.common.ends_with(".git") => {
            fs::folder_of(&linked.common).into()
        }
        Some(tree) => tree.top,
        None => folder,
    }
}

/// Lists the work trees that hold `folder`, the innermost first. As in git, a `.git` with no `HEAD` does not count.
fn work_trees_around(folder: &Path) -> impl Iterator<Item = WorkTree> {
    let outer = |inner: &WorkTree| WorkTree::around(inner.top.parent()?);
    let has_head = |tree: &WorkTree| matches!(fs::metadata(&tree.own.join("HEAD")), Ok(Some(_)));
    std::iter::successors(WorkTree::around(folder), outer).filter(has_head)
}

/// Whether this is a worktree that its repository lists. Any folder can hold a `.git` file that claims as much, and in
/// a shared folder such as `/tmp`, anybody can put one.
fn is_linked(WorkTree { top, own, common }: &WorkTree) -> bool {
    let link = top.join(".git");
    let owner = |path: &Path| Some(fs::metadata(path).ok()??.uid());
    let Ok(Some(listed)) = fs::read_text(&own.join("gitdir")) else { return false };
    own.parent() == Some(&common.join("worktrees"))
        && fs::canonical(&own.join(listed.trim_end_matches(['\r', '\n']))) == link
        && owner(&link) == owner(top)
}
