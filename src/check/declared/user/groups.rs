//! `users.NAME.groups`.

use std::collections::BTreeSet;

use super::{Named, administer};
use crate::{
    Result,
    change::{Fix, Stage},
    check::{CheckId, Context, Finding, Probe, apt},
    host::{Command, Env, Rights},
    text,
};

pub fn probe(cx: &'static Context, named: &'static Named, groups: &'static BTreeSet<String>) -> Option<Probe> {
    if groups.is_empty() {
        return None;
    }
    let probe = Probe::new(format!("{} groups", named.name), move || observe(cx, named, groups));
    // A package may make the group, with an id of its own choosing.
    let packages = cx.profile.packages.apt.iter().chain(cx.profile.packages.deb.keys());
    Some(packages.fold(probe.after(CheckId::USER, named.name), |probe, name| probe.after(CheckId::PACKAGE, name)))
}

fn observe(cx: &'static Context, named: &'static Named, groups: &'static BTreeSet<String>) -> Result<Finding> {
    let user = &named.user.name;
    // Ids are compared, since a directory's groups may have spaces in their names, or several spellings.
    let held = match named.exists {
        true => Command::new("id", &Env::default()).args(["-G", "--", user]).run()?.success()?,
        false => String::new(),
    };
    let mut missing = Vec::new();
    for group in groups {
        if !id_of(group)?.is_some_and(|id| text::is_among(&held, &id)) {
            missing.push(group);
        }
    }
    if missing.is_empty() {
        return Ok(Finding::pass(format!("It is in {}.", text::list(groups))));
    }
    let fixes = missing.iter().map(|&group| {
        let summary = format!("add {user} to the group {group}");
        Fix::perform(summary, Stage::Downloads, Rights::Caller, move || join(cx, user, group))
    });
    Ok(Finding::fail(format!("It is not in {}.", text::list(&missing))).fix(apt::as_root(Fix::all(fixes))))
}

/// `None` if there is no such group.
pub fn id_of(group: &str) -> Result<Option<String>> {
    let row = Command::new("getent", &Env::default()).args(["group", "--", group]).run()?.in_time()?.text();
    Ok(row.split(':').nth(2).map(str::to_owned))
}

fn join(cx: &Context, user: &str, group: &str) -> Result<()> {
    if id_of(group)?.is_none() {
        // A package that is installed later accepts a system group of its name, and fails on any other.
        administer(cx, "groupadd", &["--system", "--", group])?;
    }
    administer(cx, "usermod", &["--append", "--groups", group, "--", user])
}
