//! A `secret` file that differs from its source. A rotated source arrives, a login that the agent has renewed stays, and
//! no value that only the host has is ever overwritten without a copy.

use std::path::{Path, PathBuf};

use crate::{
    Result, bail,
    change::{Deliveries, Divergence, Edit, Fix, Stage, is_same_value},
    check::{Context, Finding},
    host::{Rights, User, fs},
    profile::{MAX_KEPT_SECRETS, SecretSource, kept_secret_path},
};

/// Returns the finding for a secret file that is there, unless it is fine as it is. `deliver` writes `source` to it.
pub fn problem(cx: &'static Context, source: &[u8], deliver: Edit) -> Result<Option<Finding>> {
    let path = deliver.path.clone();
    let shown = cx.show(&path);
    let actor = cx.actor_at(&path);
    let found = actor.act(|| fs::read(&path))?.unwrap_or_default();
    if is_same_value(&found, source) {
        return Ok(None);
    }
    let write = Fix::safe(format!("write the new value to {shown}"), [deliver]);
    let (message, fix) = match Deliveries::read(&cx.state)?.divergence(&path, &found, source) {
        Divergence::Renewed => return Ok(None),
        Divergence::Unrelated => {
            let message = "It differs from its source, and is not known to have come from there, so it is left alone.";
            return Ok(Some(
                Finding::warn(message).advice(format!("to get the source's value, move {shown} away and apply")),
            ));
        }
        Divergence::Rotated => ("Its source has changed since it was delivered.", write),
        Divergence::Both => {
            let message = "Its source has changed, and this host has a value of its own, such as a renewed login.";
            match actor.act(|| place_for_copy(&path, &found))? {
                Some(copy) => (message, keep(cx, path, copy)),
                None => (message, write),
            }
        }
    };
    // The host's value may well work still, and a run cannot write the new one.
    Ok(Some(Finding::fail_if(!cx.options.run_provides_env, message).fix(fix)))
}

/// Returns a free name beside the file, or `None` if there is a copy of `content` already.
fn place_for_copy(path: &Path, content: &[u8]) -> Result<Option<PathBuf>> {
    for number in 1..=MAX_KEPT_SECRETS {
        let copy = kept_secret_path(path, number);
        if fs::read_link(&copy).is_some() {
            continue;
        }
        match fs::read(&copy)? {
            None => return Ok(Some(copy)),
            Some(kept) if kept == content => return Ok(None),
            Some(_) => {}
        }
    }
    bail!("{MAX_KEPT_SECRETS} of its earlier values lie beside it, which is the limit; remove some")
}

/// The copy is an action, since a rollback would remove one that an edit made, and it cannot bring a secret back. The
/// new value is written only after the next inspection has found the copy.
fn keep(cx: &'static Context, path: PathBuf, copy: PathBuf) -> Fix {
    let summary = format!("keep the host's own {} as {}", cx.show(&path), cx.show(&copy));
    let perform = move || {
        cx.actor_at(&path).act(|| {
            let content = fs::read(&path)?.unwrap_or_default();
            fs::Staged::write(&copy, &content, Some(0o600))?.commit_new()?;
            fs::sync_dir(fs::dir_of(&copy))
        })
    };
    let fix = Fix::perform(&summary, Stage::Files, Rights::Caller, perform);
    Fix { summary: format!("{summary}, and then write the new value"), ..fix }
}

/// Records which value each secret file has been given, for later applies. The caller holds the journal's lock.
pub fn remember_deliveries(cx: &Context) -> Result<()> {
    let mut files = cx.profile.files.iter().filter(|(_, file)| file.secret.is_some()).peekable();
    if files.peek().is_none() {
        return Ok(());
    }
    let mut deliveries = Deliveries::read(&cx.state)?;
    for (declared, file) in files {
        let path = cx.launch.user.expand(declared);
        // A file that is its own source was given nothing. To note it would pass a renewed login off as delivered.
        if let Some(SecretSource::File(source)) = &file.secret
            && !cx.profile.sources_elsewhere
            && fs::canonical(&User::current(&cx.own_env).expand(source)) == fs::canonical(&path)
        {
            continue;
        }
        // What cannot be read is for the file's probe to report.
        if let Some(source) = cx.launch.secrets.get(&declared.display().to_string())
            && let Ok(Some(found)) = cx.actor_at(&path).act(|| fs::read(&path))
            && !found.is_empty()
        {
            deliveries.observe(&path, &found, source.bytes());
        }
    }
    deliveries.save()
}
