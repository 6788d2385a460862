//! Asks sudo and sshd whether they would take their configuration, as it is or as it is about to be. One bad line in
//! either can lock everybody out of the machine.
//!
//! A drop-in is read in the context of the main file and of the other drop-ins. So all of them are copied to a scratch
//! directory, with the main file's includes pointed there.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use itertools::Itertools;

use super::{Command, Env, fs};
use crate::{Result, error::ErrorContext, text};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Validator {
    Sudo,
    Sshd,
}

/// Files as they will be. `None` stands for one that is removed.
pub type Versions = BTreeMap<PathBuf, Option<Arc<[u8]>>>;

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

    fn drop_ins(self) -> &'static Path {
        Path::new(match self {
            Self::Sudo => "/etc/sudoers.d",
            Self::Sshd => "/etc/ssh/sshd_config.d",
        })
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
        let included = text.lines().filter_map(|line| self.include(line)).flat_map(|(_, paths)| paths).collect_vec();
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

    /// Returns the program's words if it refuses the files on the disk, with `versions` in their place.
    pub fn objection(self, versions: &Versions, env: &Env) -> Result<Option<String>> {
        let mut files = Versions::new();
        for path in fs::list(self.drop_ins())?.into_iter().chain([self.main_file().into()]) {
            if !versions.contains_key(&path) && fs::is_file(&path)? {
                files.insert(path.clone(), fs::read(&path)?.map(Into::into));
            }
        }
        files.extend(versions.clone());
        self.try_files(&files, env)
    }

    /// Returns the program's words if it refuses one file, with no other beside it.
    pub fn objection_alone(self, path: &Path, content: &Arc<[u8]>, env: &Env) -> Result<Option<String>> {
        self.try_files(&[(path.into(), Some(content.clone()))].into(), env)
    }

    fn try_files(self, files: &Versions, env: &Env) -> Result<Option<String>> {
        let temp = env.temp_dir();
        let scratch = fs::attempt("write in", "a new folder", &temp, || tempfile::tempdir_in(&temp))?;
        // The scratch directory itself may be open to readers.
        let root = scratch.path().join("root");
        let copy_of = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
        fs::create_private_dir(&copy_of(self.drop_ins()))?;
        let mut files: BTreeMap<_, _> =
            files.iter().filter_map(|(path, it)| Some((&**path, &**it.as_ref()?))).collect();
        let bare = match self {
            Self::Sudo => format!("#includedir {}\n", self.drop_ins().display()),
            Self::Sshd => format!("Include {}/*.conf\n", self.drop_ins().display()),
        };
        files.entry(self.main_file()).or_insert(bare.as_bytes());
        for (path, content) in files {
            let lines = content.split_inclusive(|byte| *byte == b'\n');
            let redirected = lines.flat_map(|line| self.redirect(line, path, &copy_of)).collect_vec();
            fs::write_new(&copy_of(path), &redirected, 0o400)?;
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

    /// If a line includes other files, returns its keyword and their paths, as they are written.
    fn written_include(self, line: &str) -> Option<(&str, Vec<String>)> {
        let (keyword, rest) = line.trim().split_once([' ', '\t', '='])?;
        let is_include = match self {
            Self::Sudo => matches!(keyword, "@include" | "@includedir" | "#include" | "#includedir"),
            Self::Sshd => keyword.eq_ignore_ascii_case("include"),
        };
        // sudo takes an indented `#include` for a comment.
        if !is_include || keyword.starts_with('#') && !line.starts_with('#') {
            return None;
        }
        Some((keyword, shlex::split(rest.trim_start_matches([' ', '\t', '=']))?))
    }

    /// The same for a line of the main file, with each path made absolute.
    fn include(self, line: &str) -> Option<(&str, Vec<PathBuf>)> {
        let (keyword, words) = self.written_include(line)?;
        Some((keyword, words.iter().map(|word| fs::dir_of(self.main_file()).join(word)).collect()))
    }

    /// Returns a line of `file` for its copy: what it includes from the drop-ins is their copies, and all else is real.
    fn redirect(self, line: &[u8], file: &Path, copy_of: &impl Fn(&Path) -> PathBuf) -> Vec<u8> {
        let text = str::from_utf8(line).unwrap_or_default();
        let Some((keyword, words)) = self.written_include(text) else { return line.into() };
        // sudo starts a relative path at the including file, and sshd at /etc/ssh.
        let base = fs::dir_of(if self == Self::Sudo { file } else { self.main_file() });
        let word = |written: &String| {
            let path = base.join(written);
            let is_copied = path.starts_with(self.drop_ins()) || path == self.main_file();
            let path = if is_copied { copy_of(&path) } else { path }.display().to_string();
            if path.contains([' ', '\t']) { format!("\"{path}\"") } else { path }
        };
        let end = &text[text.trim_end_matches(['\r', '\n']).len()..];
        format!("{keyword} {}{end}", words.iter().map(word).join(" ")).into_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_includes_of_the_drop_ins_lead_to_their_copies() {
        let copy_of = |path: &Path| PathBuf::from(format!("/c{}", path.display()));
        for (validator, line, copied) in [
            (Validator::Sudo, "@includedir /etc/sudoers.d\n", "@includedir /c/etc/sudoers.d\n"),
            (Validator::Sudo, "#includedir sudoers.d", "#includedir /c/etc/sudoers.d"),
            (Validator::Sudo, "@include sudoers\\ local\n", "@include \"/etc/sudoers local\"\n"),
            (Validator::Sudo, "# include /etc/sudoers.d\n", "# include /etc/sudoers.d\n"),
            (Validator::Sshd, " include=sshd_config.d/* /x\r\n", "include /c/etc/ssh/sshd_config.d/* /x\r\n"),
            (Validator::Sshd, "Banner /etc/ssh/sshd_config.d/a\n", "Banner /etc/ssh/sshd_config.d/a\n"),
        ] {
            let redirected = validator.redirect(line.as_bytes(), validator.main_file(), &copy_of);
            assert_eq!(String::from_utf8(redirected).unwrap(), copied);
        }
    }
}
