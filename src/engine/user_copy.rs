//! Root keeps each run's user's copy of their profile in step with its applies and rollbacks.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::unix::fs::MetadataExt,
    path::Path,
};

use nix::unistd::geteuid;

use super::{Engine, Inspection, generations::restored_apply};
use crate::{
    Result,
    agent::Launch,
    bail,
    change::{
        Secrets,
        journal::{Generation, Journal},
    },
    check::Check,
    fleet::{Supplied, WorkerRequest},
    host::{
        Env, User, fs,
        stored::{self, Stored},
    },
    profile::{Applied, CopyBody, Profile, Resolved, UserCopy, Withheld},
    text,
};

/// Tells the run's user that an apply is changing the machine, so that they do not take it for ready if that is cut
/// short. Returns false if there is no such user yet. A failure is left for [`after_apply`] to report.
pub fn during_apply(engine: &Engine, secrets: &Secrets) -> bool {
    let has_user = user_of(&engine.resolved).is_some();
    if has_user {
        as_root(|| give(engine, secrets, None));
    }
    has_user
}

/// Gives the run's user their copy, and takes this profile's from any user whom it no longer names. Other users keep
/// the profiles that were applied for them, as they keep their files and tools. Returns a note if that fails.
pub fn after_apply(engine: &Engine, secrets: &Secrets, inspection: &Inspection) -> Option<String> {
    let update = || {
        let user = user_of(&engine.resolved);
        let own = user.as_ref().map(|user| UserCopy::path(&engine.env, &user.name));
        let source = source_of(&engine.resolved);
        for path in fs::list(&UserCopy::dir(&engine.env))?.into_iter().filter(|path| Some(path) != own.as_ref()) {
            if matches!(UserCopy::read(&path), Ok(Stored::Whole(copy)) if copy.source == source) {
                fs::remove(&path)?;
            }
        }
        if user.is_some() { give(engine, secrets, Some(inspection)) } else { Ok(()) }
    };
    as_root(update)
}

/// Gives each user whom the undone generations were for the profile that they had at `target`, or takes theirs away.
/// `last` is the profile that was in force, which need not have made a generation.
pub fn after_rollback(journal: &Journal, target: u32, last: &Profile, secrets: &Secrets) -> Option<String> {
    as_root(|| {
        let env = Env::current();
        let undone = journal.numbers()?.split_off(&(target + 1)).into_iter();
        let users = undone.filter_map(|number| profile_of(journal, number)?.0.profile.run.user);
        let mut users: BTreeSet<_> = users.chain(last.run.user.clone()).collect();
        if target == 0 {
            // The generations that `gc` has removed no longer say whom they were for.
            return fs::list(&UserCopy::dir(&env))?.iter().try_for_each(|path| fs::remove(path));
        }
        let mut origins = BTreeSet::new();
        let mut number = target;
        while number > journal.pruned_through()? && !users.is_empty() {
            if let Some((recorded, record)) = profile_of(journal, number)
                && origins.insert(recorded.origin.clone())
                && recorded.profile.run.user.as_ref().is_some_and(|name| users.remove(name))
            {
                give_recorded(&env, &recorded, &record, secrets)?;
            }
            number = restored_apply(journal, number)?.saturating_sub(1);
        }
        users.iter().try_for_each(|name| remove(&UserCopy::path(&env, name)))
    })
}

fn as_root(update: impl FnOnce() -> Result<()>) -> Option<String> {
    let error = if geteuid().is_root() { update().err() } else { None };
    error.map(|error| text::safe(&format!("The run's user's default profile was not updated: {error}.")))
}

fn remove(path: &Path) -> Result<()> {
    if fs::exists(path)? { fs::remove(path) } else { Ok(()) }
}

/// The profile that a generation left in force, with its record.
fn profile_of(journal: &Journal, number: u32) -> Option<(Resolved, Vec<u8>)> {
    let Ok(Stored::Whole(Generation { profile: Some(profile), .. })) = journal.find(number) else { return None };
    let record = journal.blob(&profile.blob).ok()?;
    Some((Applied::decode(&record)?, record))
}

