//! Keys and logins. They are read, and never refreshed: a refresh token works once.

pub mod credentials;
pub mod expiry;
pub mod usage;

use super::{Cache, Context};
use crate::{
    agent::{Account, Agent},
    profile::AgentName,
};

pub fn account(cx: &Context, agent: &dyn Agent) -> &'static Account {
    static ACCOUNTS: Cache<Account, AgentName> = Cache::new();
    cx.cached(&ACCOUNTS, agent.name(), || cx.as_user(|| agent.account()))
}
