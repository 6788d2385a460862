//! claude-code will not skip permissions as root.

use crate::{
    Result,
    agent::RootGuard,
    check::{Context, Finding, Probe},
};

/// What the profile says about how the agent is started.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Unknown,
    /// It is one of the run's agents, and headless runs nearly always skip permissions.
    Headless,
    /// Its flags are all in `run.flags`.
    AsDeclared,
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let guarded = cx.agents().filter_map(|agent| Some((agent.name(), agent.root_guard()?)));
    let probe = |(name, guard)| {
        let used = match cx.profile.run.flags.contains_key(&name) {
            true => Use::AsDeclared,
            false if cx.relies_on(name) => Use::Headless,
            false => Use::Unknown,
        };
        let finding =
            if cx.launch.user.is_root() { judge(guard, used) } else { Finding::pass("The run's user is not root.") };
        Probe::judged(name, finding).of_agent(name)
    };
    Ok(guarded.map(probe).collect())
}

fn judge(guard: RootGuard, used: Use) -> Finding {
    let RootGuard { variable, key, .. } = guard;
    if guard.is_open() {
        return Finding::pass(format!("{variable} is {key}."));
    } else if guard.provoked_by.is_none() && used == Use::AsDeclared {
        return Finding::pass("The launcher does not skip permissions.");
    }
    let when = match &guard.provoked_by {
        Some(origin) => format!("since {origin} skips permissions"),
        None => "if it is told to skip permissions".into(),
    };
    let why = match (&guard.too_late, &guard.found) {
        (Some(place), _) => format!("{variable} does not count in a project's settings ({place})"),
        (None, Some(found)) => format!("{variable} is {:?} ({}), and only {key:?} counts", found.value, found.origin),
        (None, None) => format!("{variable} is not set"),
    };
    let certain = guard.provoked_by.is_some() || used == Use::Headless;
    Finding::fail_if(certain, format!("As root, claude-code exits at once {when}: {why}.")).fix(guard.fix)
}
