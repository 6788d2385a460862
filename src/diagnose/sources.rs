//! The one list of the programs whose traces are read.

use crate::{kitsoki, meter, profile::AgentName, trace::TraceSource};

/// Returns them in the order in which messages name them.
pub fn all() -> impl Iterator<Item = &'static TraceSource> {
    let agents = AgentName::ALL.into_iter().rev().filter_map(|agent| agent.spec().trace_source);
    agents.chain([&kitsoki::TRACE_SOURCE, &meter::TRACE_SOURCE])
}

pub fn not_a_trace() -> String {
    let mut names: Vec<_> = all().map(|source| source.name).collect();
    let last = names.pop().unwrap_or_default();
    format!("not a trace of {} or {last}, nor an agent's error message", names.join(", "))
}

pub fn recording_hint() -> String {
    let commands: Vec<_> = all().filter_map(|source| source.command).collect();
    format!("record a trace with `{}`", commands.join("` or `"))
}
