//! A tool needs a person's approval, and a headless run has nobody to ask.

use super::handshake::Handshake;
use crate::{
    Result,
    agent::{Adjustment, Agent, Server, Tool, ToolStatus},
    check::{CheckId, Context, Finding, Probe, agent::problems::unread_rules},
    text,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    Ok(cx.servers().map(|(agent, server)| super::handshake_probe(cx, agent, server, judge)).collect())
}

fn judge(cx: &Context, agent: &dyn Agent, server: &Server, handshake: &Handshake) -> Finding {
    // Unless the profile gives the launcher's flags, they may well skip every approval.
    let certain = cx.profile.run.flags.contains_key(&server.agent);
    let needs_approval =
        |tool: &&Tool| matches!(agent.tool_status(server, tool), ToolStatus::Sent { needs_approval: true, .. });
    let refused: Vec<_> = handshake.tools.iter().filter(needs_approval).map(|tool| &tool.name).collect();
    if refused.is_empty() && agent.permissions().has_unread_rules {
        return unread_rules(agent);
    } else if refused.is_empty() {
        return Finding::pass("Its tools run unasked.");
    }
    let unless = if certain { "" } else { ", unless the launcher skips approvals" };
    let tools = text::some_of(&refused, 2);
    let message =
        format!("Calls that need approval ({tools}) would be refused{unless}: a headless run has nobody to ask.");
    // A rehearsal passes if any one of the tools can be called.
    let stops = (refused.len() == handshake.tools.len()).then_some(CheckId::REHEARSE_CALL);
    Finding::fail_if(certain, message).fix(agent.adjust(&server.name, Adjustment::Approve)).predicts(stops)
}
