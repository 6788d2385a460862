//! claude-code: which files it reads, and its limits.

mod account;
mod driver;
mod permissions;
mod policy;
mod servers;
pub(super) mod spec;
mod state;
mod validate;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use serde_json::{Value, json};

use super::{
    Account, Adjustment, Agent, Belief, Export, Flags, Install, Launch, Layer, Layers, Offer, Origin, Owner, Problem,
    Repository, RootGuard, Sandbox, Server, Sourced, Timer, Tool, Window, Written,
    server::{MILLISECOND, duration, whole},
    tool::too_long,
};
use crate::{
    change::{Fix, Format},
    host::{Env, fs},
    profile::AgentName,
};

const OUTPUT_CAP: &str = "CLAUDE_CODE_MAX_OUTPUT_TOKENS";
const CONTEXT: &str = "CLAUDE_CODE_MAX_CONTEXT_TOKENS";
const TEMP_FOLDER: &str = "CLAUDE_CODE_TMPDIR";
const ALIASES: &[&str] = &["default", "opus", "sonnet", "haiku", "fable"];
const LONGEST_IDLE: Duration = Duration::from_secs(1800);

pub struct Claude {
    install: &'static Install,
    launch: &'static Launch,
    flags: Flags,
    home: PathBuf,
    /// `.claude.json`, which holds servers and trust.
    state: Arc<Layer>,
    /// The workspace's key under `projects` there.
    project: String,
    settings: Layers,
    /// The layers that define servers, the weakest first. Each is a table of servers.
    server_layers: Vec<Arc<Layer>>,
    /// Why files were dropped as they were read.
    dropped: Vec<Problem>,
    /// claude-code itself trusts the workspace.
    trusted: bool,
    env: Env,
    servers: OnceLock<Vec<Server>>,
}

impl Claude {
    pub fn load(install: &'static Install, launch: &'static Launch, flags: Flags) -> Self {
        let moved = launch.named_path("CLAUDE_CONFIG_DIR");
        let state = moved.as_ref().unwrap_or(&launch.user.home).join(".claude.json");
        let project = Repository::project_of(&launch.workspace).to_string_lossy().into_owned();
        let parse = |text: &str| state::parse(text, &project);
        let state = Arc::new(Layer::file_parsed_by(launch, &state, Format::Json, Owner::User, parse));
        let home = moved.unwrap_or_else(|| launch.user.home.join(".claude"));

        let mut dropped = Vec::new();
        let mut accept = |layer| validate::settings(layer, &mut dropped);
        let file = |path: &Path, owner| Layer::file(launch, path, Format::Json, owner);
        let reads = |source| reads(&flags, source);
        let user = match reads("user") {
            true => accept(file(&home.join("settings.json"), Owner::User)),
            false => {
                Layer::given("the launcher's --settings, since its flags leave out the user's".into(), Value::Null)
            }
        };
        let of_project = [("project", "settings.json"), ("local", "settings.local.json")]
            .map(|(source, name)| (source, launch.workspace.join(".claude").join(name)))
            .into_iter()
            .filter(|(source, path)| reads(source) && *path != home.join("settings.json"));
        let mut above: Vec<_> = of_project.map(|(_, path)| accept(file(&path, Owner::Project))).collect();
        above.extend(flags.value(&["--settings"]).map(|given| accept(inline_or_file(launch, "--settings", given))));
        let etc = launch.sysconf.join("claude-code");
        let drop_ins = etc.join("managed-settings.d");
        let mut managed = match fs::list(&drop_ins) {
            Ok(paths) => paths.into_iter().filter(|path| path.extension().is_some_and(|end| end == "json")).collect(),
            // As a layer, it reports why it cannot be read.
            Err(_) => vec![drop_ins],
        };
        managed.insert(0, etc.join("managed-settings.json"));
        above.extend(managed.iter().map(|path| accept(file(path, Owner::Administrator))));

        let inherited = state.holding(state.tree.get("env").map_or(Value::Null, |env| json!({ "env": env })));
        let settings = Layers::new(vec![inherited], user, above);
        let trusted = state.tree["projects"][&project]["hasTrustDialogAccepted"] == true;
        let vouched_for = trusted || launch.workspace_named;
        // An untrusted project's `env` applies too, but through such as NODE_OPTIONS it would run that project's code
        // in whatever we start.
        let mut env = launch.env.clone();
        for layer in settings.iter().filter(|layer| vouched_for || layer.owner != Owner::Project) {
            env.extend(layer.tree["env"].as_object().into_iter().flatten().map(|(name, value)| (name, as_text(value))));
        }
        let server_layers = servers::layers(launch, &flags, &state, &project, &mut dropped);
        Self {
            install,
            launch,
            flags,
            home,
            state,
            project,
            settings,
            server_layers,
            dropped,
            trusted,
            env,
            servers: OnceLock::new(),
        }
    }

