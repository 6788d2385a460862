//! An agent will not skip permissions as root, unless a variable says that it is in a sandbox.

use crate::{
    Result,
    agent::RootGuard,
    check::{CheckId, Context, Finding, Probe},
    profile::AgentName,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let guarded = cx.agents().filter_map(|agent| Some((agent.name(), agent.permissions().root_guard?)));
    let probe = |(name, guard)| {
        let finding = match cx.launch.user.is_root() {
            true => judge(cx, name, guard),
            false => Finding::pass("The run's user is not root."),
        };
        Probe::judged(name, finding).of_agent(name)
    };
    Ok(guarded.map(probe).collect())
}

fn judge(cx: &Context, agent: AgentName, guard: RootGuard) -> Finding {
    let RootGuard { variable, value, .. } = guard;
    if guard.is_satisfied() {
        return Finding::pass(format!("{variable} is {value}."));
    } else if guard.bypass.is_none() && cx.profile.run.flags.contains_key(&agent) {
        return Finding::pass("The launcher does not skip permissions.");
    }
    let when = match &guard.bypass {
        Some(origin) => format!("since {origin} skips permissions"),
        None => "if it is told to skip permissions".into(),
    };
    let why = match (&guard.too_late, &guard.found) {
        (Some(place), _) => format!("{variable} does not count in a project's settings ({place})"),
        (None, Some(found)) => format!("{variable} is {:?} ({}), and only {value:?} counts", found.value, found.origin),
        (None, None) => format!("{variable} is not set"),
    };
    // With its flags unknown, an agent of the run is taken to skip permissions, as headless runs nearly always do.
    let certain = guard.bypass.is_some() || cx.relies_on(agent);
    let product = agent.spec().product;
    Finding::fail_if(certain, format!("As root, {product} exits at once {when}: {why}."))
        .fix(guard.fix)
        .predicts(CheckId::REHEARSE_START)
}
