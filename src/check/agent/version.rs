//! The agent that runs is not the version that was meant: another install hides it, or it replaces itself.

use std::path::Path;

use super::problems::probes_for;
use crate::{
    Result,
    agent::{Agent, Fails, Installation, Problem},
    change::Fix,
    check::{Context, Probe},
    host::{forwarder, fs},
    text::shell_word,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let of = |agent: &dyn Agent| {
        let name = agent.name();
        if cx.launch.has_tool(name.as_str()) {
            return probes_for(cx, name, [], "It comes from the store, which holds its version.");
        }
        let mut problems = Vec::from_iter(shadowing(cx, cx.install(name)));
        if cx.relies_on(name)
            && let Some(fix) = agent.drift().auto_update
        {
            let message = format!("Any interactive session may update {name}, even in the middle of a run.");
            problems.push(Problem::new(Fails::Never, message, fix));
        }
        probes_for(cx, name, problems, "No other version is in the way.")
    };
    Ok(cx.agents().flat_map(of).collect())
}

/// A newer install that comes later on PATH. No program is started, so one whose files state no version counts too.
fn shadowing(cx: &Context, install: &Installation) -> Option<Problem> {
    let mut programs = cx.launch.env.which_all(install.agent.as_str(), Path::new("/"));
    let first = programs.next()?;
    // A script that only starts another program, as those of `apply` do, is the same install.
    let real = |program: &Path| fs::canonical(&forwarder::target(program).unwrap_or_else(|| program.into()));
    let chosen = real(&first);
    let version = install.stated_version(&chosen);
    let others =
        programs.filter(|other| real(other) != chosen).map(|other| (install.stated_version(&real(&other)), other));
    let (newest, other) =
        others.max().filter(|(newest, _)| version.is_none() || newest.is_none() || *newest > version)?;
    let describe = |program: &Path, version: Option<_>| match version {
        Some::<semver::Version>(version) => format!("{} ({version})", cx.show(program)),
        None => cx.show(program),
    };
    let message =
        format!("The run gets {}, which comes before {} on PATH.", describe(&first, version), describe(&other, newest));
    let dir = shell_word(fs::dir_of(&other));
    Some(Problem::new(Fails::Never, message, Fix::advice(format!("remove one of them, or put {dir} in run.path"))))
}
