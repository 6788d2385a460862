//! Accounts.

use std::path::{Path, PathBuf};

use rustix::process::{getegid, geteuid};

use super::{Command, Env, credentials::NOBODY, fs};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
    pub shell: PathBuf,
}

impl User {
    /// Whoever runs this process. `$HOME` wins over the account's, as it does for the programs that we judge.
    pub fn current(env: &Env) -> Self {
        let uid = geteuid().as_raw();
        let nameless =
            || Self { name: uid.to_string(), uid, gid: getegid().as_raw(), home: "/".into(), shell: "/bin/sh".into() };
        let account = Self::find(&uid.to_string(), |user| user.uid == uid).unwrap_or_else(nameless);
        Self { home: env.non_empty("HOME").map_or(account.home, PathBuf::from), ..account }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::find(name, |user| user.name == name)
    }

    /// An account that does not exist yet, as `useradd` will make it. Its ids are those of nobody.
    pub fn future(name: &str) -> Self {
        Self {
            name: name.into(),
            uid: NOBODY,
            gid: NOBODY,
            home: Path::new("/home").join(name),
            shell: "/bin/bash".into(),
        }
    }

    // A static glibc crashes when it loads NSS modules, so read the file, and leave LDAP and the like to `getent`.
    fn find(key: &str, wanted: impl Fn(&Self) -> bool) -> Option<Self> {
        let search = |table: Vec<u8>| String::from_utf8_lossy(&table).lines().filter_map(Self::parse).find(&wanted);
        fs::read(Path::new("/etc/passwd"))
            .ok()
            .flatten()
            .and_then(search)
            .or_else(|| search(Command::new("getent", &Env::default()).args(["passwd", "--", key]).run().ok()?.stdout))
    }

    fn parse(line: &str) -> Option<Self> {
        let [name, _, uid, gid, _, home, shell] = line.split(':').collect::<Vec<_>>()[..] else { return None };
        Some(Self {
            name: name.into(),
            uid: uid.parse().ok()?,
            gid: gid.parse().ok()?,
            home: home.into(),
            shell: shell.into(),
        })
    }

    pub fn is_root(&self) -> bool {
        self.uid == 0
    }

    /// `path` with a leading `~` replaced by this user's home.
    pub fn expand(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        path.strip_prefix("~").map_or_else(|_| path.into(), |rest| self.home.join(rest)).components().collect()
    }

    /// `path` as this user would type it.
    pub fn shorten(&self, path: &Path) -> String {
        match path.strip_prefix(&self.home) {
            Ok(rest) if self.home != Path::new("/") => {
                Path::new("~").join(rest).components().collect::<PathBuf>().display().to_string()
            }
            _ => path.display().to_string(),
        }
    }
}
