//! The supervisor takes over the tools that its worker has chosen.

use std::{collections::BTreeMap, fs::File};

use crate::{Error, Result, agent::Launch, host::Env, profile::Profile, store::Environment, text::Secret};

/// A worker's lease ends with it, so a `gc` can come before the supervisor has its own.
const ATTEMPTS: usize = 3;

/// Returns the command's launch and the lease of its tools, or `None` if those have just been removed.
pub fn launch(
    profile: &Profile,
    secrets: BTreeMap<String, Secret>,
    tools: Option<Environment>,
) -> Result<Option<(Launch, Option<File>)>> {
    let mut launch = Launch::new(profile, &Env::current(), secrets)?;
    // With its check skipped, the command would otherwise run with our own rights.
    if !launch.user_exists {
        let message = format!("the run's user, {}, does not exist", launch.user.name);
        return Err(Error::new(message).hint("create the account, or correct run.user"));
    }
    launch.use_tools(tools)?;
    let is_present = || launch.actor.act(|| Ok(launch.tools.as_ref().is_none_or(Environment::is_present)));
    // Only the store's owner could make the lease's file again.
    if !is_present()? {
        return Ok(None);
    }
    let lease = launch.lease_tools()?;
    Ok(is_present()?.then_some((launch, lease)))
}

/// Repeats `attempt` while it returns `None`, as it is to when [`launch`] does.
pub fn until_leased<T>(attempt: impl Fn() -> Result<Option<T>>) -> Result<T> {
    let lost = || Error::new("the tools are not in the store").hint("`preflight --only tool` says what is amiss");
    (0..ATTEMPTS).find_map(|_| attempt().transpose()).unwrap_or_else(|| Err(lost()))
}
