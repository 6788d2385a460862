//! Finds the keys that a run could have used, so that they are masked in what it wrote.

use super::{Flags, Installation, Launch, load};
use crate::{
    host::fs,
    profile::{AgentName, stored_secret_path},
    text::{Secret, secret},
};

/// Registers for masking the secrets that `apply` stored for the run's user, and the keys in each agent's settings and
/// login. This is for commands that quote a run without checking the host. What cannot be read is skipped.
pub fn remember_keys(launch: &'static Launch) {
    let _ = launch.actor.act(|| {
        for (name, value) in launch.env.iter() {
            secret::remember_if_named(name, value);
        }
        // A `Secret` registers its value as it is made, and so does a layer as it is read.
        for stored in fs::list(&stored_secret_path(&launch.user.home, "")).unwrap_or_default() {
            fs::read(&stored).unwrap_or_default().map(Secret::from);
        }
        for name in AgentName::ALL {
            let install = Box::leak(Box::new(Installation::find(name, launch)));
            let agent = load(install, launch, Flags::default());
            agent.account();
            agent.servers();
        }
        Ok(())
    });
}
