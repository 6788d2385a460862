//! The copy of an applied profile that root leaves for the run's user, without what is root's alone.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::Resolved;
use crate::{
    Error, Result, bail,
    catalogue::CheckId,
    host::{
        Env, User, fs,
        stored::{self, Stored},
    },
};

const FORMAT: u32 = 1;

const RECOVERY_HINT: &str = "have root apply again, or name a profile with -p";

#[derive(Serialize, Deserialize)]
pub struct UserCopy {
    /// The SHA-256 of the profile's origin, which is a path of root's or of the operator's.
    pub source: String,
    /// The profile, or the reason why it cannot be given.
    pub body: CopyBody,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CopyBody {
    Profile(Box<Resolved>),
    Omitted(String),
}

/// What a user's copy says in place of the parts that it lacks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Withheld {
    /// The findings that only root can make, each by its check and subject.
    pub findings: Vec<(CheckId, String)>,
    /// How the lock fell short of the whole profile, which is what `--locked` asks.
    pub stale_lock: Option<String>,
    /// Those of `findings` that root has not seen to pass. Their messages may quote what is root's, and are left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmet: Vec<(CheckId, String, Unmet)>,
}

/// Why a finding that only root can make keeps the user's run from starting.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unmet {
    Failed,
    /// Root's apply is still at work, or was cut short.
    Unfinished,
    /// Root's applies have all left its check out.
    Unchecked,
}

impl Withheld {
    pub fn unmet(&self, id: CheckId, subject: &str) -> Option<Unmet> {
        self.unmet.iter().find(|it| it.0 == id && it.1 == subject).map(|it| it.2)
    }
}

impl UserCopy {
    /// The directory of all users' copies. It lies in root's store, where only root may write.
    pub fn dir(env: &Env) -> PathBuf {
        fs::dir_of(&env.sysconf()).join("opt/preflight/profiles")
    }

    pub fn path(env: &Env, user: &str) -> PathBuf {
        Self::dir(env).join(format!("{user}.json"))
    }

    pub fn encode(&self) -> Vec<u8> {
        stored::encode(self, FORMAT)
    }

    pub fn read(path: &Path) -> Result<Stored<Self>> {
        stored::read_state(path, FORMAT)
    }

    /// Returns the profile that root has left for the caller. Root itself never takes one.
    pub fn of_caller(env: &Env) -> Result<Option<Resolved>> {
        if nix::unistd::geteuid().is_root() || !fs::is_visible(&Self::dir(env)) {
            return Ok(None);
        }
        let path = Self::path(env, &User::current(env).name);
        let Some(found) = fs::metadata(&path)? else { return Ok(None) };
        // A profile runs commands, so it is taken from nobody but root.
        if found.uid() != 0 || found.mode() & 0o022 != 0 {
            bail!("{} is not root's alone, so it is not used; name a profile with -p", path.display());
        }
        match Self::read(&path)? {
            Stored::Missing => Ok(None),
            Stored::Damaged(error) => Err(error.hint(RECOVERY_HINT)),
            Stored::Whole(Self { body: CopyBody::Profile(resolved), .. }) => Ok(Some(*resolved)),
            Stored::Whole(Self { body: CopyBody::Omitted(reason), .. }) => {
                Err(Error::new(format!("the profile that root applied is not at hand: {reason}")).hint(RECOVERY_HINT))
            }
        }
    }
}
