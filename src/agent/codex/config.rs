//! Which files codex reads, and in what order.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use serde_json::Value;

use crate::{
    agent::{Flags, Installation, Launch, Layer, Layers, Owner, Problem, Server, dotenv, tree::strings, workspace},
    change::{
        Fix, Format,
        format::{lookup, nest},
    },
    host::{Env, fs},
};

pub const BYPASS: &[&str] = &["--dangerously-bypass-approvals-and-sandbox", "--yolo"];

/// Since 0.129 a project may not choose where a key is sent, or what runs outside the sandbox.
const NOT_FOR_PROJECTS: [&str; 8] = [
    "chatgpt_base_url",
    "model_provider",
    "model_providers",
    "notify",
    "openai_base_url",
    "otel",
    "profile",
    "profiles",
];

pub struct Codex {
    pub install: &'static Installation,
    pub launch: &'static Launch,
    pub flags: Flags,
    pub home: PathBuf,
    /// The session's directory, which `-C` moves.
    pub dir: PathBuf,
    pub entry: TrustEntry,
    /// The project's configuration files, the weakest first, whether it trusts them or not.
    pub project_files: Vec<PathBuf>,
    /// The keys of those files that it ignores.
    pub ignored: Vec<Problem>,
    pub env: Env,
    pub settings: Layers,
    /// What the administrator allows.
    pub requirements: Arc<Layer>,
    pub servers: OnceLock<Vec<Server>>,
}

impl Codex {
    pub fn load(install: &'static Installation, launch: &'static Launch, flags: Flags) -> Self {
        let home = launch.workspace.join(home(&launch.env, &launch.user.home));
        let dir: PathBuf = launch.workspace.join(flags.value(&["-C", "--cd"]).unwrap_or("")).components().collect();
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
        let outside = [&system, &user].into_iter().chain(&above).chain(&given);
        let root = project_root(&dir, outside.clone());
        let entry = TrustEntry::of(&dir, root, outside);
        let project_files = project_files(&dir, root, &home);
        let mut ignored = Vec::new();
        if entry.will_be_trusted(install, &flags) {
            let layers = project_files.iter().map(|path| file(path.clone(), Owner::Project));
            above.extend(layers.map(|layer| as_project(layer, install, &mut ignored)));
        }
        above.extend(given);
        above.push(etc("managed_config.toml"));

        let env = with_dotenv(launch, &home);
        let settings = Layers::new(vec![system], user, above);
        let requirements = Arc::new(etc("requirements.toml"));
        Self {
            install,
            launch,
            flags,
            home,
            dir,
            entry,
            project_files,
            ignored,
            env,
            settings,
            requirements,
            servers: OnceLock::new(),
        }
    }

    pub fn provider(&self) -> &str {
        let local = || self.flags.value(&["--local-provider"]).or(self.settings.text(&["oss_provider"]));
        let chosen = if self.flags.has(&["--oss"]) { local() } else { None };
        chosen.or(self.settings.text(&["model_provider"])).unwrap_or("openai")
    }
}

/// Where it keeps its settings and its sessions. The path may be relative to the directory in which it starts.
pub fn home(env: &Env, user_home: &Path) -> PathBuf {
    env.non_empty("CODEX_HOME").map_or_else(|| user_home.join(".codex"), PathBuf::from)
}

fn flag_layers(flags: &Flags) -> Vec<Layer> {
    let overrides = flags.values(&["-c", "--config"]).into_iter().filter_map(|given| {
        let (key, text) = given.split_once('=')?;
        // What is not TOML is taken for a string, and every dot splits the key, quoted or not.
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
    let variables = dotenv::read_as_rust(launch, &home.join(".env")).into_iter();
    env.extend(variables.filter(|(name, _)| !name.to_ascii_uppercase().starts_with("CODEX_")));
    env
}

/// The entry under `projects` that counts for a directory.
pub struct TrustEntry {
    pub project: String,
    pub level: Option<String>,
}

impl TrustEntry {
    /// A parent directory's entry does not count. `layers` are those outside the project, the weakest first.
    pub fn of<'a>(dir: &Path, root: &Path, layers: impl DoubleEndedIterator<Item = &'a Layer> + Clone) -> Self {
        let top = workspace::repository_around(dir);
        let main = workspace::project_of(dir);
        let names = [dir, root].into_iter().chain(top).flat_map(|name| [fs::canonical(name), name.into()]);
        let entry = |name: PathBuf| {
            let project = name.to_str()?;
            let level =
                layers.clone().rev().find_map(|layer| lookup(&layer.tree, &["projects", project, "trust_level"]));
            Some(Self { project: project.into(), level: Some(level?.as_str()?.into()) })
        };
        let found = names.chain([main.clone()]).find_map(entry);
        found.unwrap_or_else(|| Self { project: main.to_string_lossy().into(), level: None })
    }

    pub fn key(&self) -> [&str; 3] {
        ["projects", &self.project, "trust_level"]
    }

    pub fn is_trusted(&self) -> bool {
        self.level.as_deref() == Some("trusted")
    }

    /// 0.142 trusts an unknown project by itself, once it may write there.
    pub fn will_be_trusted(&self, install: &Installation, flags: &Flags) -> bool {
        let writes = flags.has(BYPASS) || flags.value(&["-s", "--sandbox"]).is_some_and(|mode| mode != "read-only");
        self.is_trusted() || flags.has(&["--trust"]) || (self.level.is_none() && writes && !install.is_at_least(0, 143))
    }
}

/// Returns the nearest directory that holds one of `project_root_markers`, or else `dir` itself.
fn project_root<'a, 'b>(dir: &'a Path, layers: impl DoubleEndedIterator<Item = &'b Layer>) -> &'a Path {
    let markers = layers.rev().find_map(|layer| layer.tree.get("project_root_markers"));
    let markers = markers.map_or(vec![".git"], |markers| strings(markers).collect());
    dir.ancestors().find(|dir| markers.iter().any(|marker| fs::is_visible(&dir.join(marker)))).unwrap_or(dir)
}

/// Takes out of a project's file what it may not set.
fn as_project(mut layer: Layer, install: &Installation, ignored: &mut Vec<Problem>) -> Layer {
    for key in NOT_FOR_PROJECTS {
        if layer.tree.get(key).is_some() && install.is_at_least(0, 129) {
            let origin = Arc::new(layer.clone()).origin(&[key]);
            let problem = Problem::minor("codex ignores a setting", &origin, format!("a project cannot set {key}"));
            ignored.push(problem.fix(Fix::advice(format!("move {key} from {origin} to the user's config.toml"))));
            layer.tree.as_object_mut().and_then(|table| table.remove(key));
        }
    }
    layer
}

/// Lists the project's configuration files, from `root` down to `dir`.
fn project_files(dir: &Path, root: &Path, home: &Path) -> Vec<PathBuf> {
    let dirs = dir.ancestors().take_while(|dir| dir.starts_with(root)).map(|dir| dir.join(".codex"));
    let files = dirs.filter(|dir| dir != home).map(|dir| dir.join("config.toml"));
    let mut files: Vec<_> = files.filter(|file| fs::is_visible(file)).collect();
    files.reverse();
    files
}
