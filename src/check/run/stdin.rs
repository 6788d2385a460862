//! The launcher's standard input is an open pipe, which an agent reads to an end that never comes.

use crate::{
    Result,
    check::{Context, Finding, Probe},
    profile::AgentName,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let readers = cx.agents().map(|agent| agent.name()).filter(|&name| (name.spec().waits_on_stdin)(cx.install(name)));
    Ok(readers.map(|name| Probe::judged(name, judge(name, cx.options.idle_stdin))).collect())
}

/// Never a failure: a producer that is only slow looks the same.
fn judge(agent: AgentName, idle: bool) -> Finding {
    if !idle {
        return Finding::pass("Standard input is not an idle pipe.");
    }
    Finding::warn(format!(
        "Started from here, {agent} would wait for ever: standard input is an open pipe with nothing in it."
    ))
    .advice(format!(
        "unless its prompt is piped in, start {agent} with </dev/null, or under `preflight run --stdin null`"
    ))
}
