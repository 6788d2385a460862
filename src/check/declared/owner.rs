//! Who a declared path belongs to.

use std::path::Path;

use crate::{
    Result,
    check::{Cache, CheckId, Context, Finding, Probe},
    host::{
        Rights,
        fs::{self, Owner},
    },
};

/// Looks up the declared owner of a path. The error says which user or group does not exist.
pub fn of(cx: &Context, path: &Path) -> Result<Option<Owner>> {
    static OWNERS: Cache<Result<Owner>, &'static str> = Cache::new();
    cx.profile
        .owner_at(path, &cx.launch.user)
        .map(|name| cx.try_cached(&OWNERS, name, || Owner::named(name)).copied())
        .transpose()
}

/// Makes the probe of a path once its owner exists. Until then, the finding gives way to whatever may create that owner.
pub fn probe(cx: &Context, path: &Path, probe: impl FnOnce(Option<Owner>) -> Probe) -> Probe {
    let probe = match of(cx, path) {
        Ok(owner) => probe(owner),
        Err(missing) => {
            let finding = Finding::fail(format!("It cannot be given to its owner, since {missing}."))
                .advice("correct `owner`, or declare the user under [users] or the package that creates it")
                .may_await_command();
            Probe::judged(cx.show(path), finding).explained_by_any(CheckId::USER).explained_by_any(CheckId::PACKAGE)
        }
    };
    super::after_enclosing(cx, path, probe)
}

/// Returns a sentence if what is at `path` has another owner than `wanted`.
pub fn mismatch(path: &Path, wanted: Option<Owner>) -> Result<Option<String>> {
    let Some(wanted) = wanted else { return Ok(None) };
    let found = Owner::at(path)?.filter(|found| *found != wanted);
    Ok(found.map(|found| format!("It belongs to {}, and not to {}.", found.label(), wanted.label())))
}

/// Whether a declared directory is the workspace of another user, where only root may put it.
pub fn is_workspace_in_roots_hands(cx: &Context, path: &Path) -> bool {
    let launch = cx.launch;
    let is_workspace = launch.workspace_named && path == launch.workspace;
    is_workspace && launch.actor.name().is_some() && launch.actor.rights_at(path) == Rights::Caller
}

/// Whether root may give a workspace away unasked: it is missing, or it is root's, empty, and closed to the run's user.
pub fn is_unclaimed(cx: &Context, dir: &Path) -> Result<bool> {
    let Some(found) = fs::metadata(dir)? else { return Ok(true) };
    // A new file system holds this one folder.
    let is_empty = fs::list(dir)?.iter().all(|entry| entry.ends_with("lost+found"));
    Ok(Owner::of(&found).uid == 0 && is_empty && !cx.launch.actor.controls(dir))
}
