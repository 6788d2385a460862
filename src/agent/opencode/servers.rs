//! How opencode runs its MCP servers.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Opencode, files, permissions};
use crate::{
    agent::{
        Adjustment, Dialect, Layer, McpClient, Owner, Server, StrayEvents, Tool, ToolStatus, Transport, UnexpandedVar,
        tool::too_long,
        tree::{string_table, strings},
        units::{MILLISECOND, whole},
    },
    change::{Fix, format::lookup},
    profile::Mcp,
};

const LITERAL: &str = "opencode expands only {env:…}";

impl McpClient for Opencode {
    fn servers(&self) -> &[Server] {
        self.servers.get_or_init(|| self.server_keys().iter().filter_map(|key| self.server(key)).collect())
    }

    fn dialect(&self, _: &Server) -> Dialect {
        Dialect { stray_events: StrayEvents::All, falls_back_to_sse: true, ..Dialect::TYPESCRIPT }
    }

    fn adjust(&self, server: &str, adjustment: Adjustment) -> Fix {
        let key = self.server_keys().into_iter().find(|key| key.last() == Some(&server));
        let key = key.unwrap_or_else(|| vec!["mcp", server]);
        let set = |field: &[&str], value: Value| self.layer_of(&key).set(&[&key, field].concat(), value);
        match adjustment {
            Adjustment::Define(declared) => self.define(&key, declared),
            Adjustment::Set { variable, value } => set(&["environment", variable], files::literal(value).into()),
            Adjustment::Forward(variable) => set(&["environment", variable], format!("{{env:{variable}}}").into()),
            Adjustment::ToolTimeout(limit) | Adjustment::StartTimeout(limit) => {
                // Neither limit may fall as the other is raised.
                let other = self.server(&key).map(|server| server.tool_timeout.value.max(server.start_timeout.value));
                let limit = whole(limit.max(other.unwrap_or_default()), MILLISECOND);
                let is_next_version = key.len() > 2 || self.settings.get(&[key[0], server, "disabled"]).is_some();
                let value = if is_next_version { json!({"catalog": limit, "execution": limit}) } else { limit.into() };
                set(&["timeout"], value)
            }
            Adjustment::Await => Fix::advice("start the server before the agent"),
            Adjustment::Approve => self.rule(&format!("{}*", permissions::qualified(server, "")), "allow"),
            Adjustment::Hide(tools) => {
                Fix::all(tools.iter().map(|tool| self.rule(&permissions::qualified(server, tool), "deny")))
            }
        }
    }

    /// It sends names and schemas as they come.
    fn tool_status(&self, server: &Server, tool: &Tool) -> ToolStatus {
        let name = permissions::qualified(&server.name, &tool.name);
        match tool.off_schema() {
            Some(reason) => ToolStatus::RejectsAll(reason),
            None if self.rule_for(&name).is_some_and(|rule| rule.value == "deny") => ToolStatus::Hidden,
            None => ToolStatus::Sent {
                warning: too_long(&name, 64).or_else(|| tool.combined()).or_else(|| tool.odd_property()),
                needs_approval: self.would_ask(&name),
            },
        }
    }
}

impl Opencode {
    /// Where each server's table is. 1.19 also reads the next version's `mcp.servers.NAME`.
    pub(super) fn server_keys(&self) -> Vec<Vec<&str>> {
        let mcp = &self.settings.merged["mcp"];
        let is_server = |name: &&str| !matches!(*name, "servers" | "timeout") || mcp[name]["type"].is_string();
        let plain = self.settings.names(&["mcp"]).filter(is_server).map(|name| vec!["mcp", name]);
        let nested =
            self.settings.names(&["mcp", "servers"]).filter(|name| !is_server(&"servers") && mcp[name].is_null());
        plain.chain(nested.map(|name| vec!["mcp", "servers", name])).collect()
    }

    /// Each file is checked alone, so a server's keys count only beside its `type`.
    pub(super) fn layer_of(&self, server: &[&str]) -> &Arc<Layer> {
        let defines = |layer: &&Arc<Layer>| lookup(&layer.tree, server).is_some_and(|table| table["type"].is_string());
        self.settings.iter().rfind(defines).unwrap_or(self.settings.user())
    }

    fn server(&self, key: &[&str]) -> Option<Server> {
        let table = self.settings.get(key)?.value;
        if !table["enabled"].as_bool().unwrap_or(table["disabled"] != true) {
            return None;
        }
        let mut env = self.launch.env.clone();
        let mut unexpanded = Vec::new();
        let mut expand = |text: &str| self.expand(text, self.layer_of(key), &mut unexpanded);
        env.extend(string_table(&table["environment"]).map(|(variable, value)| (variable, expand(value))));
        let transport = match table["type"].as_str()? {
            "local" => {
                let dir = self.dir.join(expand(table["cwd"].as_str().unwrap_or_default()));
                let mut words = strings(&table["command"]).map(expand);
                Transport::Stdio { command: words.next()?, args: words.collect(), dir }
            }
            _ => {
                let headers =
                    string_table(&table["headers"]).map(|(name, value)| (name.into(), expand(value))).collect();
                Transport::Http { url: expand(table["url"].as_str()?), headers, is_sse: false }
            }
        };
        let literal = string_table(&table["environment"]).chain(string_table(&table["headers"]));
        unexpanded.extend(literal.filter_map(|(name, value)| UnexpandedVar::literal(name, value, LITERAL)));
        unexpanded.extend(UnexpandedVar::in_arguments(&transport, &env, LITERAL));

        // A server's own timeout applies to the handshake and to each call.
        let limit = |field: &[&str]| self.settings.duration(&[key, field].concat(), MILLISECOND);
        let own = limit(&["timeout"]).or_else(|| limit(&["timeout", "execution"]));
        let shared = self.settings.duration(&["experimental", "mcp_timeout"], MILLISECOND);
        let mut sources = self.settings.iter().filter(|layer| lookup(&layer.tree, key).is_some());
        Some(Server {
            agent: self.install.agent,
            name: key[key.len() - 1].into(),
            transport,
            env,
            unexpanded,
            tool_timeout: own.clone().or(shared).unwrap_or_else(|| self.install.default_seconds(60)),
            start_timeout: own.unwrap_or_else(|| self.install.default_seconds(30)),
            grace: None,
            // opencode has no notion of trust.
            trusted: self.launch.workspace_named || sources.all(|layer| layer.owner != Owner::Project),
        })
    }

    pub(super) fn expand(&self, text: &str, layer: &Layer, unexpanded: &mut Vec<UnexpandedVar>) -> String {
        let text = files::expand(text, "{env:", |variable| {
            let value = self.launch.env.get(variable);
            if value.is_none() {
                unexpanded.push(UnexpandedVar::unset(variable, "so the server gets nothing in its place"));
            }
            value.unwrap_or_default().into()
        });
        // A file that is missing is a problem of the whole configuration.
        files::expand(&text, "{file:", |name| {
            files::referred(self.launch, layer, name).map_or(String::new(), |content| content.expose().into())
        })
    }

    fn define(&self, key: &[&str], declared: &Mcp) -> Fix {
        let fields = match &declared.command {
            Some(command) => {
                let words: Vec<_> = [command].into_iter().chain(declared.args.iter().flatten()).cloned().collect();
                vec![("type", "local".into()), ("command", words.into())]
            }
            None => vec![("type", "remote".into()), ("url", declared.url.as_deref().into())],
        };
        self.layer_of(key).replace(key, fields, &["command", "url"])
    }
}
