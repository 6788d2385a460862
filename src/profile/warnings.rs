//! What a profile that has loaded may not mean as its author thinks.

use itertools::Itertools;

use super::{ImportedCommit, Resolved, interpolate::Braces};
use crate::text;

pub struct Warning {
    /// `FILE:LINE`.
    pub place: String,
    pub message: String,
    pub advice: &'static str,
}

impl Resolved {
    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let unmeant =
            self.braces.iter().filter(|found| !found.may_be_meant || self.profile.vars.contains_key(&found.name));
        for ((place, is_in_vars), found) in &unmeant.chunk_by(|found| (&found.place, found.is_in_vars)) {
            let names = text::list(found.map(|Braces { name, .. }| format!("`{{{{ {name} }}}}`")).unique());
            let advice = match is_in_vars {
                true => "a variable's value is never filled, so put the braces in the string that uses it",
                false => "put `interpolate = true` at the top of that file, or `interpolate = false` if they are meant",
            };
            let message = format!("The braces of {names} are not filled, and stay as they are written.");
            warnings.push(Warning { place: place.clone(), message, advice });
        }
        for ImportedCommit { url, commit, unpinned_at, .. } in &self.commits {
            let message =
                format!("Machines may differ: no lock pins the import from {url}, which is commit {commit:.12} here.");
            warnings.extend(unpinned_at.clone().map(|place| Warning {
                place,
                message,
                advice: "run `preflight lock`",
            }));
        }
        warnings
    }
}
