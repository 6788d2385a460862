//! A git process was killed, and left its lock behind.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use itertools::Itertools;

use super::{git_dirs, repository_probes};
use crate::{
    Result, bail,
    change::{Fix, Stage},
    check::{Context, Finding, Probe, settings},
    error::ErrorContext,
    host::{Rights, fs, git_dirs::GitDirs, process::Process, watch},
    text::{self, human},
};

/// How long a lock may be in use by a command that came and went between two looks, or that we cannot see.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq)]
struct LockFile {
    path: PathBuf,
    inode: u64,
    written: SystemTime,
}

impl LockFile {
    fn at(path: PathBuf) -> Result<Option<Self>> {
        let Some(found) = fs::metadata(&path)? else { return Ok(None) };
        let written = found.modified().context(|| format!("cannot tell the age of {}", path.display()))?;
        Ok(Some(Self { path, inode: found.ino(), written }))
    }

    fn age(&self) -> Duration {
        self.written.elapsed().unwrap_or_default()
    }

    fn is_unchanged(&self) -> bool {
        Self::at(self.path.clone()).is_ok_and(|found| found.as_ref() == Some(self))
    }
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    repository_probes(cx, observe)
}

fn observe(cx: &Context) -> Result<Finding> {
    let repository = git_dirs(cx)?;
    let mut locks = locks(repository)?;
    std::thread::sleep(locks.iter().map(|lock| GRACE.saturating_sub(lock.age())).max().unwrap_or_default());
    locks.retain(LockFile::is_unchanged);
    let Some(age) = locks.iter().map(LockFile::age).min() else { return Ok(Finding::pass("No lock is left behind.")) };
    let names = text::some_of(&locks.iter().map(|lock| cx.show(&lock.path)).collect::<Vec<_>>(), 3);
    if let Some(holder) = holder(repository, &locks) {
        return Ok(Finding::warn(format!("git cannot write while {names} is there, and {holder} may be holding it."))
            .advice("let that process finish, or end it"));
    }
    let since = human(Duration::from_secs(age.as_secs().max(1)));
    let message = format!("git would stop with \"File exists\": {names} has been there for {since}, with no holder.");
    let fix = Fix::perform(format!("remove {names}"), Stage::Files, Rights::User, move || remove(repository, &locks));
    // A holder in another container, or on another client of the file system, is out of sight.
    let abandoned = age >= cx.profile.setting(&settings::git_lock::STALE)?.0;
    Ok(Finding::fail(message).fix(if abandoned { fix } else { fix.disposable() }))
}

/// Finds git's own locks and no others, since other tools keep theirs in the same directory.
fn locks(GitDirs { own, common, .. }: &GitDirs) -> Result<Vec<LockFile>> {
    let of_work_tree = ["index", "HEAD", "ORIG_HEAD", "reftable/tables.list"].map(|name| own.join(name));
    let shared =
        ["config", "packed-refs", "shallow", "refs/stash", "reftable/tables.list"].map(|name| common.join(name));
    let mut paths: Vec<_> = of_work_tree.iter().chain(&shared).map(|path| path.with_added_extension("lock")).collect();
    let branches = common.join("refs/heads");
    watch::on("a listing", &branches, || {
        let files = walkdir::WalkDir::new(&branches).into_iter().flatten().map(walkdir::DirEntry::into_path);
        paths.extend(files.filter(|file| file.extension().is_some_and(|extension| extension == "lock")));
    });
    paths.into_iter().sorted().dedup().filter_map(|path| LockFile::at(path).transpose()).collect()
}

/// git closes a lock that it still holds while a hook or an editor runs, so any git at work here counts.
fn holder(repository: &GitDirs, locks: &[LockFile]) -> Option<Process> {
    // A branch can be locked from any of the repository's work trees.
    let linked = fs::list(&repository.common.join("worktrees")).unwrap_or_default().into_iter();
    let linked = linked.filter_map(|dir| Some(PathBuf::from(fs::read_text(&dir.join("gitdir")).ok()??.trim_end())));
    let mut trees: Vec<_> = linked.map(|pointer| fs::dir_of(&pointer).to_owned()).collect();
    trees.extend([repository.top.clone(), repository.common.clone()]);
    if repository.common.ends_with(".git") {
        trees.push(fs::dir_of(&repository.common).to_owned());
    }
    let is_here = |dir: &Path| trees.iter().any(|tree| dir.starts_with(tree));
    let could_hold = |process: &Process| {
        // Another user's git does not say where it is.
        (process.name == "git" && process.link("cwd").is_none_or(|dir| is_here(&dir)))
            || process.descriptors().any(|(_, open)| locks.iter().any(|lock| lock.path == open))
    };
    Process::all().filter(could_hold).find(is_foreign)
}

/// Whether it still runs, and is not one of the other checks' questions to git.
fn is_foreign(process: &Process) -> bool {
    let current = Process::find(process.pid).filter(Process::is_running);
    current.is_some_and(|current| current.ancestors().all(|process| process.pid as u32 != std::process::id()))
}

fn remove(repository: &GitDirs, locks: &[LockFile]) -> Result<()> {
    if let Some(holder) = holder(repository, locks) {
        bail!("{holder} has begun to use the repository");
    }
    locks.iter().filter(|lock| lock.is_unchanged()).try_for_each(|lock| fs::remove(&lock.path))
}
