//! `[commands]`: the profile's own checks.

use std::{collections::HashSet, path::Path, sync::Arc, time::Duration};

use nix::unistd::geteuid;

use super::service::running_subject;
use crate::{
    Result,
    change::{Action, Fix, Stage},
    check::{Cache, CheckId, Context, Finding, Probe},
    host::{Actor, Command, Env, Rights},
    profile::CommandCheck,
};

const CHECK_TIMEOUT: Duration = Duration::from_secs(10);
const FIX_TIMEOUT: Duration = Duration::from_secs(600);

/// A command may use anything that these declare, so no fix runs while one of them fails.
const GROUNDWORK: [CheckId; 7] =
    [CheckId::USER, CheckId::TOOL, CheckId::PACKAGE, CheckId::DIR, CheckId::FILE, CheckId::SECRET, CheckId::REPO];

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let mut probes = Vec::new();
    // A command without `after` waits for these, and through them for every earlier one that has a fix.
    let mut above: Vec<&str> = Vec::new();
    let mut placed = HashSet::new();
    for (rank, name) in cx.profile.command_order()?.into_iter().enumerate() {
        let command = &cx.profile.commands[name];
        let mut probe = Probe::new(name, move || observe(cx, command, rank));
        if !command.is_roots() {
            probe = match cx.launch.user_exists {
                true => probe.in_workspace(cx),
                false => probe.needs(CheckId::USER, &cx.launch.user.name),
            };
        }
        if command.fix.is_some() {
            let earlier = match &command.after {
                Some(names) => names.iter().map(String::as_str).collect(),
                None => std::mem::take(&mut above),
            };
            above.push(name);
            probe = GROUNDWORK.into_iter().fold(probe, Probe::after_any);
            probe = earlier.into_iter().fold(probe, |probe, name| probe.after(CheckId::COMMAND, name));
            // A service starts as soon as the commands that it is after have passed.
            for (name, service) in &cx.profile.services {
                if service.after.iter().all(|name| placed.contains(name.as_str())) {
                    probe = probe.after(CheckId::SERVICE, name).after(CheckId::SERVICE, running_subject(name));
                }
            }
        }
        placed.insert(name);
        probes.push(probe);
    }
    Ok(probes)
}

/// Whether it is root's while the run is another user's.
fn leaves_the_run(cx: &Context, command: &CommandCheck) -> bool {
    command.is_roots() && !cx.launch.user.is_root()
}

fn observe(cx: &'static Context, command: &'static CommandCheck, rank: usize) -> Result<Finding> {
    if command.is_roots() && !geteuid().is_root() {
        return Ok(Finding::unknown("It is root's, so it was not run.").advice("use sudo, or --sudo over ssh"));
    } else if !command.is_roots() && !cx.launch.user_exists {
        return Ok(Finding::unknown(format!("It was not run, since {} does not exist.", cx.launch.user.name)));
    }
    let check = command.check.as_deref().unwrap_or_default();
    let run_check = move || shell(cx, command, check, CHECK_TIMEOUT).run();
    let output = run_check()?;
    if output.ok() {
        return Ok(Finding::pass("Its check passes."));
    }
    let failure = Finding::fail(format!("`{}` {}.\n{}", check.trim(), output.exit, output.stderr_tail()));
    let Some(fix) = &command.fix else { return Ok(failure) };
    let (summary, rights) = match leaves_the_run(cx, command) {
        true => (format!("run `{}` as root", fix.trim()), Rights::Caller),
        false => (format!("run `{}`", fix.trim()), Rights::User),
    };
    let perform = move || shell(cx, command, fix, FIX_TIMEOUT).spare_daemons().run()?.success().map(drop);
    Ok(failure.fix(Fix::of_action(Action {
        rank,
        recheck: Some(Arc::new(move || run_check().is_ok_and(|output| output.ok()))),
        ..Action::new(summary, Stage::Commands, rights, perform)
    })))
}

fn shell(cx: &'static Context, command: &CommandCheck, script: &str, default_timeout: Duration) -> Command<'static> {
    let env = if leaves_the_run(cx, command) { roots_env(cx) } else { &cx.launch.env };
    // The workspace is the user's, and many programs obey files in the directory that they start in.
    let dir = if command.is_roots() { Path::new("/") } else { &cx.launch.workspace };
    Command::shell(script, env).dir(dir).timeout(command.timeout.map_or(default_timeout, |timeout| timeout.0))
}

/// Root's own environment with the profile's variables, tools and `run.path`, less all that the run's user controls.
fn roots_env(cx: &'static Context) -> &'static Env {
    static ENV: Cache<Env> = Cache::new();
    cx.cached(&ENV, (), || {
        let Context { profile, launch, .. } = cx;
        let mut env = cx.own_env.clone().belonging_to(&Actor::Caller);
        env.extend(&profile.env);
        let tools = launch.toolset.as_ref().and_then(|toolset| toolset.environment());
        let declared = profile.run.path.iter().map(|dir| launch.user.expand(dir));
        let dirs = tools.iter().map(|tools| tools.bin()).chain(declared).chain(env.path());
        env.extend(std::env::join_paths(dirs).ok().map(|path| ("PATH", path)));
        if let Some(tools) = &tools {
            tools.lend_authorities(&mut env);
        }
        env.with_system_path().out_of_reach_of(&launch.actor)
    })
}
