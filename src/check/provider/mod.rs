//! The model's provider, asked something that costs nothing.

pub mod exchange;
pub mod rate_limit;
pub mod reachable;
