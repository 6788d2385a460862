//! The model's provider, asked something that costs nothing.

pub mod rate_limit;
pub mod reachable;
pub mod visit;
