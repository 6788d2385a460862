//! opencode: its limits.

mod account;
mod driver;
mod files;
mod permissions;
mod servers;
pub(super) mod spec;
mod validate;

use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
    time::Duration,
};

use serde_json::Value;

use super::{
    Account, Adjustment, Agent, Belief, Export, Flags, Install, Launch, Layers, Offer, Problem, Risk, Server, Sourced,
    Timer, Tool, Window, Written,
    server::{MILLISECOND, whole},
    tool::too_long,
};
use crate::{
    change::Fix,
    host::{Env, fs},
    profile::AgentName,
};

const OUTPUT_CAP: &str = "OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX";
const COMMAND_LIMIT: &str = "OPENCODE_EXPERIMENTAL_BASH_DEFAULT_TIMEOUT_MS";

pub struct Opencode {
    install: &'static Install,
    launch: &'static Launch,
    flags: Flags,
    /// The session's folder, which `--dir` moves.
    folder: PathBuf,
    settings: Layers,
    servers: OnceLock<Vec<Server>>,
}

impl Opencode {
    pub fn load(install: &'static Install, launch: &'static Launch, flags: Flags) -> Self {
        let folder: PathBuf = launch.workspace.join(flags.value(&["--dir"]).unwrap_or("")).components().collect();
        let settings = files::layers(launch, &folder);
        Self { install, launch, flags, folder, settings, servers: OnceLock::new() }
    }

    fn folders(&self) -> [PathBuf; 4] {
        let places = [("DATA", ".local/share"), ("CONFIG", ".config"), ("STATE", ".local/state"), ("CACHE", ".cache")];
        places.map(|(kind, default)| self.launch.env.xdg(kind, &self.launch.user.home, default).join("opencode"))
    }

    /// The agent, in opencode's sense, that takes the prompt.
    fn role(&self) -> &str {
        self.flags.value(&["--agent"]).or(self.settings.text(&["default_agent"])).unwrap_or("build")
    }

    /// The provider and its model. With no model named, a lone configured provider is the one.
    fn choice(&self) -> Option<(String, String)> {
        if let Some(model) = self.model() {
            return model.value.split_once('/').map(|(provider, model)| (provider.into(), model.into()));
        }
        let mut providers = self.settings.names(&["provider"]);
        let provider = providers.next().filter(|_| providers.next().is_none())?;
        let model = self.settings.names(&["provider", provider, "models"]).next();
        Some((provider.into(), model.unwrap_or_default().into()))
    }

    /// `context` or `output`, as the configuration states it for the model. Zero stands for unknown.
    fn model_limit(&self, which: &str) -> Option<Sourced<u64>> {
        let (provider, model) = self.choice()?;
        let limit = self.settings.get(&["provider", &provider, "models", &model, "limit", which])?;
        limit.and_then(|limit| limit.as_u64().filter(|limit| *limit > 0))
    }

    /// The most that it sends for any model.
    fn highest_cap(&self, started_in: &Env) -> Sourced<u64> {
        let set = Sourced::variable(started_in, OUTPUT_CAP);
        let set = set.and_then(|cap| cap.and_then(|cap| cap.parse().ok().filter(|cap| *cap > 0)));
        set.unwrap_or_else(|| self.install.by_default(32_000))
    }

    /// One of the provider's limits, and the name of its option. `false` turns one off.
    fn provider_limit(&self, option: &'static str) -> Option<(&'static str, Sourced<Duration>)> {
        let provider = self.choice().unwrap_or_default().0;
        let key = ["provider", &provider, "options", option];
        let default =
            || (option != "timeout" && self.settings.get(&key).is_none()).then(|| self.install.default_seconds(300));
        Some((option, self.settings.duration(&key, MILLISECOND).or_else(default)?))
    }

    fn provider_limits(&self, timer: Timer) -> impl Iterator<Item = (&'static str, Sourced<Duration>)> {
        let options: &[_] = if timer == Timer::Request { &["headerTimeout", "timeout"] } else { &["chunkTimeout"] };
        options.iter().filter_map(|option| self.provider_limit(option))
    }
}

impl Agent for Opencode {
    fn name(&self) -> AgentName {
        AgentName::Opencode
    }

    fn settings(&self) -> &Layers {
        &self.settings
    }

    fn set(&self, key: &[&str], value: Value) -> Fix {
        let server = self.server_keys().into_iter().find(|server| key.starts_with(server));
        server.map_or_else(|| self.settings.place(key), |server| self.layer_of(&server)).set(key, value)
    }

    fn problems(&self) -> Vec<Problem> {
        self.validate()
    }

    fn refusal(&self) -> Option<Problem> {
        self.permission_problem()
    }

    fn stop_updates(&self) -> Option<Fix> {
        let updates = self.settings.get(&["autoupdate"]).is_none_or(|on| *on.value == true);
        (updates && !files::is_on(&self.launch.env, "OPENCODE_DISABLE_AUTOUPDATE"))
            .then(|| self.set(&["autoupdate"], false.into()))
    }

    fn env(&self) -> &Env {
        &self.launch.env
    }

    fn state_folders(&self) -> Vec<PathBuf> {
        self.folders().into()
    }

    fn database_folder(&self) -> Option<PathBuf> {
        self.folders().into_iter().next()
    }

