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

pub fn probe(cx: &'static Context) -> Option<Probe> {
    let lines: BTreeSet<_> = cx.profile.repos.values().flat_map(|repo| &repo.known_hosts).collect();
    if lines.is_empty() {
        return None;
    }
    let path = cx.launch.user.expand(FILE);
    let edits = lines.into_iter().map(|line| (line, Edit::key(&path, Format::LastLines, &[line], true))).collect_vec();
    let wanted = edits.clone();
    let observe = move || {
        if !cx.launch.user_exists {
            return Ok(Finding::skip("Its user does not exist yet."));
        }
        let (mut hosts, mut missing) = (Vec::new(), Vec::new());
        for (line, edit) in wanted {
            if !cx.is_met(&edit)? {
                hosts.extend(line.split_whitespace().find(|word| !word.starts_with('@')));
                missing.push(edit);
            }
        }
        if missing.is_empty() {
            return Ok(Finding::pass("It has the declared keys."));
        }
        let hosts = text::list(hosts.into_iter().unique());
        let fix = Fix::safe(format!("add the key of {hosts} to {FILE}"), missing);
        Ok(Finding::fail(format!("It lacks a declared key of {hosts}.")).fix(fix))
    };
    let declare =
        |probe: Probe, (line, edit): (&String, Edit)| probe.declares(Declaration::KnownHost(line.clone()), [&edit]);
    Some(edits.into_iter().fold(Probe::new(FILE, observe), declare))
}
