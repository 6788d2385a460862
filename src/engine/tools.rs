//! Gets a profile's tools ready for a command that uses them and puts nothing in force.

use std::fs::File;

use super::Engine;
use crate::{
    Result,
    agent::Launch,
    host::progress,
    store::{BuildOptions, Environment, Store, Toolset},
};

impl Engine {
    /// Builds the profile's tools if they are missing, or with `repairs` also if they are altered. Returns the launch
    /// that has them, and their lease.
    pub fn launch_with_tools(&self, repairs: bool) -> Result<(Launch, Option<File>)> {
        let launch = self.launch()?;
        let Some(toolset) = launch.toolset.clone().filter(|toolset| toolset.store == Store::own(&self.env)) else {
            let lease = launch.lease_tools()?;
            return Ok((launch, lease));
        };
        self.validate_lock()?;
        let environment = match toolset.environment() {
            Some(environment) => environment,
            None => self.build(&toolset, &launch)?,
        };
        // The lease comes before the build, since a `gc` may be waiting for that to end.
        toolset.store.create()?;
        let lease = toolset.store.lease(&environment.id)?;
        if !environment.is_present() || (repairs && toolset.closure.is_some()) {
            self.build(&toolset, &launch)?;
        } else if toolset.closure.is_some() {
            return Ok((launch, Some(lease)));
        }
        Ok((self.launch()?, Some(lease)))
    }

    fn build(&self, toolset: &Toolset, launch: &Launch) -> Result<Environment> {
        progress::say("building the profile's tools");
        let options = BuildOptions { offline: self.request.options.offline, verify: self.request.options.verify };
        let env = self.profile.fetching_env(&self.env).out_of_reach_of(&launch.actor);
        toolset.build(env, options).map_err(|error| error.at("the profile's tools cannot be built"))
    }
}
