//! A tool's name or schema, or the number of tools, is more than the agent or its provider takes.

use super::handshake::{self, Handshake, UnaskedTools};
use crate::{
    Result,
    agent::{Adjustment, Agent, Server, ToolLimit, ToolStatus},
    check::{Context, Finding, Probe},
    text,
};

const MAX_NAMED: usize = 5;

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let each = cx.servers().map(|(agent, server)| super::handshake_probe(cx, agent, server, judge));
    let all = cx.agents().filter(|agent| !agent.servers().is_empty()).filter_map(|agent| {
        let limit = agent.name().spec().tool_limit.as_ref()?;
        Some(Probe::new(agent.name(), move || count(cx, agent, limit)).of_agent(agent.name()))
    });
    Ok(each.chain(all).collect())
}

fn judge(_: &Context, agent: &dyn Agent, server: &Server, handshake: &Handshake) -> Finding {
    let name = agent.name();
    let mut dropped = Vec::new();
    let mut doubtful = Vec::new();
    for tool in &handshake.tools {
        match agent.tool_status(server, tool) {
            ToolStatus::RejectsAll(reason) => {
                let message = format!("{name} would run without any of its tools, since {} {reason}.", tool.name);
                return Finding::fail(message).advice("update or mend the server");
            }
            ToolStatus::Dropped(reason) => dropped.push((tool.name.as_str(), reason)),
            ToolStatus::Sent { warning: Some(reason), .. } => doubtful.push((tool.name.as_str(), reason)),
            ToolStatus::Sent { warning: None, .. } | ToolStatus::Hidden => {}
        }
    }
    let list = |tools: &[(&str, String)]| {
        let lines =
            tools.iter().take(MAX_NAMED).map(|(tool, reason)| format!("\n{} {reason}.", text::shorten(tool, 80)));
        (text::count(tools.len(), "tool"), lines.collect::<String>())
    };
    if !doubtful.is_empty() {
        let (count, lines) = list(&doubtful);
        let names: Vec<_> = doubtful.iter().map(|(tool, _)| *tool).collect();
        Finding::warn(format!("Some providers reject every request, even a greeting, for {count}.{lines}"))
            .fix(agent.adjust(&server.name, Adjustment::Hide(&names)))
    } else if !dropped.is_empty() {
        let (count, lines) = list(&dropped);
        Finding::warn(format!("{name} will leave out {count}, without a word.{lines}"))
            .advice("update or mend the server")
    } else if let Some(UnaskedTools { count, reason }) = &handshake.unasked {
        Finding::warn(format!("{name} will not get {}, since {reason}.", text::count(*count, "tool")))
            .advice("update or mend the server")
    } else {
        Finding::pass("Its tools have names and schemas that providers take.")
    }
}

fn count(cx: &Context, agent: &'static dyn Agent, &ToolLimit { max, certain }: &ToolLimit) -> Result<Finding> {
    let mut total = 0;
    for server in agent.servers() {
        let tools = handshake::of(cx, server)?.result.iter().flat_map(|handshake| &handshake.tools);
        total += tools.filter(|tool| matches!(agent.tool_status(server, tool), ToolStatus::Sent { .. })).count();
    }
    if total <= max {
        return Ok(Finding::pass(format!("The servers that answered offer {}.", text::count(total, "tool"))));
    }
    let name = agent.name();
    let who = if certain { "Its provider" } else { "Some providers" };
    let message =
        format!("{who} will reject every request: {name}'s servers offer {total} tools, and there is room for {max}.");
    Ok(Finding::fail_if(certain, message).advice("keep only the servers and tools that the run needs"))
}
