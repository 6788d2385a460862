//! Sees to it that a rollback leaves no service running on the files that it has undone.

use std::collections::BTreeMap;

use crate::{
    Result,
    agent::Launch,
    change::Record,
    check::{
        CheckId, Finding, Status,
        service::{Managed, Remedy, running_subject},
    },
    host::{
        Env, progress,
        systemd::{State, Systemd},
    },
    profile::Profile,
};

/// Restarts each service of either profile that reads one of the `undone` paths, and adds what it did to `actions`.
/// Returns a failure for each that is not well afterwards.
pub fn follow_rollback(
    outgoing: &Profile,
    restored: &Profile,
    undone: &[Record],
    actions: &mut Vec<String>,
) -> Vec<Finding> {
    let mut services = BTreeMap::new();
    for profile in [outgoing, restored] {
        for (name, service) in &profile.services {
            // What the outgoing profile had it read counts too.
            let earlier = outgoing.services.get(name).into_iter().flat_map(|earlier| earlier.restart_on.clone());
            let mut service = service.clone();
            service.restart_on.extend(earlier);
            services.insert(name, (profile, service));
        }
    }
    if services.is_empty() {
        return Vec::new();
    }
    let Some(systemd) = Systemd::find().filter(|systemd| systemd.is_running) else { return Vec::new() };
    let mut findings = Vec::new();
    for (name, (profile, service)) in services {
        let mut follow = || {
            let launch = Launch::new(profile, &Env::current(), BTreeMap::new())?;
            let unit = systemd.unit_file(name)?.name;
            let managed = Managed { systemd: systemd.clone(), name: unit, service: &service, profile, launch: &launch };
            follow(&managed, restored.services.contains_key(name), undone, actions)
        };
        let finding = follow().unwrap_or_else(|error| {
            Some(Finding::of_error(Status::Fail, error.at("it may still be running on what was undone")))
        });
        findings.extend(finding.map(|finding| finding.of(CheckId::SERVICE, running_subject(name)).masked()));
    }
    findings
}

fn follow(managed: &Managed, is_wanted: bool, undone: &[Record], actions: &mut Vec<String>) -> Result<Option<Finding>> {
    let Managed { systemd, name, .. } = managed;
    let inputs = managed.inputs(&systemd.unit(name)?);
    let Some(Record { path, .. }) = undone.iter().find(|record| inputs.include(&record.path)) else { return Ok(None) };
    systemd.reload()?;
    let unit = systemd.unit(name)?;
    let is_gone = unit.load_error.as_deref() == Some("not-found");
    if matches!(unit.state, State::Down | State::Skipped | State::Finished) && (is_gone || !is_wanted) {
        return Ok(None);
    }
    let summary = if is_gone { format!("stop {name}, whose unit is gone") } else { format!("restart {name}") };
    progress::say(summary.clone());
    actions.push(summary);
    if is_gone {
        return systemd.stop(&unit, managed.timeout()?).map(|()| None);
    }
    managed.perform(&Remedy::Restart(path.clone()))?;
    let (finding, _) = managed.judge()?;
    Ok(finding.status.blocks().then_some(finding))
}
