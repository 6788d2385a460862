//! codex: which files it reads, and its limits.

mod account;
mod driver;
mod duplicates;
mod sandbox;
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
    Account, Adjustment, Agent, Belief, Flags, Install, Launch, Layer, Layers, Offer, Owner, Problem, Sandbox, Server,
    Sourced, Timer, Tool, Window, Written,
    layers::strings,
    server::{MILLISECOND, whole},
};
use crate::{
    change::{
        Fix, Format,
        format::{lookup, nest},
    },
    host::{Env, fs},
    profile::AgentName,
};

const BYPASS: &[&str] = &["--dangerously-bypass-approvals-and-sandbox", "--yolo"];

pub struct Codex {
    install: &'static Install,
    launch: &'static Launch,
    flags: Flags,
    home: PathBuf,
    /// The session's folder, which `-C` moves.
    folder: PathBuf,
    /// What it has on record about that folder.
    entry: trust::Entry,
    env: Env,
    settings: Layers,
    /// What the administrator allows.
    requirements: Arc<Layer>,
    servers: OnceLock<Vec<Server>>,
}

impl Codex {
    pub fn load(install: &'static Install, launch: &'static Launch, flags: Flags) -> Self {
        let home = launch.named_path("CODEX_HOME").unwrap_or_else(|| launch.user.home.join(".codex"));
        let folder: PathBuf = launch.workspace.join(flags.value(&["-C", "--cd"]).unwrap_or("")).components().collect();
        let file = |path: PathBuf, owner| Layer::file(launch, &path, Format::Toml, owner);
        let etc = |name: &str| file(launch.sysconf.join("codex").join(name), Owner::Administrator);

        let system = etc("config.toml");
        let user = match flags.has(&["--ignore-user-config"]) {
            true => Layer::given("the launcher's -c flags, since it passes --ignore-user-config".into(), Value::Null),
            false => file(home.join("config.toml"), Owner::User),
        };
        let profile = flags.value(&["-p", "--profile"]).map(|name| home.join(format!("{name}.config.toml")));
        let mut above: Vec<_> = profile.map(|path| file(path, Owner::User)).into_iter().collect();
        let given = flag_layers(&flags);
        let entry = trust::Entry::of(&folder, [&system, &user].into_iter().chain(&above).chain(&given));
        if entry.will_be_trusted(install, &flags) {
            above.extend(trust::project_files(&folder, &home).into_iter().map(|path| file(path, Owner::Project)));
        }
        above.extend(given);
        above.push(etc("managed_config.toml"));

        let (env, settings) = (with_dotenv(launch, &home), Layers::new(vec![system], user, above));
        let requirements = Arc::new(etc("requirements.toml"));
        Self { install, launch, flags, home, folder, entry, env, settings, requirements, servers: OnceLock::new() }
    }

    fn provider(&self) -> &str {
        let local = || self.flags.value(&["--local-provider"]).or(self.settings.text(&["oss_provider"]));
        let chosen = if self.flags.has(&["--oss"]) { local() } else { None };
        chosen.or(self.settings.text(&["model_provider"])).unwrap_or("openai")
    }
}

fn flag_layers(flags: &Flags) -> Vec<Layer> {
    let overrides = flags.values(&["-c", "--config"]).into_iter().filter_map(|given| {
        let (key, text) = given.split_once('=')?;
        // What is not TOML is taken for a string, and every dot parts the key, quoted or not.
        let parsed = Format::Toml.parse(&format!("value = {text}")).map(|mut tree| tree["value"].take());
        let value = parsed.unwrap_or_else(|_| text.trim().trim_matches(['"', '\'']).into());
        Some(Layer::given("the launcher's -c flags".into(), nest(&key.trim().split('.').collect::<Vec<_>>(), value)))
    });
    let shorthands = [(["-m", "--model"], "model"), (["-s", "--sandbox"], "sandbox_mode")].map(|(names, key)| {
        Some(Layer::given(format!("the launcher's {}", names[1]), nest(&[key], flags.value(&names)?.into())))
    });
    overrides.chain(shorthands.into_iter().flatten()).collect()
}

/// `.env` overrides the shell's values, but may not set codex's own variables.
fn with_dotenv(launch: &Launch, home: &Path) -> Env {
    let mut env = launch.env.clone();
    let variables = super::dotenv::read_as_rust(launch, &home.join(".env")).into_iter();
    env.extend(variables.filter(|(name, _)| !name.to_ascii_uppercase().starts_with("CODEX_")));
    env
}

impl Agent for Codex {
    fn name(&self) -> AgentName {
        AgentName::Codex
    }

    fn settings(&self) -> &Layers {
        &self.settings
    }

    fn set(&self, key: &[&str], value: Value) -> Fix {
        match key {
            ["mcp_servers", server, field @ ..] if self.is_defined(server) => {
                self.place_in(server, field).set(key, value)
            }
            _ => self.settings.place(key).set(key, value),
        }
    }

    fn server_layers(&self) -> &[Arc<Layer>] {
        std::slice::from_ref(&self.requirements)
    }

    fn problems(&self) -> Vec<Problem> {
        self.validate()
    }

    fn distrust(&self) -> Vec<Problem> {
        self.trust_problems()
    }