fn user_of(resolved: &Resolved) -> Option<User> {
    User::named(resolved.profile.run.user.as_deref()?).filter(|user| !user.is_root())
}

fn source_of(resolved: &Resolved) -> String {
    text::sha256(resolved.origin.as_bytes())
}

fn give_recorded(env: &Env, recorded: &Resolved, record: &[u8], secrets: &Secrets) -> Result<()> {
    if user_of(recorded).is_none() {
        return Ok(());
    }
    let open = |resolved| {
        let supplied = Some(Supplied { resolved, secrets: BTreeMap::new() });
        Engine::open(WorkerRequest { supplied, ..WorkerRequest::default() })
    };
    if let Ok(engine) = Applied::under(&env.state_dir()).read_from(record).and_then(open) {
        return give(&engine, secrets, inspect_withheld(&engine, secrets).ok().as_ref());
    }
    let body = CopyBody::Omitted("root went back to one that it could not read".into());
    write(env, &Launch::new(&recorded.profile, env, BTreeMap::new())?, &UserCopy { source: source_of(recorded), body })
}

/// Runs the checks of which a part is root's alone, since a rollback may have cured or broken any of them.
fn inspect_withheld(engine: &Engine, secrets: &Secrets) -> Result<Inspection> {
    let cx = engine.context(engine.launch()?);
    let withheld = engine.for_user(cx.launch, &secrets.filter_for_user(None))?.withheld.unwrap_or_default();
    Ok(engine.run_checks(cx, Check::all().filter(|check| withheld.findings.iter().any(|(id, _)| *id == check.id))))
}

/// What the user's present copy says of root's findings. It is empty if they have none that can be read.
fn last_withheld(env: &Env, user: &str) -> Withheld {
    match UserCopy::read(&UserCopy::path(env, user)) {
        Ok(Stored::Whole(UserCopy { body: CopyBody::Profile(last), .. })) => last.withheld.unwrap_or_default(),
        _ => Withheld::default(),
    }
}

fn give(engine: &Engine, secrets: &Secrets, inspection: Option<&Inspection>) -> Result<()> {
    let launch = Launch::new(engine.profile, &engine.env, BTreeMap::new())?;
    let filter = secrets.filter_for_user(None);
    let mut resolved = engine.for_user(&launch, &filter)?;
    if let Some(withheld) = &mut resolved.withheld {
        withheld.unmet = engine.unmet_among(withheld, inspection, &last_withheld(&engine.env, &launch.user.name));
    }
    let mut copy = UserCopy { source: source_of(&engine.resolved), body: CopyBody::Profile(resolved.into()) };
    if filter.any_in(&copy.encode()) {
        copy.body = CopyBody::Omitted("it holds the value of one of its own secrets".into());
    }
    write(&engine.env, &launch, &copy)
}

/// Writes a file of root's that this user can read, and no other can.
fn write(env: &Env, launch: &Launch, copy: &UserCopy) -> Result<()> {
    let path = UserCopy::path(env, &launch.user.name);
    let dir = fs::dir_of(&path);
    if launch.actor.controls(dir) {
        bail!("{} could change what is in {}", launch.user.name, dir.display());
    }
    let bytes = copy.encode();
    let is_readable = || launch.actor.act(|| Ok(fs::open(&path, fs::OFlags::RDONLY).is_ok())) == Ok(true);
    if stored::holds(&path, &bytes) && fs::stat(&path)?.mode() & 0o007 == 0 && is_readable() {
        return Ok(());
    }
    fs::create_open_dir(dir)?;
    stored::require_trusted(dir)?;
    let (staged, file) = fs::Staged::write_unsynced(Path::new(""), &path, &bytes, Some(0o600))?;
    launch.user.let_read(&file, &path)?;
    fs::attempt("write", "a write", &path, || file.sync_all())?;
    staged.commit()?;
    if !is_readable() {
        bail!("{} cannot reach {}", launch.user.name, path.display());
    }
    Ok(())
}
