//! Owners by name, as a profile writes them and a report shows them.

use std::path::Path;

use super::{
    Command, Env, User,
    fs::{self, Owner},
};
use crate::{Error, Result};

impl Owner {
    /// Looks up `USER` or `USER:GROUP`, each a name or an id. A user alone comes with their login group, and an id that
    /// has no account with the group of the same number. The error says which of the two does not exist.
    pub fn named(written: &str) -> Result<Self> {
        let (user, group) = written.split_once(':').map_or((written, None), |(user, group)| (user, Some(group)));
        let owner = match (User::named(user), user.parse()) {
            (Some(user), _) => Self::from(&user),
            (None, Ok(id)) => Self { uid: id, gid: id },
            (None, Err(_)) => return Err(Error::new(format!("there is no user {user}"))),
        };
        let Some(group) = group else { return Ok(owner) };
        let gid = group.parse().ok().or_else(|| group_id(group));
        Ok(Self { gid: gid.ok_or_else(|| Error::new(format!("there is no group {group}")))?, ..owner })
    }

    /// Returns `USER:GROUP`, with a number in the place of each that has no local name.
    pub fn label(self) -> String {
        let name = |file, id: u32| {
            let found = rows(&table(file)).into_iter().find(|(_, other)| *other == id);
            found.map_or_else(|| id.to_string(), |(name, _)| name)
        };
        format!("{}:{}", name("/etc/passwd", self.uid), name("/etc/group", self.gid))
    }
}

impl From<&User> for Owner {
    fn from(user: &User) -> Self {
        Self { uid: user.uid, gid: user.gid }
    }
}

/// As for users, the file is read first, and LDAP and the like are left to `getent`.
fn group_id(name: &str) -> Option<u32> {
    let local = rows(&table("/etc/group")).into_iter().find(|(other, _)| other == name);
    let remote = || {
        let answer = Command::new("getent", &Env::default()).args(["group", "--", name]).run().ok()?;
        rows(&answer.stdout).into_iter().next()
    };
    local.or_else(remote).map(|(_, id)| id)
}

fn table(file: &str) -> Vec<u8> {
    fs::read(Path::new(file)).ok().flatten().unwrap_or_default()
}

/// Returns the name and the id on each line of a table of users or groups.
fn rows(table: &[u8]) -> Vec<(String, u32)> {
    let row = |line: &str| {
        let mut fields = line.split(':');
        Some((fields.next()?.to_owned(), fields.nth(1)?.parse().ok()?))
    };
    String::from_utf8_lossy(table).lines().filter_map(row).collect()
}
