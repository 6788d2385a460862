//! Whose rights a piece of work is done with. `docs/security.md` has the rules.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use itertools::Itertools;

use super::{credentials::Credentials, fs};
use crate::{Result, error::ErrorContext};

/// The user as whom work is done. `user.rs` looks one up by name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub enum Actor {
    /// Whoever runs preflight. It is the run's user too, unless `run.user` names another.
    #[default]
    Caller,
    User(Arc<Identity>),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    name: String,
    home: Option<PathBuf>,
    credentials: Credentials,
}

/// Whose rights a change needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rights {
    /// Those of the run's user: for all that their files, directories or variables had a say in.
    User,
    /// Those of whoever runs preflight: only for what the profile or the command line alone chose.
    Caller,
    /// Those of an account under `[users]`: for what is in its home.
    Of(&'static Actor),
}

impl Actor {
    pub(super) fn new(name: String, home: Option<PathBuf>, credentials: Credentials) -> Self {
        Self::User(Arc::new(Identity { name, home, credentials }))
    }

    /// The user with this id, in no group.
    pub fn with_id(uid: u32) -> Self {
        Self::new(uid.to_string(), None, Credentials::without_groups(uid))
    }

    /// `None` for the caller.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Caller => None,
            Self::User(identity) => Some(&identity.name),
        }
    }

    /// `None` for the caller.
    pub fn uid(&self) -> Option<u32> {
        match self {
            Self::Caller => None,
            Self::User(identity) => Some(identity.credentials.uid()),
        }
    }

    /// The actor who has these rights, given that `self` is the run's user.
    pub fn with(&self, rights: Rights) -> Self {
        match rights {
            Rights::User => self.clone(),
            Rights::Caller => Self::Caller,
            Rights::Of(account) => account.clone(),
        }
    }

    /// Runs `work` on this thread with this actor's rights. Threads and processes that it starts have them too.
    /// Rights are never raised: `Caller.act` inside a user's `act` still runs as that user.
    pub fn act<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Self::User(identity) = self else { return work() };
        identity.credentials.run(work).context(|| format!("cannot act as user {}", identity.name))?
    }

    /// The rights for a path that the profile or the command line names, given that `self` is the run's user.
    /// They are the user's wherever that user could make the path lead to something else.
    pub fn rights_at(&self, path: &Path) -> Rights {
        match self {
            Self::User(identity) if self.could_redirect(identity, path).unwrap_or(true) => Rights::User,
            _ => Rights::Caller,
        }
    }

    /// Whether this is another user, who could decide what is found at `path`, or in it if it is a directory.
    pub fn controls(&self, path: &Path) -> bool {
        let Self::User(identity) = self else { return false };
        let owns = || matches!(fs::metadata(path), Ok(Some(found)) if found.uid() == identity.credentials.uid());
        self.rights_at(path) == Rights::User || owns() || self.act(|| Ok(fs::may_write_under(path))).unwrap_or(true)
    }

    fn could_redirect(&self, identity: &Identity, path: &Path) -> Result<bool> {
        let uid = identity.credentials.uid();
        // A system account may have `/` for a home.
        if identity.home.as_ref().is_some_and(|home| home.parent().is_some() && path.starts_with(home)) {
            return Ok(true);
        }
        if let Some(placer) = fs::link_placer(path)? {
            return Ok(placer == uid);
        }
        let given = std::path::absolute(path).context(|| path.display())?;
        let real = fs::real_path(path)?;
        for dir in given.ancestors().skip(1).chain(real.ancestors().skip(1)).sorted().dedup() {
            let Some(found) = fs::metadata(dir)? else { continue };
            // In a sticky directory, such as /tmp, a user can rename only what is theirs. An ACL shows in the group's
            // bits.
            let is_open = found.mode() & 0o022 != 0 && found.mode() & 0o1000 == 0;
            if found.uid() == uid || is_open && self.act(|| Ok(fs::may_write_under(dir)))? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
