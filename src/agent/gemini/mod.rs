//! gemini-cli.

mod account;
mod config;
mod driver;
mod environment;
mod permissions;
mod servers;
pub(super) mod spec;
mod trace;
mod trust;
mod validate;

use std::time::Duration;

use config::Gemini;
use serde_json::Value;

use super::{
    Account, Agent, Config, Drift, Model, OutputCap, Permissions, Problem, Sandbox, Sourced, StatePath, Storage, Timer,
    TimerKind, Trust,
    units::{MILLISECOND, SECOND, whole},
};
use crate::{change::Fix, host::Env};

const REQUEST_VARIABLE: &str = "GEMINI_API_HEADERS_TIMEOUT_MS";
const REQUEST_KEY: &[&str] = &["model", "requestTimeoutMs"];
const COMMAND_KEY: &[&str] = &["tools", "shell", "inactivityTimeout"];

impl Agent for Gemini {
    fn config(&self) -> Config<'_> {
        Config { name: self.install.agent, settings: &self.settings, env: &self.env, server_layers: &[] }
    }

    fn set(&self, key: &[&str], value: Value) -> Fix {
        match key {
            ["mcpServers", server, ..] => self.layer_of(server).set(key, value),
            _ => self.settings.set(key, value),
        }
    }

    fn problems(&self) -> Vec<Problem> {
        self.validate()
    }

    fn trust(&self) -> Trust {
        Trust { granted: self.trusted, problems: self.trust_problem().into_iter().collect() }
    }

    fn permissions(&self) -> Permissions {
        let has_unread_rules = self.mode() != Some("yolo") && self.has_policies();
        Permissions { refusal: self.permission_problem(), has_unread_rules, root_guard: None }
    }

    fn sandbox(&self) -> Option<Sandbox> {
        self.find_sandbox()
    }

    fn drift(&self) -> Drift {
        let key = ["general", "enableAutoUpdate"];
        let updates = self.settings.get(&key).is_none_or(|on| *on.value != false);
        Drift { auto_update: updates.then(|| self.settings.set(&key, false)), login_shell: None }
    }

    fn storage(&self) -> Storage<'_> {
        Storage { dirs: vec![self.home.clone()], databases: None }
    }

    fn state_paths(&self) -> Vec<StatePath> {
        StatePath::within(self.home.clone(), &["tmp", "history"], true)
    }

    fn account(&self) -> Account {
        self.find_account()
    }

    fn model(&self) -> Model<'_> {
        let chosen = self.flags.sourced(&["-m", "--model"]).or_else(|| Sourced::variable(&self.env, "GEMINI_MODEL"));
        Model { name: chosen.or_else(|| self.settings.string(&["model", "name"])), effort: None, window: None }
    }

    /// Its requests carry no cap, unless an override for every model or for this one sets it.
    fn output_cap(&self, _: &Env) -> Option<OutputCap<'_>> {
        let model = self.model().name.map(|model| model.value);
        let applies = |entry: &&Value| {
            let wanted = entry["match"].as_object();
            wanted.is_some_and(|wanted| {
                wanted.iter().all(|(key, name)| key == "model" && name.as_str() == model.as_deref())
            })
        };
        let cap = |entry: &Value| entry["modelConfig"]["generateContentConfig"]["maxOutputTokens"].as_u64();
        let tokens = ["customOverrides", "overrides"].into_iter().find_map(|list| {
            let entries = self.settings.get(&["modelConfigs", list])?;
            entries.and_then(|entries| entries.as_array()?.iter().rev().filter(applies).find_map(cap))
        })?;
        let advice = |tokens| format!("raise maxOutputTokens under modelConfigs to {tokens}, or remove it");
        Some(OutputCap { tokens, raise: Box::new(move |tokens, _| Fix::advice(advice(tokens))) })
    }

    fn timers(&self) -> Vec<Timer<'_>> {
        let set = self.settings.duration(REQUEST_KEY, MILLISECOND).filter(|limit| !limit.value.is_zero());
        let set = Sourced::milliseconds(&self.env, REQUEST_VARIABLE).or(set);
        let request = set.unwrap_or_else(|| self.install.default_seconds(60));
        let is_inherited = request.is_inherited();
        let raise = move |limit: Duration| match is_inherited {
            true => self.launch.export(REQUEST_VARIABLE, &whole(limit, MILLISECOND).to_string()),
            false => self.settings.set(REQUEST_KEY, whole(limit, MILLISECOND)),
        };
        let least_idle = self.install.default_seconds(300);
        let idle = if request.value > least_idle.value { request.clone() } else { least_idle };
        let mut timers =
            vec![Timer::new(TimerKind::Request, request, raise), Timer::new(TimerKind::StreamIdle, idle, raise)];

        // This one counts only a command's silence, and 0 turns it off.
        let command = self.settings.duration(COMMAND_KEY, SECOND).unwrap_or_else(|| self.install.default_seconds(300));
        if !command.value.is_zero() {
            let raise = |limit| self.settings.set(COMMAND_KEY, whole(limit, SECOND));
            timers.push(Timer::new(TimerKind::Command, command, raise));
        }
        timers
    }
}
