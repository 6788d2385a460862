//! How claude-code runs its MCP servers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::Value;

use super::{config::Claude, permissions::SCRUB, schema};
use crate::{
    agent::{
        Adjustment, Dialect, Layer, McpClient, Owner, Server, Sourced, Tool, ToolStatus, Transport, UnexpandedVar,
        expand,
        tool::{plain_name, too_long},
        tree::{entries, string_table, strings},
        units::{MILLISECOND, duration, whole},
    },
    change::Fix,
    profile::Mcp,
    text::secret,
};

const IDLE: &str = "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT";

impl McpClient for Claude {
    fn servers(&self) -> &[Server] {
        self.servers.get_or_init(|| self.wanted_servers().filter(|server| self.unlisted(server).is_none()).collect())
    }

    fn dialect(&self, _: &Server) -> Dialect {
        let is_stateless = self.env.get("MCP_PROTOCOL_NEGOTIATION") != Some("legacy");
        Dialect { is_stateless, takes_null_cursor: true, ..Dialect::TYPESCRIPT }
    }

    fn adjust(&self, server: &str, adjustment: Adjustment) -> Fix {
        let layer = self.layer_of(server);
        match adjustment {
            Adjustment::Define(declared) => define(layer, server, declared),
            Adjustment::Set { variable, value } => {
                layer.set(&[server, "env", variable], value.replace("${", &format!("{}{{", expand::DOLLAR)))
            }
            Adjustment::Forward(variable) if self.scrubs(variable) => {
                Fix::advice(format!("set {SCRUB} to 0, or have a wrapper script read {variable} from a file"))
            }
            Adjustment::Forward(variable) => layer.set(&[server, "env", variable], format!("${{{variable}}}")),
            Adjustment::ToolTimeout(limit) => {
                let (total, idle) = self.tool_limits(server, layer);
                let milliseconds = whole(limit, MILLISECOND).max(1000);
                let total = (total.value < limit).then(|| match layer.tree[server].get("timeout") {
                    Some(_) => layer.set(&[server, "timeout"], milliseconds),
                    None => self.set_variable("MCP_TOOL_TIMEOUT", milliseconds),
                });
                let idle = (idle.value < limit).then(|| self.set_variable(IDLE, milliseconds));
                Fix::all(total.into_iter().chain(idle))
            }
            Adjustment::StartTimeout(limit) => self.set_variable("MCP_TIMEOUT", whole(limit, MILLISECOND)),
            Adjustment::Await => layer.set(&[server, "alwaysLoad"], true),
            Adjustment::Approve => self.allow(&[qualified(server, "").trim_end_matches("__")]),
            Adjustment::Hide(tools) => {
                let names: Vec<_> = tools.iter().map(|tool| qualified(server, tool)).collect();
                let names: Vec<_> = names.iter().map(String::as_str).collect();
                self.settings.user().add(&["permissions", "deny"], &names).disposable()
            }
        }
    }

    /// It repairs a schema that has `anyOf` at the top, and leaves out whatever else Anthropic's API would reject.
    fn tool_status(&self, server: &Server, tool: &Tool) -> ToolStatus {
        let name = qualified(&server.name, &tool.name);
        let malformed = tool.untyped().or_else(|| tool.odd_description());
        match malformed.or_else(|| tool.odd_property()).or_else(|| too_long(&name, 128)) {
            _ if self.has_rule("deny", &name) => ToolStatus::Hidden,
            Some(reason) => ToolStatus::Dropped(reason),
            None => ToolStatus::Sent { warning: too_long(&name, 64), needs_approval: self.would_ask(&name) },
        }
    }
}

impl Claude {
    /// A server is taken whole from the strongest layer that names it.
    fn layer_of(&self, server: &str) -> &Arc<Layer> {
        self.server_layers.iter().rfind(|layer| layer.tree.get(server).is_some()).unwrap_or(&self.server_layers[0])
    }

    /// The servers that are well formed, and that nobody has turned off.
    pub(super) fn wanted_servers(&self) -> impl Iterator<Item = Server> {
        let project = &self.state.tree["projects"][&self.project];
        let lists = |tree: &Value, list: &str, name: &str| strings(&tree[list]).any(|listed| listed == name);
        let mut winners = BTreeMap::new();
        for layer in &self.server_layers {
            for (name, _) in entries(&layer.tree) {
                let mut trees = self.settings.iter().map(|layer| &layer.tree).chain([project]);
                let rejected =
                    layer.owner == Owner::Project && trees.any(|tree| lists(tree, "disabledMcpjsonServers", name));
                if !rejected
                    && !lists(project, "disabledMcpServers", name)
                    && schema::server_problems(layer, name).is_empty()
                {
                    winners.insert(name, layer);
                }
            }
        }
        winners
            .into_iter()
            .filter_map(|(name, layer)| self.server(name, layer))
            .filter(|server| !self.is_denied(server))
    }

