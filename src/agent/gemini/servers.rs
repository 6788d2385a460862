//! How gemini-cli runs its MCP servers.

use std::sync::Arc;

use itertools::Itertools;
use serde_json::Value;

use super::{Gemini, environment};
use crate::{
    agent::{
        Adjustment, Dialect, Layer, McpClient, Server, Tool, ToolStatus, Transport, UnexpandedVar, expand,
        problem::is_comment,
        tree::{string_table, strings},
        units::{MILLISECOND, duration, whole},
    },
    change::Fix,
    host::Env,
    profile::Mcp,
};

const TABLE: &str = "mcpServers";

impl McpClient for Gemini {
    fn servers(&self) -> &[Server] {
        self.servers.get_or_init(|| self.settings.names(&[TABLE]).filter_map(|name| self.server(name)).collect())
    }

    fn dialect(&self, _: &Server) -> Dialect {
        Dialect { follows_cursor: false, falls_back_to_sse: true, ..Dialect::TYPESCRIPT }
    }

    fn adjust(&self, server: &str, adjustment: Adjustment) -> Fix {
        let layer = self.layer_of(server);
        match adjustment {
            Adjustment::Define(declared) => self.define(server, declared),
            Adjustment::Set { variable, .. } if environment::is_unsettable(variable) => {
                Fix::advice(format!("set {variable} under [env], or in a wrapper script: gemini-cli would not keep it"))
            }
            Adjustment::Set { variable, value } => {
                // The first pass leaves `\$`, which the second takes for a dollar sign.
                layer.set(&[TABLE, server, "env", variable], value.replace('$', &format!("\\{}", expand::DOLLAR)))
            }
            Adjustment::Forward(variable) => layer.set(&[TABLE, server, "env", variable], format!("${{{variable}}}")),
            Adjustment::ToolTimeout(limit) | Adjustment::StartTimeout(limit) => {
                layer.set(&[TABLE, server, "timeout"], whole(limit, MILLISECOND))
            }
            Adjustment::Await => Fix::advice("start the server before the agent"),
            Adjustment::Hide(tools) => layer.add(&[TABLE, server, "excludeTools"], tools).disposable(),
            Adjustment::Approve => layer.set(&[TABLE, server, "trust"], true).disposable(),
        }
    }

    /// It shortens long names.
    fn tool_status(&self, server: &Server, tool: &Tool) -> ToolStatus {
        let table = self.table(&server.name);
        let listed = |list: &str| strings(&table[list]).any(|name| name.split('(').next() == Some(&tool.name));
        let is_enabled = !listed("excludeTools") && (table["includeTools"].is_null() || listed("includeTools"));
        match tool.off_schema().or_else(|| tool.odd_output()) {
            Some(reason) => ToolStatus::RejectsAll(reason),
            None if !is_enabled => ToolStatus::Hidden,
            None => ToolStatus::Sent { warning: None, needs_approval: self.would_ask(&server.name, &tool.name) },
        }
    }
}

impl Gemini {
    /// A server is taken whole from the strongest layer that names it.
    pub(super) fn layer_of(&self, server: &str) -> &Arc<Layer> {
        self.settings.iter().rfind(|layer| layer.tree[TABLE].get(server).is_some()).unwrap_or(self.settings.user())
    }

    pub(super) fn table(&self, server: &str) -> &Value {
        &self.layer_of(server).tree[TABLE][server]
    }

    /// Each layer's list narrows the choice, unless the flag replaces them all.
    pub(super) fn is_enabled(&self, server: &str) -> bool {
        let given = self.flags.lists(&["--allowed-mcp-server-names"]);
        if self.switches.tree[server.trim().to_lowercase()]["enabled"] == false
            || is_comment(server, self.table(server))
        {
            return false;
        } else if !given.is_empty() {
            return given.iter().flat_map(|names| names.split(',')).any(|name| name == server);
        }
        self.settings.iter().map(|layer| &layer.tree["mcp"]).all(|lists| {
            let has = |list: &str| strings(&lists[list]).any(|name| name == server);
            !has("excluded") && (has("allowed") || strings(&lists["allowed"]).next().is_none())
        })
    }

