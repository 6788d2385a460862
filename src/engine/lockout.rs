//! Refuses the fixes that would leave sudo or sshd with a configuration that it rejects.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::Inspection;
use crate::{
    Result,
    change::{Change, Desired, Draft, Fix, journal::Journal},
    check::{CheckId, Context, Finding, Prerequisite},
    host::validator::{Validator, Versions},
    text,
};

/// A fix that changes some of a validator's files.
struct Candidate {
    /// Its place among the inspection's results.
    place: usize,
    changes: Vec<Change>,
}

fn path_of(change: &Change) -> Option<&Path> {
    match change {
        Change::Edit(edit) => Some(&edit.path),
        Change::Restore(record) => Some(&record.path),
        Change::Action(_) => None,
    }
}

/// Turns each such fix into advice, and adds the program's words to its finding.
pub fn refuse_bad_files(inspection: &mut Inspection, journal: impl Fn() -> Journal) {
    let cx = inspection.cx;
    for validator in Validator::ALL {
        let candidates = candidates(inspection, validator);
        if candidates.is_empty() {
            continue;
        }
        if validator.program(&cx.own_env).is_none() {
            wait_for_packages(inspection, &candidates);
            continue;
        }
        for (place, reason) in (Validation { cx, validator, journal: &journal() }).refusals(&candidates) {
            let finding = &mut inspection.results[place].finding;
            finding.message = format!("{} {reason}", finding.message);
            finding.fix =
                Some(Fix::advice(format!("correct the profile; {}'s files stay as they are", validator.name())));
        }
    }
}

fn candidates(inspection: &Inspection, validator: Validator) -> Vec<Candidate> {
    let is_its = |change: &&Change| path_of(change).and_then(Validator::of) == Some(validator);
    let fixes = inspection.results.iter().enumerate().filter_map(|(place, it)| Some((place, it.finding.due_fix()?)));
    let all =
        fixes.map(|(place, fix)| Candidate { place, changes: fix.changes.iter().filter(is_its).cloned().collect() });
    all.filter(|candidate| !candidate.changes.is_empty()).collect()
}

/// A package that has yet to be installed may bring the validator, so these fixes wait for all of them.
fn wait_for_packages(inspection: &mut Inspection, candidates: &[Candidate]) {
    let apt = &inspection.cx.profile.packages.apt;
    let is_from_apt = |finding: &&Finding| finding.id == CheckId::PACKAGE && apt.contains(&finding.subject);
    let packages = inspection.results.iter().map(|result| &result.finding).filter(is_from_apt);
    let packages = packages.map(|finding| finding.subject.clone()).collect_vec();
    for Candidate { place, .. } in candidates {
        let waits = packages.iter().map(|name| Prerequisite { id: CheckId::PACKAGE, subject: Some(name.clone()) });
        inspection.results[*place].prerequisites.extend(waits);
    }
}

struct Validation<'a> {
    cx: &'a Context,
    validator: Validator,
    journal: &'a Journal,
}

impl Validation<'_> {
    /// Returns the place of each candidate that must not be made, with the reason as a sentence. One file may need
    /// another, so they are tried together first. Failing that, each is tried on top of those that were accepted.
    fn refusals(&self, candidates: &[Candidate]) -> Vec<(usize, String)> {
        if candidates.len() > 1 && self.reason(&candidates.iter().collect_vec()).is_none() {
            return Vec::new();
        }
        let mut accepted = Vec::new();
        let mut waiting = candidates.iter().collect_vec();
        loop {
            let count = accepted.len();
            let mut refusals = Vec::new();
            for candidate in std::mem::take(&mut waiting) {
                match self.reason(&[&accepted[..], &[candidate]].concat()) {
                    None => accepted.push(candidate),
                    Some(reason) => {
                        waiting.push(candidate);
                        refusals.push((candidate.place, reason));
                    }
                }
            }
            if refusals.is_empty() || accepted.len() == count {
                return refusals;
            }
        }
    }

    fn reason(&self, candidates: &[&Candidate]) -> Option<String> {
        let command = self.validator.command();
        let changes = candidates.iter().flat_map(|candidate| &candidate.changes).collect_vec();
        let has_secret =
            changes.iter().any(|it| matches!(it, Change::Edit(edit) if matches!(edit.want, Desired::Secret(_))));
        match self.objection(&changes) {
            Ok(None) => None,
            // The words may quote a part of the secret, which masking would not know.
            Ok(Some(_)) if has_secret => {
                Some(format!("`{command}` refuses the change, in words that may quote a secret."))
            }
            Ok(Some(words)) => {
                Some(format!("`{command}` refuses the change:\n{}", text::excerpt(words.as_bytes(), 12)))
            }
            Err(error) => Some(format!("The change could not be tried with `{command}`: {error}.")),
        }
    }

    fn objection(&self, changes: &[&Change]) -> Result<Option<String>> {
        let Self { validator, cx: Context { own_env: env, .. }, .. } = self;
        let versions = self.versions(changes)?;
        let Some(words) = validator.objection(&versions, env)? else { return Ok(None) };
        if validator.objection(&Versions::new(), env)?.as_ref() != Some(&words) {
            return Ok(Some(words));
        }
        // It has that fault already, which may hide one of the new files' own.
        for (path, content) in &versions {
            if let Some(content) = content
                && let Some(words) = validator.objection_alone(path, content, env)?
            {
                return Ok(Some(words));
            }
        }
        Ok(None)
    }

    fn versions(&self, changes: &[&Change]) -> Result<Versions> {
        let mut draft = Draft::new(&self.cx.launch.actor);
        let restores =
            changes.iter().filter_map(|it| if let Change::Restore(record) = it { Some(record) } else { None });
        draft.restore(&restores.collect_vec(), self.journal)?;
        for change in changes {
            if let Change::Edit(edit) = change {
                draft.make(edit)?;
            }
        }
        let paths = changes.iter().filter_map(|change| path_of(change));
        paths.map(|path| Ok((PathBuf::from(path), draft.preview(path)?))).collect()
    }
}
