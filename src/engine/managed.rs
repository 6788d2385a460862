//! Keeps track of what a profile has declared and changed, so that it can be put back when the profile drops it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
};

use itertools::Itertools;

use super::Inspection;
use crate::{
    Result,
    change::{Change, Desired, Draft, Edit, Fix, Part, Record, journal::Owned, shell},
    check::{CheckId, DeclaredEdit, Finding, ProbeResult},
    host::{User, fs},
    profile::{Declaration, Profile, stored_secret_path},
    text,
};

fn part_of(record: &Record) -> Option<&Part> {
    record.parts.first().map(|change| &change.part)
}

/// Whether the profile still declares it, and as the same kind of thing.
fn is_declared(profile: &Profile, owned: &Owned) -> bool {
    let Declaration::Path(path) = &owned.declaration else { return profile.declares(&owned.declaration) };
    let Some(file) = profile.files.get(path) else {
        return profile.declares(&owned.declaration) && profile.dirs.contains_key(path) == owned.record.is_dir();
    };
    file.lines.is_none() && file.link.is_some() == owned.record.is_link() && file.is_dir() == owned.record.is_dir()
}

/// Whether it hands a secret to a home that is not the run's user's, as after a change of `run.user`.
fn is_former_users_secret(user: &User, owned: &Owned) -> bool {
    let place = match &owned.declaration {
        Declaration::Secret(name) if part_of(&owned.record).is_none() => stored_secret_path(&user.home, name),
        Declaration::Secret(_) => shell::snippet(user),
        Declaration::Path(path) if owned.record.secret && path.starts_with("~") => user.expand(path),
        _ => return false,
    };
    place != owned.declared && fs::canonical(&place) != owned.record.path
}

/// Sets aside the findings of the paths that are now declared in another way, until what was `dropped` there has been put
/// back. A file would otherwise be written through the symlink that it replaces.
fn await_restores(inspection: &mut Inspection, dropped: &[&Owned]) {
    let cx = inspection.cx;
    let has_lines = |path: &Path| cx.profile.files.get(path).is_some_and(|file| file.lines.is_some());
    let is_in_the_way = |owned: &&&Owned| match &owned.declaration {
        Declaration::Path(_) => !owned.record.is_dir(),
        Declaration::Line(path, _) => !has_lines(path),
        _ => false,
    };
    let paths: HashSet<PathBuf> = dropped.iter().filter(is_in_the_way).map(|it| cx.show(&it.declared).into()).collect();
    for ProbeResult { finding, .. } in &mut inspection.results {
        let is_of_path = [CheckId::FILE, CheckId::DIR].contains(&finding.id);
        if is_of_path && Path::new(&finding.subject).ancestors().any(|path| paths.contains(path)) {
            let skip = Finding::skip("It cannot be judged until what was declared there before has been put back.");
            *finding = skip.of(finding.id, &finding.subject);
        }
    }
}

/// A warning for each thing that this profile brought about and no longer declares. Its fix puts it back.
pub fn no_longer_declared<'a>(inspection: &mut Inspection, owned: impl Iterator<Item = &'a Owned>) -> Vec<Finding> {
    let cx = inspection.cx;
    let is_left_behind = |owned: &Owned| is_former_users_secret(&cx.launch.user, owned);
    let mut dropped: Vec<_> = owned.filter(|owned| !is_declared(cx.profile, owned) || is_left_behind(owned)).collect();
    if !dropped.is_empty() {
        // The same thing may now be declared in other words, and the snippet may still serve others.
        let declared: HashSet<_> = inspection
            .declared_edits()
            .map(|(_, DeclaredEdit { edit, .. })| {
                (&edit.path, edit.part(), edit.is_link(), matches!(edit.want, Desired::Dir { .. }))
            })
            .collect();
        let snippet_stays = fs::exists(&shell::snippet(&inspection.cx.launch.user)).unwrap_or(true);
        dropped.retain(|Owned { declared: path, record, .. }| {
            !declared.contains(&(path, part_of(record), record.is_link(), record.is_dir()))
        });
        dropped.retain(|owned| !(snippet_stays && owned.declaration == Declaration::Shell));
        await_restores(inspection, &dropped);
    }
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for owned in dropped {
        groups.entry((owned.check, &owned.subject)).or_default().push(owned);
    }
    let mut findings = Vec::new();
    for ((check, subject), group) in groups {
        let places = group.iter().map(|owned| inspection.cx.show(&owned.declared)).dedup().collect_vec();
        let summary = format!("put it back as it was found in {}", text::some_of(&places, 6));
        let is_whole = |owned: &&Owned| match owned.declaration {
            Declaration::Path(_) => inspection.cx.show(&owned.declared) == *subject,
            Declaration::Line(..) => false,
            _ => true,
        };
        let what = if group.iter().any(is_whole) { "it" } else { "some of what it holds" };
        let message = match group.iter().all(|owned| is_left_behind(owned)) {
            true => format!("A user whom the profile no longer names still has it, in {}.", text::some_of(&places, 6)),
            false => format!("The profile no longer declares {what}."),
        };
        let fix = Fix::safe(summary, group.into_iter().map(|owned| Change::Restore(owned.record.clone())));
        let finding = Finding::warn(message).fix(Fix { due: true, ..fix });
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
