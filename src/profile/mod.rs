//! Profiles: what a host must be like. This file is the format; its comments become the JSON Schema's descriptions.

mod agent_name;
mod applied;
mod apt;
mod checks;
mod closure;
mod commands;
mod commits;
mod content;
mod declaration;
mod download;
mod files;
mod folder;
mod hash;
mod import;
mod inherit;
mod interpolate;
mod load;
mod lock;
mod merge;
mod parse;
mod price;
mod provider;
mod provision;
mod quota;
mod reader;
mod scorer;
mod script;
mod secrets;
mod select;
mod sources;
mod system;
mod template;
mod tools;
mod unfilled;
mod user_copy;
mod validate;
mod warnings;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

pub use agent_name::AgentName;
pub use applied::{Applied, Selected};
pub use apt::{AptSource, Deb};
pub use checks::{CheckConfig, CheckSetting, Level};
pub use closure::*;
pub use commands::CommandCheck;
pub use content::Content;
pub use declaration::Declaration;
pub use download::PerPlatform;
pub use files::{Dir, File, Mode};
pub use folder::Copied;
pub use import::{Import, ImportedCommit};
pub use load::Resolved;
pub use lock::{AptPins, LOCK_FILE, Lock, NpmPin, Pins, RepoPin};
pub use price::Price;
pub use provider::{Provider, base_url};
pub use provision::*;
use schemars::JsonSchema;
pub use scorer::*;
pub use secrets::{MAX_KEPT_SECRETS, SecretSource, kept_secret_path, stored_secret_path};
pub use select::Selection;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
pub use sources::{LoadOptions, is_path};
pub use system::{Account, PublicKey, Service};
pub use tools::{
    NODE_PACKAGE, PYTHON_PACKAGE, Platform, TOOLS_VARIABLE, Tools, conda_version, pypi_project, pypi_version,
};
pub use unfilled::Unfilled;
pub use user_copy::{CopyBody, Unmet, UserCopy, Withheld};

use crate::text::Period;

// Each agent's table is a field, and not an entry of a flattened map, so that serde can point at an unknown key.
macro_rules! agents {
    ($($Variant:ident $name:ident),*) => {
        /// What a host must be like for a run. Every table is optional.
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct Profile {
            /// Built-in names, paths from this file, or profiles in git repositories.
            pub imports: Vec<Import>,
            /// true makes each string of this file a Jinja template, which is filled from `[vars]`. false says that braces
            /// in its strings are meant as they are.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub interpolate: Option<bool>,
            /// Allows fixes that loosen a guard, and fixes of warnings.
            pub disposable: Option<bool>,
            /// Values for template files, and for the strings of a file with `interpolate = true`. `--var` and a hosts file override them.
            pub vars: Map<String, Value>,
            pub run: Run,
            /// Variables for login shells, `ssh host cmd`, `preflight run` and the servers under `[mcp]`.
            pub env: BTreeMap<String, String>,
            /// Where to read each secret. A profile never holds a value.
            pub secrets: BTreeMap<String, SecretSource>,
            pub git: Git,
            /// MCP servers, by name.
            pub mcp: BTreeMap<String, Mcp>,
            // Each agent's own settings. `preflight schema` takes their descriptions from the agents.
            $(pub $name: Map<String, Value>,)*
            /// Programs that must be on PATH, each with a version requirement or "*".
            #[schemars(with = "BTreeMap<String, String>")]
            pub programs: BTreeMap<String, semver::VersionReq>,
            pub tools: Tools,
            pub packages: Packages,
            pub dirs: BTreeMap<PathBuf, Dir>,
            pub files: BTreeMap<PathBuf, File>,
            pub repos: BTreeMap<PathBuf, Repo>,
            /// Accounts, by name.
            #[serde(skip_serializing_if = "BTreeMap::is_empty")]
            pub users: BTreeMap<String, Account>,
            /// systemd's units that must be enabled and running, by name.
            #[serde(skip_serializing_if = "BTreeMap::is_empty")]
            pub services: BTreeMap<String, Service>,
            /// Checks of your own.
            pub commands: BTreeMap<String, CommandCheck>,
            /// The providers that a harness calls, by name.
            pub provider: BTreeMap<String, Provider>,
            pub quota: BTreeMap<String, crate::quota::Settings>,
            /// What each model's tokens cost, for `preflight report`.
            #[serde(skip_serializing_if = "BTreeMap::is_empty")]
            pub prices: BTreeMap<String, Price>,
            pub scorer: Option<Scorer>,
            /// By id or area: "off", "warn", "fail", or a table of that check's settings.
            pub checks: BTreeMap<String, CheckConfig>,
            /// Its secrets' sources are another machine's. Only [`Resolved::on_this_host`] sets it.
            #[serde(skip)]
            pub sources_elsewhere: bool,
        }

        impl Profile {
            /// The table of an agent's own settings.
            pub fn settings_of(&self, agent: AgentName) -> &Map<String, Value> {
                match agent {
                    $(AgentName::$Variant => &self.$name),*
                }
            }

            /// A profile with every agent's own settings, and nothing else.
            pub fn agents_alone(&self) -> Self {
                Self { $($name: self.$name.clone(),)* ..Self::default() }
            }
        }
    };
}
include!(concat!(env!("OUT_DIR"), "/agents.rs"));

