//! The repositories' `known_hosts`. Only those lines are ours, since ssh adds its own to the same file.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::{
    change::{Edit, Fix, Format},
    check::{Context, Finding, Probe},
    profile::Declaration,
    text,
};

const FILE: &str = "~/.ssh/known_hosts";

/// The lines to write for a declared one, in a form that ssh does not remove.
///
/// Under `UpdateHostKeys`, the default since OpenSSH 8.5, ssh removes each key that the server does not offer, such as
/// its next one. It leaves a host alone if one of its lines has a marker, or more than two names.
fn lasting(line: &str) -> Vec<String> {
    match line.trim_start().split_once(' ') {
        // A hashed name must stand alone. Whoever has the key can be that host already, so the marker grants no more.
        Some((hosts, _)) if hosts.starts_with('|') => vec![line.into(), format!("@cert-authority {line}")],
        Some((hosts, key)) if !hosts.starts_with('@') => vec![format!("{hosts},{hosts},{hosts} {key}")],
        _ => vec![line.into()],
    }
}

pub fn probe(cx: &'static Context) -> Option<Probe> {
    let lines: BTreeSet<_> = cx.profile.repos.values().flat_map(|repo| &repo.known_hosts).collect();
    if lines.is_empty() {
        return None;
    }
    let path = cx.launch.user.expand(FILE);
    let edit = |written: String| Edit::key(&path, Format::LastLines, &[&written], true);
    let edits = lines.into_iter().map(|line| (line, lasting(line).into_iter().map(edit).collect_vec())).collect_vec();
    let wanted = edits.clone();
    let observe = move || {
        if !cx.launch.user_exists {
            return Ok(Finding::skip("Its user does not exist yet."));
        }
        let (mut hosts, mut missing) = (Vec::new(), Vec::new());
        for (line, edits) in wanted {
            if !cx.are_met(&edits)? {
                hosts.extend(line.split_whitespace().find(|word| !word.starts_with('@')));
                missing.extend(edits);
            }
        }
        if missing.is_empty() {
            return Ok(Finding::pass("It has the declared keys."));
        }
        let hosts = text::list(hosts.into_iter().unique());
        let fix = Fix::safe(format!("add the key of {hosts} to {FILE}"), missing);
        Ok(Finding::fail(format!("It lacks a declared key of {hosts}.")).fix(fix))
    };
    let declare = |probe: Probe, (line, edits): (&String, Vec<Edit>)| {
        probe.declares(Declaration::KnownHost(line.clone()), &edits)
    };
    Some(edits.into_iter().fold(Probe::new(FILE, observe), declare))
}
