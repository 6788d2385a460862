//! opencode.

mod account;
mod choice;
mod config;
mod driver;
mod files;
mod limits;
mod permissions;
mod servers;
pub(super) mod spec;
mod trace;
mod validate;

use std::path::PathBuf;

use config::Opencode;
use serde_json::Value;

use super::{
    Account, Agent, Config, Databases, Drift, Model, OutputCap, Permissions, Problem, Sandbox, Sourced, StatePath,
    Storage, Timer, TimerKind, Trust,
    units::{MILLISECOND, whole},
};
use crate::{
    change::Fix,
    host::{Env, fs},
};

const COMMAND_LIMIT: &str = "OPENCODE_EXPERIMENTAL_BASH_DEFAULT_TIMEOUT_MS";

impl Agent for Opencode {
    fn config(&self) -> Config<'_> {
        Config { name: self.install.agent, settings: &self.settings, env: &self.launch.env, server_layers: &[] }
    }

    fn set(&self, key: &[&str], value: Value) -> Fix {
        match self.server_keys().into_iter().find(|server| key.starts_with(server)) {
            Some(server) => self.layer_of(&server).set(key, value),
            None => self.settings.set(key, value),
        }
    }

    fn problems(&self) -> Vec<Problem> {
        self.validate()
    }

    /// It has no notion of trust.
    fn trust(&self) -> Trust {
        Trust::default()
    }

    fn permissions(&self) -> Permissions {
        Permissions { refusal: self.permission_problem(), ..Permissions::default() }
    }

    fn sandbox(&self) -> Option<Sandbox> {
        None
    }

    fn drift(&self) -> Drift {
        let updates = self.settings.get(&["autoupdate"]).is_none_or(|on| *on.value == true)
            && !files::is_on(&self.launch.env, "OPENCODE_DISABLE_AUTOUPDATE");
        Drift { auto_update: updates.then(|| self.settings.set(&["autoupdate"], false)), login_shell: None }
    }

    fn storage(&self) -> Storage<'_> {
        let dirs = self.dirs();
        // Its logins are in the same directory, so a person must move them.
        let move_to = Box::new(|dir: PathBuf| {
            let dir = dir.display();
            Fix::advice(format!("while it is idle, move its data into {dir}, and export that as XDG_DATA_HOME"))
        });
        Storage { databases: Some(Databases { dir: dirs[0].clone(), move_to }), dirs: dirs.into() }
    }

    fn state_paths(&self) -> Vec<StatePath> {
        let [data, config, state, cache] = self.dirs();
        let required = |path| StatePath { path, required: true, relocate: None };
        let mut paths = StatePath::within(data, &["log", "opencode.db"], true);
        paths.extend([state, cache].map(required));
        // Its configuration's directory need only exist.
        if !fs::is_visible(&config) {
            paths.push(required(config));
        }
        paths
    }

    fn account(&self) -> Account {
        self.find_account()
    }

    fn model(&self) -> Model<'_> {
        Model { name: self.model_name(), effort: None, window: self.window() }
    }

    fn output_cap(&self, env: &Env) -> Option<OutputCap<'_>> {
        Some(self.find_output_cap(env))
    }

    fn timers(&self) -> Vec<Timer<'_>> {
        let request = self.provider_timer(TimerKind::Request, &["headerTimeout", "timeout"]);
        let idle = self.provider_timer(TimerKind::StreamIdle, &["chunkTimeout"]);
        let limit = Sourced::milliseconds(&self.launch.env, COMMAND_LIMIT);
        let raise = |limit| self.launch.export(COMMAND_LIMIT, &whole(limit, MILLISECOND).to_string());
        let command = Timer::new(TimerKind::Command, limit.unwrap_or_else(|| self.install.default_seconds(120)), raise);
        request.into_iter().chain(idle).chain([command]).collect()
    }
}
