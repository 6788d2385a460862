//! What is true of an agent on every host, as data.

use std::{ops::Range, time::Duration};

use semver::Version;

use super::{Agent, CommandLine, Flags, Installation, InstructionFiles, Launch, driver::Driver};
use crate::trace::{TraceReader, TraceSource};

/// An agent's facts. Each agent's `spec.rs` gives every field, so the compiler names any that a new agent lacks.
pub struct Spec {
    /// Its makers' name for it, where a message means the product and not the command.
    pub product: &'static str,
    /// The npm package that installs it.
    pub npm_package: &'static str,
    /// Reads its configuration. It need not be installed.
    pub load: fn(&'static Installation, &'static Launch, Flags) -> Box<dyn Agent>,
    /// The file whose keys a profile sets in its table. It completes "Any key of …" in the schema.
    pub settings_file: &'static str,
    /// A JSON file that states its version, beside the program's directory, in an install that is not npm's.
    pub version_manifest: Option<&'static str>,
    /// The variables that keep `--version` from writing anything.
    pub version_env: &'static [(&'static str, &'static str)],
    /// What keeps it at the version that the store has.
    pub update_switch: UpdateSwitch,

    /// The variables that say where its configuration is and which provider it calls.
    pub config_variables: &'static [&'static str],
    /// The variables from which it takes a key whatever else is configured, the usual one first.
    pub key_variables: &'static [&'static str],
    /// The variables from which it takes a key only when it is told to use a cloud's service.
    pub cloud_key_variables: &'static [&'static str],
    /// The variable for more certificate authorities that it alone reads.
    pub ca_variable: Option<&'static str>,
    /// The variable, and its value, that makes it trust the directory that it works in, if it will not start otherwise.
    pub trust_variable: Option<(&'static str, &'static str)>,
    /// `None` if every version starts inside another of its sessions.
    pub nesting: Option<Nesting>,
    /// Whether it reads standard input to the end before it starts, even when its prompt is an argument.
    pub waits_on_stdin: fn(&Installation) -> bool,

    /// The variable in which it tells its MCP servers where the workspace is.
    pub workspace_variable: Option<&'static str>,

    /// Whether it keeps a server that prints a line which is not JSON-RPC. `late` is after the server's first reply.
    pub tolerates_noise: fn(&Installation, late: bool) -> bool,
    pub tool_limit: Option<ToolLimit>,

    pub command_line: CommandLine,
    pub instructions: InstructionFiles,
    /// The top-level settings that it writes for itself as it is used, and that a receipt therefore leaves out.
    pub bookkeeping: &'static [&'static str],
    pub driver: Driver,
    pub wire: Wire,

    /// How `diagnose` reads its traces.
    pub trace_source: &'static TraceSource,
    /// The reader of what it prints, from which `quota run` takes its usage.
    pub usage_reader: fn() -> Box<dyn TraceReader>,
}

/// Every agent's [`Spec::ca_variable`], for preflight's own requests.
pub fn ca_variables() -> Vec<&'static str> {
    crate::profile::AgentName::ALL.iter().filter_map(|name| name.spec().ca_variable).collect()
}

/// What the meter must know of an agent's requests.
pub struct Wire {
    /// The hosts that it calls a model at, unless it is given another address. `*` stands for any one label.
    pub hosts: &'static [&'static str],
    /// How its `User-Agent` starts.
    pub user_agent: &'static str,
    pub keep_alive: KeepAlive,
    /// The status at which it stops and prints the error's message, with no retry and no other model.
    pub stop_status: u16,
    /// `None` unless it withholds variables from its MCP servers, and its command line can change that.
    pub pass_to_servers: Option<PassToServers>,
}

/// Returns an agent's `arguments`, with options that make it pass these `variables` on to its MCP servers.
pub type PassToServers = fn(&dyn Agent, variables: &[&str], arguments: &[String]) -> Vec<String>;

/// What keeps an agent from giving up on a request that waits for its turn.
#[derive(Clone, Copy)]
pub enum KeepAlive {
    /// It waits in silence.
    Unneeded,
    /// `102 Processing`, at this interval.
    Interim(Duration),
    /// A 429 after this long, which it answers by sending the request again.
    Retry(Duration),
}

/// How an agent's updater is turned off.
pub enum UpdateSwitch {
    /// Each of these variables is set to 1.
    Variables(&'static [&'static str]),
    /// This setting is set to false.
    Setting(&'static [&'static str]),
}

/// How an agent knows that it was started inside another of its sessions.
pub struct Nesting {
    /// A session sets this to 1 for its children.
    pub variable: &'static str,
    /// The versions that then refuse to start.
    pub refused_in: Range<Version>,
}

/// How many of its servers' tools a request can carry.
pub struct ToolLimit {
    pub max: usize,
    /// False if only some of the agent's providers have the limit.
    pub certain: bool,
}

#[cfg(test)]
mod tests {
    use crate::{change::Part, profile::AgentName};

    /// A rollback knows a server's table only by its name, and must not leave one without its command.
    #[test]
    fn each_table_of_servers_is_one_that_a_rollback_knows() {
        for agent in AgentName::ALL {
            let table = agent.spec().driver.servers.key;
            assert!(Part::SERVER_TABLES.contains(&table), "add {agent}'s {table:?} to Part::SERVER_TABLES");
        }
    }
}
