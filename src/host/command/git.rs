//! git in a checkout that may be anybody's.
//!
//! A checkout's `.git/config` can name programs for git to run. `git clone` does not carry that file, but an archive
//! or an image does, and an agent may have written it. Every git command of a check is made here, and runs none of them.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use super::{
    builder::{Command, DEFAULT_TIMEOUT},
    exit::Exit,
};
use crate::{Result, bail, host::Env};

/// No index is written, and no monitor or hook is run.
const GUARDS: [&str; 7] = [
    "--no-optional-locks",
    "-c",
    "core.fsmonitor=",
    "-c",
    "core.hooksPath=/dev/null",
    "-c",
    "diff.autoRefreshIndex=false",
];

/// These read neither the index nor the work tree, so they start no monitor or filter. The guards would show in the
/// settings that they report.
const READ_NO_FILES: [&str; 10] = [
    "--exec-path",
    "commit-tree",
    "config",
    "for-each-ref",
    "hook",
    "mktree",
    "rev-list",
    "rev-parse",
    "symbolic-ref",
    "var",
];

/// A submodule has a configuration of its own, so only its commit is compared, which starts no git inside it.
const SHALLOW: &str = "--ignore-submodules=dirty";

/// The keys that make a filter. git-lfs, the usual one, runs further programs that the configuration names.
const FILTER_KEYS: &str = r"^(filter|lfs\.extension)\.";

/// The arguments that turn the filters off, once git has been asked for them.
pub type FiltersOff = Arc<OnceLock<Result<Vec<OsString>>>>;

pub struct GuardedGit<'a> {
    program: PathBuf,
    env: &'a Env,
    dir: PathBuf,
    timeout: Duration,
    keeps_users_filters: bool,
    filters_off: FiltersOff,
}

impl<'a> GuardedGit<'a> {
    pub fn new(program: impl Into<PathBuf>, env: &'a Env, dir: &Path) -> Self {
        Self {
            program: program.into(),
            env,
            dir: dir.into(),
            timeout: DEFAULT_TIMEOUT,
            keeps_users_filters: false,
            filters_off: FiltersOff::default(),
        }
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Lets the filters run that the user has set up for all repositories, such as git-lfs. They start in the checkout,
    /// and may load code from it, so this is only for a directory that the profile names.
    pub fn keep_users_filters(self, keeps_users_filters: bool) -> Self {
        Self { keeps_users_filters, ..self }
    }

    /// Shares git's answer with others that have the same directory, environment and settings.
    pub fn sharing(self, filters_off: FiltersOff) -> Self {
        Self { filters_off, ..self }
    }

    /// `words` are any `-c NAME=VALUE`, a subcommand and its arguments. `commit-tree -S` does run the signer, so its
    /// caller must first find out whose that is.
    pub fn command(&self, words: &[&str]) -> Result<Command<'a>> {
        let settings = words.chunks(2).take_while(|pair| pair[0] == "-c").count();
        let Some((subcommand, arguments)) = words[settings * 2..].split_first() else { bail!("git was asked nothing") };
        if READ_NO_FILES.contains(subcommand) {
            return Ok(self.bare().args(words));
        }
        let flags: &[&str] = match *subcommand {
            "status" => &[SHALLOW],
            "diff" => &[SHALLOW, "--no-ext-diff", "--no-textconv"],
            _ => &[],
        };
        let filters_off = self.filters_off.get_or_init(|| self.list_filters_off()).clone()?;
        let guarded = self.bare().args(&words[..settings * 2]).args(GUARDS).args(filters_off);
        Ok(guarded.arg(subcommand).args(flags).args(arguments))
    }

    fn bare(&self) -> Command<'a> {
        // A relative entry would find programs in the checkout.
        let path = std::env::join_paths(self.env.path().into_iter().filter(|dir| dir.is_absolute()));
        Command::new(&self.program, self.env)
            .dir(&self.dir)
            .timeout(self.timeout)
            .variable("PATH", path.unwrap_or_default())
            // A partial clone fetches what it lacks, through a program that it may name. This allows no transport.
            .variable("GIT_ALLOW_PROTOCOL", "")
            // Its messages are matched as text.
            .variable("LANGUAGE", "en")
    }

    /// git has no switch for all filters, so each is emptied by name.
    fn list_filters_off(&self) -> Result<Vec<OsString>> {
        let mut settings = filter_settings(self.bare())?;
        if self.keeps_users_filters && !settings.is_empty() {
            let users = filter_settings(self.bare().variable("GIT_DIR", "/dev/null"))?;
            settings.retain(|setting| !users.contains(setting));
        }
        let names: BTreeSet<_> = settings.iter().filter_map(|setting| filter_name(setting)).collect();
        let mut arguments = Vec::new();
        for name in names {
            if name.contains(&b'=') {
                bail!("git's filter `{}` cannot be turned off, since its name has a `=`", name.escape_ascii());
            }
            for key in [".clean=", ".smudge=", ".process=", ".required=false"] {
                let setting = [b"filter.", name, key.as_bytes()].concat();
                arguments.extend(["-c".into(), OsStr::from_bytes(&setting).to_owned()]);
            }
        }
        Ok(arguments)
    }
}

/// Lists the settings that make filters, each as a key, a line end and a value.
fn filter_settings(git: Command) -> Result<Vec<Vec<u8>>> {
    // `git config` would read only the file that GIT_CONFIG names, which the other subcommands ignore.
    let mut output =
        git.without_variable("GIT_CONFIG").args(["config", "--null", "--get-regexp", FILTER_KEYS]).run()?;
    let listing = std::mem::take(&mut output.stdout);
    // Status 1 means that no key matches.
    if output.exit != Exit::Exited(1) {
        output.success()?;
    }
    Ok(listing.split(|byte| *byte == 0).filter(|setting| !setting.is_empty()).map(Vec::from).collect())
}

fn filter_name(setting: &[u8]) -> Option<&[u8]> {
    let key = setting.split(|byte| *byte == b'\n').next()?;
    let Some(rest) = key.strip_prefix(b"filter.") else { return Some(b"lfs") };
    Some(&rest[..memchr::memrchr(b'.', rest)?])
}
