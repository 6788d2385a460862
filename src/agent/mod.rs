//! The agent CLIs, each behind one trait: what it reads, what it hands to its children, and its defaults by version.
//!
//! An agent here is a model of the program, built from its files. None is started, except to ask for its version.

// The agents. Each is a folder, which `build.rs` finds, and a line here.
mod claude;
mod codex;
mod gemini;
mod opencode;

mod account;
mod dotenv;
pub mod driver;
mod expand;
mod facts;
mod flags;
mod install;
mod instructions;
mod keys;
mod launch;
mod layers;
mod problem;
mod repository;
mod server;
mod shape;
mod spec;
mod tool;
pub mod workspace;

use std::{path::PathBuf, sync::Arc, time::Duration};

pub use account::{Account, Credential, Endpoint, Key, Login, Protocol};
pub use facts::{Belief, Requirement, RootGuard, Sandbox, Window, Written};
pub use flags::{CommandLine, Flags, last_spelling};
pub use install::{Install, find_version};
pub use instructions::InstructionFiles;
pub use keys::remember_keys;
pub use launch::Launch;
pub use layers::{Layer, Layers, Origin, Owner, Sourced};
use problem::Spelling;
pub use problem::{Problem, Risk};
use repository::Repository;
use serde_json::Value;
pub use server::{Adjustment, Garbled, Server, Transport};
use shape::Shape;
pub use spec::{Nesting, Spec, ToolLimit};
pub use tool::{Offer, Tool};

use crate::{change::Fix, host::Env, profile::AgentName};

pub trait Agent: Send + Sync {
    fn name(&self) -> AgentName;

    /// Its settings, as the launcher's flags leave them.
    fn settings(&self) -> &Layers;

    /// The layers that define or allow servers, and are not among its settings.
    fn server_layers(&self) -> &[Arc<Layer>] {
        &[]
    }

    /// Gives one of its settings a value that no other layer overrides.
    fn set(&self, key: &[&str], value: Value) -> Fix {
        self.settings().place(key).set(key, value)
    }

    /// What in its configuration it would refuse, or pass over in silence.
    fn problems(&self) -> Vec<Problem>;

    /// What it would refuse or ignore for want of trust in the workspace.
    fn distrust(&self) -> Vec<Problem> {
        Vec::new()
    }

    /// Whether the user has told it to trust the workspace, and so to run that folder's code.
    fn trusts_workspace(&self) -> bool {
        false
    }

    /// Whether what it allows rests on rules that this model does not read.
    fn has_unread_rules(&self) -> bool {
        false
    }

    /// What keeps its own tools from running commands or editing files.
    fn refusal(&self) -> Option<Problem>;

    fn sandbox(&self) -> Option<Sandbox> {
        None
    }

    /// `None` if it does not update itself.
    fn stop_updates(&self) -> Option<Fix> {
        None
    }

    /// Its environment once it has read its own files, which is what its shell commands get.
    fn env(&self) -> &Env;

    /// Where it writes while it runs.
    fn state_folders(&self) -> Vec<PathBuf>;

    /// Where it keeps SQLite databases, if it has any.
    fn database_folder(&self) -> Option<PathBuf> {
        None
    }

    fn move_databases(&self, folder: &std::path::Path) -> Fix {
        Fix::advice(format!("move {}'s state to {}", self.name(), folder.display()))
    }

    /// Whether its commands get the PATH that a login shell makes of its own.
    fn uses_login_shell(&self) -> bool {
        false
    }

    fn avoid_login_shell(&self) -> Fix {
        Fix::advice("set PATH in ~/.profile")
    }

    /// The same in detail, with its temporary folders.
    fn written(&self) -> Vec<Written>;

    /// Whom it calls, and with what credential.
    fn account(&self) -> Account;

    /// The variables from which it takes a key, whatever else is configured.
    fn key_variables(&self) -> &'static [&'static str] {
        &[]
    }

    /// `None` if it is left to choose.
    fn model(&self) -> Option<Sourced<String>>;

    /// How hard the model is told to reason, if it is told.
    fn effort(&self) -> Option<Sourced<String>> {
        None
    }

    /// `None` if it is left to choose a model, or cannot be told of its context.
    fn window(&self) -> Option<Window> {
        None
    }

    fn set_window(&self, tokens: u64) -> Fix {
        Fix::advice(format!("tell {} that the context holds {tokens} tokens", self.name()))
    }

    /// The MCP servers that it would use.
    fn servers(&self) -> &[Server];

    fn adjust(&self, server: &str, adjustment: Adjustment) -> Fix;

    fn offer(&self, server: &Server, tool: &Tool) -> Offer;

    /// How many of its servers' tools a request can carry, and whether that holds for all of its providers.
    fn most_tools(&self) -> Option<(usize, Risk)> {
        None
    }

    /// Whether it turns to server-sent events at an address that refuses streamable HTTP.
    fn tries_older_transport(&self) -> bool {
        false
    }

    /// Whether it keeps a server that writes something other than a message, before its first reply or after.
    fn bears_noise(&self, _late: bool) -> bool {
        true
    }

    /// Whether a call of this tool would have to be approved by a person, which a headless run cannot ask for.
    fn needs_approval(&self, server: &Server, tool: &Tool) -> bool;

    /// The cap that its requests carry, if any, when it is started in this environment.
    fn output_cap(&self, _started_in: &Env) -> Option<Sourced<u64>> {
        None
    }

    fn raise_output_cap(&self, tokens: u64, _started_in: &Env, _export: Export) -> Fix {
        Fix::advice(format!("raise {}'s output cap to {tokens}", self.name()))
    }

    /// Its timers, besides those on MCP servers.
    fn timers(&self) -> Vec<(Timer, Sourced<Duration>)>;

    fn raise_timer(&self, timer: Timer, limit: Duration) -> Fix;

    /// What it demands before it skips permissions as root.
    fn root_guard(&self) -> Option<RootGuard> {
        None
    }
}

/// Gives a variable a value in the environment that an agent is started in, be that a shell's or a server's.
pub type Export<'a> = &'a dyn Fn(&str, &str) -> Fix;

/// Reads an agent's configuration. It need not be installed.
pub fn load(install: &'static Install, launch: &'static Launch, flags: Flags) -> Box<dyn Agent> {
    (install.agent.spec().load)(install, launch, flags)
}

impl AgentName {
    /// Parses the arguments that this agent is given.
    pub fn flags(self, words: &[String]) -> Flags {
        Flags::parse(&self.spec().command_line, words)
    }
}

macro_rules! agents {
    ($($Variant:ident $name:ident),*) => {
        impl AgentName {
            pub fn spec(self) -> &'static Spec {
                match self {
                    $(Self::$Variant => &$name::spec::SPEC),*
                }
            }
        }
    };
}
include!(concat!(env!("OUT_DIR"), "/agents.rs"));

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// Until the provider's first byte.
    Request,
    /// Between two pieces of a streamed reply.
    StreamIdle,
    /// One shell command.
    Command,
}

impl Timer {
    pub fn label(self) -> &'static str {
        match self {
            Self::Request => "API request",
            Self::StreamIdle => "stream idle",
            Self::Command => "shell command",
        }
    }
}
