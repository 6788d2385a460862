//! The keys that a run has at hand, for masking what it wrote.

use super::{Flags, Install, Launch, load};
use crate::{
    host::fs,
    profile::{AgentName, stored_secret_path},
    text::{Secret, secret},
};

/// Has masking learn the secrets that `apply` stored for the run's user, and the keys in each agent's settings and
/// login. A check learns them as it goes; this is for commands that only quote. What cannot be read is passed over.
pub fn remember_keys(launch: &'static Launch) {
    let _ = launch.actor.act(|| {
        launch.env.iter().for_each(|(name, value)| secret::remember_if_named(name, value));
        for stored in fs::list(&stored_secret_path(&launch.user.home, "")).unwrap_or_default() {
            fs::read(&stored).unwrap_or_default().map(Secret::from);
        }
        for name in AgentName::ALL {
            let install = Box::leak(Box::new(Install::find(name, launch)));
            let agent = load(install, launch, Flags::default());
            agent.account();
            agent.servers();
        }
        Ok(())
    });
}