    fn server(&self, name: &str) -> Option<Server> {
        if !self.is_enabled(name) {
            return None;
        }
        let table = self.table(name);
        let mut env = environment::for_servers(&self.env, &self.settings);
        let mut unexpanded = Vec::new();
        let transport = match table["httpUrl"].as_str().or(table["url"].as_str()) {
            Some(url) => {
                let header = |(name, value): (&str, _)| (name.into(), self.expand_fully(value, &mut unexpanded));
                let headers = string_table(&table["headers"]).map(header).collect();
                let is_sse = table["type"] == "sse" && table["httpUrl"].is_null();
                Transport::Http { is_sse, url: self.expand(url), headers }
            }
            None => Transport::Stdio {
                command: self.expand(table["command"].as_str()?),
                args: strings(&table["args"]).map(|arg| self.expand(arg)).collect(),
                dir: self.launch.workspace.join(self.expand(table["cwd"].as_str().unwrap_or_default())),
            },
        };
        self.add_own_env(table, &mut env, &mut unexpanded);
        // One limit serves for the handshake and for each call. A number in quotes is taken too.
        let number = |limit: &Value| limit.as_f64().or_else(|| self.expand(limit.as_str()?).parse().ok());
        let limit = self.layer_of(name).get(&[TABLE, name, "timeout"]);
        let limit = limit.and_then(|limit| limit.and_then(|limit| Some(duration(number(limit)?, MILLISECOND))));
        let limit = limit.unwrap_or_else(|| self.install.default_seconds(600));
        Some(Server {
            agent: self.install.agent,
            name: name.into(),
            transport,
            env,
            unexpanded,
            tool_timeout: limit.clone(),
            start_timeout: limit,
            grace: None,
            // gemini-cli reads a project's file only where it trusts the project.
            trusted: true,
        })
    }

    fn add_own_env(&self, table: &Value, env: &mut Env, unexpanded: &mut Vec<UnexpandedVar>) {
        for (variable, value) in string_table(&table["env"]) {
            let value = self.expand_fully(value, unexpanded);
            if !environment::is_unsettable(variable) {
                env.set(variable, value);
            } else if env.get(variable) != Some(&value) {
                let reason = "is passed over, since gemini-cli lets a server only inherit it";
                let advice = format!("export {variable} for gemini-cli itself, or set it in a wrapper script");
                unexpanded.push(UnexpandedVar::new(variable, reason, Some(advice)));
            }
        }
    }

    /// Every string of the settings goes through this, which leaves a reference that has no value as it is.
    fn expand(&self, text: &str) -> String {
        expand::dollars(text, |reference| reference.value_in(&self.env))
    }

    /// In `env` and `headers`, a second pass empties those that were left. It spares `$1`, and takes `\$` for `$`.
    fn expand_fully(&self, text: &str, unexpanded: &mut Vec<UnexpandedVar>) -> String {
        let mut empty = |reference: &expand::Reference| {
            if !reference.is_braced() && reference.variable.starts_with(|c: char| c.is_ascii_digit()) {
                return None;
            }
            unexpanded.push(UnexpandedVar::unset(reference.variable, "so the server gets nothing in its place"));
            Some(String::new())
        };
        self.expand(text).split("\\$").map(|piece| expand::dollars(piece, &mut empty)).join("$")
    }

    fn define(&self, server: &str, declared: &Mcp) -> Fix {
        let fields = match &declared.command {
            Some(command) => vec![("command", command.as_str().into())],
            None => vec![("url", declared.url.as_deref().into()), ("type", "http".into())],
        };
        let args = declared.args_over(self.table(server)).map(|args| ("args", args.into()));
        let others = ["command", "args", "url", "httpUrl", "type"];
        self.layer_of(server).replace(&[TABLE, server], fields.into_iter().chain(args).collect(), &others)
    }
}
