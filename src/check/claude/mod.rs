//! Faults that claude-code alone has.

pub mod root_sandbox;
