//! A timer is shorter than the wait inside it.
//!
//! The run and a tool call enclose a worker's whole turn. The other timers enclose only one request or one command.

use std::time::Duration;

use itertools::Itertools;

use crate::{
    Result,
    agent::{Agent, Timer, TimerKind},
    change::Fix,
    check::{
        Context, Finding, Probe,
        settings::run_timeouts::{LONGEST_COMMAND, LONGEST_REQUEST},
    },
    text::{Period, human},
};

/// One timer, and the longest wait inside it.
struct TimedWait<'a> {
    timer: Timer<'a>,
    wait: Duration,
    /// The profile gives the wait.
    stated: bool,
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let mut probes = Vec::new();
    for agent in cx.agents() {
        let finding = judge(cx, agent, &timed_waits(cx, agent)?);
        probes.push(Probe::judged(agent.name(), finding).of_agent(agent.name()));
    }
    if let (Some(timeout), Some(turn)) = (cx.profile.run.timeout, cx.profile.run.longest_turn) {
        let finding = match timeout >= turn {
            true => Finding::pass(format!("The run may take {timeout}, and a turn {turn}.")),
            false => Finding::fail(format!("The run is ended after {timeout}, but one turn may take {turn}."))
                .advice("raise run.timeout, or lower run.longest_turn"),
        };
        probes.push(Probe::judged("run", finding));
    }
    Ok(probes)
}

fn timed_waits<'a>(cx: &Context, agent: &'a dyn Agent) -> Result<Vec<TimedWait<'a>>> {
    let timed = |timer: Timer<'a>| {
        let setting = if timer.kind == TimerKind::Command { &LONGEST_COMMAND } else { &LONGEST_REQUEST };
        let Period(wait) = cx.profile.setting(setting)?;
        Ok(TimedWait { wait, stated: cx.profile.states(setting), timer })
    };
    agent.timers().into_iter().map(timed).collect()
}

fn judge(cx: &Context, agent: &dyn Agent, timed_waits: &[TimedWait]) -> Finding {
    let short: Vec<_> = timed_waits.iter().filter(|timed| timed.timer.limit.value < timed.wait).collect();
    let timer_table = timer_table(cx, agent, timed_waits);
    if short.is_empty() {
        return Finding::pass(format!("Each timer outlasts the wait inside it.\n{timer_table}"));
    }
    let lines = short.iter().map(|timed| {
        let Timer { kind, limit, .. } = &timed.timer;
        format!("The {kind} timer fires after {limit}, in a wait of up to {}.\n", human(timed.wait))
    });
    let certain = short.iter().any(|timed| timed.stated || timed.timer.limit.value.is_zero());
    // With no wait stated, a bare minimum would be a poor limit.
    let ample = |timed: &TimedWait| if timed.stated { timed.wait } else { timed.wait * 10 };
    let fixes = short.iter().map(|timed| (timed.timer.raise)(ample(timed)));
    Finding::fail_if(certain, lines.collect::<String>() + &timer_table).fix(Fix::all(fixes))
}

/// Lists every timer on a line, the outermost first.
fn timer_table(cx: &Context, agent: &dyn Agent, timed_waits: &[TimedWait]) -> String {
    let run = &cx.profile.run;
    let turn = run.longest_turn.map(|turn| format!("a turn of {turn}"));
    let shortest_call = agent.servers().iter().map(|server| server.tool_timeout.value).min();
    let outer = [("run", run.timeout.map(|timeout| timeout.0)), ("tool call", shortest_call)];
    let outer = outer.into_iter().filter_map(|(name, limit)| Some((name.into(), limit?, turn.clone())));
    let inner = timed_waits.iter().map(|timed| {
        (timed.timer.kind.to_string(), timed.timer.limit.value, Some(format!("a wait of {}", human(timed.wait))))
    });
    let line = |(name, limit, inside): (String, Duration, Option<String>)| {
        let around = inside.map(|inside| format!("  around {inside}")).unwrap_or_default();
        format!("  {name:<13} {:>6}{around}", human(limit))
    };
    outer.chain(inner).map(line).join("\n")
}
