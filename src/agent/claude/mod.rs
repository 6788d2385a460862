//! claude-code.

mod account;
mod config;
mod driver;
mod hooks;
mod model;
mod permissions;
mod policy;
mod schema;
mod servers;
pub(super) mod spec;
mod spending;
mod state;
mod trace;
mod validate;

use std::time::Duration;

use config::Claude;
use serde_json::Value;

use super::{
    Account, Agent, Config, Drift, Model, OutputCap, Permissions, Problem, Sandbox, StatePath, Storage, Timer,
    TimerKind, Trust,
    units::{MILLISECOND, whole},
};
use crate::{change::Fix, host::Env};

const TEMP_DIR: &str = "CLAUDE_CODE_TMPDIR";
const REQUEST_TIMEOUT: &str = "API_TIMEOUT_MS";
const IDLE_TIMEOUT: &str = "CLAUDE_STREAM_IDLE_TIMEOUT_MS";
const COMMAND_TIMEOUT: &str = "BASH_DEFAULT_TIMEOUT_MS";
const MAX_COMMAND_TIMEOUT: &str = "BASH_MAX_TIMEOUT_MS";
const MAX_IDLE: Duration = Duration::from_secs(1800);

impl Agent for Claude {
    fn config(&self) -> Config<'_> {
        Config {
            name: self.install.agent,
            settings: &self.settings,
            env: &self.env,
            server_layers: &self.server_layers,
        }
    }

    fn set(&self, key: &[&str], value: Value) -> Fix {
        self.settings.set(key, value)
    }

    fn problems(&self) -> Vec<Problem> {
        self.validate()
    }

    fn trust(&self) -> Trust {
        Trust { granted: self.trusted, problems: self.trust_problem().into_iter().collect() }
    }

    fn permissions(&self) -> Permissions {
        Permissions { refusal: self.permission_problem(), has_unread_rules: false, root_guard: Some(self.root_guard()) }
    }

    fn sandbox(&self) -> Option<Sandbox> {
        self.find_sandbox()
    }

    fn drift(&self) -> Drift {
        let switches = ["DISABLE_AUTOUPDATER", "DISABLE_UPDATES", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"];
        let updates = !switches.iter().any(|name| self.is_on(name));
        Drift { auto_update: updates.then(|| self.set_variable(switches[0], 1)), login_shell: None }
    }

    fn storage(&self) -> Storage<'_> {
        Storage { dirs: vec![self.home.clone()], databases: None }
    }

    fn state_paths(&self) -> Vec<StatePath> {
        let shared = self.variable(TEMP_DIR).map_or_else(|| self.launch.temp_dir(), |set| set.value.into());
        let own = self.home.join("tmp");
        let relocate = (shared != own).then(|| self.set_variable(TEMP_DIR, own.display()));
        let entries = ["projects", "sessions", "session-env", "shell-snapshots"];
        let mut paths = StatePath::within(self.home.clone(), &entries, false);
        let path = shared.join(format!("claude-{}", self.launch.user.uid));
        paths.push(StatePath { path, required: true, relocate });
        paths
    }

    fn account(&self) -> Account {
        self.find_account()
    }

    fn model(&self) -> Model<'_> {
        // In 2.1.358 the variable wins over the flag.
        let effort = self.variable("CLAUDE_CODE_EFFORT_LEVEL").or_else(|| self.flags.sourced(&["--effort"]));
        let effort = effort.or_else(|| self.settings.string(&["effortLevel"]));
        Model { name: self.model_name(), effort, window: self.window() }
    }

    fn output_cap(&self, env: &Env) -> Option<OutputCap<'_>> {
        Some(self.find_output_cap(env))
    }

    fn timers(&self) -> Vec<Timer<'_>> {
        let set = move |name, limit| self.set_variable(name, whole(limit, MILLISECOND));
        // JavaScript's timers fire at once above this.
        let overflowing = |limit: Duration| if limit.as_millis() > i32::MAX as u128 { Duration::ZERO } else { limit };
        let request = self.limit(REQUEST_TIMEOUT, 600).map(overflowing);
        // This one also runs while the headers are awaited.
        let idle = self.limit(IDLE_TIMEOUT, 300).map(|idle| idle.clamp(Duration::from_secs(300), MAX_IDLE));
        vec![
            Timer::new(TimerKind::Request, request, move |limit| set(REQUEST_TIMEOUT, limit)),
            Timer::new(TimerKind::StreamIdle, idle, move |limit| match limit > MAX_IDLE {
                true => Fix::advice("shorten the provider's silences; claude-code waits 30m at most"),
                false => set(IDLE_TIMEOUT, limit),
            }),
            Timer::new(TimerKind::Command, self.limit(COMMAND_TIMEOUT, 120), move |limit| {
                match self.limit(MAX_COMMAND_TIMEOUT, 600).value < limit {
                    true => Fix::all([set(COMMAND_TIMEOUT, limit), set(MAX_COMMAND_TIMEOUT, limit)]),
                    false => set(COMMAND_TIMEOUT, limit),
                }
            }),
        ]
    }
}
