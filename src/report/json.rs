//! The JSON report. Scripts rely on it: fields may be added, and never changed or removed.

use serde::Serialize;

use super::Report;
use crate::{
    Error,
    check::Finding,
    engine::{Changes, ProfileName},
    fleet::HostResult,
};

#[derive(Serialize)]
struct Document<'a, D> {
    schema: u32,
    ok: bool,
    profile: Option<&'a ProfileName>,
    hosts: Vec<Host<'a, D>>,
}

#[derive(Serialize)]
struct Host<'a, D> {
    host: &'a str,
    ok: bool,
    changed: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a Error>,
    #[serde(flatten)]
    answered: Option<Answered<'a, D>>,
    findings: &'a [Finding],
}

#[derive(Serialize)]
struct Answered<'a, D> {
    machine: &'a str,
    user: Option<&'a str>,
    profile: Option<&'a ProfileName>,
    #[serde(flatten)]
    changes: &'a Changes,
    #[serde(flatten)]
    detail: &'a D,
}

pub fn render<D: Serialize>(report: &Report<D>) -> String {
    let profile = report.hosts.iter().find_map(|host| host.response.as_ref().ok()?.profile.as_ref());
    let document =
        Document { schema: 1, ok: report.status() == 0, profile, hosts: report.hosts.iter().map(host).collect() };
    serde_json::to_string_pretty(&document).expect("a report came as JSON") + "\n"
}

fn host<D>(result: &HostResult<D>) -> Host<'_, D> {
    let answer = result.response.as_ref().ok();
    Host {
        host: &result.host,
        ok: answer.is_some_and(|answer| answer.is_ready()),
        changed: result.changed(),
        error: result.response.as_ref().err(),
        answered: answer.map(|answer| Answered {
            machine: &answer.machine,
            user: answer.user.as_deref(),
            profile: answer.profile.as_ref(),
            changes: &answer.changes,
            detail: &answer.detail,
        }),
        findings: answer.map_or(&[], |answer| &answer.findings),
    }
}
