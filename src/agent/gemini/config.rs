//! Which files gemini-cli reads, and in what order.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use serde_json::Value;

use super::environment;
use crate::{
    agent::{Fails, Flags, Installation, Launch, Layer, Layers, Owner, Problem, Server, tree::string_table},
    change::{Fix, Format},
    host::{Env, fs},
    text::shell_word,
};

const TRUST: &str = "GEMINI_CLI_TRUST_WORKSPACE";

pub struct Gemini {
    pub install: &'static Installation,
    pub launch: &'static Launch,
    pub flags: Flags,
    pub home: PathBuf,
    pub env: Env,
    /// The one `.env` that it reads.
    pub env_file: Option<PathBuf>,
    pub settings: Layers,
    /// `trustedFolders.json`.
    pub dirs: Arc<Layer>,
    /// What `gemini mcp disable` writes.
    pub switches: Layer,
    /// The workspace's settings, if they are left out for want of trust. They must parse all the same.
    pub distrusted: Option<Arc<Layer>>,
    /// Why an administrator's file was left out.
    pub skipped: Vec<Problem>,
    /// Whether it trusts the workspace before it has read its flags.
    pub trusted: bool,
    pub servers: OnceLock<Vec<Server>>,
}

impl Gemini {
    pub fn load(install: &'static Installation, launch: &'static Launch, flags: Flags) -> Self {
        let base = launch.named_path("GEMINI_CLI_HOME").unwrap_or_else(|| launch.user.home.clone());
        let home = base.join(".gemini");
        let file = |path: &Path, owner| Layer::file(launch, path, Format::CommentedJson, owner);
        let system = launch.named_path("GEMINI_CLI_SYSTEM_SETTINGS_PATH");
        let system = system.unwrap_or_else(|| launch.sysconf.join("gemini-cli/settings.json"));
        let defaults = launch.named_path("GEMINI_CLI_SYSTEM_DEFAULTS_PATH");
        let defaults = defaults.unwrap_or_else(|| system.with_file_name("system-defaults.json"));
        let mut skipped = Vec::new();
        let [defaults, system] =
            [defaults, system].map(|path| if_secure(file(&path, Owner::Administrator), install, &mut skipped));
        let user = file(&home.join("settings.json"), Owner::User);
        let dirs = launch.named_path("GEMINI_CLI_TRUSTED_FOLDERS_PATH");
        let dirs = Arc::new(file(&dirs.unwrap_or_else(|| home.join("trustedFolders.json")), Owner::User));

        let switches = Layer::file(launch, &home.join("mcp-server-enablement.json"), Format::Json, Owner::User);

        let trusted = is_trusted(launch, [&system, &user, &defaults], &dirs);
        let project = (fs::canonical(&launch.workspace) != fs::canonical(&base))
            .then(|| file(&launch.workspace.join(".gemini/settings.json"), Owner::Project));
        let (project, distrusted) = if trusted { (project, None) } else { (None, project.map(Arc::new)) };
        let settings = Layers::new(vec![defaults], user, project.into_iter().chain([system]).collect());
        let only_home = flags.has(&["--ignore-env"]) || settings.is_true(&["advanced", "ignoreLocalEnv"]);
        let env_file = environment::dotenv_files(launch, &base, trusted, only_home).next();
        let env = environment::with_dotenv(launch, env_file.as_deref(), trusted);
        Self {
            install,
            launch,
            flags,
            home,
            env,
            env_file,
            settings,
            dirs,
            switches,
            distrusted,
            skipped,
            trusted,
            servers: OnceLock::new(),
        }
    }
}

/// 0.72 reads an administrator's file only if nobody but root may write it or its directory.
fn if_secure(layer: Layer, install: &Installation, skipped: &mut Vec<Problem>) -> Layer {
    let Some(file) = layer.path.as_deref().filter(|_| layer.exists()) else { return layer };
    let is_open =
        |path: &&Path| matches!(fs::metadata(path), Ok(Some(found)) if found.uid() != 0 || found.mode() & 0o022 != 0);
    let Some(open) = [fs::dir_of(file), file].into_iter().find(is_open).filter(|_| install.is_at_least(0, 72)) else {
        return layer;
    };
    let message =
        format!("gemini-cli will ignore {}, since others than root may write {}.", layer.label, open.display());
    let advice = format!("sudo chown root: {0} && sudo chmod go-w {0}", shell_word(open));
    skipped.push(Problem::new(Fails::Never, message, Fix::advice(advice)));
    layer.with_tree(Value::Null)
}

/// The variable that forbids trust, if one does.
pub fn trust_veto(launch: &Launch) -> Option<&'static str> {
    let mut vetoes = [("GEMINI_RESTRICTED_MODE", "true"), (TRUST, "false")].into_iter();
    vetoes.find(|(name, value)| launch.env.get(name) == Some(value)).map(|(name, _)| name)
}

/// `settings` are those outside the workspace, the strongest first.
fn is_trusted(launch: &Launch, settings: [&Layer; 3], dirs: &Layer) -> bool {
    let enabled = settings.iter().find_map(|layer| layer.tree["security"]["folderTrust"]["enabled"].as_bool());
    let listed = || trust_rule(&launch.workspace, dirs).is_some_and(|(_, level)| level != "DO_NOT_TRUST");
    trust_veto(launch).is_none() && (launch.env.get(TRUST) == Some("true") || enabled == Some(false) || listed())
}

/// The longest entry of `trustedFolders.json` that covers a directory, and its level.
pub fn trust_rule<'a>(dir: &Path, dirs: &'a Layer) -> Option<(&'a str, &'a str)> {
    let dir = fs::canonical(dir);
    let covers = |(path, level): &(&str, &str)| {
        let path = Path::new(path);
        dir.starts_with(fs::canonical(if *level == "TRUST_PARENT" { fs::dir_of(path) } else { path }))
    };
    string_table(&dirs.tree).filter(covers).max_by_key(|(path, _)| path.len())
}
