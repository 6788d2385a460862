//! What a profile has declared and changed, so that it can be put back when the profile drops it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
};

use super::{Round, Session, Verdict};
use crate::{
    Result,
    change::{Change, Draft, Edit, Fix, Part, Record, journal::Owned, shell},
    check::Finding,
    host::fs,
    profile::Declaration,
    text,
};

fn part_of(record: &Record) -> Option<&Part> {
    record.parts.first().map(|change| &change.part)
}

/// A warning for each thing that this profile brought about and no longer declares. Its fix puts it back.
pub fn dropped(session: &Session, round: &Round, owned: &[Owned]) -> Vec<Finding> {
    let is_dropped = |owned: &&Owned| {
        owned.profile == session.resolved.origin
            && session.selects(owned.check)
            && !session.profile.declares(&owned.declaration)
    };
    let mut dropped: Vec<_> = owned.iter().filter(is_dropped).collect();
    if !dropped.is_empty() {
        // The same thing may now be declared in other words, and the snippet may still serve others.
        let claimed: HashSet<_> = round.claims().map(|(_, claim)| (&claim.edit.path, claim.edit.part())).collect();
        let snippet_stays = fs::exists(&shell::snippet(&round.cx.launch.user)).unwrap_or(true);
        dropped.retain(|owned| !claimed.contains(&(&owned.declared, part_of(&owned.record))));
        dropped.retain(|owned| !(snippet_stays && owned.declaration == Declaration::Shell));
    }
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for owned in dropped {
        groups.entry((owned.check, &owned.subject)).or_default().push(owned);
    }
    let mut findings = Vec::new();
    for ((check, subject), group) in groups {
        let mut places: Vec<_> = group.iter().map(|owned| round.cx.show(&owned.declared)).collect();
        places.dedup();
        let summary = format!("put it back as it was found in {}", text::list(places));
        let fix = Fix::safe(summary, group.into_iter().map(|owned| Change::Restore(owned.record.clone())));
        findings
            .push(Finding::warn("The profile no longer declares it.").fix(Fix { due: true, ..fix }).of(check, subject));
    }
    findings
}

/// Drops the entries that these records have put back.
pub fn release(owned: &mut Vec<Owned>, restored: &[&Record]) {
    let restored: HashSet<_> = restored.iter().map(|record| (&record.path, part_of(record))).collect();
    owned.retain(|owned| !restored.contains(&(&owned.record.path, part_of(&owned.record))));
}

/// Takes on those of the draft's edits that the profile declares. What was found is remembered from the first time.
pub fn take(
    session: &Session,
    owned: &mut Vec<Owned>,
    draft: &Draft,
    records: &[Record],
    edits: &[(&Verdict, &Edit)],
) -> Result<()> {
    let records: HashMap<&Path, _> = records.iter().map(|record| (record.path.as_path(), record)).collect();
    let key = |record: &Record| (record.path.clone(), part_of(record).cloned());
    let ours = owned.iter().enumerate().filter(|(_, owned)| owned.profile == session.resolved.origin);
    let mut places: HashMap<(PathBuf, Option<Part>), usize> =
        ours.map(|(index, owned)| (key(&owned.record), index)).collect();
    for &(verdict, edit) in edits {
        let claim = verdict.claims.iter().find(|claim| claim.edit == *edit);
        let Some(declaration) = claim.map(|claim| &claim.declaration).or(verdict.part_of.as_ref()) else { continue };
        let record = records.get(draft.real_path(edit)?.as_path()).and_then(|record| record.only(edit.part()));
        let Some(mut record) = record else { continue };
        let index = *places.entry(key(&record)).or_insert(owned.len());
        if let Some(earlier) = owned.get(index) {
            record.follow(&earlier.record);
        }
        let entry = Owned {
            profile: session.resolved.origin.clone(),
            declaration: declaration.clone(),
            check: verdict.finding.id,
            subject: verdict.finding.subject.clone(),
            declared: edit.path.clone(),
            record,
        };
        match owned.get_mut(index) {
            Some(slot) => *slot = entry,
            None => owned.push(entry),
        }
    }
    Ok(())
}