    /// Settings beat the environment that it was started in.
    fn variable_in(&self, name: &str, started_in: &Env) -> Option<Sourced<String>> {
        let inherited = || Some(Sourced { value: started_in.get(name)?.into(), origin: Origin::Variable(name.into()) });
        self.settings.get(&["env", name]).map(|set| set.map(as_text)).or_else(inherited)
    }

    fn variable(&self, name: &str) -> Option<Sourced<String>> {
        self.variable_in(name, &self.launch.env)
    }

    fn milliseconds(&self, name: &str) -> Option<Sourced<Duration>> {
        Some(self.variable(name)?.positive()?.map(|number| duration(number, MILLISECOND)))
    }

    fn limit(&self, name: &str, default_seconds: u64) -> Sourced<Duration> {
        self.milliseconds(name).unwrap_or_else(|| self.install.default_seconds(default_seconds))
    }

    fn set_variable(&self, name: &str, value: impl ToString) -> Fix {
        self.set(&["env", name], value.to_string().into())
    }

    /// The default cap for the model, and the highest that claude-code 2.1 will send.
    fn output_limits(&self) -> (u64, u64) {
        let model = self.model().map(|model| model.value).unwrap_or_default();
        let is_any = |names: &[&str]| names.iter().any(|name| model.contains(name));
        match () {
            _ if is_any(&["claude-3-5-haiku"]) => (8192, 8192),
            _ if is_any(&["claude-sonnet-4-5", "claude-haiku-4-5"]) => (32_000, 64_000),
            _ if is_any(&["claude-sonnet-4-6"]) => (32_000, 128_000),
            _ if is_any(&["claude-opus-4-6"]) => (64_000, 128_000),
            _ if model.is_empty() || is_any(ALIASES) => (128_000, 128_000),
            _ => (32_000, 128_000),
        }
    }
}

