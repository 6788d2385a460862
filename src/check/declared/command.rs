//! `[commands]`: the profile's own checks.

use std::time::Duration;

use crate::{
    Result,
    change::{Fix, Stage},
    check::{Context, Finding, Probe},
    host::{Command, Rights},
    profile::CommandCheck,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let probe = |(name, command)| Probe::new(name, move || run(cx, command)).in_workspace(cx);
    Ok(cx.profile.commands.iter().map(probe).collect())
}

fn run(cx: &'static Context, command: &'static CommandCheck) -> Result<Finding> {
    let shell = |script, default_seconds| {
        let timeout = command.timeout.map_or(Duration::from_secs(default_seconds), |timeout| timeout.0);
        Command::shell(script, &cx.launch.env).dir(&cx.launch.workspace).timeout(timeout)
    };
    let script = command.check.as_deref().unwrap_or_default();
    let output = shell(script, 10).run()?;
    if output.ok() {
        return Ok(Finding::pass("Its check passes."));
    }
    let failure = Finding::fail(format!("`{}` {}.\n{}", script.trim(), output.exit, output.stderr_tail()));
    let Some(script) = &command.fix else { return Ok(failure) };
    let perform = move || shell(script, 600).spare_daemons().run()?.success().map(drop);
    Ok(failure.fix(Fix::perform(format!("run `{}`", script.trim()), Stage::Commands, Rights::User, perform)))
}
