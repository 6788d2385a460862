//! Finds, before the first write, the fixes that cannot work and the declarations that contradict each other.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
};

use super::Inspection;
use crate::{
    Error, Result,
    catalogue::Grade,
    change::{Edit, Fix, Part, RealPaths},
    check::{Context, DeclaredEdit, Finding, ProbeResult, Status},
};

/// The edits that the profile asks for, by real path, each with the finding of its probe.
struct Declared<'a> {
    cx: &'a Context,
    names: RealPaths,
    /// `None` stands for the whole file.
    by_path: HashMap<PathBuf, BTreeMap<Option<&'a Part>, (&'a Finding, &'a Edit)>>,
    first_contradiction: Option<Error>,
}

impl<'a> Declared<'a> {
    fn of(inspection: &'a Inspection) -> Self {
        let cx = inspection.cx;
        let mut all = Self { cx, names: RealPaths::default(), by_path: HashMap::new(), first_contradiction: None };
        for (ProbeResult { finding, .. }, DeclaredEdit { edit, .. }) in inspection.declared_edits() {
            if inspection.cut_short && finding.status == Status::Skip {
                continue;
            }
            if all.first_contradiction.is_none()
                && let Some(other) = all.contradicted_by(edit)
            {
                let part = edit.part().map(|part| format!("{part} in ")).unwrap_or_default();
                let path = cx.show(&edit.path);
                let message = format!("`{}` and `{}` disagree about {part}{path}", other.label(), finding.label());
                let hint = "declare it in one place; a file that is declared whole must already hold the other's part";
                all.first_contradiction = Some(Error::new(message).hint(hint));
            }
            let path = all.real_path(edit);
            all.by_path.entry(path).or_default().insert(edit.part(), (finding, edit));
        }
        all
    }

    fn real_path(&mut self, edit: &Edit) -> PathBuf {
        self.names.of_edit(edit, &self.cx.launch.actor).unwrap_or_else(|_| edit.path.clone())
    }

    /// Returns the finding of a declaration that the edit would break.
    fn contradicted_by(&mut self, edit: &Edit) -> Option<&'a Finding> {
        let path = self.real_path(edit);
        let declared = self.by_path.get(&path)?;
        let overlapping: Vec<_> = match edit.part() {
            Some(part) => [None, Some(part)].iter().filter_map(|part| declared.get(part).copied()).collect(),
            None => declared.values().copied().collect(),
        };
        overlapping.into_iter().find(|(_, other)| other.want.contradicts(&edit.want)).map(|(finding, _)| finding)
    }
}

/// If no fix edits anything, the host meets every declaration, which proves that they agree.
fn has_edits(inspection: &Inspection) -> bool {
    inspection.results.iter().flat_map(|result| &result.finding.fix).any(|fix| fix.edits().next().is_some())
}

/// Fails if two declarations contradict each other.
pub fn declarations(inspection: &Inspection) -> Result<()> {
    if has_edits(inspection)
        && let Some(error) = Declared::of(inspection).first_contradiction
    {
        return Err(error);
    }
    Ok(())
}

/// Turns into advice each fix that would go against the profile, or that we may not write.
pub fn fixes(inspection: &mut Inspection) {
    if !has_edits(inspection) {
        return;
    }
    let cx = inspection.cx;
    let mut declared = Declared::of(inspection);
    let mut by_path = HashMap::new();
    let mut obstacle = |ProbeResult { finding, declared_edits, .. }: &ProbeResult| {
        let fix = finding.fix.as_ref()?;
        if fix.grade == Grade::Advice || finding.status == Status::Pass {
            return None;
        }
        fix.edits().find_map(|edit| {
            if declared_edits.iter().all(|own| own.edit != *edit)
                && let Some(other) = declared.contradicted_by(edit)
            {
                return Some(format!("the profile says otherwise (`{}`), so change it there", other.label()));
            }
            // A file that cannot be parsed takes no edit of its keys, unless this very fix rewrites it first.
            if edit.part().is_some()
                && let Err(error) = cx.is_met(edit)
                && !fix.edits().any(|other| other.path == edit.path && other.part().is_none())
            {
                return Some(format!("first mend {error}"));
            }
            let look = || {
                cx.launch
                    .actor
                    .with(edit.rights)
                    .act(|| Ok(edit.obstacle()))
                    .unwrap_or_else(|error| Some(error.message))
            };
            let obstacle = by_path.entry((edit.path.clone(), edit.rights)).or_insert_with(look).clone()?;
            // What is right already is not written.
            if cx.is_met(edit) == Ok(true) { None } else { Some(obstacle) }
        })
    };
    let obstacles: Vec<_> = inspection.results.iter().map(&mut obstacle).collect();
    for (result, obstacle) in inspection.results.iter_mut().zip(obstacles) {
        if let (Some(fix), Some(obstacle)) = (&mut result.finding.fix, obstacle) {
            *fix = Fix::advice(format!("{}; {obstacle}", fix.summary));
        }
    }
}
