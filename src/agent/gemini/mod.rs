//! gemini-cli: which files it reads, and its limits.

mod account;
mod driver;
mod environment;
mod permissions;
mod servers;
pub(super) mod spec;
mod trust;
mod validate;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use serde_json::Value;

use super::{
    Account, Adjustment, Agent, Export, Flags, Install, Launch, Layer, Layers, Offer, Owner, Problem, Risk, Sandbox,
    Server, Sourced, Timer, Tool, Written,
    layers::strings,
    server::{MILLISECOND, SECOND, whole},
};
use crate::{
    change::{Fix, Format},
    host::{Env, fs},
    profile::AgentName,
};

const REQUEST_VARIABLE: &str = "GEMINI_API_HEADERS_TIMEOUT_MS";
const REQUEST_KEY: &[&str] = &["model", "requestTimeoutMs"];
const COMMAND_KEY: &[&str] = &["tools", "shell", "inactivityTimeout"];

pub struct Gemini {
    install: &'static Install,
    launch: &'static Launch,
    flags: Flags,
    home: PathBuf,
    env: Env,
    settings: Layers,
    /// `trustedFolders.json`.
    folders: Arc<Layer>,
    /// What `gemini mcp disable` writes.
    switches: Layer,
    /// The workspace's settings, if they are left out for want of trust. They must parse all the same.
    distrusted: Option<Arc<Layer>>,
    /// Whether it trusts the workspace before it has read its flags.
    trusted: bool,
    servers: OnceLock<Vec<Server>>,
}

impl Gemini {
    pub fn load(install: &'static Install, launch: &'static Launch, flags: Flags) -> Self {
        let base = launch.named_path("GEMINI_CLI_HOME").unwrap_or_else(|| launch.user.home.clone());
        let home = base.join(".gemini");
        let file = |path: &Path, owner| Layer::file(launch, path, Format::CommentedJson, owner);
        let system = launch.named_path("GEMINI_CLI_SYSTEM_SETTINGS_PATH");
        let system = system.unwrap_or_else(|| launch.sysconf.join("gemini-cli/settings.json"));
        let defaults = launch.named_path("GEMINI_CLI_SYSTEM_DEFAULTS_PATH");
        let defaults = defaults.unwrap_or_else(|| system.with_file_name("system-defaults.json"));
        let (defaults, system) = (file(&defaults, Owner::Administrator), file(&system, Owner::Administrator));
        let user = file(&home.join("settings.json"), Owner::User);
        let folders = launch.named_path("GEMINI_CLI_TRUSTED_FOLDERS_PATH");
        let folders = Arc::new(file(&folders.unwrap_or_else(|| home.join("trustedFolders.json")), Owner::User));

        let switches = Layer::file(launch, &home.join("mcp-server-enablement.json"), Format::Json, Owner::User);

        let trusted = trust::decide(launch, [&system, &user, &defaults], &folders);
        let project = (fs::canonical(&launch.workspace) != fs::canonical(&base))
            .then(|| file(&launch.workspace.join(".gemini/settings.json"), Owner::Project));
        let (project, distrusted) = if trusted { (project, None) } else { (None, project.map(Arc::new)) };
        let settings = Layers::new(vec![defaults], user, project.into_iter().chain([system]).collect());
        let only_home = flags.has(&["--ignore-env"]) || settings.is_true(&["advanced", "ignoreLocalEnv"]);
        let env = environment::with_dotenv(launch, &base, trusted, only_home);
        Self {
            install,
            launch,
            flags,
            home,
            env,
            settings,
            folders,
            switches,
            distrusted,
            trusted,
            servers: OnceLock::new(),
        }
    }

    fn request_limit(&self) -> Sourced<Duration> {
        let set = self.settings.duration(REQUEST_KEY, MILLISECOND).filter(|limit| !limit.value.is_zero());
        let set = Sourced::milliseconds(&self.env, REQUEST_VARIABLE).or(set);
        set.unwrap_or_else(|| self.install.default_seconds(60))
    }
}

impl Agent for Gemini {
    fn name(&self) -> AgentName {
        AgentName::Gemini
    }

    fn settings(&self) -> &Layers {
        &self.settings
    }

    fn set(&self, key: &[&str], value: Value) -> Fix {
        match key {
            ["mcpServers", server, ..] => self.layer_of(server).set(key, value),
            _ => self.settings.place(key).set(key, value),
        }
    }

    fn problems(&self) -> Vec<Problem> {
        self.validate()
    }

    fn distrust(&self) -> Vec<Problem> {
        self.trust_problem().into_iter().collect()
    }

    fn trusts_workspace(&self) -> bool {
        self.trusted
    }

