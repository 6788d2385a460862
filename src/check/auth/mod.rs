//! Keys and logins. They are read, and never refreshed: a refresh token works once.

mod credentials;
mod expiry;

use super::{Cache, Check, CheckId, Context};
use crate::{
    agent::{Account, Agent},
    profile::AgentName,
};

pub const CHECKS: &[Check] = &[
    Check::new(CheckId::AUTH_CREDENTIALS, credentials::probes),
    Check::new(CheckId::AUTH_EXPIRY, expiry::probes).of_machine(),
];

pub fn account(cx: &Context, agent: &dyn Agent) -> &'static Account {
    static ACCOUNTS: Cache<Account, AgentName> = Cache::new();
    cx.cached(&ACCOUNTS, agent.name(), || cx.as_user(|| agent.account()))
}
