//! The user's shells are given the tools in force, and the variables that those need.

use std::path::Path;

use crate::{
    agent::UpdateSwitch,
    change::{Fix, format::TOOLS_LINK, shell},
    check::{Context, Finding, Probe},
    profile::{AgentName, Declaration},
    store::{Contents, Environment, Toolset},
};

/// The subject of its finding.
pub const SUBJECT: &str = shell::SNIPPET;

pub fn probe(cx: &'static Context, toolset: &Toolset, environment: &Environment, contents: &Contents) -> Probe {
    let user = &cx.launch.user;
    let link = toolset.link();
    let mut edits = vec![(Declaration::Tools, shell::export(user, TOOLS_LINK, link.to_string_lossy()))];
    let mut export = |declaration, name: &str, value: &str| {
        if !cx.profile.env.contains_key(name) {
            edits.push((declaration, shell::export(user, name, value)));
        }
    };
    for (name, file) in environment.authority_variables() {
        // The run has another value only if somebody chose it.
        if let Some(value) = cx.launch.env.get(name).filter(|value| file == Path::new(value)) {
            export(Declaration::Tools, name, value);
        }
    }
    for agent in AgentName::ALL {
        if let UpdateSwitch::Variables(names) = agent.spec().update_switch
            && let Some(package) = contents.programs.get(agent.as_str())
        {
            names.iter().for_each(|name| export(Declaration::Tool(package.clone()), name, "1"));
        }
    }
    edits.extend(shell::hooks(user).into_iter().map(|hook| (Declaration::Shell, hook)));

    let summary = format!("put {} first on PATH in {}", cx.show(&link.join("bin")), shell::SNIPPET);
    let fix = Fix::safe(summary, edits.iter().map(|(_, edit)| edit.clone()));
    let judge = move || {
        Ok(if cx.options.run_provides_env {
            Finding::pass("`preflight run` hands the tools to the command.")
        } else if cx.are_met(fix.edits())? {
            Finding::pass("New shells get the tools in force.")
        } else {
            Finding::fail("Login shells and `ssh host cmd` would not get the tools, or the variables that they need.")
                .fix(fix)
        })
    };
    let probe = Probe::new(SUBJECT, judge);
    edits.into_iter().fold(probe, |probe, (declaration, edit)| probe.declares(declaration, [&edit]))
}
