//! Makes and moves clones with the machine's own git, which knows its credentials, proxies and ssh settings.
//!
//! No command here is given `--force` where there are files, so git itself refuses to overwrite anybody's work.

use std::{
    collections::BTreeSet,
    path::Path,
    sync::Once,
    time::{Duration, Instant},
};

use git2::{ConfigLevel, Repository, opts};

use super::{
    Command, Env,
    command::GuardedGit,
    fs,
    submodule::{self, Submodule},
    watch,
};
use crate::{Error, Result, bail, error::ErrorContext, text::shell_word};

/// Holds the commits that were fetched by their ids, since no branch of the origin had them.
pub const FETCHED: &str = "refs/preflight";

/// Where in its directory a clone is made, so that one which is cut off is never taken for a repository.
const STAGING: &str = ".preflight-clone.tmp";

const COMMAND_TIMEOUT: Duration = Duration::from_secs(1800);

pub struct Cloner {
    env: Env,
    /// For each of git's commands.
    timeout: Duration,
    /// Its errors have hints that speak of `[repos]`.
    advises: bool,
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

/// What to do about a refusal that git or ssh has printed.
fn advice(stderr: &str) -> Option<&'static str> {
    if stderr.contains("REMOTE HOST IDENTIFICATION HAS CHANGED") {
        Some(
            "the server's key is not the one that ssh knows: find out why, before you change `known_hosts` under [repos]",
        )
    } else if stderr.contains("Host key verification failed") {
        Some(
            "give the server's key in `known_hosts` under [repos]: `ssh-keyscan HOST` prints the line, which you should \
             compare with the one that the server's owner publishes",
        )
    } else if stderr.contains("Permission denied (publickey") {
        Some("the server took no key of this user's; a host gets one from a `secret` file, such as ~/.ssh/id_ed25519")
    } else if stderr.contains("transport 'file' not allowed") {
        Some("git takes a submodule from a local path only if protocol.file.allow says so; or set `submodules = false`")
    } else {
        None
    }
}

