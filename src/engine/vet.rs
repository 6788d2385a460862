//! Finds, before the first write, the fixes that cannot work and the declarations that contradict each other.

use std::{collections::HashMap, path::PathBuf};

use super::{Round, Verdict};
use crate::{
    Error, Result,
    catalogue::Grade,
    change::{self, Edit, Fix, Names, Part},
    check::{Context, Status},
};

/// The claims on each real path.
struct Claims<'a> {
    cx: &'a Context,
    names: Names,
    whole: HashMap<PathBuf, (&'a Verdict, &'a Edit)>,
    parts: HashMap<PathBuf, HashMap<&'a Part, (&'a Verdict, &'a Edit)>>,
}

impl<'a> Claims<'a> {
    /// With the first contradiction among them.
    fn of(round: &'a Round) -> (Self, Result<()>) {
        let mut claims = Self { cx: round.cx, names: Names::default(), whole: HashMap::new(), parts: HashMap::new() };
        let mut result = Ok(());
        for (verdict, claim) in
            round.claims().filter(|(verdict, _)| !(round.cut_short && verdict.finding.status == Status::Skip))
        {
            let edit = &claim.edit;
            if let Some(other) = claims.against(edit).filter(|_| result.is_ok()) {
                let (path, what) =
                    (round.cx.show(&edit.path), edit.part().map(|part| format!("{part} in ")).unwrap_or_default());
                let message = format!(
                    "`{} {}` and `{} {}` disagree about {what}{path}",
                    other.finding.id, other.finding.subject, verdict.finding.id, verdict.finding.subject
                );
                result = Err(Error::new(message)
                    .hint("declare it in one place; a file that is declared whole must already hold the other's part"));
            }
            let path = claims.real_path(edit);
            match edit.part() {
                Some(part) => claims.parts.entry(path).or_default().insert(part, (verdict, edit)),
                None => claims.whole.insert(path, (verdict, edit)),
            };
        }
        (claims, result)
    }

    fn real_path(&mut self, edit: &Edit) -> PathBuf {
        self.names.resolve(&edit.path, &self.cx.launch.actor.with(edit.rights)).unwrap_or_else(|_| edit.path.clone())
    }

    /// The verdict whose claim the edit would break.
    fn against(&mut self, edit: &Edit) -> Option<&'a Verdict> {
        let path = self.real_path(edit);
        let parts = self.parts.get(&path).into_iter().flat_map(|parts| match edit.part() {
            Some(part) => parts.get(part).into_iter().collect::<Vec<_>>(),
            None => parts.values().collect(),
        });
        let mut claims = self.whole.get(&path).into_iter().chain(parts);
        claims.find(|(_, claimed)| claimed.want.contradicts(&edit.want)).map(|(verdict, _)| *verdict)
    }
}

/// Whether any fix is left to vet. A host that meets every claim proves that they agree.
fn has_edits(round: &Round) -> bool {
    let edits = |verdict: &Verdict| verdict.finding.fix.as_ref().is_some_and(|fix| fix.edits().next().is_some());
    round.verdicts.iter().any(edits)
}

pub fn claims(round: &Round) -> Result<()> {
    if has_edits(round) { Claims::of(round).1 } else { Ok(()) }
}

/// Turns into advice each fix that would fight the profile, or that we may not write.
pub fn fixes(round: &mut Round) {
    if !has_edits(round) {
        return;
    }
    let (mut claims, _) = Claims::of(round);
    let mut looked_at = HashMap::new();
    let mut obstacle = |verdict: &Verdict| {
        let fix = verdict
            .finding
            .fix
            .as_ref()
            .filter(|fix| fix.grade != Grade::Advice && verdict.finding.status != Status::Pass)?;
        fix.edits().find_map(|edit| {
            let is_claimed = verdict.claims.iter().any(|claim| claim.edit == *edit);
            if let Some(other) = claims.against(edit).filter(|_| !is_claimed) {
                return Some(format!(
                    "the profile says otherwise (`{} {}`), so change it there",
                    other.finding.id, other.finding.subject
                ));
            }
            // A file that cannot be parsed takes no edit of its keys, unless this very fix rewrites it first.
            if edit.part().is_some()
                && let Err(error) = round.cx.holds(edit)
                && !fix.edits().any(|other| other.path == edit.path && other.part().is_none())
            {
                return Some(format!("first mend {error}"));
            }
            let look = || {
                let look = || Ok(change::obstacle(&edit.path, edit.want.mode(), edit.part().map(|part| part.format)));
                round.cx.launch.actor.with(edit.rights).act(look).unwrap_or_else(|error| Some(error.message))
            };
            let obstacle = looked_at.entry((edit.path.clone(), edit.rights)).or_insert_with(look).clone()?;
            // What is right already is not written.
            if round.cx.holds(edit) == Ok(true) { None } else { Some(obstacle) }
        })
    };
    let obstacles: Vec<_> = round.verdicts.iter().map(&mut obstacle).collect();
    for (verdict, obstacle) in round.verdicts.iter_mut().zip(obstacles) {
        if let (Some(fix), Some(obstacle)) = (&mut verdict.finding.fix, obstacle) {
            *fix = Fix::advice(format!("{}; {obstacle}", fix.summary));
        }
    }
}
