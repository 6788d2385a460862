//! A value of an agent's, with the file and line, variable or flag that it came from.

use std::{fmt, sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    Installation, Launch, Layer, Owner,
    units::{MILLISECOND, duration},
};
use crate::{
    change::{Fix, format::lookup},
    host::Env,
    text::human,
};

#[derive(Clone)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

impl<T> Sourced<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Sourced<U> {
        Sourced { value: convert(self.value), origin: self.origin }
    }

    /// Whether it comes from the environment, which a parent may not pass on.
    pub fn is_inherited(&self) -> bool {
        matches!(self.origin, Origin::Variable(_))
    }

    pub fn and_then<U>(self, convert: impl FnOnce(T) -> Option<U>) -> Option<Sourced<U>> {
        Some(Sourced { value: convert(self.value)?, origin: self.origin })
    }
}

impl Sourced<String> {
    pub fn inherited(env: &Env, name: &str) -> Option<Self> {
        Some(Self { value: env.get(name)?.into(), origin: Origin::Variable(name.into()) })
    }

    /// Like [`inherited`](Self::inherited), for an agent that takes an empty variable for one that is not set.
    pub fn variable(env: &Env, name: &str) -> Option<Self> {
        Self::inherited(env, name).filter(|found| !found.value.is_empty())
    }

    /// Parses a number of 1 or more. Any other text leaves an agent's default in force.
    pub fn positive(self) -> Option<Sourced<f64>> {
        self.and_then(|text| text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 1.0))
    }
}

impl Sourced<Duration> {
    pub fn milliseconds(env: &Env, name: &str) -> Option<Self> {
        Some(Sourced::variable(env, name)?.positive()?.map(|number| duration(number, MILLISECOND)))
    }
}

impl fmt::Display for Sourced<Duration> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", human(self.value), self.origin)
    }
}

#[derive(Clone)]
pub enum Origin {
    Default(&'static Installation),
    Variable(String),
    Flag(String),
    Key(Arc<Layer>, Vec<String>),
}

impl Origin {
    /// Whether a value from here may decide where a key is sent. A workspace is untrusted until the profile names it.
    pub fn is_trusted(&self, launch: &Launch) -> bool {
        launch.workspace_named || !matches!(self, Self::Key(layer, _) if layer.owner == Owner::Project)
    }

    /// The fix that writes another value in the same place.
    pub fn change_to(&self, value: impl Into<Value>) -> Fix {
        match self {
            Self::Key(layer, key) => layer.set(&key.iter().map(String::as_str).collect::<Vec<_>>(), value),
            _ => Fix::advice(format!("change {self} to {}", value.into())),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default(install) => match install.version() {
                Some(version) => write!(f, "{} {}.{}'s default", install.agent, version.major, version.minor),
                None => write!(f, "{}'s default", install.agent),
            },
            Self::Variable(name) => write!(f, "${name}"),
            Self::Flag(flag) => write!(f, "the launcher's {flag}"),
            Self::Key(layer, key) => f.write_str(&layer.locate(key)),
        }
    }
}

impl Layer {
    pub fn origin(self: &Arc<Self>, key: &[&str]) -> Origin {
        Origin::Key(self.clone(), key.iter().map(|&name| name.into()).collect())
    }

    pub fn get<'a>(self: &'a Arc<Self>, key: &[&str]) -> Option<Sourced<&'a Value>> {
        lookup(&self.tree, key).map(|value| Sourced { value, origin: self.origin(key) })
    }
}

impl Installation {
    /// Marks a value as this version's default.
    pub fn by_default<T>(&'static self, value: T) -> Sourced<T> {
        Sourced { value, origin: Origin::Default(self) }
    }

    pub fn default_seconds(&'static self, seconds: u64) -> Sourced<Duration> {
        self.by_default(Duration::from_secs(seconds))
    }
}