impl Cloner {
    pub fn new(env: &Env) -> Self {
        let redirects = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];
        let mut env = env.filtered(|name| !redirects.contains(&name)).with("GIT_TERMINAL_PROMPT", "0");
        // Without a terminal, ssh would open a window to ask about a host or a passphrase.
        if env.get("SSH_ASKPASS_REQUIRE") != Some("force") {
            env.set("SSH_ASKPASS_REQUIRE", "never");
        }
        Self { env, timeout: COMMAND_TIMEOUT, advises: false }
    }

    /// For a repository under `[repos]`, whose keys the hints of its errors then name.
    pub fn for_declared(env: &Env) -> Self {
        Self { advises: true, ..Self::new(env) }
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Has ssh know these hosts too, without a change to the user's files. They are written in the directory `scratch`.
    pub fn knowing_hosts(self, lines: &BTreeSet<String>, scratch: &Path) -> Result<Self> {
        let file = scratch.join("known_hosts");
        fs::write_new(&file, lines.iter().flat_map(|line| [line, "\n"]).collect::<String>().as_bytes(), 0o600)?;
        // In the order in which git chooses its ssh.
        let ssh = (self.env.non_empty("GIT_SSH_COMMAND").map(str::to_owned))
            .or_else(|| self.run(Path::new("/"), &["config", "core.sshCommand"]).ok())
            .unwrap_or_else(|| shell_word(self.env.non_empty("GIT_SSH").unwrap_or("ssh")));
        let option = format!("-oGlobalKnownHostsFile={file:?} /etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2");
        Ok(Self { env: self.env.with("GIT_SSH_COMMAND", format!("{ssh} {}", shell_word(option))), ..self })
    }

    fn run(&self, dir: &Path, words: &[&str]) -> Result<String> {
        // A transfer that has stood still for a minute has died.
        let stall = ["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=60"];
        let git = Command::new("git", &self.env).args(stall).args(words).dir(dir);
        // A fetch may leave `git gc` at work, whose locks would stay if it were killed.
        let output = git.timeout(self.timeout).spare_daemons().run()?;
        let hint = if self.advises { advice(&String::from_utf8_lossy(&output.stderr)) } else { None };
        output.success().map_err(|error| Error { hint: hint.map(Into::into), ..error })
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
        let fetch = |tags| self.run(dir, &["fetch", "--quiet", "--no-recurse-submodules", tags, "origin"]);
        if fetch("--tags").is_err() {
            fetch("--no-tags")?;
        }
        self.switch(dir, rev, pin)
    }

    /// Checks out another commit in a clone that is in use.
    fn switch(&self, dir: &Path, rev: Option<&str>, pin: Option<&str>) -> Result<()> {
        let before = submodule::registered(dir).unwrap_or_default();
        self.check_out(dir, rev, pin)?;
        // git goes on using a submodule's first URL. One that the user has chosen stays until the repository's changes.
        for (path, now) in submodule::registered(dir)? {
            if before.get(&path).is_some_and(|before| before.url != now.url) {
                self.run(dir, &["--literal-pathspecs", "submodule", "--quiet", "sync", "--", &path])?;
            }
        }
        Ok(())
    }

    /// Whether a tracked file has changes, outside its submodules. libgit2 cannot say with a split or sparse index.
    pub fn has_changes(&self, dir: &Path) -> Result<bool> {
        let words = ["status", "--porcelain", "--no-renames", "--untracked-files=no", "--ignore-submodules=all"];
        Ok(!self.ask(dir, &words)?.is_empty())
    }

    /// Runs a command that only reads the work tree `dir`.
    pub(super) fn ask(&self, dir: &Path, words: &[&str]) -> Result<String> {
        let git = GuardedGit::new("git", &self.env, dir).keep_users_filters(true).timeout(self.timeout);
        git.command(words)?.run()?.success()
    }

    /// Checks out a submodule that has no files, at its recorded commit.
    pub fn clone_submodule(&self, submodule: &Submodule) -> Result<()> {
        let Submodule { parent, path, commit } = submodule;
        // Without --force, a clone that was cut off at the right commit would stay empty.
        let update = ["--literal-pathspecs", "submodule", "--quiet", "update", "--init", "--checkout", "--force", "--"];
        self.run(parent, &[&update[..], &[path]].concat())?;
        // No branch need have that commit, and it is not to be taken for local work once another is recorded.
        self.run(&submodule.dir(), &["update-ref", &format!("{FETCHED}/{commit}"), commit]).map(drop)
    }

    /// Moves a submodule to its recorded commit. `git submodule update` would overwrite ignored files.
    pub fn move_submodule(&self, submodule: &Submodule) -> Result<()> {
        // As under `git submodule`, the URL is not the user's own choice, which rules out local paths by default.
        let git = Self { env: self.env.clone().with("GIT_PROTOCOL_FROM_USER", "0"), ..*self };
        let dir = submodule.dir();
        let is_fetched = git.run(&dir, &["cat-file", "-e", &format!("{}^{{commit}}", submodule.commit)]).is_ok();
        if is_fetched {
            git.switch(&dir, None, Some(&submodule.commit))
        } else {
            git.update(&dir, None, Some(&submodule.commit))
        }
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
                git(&[
                    "fetch",
                    "--quiet",
                    "--no-recurse-submodules",
                    "origin",
                    &format!("{wanted}:{FETCHED}/{wanted}"),
                ])?;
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
            git(&[&["checkout", "--quiet", "--no-overwrite-ignore", "--no-recurse-submodules"], how, &[&target, "--"]]
                .concat())
            .map(drop)
        };
        let Some(branch) = branch.filter(can_move) else { return check_out(&["--detach"]) };
        check_out(&["-B", &branch])?;
        git(&["branch", "--quiet", "--set-upstream-to", &origin_branch(&branch), "--", &branch]).map(drop)
    }
}
