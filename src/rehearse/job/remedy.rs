//! Fixes for the job's warnings. A fix cannot leave the sandbox or be remembered, so a finding carries a [`Remedy`].

use std::path::Path;

use serde::Deserialize;
use serde_json::json;

use crate::{
    agent::driver::Remedy,
    change::{Desired, Edit, Fix},
    check::{Context, Finding, prepend_to_path},
    host::fs,
};

pub(super) fn carrying(finding: Finding, remedy: Remedy) -> Finding {
    finding.seen(json!({"remedy": remedy}))
}

/// Puts a fix in place of a finding's advice, if there is one for its remedy on this host.
pub fn with_fix(finding: Finding, cx: &Context) -> Finding {
    let Some(Ok(remedy)) = finding.seen.as_ref().and_then(|seen| seen.get("remedy")).map(Remedy::deserialize) else {
        return finding;
    };
    let fix = cx.as_user(|| match &remedy {
        // It changes the programs of all the user's shells, for the sake of one project.
        Remedy::PathDir(dir) => Some(prepend_to_path(cx, [dir.clone()]).ok()?.disposable()),
        _ => {
            let agent = cx.agents().find(|agent| agent.name().as_str() == finding.subject)?;
            let fix = (agent.name().spec().driver.fix)(agent, &remedy)?;
            Some(Fix::all(missing_dirs(&remedy, cx).into_iter().chain([fix])))
        }
    });
    Finding { fix: fix.or(finding.fix), ..finding }.masked()
}

/// A sandbox opens only the directories that exist when a command starts.
fn missing_dirs(remedy: &Remedy, cx: &Context) -> Vec<Fix> {
    let Remedy::WritableDirs(dirs) = remedy else { return Vec::new() };
    let create =
        |dir: &Path| Fix::safe(format!("create {}", cx.show(dir)), [Edit::new(dir, Desired::Dir { mode: None })]);
    dirs.iter().map(Path::new).filter(|dir| !fs::is_visible(dir)).map(create).collect()
}