    // Its logins are in the same folder, so a person must move them.
    fn move_databases(&self, folder: &Path) -> Fix {
        Fix::advice(format!(
            "while it is idle, move its data into {}, and export that as XDG_DATA_HOME",
            folder.display()
        ))
    }

    /// Its configuration need only exist.
    fn written(&self) -> Vec<Written> {
        let [data, config, state, cache] = self.folders();
        let folders = [Some(state), Some(cache), Some(config).filter(|config| !fs::is_visible(config))];
        let mut places = Written::within(data, "log opencode.db", true);
        places.extend(folders.into_iter().flatten().flat_map(|folder| Written::within(folder, "", true)));
        places
    }

    fn account(&self) -> Account {
        self.find_account()
    }

    fn model(&self) -> Option<Sourced<String>> {
        let set =
            || self.settings.string(&["agent", self.role(), "model"]).or_else(|| self.settings.string(&["model"]));
        let chosen = self.flags.sourced(&["-m", "--model"]).or_else(set)?;
        Some(chosen.map(|model| files::with_variables(&model, &self.launch.env)))
    }

    fn window(&self) -> Option<Window> {
        let (provider, model) = self.choice()?;
        let own = &self.settings.merged["provider"][&provider];
        let base_url = own["options"]["baseURL"].as_str().map(|url| files::with_variables(url, &self.launch.env));
        // Its catalogue has the models of every provider but those that a configuration brings.
        let size = Belief::of(self.model_limit("context"), own["npm"].is_null(), None);
        let model = own["models"][&model]["id"].as_str().map_or(model.clone(), str::to_owned);
        Some(Window { model, size, first_request: 8000, base_url })
    }

    /// It demands both limits, and keeps the output's share of the context free.
    fn set_window(&self, tokens: u64) -> Fix {
        let (provider, model) = self.choice().unwrap_or_default();
        let key = ["provider", &provider, "models", &model, "limit"];
        let (place, output) = (self.settings.place(&key), (tokens / 4).min(32_000));
        let output = place.get(&[&key[..], &["output"]].concat()).is_none().then(|| ("output", output.into()));
        place.replace(&key, [("context", tokens.into())].into_iter().chain(output).collect(), &[])
    }

    fn servers(&self) -> &[Server] {
        self.servers.get_or_init(|| self.server_keys().iter().filter_map(|key| self.server(key)).collect())
    }

    fn adjust(&self, server: &str, adjustment: Adjustment) -> Fix {
        self.adjust_server(server, adjustment)
    }

    /// It sends names and schemas as they come.
    fn offer(&self, server: &Server, tool: &Tool) -> Offer {
        let name = permissions::qualified(&server.name, &tool.name);
        match tool.untyped() {
            Some(reason) => Offer::Spoils(reason),
            _ if self.rule_for(&name).is_some_and(|rule| rule.value == "deny") => Offer::Hidden,
            None => {
                Offer::Sent { doubt: too_long(&name, 64).or_else(|| tool.combined()).or_else(|| tool.odd_property()) }
            }
        }
    }

    /// OpenAI's Chat Completions take 128, and about 10 are opencode's own.
    fn most_tools(&self) -> Option<(usize, Risk)> {
        Some((118, Risk::Slight))
    }

    fn tries_older_transport(&self) -> bool {
        true
    }

    fn needs_approval(&self, server: &Server, tool: &Tool) -> bool {
        self.would_ask(&permissions::qualified(&server.name, &tool.name))
    }

    fn output_cap(&self, started_in: &Env) -> Option<Sourced<u64>> {
        self.model_limit("output").into_iter().chain([self.highest_cap(started_in)]).min_by_key(|cap| cap.value)
    }

    fn raise_output_cap(&self, tokens: u64, started_in: &Env, export: Export) -> Fix {
        let stated = self.model_limit("output").filter(|limit| limit.value < tokens);
        let highest = (self.highest_cap(started_in).value < tokens).then(|| export(OUTPUT_CAP, &tokens.to_string()));
        Fix::all(stated.map(|limit| limit.origin.change_to(tokens)).into_iter().chain(highest))
    }

    fn timers(&self) -> Vec<(Timer, Sourced<Duration>)> {
        let shortest =
            |timer| self.provider_limits(timer).map(|(_, limit)| (timer, limit)).min_by_key(|(_, limit)| limit.value);
        let command = Sourced::milliseconds(&self.launch.env, COMMAND_LIMIT);
        let command = (Timer::Command, command.unwrap_or_else(|| self.install.default_seconds(120)));
        [Timer::Request, Timer::StreamIdle].into_iter().filter_map(shortest).chain([command]).collect()
    }

    fn raise_timer(&self, timer: Timer, limit: Duration) -> Fix {
        let milliseconds = whole(limit, MILLISECOND);
        if timer == Timer::Command {
            return self.launch.export(COMMAND_LIMIT, &milliseconds.to_string());
        }
        let raise = |(option, _)| match self.choice() {
            Some((provider, _)) => self.set(&["provider", &provider, "options", option], milliseconds.into()),
            None => Fix::advice(format!("name a model, and set its provider's options.{option} to {milliseconds}")),
        };
        Fix::all(self.provider_limits(timer).filter(|(_, set)| set.value < limit).map(raise))
    }
}
