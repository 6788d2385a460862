//! Files that the repository tracks are absent from the work tree, or stand there without their content.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use super::{
    combine,
    config::GitConfig,
    fetching, git_in, helpers,
    index::{self, Index},
    links, repository_probes, some_paths,
    status::{self, Changed},
    top,
};
use crate::{
    Result,
    change::Fix,
    check::{Context, Finding, Probe},
    host::fs,
    text::{self, shell_word},
};

/// How many files of each kind are looked at, so that a large repository stays quick.
const SAMPLE: usize = 2000;

/// How deep submodules are followed.
const MAX_DEPTH: usize = 4;

/// What a file starts with while Git LFS has not fetched it, and while git-crypt has not decrypted it.
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
const ENCRYPTED: &[u8] = b"\0GITCRYPT\0";

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    repository_probes(cx, observe)
}

fn observe(cx: &'static Context) -> Result<Finding> {
    let top = top(cx);
    let index = Index::read(cx, &top)?;
    let mut problems = Vec::new();
    let mut declined = cx.profile.repos.iter().filter(|(_, repo)| !repo.wants_submodules());
    if !declined.any(|(path, _)| fs::canonical(&cx.launch.user.expand(path)) == fs::canonical(&top)) {
        find_absent_submodules(cx, &top, &index, 0, &mut problems)?;
    }
    problems.extend(sparse(cx, &top, &index)?);
    problems.extend(broken_symlinks(cx, &top, &index)?);
    problems.extend(placeholders(cx, &top, &index)?);
    let changes = status::changes(cx)?.unwrap_or_default();
    problems.extend(moved_submodules(&index, &changes));
    problems.extend(mostly_deleted(&index, &changes));
    Ok(combine(problems, "What the repository tracks is checked out."))
}

/// `dir` is the top of a work tree, which is `depth` submodules below the workspace's.
fn find_absent_submodules(
    cx: &'static Context,
    dir: &Path,
    index: &Index,
    depth: usize,
    problems: &mut Vec<Finding>,
) -> Result<()> {
    let mut empty = Vec::new();
    for path in &index.submodules {
        let submodule = dir.join(path);
        let shown = cx.show(&submodule);
        let entries = fs::list(&submodule)?;
        if entries.is_empty() {
            empty.push(path);
        } else if let Some(target) = links::missing_git_dir(&submodule) {
            let message = format!(
                "`git status` would stop with \"not a git repository\": the submodule {shown} keeps its repository in {}, which is not there.",
                cx.show(&target)
            );
            let advice = format!("move {shown} away, and run `git submodule update --init --recursive`");
            problems.push(Finding::fail(message).advice(advice));
        } else if entries == [submodule.join(".git")] {
            let message = format!("The submodule {shown} has its repository, and none of its files.");
            problems.push(Finding::warn(message).advice("run `git submodule update --force --recursive`"));
        } else if depth < MAX_DEPTH
            && [".git", ".gitmodules"].iter().all(|name| entries.contains(&submodule.join(name)))
        {
            find_absent_submodules(cx, &submodule, &Index::read(cx, &submodule)?, depth + 1, problems)?;
        }
    }
    if !empty.is_empty() {
        problems.extend(empty_submodules(cx, dir, &empty)?);
    }
    Ok(())
}

fn empty_submodules(cx: &'static Context, dir: &Path, empty: &[&PathBuf]) -> Result<Option<Finding>> {
    let list = |source: &[&str]| -> Result<GitConfig> {
        let words = [&["config", "--list", "--null", "--show-origin"], source].concat();
        Ok(GitConfig::parse(&git_in(cx, &cx.launch.env, dir).command(&words)?.run()?.in_time()?.text(), dir))
    };
    let declared = list(&["--file", ".gitmodules"])?;
    let config = list(&[])?;
    let mut shown = Vec::new();
    let mut fixes = Vec::new();
    for &path in empty {
        let entry = declared.matching("submodule.", ".path").find(|entry| Path::new(&entry.value) == path);
        let fix = match entry {
            Some(entry) => {
                let update = format!("submodule.{}.update", entry.subsection().unwrap_or_default());
                if config.get(&update).or(declared.get(&update)).is_some_and(|set| set.value == "none") {
                    continue;
                }
                let command = format!("git -C {} submodule update --init --recursive", shell_word(dir));
                let command = format!("{command} -- {}", shell_word(path));
                let dir = dir.to_owned();
                let path = entry.value.clone();
                fetching(cx, &command, move |git| git.init_submodule(&dir, &path)).disposable()
            }
            None => Fix::advice(format!("give {} a URL in .gitmodules, or remove it with `git rm`", path.display())),
        };
        fixes.push(fix);
        shown.push(cx.show(&dir.join(path)));
    }
    if shown.is_empty() {
        return Ok(None);
    }
    let verb = if shown.len() == 1 { "is" } else { "are" };
    let message =
        format!("{} {verb} not checked out: {}.", text::count(shown.len(), "submodule"), text::some_of(&shown, 3));
    Ok(Some(Finding::warn(message).fix(Fix::all(fixes))))
}

fn moved_submodules(index: &Index, changes: &[Changed]) -> Option<Finding> {
    let is_moved = |change: &&Changed| change.code[1] == b'M' && index.submodules.iter().any(|it| it == change.path);
    let moved: Vec<_> = changes.iter().filter(is_moved).map(|change| change.path).collect();
    if moved.is_empty() {
        return None;
    }
    let message = format!("A submodule is at another commit than the one that is recorded: {}.", some_paths(&moved));
    Some(Finding::warn(message).advice("run `git submodule update --recursive`, or `git add` the submodule"))
}