    fn has_unread_rules(&self) -> bool {
        self.mode() != Some("yolo") && self.has_policies()
    }

    fn refusal(&self) -> Option<Problem> {
        self.permission_problem()
    }

    fn sandbox(&self) -> Option<Sandbox> {
        self.find_sandbox()
    }

    fn stop_updates(&self) -> Option<Fix> {
        let key = ["general", "enableAutoUpdate"];
        self.settings.get(&key).is_none_or(|on| *on.value != false).then(|| self.set(&key, false.into()))
    }

    fn env(&self) -> &Env {
        &self.env
    }

    fn state_folders(&self) -> Vec<PathBuf> {
        vec![self.home.clone()]
    }

    fn written(&self) -> Vec<Written> {
        Written::within(self.home.clone(), "tmp history", true)
    }

    fn account(&self) -> Account {
        self.find_account()
    }

    fn key_variables(&self) -> &'static [&'static str] {
        &["GEMINI_API_KEY"]
    }

    fn model(&self) -> Option<Sourced<String>> {
        let chosen = self.flags.sourced(&["-m", "--model"]).or_else(|| Sourced::variable(&self.env, "GEMINI_MODEL"));
        chosen.or_else(|| self.settings.string(&["model", "name"]))
    }

    fn servers(&self) -> &[Server] {
        self.servers.get_or_init(|| self.settings.names(&["mcpServers"]).filter_map(|name| self.server(name)).collect())
    }

    fn adjust(&self, server: &str, adjustment: Adjustment) -> Fix {
        self.adjust_server(server, adjustment)
    }

    /// It shortens long names.
    fn offer(&self, server: &Server, tool: &Tool) -> Offer {
        let table = self.table(&server.name);
        let listed = |list: &str| strings(&table[list]).any(|name| name.split('(').next() == Some(&tool.name));
        match tool.untyped() {
            Some(reason) => Offer::Spoils(reason),
            _ if listed("excludeTools") || !(table["includeTools"].is_null() || listed("includeTools")) => {
                Offer::Hidden
            }
            None => Offer::Sent { doubt: None },
        }
    }

    /// Gemini takes 512, and about 16 are gemini-cli's own.
    fn most_tools(&self) -> Option<(usize, Risk)> {
        Some((496, Risk::Certain))
    }

    fn bears_noise(&self, late: bool) -> bool {
        !late
    }

    fn tries_older_transport(&self) -> bool {
        true
    }

    fn needs_approval(&self, server: &Server, tool: &Tool) -> bool {
        self.would_ask(&server.name, &tool.name)
    }

    /// Its requests carry none, unless an override for every model or for this one sets it.
    fn output_cap(&self, _: &Env) -> Option<Sourced<u64>> {
        let model = self.model().map(|model| model.value);
        let applies = |entry: &&Value| {
            let wanted = entry["match"].as_object();
            wanted.is_some_and(|wanted| {
                wanted.iter().all(|(key, name)| key == "model" && name.as_str() == model.as_deref())
            })
        };
        let cap = |entry: &Value| entry["modelConfig"]["generateContentConfig"]["maxOutputTokens"].as_u64();
        ["customOverrides", "overrides"].into_iter().find_map(|list| {
            let entries = self.settings.get(&["modelConfigs", list])?;
            entries.and_then(|entries| entries.as_array()?.iter().rev().filter(applies).find_map(cap))
        })
    }

    fn raise_output_cap(&self, tokens: u64, _: &Env, _: Export) -> Fix {
        Fix::advice(format!("raise maxOutputTokens under modelConfigs to {tokens}, or remove it"))
    }

    fn timers(&self) -> Vec<(Timer, Sourced<Duration>)> {
        let (request, idle) = (self.request_limit(), self.install.default_seconds(300));
        let idle = if request.value > idle.value { request.clone() } else { idle };
        // It counts only a command's silence, and 0 turns it off.
        let command = self.settings.duration(COMMAND_KEY, SECOND).unwrap_or_else(|| self.install.default_seconds(300));
        let command = (!command.value.is_zero()).then_some((Timer::Command, command));
        [(Timer::Request, request), (Timer::StreamIdle, idle)].into_iter().chain(command).collect()
    }

    fn raise_timer(&self, timer: Timer, limit: Duration) -> Fix {
        let milliseconds = whole(limit, MILLISECOND);
        match timer {
            Timer::Command => self.set(COMMAND_KEY, whole(limit, SECOND).into()),
            _ if self.request_limit().is_inherited() => self.launch.export(REQUEST_VARIABLE, &milliseconds.to_string()),
            Timer::Request | Timer::StreamIdle => self.set(REQUEST_KEY, milliseconds.into()),
        }
    }
}
