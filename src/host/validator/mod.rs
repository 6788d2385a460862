//! Asks sudo and sshd whether they would take their configuration, as it is or as it is about to be. One bad line in
//! either can lock everybody out of the machine.
//!
//! A file is read in the context of all the others. So the whole [`Config`] is copied to a scratch directory, with its
//! includes pointed there.

mod config;

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use config::Reference;
pub use config::{Aliases, Config, Version, Versions};
use itertools::Itertools;

use super::{Command, Env, fs};
use crate::{Result, error::ErrorContext, text};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Validator {
    Sudo,
    Sshd,
}

/// OpenSSH 9.2 checks these two last, in this order, and so has by then accepted every setting. The directory is made
/// when the service starts.
const NO_HOST_KEYS: &str = "no hostkeys available";
const NO_RUN_DIR: &str = "Missing privilege separation directory";

impl Validator {
    pub const ALL: [Self; 2] = [Self::Sudo, Self::Sshd];

    /// Returns the validator of a main file or a drop-in.
    pub fn of(path: &Path) -> Option<Self> {
        Self::ALL.into_iter().find(|it| path == it.main_file() || path.parent() == Some(it.drop_ins()))
    }

    /// The name of the program that the files configure.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sudo => "sudo",
            Self::Sshd => "sshd",
        }
    }

    /// The command that validates them, as a person would type it.
    pub fn command(self) -> &'static str {
        match self {
            Self::Sudo => "visudo -c",
            Self::Sshd => "sshd -t",
        }
    }

    pub fn main_file(self) -> &'static Path {
        Path::new(match self {
            Self::Sudo => "/etc/sudoers",
            Self::Sshd => "/etc/ssh/sshd_config",
        })
    }

    /// Stands in for a main file that is missing.
    fn bare_main_file(self) -> String {
        match self {
            Self::Sudo => format!("#includedir {}\n", self.drop_ins().display()),
            Self::Sshd => format!("Include {}/*.conf\n", self.drop_ins().display()),
        }
    }

    /// Whether sudo ignores `path` if anybody but root may write it: a sudoers file, or the folder of the drop-ins.
    pub fn must_be_roots(path: &Path) -> bool {
        Self::of(path) == Some(Self::Sudo) || path == Self::Sudo.drop_ins()
    }

    fn drop_ins(self) -> &'static Path {
        Path::new(match self {
            Self::Sudo => "/etc/sudoers.d",
            Self::Sshd => "/etc/ssh/sshd_config.d",
        })
    }

    /// Whether to look at their configurations unasked. Only root may read them, and `$PREFLIGHT_SYSCONFDIR` says that
    /// /etc is not the one that is meant.
    pub fn are_watched(env: &Env) -> bool {
        nix::unistd::geteuid().is_root() && env.sysconf() == Path::new("/etc")
    }

    /// Returns `None` if it is not installed.
    pub fn program(self, env: &Env) -> Option<PathBuf> {
        env.with_system_path().which(self.command().split(' ').next()?, Path::new("/"))
    }

    /// Returns why the program never reads one of its drop-ins, as a clause.
    pub fn reason_to_ignore(self, path: &Path) -> Result<Option<String>> {
        let main = self.main_file();
        let Some(text) = fs::read(main)?.filter(|_| path != main) else { return Ok(None) };
        let text = String::from_utf8_lossy(&text);
        let included = text.lines().flat_map(|line| self.included_by(line)).collect_vec();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let matches = |pattern: &PathBuf| {
            let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
            glob::Pattern::new(&pattern.to_string_lossy()).is_ok_and(|it| it.matches_path_with(path, options))
        };
        let nearby = included.iter().filter(|it| it.starts_with(self.drop_ins())).collect_vec();
        Ok(if nearby.iter().copied().any(matches) {
            None
        } else if self == Self::Sudo && nearby.iter().any(|dir| *dir == self.drop_ins()) {
            (name.contains('.') || name.ends_with('~')).then(|| "its name holds a dot or ends in `~`".into())
        } else if nearby.is_empty() {
            Some(format!("{} includes nothing from {}", main.display(), self.drop_ins().display()))
        } else {
            Some(format!("{} includes only {}", main.display(), text::list(nearby.iter().map(|it| it.display()))))
        })
    }

    /// Returns what is wrong with the configuration that is in force. Unlike a trial, it counts missing host keys.
    pub fn fault(self, env: &Env) -> Result<Option<String>> {
        let words = self.run(self.main_file(), env)?;
        if words.is_some() || self == Self::Sshd {
            return Ok(words);
        }
        for path in Config::read(self, &Versions::new())?.files.keys().map(|it| &**it).chain([self.drop_ins()]) {
            if let Some(reason) = sudos_distrust(path)? {
                return Ok(Some(format!("sudo ignores {}, since {reason}", path.display())));
            }
        }
        Ok(None)
    }

    /// Returns the program's words if it refuses a configuration.
    pub fn objection(self, config: &Config, env: &Env) -> Result<Option<String>> {
        let temp = env.temp_dir();
        let scratch = fs::attempt("write in", "a new folder", &temp, || tempfile::tempdir_in(&temp))?;
        // The scratch directory itself may be open to readers.
        let root = scratch.path().join("root");
        let copy_of = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
        fs::create_private_dir(&copy_of(self.drop_ins()))?;
        for (path, content) in &config.files {
            let copy = copy_of(path);
            fs::create_private_dir(fs::dir_of(&copy))?;
            let Some(content) = content else {
                fs::symlink(&scratch.path().join("missing"), &copy)?;
                continue;
            };
            let lines = content.split_inclusive(|byte| *byte == b'\n');
            fs::write_new(&copy, &lines.flat_map(|line| config.redirect(line, path, &copy_of)).collect_vec(), 0o400)?;
        }
        for (path, version) in &config.keys {
            if let Version::File { content, mode } = version {
                // sshd refuses a key that others may read, so the copy has the key's mode.
                fs::create_private_dir(fs::dir_of(&copy_of(path)))?;
                fs::replace(&copy_of(path), content, Some(*mode))?;
            }
        }
        let words = self.run(&copy_of(self.main_file()), env)?;
        // An image has no host keys yet, and only root can read them. That is not the fault of these files.
        let lacks_keys = |words: &Option<String>| words.as_ref().is_some_and(|words| words.contains(NO_HOST_KEYS));
        if lacks_keys(&words) && lacks_keys(&self.run(Path::new("/dev/null"), env)?) {
            let is_as_before = self.run(self.main_file(), env)?.is_some();
            if is_as_before {
                return Ok(None);
            }
        }
        Ok(words.map(|words| words.replace(&*root.to_string_lossy(), "")))
    }

    fn run(self, main_file: &Path, env: &Env) -> Result<Option<String>> {
        let env = env.with_system_path();
        let command = self.command().split(' ').collect_vec();
        let command = Command::new(command[0], &env).args(&command[1..]).arg("-f").arg(main_file);
        let output = command.variable("LC_ALL", "C").timeout(Duration::from_secs(20)).run()?.in_time();
        let output = output.context(|| format!("`{}` gave no answer", self.command()))?;
        let words = String::from_utf8_lossy(&output.stderr).replace('\r', "");
        if output.ok() || self == Self::Sshd && words.lines().last().is_some_and(|last| last.starts_with(NO_RUN_DIR)) {
            return Ok(None);
        }
        Ok(Some(if words.trim().is_empty() { output.stderr_tail() } else { words.trim_end().into() }))
    }

    /// Returns the paths that a line of the main file includes.
    fn included_by(self, line: &str) -> Vec<PathBuf> {
        let Some((_, kind, words)) = self.reference(line).filter(|it| it.1 != Reference::HostKey) else {
            return Vec::new();
        };
        words.iter().filter_map(|word| self.path_of(word, kind, self.main_file())).collect()
    }
}

fn quoted(path: &Path) -> String {
    let path = path.display().to_string();
    if path.contains([' ', '\t']) { format!("\"{path}\"") } else { path }
}

/// Returns why sudo passes over a file or a folder for its owner or its mode, as a clause. `visudo -c -f` looks at neither.
pub fn sudos_distrust(path: &Path) -> Result<Option<&'static str>> {
    Ok(match fs::metadata(path)?.filter(|found| found.is_file() || found.is_dir()) {
        Some(found) if found.uid() != 0 => Some("it is not root's"),
        Some(found) if found.mode() & 0o002 != 0 => Some("everybody may write it"),
        Some(found) if found.mode() & 0o020 != 0 && found.gid() != 0 => Some("its group may write it"),
        _ => None,
    })
}
