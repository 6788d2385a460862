//! What `rehearse` needs of an agent: how to start it against the scripted model, and how to call its tools.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Agent, Flags, Installation, Launch};
use crate::{
    api::ToolDefinition,
    catalogue::CheckId,
    change::{Fix, Format},
    profile::AgentName,
};

pub const PROMPT: &str = "This is a rehearsal. Do as the script says.";
/// Takes the place of every key.
pub const DUMMY_KEY: &str = "preflight-dummy-key";

pub struct Driver {
    /// Decides its arguments, variables and settings for one rehearsal.
    pub prepare: fn(&DriverInput) -> DriverOutput,
    /// `None` if it asks for no approval by default.
    pub skip_approvals: Option<SkipApprovals>,

    /// Edits one key of its configuration, if the key would lead it to a real provider or keep a proxy from starting.
    /// Variables, headers and the commands of MCP servers are dealt with already.
    pub redirect: fn(key: &[&str], value: &Value, &Mocks) -> Option<SettingEdit>,
    pub servers: ServerTable,
    /// A variable that holds a whole configuration. If there is one, [`DriverOutput::settings`] go there, and not to
    /// the user's settings file.
    pub settings_variable: Option<(&'static str, Format)>,
    /// The variables in which it, or its provider's libraries, look for an endpoint. Each has the path that the
    /// endpoint must end in.
    pub endpoint_variables: &'static [(&'static str, &'static str)],
    /// The variables that send it to a cloud's gateway, whose API the scripted model does not speak.
    pub gateway_variables: &'static [&'static str],
    /// The files in the workspace from which it reads variables, besides `.env`.
    pub env_files: &'static [&'static str],

    /// Returns the input that makes `tool` do something, or `None` if it is not the tool for that.
    pub tool_input: fn(tool: &ToolDefinition, ToolUse) -> Option<Value>,
    pub code_mode: Option<CodeMode>,
    pub chain: Option<Chain>,

    /// The command with which its model lists the files that hold a word, if it has no tool for that.
    pub shell_search: &'static str,
    /// A variable that its sandbox sets where commands have no network.
    pub offline_variable: Option<&'static str>,
    pub expected: ExpectedInstructions,
    /// Describes each hook that went wrong without stopping the run, from what the agent printed.
    pub hook_problems: fn(stdout: &str, stderr: &str) -> Vec<String>,
    /// Returns the change of its settings that provides a remedy, if it has such a setting.
    pub fix: fn(&dyn Agent, &Remedy) -> Option<Fix>,
}

/// The instructions that are meant for every one of its requests. Names are parted by spaces, and a directory stands for
/// the Markdown files below it.
pub struct ExpectedInstructions {
    /// In the user's directories.
    pub user: &'static str,
    /// In the run's directory, and those above it in the repository. The usual name comes first.
    pub project: &'static str,
    /// The directory, in each of its own, of the subagents that its requests list by name.
    pub subagents: Option<&'static str>,
    /// What it writes in a request where it has cut some other text short.
    pub cut_notices: &'static [&'static str],
}

/// What would cure a warning of a rehearsal.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    /// Take this many bytes of a project's instructions.
    InstructionBytes(u64),
    /// Take a project's instructions from a file of this name.
    InstructionFile(String),
    /// Let commands write in these directories.
    WritableDirs(Vec<String>),
    /// Let commands use the network.
    Network,
    /// Put this directory first on the run's PATH.
    PathDir(PathBuf),
}

/// The flag that people give an agent which nobody watches.
pub struct SkipApprovals {
    pub flag: &'static str,
    /// It is not assumed if one of these settings chooses a sandbox or a permission mode.
    pub unless_set: &'static [&'static [&'static str]],
    /// The check that explains it, if the agent may refuse the flag.
    pub refusal: Option<CheckId>,
}

/// How its configuration defines MCP servers.
pub struct ServerTable {
    pub key: &'static str,
    /// Whether `enabled = false` turns a server off. Otherwise the server must be removed.
    pub has_enabled: bool,
    /// Whether `command` may be a list of the program and its arguments.
    pub command_is_list: bool,
}

/// What a rehearsal puts in place of the provider and the MCP servers.
pub struct Mocks {
    /// The scripted model's address, with no path.
    pub url: String,
    /// The name of each of the agent's servers, and the command of the proxy in front of it.
    pub proxies: Vec<(String, Vec<String>)>,
}

pub struct DriverInput<'a> {
    pub agent: &'a dyn Agent,
    pub install: &'a Installation,
    pub launch: &'a Launch,
    /// The launcher's arguments, in which any JSON document is already redirected.
    pub arguments: Vec<String>,
    pub flags: Flags,
    /// The scripted model's address, with no path.
    pub url: &'a str,
    /// The edits that would redirect the settings which come from flags, and so are in no file.
    pub flag_edits: Vec<SettingEdit>,
}

