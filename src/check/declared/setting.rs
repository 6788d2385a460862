//! Each agent's table of settings, and the servers that `[mcp]` defines.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    Result,
    agent::{Adjustment, Agent},
    change::{
        Edit, Part,
        format::{dotted, same},
    },
    check::{Context, Finding, Probe},
    profile::{AgentName, Declaration, Mcp},
    text,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let mut probes = Vec::new();
    for name in AgentName::ALL {
        let leaves = cx.profile.keys_of(name);
        probes.extend(leaves.into_iter().map(|(key, value)| setting(cx, cx.agent(name), &key, value)));
    }
    for (name, declared) in &cx.profile.mcp {
        let named = declared.agents.clone().or_else(|| cx.profile.run.agents.clone());
        let agents: BTreeSet<_> = named.unwrap_or_else(|| cx.agents().map(|agent| agent.name()).collect());
        let agents: Vec<_> = agents.into_iter().map(|agent| cx.agent(agent)).collect();
        let has_it = |agent: &&dyn Agent| agent.servers().iter().any(|server| server.name == *name);
        // An adjustment for no agent in particular is for those that have the server.
        let any_will_do = !declared.is_definition() && declared.agents.is_none() && agents.iter().any(has_it);
        for agent in agents.into_iter().filter(|agent| !any_will_do || has_it(agent)) {
            probes.push(server(cx, agent, name, declared, has_it(&agent)).of_agent(agent.name()));
        }
    }
    Ok(probes)
}

fn setting(cx: &Context, agent: &dyn Agent, key: &[&str], wanted: &Value) -> Probe {
    let fix = agent.set(key, wanted.clone());
    let edits: Vec<Edit> = fix.edits().cloned().collect();
    let finding = match agent.settings().get(key) {
        Some(found) if same(found.value, wanted) => Finding::pass("It is as declared."),
        Some(found) => Finding::fail(format!("It has another value, from {}.", found.origin)).fix(fix),
        None => Finding::fail("It is not set.").fix(fix),
    };
    // A key of a server that nothing defines would leave a table that stops the agent from loading.
    let finding = match key {
        [table, name, _, ..] if Part::SERVER_TABLES.contains(table) && !is_defined(cx, agent, table, name) => {
            Finding::fail(format!("{} has no server named {name:?}.", agent.name()))
                .advice("give the server a command under [mcp]")
        }
        _ => finding,
    };
    let declaration = Declaration::Setting(agent.name(), key.iter().map(|&name| name.into()).collect());
    Probe::judged(format!("{}/{}", agent.name(), dotted(key)), finding)
        .of_agent(agent.name())
        .declares(declaration, &edits)
}

fn is_defined(cx: &Context, agent: &dyn Agent, table: &str, name: &str) -> bool {
    let declared = cx.profile.settings_of(agent.name()).get(table).unwrap_or(&Value::Null);
    let has_transport = |servers: &Value| Part::TRANSPORTS.iter().any(|field| servers[name].get(field).is_some());
    has_transport(declared)
        || has_transport(&agent.settings().merged[table])
        || cx.profile.declares(&Declaration::Server(agent.name(), name.into()))
}

fn server(cx: &'static Context, agent: &dyn Agent, name: &str, declared: &Mcp, exists: bool) -> Probe {
    let agent_name = agent.name();
    let subject = format!("{agent_name}/{name}");
    let absent = Finding::fail(format!("{agent_name} would run without this server."));
    if !declared.is_definition() {
        let advice = format!("give [mcp.{}] a command or a url, or enable the server", text::printable(name));
        let finding = if exists { Finding::pass("The server exists.") } else { absent.advice(advice) };
        return Probe::judged(subject, finding);
    }
    let fix = agent.adjust(name, Adjustment::Define(declared));
    let edits: Vec<Edit> = fix.edits().cloned().collect();
    let is_as_declared = agent.servers().iter().any(|server| server.name == name && server.is_as_declared(declared));
    let judge = move || {
        let written = !fix.changes.is_empty() && cx.are_met(fix.edits())?;
        Ok(match exists {
            true if written || is_as_declared => Finding::pass("It is as declared."),
            true => Finding::fail("Its command, arguments or URL are not as declared.").fix(fix),
            false if written => absent.advice(format!("enable it in {agent_name}'s configuration")),
            false => absent.fix(fix),
        })
    };
    Probe::new(subject, judge).declares(Declaration::Server(agent_name, name.into()), &edits)
}
