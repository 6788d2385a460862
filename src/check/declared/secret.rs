//! `[secrets]`: each is kept in a file of the run's user, from which that user's shells read it.

use std::path::Path;

use crate::{
    Result,
    change::{Desired, Edit, Fix, shell},
    check::{Context, Excuse, Finding, Probe, Status},
    host::fs::{self, OFlags, Owner},
    profile::{Declaration, SecretSource, stored_secret_path},
    text::shell_word,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    Ok(cx.profile.secrets.iter().map(|(name, source)| probe(cx, name, source)).collect())
}

fn probe(cx: &'static Context, name: &str, source: &SecretSource) -> Probe {
    let Some(secret) = cx.launch.secrets.get(name) else { return Probe::judged(name, missing(cx, source)) };
    let path = stored_secret_path(&cx.launch.user.home, name);
    let summary = format!("keep it in {}, mode 0600", cx.show(&path));
    let edits = [Edit::new(path, Desired::Secret(secret.bytes().into())), shell::export(&cx.launch.user, name, true)];
    let [met, unmet] = ["New shells get it.", "New shells would not get its present value."].map(String::from);
    super::env::shell_probe(cx, name, Declaration::Secret(name.into()), Fix::safe(summary, edits), met, unmet)
}

/// The probe of a secret under `[files]`.
pub fn file_probe(cx: &'static Context, declared: &Path, source: &'static SecretSource, owner: Option<Owner>) -> Probe {
    let path = cx.launch.user.expand(declared);
    let subject = cx.show(&path);
    // This fix is no part of the declaration, or dropping that would take a renewed login for preflight's own.
    if let Some(finding) = cx.actor_at(&path).act(|| with_other_owner(cx, &path, owner)).transpose() {
        return Probe::new(subject, || finding);
    }
    let is_for_another = owner.is_some_and(|owner| owner.uid != cx.launch.user.uid);
    let edit = |value: &[u8]| Edit { owner, ..Edit::declared(&path, Desired::Secret(value.into()), &cx.launch.actor) };
    let delivery = cx.launch.secrets.get(&declared.display().to_string()).map(|secret| (secret, edit(secret.bytes())));
    let file = path.clone();
    let judge = move || {
        let is_there = cx.actor_at(&file).act(|| fs::metadata(&file))?.is_some_and(|found| found.len() > 0);
        if let Some((secret, edit)) = &delivery
            && is_there
            && cx.launch.user_exists
            && (is_for_another || readable(cx, &file).status == Status::Pass)
            && let Some(problem) = super::rotation::problem(cx, secret.bytes(), edit.clone())?
        {
            return Ok(problem);
        }
        Ok(match delivery {
            _ if is_there && is_for_another => Finding::pass("It is there."),
            _ if is_there && cx.launch.user_exists => readable(cx, &file),
            _ if is_there || cx.awaits_user(&file) => Finding::skip("Its user does not exist yet."),
            Some((_, edit)) => Finding::fail("It is missing or empty.")
                .fix(Fix::safe(format!("create {}, mode 0600", cx.show(&file)), [edit])),
            None => missing(cx, source),
        })
    };
    Probe { part_of: Some(Declaration::Path(declared.into())), ..Probe::new(subject, judge) }
}

/// Returns a finding if a secret file is not its declared owner's. Its fix keeps the value that the file holds.
fn with_other_owner(cx: &Context, path: &Path, owner: Option<Owner>) -> Result<Option<Finding>> {
    let Some(message) = super::owner::mismatch(&fs::canonical(path), owner)? else { return Ok(None) };
    let Some(content) = fs::read(path)?.filter(|content| !content.is_empty()) else { return Ok(None) };
    let edit = Edit { owner, ..Edit::declared(path, Desired::Secret(content.into()), &cx.launch.actor) };
    Ok(Some(Finding::fail(message).fix(Fix::safe(format!("change the owner of {}", cx.show(path)), [edit]))))
}

fn readable(cx: &Context, path: &Path) -> Finding {
    let launch = cx.launch;
    let open = || fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK);
    match launch.actor.act(|| fs::attempt("read", "an open", path, open)) {
        Ok(_) => Finding::pass("It is there."),
        Err(error) => Finding::fail(format!("It is there, and {} {error}.", launch.user.name)).advice(format!(
            "declare that user as its owner, or `chown {}: {}`",
            launch.user.name,
            shell_word(path)
        )),
    }
}

fn missing(cx: &Context, source: &SecretSource) -> Finding {
    let (message, advice) = match source {
        _ if cx.profile.sources_elsewhere => (
            format!("{source} on the machine that sent the profile gave no value"),
            "send it from there with `apply -p PROFILE -H HOST`".into(),
        ),
        SecretSource::Env(variable) => (format!("{source} is empty or not set"), format!("export {variable}")),
        SecretSource::File(_) => (format!("{source} is empty or missing"), "put the value there".into()),
    };
    Finding::fail(format!("The run would lack it: {message}, and this host has no copy."))
        .advice(format!("{advice}, and try again"))
        .excusable(Excuse::Secret)
}