    fn trusts_workspace(&self) -> bool {
        self.entry.is_trusted()
    }

    fn refusal(&self) -> Option<Problem> {
        self.forbidden_mode()
    }

    fn sandbox(&self) -> Option<Sandbox> {
        self.find_sandbox()
    }

    fn env(&self) -> &Env {
        &self.env
    }

    fn state_folders(&self) -> Vec<PathBuf> {
        vec![self.home.clone()]
    }

    fn database_folder(&self) -> Option<PathBuf> {
        let moved = self.settings.text(&["sqlite_home"]).or(self.env.non_empty("CODEX_SQLITE_HOME"));
        Some(moved.map_or(self.home.clone(), |folder| self.home.join(self.launch.user.expand(folder))))
    }

    fn move_databases(&self, folder: &Path) -> Fix {
        self.set(&["sqlite_home"], folder.to_string_lossy().into())
    }

    fn uses_login_shell(&self) -> bool {
        self.settings.get(&["allow_login_shell"]).is_none_or(|allowed| allowed.value != false)
            && self.settings.get(&["shell_environment_policy", "set", "PATH"]).is_none()
    }

    fn avoid_login_shell(&self) -> Fix {
        self.set(&["allow_login_shell"], false.into())
    }

    fn written(&self) -> Vec<Written> {
        let mut places = Written::within(self.home.clone(), "", true);
        let databases = self.database_folder().into_iter().flat_map(|folder| fs::list(&folder).unwrap_or_default());
        let databases = databases.filter(|path| path.extension().is_some_and(|extension| extension == "sqlite"));
        places.extend(databases.map(|path| Written { path, vital: true, relocate: None }));
        places.extend(Written::within(self.home.join("sessions"), "", false));
        places
    }

    fn account(&self) -> Account {
        self.find_account()
    }

    fn key_variables(&self) -> &'static [&'static str] {
        &["CODEX_API_KEY"]
    }

    fn model(&self) -> Option<Sourced<String>> {
        self.settings.string(&["model"])
    }

    fn effort(&self) -> Option<Sourced<String>> {
        self.settings.string(&["model_reasoning_effort"])
    }

    fn window(&self) -> Option<Window> {
        let model = self.model()?.value;
        let base_url =
            self.settings.text(&["model_providers", self.provider(), "base_url"]).or(match self.provider() {
                "ollama" => self.env.non_empty("CODEX_OSS_BASE_URL").or(Some("http://localhost:11434/v1")),
                _ => self.settings.text(&["openai_base_url"]),
            });
        let told = self.settings.get(&["model_context_window"]).and_then(|told| told.and_then(Value::as_u64));
        let is_known = ((model.contains("gpt-") && !model.contains("gpt-oss")) || model.contains("codex"))
            || self.settings.get(&["model_catalog_json"]).is_some();
        let size = Belief::of(told, is_known, Some(272_000));
        Some(Window { model, size, first_request: 11_000, base_url: base_url.map(str::to_owned) })
    }

    fn set_window(&self, tokens: u64) -> Fix {
        self.set(&["model_context_window"], tokens.into())
    }

    fn servers(&self) -> &[Server] {
        self.servers
            .get_or_init(|| self.settings.names(&["mcp_servers"]).filter_map(|name| self.server(name)).collect())
    }

    fn adjust(&self, server: &str, adjustment: Adjustment) -> Fix {
        self.adjust_server(server, adjustment)
    }

    /// It shortens long names, and mends most schemas.
    fn offer(&self, server: &Server, tool: &Tool) -> Offer {
        let table = self.table(&server.name);
        let listed = |list: &str| strings(&table[list]).any(|name| name == tool.name);
        match tool.untyped() {
            Some(reason) if !tool.input_schema.is_object() => Offer::Spoils(reason),
            _ if listed("disabled_tools") || !(table["enabled_tools"].is_null() || listed("enabled_tools")) => {
                Offer::Hidden
            }
            _ => Offer::Sent { doubt: tool.combined() },
        }
    }

    /// 0.73 did not.
    fn bears_noise(&self, _late: bool) -> bool {
        self.install.is_at_least(0, 74)
    }

    fn needs_approval(&self, server: &Server, tool: &Tool) -> bool {
        self.would_ask(&server.name, tool)
    }

    fn timers(&self) -> Vec<(Timer, Sourced<Duration>)> {
        let set = self.settings.duration(&["model_providers", self.provider(), "stream_idle_timeout_ms"], MILLISECOND);
        vec![(Timer::StreamIdle, set.unwrap_or_else(|| self.install.default_seconds(300)))]
    }

    fn raise_timer(&self, _: Timer, limit: Duration) -> Fix {
        let (provider, limit) = (["model_providers", self.provider()], whole(limit, MILLISECOND));
        let key = [provider[0], provider[1], "stream_idle_timeout_ms"];
        match self.settings.get(&provider) {
            Some(_) => self.settings.place_beside(&key, |tree| lookup(tree, &provider).is_some()).set(&key, limit),
            None => Fix::advice(format!(
                "define a provider of your own with stream_idle_timeout_ms = {limit}; a built-in one cannot be changed"
            )),
        }
    }
}
