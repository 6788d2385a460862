//! Something that an agent would refuse, ignore or forbid.

use std::fmt;

use serde_json::Value;

use super::{Layer, Layers, Origin};
use crate::{
    catalogue::CheckId,
    change::{Fix, format::dotted},
    profile::Work,
};

/// When a problem is a failure, by what the profile says of the run. Otherwise it is at most a warning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fails {
    Always,
    /// If the run uses this agent at all.
    IfUsed,
    /// Unless the launcher passes a flag that cures it. That is ruled out once the profile gives the flags.
    UnlessFlagged,
    /// If the run has this work to do.
    IfWork(Work),
    Never,
}

#[derive(Clone)]
pub struct Problem {
    pub fails: Fails,
    pub message: String,
    pub fix: Fix,
    /// The step of a rehearsal that it keeps from passing, if it is known to.
    pub stops: Option<CheckId>,
}

/// How the effect ends of a setting that keeps an agent from starting.
const WILL_NOT_START: &str = " will not start";

impl Problem {
    pub fn new(fails: Fails, message: impl Into<String>, fix: Fix) -> Self {
        let stops = match fails {
            Fails::IfWork(Work::Edit) => Some(CheckId::REHEARSE_WRITE),
            Fails::IfWork(Work::Commit) => Some(CheckId::REHEARSE_COMMIT),
            _ => None,
        };
        Self { fails, message: message.into(), fix, stops }
    }

    /// The agent stops, or loses a whole file or server. `effect` says which, as in "NAME will not start".
    pub fn serious(effect: &str, origin: &Origin, cause: impl fmt::Display) -> Self {
        Self::with_effect(effect, format!("{cause} ({origin})"), origin)
    }

    pub fn minor(effect: &str, origin: &Origin, cause: impl fmt::Display) -> Self {
        Self { fails: Fails::Never, ..Self::serious(effect, origin, cause) }
    }

    pub fn in_file(effect: &str, layer: &Layer, cause: impl fmt::Display) -> Self {
        Self::with_effect(effect, format!("{}: {cause}", layer.label), &layer.label)
    }

    fn with_effect(effect: &str, cause: String, place: impl fmt::Display) -> Self {
        let problem = Self::new(Fails::Always, format!("{effect}: {cause}."), Fix::advice(format!("correct {place}")));
        if effect.ends_with(WILL_NOT_START) { problem.stops(CheckId::REHEARSE_START) } else { problem }
    }

    pub fn unreadable(effect: &str, layer: &Layer) -> Option<Self> {
        Some(Self::in_file(effect, layer, layer.error.as_ref()?))
    }

    pub fn stops(self, step: CheckId) -> Self {
        Self { stops: Some(step), ..self }
    }

    pub fn fix(self, fix: Fix) -> Self {
        Self { fix, ..self }
    }
}

/// JSON has no comments, so people put `"_comment": "…"` among their servers.
pub(super) fn is_comment(name: &str, entry: &Value) -> bool {
    entry.is_string() && (name.starts_with(['_', '/', '#', '$']) || name.contains("comment"))
}

/// The keys of one table that people get wrong. A key that is neither known nor near one is left alone, since a
/// newer version may know it.
pub struct Spelling {
    /// Separated by spaces.
    pub known: &'static str,
    /// Dotted keys that belong to another program or another table, and what to write instead.
    pub mistakes: &'static [(&'static str, &'static str)],
}

impl Spelling {
    pub fn ignored(&self, program: &str, settings: &Layers, within: &[&str]) -> Vec<Problem> {
        let mistake = |(mistake, meant): &(&str, &str)| {
            let key: Vec<_> = within.iter().copied().chain(mistake.split('.')).collect();
            let origin = settings.get(&key)?.origin;
            Some(ignored(program, &origin, &key).fix(Fix::advice(format!("write {meant} instead, at {origin}"))))
        };
        let near_miss = |name: &str| {
            let meant = [within, &[self.meant_by(name)?]].concat();
            misplaced(program, settings, &[within, &[name]].concat(), &meant)
        };
        self.mistakes.iter().filter_map(mistake).chain(settings.names(within).filter_map(near_miss)).collect()
    }

    fn meant_by(&self, name: &str) -> Option<&'static str> {
        if self.known.split(' ').any(|known| known == name) || self.mistakes.iter().any(|(mistake, _)| *mistake == name)
        {
            return None;
        }
        let letters = |name: &str| name.replace(['_', '-'], "").to_ascii_lowercase();
        let written = letters(name);
        self.known.split(' ').find(|known| {
            let slack = usize::from(known.len() > 6);
            let known = letters(known);
            known.len().abs_diff(written.len()) <= slack && strsim::osa_distance(&known, &written) <= slack
        })
    }
}

fn ignored(program: &str, origin: &Origin, key: &[&str]) -> Problem {
    Problem::minor(&format!("{program} ignores a setting"), origin, format!("it knows no {}", dotted(key)))
}

/// A value at `key` that was meant for `meant`. Moving it turns on a setting that was never in force, so the
/// fix is not `safe`.
pub(super) fn misplaced(program: &str, settings: &Layers, key: &[&str], meant: &[&str]) -> Option<Problem> {
    let found = settings.get(key)?;
    let fix = match &found.origin {
        Origin::Key(layer, _) if !found.value.is_object() && settings.get(meant).is_none() => {
            Fix::all([layer.set(meant, found.value.clone()), layer.unset(key)?]).disposable()
        }
        origin => Fix::advice(format!("make it {}, or remove it, at {origin}", dotted(meant))),
    };
    Some(ignored(program, &found.origin, key).fix(fix))
}
