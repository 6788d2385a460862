//! Keeps real keys out of the sandbox.

use std::{collections::BTreeMap, path::PathBuf};

use super::endpoint;
use crate::{
    agent::{Launch, driver::DUMMY_KEY},
    change::shell,
    host::fs,
    profile::{AgentName, stored_secret_path},
    text::secret::{self, MASK},
};

/// What an agent, or a shell that it starts, may read in the home.
const HOME_FILES: [&str; 8] =
    [".env", ".profile", ".bash_profile", ".bash_login", ".bashrc", ".zshenv", ".zprofile", ".zshrc"];

/// Returns `text` with the dummy key for every known secret, and for whatever has the shape of a key.
pub fn text(text: &str) -> String {
    secret::redact(text).replace(MASK, DUMMY_KEY)
}

/// Scrubs the value of a variable, a header or a setting. Returns `None` if it holds no secret.
pub fn value(name: &str, value: &str) -> Option<String> {
    if secret::is_path(value) {
        return None;
    }
    let scrubbed = secret::redact_named(name, value).replace(MASK, DUMMY_KEY);
    (scrubbed != value).then_some(scrubbed)
}

/// Scrubs a file of `NAME=value` lines, or a script. Returns `None` if it holds no secret and no endpoint.
pub fn file(path: PathBuf) -> Option<(PathBuf, String)> {
    let real = fs::read_text(&path).ok()??;
    let scrubbed = endpoint::in_script(&text(&real));
    (scrubbed != real).then_some((path, scrubbed))
}

/// Scrubs the files that may hold keys and are not an agent's configuration.
pub fn files(launch: &Launch) -> BTreeMap<PathBuf, String> {
    let home = &launch.user.home;
    let mut scripts = Vec::from(HOME_FILES.map(|name| home.join(name)));
    scripts.extend([launch.workspace.join(".env"), shell::snippet(&launch.user), launch.sysconf.join("environment")]);
    for agent in AgentName::ALL {
        scripts.extend(agent.spec().driver.env_files.iter().map(|name| launch.workspace.join(name)));
    }
    scripts.extend(fs::list(&launch.sysconf.join("profile.d")).unwrap_or_default());
    let stored = fs::list(&stored_secret_path(home, "")).unwrap_or_default();
    stored.into_iter().map(|path| (path, DUMMY_KEY.into())).chain(scripts.into_iter().filter_map(file)).collect()
}
