//! An agent lacks a variable that configures it, or inherits one that stops it.

use crate::{
    Result,
    agent::Nesting,
    check::{Context, Finding, Probe},
    profile::AgentName,
    text,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let mut probes = Vec::new();
    for name in cx.agents().map(|agent| agent.name()) {
        if let Some(nesting) = &name.spec().nesting
            && cx.launch.env.get(nesting.variable) == Some("1")
        {
            probes.push(Probe::new(name, move || Ok(nested(cx, name, nesting))));
        }
    }
    if let Some(user) = cx.launch.actor.name() {
        probes.push(Probe::new(user, || Ok(lost_in_user_switch(cx))));
    }
    Ok(probes)
}

fn nested(cx: &Context, agent: AgentName, Nesting { variable, refused_in }: &Nesting) -> Finding {
    match cx.install(agent).version().filter(|version| refused_in.contains(version)) {
        Some(version) => Finding::fail(format!(
            "Version {version} would exit at once: it inherits {variable}=1, and will not run inside another session."
        ))
        .advice(format!("start the run with `env -u {variable}`, or upgrade {}", agent.spec().product)),
        None => Finding::pass("This version starts inside another session."),
    }
}

fn lost_in_user_switch(cx: &Context) -> Finding {
    let user = &cx.launch.user.name;
    let mut lost: Vec<&&str> = Vec::new();
    for agent in cx.agents() {
        let spec = agent.name().spec();
        let names = spec.config_variables.iter().chain(spec.key_variables).chain(spec.cloud_key_variables);
        lost.extend(names.filter(|name| cx.own_env.non_empty(name).is_some() && agent.env().get(name).is_none()));
    }
    match lost.is_empty() {
        true => Finding::pass("No variable that steers an agent is lost in the change of user."),
        false => Finding::warn(format!("A run as {user} starts afresh, as under sudo, without {}.", text::list(lost)))
            .advice("declare what the run should have: keys under [secrets], the rest under [env]"),
    }
}
