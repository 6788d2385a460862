//! The things that a profile can declare, and later drop.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{AgentName, Profile, TOOLS_VARIABLE};

/// Why a change was made. The journal keeps it, to put the change back when the profile no longer declares it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Declaration {
    /// Under `[files]` or `[dirs]`, as it is written there, or the list or key of an apt source.
    Path(PathBuf),
    /// One of the `lines` of a path under `[files]`.
    Line(PathBuf, String),
    Variable(String),
    Secret(String),
    SearchPath,
    /// The link to the tools in force, and its place on PATH.
    Tools,
    /// What keeps one package of `[tools]` from updating itself.
    Tool(String),
    /// The start-up lines that any of those needs.
    Shell,
    /// A user's name, and a line of their `authorized_keys`.
    AuthorizedKey(String, String),
    GitName,
    GitEmail,
    /// A line of some repository's `known_hosts`.
    KnownHost(String),
    Setting(AgentName, Vec<String>),
    /// A server's command or URL, and the keys that are of no use without it.
    Server(AgentName, String),
    ServerVariable(AgentName, String, String),
}

impl Profile {
    pub fn declares(&self, declaration: &Declaration) -> bool {
        let server = |agent: &AgentName, name: &str| self.mcp.get(name).filter(|server| server.is_for(*agent));
        match declaration {
            Declaration::Path(path) => {
                self.files.contains_key(path) || self.dirs.contains_key(path) || self.packages.writes(path)
            }
            Declaration::Line(path, line) => {
                self.files.get(path).and_then(|file| file.lines.as_ref()).is_some_and(|lines| lines.contains(line))
            }
            Declaration::Variable(name) => self.env.contains_key(name),
            Declaration::Secret(name) => self.secrets.contains_key(name),
            Declaration::SearchPath => !self.run.path.is_empty(),
            Declaration::Tools => !self.tools.is_empty(),
            Declaration::Tool(package) => self.store_tools().entries().any(|(_, name, _)| name == package),
            Declaration::Shell => {
                !(self.env.is_empty() && self.secrets.is_empty() && self.run.path.is_empty() && self.tools.is_empty())
            }
            Declaration::AuthorizedKey(user, line) => {
                self.users.get(user).is_some_and(|account| account.keys().any(|key| key == line))
            }
            Declaration::GitName => self.git.name.is_some(),
            Declaration::GitEmail => self.git.email.is_some(),
            Declaration::KnownHost(line) => self.repos.values().any(|repo| repo.known_hosts.contains(line)),
            Declaration::Setting(agent, key) => key.split_first().is_some_and(|(first, rest)| {
                let top = self.settings_of(*agent).get(first);
                top.and_then(|top| rest.iter().try_fold(top, |table, name| table.get(name))).is_some()
            }),
            Declaration::Server(agent, name) => server(agent, name).is_some_and(|server| server.is_definition()),
            Declaration::ServerVariable(agent, name, variable) => server(agent, name).is_some_and(|server| {
                self.env.contains_key(variable)
                    || server.env.contains_key(variable)
                    || server.secrets.contains(variable)
                    || (variable == TOOLS_VARIABLE && !self.tools.is_empty())
            }),
        }
    }
}
