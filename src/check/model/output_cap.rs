//! Requests carry a cap on output that a long tool call would run into.

use crate::{
    Result,
    agent::{Adjustment, Agent, Server},
    change::Fix,
    check::{Context, Finding, Probe},
};

/// Unless the profile says what the run needs, a cap below this is worth a warning.
const USUAL: u64 = 32_000;

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    Ok(cx.agents().map(|agent| Probe::judged(agent.name(), judge(cx, agent)).of_agent(agent.name())).collect())
}

fn judge(cx: &Context, agent: &dyn Agent) -> Finding {
    // The agent may also be started as a worker, by another agent's server.
    let behind = cx.servers().filter(|(_, server)| server.is_stdio() && server.agent != agent.name());
    let places = [None].into_iter().chain(behind.map(Some));
    let env = |place: Option<(_, &'static Server)>| place.map_or(&cx.launch.env, |(_, server)| &server.env);
    let caps: Vec<_> = places.filter_map(|place| Some((place, agent.output_cap(env(place))?))).collect();
    let Some((place, cap)) = caps.iter().min_by_key(|(_, cap)| cap.tokens.value) else {
        return Finding::pass("Its requests carry no cap.");
    };
    let cap = &cap.tokens;
    let stated = cx.profile.run.output_tokens;
    let least = stated.unwrap_or(USUAL);
    if cap.value >= least {
        return Finding::pass(format!("Its requests carry a cap of {} tokens.", cap.value));
    }
    let need = stated.map_or("a long tool call needs more".into(), |stated| format!("the run needs {stated}"));
    let place = place.map(|(_, server)| format!(" from a worker behind {}", server.subject())).unwrap_or_default();
    let message = format!("Replies{place} are cut off at {} tokens ({}), and {need}.", cap.value, cap.origin);
    let fixes = caps.iter().filter(|(_, cap)| cap.tokens.value < least).map(|(place, cap)| {
        (cap.raise)(least, &|variable, value| match place {
            Some((parent, server)) => parent.adjust(&server.name, Adjustment::Set { variable, value }),
            None => cx.launch.export(variable, value),
        })
    });
    Finding::fail_if(stated.is_some(), message).fix(Fix::all(fixes))
}
