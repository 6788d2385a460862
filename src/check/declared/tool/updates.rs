//! An agent from the store whose updater only a setting turns off.

use crate::{
    agent::UpdateSwitch,
    check::{Context, Finding, Probe},
    profile::{AgentName, Declaration},
    store::Contents,
};

pub fn probes(cx: &'static Context, contents: &Contents) -> Vec<Probe> {
    let mut probes = Vec::new();
    for agent in AgentName::ALL {
        if let UpdateSwitch::Setting(key) = agent.spec().update_switch
            && let Some(package) = contents.programs.get(agent.as_str())
        {
            let probe = Probe::new(format!("updates of {agent}"), move || Ok(cx.as_user(|| judge(cx, agent, key))));
            probes.push(Probe { part_of: Some(Declaration::Tool(package.clone())), ..probe.of_agent(agent) });
        }
    }
    probes
}

fn judge(cx: &Context, agent: AgentName, key: &[&str]) -> Finding {
    let settings = cx.agent(agent).settings();
    if settings.get(key).is_some_and(|on| *on.value == false) {
        Finding::pass("They are turned off.")
    } else if cx.options.run_provides_env {
        Finding::pass("Only an interactive session looks for one, and the run keeps its tools first on PATH.")
    } else {
        Finding::fail("An interactive session would look for a newer version, to install beside the pinned one.")
            .fix(settings.set(key, false))
    }
}
