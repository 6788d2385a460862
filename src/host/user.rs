//! Accounts, and what actors and environments take from them. Looking one up may need a [`Command`].

use std::path::{Path, PathBuf};

use nix::unistd::{getegid, geteuid};

use rustix::fs::{XattrFlags, fsetxattr};
use std::{
    fs::{File, Permissions},
    os::unix::fs::{PermissionsExt, fchown},
};

use super::{
    Actor, Command, Env,
    credentials::{Credentials, NOBODY},
    forwarder, fs,
};
use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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

    /// The account's own name may be another spelling, such as `alice@corp.test` for `alice` under SSSD.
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
        let rows = |table: &[u8]| String::from_utf8_lossy(table).lines().filter_map(Self::parse).collect::<Vec<_>>();
        let local = fs::read(Path::new("/etc/passwd")).ok().flatten().unwrap_or_default();
        rows(&local).into_iter().find(wanted).or_else(|| {
            let answer = Command::new("getent", &Env::default()).args(["passwd", "--", key]).run().ok()?;
            rows(&answer.stdout).into_iter().next()
        })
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

    /// Lets this user read a private file of root's, which is open as `file` and is to be at `path`.
    pub fn let_read(&self, file: &File, path: &Path) -> Result<()> {
        // The kernel's form of an ACL: a version, and then each entry's tag, rights and id. These entries are for the
        // owner, this user, the group, the mask and all others.
        const NO_ID: u32 = u32::MAX;
        let entries =
            [(0x01_u16, 6_u16, NO_ID), (0x02, 4, self.uid), (0x04, 0, NO_ID), (0x10, 4, NO_ID), (0x20, 0, NO_ID)];
        let mut acl = 2_u32.to_le_bytes().to_vec();
        for (tag, rights, id) in entries {
            acl.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
        }
        if fsetxattr(file, "system.posix_acl_access", &acl, XattrFlags::empty()).is_ok() {
            return Ok(());
        }
        let group = Command::new("id", &Env::default()).args(["-gn", "--", &self.name]).run()?.success()?;
        if group != self.name {
            let path = path.display();
            return Err(Error::new(format!(
                "{path} cannot have an ACL, and the group {group} is not {}'s own",
                self.name
            )));
        }
        super::fs::attempt("give away", "a change of owner", path, || {
            fchown(file, None, Some(self.gid))?;
            file.set_permissions(Permissions::from_mode(0o640))
        })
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

impl Actor {
    pub fn of(user: &User) -> Result<Self> {
        if user.uid == geteuid().as_raw() {
            return Ok(Self::Caller);
        }
        let listed = Command::new("id", &Env::default()).args(["-G", "--", &user.name]).run()?.success()?;
        let groups = listed.split_whitespace().filter_map(|gid| gid.parse().ok());
        Ok(Self::new(user.name.clone(), Some(user.home.clone()), Credentials::new(user.uid, user.gid, groups)))
    }

    /// With no name, it is the caller.
    pub fn named(name: Option<&str>) -> Result<Self> {
        let Some(name) = name else { return Ok(Self::Caller) };
        Self::of(&User::named(name).ok_or_else(|| Error::new(format!("the user {name} no longer exists")))?)
    }
}

impl Env {
    /// `$HOME`, or else the account's home. The account is looked up only then, since that can take a process.
    pub fn home(&self) -> PathBuf {
        self.non_empty("HOME").map_or_else(|| User::current(self).home, PathBuf::from)
    }

    /// A copy for root's own programs, in which neither PATH nor any other variable leads to what `user` controls.
    /// `sudo -E`, or a profile's `[env]`, may well name that user's directories.
    pub fn out_of_reach_of(&self, user: &Actor) -> Self {
        let mut copy = self.clone();
        if *user == Actor::Caller {
            return copy;
        }
        copy.variables.retain(|_, value| !paths_in(&value.to_string_lossy()).any(|path| user.controls(path)));
        if copy.get("HOME").is_none() {
            copy.set("HOME", User::current(&copy).home);
        }
        let forwards = |dir: &Path| {
            dir.ends_with(forwarder::DIR) && !forwarder::unguarded(dir, user).is_ok_and(|found| found.is_empty())
        };
        let mut dirs = self.path();
        dirs.retain(|dir| dir.is_absolute() && !user.controls(dir) && !forwards(dir));
        match std::env::join_paths(dirs) {
            Ok(path) if !path.is_empty() => copy.set("PATH", path),
            // An empty PATH would mean the current directory.
            _ => copy.remove("PATH"),
        }
        copy
    }
}

/// The absolute paths in a variable's value, which may be one, a list of them, or options such as `--require=/a.js`.
fn paths_in(value: &str) -> impl Iterator<Item = &Path> {
    let words = value.split(|letter: char| letter.is_whitespace() || ":=,;'\"".contains(letter));
    // An option's letter may come first, as in `-I/include`.
    let words = words.map(|word| if word.starts_with('-') { &word[word.find('/').unwrap_or(0)..] } else { word });
    // Everybody may write to /dev/null, and nobody decides what it holds.
    value.split(':').chain(words).filter(|word| word.starts_with('/') && *word != "/dev/null").map(Path::new)
}
