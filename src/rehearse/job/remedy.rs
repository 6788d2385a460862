//! Fixes for the job's warnings. A fix cannot leave the sandbox or be remembered, so a finding carries a [`Remedy`].

use serde::Deserialize;
use serde_json::json;

use crate::{
    agent::driver::Remedy,
    check::{Context, Finding, prepend_to_path},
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
            (agent.name().spec().driver.fix)(agent, &remedy)
        }
    });
    Finding { fix: fix.or(finding.fix), ..finding }
}