    fn server(&self, name: &str, layer: &Arc<Layer>) -> Option<Server> {
        let table = &layer.tree[name];
        let mut unexpanded = Vec::new();
        let mut expand = |text: &str| self.expand(text, &mut unexpanded);
        let is_stdio = table["type"].as_str().is_none_or(|kind| kind == "stdio");
        let transport = match table["command"].as_str() {
            Some(command) if is_stdio => Transport::Stdio {
                command: expand(command),
                args: strings(&table["args"]).map(&mut expand).collect(),
                dir: self.launch.workspace.clone(),
            },
            _ => Transport::Http {
                is_sse: table["type"] == "sse",
                url: expand(table["url"].as_str()?),
                headers: string_table(&table["headers"]).map(|(name, value)| (name.into(), expand(value))).collect(),
            },
        };
        // A shell expands what is left, with the variables of its own start-up files.
        if transport.runs_a_script() {
            unexpanded.clear();
        }
        let mut expand = |text: &str| self.expand_for_env(text, &mut unexpanded);
        let bare = self.env.get("CLAUDE_CODE_MCP_ALLOWLIST_ENV") == Some("1");
        let is_withheld = |variable: &str| variable == "CLAUDE_CODE_OAUTH_TOKEN" || self.scrubs(variable);
        let mut env = self
            .env
            .filtered(|variable| if bare { matches!(variable, "HOME" | "PATH") } else { !is_withheld(variable) });
        env = env.with("CLAUDECODE", "1").with("CLAUDE_PROJECT_DIR", &self.launch.workspace);
        env.extend(string_table(&table["env"]).map(|(variable, value)| (variable, expand(value))));
        let written = string_table(&table["env"]).chain(string_table(&table["headers"]));
        let unbraced = written.filter(|(_, value)| !value.contains("${"));
        unexpanded.extend(
            unbraced.filter_map(|(name, value)| UnexpandedVar::literal(name, value, "claude-code expands only ${…}")),
        );

        let (total, idle) = self.tool_limits(name, layer);
        let awaited = table["alwaysLoad"] == true || self.is_from_flag(layer);
        Some(Server {
            agent: self.install.agent,
            name: name.into(),
            transport,
            env,
            unexpanded,
            tool_timeout: if idle.value < total.value { idle } else { total },
            start_timeout: self.limit("MCP_TIMEOUT", 30),
            grace: (!awaited).then(|| self.limit("CLAUDE_CODE_MCP_STARTUP_WAIT_MS", 2)),
            trusted: self.trusted || self.launch.workspace_named || layer.owner != Owner::Project,
        })
    }

    /// Whether it keeps this variable from its servers, because it is told to scrub what looks secret.
    fn scrubs(&self, variable: &str) -> bool {
        let has_password = |value: &str| url::Url::parse(value).is_ok_and(|url| url.password().is_some());
        self.is_on(SCRUB)
            && !matches!(variable, "GH_TOKEN" | "GITHUB_TOKEN")
            && (secret::is_secret_name(variable)
                || variable == "SSH_AUTH_SOCK"
                || self.env.get(variable).is_some_and(has_password))
    }

    /// In a server's `env`, a reference to a scrubbed variable is replaced by nothing.
    fn expand_for_env(&self, text: &str, unexpanded: &mut Vec<UnexpandedVar>) -> String {
        let text = expand::dollars(text, |reference| {
            let variable = reference.variable;
            if !reference.is_braced() || self.env.get(variable).is_none() || !self.scrubs(variable) {
                return None;
            }
            unexpanded.push(UnexpandedVar::new(variable, format!("arrives empty, since {SCRUB} is set"), None));
            Some(String::new())
        });
        self.expand(&text, unexpanded)
    }

    fn is_from_flag(&self, layer: &Layer) -> bool {
        layer.owner == Owner::Launcher || (layer.owner == Owner::User && layer.path != self.state.path)
    }

    /// The limit on a whole call, and the limit on silence during one. A worker's turn may be silent throughout.
    fn tool_limits(&self, name: &str, layer: &Arc<Layer>) -> (Sourced<Duration>, Sourced<Duration>) {
        let own =
            layer.get(&[name, "timeout"]).and_then(|own| own.and_then(|own| own.as_f64().filter(|own| *own >= 1000.0)));
        let total = own
            .map_or_else(|| self.limit("MCP_TOOL_TIMEOUT", 100_000), |own| own.map(|own| duration(own, MILLISECOND)));
        let idle = match self.variable(IDLE) {
            Some(off) if off.value == "0" => total.clone(),
            _ => self.limit(IDLE, if layer.tree[name]["command"].is_string() { 1800 } else { 300 }),
        };
        (total, idle)
    }

    /// Replaces `${NAME}` and `${NAME:-default}`. One that is not set stays as it is written.
    pub(super) fn expand(&self, text: &str, unexpanded: &mut Vec<UnexpandedVar>) -> String {
        expand::dollars(text, |reference| {
            if !reference.is_braced() {
                return None;
            }
            let value = reference.value_in(&self.env);
            if value.is_none() {
                let effect = format!("so the server gets the text {:?}", reference.written);
                unexpanded.push(UnexpandedVar::unset(reference.variable, &effect));
            }
            value
        })
    }
}

/// A server's tool, as the model and the rules know it.
pub fn qualified(server: &str, tool: &str) -> String {
    plain_name(&format!("mcp__{server}__{tool}"))
}

fn define(layer: &Layer, server: &str, declared: &Mcp) -> Fix {
    let table = &layer.tree[server];
    let mut fields = match &declared.command {
        Some(command) => vec![("command", command.as_str().into())],
        None => vec![("type", "http".into()), ("url", declared.url.as_deref().into())],
    };
    fields.extend(declared.args_over(table).map(|args| ("args", args.into())));
    if declared.command.is_some() && table.get("type").is_some() {
        fields.push(("type", "stdio".into()));
    }
    layer.replace(&[server], fields, &["command", "args", "url"])
}
