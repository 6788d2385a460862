//! A run for no tokens: the real agents, or any harness, against a scripted model.
//!
//! The worker makes a `scenario`: `setup` asks each agent's driver how to start it, `redirect` points its configuration
//! at the scripted model and at a `proxy` for each MCP server, and `scrub` removes the keys. In a `sandbox`, `job` or
//! `harness` then holds the `conversation` with the program. `scorer` runs afterwards, outside. `agents`
//! gives every command the real agents' verdict, and `proof` remembers a pass.

mod agents;
mod cap;
mod cast;
mod chain;
mod conversation;
mod endpoint;
mod example;
mod explain;
mod harness;
mod job;
mod limits;
mod mailbox;
mod output;
mod proof;
pub mod proxy;
mod redirect;
mod repository;
mod sandbox;
mod scenario;
pub mod scorer;
mod scrub;
mod setup;

pub use agents::{Evidence, Rehearsal, is_reported, prints_version};
pub use explain::advise;
pub use harness::{Fault, all as with_harness};
pub use mailbox::ProxyId;
pub use proof::prefetch;
pub use sandbox::SandboxedRehearsal;