/// Whether it reads the settings and servers of `user`, `project` or `local`.
fn reads(flags: &Flags, source: &str) -> bool {
    let sources = flags.value(&["--setting-sources"]);
    !flags.has(&["--restricted"])
        && sources.is_none_or(|sources| sources.split(',').any(|given| given.trim() == source))
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A flag that takes JSON, or the path of a file that holds it.
fn inline_or_file(launch: &Launch, flag: &str, given: &str) -> Layer {
    if given.trim_start().starts_with('{') {
        return Layer::parsed(format!("the launcher's {flag}"), given.into(), Format::Json, Owner::Launcher);
    }
    let path = launch.workspace.join(given);
    let in_work_tree = launch.is_in_work_tree(&path);
    let mut layer = Layer::file(launch, &path, Format::Json, if in_work_tree { Owner::Launcher } else { Owner::User });
    if layer.tree.is_null() {
        layer.error.get_or_insert_with(|| format!("{flag} names it, and it does not exist"));
    }
    layer
}

impl Agent for Claude {
    fn name(&self) -> AgentName {
        AgentName::Claude
    }

    fn settings(&self) -> &Layers {
        &self.settings
    }

    fn server_layers(&self) -> &[Arc<Layer>] {
        &self.server_layers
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

    fn refusal(&self) -> Option<Problem> {
        self.permission_problem()
    }

    fn sandbox(&self) -> Option<Sandbox> {
        self.find_sandbox()
    }

    fn stop_updates(&self) -> Option<Fix> {
        let switches = ["DISABLE_AUTOUPDATER", "DISABLE_UPDATES", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"];
        let is_on = |name| self.variable(name).is_some_and(|set| !matches!(set.value.as_str(), "" | "0" | "false"));
        (!switches.into_iter().any(is_on)).then(|| self.set_variable(switches[0], 1))
    }

    fn env(&self) -> &Env {
        &self.env
    }

    fn state_folders(&self) -> Vec<PathBuf> {
        vec![self.home.clone()]
    }

    fn written(&self) -> Vec<Written> {
        let shared = self.variable(TEMP_FOLDER).map_or_else(|| self.launch.temp_folder(), |set| set.value.into());
        let own = self.home.join("tmp");
        let relocate = (shared != own).then(|| self.set_variable(TEMP_FOLDER, own.display()));
        let temporary =
            Written { path: shared.join(format!("claude-{}", self.launch.user.uid)), vital: true, relocate };
        let mut places = Written::within(self.home.clone(), "projects sessions session-env shell-snapshots", false);
        places.push(temporary);
        places
    }

    fn account(&self) -> Account {
        self.find_account()
    }

    fn key_variables(&self) -> &'static [&'static str] {
        &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"]
    }

    fn model(&self) -> Option<Sourced<String>> {
        let chosen = self.flags.sourced(&["--model"]).or_else(|| self.variable("ANTHROPIC_MODEL"));
        let chosen = chosen.or_else(|| self.settings.string(&["model"]))?;
        // Gateways map an alias to a model of their own.
        self.variable(&format!("ANTHROPIC_DEFAULT_{}_MODEL", chosen.value.to_ascii_uppercase())).or(Some(chosen))
    }

    /// In 2.1.358 the variable wins over the flag.
    fn effort(&self) -> Option<Sourced<String>> {
        let chosen = self.variable("CLAUDE_CODE_EFFORT_LEVEL").or_else(|| self.flags.sourced(&["--effort"]));
        chosen.or_else(|| self.settings.string(&["effortLevel"]))
    }

    fn window(&self) -> Option<Window> {
        let model = self.model()?.value;
        let told = self.variable(CONTEXT).and_then(Sourced::positive).map(|told| told.map(|tokens| tokens as u64));
        let size = Belief::of(told, ALIASES.iter().any(|name| model.contains(name)), Some(1_000_000));
        Some(Window {
            model,
            size,
            first_request: 13_000,
            base_url: self.variable("ANTHROPIC_BASE_URL").map(|url| url.value),
        })
    }

    fn set_window(&self, tokens: u64) -> Fix {
        self.set_variable(CONTEXT, tokens)
    }

    fn servers(&self) -> &[Server] {
        self.servers.get_or_init(|| self.wanted_servers().filter(|server| self.unlisted(server).is_none()).collect())
    }

    fn adjust(&self, server: &str, adjustment: Adjustment) -> Fix {
        self.adjust_server(server, adjustment)
    }

    /// It mends a schema that has `anyOf` at the top, and leaves out what else Anthropic's API would reject.
    fn offer(&self, server: &Server, tool: &Tool) -> Offer {
        let name = servers::qualified(&server.name, &tool.name);
        match tool.untyped().or_else(|| tool.odd_property()).or_else(|| too_long(&name, 128)) {
            _ if self.has_rule("deny", &name) => Offer::Hidden,
            Some(reason) => Offer::Dropped(reason),
            None => Offer::Sent { doubt: too_long(&name, 64) },
        }
    }

    fn needs_approval(&self, server: &Server, tool: &Tool) -> bool {
        self.would_ask(&servers::qualified(&server.name, &tool.name))
    }

    fn output_cap(&self, started_in: &Env) -> Option<Sourced<u64>> {
        let (default, highest) = self.output_limits();
        let set = self.variable_in(OUTPUT_CAP, started_in).and_then(Sourced::positive);
        Some(set.map_or_else(|| self.install.by_default(default), |cap| cap.map(|cap| (cap as u64).min(highest))))
    }

    fn raise_output_cap(&self, tokens: u64, _: &Env, _: Export) -> Fix {
        match self.output_limits() {
            (_, highest) if highest < tokens => {
                Fix::advice(format!("use another model; claude-code sends at most {highest} for this one"))
            }
            _ => self.set_variable(OUTPUT_CAP, tokens),
        }
    }

    fn timers(&self) -> Vec<(Timer, Sourced<Duration>)> {
        // JavaScript's timers fire at once above this.
        let overflowing = |limit: Duration| if limit.as_millis() > i32::MAX as u128 { Duration::ZERO } else { limit };
        // This one also runs while the headers are awaited.
        let idle = self.limit("CLAUDE_STREAM_IDLE_TIMEOUT_MS", 300);
        vec![
            (Timer::Request, self.limit("API_TIMEOUT_MS", 600).map(overflowing)),
            (Timer::StreamIdle, idle.map(|idle| idle.clamp(Duration::from_secs(300), LONGEST_IDLE))),
            (Timer::Command, self.limit("BASH_DEFAULT_TIMEOUT_MS", 120)),
        ]
    }

    fn raise_timer(&self, timer: Timer, limit: Duration) -> Fix {
        let set = |name| self.set_variable(name, whole(limit, MILLISECOND));
        match timer {
            Timer::Request => set("API_TIMEOUT_MS"),
            Timer::StreamIdle if limit > LONGEST_IDLE => {
                Fix::advice("shorten the provider's silences; claude-code waits 30m at most")
            }
            Timer::StreamIdle => set("CLAUDE_STREAM_IDLE_TIMEOUT_MS"),
            Timer::Command if self.limit("BASH_MAX_TIMEOUT_MS", 600).value < limit => {
                Fix::all([set("BASH_DEFAULT_TIMEOUT_MS"), set("BASH_MAX_TIMEOUT_MS")])
            }
            Timer::Command => set("BASH_DEFAULT_TIMEOUT_MS"),
        }
    }

    fn root_guard(&self) -> Option<RootGuard> {
        Some(self.guard())
    }
}
