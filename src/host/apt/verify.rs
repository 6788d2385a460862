//! Which of a package's files are no longer as dpkg installed them.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use glob::Pattern;
use itertools::Itertools;

use super::{QUERY_TIMEOUT, dpkg};
use crate::{
    Error, Result,
    host::{Command, Env, fs},
};

/// Asks dpkg, and leaves out what differs on purpose.
pub struct Verifier {
    env: Env,
    /// dpkg's `path-exclude` and `path-include` patterns, each with whether it excludes. The last match decides.
    filters: Vec<(Pattern, bool)>,
    /// Both names of each diversion, with the package that made it.
    diversions: Vec<(PathBuf, String)>,
    /// What the caller writes itself.
    own: HashSet<PathBuf>,
}

impl Verifier {
    pub fn new(env: &Env, own: impl Iterator<Item = PathBuf>) -> Result<Self> {
        let env = env.with_system_path().with("LC_ALL", "C");
        let dir = env.sysconf().join("dpkg");
        let mut files = fs::list(&dir.join("dpkg.cfg.d"))?;
        let is_read = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        files.retain(|path| path.file_name().is_some_and(|name| is_read(&name.to_string_lossy())));
        files.push(dir.join("dpkg.cfg"));
        let mut options = String::new();
        for file in files {
            options += &String::from_utf8_lossy(&fs::read(&file)?.unwrap_or_default());
            options.push('\n');
        }
        let from_apt = Command::new("apt-config", &env).args(["dump", "--format", "%v%n", "DPkg::Options"]);
        options += &from_apt.timeout(QUERY_TIMEOUT).run()?.success()?;

        let listed = fs::read_text(&dpkg::dir(&env).join("diversions"))?.unwrap_or_default();
        let diversions = listed.lines().tuples().flat_map(|(from, to, by)| [from, to].map(|it| (real(it), by.into())));
        let filters = options.lines().filter_map(filter).collect();
        Ok(Self { env, filters, diversions: diversions.collect(), own: own.map(real).collect() })
    }

    /// Lists the files of an installed package that are missing or altered.
    pub fn altered(&self, package: &str) -> Result<Vec<PathBuf>> {
        let command = Command::new("dpkg", &self.env).args(["--verify", "--verify-format=rpm", "--", package]);
        let output = command.timeout(QUERY_TIMEOUT).run()?;
        let listed = String::from_utf8_lossy(&output.stdout).into_owned();
        // Status 1 may only mean that it lists something. After any other failure, its list is not whole.
        if listed.is_empty() || output.exit.status() != Some(1) {
            output.success()?;
        }
        let mut altered = Vec::new();
        let mut unread = None;
        // "??5??????   /usr/bin/jq", "missing   c /etc/jq.conf", or "?????????   /usr/bin/jq (Permission denied)"
        for line in listed.lines() {
            let Some((result, name)) = line.split_at_checked(12) else { continue };
            let (name, cause) = match name.strip_suffix(')').and_then(|name| name.rsplit_once(" (")) {
                Some((name, cause @ ("Permission denied" | "Not a directory" | "Input/output error"))) => (name, cause),
                _ => (name, ""),
            };
            if result.ends_with("c ") || self.is_excused(package, name) {
                continue;
            }
            if cause == "Permission denied" || result.starts_with("?????????") {
                unread = Some(name);
            } else {
                altered.push(name.into());
            }
        }
        match unread {
            Some(name) if altered.is_empty() => {
                Err(Error::new(format!("it was not verified, since dpkg cannot read {name}"))
                    .hint("verify as root, or with --sudo over ssh"))
            }
            _ => Ok(altered),
        }
    }

    fn is_excused(&self, package: &str, name: &str) -> bool {
        let path = real(name);
        self.own.contains(&path)
            || self.diversions.iter().any(|(diverted, by)| *diverted == path && by != package)
            || self.filters.iter().rfind(|(pattern, _)| pattern.matches(name)).is_some_and(|(_, excludes)| *excludes)
    }
}

/// Reads one of dpkg's options, as it stands in a file or on the command line.
fn filter(option: &str) -> Option<(Pattern, bool)> {
    let (name, value) = option.trim().trim_start_matches("--").split_once(['=', ' ', '\t'])?;
    let excludes = match name {
        "path-exclude" => true,
        "path-include" => false,
        _ => return None,
    };
    let value = value.trim_start_matches(['=', ' ', '\t']).trim_matches(['"', '\'']);
    // To dpkg, `**` is no more than `*`, which matches a slash too.
    let value: String = value.chars().dedup_by(|one, next| (*one, *next) == ('*', '*')).collect();
    Some((Pattern::new(&value).ok()?, excludes))
}

/// dpkg knows `/usr/bin/sed` as `/bin/sed`.
fn real(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    fs::canonical(fs::dir_of(path)).join(path.file_name().unwrap_or_default())
}
