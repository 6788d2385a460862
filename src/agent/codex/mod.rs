//! codex.

mod account;
mod config;
mod driver;
mod duplicates;
mod sandbox;
mod servers;
pub(super) mod spec;
mod trace;
mod trust;
mod validate;

use std::path::PathBuf;

use config::Codex;
use serde_json::Value;

use super::{
    Account, Agent, Config, Databases, Drift, Model, OutputCap, Permissions, Problem, Sandbox, StatePath, Storage,
    Timer, TimerKind, Trust, Window, WindowSource,
    units::{MILLISECOND, whole},
};
use crate::{
    change::{Fix, format::lookup},
    host::{Env, fs},
};

impl Agent for Codex {
    fn config(&self) -> Config<'_> {
        let server_layers = std::slice::from_ref(&self.requirements);
        Config { name: self.install.agent, settings: &self.settings, env: &self.env, server_layers }
    }

    fn set(&self, key: &[&str], value: Value) -> Fix {
        match key {
            ["mcp_servers", server, field @ ..] if self.is_defined(server) => {
                self.place_in(server, field).set(key, value)
            }
            _ => self.settings.set(key, value),
        }
    }

    fn problems(&self) -> Vec<Problem> {
        self.validate()
    }

    fn trust(&self) -> Trust {
        Trust { granted: self.entry.is_trusted(), problems: self.trust_problems() }
    }

    fn permissions(&self) -> Permissions {
        Permissions { refusal: self.forbidden_mode(), ..Permissions::default() }
    }

    fn sandbox(&self) -> Option<Sandbox> {
        self.find_sandbox()
    }

    fn drift(&self) -> Drift {
        let key = ["allow_login_shell"];
        let is_allowed = self.settings.get(&key).is_none_or(|allowed| allowed.value != false);
        let sets_path = self.settings.get(&["shell_environment_policy", "set", "PATH"]).is_some();
        Drift { auto_update: None, login_shell: (is_allowed && !sets_path).then(|| self.settings.set(&key, false)) }
    }

    fn storage(&self) -> Storage<'_> {
        let move_to = Box::new(|dir: PathBuf| self.settings.set(&["sqlite_home"], dir.to_string_lossy()));
        Storage { dirs: vec![self.home.clone()], databases: Some(Databases { dir: self.database_dir(), move_to }) }
    }

    fn state_paths(&self) -> Vec<StatePath> {
        let mut paths = StatePath::within(self.home.clone(), &[], true);
        for path in fs::list(&self.database_dir()).unwrap_or_default() {
            if path.extension().is_some_and(|extension| extension == "sqlite") {
                paths.push(StatePath { path, required: true, relocate: None });
            }
        }
        paths.push(StatePath { path: self.home.join("sessions"), required: false, relocate: None });
        paths
    }

    fn account(&self) -> Account {
        self.find_account()
    }

    fn model(&self) -> Model<'_> {
        let name = self.settings.string(&["model"]);
        let window = name.as_ref().map(|name| self.window(&name.value));
        Model { name, effort: self.settings.string(&["model_reasoning_effort"]), window }
    }

    fn output_cap(&self, _: &Env) -> Option<OutputCap<'_>> {
        None
    }

    fn timers(&self) -> Vec<Timer<'_>> {
        let key = ["model_providers", self.provider(), "stream_idle_timeout_ms"];
        let idle = self.settings.duration(&key, MILLISECOND).unwrap_or_else(|| self.install.default_seconds(300));
        let raise = move |limit| {
            let provider = &key[..2];
            let limit = whole(limit, MILLISECOND);
            match self.settings.get(provider) {
                Some(_) => self.settings.place_beside(&key, |tree| lookup(tree, provider).is_some()).set(&key, limit),
                None => Fix::advice(format!(
                    "define a provider of your own with stream_idle_timeout_ms = {limit}; a built-in one cannot be changed"
                )),
            }
        };
        vec![Timer::new(TimerKind::StreamIdle, idle, raise)]
    }
}

impl Codex {
    fn database_dir(&self) -> PathBuf {
        let moved = self.settings.text(&["sqlite_home"]).or(self.env.non_empty("CODEX_SQLITE_HOME"));
        moved.map_or(self.home.clone(), |dir| self.home.join(self.launch.user.expand(dir)))
    }

    fn window(&self, model: &str) -> Window<'_> {
        let base_url =
            self.settings.text(&["model_providers", self.provider(), "base_url"]).or(match self.provider() {
                "ollama" => self.env.non_empty("CODEX_OSS_BASE_URL").or(Some("http://localhost:11434/v1")),
                _ => self.settings.text(&["openai_base_url"]),
            });
        let key = ["model_context_window"];
        let set = self.settings.get(&key).and_then(|set| set.and_then(Value::as_u64));
        let is_known = (model.contains("gpt-") && !model.contains("gpt-oss"))
            || model.contains("codex")
            || self.settings.get(&["model_catalog_json"]).is_some();
        Window {
            model: model.into(),
            size: WindowSource::of(set, is_known, Some(272_000)),
            set_size: Box::new(move |tokens| self.settings.set(&key, tokens)),
            first_request: 11_000,
            base_url: base_url.map(str::to_owned),
        }
    }
}
