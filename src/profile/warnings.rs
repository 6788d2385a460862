//! What a profile that has loaded may not mean as its author thinks.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::{Map, Value};

use super::{ImportedCommit, Resolved, interpolate::Braces, template};
use crate::text;

pub struct Warning {
    /// `FILE:LINE`, or the variable that it is about.
    pub place: String,
    pub message: String,
    pub advice: &'static str,
}

impl Resolved {
    /// `given` are the variables that this command was given from outside, and `host_vars` those of them from a hosts file.
    pub fn warnings(&self, given: &Map<String, Value>, host_vars: &[String]) -> Vec<Warning> {
        let mut warnings = self.unused_variables(given, host_vars);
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

    fn unused_variables(&self, given: &Map<String, Value>, host_vars: &[String]) -> Vec<Warning> {
        if given.is_empty() {
            return Vec::new();
        }
        let templates = self.profile.files.values().filter_map(|file| file.template.as_deref());
        let mut used: BTreeSet<_> = templates.flat_map(|text| template::variables(text, &self.profile.vars)).collect();
        used.extend(self.unfilled.iter().flat_map(|unfilled| unfilled.vars.clone()));
        let warning = |name: &String| {
            let nearest = text::nearest(name, used.iter().map(String::as_str));
            // A hosts file may also serve other profiles.
            if nearest.is_none() && host_vars.contains(name) {
                return None;
            }
            let guess = nearest.map(|nearest| format!(" Did you mean `{nearest}`?")).unwrap_or_default();
            Some(Warning {
                place: format!("variable {name}"),
                message: format!("No string or template uses `{name}`, so its value changes nothing.{guess}"),
                advice: "correct its name after --var or in the hosts file, or leave it out",
            })
        };
        given.keys().filter(|name| !used.contains(*name)).filter_map(warning).collect()
    }
}
