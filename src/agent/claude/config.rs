//! Which files claude-code reads, and in what order.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use serde_json::{Value, json};

use super::{schema, state};
use crate::{
    agent::{
        Flags, Installation, Launch, Layer, Layers, Owner, Problem, Server, Sourced,
        units::{MILLISECOND, duration},
        workspace,
    },
    change::{Fix, Format},
    host::{Env, fs},
};

const LOCAL: &str = ".claude/settings.local.json";

pub struct Claude {
    pub install: &'static Installation,
    pub launch: &'static Launch,
    pub flags: Flags,
    pub home: PathBuf,
    /// `.claude.json`, which holds servers and trust.
    pub state: Arc<Layer>,
    /// The workspace's key under `projects` there.
    pub project: String,
    pub settings: Layers,
    /// The layers that define servers, the weakest first. Each is a table of servers.
    pub server_layers: Vec<Arc<Layer>>,
    /// Why files were dropped as they were read.
    pub dropped: Vec<Problem>,
    /// claude-code itself trusts the workspace.
    pub trusted: bool,
    pub env: Env,
    pub servers: OnceLock<Vec<Server>>,
}

impl Claude {
    pub fn load(install: &'static Installation, launch: &'static Launch, flags: Flags) -> Self {
        let moved = launch.named_path("CLAUDE_CONFIG_DIR");
        let state = moved.as_ref().unwrap_or(&launch.user.home).join(".claude.json");
        let project = workspace::project_of(&launch.workspace).to_string_lossy().into_owned();
        let parse = |text: &str| state::parse(text, &project);
        let state = Arc::new(Layer::file_parsed_by(launch, &state, Format::Json, Owner::User, parse));
        let home = launch.workspace.join(home(&launch.env, &launch.user.home));

        let mut dropped = Vec::new();
        let mut accept = |layer| schema::accept(layer, &mut dropped);
        let file = |path: &Path, owner| Layer::file(launch, path, Format::Json, owner);
        let reads = |source| reads(&flags, source);
        let user = match reads("user") {
            true => accept(file(&home.join("settings.json"), Owner::User)),
            false => {
                Layer::given("the launcher's --settings, since its flags leave out the user's".into(), Value::Null)
            }
        };
        // Started in a subdirectory, it also reads the local file at the top of the repository.
        let top = workspace::repository_around(&launch.workspace).filter(|top| *top != launch.workspace);
        let of_project = [("project", launch.workspace.join(".claude/settings.json"))]
            .into_iter()
            .chain([launch.workspace.as_path()].into_iter().chain(top).map(|dir| ("local", dir.join(LOCAL))))
            .filter(|(source, path)| reads(source) && *path != home.join("settings.json"));
        let mut above: Vec<_> = of_project.map(|(_, path)| accept(file(&path, Owner::Project))).collect();
        if let Some(given) = flags.value(&["--settings"]) {
            above.push(accept(inline_or_file(launch, "--settings", given)));
        }
        let etc = launch.sysconf.join("claude-code");
        let drop_ins = etc.join("managed-settings.d");
        let mut managed = match fs::list(&drop_ins) {
            Ok(paths) => paths.into_iter().filter(|path| path.extension().is_some_and(|end| end == "json")).collect(),
            // As a layer, it reports why it cannot be read.
            Err(_) => vec![drop_ins],
        };
        managed.insert(0, etc.join("managed-settings.json"));
        above.extend(managed.iter().map(|path| accept(file(path, Owner::Administrator))));

        let inherited = state.with_tree(state.tree.get("env").map_or(Value::Null, |env| json!({ "env": env })));
        let settings = Layers::new(vec![inherited], user, above);
        let trusted = state.tree["projects"][&project]["hasTrustDialogAccepted"] == true;
        let is_safe = trusted || launch.workspace_named;
        // claude-code applies an untrusted project's `env` too. We leave it out, since a variable such as NODE_OPTIONS
        // would run that project's code in whatever we start.
        let mut env = launch.env.clone();
        for layer in settings.iter().filter(|layer| is_safe || layer.owner != Owner::Project) {
            env.extend(layer.tree["env"].as_object().into_iter().flatten().map(|(name, value)| (name, as_text(value))));
        }
        let server_layers = server_layers(launch, &flags, &state, &project, &mut dropped);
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

    /// A variable as it sees it when it is started in `started_in`. Its settings override that environment.
    pub fn variable_in(&self, name: &str, started_in: &Env) -> Option<Sourced<String>> {
        self.settings.get(&["env", name]).map(|set| set.map(as_text)).or_else(|| Sourced::inherited(started_in, name))
    }

    pub fn variable(&self, name: &str) -> Option<Sourced<String>> {
        self.variable_in(name, &self.launch.env)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.variable(name).is_some_and(|set| means_on(&set.value))
    }

    /// The timeout that a variable gives in milliseconds, or else the default.
    pub fn limit(&self, name: &str, default_seconds: u64) -> Sourced<Duration> {
        match self.variable(name).and_then(Sourced::positive) {
            Some(set) => set.map(|number| duration(number, MILLISECOND)),
            None => self.install.default_seconds(default_seconds),
        }
    }

    pub fn set_variable(&self, name: &str, value: impl ToString) -> Fix {
        self.settings.set(&["env", name], value.to_string())
    }
}

/// Where it keeps its settings and its sessions. The path may be relative to the directory in which it starts.
pub fn home(env: &Env, user_home: &Path) -> PathBuf {
    env.non_empty("CLAUDE_CONFIG_DIR").map_or_else(|| user_home.join(".claude"), PathBuf::from)
}

/// The tables of servers, the weakest first. The first is where a new server goes.
fn server_layers(
    launch: &Launch,
    flags: &Flags,
    state: &Layer,
    project: &str,
    dropped: &mut Vec<Problem>,
) -> Vec<Arc<Layer>> {
    let mut table_in = |file: Layer, effect| {
        dropped.extend(Problem::unreadable(effect, &file).or_else(|| schema::misplaced_servers(&file)));
        file.part(&["mcpServers"])
    };
    let managed = launch.sysconf.join("claude-code/managed-mcp.json");
    if fs::is_visible(&managed) {
        return vec![
            table_in(Layer::file(launch, &managed, Format::Json, Owner::Administrator), schema::REFUSES).into(),
        ];
    }
    let is_bare = flags.has(&["--strict-mcp-config", "--bare", "--safe-mode"])
        || launch.env.get("CLAUDE_CODE_SIMPLE") == Some("1");
    let reads = |source| !is_bare && reads(flags, source);
    let nowhere = || Layer::given("the launcher's --mcp-config".into(), Value::Null);
    let mut layers = vec![if reads("user") { state.part(&["mcpServers"]) } else { nowhere() }];
    if reads("project") {
        let files: Vec<_> = launch.workspace.ancestors().map(|dir| dir.join(".mcp.json")).collect();
        for file in files.iter().rev().filter(|file| fs::is_visible(file)) {
            layers.push(table_in(Layer::file(launch, file, Format::Json, Owner::Project), schema::DROPS));
        }
    }
    if reads("local") {
        layers.push(state.part(&["projects", project, "mcpServers"]));
    }
    let given = flags.lists(&["--mcp-config"]).into_iter().map(|given| inline_or_file(launch, "--mcp-config", given));
    layers.extend(given.map(|file| table_in(file, schema::REFUSES)));
    layers.into_iter().map(Arc::new).collect()
}

/// Whether it reads the settings and servers of `user`, `project` or `local`.
fn reads(flags: &Flags, source: &str) -> bool {
    let sources = flags.value(&["--setting-sources"]);
    !flags.has(&["--restricted"])
        && sources.is_none_or(|sources| sources.split(',').any(|given| given.trim() == source))
}

pub fn means_on(value: &str) -> bool {
    matches!(value.trim().to_lowercase().as_str(), "1" | "true" | "yes" | "on")
}

pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A flag that takes JSON, or the path of a file that holds it.
fn inline_or_file(launch: &Launch, flag: &str, given: &str) -> Layer {
    if given.trim_start().starts_with('{') {
        return Layer::parsed(format!("the launcher's {flag}"), given.into(), Format::Json, Owner::Launcher);
    }
    let path = launch.workspace.join(given);
    // A pipe can be read only once, and that must be by the agent.
    if crate::host::fs::is_descriptor(&path) {
        return Layer::parsed(format!("the launcher's {flag}"), "{}".into(), Format::Json, Owner::Launcher);
    }
    let in_work_tree = launch.is_in_work_tree(&path);
    let mut layer = Layer::file(launch, &path, Format::Json, if in_work_tree { Owner::Launcher } else { Owner::User });
    if layer.tree.is_null() {
        layer.error.get_or_insert_with(|| format!("{flag} names it, and it does not exist"));
    }
    layer
}
