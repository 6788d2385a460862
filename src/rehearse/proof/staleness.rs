//! Why a rehearsal has to be repeated.

use std::{collections::BTreeMap, path::Path};

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::host::stored::AnyPath;

#[derive(Clone, Serialize, Deserialize)]
pub enum Staleness {
    NoProof,
    Requested,
    Failed,
    Expired,
    Condition(Condition),
    Variable(String, Change),
    Path(AnyPath, Change),
    ChangedMeanwhile(AnyPath),
    /// With the reason why not all that the agent read is known.
    Unobserved(String),
}

/// What a rehearsal depends on, besides files and variables.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Condition {
    Boot,
    Preflight,
    Workspace,
    Profile,
    Flags,
    Agents,
    Limits,
}

#[derive(Clone, Copy, Display, Serialize, Deserialize)]
pub enum Change {
    #[display("was added")]
    Added,
    #[display("was removed")]
    Removed,
    #[display("changed")]
    Changed,
}

impl Change {
    pub fn between<T: PartialEq>(then: Option<&T>, now: Option<&T>) -> Option<Self> {
        match (then, now) {
            _ if then == now => None,
            (None, _) => Some(Self::Added),
            (_, None) => Some(Self::Removed),
            _ => Some(Self::Changed),
        }
    }

    /// Returns the first key in which two maps differ.
    pub fn first<'a, K: Ord, V: PartialEq>(then: &'a BTreeMap<K, V>, now: &'a BTreeMap<K, V>) -> Option<(&'a K, Self)> {
        then.keys().chain(now.keys()).find_map(|key| Some((key, Self::between(then.get(key), now.get(key))?)))
    }
}

impl Staleness {
    /// Completes "It was rehearsed now, since …".
    pub fn describe(&self, show: impl Fn(&Path) -> String) -> String {
        match self {
            Self::NoProof => "no pass is remembered".into(),
            Self::Requested => "`rehearse` always starts afresh".into(),
            Self::Failed => "the last rehearsal did not pass".into(),
            Self::Expired => "the last pass is more than a day old".into(),
            Self::Condition(Condition::Boot) => "the machine has booted".into(),
            Self::Condition(Condition::Preflight) => "preflight itself changed".into(),
            Self::Condition(Condition::Workspace) => "the workspace or the user is another".into(),
            Self::Condition(Condition::Profile) => "the profile changed".into(),
            Self::Condition(Condition::Flags) => "its flags changed".into(),
            Self::Condition(Condition::Agents) => "its program, or the agents that it may start, changed".into(),
            Self::Condition(Condition::Limits) => {
                "the limits or rights of the process, or the host's name, changed".into()
            }
            Self::Variable(name, change) => format!("${name} {change}"),
            Self::Path(path, change) => format!("{} {change}", show(path)),
            Self::ChangedMeanwhile(path) => format!("{} changed during the last rehearsal", show(path)),
            Self::Unobserved(why) => format!("what it reads is not known: {why}"),
        }
    }
}
