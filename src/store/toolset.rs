//! A profile's tools on this machine: which closure stands for them, and in which store.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{BuildOptions, Builder, Environment, Store, libc, recipe::short_hash};
use crate::{
    Result,
    host::{
        Env, fs,
        stored::{self, Stored},
    },
    profile::{Closure, Pins, Platform, Profile, Tools},
};

pub const FORMAT: u32 = 1;

#[derive(Clone)]
pub struct Toolset {
    /// This process's own, unless root has put these very tools in force for the user.
    pub store: Store,
    pub tools: Tools,
    /// The lock's, if it fits, or else the one that was chosen when the tools were first built. `None` before that.
    pub closure: Option<Closure>,
    /// What `apply --push` has chosen on another machine, to be built in place of a closure that is resolved here.
    pub pushed: Option<Closure>,
    /// What the lock has, whether or not it fits.
    pinned: Closure,
    user: String,
}

/// A record in `resolved`.
#[derive(Serialize, Deserialize)]
pub struct Remembered {
    pub closure: Closure,
}

impl Toolset {
    /// `None` if the profile has no tools. `own` is this process's environment, and `user` is the run's.
    pub fn of(profile: &Profile, pins: Option<&Pins>, own: &Env, user: &str) -> Result<Option<Self>> {
        let tools = profile.store_tools();
        if tools.is_empty() {
            return Ok(None);
        }
        let platform = Platform::current()?;
        let pinned = pins.map(|pins| pins.of_tools(&tools, platform)).unwrap_or_default();
        let toolset = Self { store: Store::own(own), tools, closure: None, pushed: None, pinned, user: user.into() };
        let of_root = Store::of_root(own);
        if of_root != toolset.store
            && let Some(current) = Environment::current(&of_root, user)
            && let Ok(shared) = (Self { store: of_root, ..toolset.clone() }).with_closure()
            && shared.environment() == Some(current)
        {
            return Ok(Some(shared));
        }
        toolset.with_closure().map(Some)
    }

    fn with_closure(mut self) -> Result<Self> {
        self.closure = if self.pinned.fits(&self.tools) { Some(self.pinned.clone()) } else { self.remembered()? };
        Ok(self)
    }

    fn record(&self) -> PathBuf {
        let tools: Vec<_> = self.tools.entries().collect();
        self.store.dir("resolved").join(format!("{}.json", short_hash(&(tools, &self.pinned))))
    }

    fn remembered(&self) -> Result<Option<Closure>> {
        Ok(read(&self.record())?.filter(|closure| closure.fits(&self.tools)))
    }

    /// The environment of the closure, whether or not it has been built.
    pub fn environment(&self) -> Option<Environment> {
        Some(Environment::of(&self.store, self.closure.as_ref()?))
    }

    /// The link that puts an environment in force for the run's user.
    pub fn link(&self) -> PathBuf {
        self.store.link(&self.user)
    }

    /// Fails if this machine could not run the tools, as far as is known before they are built.
    pub fn require_libc(&self, own: &Env) -> Result<()> {
        libc::require(own, self.closure.as_ref())
    }

    /// Resolves the tools if need be, builds what is missing, and repairs what has been altered. It moves no link.
    /// `env` says how to reach the mirrors.
    pub fn build(&self, env: Env, options: BuildOptions) -> Result<Environment> {
        let mut builder = Builder::new(self.store.clone(), env, options)?;
        builder.builds_closure = true;
        if let Some(closure) = &self.closure {
            return Environment::build(&builder, closure);
        }
        self.require_libc(&builder.env)?;
        let _lock = builder.lock(&self.record())?;
        let closure = match self.remembered()?.or_else(|| self.pushed.clone()) {
            Some(closure) => closure,
            None => super::resolve(&builder, &self.tools, Platform::current()?, &self.pins_to_keep()?)?,
        };
        let environment = Environment::build(&builder, &closure)?;
        // Only now, so that a release which does not start is not chosen for ever.
        self.remember(closure)?;
        Ok(environment)
    }

    /// Makes `closure` the one that stands for these tools, where no lock does.
    pub fn remember(&self, closure: Closure) -> Result<()> {
        fs::replace(&self.record(), &stored::encode(&Remembered { closure }, FORMAT), Some(0o644))
    }

    /// What a stale lock pins, or else what is in force, so that a change to one tool moves no other.
    pub fn pins_to_keep(&self) -> Result<Closure> {
        if self.pinned != Closure::default() {
            return Ok(self.pinned.clone());
        }
        let current = Environment::current(&self.store, &self.user);
        for record in fs::list(&self.store.dir("resolved"))? {
            if let Some(closure) = read(&record)?
                && Some(Environment::of(&self.store, &closure)) == current
            {
                return Ok(closure);
            }
        }
        Ok(Closure::default())
    }
}

/// Reads a record in `resolved`. A damaged one counts as none, since it can be made again.
pub fn read(record: &std::path::Path) -> Result<Option<Closure>> {
    Ok(match stored::read_state(record, FORMAT)? {
        Stored::Whole(Remembered { closure }) if closure.validate().is_ok() => Some(closure),
        _ => None,
    })
}
