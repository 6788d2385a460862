//! Refuses the fixes that would leave sudo or sshd with a configuration that it rejects, and fails an apply that has
//! broken one all the same.

use std::path::Path;

use itertools::Itertools;

use super::Inspection;
use crate::{
    Result,
    change::{Change, Desired, Draft, Fix, Node, journal::Journal},
    check::{CheckId, Context, Finding, Prerequisite},
    host::validator::{Aliases, Config, Validator, Version, Versions},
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
    if inspection.results.iter().all(|result| result.finding.due_fix().is_none()) {
        return;
    }
    let journal = &journal();
    for validator in Validator::ALL {
        let validation = Validation { cx, validator, journal };
        let candidates = validation.candidates(inspection);
        if candidates.is_empty() {
            continue;
        }
        if validator.program(&cx.own_env).is_none() {
            wait_for_packages(inspection, &candidates);
            continue;
        }
        for (place, reason) in validation.refusals(&candidates) {
            let finding = &mut inspection.results[place].finding;
            finding.message = format!("{} {reason}", finding.message);
            finding.fix =
                Some(Fix::advice(format!("correct the profile; {}'s files stay as they are", validator.name())));
        }
    }
}

/// Whether a change could break a configuration though it was not refused. A file in a home matters only if one of them
/// includes it, and then it has been tried.
pub fn may_break(change: &Change, cx: &Context) -> bool {
    let home = &cx.launch.user.home;
    // A system account may have `/` for a home.
    home.parent().is_none() || path_of(change).is_none_or(|path| !path.starts_with(home))
}

/// Returns the programs whose configuration works now. Only root can tell.
pub fn working(cx: &Context) -> Vec<Validator> {
    let works = |it: &Validator| it.program(&cx.own_env).is_some() && it.fault(&cx.own_env) == Ok(None);
    Validator::ALL.into_iter().filter(|it| Validator::are_watched(&cx.own_env) && works(it)).collect()
}

/// Adds a failure for each configuration that `worked` before an apply and no longer does. A command, a package or an
/// archive can do that, since none of them can be tried first.
pub fn report_broken(inspection: &mut Inspection, worked: &[Validator]) {
    let cx = inspection.cx;
    for validator in worked.iter().filter(|it| it.program(&cx.own_env).is_some()) {
        let Some(words) = validator.fault(&cx.own_env).unwrap_or_else(|error| Some(error.message)) else { continue };
        let (name, words) = (validator.name(), text::excerpt(words.as_bytes(), 12));
        let finding =
            Finding::fail(format!("{name}'s configuration worked before this apply, and does not now:\n{words}"))
                .advice(
                    "correct it before you log out; `preflight rollback` puts back the files that this apply wrote",
                );
        inspection.results.push(finding.of(CheckId::FILE, format!("{name}'s configuration")).into());
    }
}

fn candidates_by(inspection: &Inspection, is_its: impl Fn(CheckId, &Path) -> bool) -> Vec<Candidate> {
    let candidate = |(place, finding): (usize, &Finding)| {
        let changes = finding.due_fix()?.changes.iter();
        let changes =
            changes.filter(|it| path_of(it).is_some_and(|path| is_its(finding.id, path))).cloned().collect_vec();
        (!changes.is_empty()).then_some(Candidate { place, changes })
    };
    inspection.results.iter().map(|result| &result.finding).enumerate().filter_map(candidate).collect()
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
    /// Returns the fixes that change what the program reads now, or what it will read once others of them are made.
    fn candidates(&self, inspection: &Inspection) -> Vec<Candidate> {
        let is_own = |path: &Path| Validator::of(path) == Some(self.validator);
        let mut found = candidates_by(inspection, |_, path| is_own(path));
        if !Validator::are_watched(&self.cx.own_env)
            || candidates_by(inspection, |id, _| id == CheckId::FILE).is_empty()
        {
            return found;
        }
        // What cannot be read is reported when the candidates are tried.
        let mut configs = Vec::from_iter(Config::read(self.validator, &Versions::new()));
        loop {
            let changes = found.iter().flat_map(|candidate| &candidate.changes).collect_vec();
            if !changes.is_empty() {
                configs.extend(self.versions(&changes).and_then(|versions| Config::read(self.validator, &versions)));
            }
            let is_read = |aliases: &Aliases| configs.iter().any(|config| config.reads(aliases));
            let more = candidates_by(inspection, |id, path| {
                is_own(path) || id == CheckId::FILE && is_read(&Aliases::of(path))
            });
            if more.iter().map(|candidate| candidate.changes.len()).sum::<usize>() == changes.len() {
                return found;
            }
            found = more;
        }
    }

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
        let config = Config::read(*validator, &versions)?;
        let Some(words) = validator.objection(&config, env)? else { return Ok(None) };
        let earlier = Config::read(*validator, &Versions::new())?;
        if validator.objection(&earlier, env)?.as_ref() != Some(&words) {
            return Ok(Some(words));
        }
        // It has that fault already, which may hide one of the new files' own.
        for alone in config.changes_alone(&earlier, &versions)? {
            if let Some(words) = validator.objection(&alone, env)? {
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
        let version = |node: &Node| match node.clone() {
            Node::File { content, mode } => Version::File { content, mode },
            Node::Link { target } => Version::Link(target),
            Node::Absent | Node::Dir { .. } => Version::Absent,
        };
        Ok(draft.changed_nodes().map(|(path, node)| (path.clone(), version(node))).collect())
    }
}