/// `skip-worktree` is also set by hand on files that are there, to hide local changes to them.
fn sparse(cx: &Context, top: &Path, index: &Index) -> Result<Option<Finding>> {
    let Some(absent) = index.skipped.iter().take(SAMPLE).find(|path| !fs::is_visible(&top.join(path))) else {
        return Ok(None);
    };
    let example = absent.display();
    Ok(Some(if GitConfig::of(cx)?.is_on("core.sparsecheckout") {
        let paths = text::count(index.skipped.len(), "tracked path");
        Finding::warn(format!("It is a sparse checkout that leaves out {paths}, such as {example}."))
            .advice("run `git sparse-checkout add FOLDER` for what the work needs, or `git sparse-checkout disable`")
    } else {
        Finding::warn(format!("{example} is missing, and `git status` hides that, since it is marked skip-worktree."))
            .advice(format!("run `git update-index --no-skip-worktree -- {0}; git restore -- {0}`", shell_word(absent)))
    }))
}

fn broken_symlinks(cx: &Context, top: &Path, index: &Index) -> Result<Option<Finding>> {
    let links = index.symlinks.iter().take(SAMPLE);
    if let Some(setting) = GitConfig::of(cx)?.get("core.symlinks").filter(|setting| setting.flag() == Some(false))
        && let Some(plain) = links.clone().find(|path| fs::read_link(&top.join(path)).is_none())
    {
        let message = format!(
            "A symlink such as {} is a plain file that holds its target's name, because of {}.",
            plain.display(),
            setting.describe(cx)
        );
        return Ok(Some(Finding::warn(message).advice("set core.symlinks to true, and check those files out again")));
    }
    // Test suites keep broken links on purpose.
    let is_test_data = |path: &Path| {
        let names = fs::dir_of(path).to_string_lossy().to_lowercase();
        ["test", "fixture", "spec"].iter().any(|word| names.contains(word))
    };
    let is_dangling = |path: &Path| fs::read_link(path).is_some() && !fs::is_visible(path);
    let dangling: Vec<_> = links.filter(|path| !is_test_data(path) && is_dangling(&top.join(path))).collect();
    if dangling.is_empty() {
        return Ok(None);
    }
    let message = format!("A tracked symlink leads nowhere: {}.", some_paths(&dangling));
    Ok(Some(Finding::warn(message).advice("bring what it points to onto this machine")))
}

fn placeholders(cx: &'static Context, top: &Path, index: &Index) -> Result<Vec<Finding>> {
    // Matching every file against the attributes is slow, so git is asked only about a filter that they mention.
    let attributes: Vec<_> = index.attributes.iter().filter_map(|file| fs::read(&top.join(file)).ok()?).collect();
    let starting_with = |filter: &str, start: &[u8]| -> Result<Vec<PathBuf>> {
        let mention = format!("filter={filter}");
        if !attributes.iter().any(|text| memchr::memmem::find(text, mention.as_bytes()).is_some()) {
            return Ok(Vec::new());
        }
        let files = index::filtered_by(cx, filter)?;
        let step = files.len().div_ceil(SAMPLE).max(1);
        Ok(files.into_iter().step_by(step).filter(|file| starts_with(&top.join(file), start)).collect())
    };
    let mut problems = Vec::new();
    let pointers = starting_with("lfs", LFS_POINTER)?;
    if !pointers.is_empty() {
        let message = format!("A Git LFS pointer stands in place of the content of {}.", some_paths(&pointers));
        let top = top.to_owned();
        let fix = if helpers::is_installed(cx, "git-lfs") && GitConfig::of(cx)?.get("filter.lfs.clean").is_some() {
            fetching(cx, "git lfs pull", move |git| git.pull_lfs(&top)).disposable()
        } else {
            Fix::advice("install git-lfs, and run `git lfs install && git lfs pull`")
        };
        problems.push(Finding::warn(message).fix(fix));
    }
    let encrypted = starting_with("git-crypt", ENCRYPTED)?;
    if !encrypted.is_empty() {
        let message = format!("git-crypt is locked, so nothing can read {}.", some_paths(&encrypted));
        problems.push(Finding::warn(message).advice("run `git-crypt unlock`, if the run may see those files"));
    }
    Ok(problems)
}

fn starts_with(file: &Path, start: &[u8]) -> bool {
    let mut found = vec![0; start.len()];
    let read = || fs::open(file, fs::OFlags::RDONLY | fs::OFlags::NONBLOCK)?.read_exact(&mut found);
    fs::attempt("read", "a read", file, read).is_ok() && found == start
}

/// A checkout that failed or was never made leaves every file looking deleted.
fn mostly_deleted(index: &Index, changes: &[Changed]) -> Option<Finding> {
    let deleted = changes.iter().filter(|change| change.code.contains(&b'D') && !change.is_conflicted()).count();
    let tracked = index.entries + changes.iter().filter(|change| change.code == *b"D ").count();
    if deleted * 2 <= tracked {
        return None;
    }
    let files = text::count(tracked, "tracked file");
    let message = format!("git takes {deleted} of {files} for deleted, and `git commit -a` would record that.");
    Some(Finding::warn(message).advice("if the checkout was cut short, run `git checkout HEAD -- :/`"))
}
