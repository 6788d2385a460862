//! The agent CLIs: what each reads, what it hands to its children, and its defaults by version.
//!
//! Each has a directory, with its [`Spec`] and its [`Agent`]. An `Agent` is a model of the program, built from its
//! files. No agent is started here, except to ask for its version.

// The agents. Each is a directory, which `build.rs` finds, and a line here.
mod claude;
mod codex;
mod gemini;
mod opencode;

mod account;
mod dialect;
mod dotenv;
pub mod driver;
mod expand;
mod facts;
mod flags;
mod install;
mod instructions;
mod interface;
mod keys;
mod launch;
mod layer;
mod layers;
mod problem;
mod runtime;
mod server;
mod shape;
mod sourced;
mod spec;
mod store_tools;
mod tool;
mod tree;
mod units;
pub mod workspace;

pub use account::{Account, Credential, Endpoint, Key, Login, key_header};
pub use dialect::{Dialect, StrayEvents};
pub use facts::*;
pub use flags::{CommandLine, Flags, last_spelling};
pub use install::{Installation, find_version};
pub use instructions::{InstructionFiles, imports};
pub use interface::{Agent, Config, McpClient};
pub use keys::remember_keys;
pub use launch::Launch;
pub use layer::{Layer, Owner};
pub use layers::Layers;
use problem::Spelling;
pub use problem::{Fails, Problem};
pub use server::{Adjustment, Server, Transport, UnexpandedVar};
use shape::Shape;
pub use sourced::{Origin, Sourced};
pub use spec::{KeepAlive, Nesting, Spec, ToolLimit, UpdateSwitch, Wire, ca_variables};
pub use tool::{Tool, ToolStatus};

use crate::profile::AgentName;

/// Reads an agent's configuration. It need not be installed.
pub fn load(install: &'static Installation, launch: &'static Launch, flags: Flags) -> Box<dyn Agent> {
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
