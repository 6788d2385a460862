//! The commits that a run starts from.

use std::{
    collections::{BTreeMap, VecDeque},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    agent::{Launch, workspace},
    host::{Command, clone, fs, watch},
    text,
};

/// How many directories below the run's are looked at.
const MAX_DIRS: usize = 1000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Commits {
    /// The HEAD of the innermost repository around the run's directory.
    commit: Option<String>,
    /// Those of the workspace if it is another repository, and of the repositories below, by their paths.
    other_commits: BTreeMap<String, String>,
}

impl Commits {
    /// Adds to `unknown` what cannot be read. It must be called as the run's user.
    pub fn of(dir: &Path, launch: &Launch, unknown: &mut Vec<String>) -> Self {
        let top = workspace::top_of(dir);
        let mut others = BTreeMap::new();
        let outer = workspace::top_of(&launch.workspace);
        if outer != top
            && let Some(id) = head(&outer, launch, unknown)
        {
            others.insert("{workspace}".into(), id);
        }
        // A directory that is in no repository may hold several, side by side.
        let mut below = VecDeque::from(if is_checkout(&top) { submodules(&top) } else { subdirs(&top) });
        for _ in 0..MAX_DIRS {
            let Some(checkout) = below.pop_front() else { break };
            if let Some(id) = head(&checkout, launch, unknown) {
                others.insert(text::safe(&checkout.strip_prefix(&top).unwrap_or(&checkout).to_string_lossy()), id);
                below.extend(submodules(&checkout));
            }
        }
        if !below.is_empty() {
            unknown.push(format!("the commits in more than {MAX_DIRS} folders below the run's"));
        }
        Self { commit: head(&top, launch, unknown), other_commits: others }
    }
}

fn is_checkout(dir: &Path) -> bool {
    fs::is_visible(&dir.join(".git")) && workspace::is_work_tree(dir)
}

fn subdirs(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::list_with_types(dir).unwrap_or_default().into_iter();
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    entries.filter(|(path, kind)| !kind.is_file() && !is_hidden(path)).map(|(path, _)| path).collect()
}

fn submodules(checkout: &Path) -> Vec<PathBuf> {
    let listing = fs::read_text(&checkout.join(".gitmodules")).ok().flatten().unwrap_or_default();
    let paths = listing.lines().filter_map(|line| line.split_once('=')).filter(|(key, _)| key.trim() == "path");
    paths.take(MAX_DIRS + 1).map(|(_, path)| checkout.join(path.trim().trim_matches('"'))).collect()
}

/// Returns `None` if `checkout` is not the top of a work tree, or has no commit yet.
fn head(checkout: &Path, launch: &Launch, unknown: &mut Vec<String>) -> Option<String> {
    if !is_checkout(checkout) {
        return None;
    }
    match watch::on("a read", checkout, || clone::open(checkout).ok().map(|found| found.refname_to_id("HEAD"))) {
        Some(Ok(id)) => return Some(id.to_string()),
        Some(Err(error)) if error.code() == git2::ErrorCode::NotFound => return None,
        _ => {}
    }
    // libgit2 does not read every repository that git does, such as one that keeps its refs in a reftable.
    let asked = Command::new("git", &launch.env).dir(checkout).args(["rev-parse", "--verify", "HEAD"]).run();
    let id = asked.and_then(|output| output.success()).ok();
    if id.is_none() {
        unknown.push(format!("the commit of {}", launch.user.shorten(checkout)));
    }
    id
}
