//! Which files gemini-cli reads, and in what order.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use super::environment;
use crate::{
    agent::{Flags, Installation, Launch, Layer, Layers, Owner, Server, tree::string_table},
    change::Format,
    host::{Env, fs},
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
        let defaults = file(&defaults, Owner::Administrator);
        let system = file(&system, Owner::Administrator);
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
            trusted,
            servers: OnceLock::new(),
        }
    }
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
