//! An MCP server, as one agent would run it.

use std::{path::PathBuf, time::Duration};

use serde_json::Value;

use super::{Sourced, expand};
use crate::{
    host::Env,
    profile::{AgentName, Mcp},
};

pub struct Server {
    pub agent: AgentName,
    pub name: String,
    /// With the agent's own substitutions made.
    pub transport: Transport,
    /// The environment that arrives at a stdio server.
    pub env: Env,
    pub unexpanded: Vec<UnexpandedVar>,
    /// The limit on one tool call.
    pub tool_timeout: Sourced<Duration>,
    /// The limit on the handshake.
    pub start_timeout: Sourced<Duration>,
    /// How long the agent waits for it before the first request goes out without its tools.
    pub grace: Option<Sourced<Duration>>,
    /// False for a project's own server in a workspace that nobody trusts. Such a server must not be started.
    pub trusted: bool,
}

#[derive(Clone, PartialEq)]
pub enum Transport {
    Stdio {
        command: String,
        args: Vec<String>,
        dir: PathBuf,
    },
    Http {
        url: String,
        headers: Vec<(String, String)>,
        /// The older transport, on which replies come over a stream of their own.
        is_sse: bool,
    },
}

impl Transport {
    /// Whether a shell is handed a script, as by `bash -lc` or `ssh`, and expands what the agent did not.
    pub(super) fn runs_a_script(&self) -> bool {
        let Self::Stdio { command, args, .. } = self else { return false };
        let is_shell = |word: &String| {
            matches!(word.rsplit('/').next(), Some("sh" | "bash" | "zsh" | "dash" | "fish" | "ssh" | "su" | "runuser"))
        };
        [command].into_iter().chain(args).any(is_shell)
    }
}

/// A variable or an argument that does not reach a server as its writer meant, usually for want of expansion.
pub struct UnexpandedVar {
    pub variable: String,
    /// Completes a sentence that starts with the variable's name.
    pub reason: String,
    /// `None` if forwarding it by name is what was meant.
    pub advice: Option<String>,
    /// False where the server may well put it right by itself.
    pub certain: bool,
}

impl UnexpandedVar {
    pub(super) fn new(variable: &str, reason: impl Into<String>, advice: Option<String>) -> Self {
        Self { variable: variable.into(), reason: reason.into(), advice, certain: true }
    }

    /// The configuration refers to a variable that has no value. `effect` completes "NAME is not set, …".
    pub(super) fn unset(variable: &str, effect: &str) -> Self {
        let advice = format!("give {variable} a value, as a secret in the profile or under [env]");
        Self::new(variable, format!("is not set, {effect}"), Some(advice))
    }

    /// A shell-style reference that the agent leaves as it is, if `value` holds one.
    pub(super) fn literal(name: &str, value: &str, because: &str) -> Option<Self> {
        let referred = expand::meant(value)?;
        let is_itself = referred == name && value.trim_matches(['$', '{', '}']) == name;
        let advice = format!("write out the value of {referred}, or start the server through a shell");
        Some(Self::new(name, format!("arrives as the text {value:?}, since {because}"), (!is_itself).then_some(advice)))
    }

    /// The first such reference in a server's arguments. One is passed over if the server has the variable, and so may
    /// expand it itself.
    pub(super) fn in_arguments(transport: &Transport, env: &Env, because: &str) -> Option<Self> {
        let Transport::Stdio { args, .. } = transport else { return None };
        let is_unexpanded = |arg: &&String| {
            arg.starts_with("~/")
                || expand::meant(arg).is_some_and(|variable| variable == "HOME" || env.get(&variable).is_none())
        };
        if transport.runs_a_script() {
            return None;
        }
        let arg = args.iter().find(is_unexpanded)?;
        Some(Self {
            variable: format!("The argument {arg:?}"),
            reason: format!("arrives as it is written, since {because}"),
            advice: Some("write it out, or start the server through a shell".into()),
            certain: false,
        })
    }
}

impl Server {
    /// `agent/name`.
    pub fn subject(&self) -> String {
        format!("{}/{}", self.agent, self.name)
    }

    pub fn is_as_declared(&self, declared: &Mcp) -> bool {
        match &self.transport {
            Transport::Stdio { command, args, .. } => {
                declared.command.as_ref() == Some(command) && declared.args.as_deref().unwrap_or_default() == args
            }
            Transport::Http { url, .. } => declared.url.as_ref() == Some(url),
        }
    }

    pub fn is_stdio(&self) -> bool {
        matches!(self.transport, Transport::Stdio { .. })
    }
}

impl Mcp {
    /// The `args` to write in a server's table: the declared ones, or none in place of those that it has.
    pub(super) fn args_over(&self, table: &Value) -> Option<Vec<String>> {
        self.command.as_ref()?;
        self.args.clone().or_else(|| table.get("args").map(|_| Vec::new()))
    }
}

/// A change to a server, which each agent translates into its own configuration.
#[derive(Clone, Copy)]
pub enum Adjustment<'a> {
    /// Give it the profile's command and arguments, or URL. Only this may be asked for a server that does not exist.
    Define(&'a Mcp),
    Set {
        variable: &'a str,
        value: &'a str,
    },
    /// Pass on the agent's own variable, without writing its value down.
    Forward(&'a str),
    ToolTimeout(Duration),
    StartTimeout(Duration),
    /// Hold the first request until it has started. This is asked only for a server that has a `grace`.
    Await,
    /// Let its tools run unasked.
    Approve,
    /// Hide these tools from the model.
    Hide(&'a [&'a str]),
}