#[derive(Default)]
pub struct DriverOutput {
    pub arguments: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub settings: Vec<SettingEdit>,
    /// The files that hold a login, and what each holds in its place. Missing ones stay missing.
    pub logins: Vec<(PathBuf, String)>,
    /// Completes "It cannot be rehearsed, since …".
    pub unsupported: Option<&'static str>,
    /// The files that lead it to the model when a harness starts it, without `arguments`. Only missing ones are made.
    pub fallback_files: Vec<(PathBuf, String)>,
}

#[derive(Clone)]
pub struct SettingEdit {
    pub key: Vec<String>,
    /// `None` removes the key.
    pub value: Option<Value>,
}

/// What the scripted model asks of an agent's own tools.
#[derive(Clone, Copy)]
pub enum ToolUse<'a> {
    Shell(&'a str),
    /// Make a new file. `content` ends in a line end.
    Write {
        path: &'a Path,
        content: &'a str,
    },
    Read(&'a Path),
    /// List the files in `dir` that hold a word.
    Grep {
        dir: &'a Path,
        word: &'a str,
    },
    /// List the files in `dir` whose names match a pattern.
    Glob {
        dir: &'a Path,
        pattern: &'a str,
    },
    /// Find up to `limit` of the tools that the request left out, by a word in their descriptions.
    Search {
        query: &'a str,
        limit: usize,
    },
}

/// A mode in which the model gets one free-text tool, and calls all the others from scripts that it passes to that.
pub struct CodeMode {
    pub tool: &'static str,
    /// Returns a script that prints `tool:NAME,MATCH` on a line for each tool, where MATCH is the part of its
    /// description that `regex` matches.
    pub list: fn(regex: &str) -> String,
    /// Returns a script that calls a tool and prints the result.
    pub call: fn(tool: &str, input: &Value) -> String,
}

/// Another agent, which this one's MCP servers often start as their child.
pub struct Chain {
    pub child: AgentName,
    /// How the names of the variables that the child reads begin.
    pub variables: &'static [&'static str],
}

impl DriverInput<'_> {
    /// Returns `words`, or nothing if the launcher has already given the flag that they start with.
    pub(super) fn unless_given(&self, words: &[&str]) -> Vec<String> {
        if self.flags.mentions(&words[..1]) { Vec::new() } else { words.iter().map(|&word| word.into()).collect() }
    }

    /// Returns the launcher's arguments, led by `subcommand` if they lack it.
    pub(super) fn with_subcommand(&self, subcommand: &str) -> Vec<String> {
        let mut arguments = self.arguments.clone();
        if !arguments.iter().any(|word| word == subcommand) {
            arguments.insert(0, subcommand.into());
        }
        arguments
    }
}

impl SettingEdit {
    pub fn set(key: &[&str], value: impl Into<Value>) -> Self {
        Self { value: Some(value.into()), ..Self::remove(key) }
    }

    pub fn remove(key: &[&str]) -> Self {
        Self { key: key.iter().map(|&name| name.into()).collect(), value: None }
    }
}

pub(super) fn variables<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.map(|(name, value)| (name.into(), value.into())).into()
}

/// Returns a patch that adds a file, in the format of OpenAI's `apply_patch` tool.
pub(super) fn patch(path: &Path, content: &str) -> String {
    let added: String = content.lines().map(|line| format!("+{line}\n")).collect();
    format!("*** Begin Patch\n*** Add File: {}\n{added}*** End Patch\n", path.display())
}
