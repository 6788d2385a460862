//! `[commands]`: the profile's own checks.

use std::time::Duration;

use crate::{
    Result,
    change::{Fix, RunCommand},
    check::{Context, Finding, Probe},
    host::Command,
    profile::CommandCheck,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let probe = |(name, command)| Probe::new(name, move || run(cx, command)).in_workspace(cx);
    Ok(cx.profile.commands.iter().map(probe).collect())
}

fn run(cx: &Context, command: &CommandCheck) -> Result<Finding> {
    let (env, folder) = (&cx.launch.env, &cx.launch.workspace);
    let timeout = |default| command.timeout.map_or(Duration::from_secs(default), |timeout| timeout.0);
    let script = command.check.as_deref().unwrap_or_default();
    let output = Command::shell(script, env).folder(folder).timeout(timeout(10)).run()?;
    if output.ok() {
        return Ok(Finding::pass("Its check passes."));
    }
    let failure = Finding::fail(format!("`{}` {}.\n{}", script.trim(), output.ending, output.last_words()));
    Ok(match &command.fix {
        Some(script) => {
            let run =
                RunCommand { script: script.clone(), env: env.clone(), folder: folder.clone(), timeout: timeout(600) };
            failure.fix(Fix::perform(run))
        }
        None => failure,
    })
}