/// The run that the host must be ready for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Run {
    /// Who the run belongs to; `~` is this user's home. Default: whoever runs preflight.
    pub user: Option<String>,
    /// Default: the current folder.
    pub workspace: Option<PathBuf>,
    /// Default: those installed.
    pub agents: Option<BTreeSet<AgentName>>,
    /// What the launcher passes to each agent.
    pub flags: BTreeMap<AgentName, Vec<String>>,
    /// Folders to put at the front of PATH, wherever `[env]` reaches.
    pub path: Vec<PathBuf>,
    /// Each timer that encloses a worker's turn must be at least this.
    pub longest_turn: Option<Period>,
    /// The deadline of the whole run.
    pub timeout: Option<Period>,
    /// The least output cap that a request may carry.
    pub output_tokens: Option<u64>,
    /// What the agents must be free to do. A sandbox or a permission that stands in its way is then a failure.
    pub work: Option<Work>,
    /// Globs, from the workspace, for the files that hold the tasks' text.
    pub prompts: BTreeSet<String>,
}

/// Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    Read,
    Edit,
    Commit,
}

/// The identity for commits. It replaces any that the host has.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Git {
    pub name: Option<String>,
    pub email: Option<String>,
}

/// Without `command` or `url`, it adjusts a server that the agent already has.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Mcp {
    /// Default: all of the run's agents.
    pub agents: Option<BTreeSet<AgentName>>,
    pub command: Option<String>,
    pub args: Option<Vec<String>>,
    pub url: Option<String>,
    pub env: BTreeMap<String, String>,
    /// Names from `[secrets]`, forwarded by name.
    pub secrets: BTreeSet<String>,
}

impl Mcp {
    pub fn is_definition(&self) -> bool {
        self.command.is_some() || self.url.is_some()
    }

    pub fn is_for(&self, agent: AgentName) -> bool {
        self.agents.as_ref().is_none_or(|agents| agents.contains(&agent))
    }
}

/// Each value under `table` that is not itself a table, with its whole key. `above` is the table's own key.
fn leaves<'a>(table: &'a Map<String, Value>, above: &[&'a str]) -> Vec<(Vec<&'a str>, &'a Value)> {
    let under = |(name, value): (&'a String, &'a Value)| {
        let key = [above, &[name.as_str()]].concat();
        value.as_object().map_or_else(|| vec![(key.clone(), value)], |table| leaves(table, &key))
    };
    table.iter().flat_map(under).collect()
}

impl Profile {
    /// Each of an agent's own settings that is not a table, with its whole key.
    pub fn keys_of(&self, agent: AgentName) -> Vec<(Vec<&str>, &Value)> {
        leaves(self.settings_of(agent), &[])
    }

    /// As JSON, without the keys that are not set, and with each file's content as the text of its SHA-256.
    fn to_value(&self) -> Value {
        fn drop_nulls(value: &mut Value) {
            if let Value::Object(table) = value {
                table.retain(|_, value| !value.is_null());
                table.values_mut().for_each(drop_nulls);
            }
        }
        let mut light = self.clone();
        for content in light.contents_mut() {
            *content = content.sha256().as_bytes().to_vec().into();
        }
        let mut value = serde_json::to_value(light).expect("a profile's paths came from UTF-8 text");
        drop_nulls(&mut value);
        value
    }
}
