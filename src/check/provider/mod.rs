//! The model's provider, asked something that costs nothing.

pub mod answer;
mod caller;
pub mod exchange;
pub mod rate_limit;
pub mod reachable;
mod shared;

pub use caller::Caller;
