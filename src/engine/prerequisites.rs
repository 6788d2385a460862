//! Which fixes must wait, since something that they need still fails.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::Inspection;
use crate::check::{CheckId, Prerequisite, ProbeResult};

/// What an inspection found unmet, less what has been cured since.
pub struct Prerequisites<'a> {
    results: HashMap<(CheckId, &'a str), &'a ProbeResult>,
    unmet: BTreeMap<CheckId, BTreeSet<&'a str>>,
    /// Something fails that any command may cure, so the machine must be inspected again after each.
    awaits_command: bool,
}

impl<'a> Prerequisites<'a> {
    pub fn of(inspection: &'a Inspection) -> Self {
        let results = inspection.results.iter().map(|result| ((result.finding.id, &*result.finding.subject), result));
        let mut unmet = BTreeMap::<_, BTreeSet<_>>::new();
        // `converge` tries all that it can without what CI lacks, such as a login or a running systemd.
        let is_excused = |result: &&ProbeResult| inspection.cx.options.is_trial && result.finding.excuse.is_some();
        let mut awaits_command = false;
        for ProbeResult { finding, .. } in inspection.unmet().filter(|result| !is_excused(result)) {
            if finding.may_await_command {
                awaits_command = true;
            } else {
                unmet.entry(finding.id).or_default().insert(&*finding.subject);
            }
        }
        Self { results: results.collect(), unmet, awaits_command }
    }

    /// Lets the fixes that wait for `result` go ahead, unless an earlier stage may have work again by now.
    pub fn mark_cured(&mut self, result: &'a ProbeResult) {
        if !self.awaits_command {
            self.unmet.entry(result.finding.id).or_default().remove(&*result.finding.subject);
        }
    }

    /// The label of a finding that holds back the fix of `result`. A prerequisite's own prerequisites count too.
    pub fn awaited_by(&self, result: &'a ProbeResult) -> Option<String> {
        let mut seen = HashSet::new();
        let mut pending = vec![result];
        while let Some(result) = pending.pop() {
            for Prerequisite { id, subject } in &result.prerequisites {
                let unmet = self.unmet.get(id).and_then(|unmet| match subject {
                    Some(subject) => unmet.get(subject.as_str()),
                    None => unmet.first(),
                });
                if let Some(subject) = unmet {
                    return Some(format!("{id} {subject}"));
                }
                if let Some(key) = subject.as_deref().map(|subject| (*id, subject))
                    && seen.insert(key)
                {
                    pending.extend(self.results.get(&key));
                }
            }
        }
        None
    }
}
