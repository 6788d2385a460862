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

/// With a dummy for every known secret, and for whatever has the shape of a key.
pub fn text(text: &str) -> String {
    secret::redact(text).replace(MASK, DUMMY_KEY)
}

/// The value of a variable, a header or a setting. `None` if it holds no secret.
pub fn value(name: &str, value: &str) -> Option<String> {
    if secret::is_path(value) {
        return None;
    }
    Some(secret::redact_named(name, value).replace(MASK, DUMMY_KEY)).filter(|withheld| withheld != value)
}

/// A file of `NAME=value` lines, or a script. `None` if it holds no secret and no endpoint.
pub fn file(path: PathBuf) -> Option<(PathBuf, String)> {
    let real = fs::read_text(&path).ok()??;
    Some((path, endpoint::in_script(&text(&real)))).filter(|(_, withheld)| *withheld != real)
}

/// The files with keys that belong to no one agent.
pub fn files(launch: &Launch) -> BTreeMap<PathBuf, String> {
    let home = &launch.user.home;
    let stored = fs::list(&stored_secret_path(home, "")).unwrap_or_default();
    let env_files = AgentName::ALL.into_iter().flat_map(|agent| agent.spec().driver.env_files);
    let scripts = HOME_FILES
        .iter()
        .map(|name| home.join(name))
        .chain([&".env"].into_iter().chain(env_files).map(|name| launch.workspace.join(name)))
        .chain([shell::snippet(&launch.user)]);
    let system = fs::list(&launch.sysconf.join("profile.d")).unwrap_or_default();
    stored.into_iter().map(|path| (path, DUMMY_KEY.into())).chain(scripts.chain(system).filter_map(file)).collect()
}
