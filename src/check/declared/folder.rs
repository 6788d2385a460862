//! A folder as `source`. It has one finding, however many files it holds.

use std::{collections::BTreeSet, os::unix::fs::MetadataExt, path::Path};

use super::{file, owner};
use crate::{
    Result, bail,
    change::{Desired, Edit, Fix, unmasked},
    check::{Context, Finding, Probe, Status},
    host::fs,
    profile::{Copied, Declaration, File},
    text,
};

pub fn probe(cx: &'static Context, top: &Path) -> Probe {
    let path = cx.launch.user.expand(top);
    let subject = cx.show(&path);
    if cx.awaits_user(&path) {
        return Probe::judged(subject, file::awaiting_user());
    }
    let in_dirs: BTreeSet<_> = cx.profile.dirs.keys().map(|dir| cx.launch.user.expand(dir)).collect();
    let mut declared = Vec::new();
    for (name, file) in cx.profile.copied_into(top).filter(|(name, _)| !in_dirs.contains(&cx.launch.user.expand(name)))
    {
        match edit_of(cx, name, file) {
            Ok(edit) => declared.extend(edit.map(|edit| (name, edit))),
            Err(error) => return Probe::judged(subject, Finding::of_error(Status::Fail, error.at(name.display()))),
        }
    }
    let edits = declared.iter().map(|(_, edit)| edit.clone()).collect();
    let probe = Probe::new(subject, move || Ok(judge(cx, &path, edits)));
    declared.into_iter().fold(probe, |probe, (name, edit)| probe.declares(Declaration::Path(name.clone()), [&edit]))
}

/// Returns `None` for a file whose saved content is lost, which the engine reports.
fn edit_of(cx: &Context, declared: &Path, file: &File) -> Result<Option<Edit>> {
    let path = cx.launch.user.expand(declared);
    let rights = if file.link.is_some() { file::rights_of_link(cx, &path) } else { cx.launch.actor.rights_at(&path) };
    // What keeps it from being looked at is reported when it is compared.
    let found = || cx.launch.actor.with(rights).act(|| fs::metadata(&path)).unwrap_or_default();
    let want = match (&file.content, &file.link) {
        (Some(content), _) => {
            let found = found().filter(|found| found.is_file()).map(|found| found.mode() & 0o7777);
            let mode = mode_for(found, file.copied == Some(Copied::Executable));
            let mode = if file.private { Some(mode.or(found).unwrap_or(0o600) & !0o077) } else { mode };
            let mode = file::default_mode(&path).or(mode);
            Desired::File { content: content.bytes.clone(), mode }
        }
        (_, Some(target)) => Desired::Link(target.clone()),
        _ if file.source.is_some() => return Ok(None),
        // A folder that is there already, such as /etc, may hold what others need.
        _ => Desired::Dir { mode: (file.private && found().is_none()).then_some(0o700) },
    };
    Ok(Some(Edit { rights, owner: owner::of(cx, &path)?, ..Edit::new(path, want) }))
}

/// Returns the mode that gives a file its source's executable bit, and lets nobody read it who could not before.
fn mode_for(found: Option<u32>, is_executable: bool) -> Option<u32> {
    match found {
        None => is_executable.then(|| unmasked(0o755)),
        Some(mode) if (mode & 0o100 != 0) == is_executable => None,
        Some(mode) if is_executable => Some(mode | 0o100 | (mode & 0o044) >> 2),
        Some(mode) => Some(mode & !0o111),
    }
}

fn judge(cx: &Context, top: &Path, edits: Vec<Edit>) -> Finding {
    let total = edits.len();
    let mut unmet = Vec::new();
    for edit in edits {
        let is_met = cx.launch.actor.with(edit.rights).act(|| {
            // It may be left from an older copy, and what it leads to must not be overwritten.
            if edit.path != top && !edit.is_link() && fs::read_link(&edit.path).is_some() {
                bail!("{} is a symlink, and its source is not", cx.show(&edit.path));
            }
            edit.is_met()
        });
        match is_met {
            Ok(true) => {}
            Ok(false) => unmet.push(edit),
            Err(error) => return Finding::of_error(Status::Fail, error).advice("move it out of the way"),
        }
    }
    if unmet.is_empty() {
        return Finding::pass("It holds all that its source does.");
    }
    let name = |edit: &Edit| match edit.path.strip_prefix(top) {
        Ok(name) if edit.path != top => name.display().to_string(),
        _ => "the folder itself".into(),
    };
    let message = match unmet.len() == total && !cx.actor_at(top).act(|| fs::exists(top)).unwrap_or(true) {
        true => "It does not exist.".into(),
        false => {
            format!("It differs from its source in {}.", text::some_of(&Vec::from_iter(unmet.iter().map(name)), 3))
        }
    };
    Finding::fail(message)
        .fix(Fix::safe(format!("copy {} to {}", text::count(unmet.len(), "path"), cx.show(top)), unmet))
}
