//! Makes and moves clones with the machine's own git, which knows its credentials, proxies and ssh settings.
//!
//! No command here is given `--force`, so git itself refuses to overwrite anybody's work.

use std::{
    path::Path,
    sync::Once,
    time::{Duration, Instant},
};

use git2::{ConfigLevel, Repository, opts};

use super::{Command, Env, command::GuardedGit, fs, watch};
use crate::{Error, Result, bail, error::ErrorContext};

/// Holds the commits that were fetched by their ids, since no branch of the origin had them.
pub const FETCHED: &str = "refs/preflight";

/// Where in its directory a clone is made, so that one which is cut off is never taken for a repository.
const STAGING: &str = ".preflight-clone.tmp";

const COMMAND_TIMEOUT: Duration = Duration::from_secs(1800);

pub struct Cloner {
    env: Env,
    /// For each of git's commands.
    timeout: Duration,
}

pub fn is_commit_id(rev: &str) -> bool {
    matches!(rev.len(), 40 | 64) && rev.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The names under which to look for a profile's `rev` in a clone, in order.
pub fn ref_candidates(rev: &str) -> Vec<String> {
    let id = rev.bytes().all(|byte| byte.is_ascii_hexdigit()).then(|| rev.to_owned());
    [origin_branch(rev), format!("refs/tags/{rev}")].into_iter().chain(id).collect()
}

pub fn origin_branch(name: &str) -> String {
    format!("refs/remotes/origin/{name}")
}

/// Opens a repository, to read its state without starting git. Whether git itself accepts it is for `git.ownership` to say.
pub fn open(dir: &Path) -> Result<Repository> {
    static SET_UP: Once = Once::new();
    // libgit2 would read the configuration in this process's home, which is closed to the run's user. It could not
    // find `safe.directory` either, and runs nothing that a repository names, so it need not ask who owns one.
    // SAFETY: these may not change while another thread opens a repository, and every one is opened below.
    SET_UP.call_once(|| unsafe {
        for level in [ConfigLevel::System, ConfigLevel::XDG, ConfigLevel::Global] {
            let _ = opts::set_search_path(level, "");
        }
        let _ = opts::set_verify_owner_validation(false);
    });
    watch::on("a read", dir, || Repository::open(dir)).context(|| format!("cannot open {}", dir.display()))
}

/// Whether a clone may be made in this directory.
pub fn is_vacant(dir: &Path) -> Result<bool> {
    Ok(fs::list(dir)?.iter().all(|entry| entry.ends_with(STAGING)))
}

impl Cloner {
    pub fn new(env: &Env) -> Self {
        let redirects = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];
        Self {
            env: env.filtered(|name| !redirects.contains(&name)).with("GIT_TERMINAL_PROMPT", "0"),
            timeout: COMMAND_TIMEOUT,
        }
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    fn run(&self, dir: &Path, words: &[&str]) -> Result<String> {
        // A transfer that has stood still for a minute has died.
        let stall = ["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=60"];
        let git = Command::new("git", &self.env).args(stall).args(words).dir(dir);
        // A fetch may leave `git gc` at work, whose locks would stay if it were killed.
        git.timeout(self.timeout).spare_daemons().run()?.success()
    }

    /// The commit that `rev`, or else the default branch, means at `url` now.
    pub fn resolve(&self, url: &str, rev: Option<&str>) -> Result<String> {
        let names = match rev {
            Some(id) if is_commit_id(id) => return Ok(id.to_lowercase()),
            Some(rev) => vec![format!("refs/heads/{rev}"), format!("refs/tags/{rev}^{{}}"), format!("refs/tags/{rev}")],
            None => vec!["HEAD".into()],
        };
        let words: Vec<_> = ["ls-remote", "--", url].into_iter().chain(names.iter().map(String::as_str)).collect();
        let listing = self.run(Path::new("/"), &words)?;
        let id_of = |name: &String| listing.lines().find_map(|line| line.strip_suffix(name)?.strip_suffix('\t'));
        names.iter().find_map(id_of).map(str::to_owned).ok_or_else(|| {
            Error::new(format!("{url} has no branch or tag `{}`", rev.unwrap_or("HEAD")))
                .hint("a commit must be given by its full id")
        })
    }

    /// `dir` exists and [is vacant](is_vacant), and stays so if this fails.
    pub fn clone(&self, url: &str, dir: &Path, rev: Option<&str>, pin: Option<&str>) -> Result<()> {
        let staging = dir.join(STAGING);
        fs::remove_tree(&staging)?;
        let cloned = self.run(dir, &["clone", "--quiet", "--origin=origin", "--", url, STAGING]).and_then(|_| {
            self.check_out(&staging, rev, pin)?;
            let mut entries = fs::list(&staging)?;
            entries.sort_by_key(|entry| entry.ends_with(".git"));
            entries.iter().try_for_each(|entry| fs::rename(entry, &dir.join(entry.file_name().unwrap_or_default())))
        });
        cloned.and(fs::remove_tree(&staging))
    }

    pub fn update(&self, dir: &Path, rev: Option<&str>, pin: Option<&str>) -> Result<()> {
        // git fails if a tag has moved at the origin, since it keeps the one that it has. It still fetches all the rest.
        if self.run(dir, &["fetch", "--quiet", "--tags", "origin"]).is_err() {
            self.run(dir, &["fetch", "--quiet", "--no-tags", "origin"])?;
        }
        self.check_out(dir, rev, pin)
    }

    /// Whether a tracked file has changes. libgit2 cannot say with a split or sparse index.
    pub fn has_changes(&self, dir: &Path) -> Result<bool> {
        let git = GuardedGit::new("git", &self.env, dir).keep_users_filters(true).timeout(self.timeout);
        let status = git.command(&["status", "--porcelain", "--no-renames", "--untracked-files=no"])?;
        Ok(!status.run()?.success()?.is_empty())
    }

    /// Fetches the history that a shallow clone lacks.
    pub fn unshallow(&self, dir: &Path) -> Result<()> {
        self.run(dir, &["fetch", "--quiet", "--unshallow"]).map(drop)
    }

    /// Checks out the submodule at `path` of the work tree `dir`, and those inside it.
    pub fn init_submodule(&self, dir: &Path, path: &str) -> Result<()> {
        let update = ["--literal-pathspecs", "submodule", "--quiet", "update", "--init", "--recursive", "--", path];
        self.run(dir, &update).map(drop)
    }

    /// Replaces Git LFS's pointers with their content.
    pub fn pull_lfs(&self, dir: &Path) -> Result<()> {
        self.run(dir, &["lfs", "pull"]).map(drop)
    }

    /// Writes the files of a commit into the empty directory `files`, byte for byte as they were committed. `git_dir` is
    /// scratch space that does not exist yet.
    pub fn export(&self, url: &str, commit: &str, git_dir: &Path, files: &Path, max_bytes: u64) -> Result<()> {
        let scratch = Self { env: self.env.clone().with("GIT_DIR", git_dir), ..*self };
        let plain = ["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=", "-c", "maintenance.auto=false"];
        let git = |words: &[&str]| scratch.run(files, &[&plain, words].concat());
        let format = if commit.len() == 64 { "--object-format=sha256" } else { "--quiet" };
        git(&["init", "--quiet", "--bare", "--template=", format])?;
        let fetch =
            |words: &[&str]| git(&[&["fetch", "--quiet", "--no-tags", "--no-recurse-submodules"], words].concat());
        let started = Instant::now();
        match fetch(&["--depth=1", "--", url, commit]) {
            Err(error) if started.elapsed() >= self.timeout => return Err(error),
            // Not every server gives out a commit by its id, or without its history.
            Err(_) => fetch(&["--", url, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"])?,
            Ok(output) => output,
        };
        let Ok(listing) = git(&["ls-tree", "-r", "--long", &format!("{commit}^{{commit}}")]) else {
            bail!("the origin has no commit {commit}");
        };
        let sizes = listing.lines().filter_map(|line| line.split_whitespace().nth(3)?.parse::<u64>().ok());
        if sizes.sum::<u64>() > max_bytes {
            bail!("its files are larger than the limit of {} MiB", max_bytes >> 20);
        }
        fs::create_private_dir(&git_dir.join("info"))?;
        fs::write_new(&git_dir.join("info/attributes"), b"* -text -filter -ident -working-tree-encoding\n", 0o600)?;
        let whole = ["-c", "core.symlinks=true", "-c", "core.sparseCheckout=false", "--work-tree=."];
        git(&[&whole[..], &["read-tree", "-u", "--reset", "--no-recurse-submodules", commit]].concat()).map(drop)
    }

    pub fn set_origin(&self, dir: &Path, url: &str) -> Result<()> {
        self.run(dir, &["config", "--", "remote.origin.url", url]).map(drop)
    }

    fn check_out(&self, dir: &Path, rev: Option<&str>, pin: Option<&str>) -> Result<()> {
        let Some(wanted) = pin.or(rev) else { return Ok(()) };
        let git = |words: &[&str]| self.run(dir, words);
        let commit = |name: &String| git(&["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")]).ok();
        let target = match ref_candidates(wanted).iter().find_map(commit) {
            Some(target) => target,
            None if is_commit_id(wanted) => {
                git(&["fetch", "--quiet", "origin", &format!("{wanted}:{FETCHED}/{wanted}")])?;
                wanted.to_owned()
            }
            None => bail!("the origin has no branch, tag or commit `{wanted}`"),
        };
        // A local branch is moved only if the origin has all that it holds.
        let can_move = |branch: &String| {
            let origin_has =
                |commit: &str| git(&["merge-base", "--is-ancestor", commit, &origin_branch(branch)]).is_ok();
            origin_has(&target) && commit(&format!("refs/heads/{branch}")).is_none_or(|tip| origin_has(&tip))
        };
        let branch = rev.map(str::to_owned).or_else(|| git(&["symbolic-ref", "--short", "HEAD"]).ok());
        let check_out = |how: &[&str]| {
            git(&[&["checkout", "--quiet", "--no-overwrite-ignore"], how, &[&target, "--"]].concat()).map(drop)
        };
        let Some(branch) = branch.filter(can_move) else { return check_out(&["--detach"]) };
        check_out(&["-B", &branch])?;
        git(&["branch", "--quiet", "--set-upstream-to", &origin_branch(&branch), "--", &branch]).map(drop)
    }
}
