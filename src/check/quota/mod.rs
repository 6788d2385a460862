//! A limiter's saved state, or its deadline, would stall the run.

mod kitsoki;

use std::time::Duration;

use crate::{
    Result,
    change::{Fix, Stage},
    check::{CheckId, Context, Finding, Probe, Status},
    host::Rights,
    quota::{Health, StateFlaw},
    text::{self, human},
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let mut probes = kitsoki::probes(cx)?;
    for (name, settings) in &cx.profile.quota {
        let observe = move || examine(cx, name).or_else(|error| Ok(Finding::of_error(Status::Fail, error)));
        let store = Probe::new(name, observe);
        probes.push(settings.password.iter().fold(store, |probe, secret| probe.explained_by(CheckId::SECRET, secret)));
        if let Some((timer, limit)) = shortest_timeout(cx) {
            let finding = judge_wait(name, settings.max_wait(), &timer, limit);
            probes.push(Probe::judged(format!("{name}/max_wait"), finding));
        }
    }
    Ok(probes)
}

fn examine(cx: &Context, name: &str) -> Result<Finding> {
    if cx.options.offline && cx.profile.quota[name].store.is_some() {
        return Ok(Finding::skip("Its store is not contacted with --offline."));
    }
    let quota = cx.profile.quota_builder(name, &cx.launch.env)?.on_notice(|_| {}).open()?;
    Ok(match quota.health()? {
        Health::Locked(process) => {
            Finding::fail(format!("Every call would wait in vain: {process} is stopped, and has the state locked."))
                .advice(format!("kill -CONT {}, or preflight quota reset {name}", process.pid))
        }
        Health::Flawed(flaw @ StateFlaw::Newer(_)) => {
            Finding::fail(format!("Every call would be refused: the state {}.", flaw.describe()))
                .advice("upgrade preflight")
        }
        Health::Flawed(StateFlaw::OtherBoot) => Finding::pass("It starts afresh, as after every boot."),
        Health::Flawed(flaw) => {
            let summary = format!("set the state of {quota} aside");
            Finding::warn(format!("Recent usage will be forgotten: the state {}.", flaw.describe())).fix(Fix::perform(
                summary,
                Stage::Files,
                Rights::User,
                move || Ok(quota.repair()?),
            ))
        }
        Health::Healthy { hold } if hold > quota.settings().max_wait() => {
            Finding::warn(format!("Calls would give up waiting: a 429 holds them back for {} more.", human(hold)))
                .advice(format!("wait, or if the provider has relented, preflight quota reset {name}"))
        }
        Health::Healthy { .. } => Finding::pass("Its state is sound."),
    })
}

/// Returns the shortest timer around a wait: the run's, or a tool call's if the caller is a worker behind MCP.
fn shortest_timeout(cx: &Context) -> Option<(String, Duration)> {
    let run = cx.profile.run.timeout.map(|timeout| ("the run".to_owned(), timeout.0));
    let local = cx.servers().map(|(_, server)| server).filter(|server| server.is_stdio());
    let calls = local.map(|server| (format!("a tool call of {}", server.subject()), server.tool_timeout.value));
    run.into_iter().chain(calls).min_by_key(|(_, limit)| *limit)
}

fn judge_wait(name: &str, max_wait: Duration, timer: &str, limit: Duration) -> Finding {
    let facts = format!("a call may wait {}, and {timer} is ended after {}", human(max_wait), human(limit));
    if max_wait <= limit {
        return Finding::pass(text::sentence(&facts));
    }
    Finding::warn(format!("A wait for the quota could be cut off, and read as a stall: {facts}."))
        .advice(format!("set max_wait below {} in [quota.{name}], or raise that timeout", human(limit)))
}
