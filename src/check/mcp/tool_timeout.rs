//! A worker's turn outlasts the agent's limit on one MCP tool call.

use std::time::Duration;

use crate::{
    Result,
    agent::{Adjustment, Agent, Server},
    check::{Context, Finding, Probe},
    text::human,
};

/// With no word from the profile, only a limit that cuts off an ordinary call is worth a warning. It is raised to an hour.
const SHORT: Duration = Duration::from_secs(1);
const AMPLE: Duration = Duration::from_secs(3600);

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let longest_turn = cx.profile.run.longest_turn.map(|turn| turn.0);
    let probe = |(agent, server): (_, &Server)| {
        Probe::judged(server.subject(), judge(agent, server, longest_turn)).of_server(cx, server)
    };
    Ok(cx.servers().map(probe).collect())
}

fn judge(agent: &dyn Agent, server: &Server, longest_turn: Option<Duration>) -> Finding {
    let limit = &server.tool_timeout;
    if limit.value >= longest_turn.unwrap_or(SHORT) {
        return Finding::pass(format!("A tool call may take {}.", human(limit.value)));
    }
    let finding = match longest_turn {
        Some(turn) => {
            Finding::fail(format!("Tool calls are cut off after {limit}, but a turn may take {}.", human(turn)))
        }
        None if limit.value.is_zero() => {
            Finding::fail(format!("Every tool call times out at once: the limit is {limit}."))
        }
        None => Finding::warn(format!("Tool calls are cut off after {limit}, which few can meet.")),
    };
    finding.fix(agent.adjust(&server.name, Adjustment::ToolTimeout(longest_turn.unwrap_or(AMPLE))))
}
