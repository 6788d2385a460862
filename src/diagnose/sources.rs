//! The one list of the programs whose traces are read.

use crate::{
    harness::{inspect, mini_swe_agent},
    kitsoki, meter,
    profile::AgentName,
    trace::{JsonObject, TraceReader, TraceSource},
};

/// Returns them in the order in which messages name them.
pub fn all() -> impl Iterator<Item = &'static TraceSource> {
    let agents = AgentName::ALL.into_iter().rev().map(|agent| agent.spec().trace_source);
    agents.chain([&mini_swe_agent::TRACE_SOURCE, &inspect::TRACE_SOURCE, &kitsoki::TRACE_SOURCE, &meter::TRACE_SOURCE])
}

/// Returns the reader for a trace that holds this record, if that is particular to one format.
pub fn reader_of(record: &JsonObject) -> Option<Box<dyn TraceReader>> {
    all().find_map(|source| (source.recognise)(record))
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
