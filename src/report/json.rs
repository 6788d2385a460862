//! The JSON report. Scripts rely on it: fields may be added, and never changed or removed.

use serde::Serialize;

use super::model::Report;
use crate::{
    Error,
    check::Finding,
    fleet::{Changes, HostResult, ProfileName},
};

#[derive(Serialize)]
struct JsonReport<'a, D> {
    schema: u32,
    ok: bool,
    profile: Option<&'a ProfileName>,
    hosts: Vec<JsonHost<'a, D>>,
}

#[derive(Serialize)]
struct JsonHost<'a, D> {
    host: &'a str,
    ok: bool,
    changed: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a Error>,
    #[serde(flatten)]
    response: Option<JsonResponse<'a, D>>,
    findings: &'a [Finding],
}

#[derive(Serialize)]
struct JsonResponse<'a, D> {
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
        JsonReport { schema: 1, ok: report.status() == 0, profile, hosts: report.hosts.iter().map(host).collect() };
    serde_json::to_string_pretty(&document).expect("a report came as JSON") + "\n"
}

fn host<D>(result: &HostResult<D>) -> JsonHost<'_, D> {
    let response = result.response.as_ref().ok();
    JsonHost {
        host: &result.host,
        ok: response.is_some_and(|response| response.is_ready()),
        changed: result.changed(),
        error: result.response.as_ref().err(),
        response: response.map(|response| JsonResponse {
            machine: &response.machine,
            user: response.user.as_deref(),
            profile: response.profile.as_ref(),
            changes: &response.changes,
            detail: &response.detail,
        }),
        findings: response.map_or(&[], |response| &response.findings),
    }
}
