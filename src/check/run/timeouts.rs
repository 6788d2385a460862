//! A timer is shorter than the wait inside it.
//!
//! The run and a tool call enclose a worker's whole turn. The other timers enclose only one request or one command.

use std::time::Duration;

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
struct Rung<'a> {
    timer: Timer<'a>,
    wait: Duration,
    /// The profile gives the wait.
    stated: bool,
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let mut probes = Vec::new();
    for agent in cx.agents() {
        let finding = judge(cx, agent, &rungs(cx, agent)?);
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

fn rungs<'a>(cx: &Context, agent: &'a dyn Agent) -> Result<Vec<Rung<'a>>> {
    let rung = |timer: Timer<'a>| {
        let setting = if timer.kind == TimerKind::Command { &LONGEST_COMMAND } else { &LONGEST_REQUEST };
        let Period(wait) = cx.profile.setting(setting)?;
        Ok(Rung { wait, stated: cx.profile.states(setting), timer })
    };
    agent.timers().into_iter().map(rung).collect()
}

fn judge(cx: &Context, agent: &dyn Agent, rungs: &[Rung]) -> Finding {
    let short: Vec<_> = rungs.iter().filter(|rung| rung.timer.limit.value < rung.wait).collect();
    let ladder = ladder(cx, agent, rungs);
    if short.is_empty() {
        return Finding::pass(format!("Each timer outlasts the wait inside it.\n{ladder}"));
    }
    let lines = short.iter().map(|rung| {
        format!(
            "The {} timer fires after {}, in a wait of up to {}.\n",
            rung.timer.kind.label(),
            rung.timer.limit,
            human(rung.wait)
        )
    });
    let certain = short.iter().any(|rung| rung.stated || rung.timer.limit.value.is_zero());
    // With no wait stated, a bare minimum would be a poor limit.
    let ample = |rung: &Rung| if rung.stated { rung.wait } else { rung.wait * 10 };
    let fixes = short.iter().map(|rung| (rung.timer.raise)(ample(rung)));
    Finding::fail_if(certain, lines.collect::<String>() + &ladder).fix(Fix::all(fixes))
}

/// Every timer, the outermost first.
fn ladder(cx: &Context, agent: &dyn Agent, rungs: &[Rung]) -> String {
    let run = &cx.profile.run;
    let turn = run.longest_turn.map(|turn| format!("a turn of {turn}"));
    let shortest_call = agent.servers().iter().map(|server| server.tool_timeout.value).min();
    let outer = [("run", run.timeout.map(|timeout| timeout.0)), ("tool call", shortest_call)];
    let outer = outer.into_iter().filter_map(|(name, limit)| Some((name, limit?, turn.clone())));
    let inner = rungs
        .iter()
        .map(|rung| (rung.timer.kind.label(), rung.timer.limit.value, Some(format!("a wait of {}", human(rung.wait)))));
    let line = |(name, limit, inside): (&str, Duration, Option<String>)| {
        format!(
            "  {name:<13} {:>6}{}",
            human(limit),
            inside.map(|inside| format!("  around {inside}")).unwrap_or_default()
        )
    };
    outer.chain(inner).map(line).collect::<Vec<_>>().join("\n")
}
