//! Keeps track of what a profile has declared and changed, so that it can be put back when the profile drops it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
};

use itertools::Itertools;

use super::Inspection;
use crate::{
    Result,
    change::{Change, Draft, Edit, Fix, Part, Record, journal::Owned, shell},
    check::{Finding, ProbeResult},
    host::fs,
    profile::Declaration,
    text,
};

fn part_of(record: &Record) -> Option<&Part> {
    record.parts.first().map(|change| &change.part)
}

/// A warning for each thing that this profile brought about and no longer declares. Its fix puts it back.
pub fn no_longer_declared<'a>(inspection: &Inspection, owned: impl Iterator<Item = &'a Owned>) -> Vec<Finding> {
    let mut dropped: Vec<_> = owned.filter(|owned| !inspection.cx.profile.declares(&owned.declaration)).collect();
    if !dropped.is_empty() {
        // The same thing may now be declared in other words, and the snippet may still serve others.
        let declared: HashSet<_> = inspection.declared_edits().map(|(_, it)| (&it.edit.path, it.edit.part())).collect();
        let snippet_stays = fs::exists(&shell::snippet(&inspection.cx.launch.user)).unwrap_or(true);
        dropped.retain(|owned| !declared.contains(&(&owned.declared, part_of(&owned.record))));
        dropped.retain(|owned| !(snippet_stays && owned.declaration == Declaration::Shell));
    }
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for owned in dropped {
        groups.entry((owned.check, &owned.subject)).or_default().push(owned);
    }
    let mut findings = Vec::new();
    for ((check, subject), group) in groups {
        let places = group.iter().map(|owned| inspection.cx.show(&owned.declared)).dedup();
        let summary = format!("put it back as it was found in {}", text::list(places));
        let fix = Fix::safe(summary, group.into_iter().map(|owned| Change::Restore(owned.record.clone())));
        let finding = Finding::warn("The profile no longer declares it.").fix(Fix { due: true, ..fix });
        findings.push(finding.of(check, subject));
    }
    findings
}

/// Drops the entries that these records have put back.
pub fn forget(owned: &mut Vec<Owned>, restored: &[&Record]) {
    let restored: HashSet<_> = restored.iter().map(|record| (&record.path, part_of(record))).collect();
    owned.retain(|owned| !restored.contains(&(&owned.record.path, part_of(&owned.record))));
}

/// Adds an entry for each of the draft's edits that the profile from `origin` declares. An entry that exists already
/// keeps the content that was first found.
pub fn remember(
    origin: &str,
    owned: &mut Vec<Owned>,
    draft: &Draft,
    records: &[Record],
    edits: &[(&ProbeResult, &Edit)],
) -> Result<()> {
    let records: HashMap<&Path, _> = records.iter().map(|record| (record.path.as_path(), record)).collect();
    let key = |record: &Record| (record.path.clone(), part_of(record).cloned());
    let ours = owned.iter().enumerate().filter(|(_, owned)| owned.profile == origin);
    let mut places: HashMap<(PathBuf, Option<Part>), usize> =
        ours.map(|(index, owned)| (key(&owned.record), index)).collect();
    for &(result, edit) in edits {
        let declared = result.declared_edits.iter().find(|it| it.edit == *edit);
        let Some(declaration) = declared.map(|it| &it.declaration).or(result.part_of.as_ref()) else { continue };
        let record = records.get(draft.real_path(edit)?.as_path()).and_then(|record| record.only(edit.part()));
        let Some(mut record) = record else { continue };
        let index = *places.entry(key(&record)).or_insert(owned.len());
        if let Some(earlier) = owned.get(index) {
            record.follow(&earlier.record);
        }
        let entry = Owned {
            profile: origin.into(),
            declaration: declaration.clone(),
            check: result.finding.id,
            subject: result.finding.subject.clone(),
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
