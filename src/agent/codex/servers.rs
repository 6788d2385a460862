//! How codex runs its MCP servers.

use std::{sync::Arc, time::Duration};

use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use super::{
    config::{BYPASS, Codex},
    sandbox::FULL_ACCESS,
};
use crate::{
    agent::{
        Adjustment, Agent, Dialect, Layer, McpClient, Owner, Server, Sourced, StrayEvents, Tool, ToolStatus, Transport,
        UnexpandedVar,
        tree::{items, string_table, strings},
        units::{MILLISECOND, SECOND, whole},
    },
    change::{Fix, format::lookup},
    profile::Mcp,
};

/// All that a server inherits, besides what its `env_vars` names.
const INHERITED: [&str; 10] = ["HOME", "LOGNAME", "PATH", "SHELL", "USER", "LANG", "LC_ALL", "TERM", "TMPDIR", "TZ"];
/// 0.177 passes these on too, and 0.142 does not.
const CERTIFICATES: [&str; 11] = [
    "CODEX_CA_CERTIFICATE",
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "PIP_CERT",
    "BUNDLE_SSL_CA_CERT",
    "npm_config_cafile",
    "NPM_CONFIG_CAFILE",
];

const LITERAL: &str = "codex expands nothing";

fn key<'a>(server: &'a str, field: &[&'a str]) -> Vec<&'a str> {
    [&["mcp_servers", server], field].concat()
}

fn defines(tree: &Value, server: &str) -> bool {
    ["command", "url"].iter().any(|field| lookup(tree, &key(server, &[field])).is_some())
}

/// An entry of `env_vars` is a name, or a table that holds one.
fn forwarded(table: &Value) -> impl Iterator<Item = &str> {
    items(&table["env_vars"]).filter_map(|entry| entry.as_str().or(entry["name"].as_str()))
}

/// Adds the variables to each server's `env_vars`, with `-c`.
pub fn pass_on(codex: &dyn Agent, variables: &[&str], arguments: &[String]) -> Vec<String> {
    let settings = codex.settings();
    // codex refuses a server that has no command, so one that it might not load, as a project's, is left alone. So is
    // one whose name `-c` cannot spell.
    let is_certain = |name: &str| {
        !name.contains(['.', '='])
            && settings.iter().any(|layer| layer.owner != Owner::Project && defines(&layer.tree, name))
    };
    let option = |server: &Server| {
        let listed = items(&settings.merged["mcp_servers"][&server.name]["env_vars"]).cloned();
        let list: Vec<_> = listed.chain(variables.iter().map(|&name| name.into())).collect();
        let list = list.serialize(toml_edit::ser::ValueSerializer::new()).ok()?;
        Some(format!("--config=mcp_servers.{}.env_vars={list}", server.name))
    };
    let servers = codex.servers().iter().filter(|server| server.is_stdio() && is_certain(&server.name));
    // In 0.142, a `-c` after a subcommand takes the place of all those before it. So these follow the last.
    let options = arguments.iter().take_while(|word| *word != "--");
    let last = options.positions(|word| word.starts_with("-c") || word.starts_with("--config")).last();
    let words = |last: usize| if matches!(&*arguments[last], "-c" | "--config") { 2 } else { 1 };
    let place = last.map_or(0, |last| (last + words(last)).min(arguments.len()));
    let mut arguments = arguments.to_vec();
    arguments.splice(place..place, servers.filter_map(option));
    arguments
}

impl McpClient for Codex {
    fn servers(&self) -> &[Server] {
        self.servers
            .get_or_init(|| self.settings.names(&["mcp_servers"]).filter_map(|name| self.server(name)).collect())
    }

    fn dialect(&self, server: &Server) -> Dialect {
        let feature = "mcp_2026_07_28";
        let is_enabled =
            self.settings.is_true(&["features", feature]) || self.flags.values(&["--enable"]).contains(&feature);
        Dialect {
            // Up to 0.154 a program needed the feature too, and in 0.177 it does not.
            is_stateless: is_enabled || server.is_stdio() && self.install.is_at_least(0, 155),
            needs_cache_hints: true,
            checks_greeting: false,
            takes_null_cursor: true,
            follows_cursor: true,
            stray_events: StrayEvents::None,
            falls_back_to_sse: false,
        }
    }

    fn adjust(&self, server: &str, adjustment: Adjustment) -> Fix {
        let set = |field: &[&str], value: Value| self.place_in(server, field).set(&key(server, field), value);
        let extend =
            |list, items: &[&str]| self.settings.extend(self.place_in(server, &[list]), &key(server, &[list]), items);
        match adjustment {
            Adjustment::Define(declared) => self.define(server, declared),
            Adjustment::Set { variable, value } => set(&["env", variable], value.into()),
            Adjustment::Forward(variable) => {
                // `env` overrides `env_vars`.
                Fix::all(self.unset(server, &["env", variable]).into_iter().chain([extend("env_vars", &[variable])]))
            }
            Adjustment::ToolTimeout(limit) => set(&["tool_timeout_sec"], whole(limit, SECOND).into()),
            Adjustment::StartTimeout(limit) => set(&["startup_timeout_sec"], whole(limit, SECOND).into()),
            Adjustment::Await => set(&["required"], true.into()),
            Adjustment::Hide(tools) => extend("disabled_tools", tools).disposable(),
            Adjustment::Approve => {
                let tools = self.settings.names(&key(server, &["tools"]));
                let asking = tools.filter(|tool| self.table(server)["tools"][tool]["approval_mode"].is_string());
                let each = asking.map(|tool| set(&["tools", tool, "approval_mode"], "approve".into()));
                Fix::all([set(&["default_tools_approval_mode"], "approve".into())].into_iter().chain(each)).disposable()
            }
        }
    }

    /// It shortens long names, and repairs most schemas.
    fn tool_status(&self, server: &Server, tool: &Tool) -> ToolStatus {
        let table = self.table(&server.name);
        let listed = |list: &str| strings(&table[list]).any(|name| name == tool.name);
        let is_enabled = !listed("disabled_tools") && (table["enabled_tools"].is_null() || listed("enabled_tools"));
        let malformed = if tool.input_schema().is_object() { tool.odd_description() } else { tool.untyped() };
        match malformed {
            Some(reason) => ToolStatus::RejectsAll(reason),
            _ if !is_enabled => ToolStatus::Hidden,
            _ => ToolStatus::Sent { warning: tool.combined(), needs_approval: self.would_ask(&server.name, tool) },
        }
    }
}

impl Codex {
    pub(super) fn table(&self, server: &str) -> &Value {
        &self.settings.merged["mcp_servers"][server]
    }

    pub(super) fn is_defined(&self, server: &str) -> bool {
        defines(&self.settings.merged, server)
    }

    pub(super) fn is_enabled(&self, server: &str) -> bool {
        self.table(server)["enabled"] != false
    }

    /// Whether `requirements.toml` allows a server with this very command or address. A pattern there is taken to match.
    pub(super) fn is_allowed(&self, server: &str) -> bool {
        let Some(allowed) = self.requirements.tree["mcp_servers"].as_object() else { return true };
        let fits = |(field, wanted)| self.table(server)[field] == wanted;
        allowed.get(server).is_some_and(|entry| string_table(&entry["identity"]).all(fits))
    }

    fn server(&self, name: &str) -> Option<Server> {
        let table = self.table(name);
        if !self.is_enabled(name) || !self.is_allowed(name) {
            return None;
        }
        let transport = self.transport(table)?;
        let certificates = self.install.is_at_least(0, 177);
        let mut env = self.env.filtered(|variable| {
            INHERITED.contains(&variable)
                || (certificates && CERTIFICATES.contains(&variable))
                || forwarded(table).any(|wanted| wanted == variable)
        });
        env.extend(string_table(&table["env"]));

        let own = |field, unit| self.settings.duration(&key(name, &[field]), unit);
        let is_projects = |layer: &Arc<Layer>| layer.owner == Owner::Project && layer.get(&key(name, &[])).is_some();
        Some(Server {
            agent: self.install.agent,
            name: name.into(),
            unexpanded: self.unexpanded(table).chain(UnexpandedVar::in_arguments(&transport, &env, LITERAL)).collect(),
            transport,
            env,
            tool_timeout: own("tool_timeout_sec", SECOND)
                .unwrap_or_else(|| self.default_seconds(&[(141, 300), (105, 120), (0, 60)])),
            start_timeout: own("startup_timeout_sec", SECOND)
                .or_else(|| own("startup_timeout_ms", MILLISECOND))
                .unwrap_or_else(|| self.default_seconds(&[(118, 30), (0, 10)])),
            grace: if table["required"] == true { None } else { self.grace() },
            trusted: self.entry.is_trusted() || self.launch.workspace_named || !self.settings.iter().any(is_projects),
        })
    }

    /// The wait for an optional server came in 0.146, and its setting in 0.151. Zero turns it off.
    fn grace(&self) -> Option<Sourced<Duration>> {
        match self.settings.duration(&["mcp_optional_startup_grace_ms"], MILLISECOND) {
            Some(set) if self.install.is_at_least(0, 151) => (!set.value.is_zero()).then_some(set),
            _ => self.install.is_at_least(0, 146).then(|| self.install.by_default(SECOND)),
        }
    }

    /// `steps` pairs a default with the minor version that brought it, the newest first.
    fn default_seconds(&self, steps: &[(u64, u64)]) -> Sourced<Duration> {
        let step = steps.iter().find(|(minor, _)| self.install.is_at_least(0, *minor));
        self.install.default_seconds(step.map_or(0, |(_, seconds)| *seconds))
    }

    fn transport(&self, table: &Value) -> Option<Transport> {
        if let Some(command) = table["command"].as_str() {
            let dir = self.dir.join(table["cwd"].as_str().unwrap_or_default());
            let args = strings(&table["args"]).map(str::to_owned).collect();
            return Some(Transport::Stdio { command: command.into(), args, dir });
        }
        let written = string_table(&table["http_headers"]).map(|(name, value)| (name.into(), value.into()));
        let named = string_table(&table["env_http_headers"])
            .filter_map(|(name, variable)| Some((name.into(), self.env.get(variable)?.into())));
        let token = table["bearer_token_env_var"].as_str().and_then(|variable| self.env.get(variable));
        let bearer = token.map(|token| ("Authorization".into(), format!("Bearer {token}")));
        let headers = written.chain(named).chain(bearer).collect();
        Some(Transport::Http { url: table["url"].as_str()?.into(), headers, is_sse: false })
    }

    fn unexpanded(&self, table: &Value) -> impl Iterator<Item = UnexpandedVar> {
        let written = string_table(&table["env"]).chain(string_table(&table["http_headers"]));
        let literal = written.filter_map(|(name, value)| UnexpandedVar::literal(name, value, LITERAL));
        let token = table["bearer_token_env_var"].as_str().filter(|variable| self.env.non_empty(variable).is_none());
        literal.chain(token.map(|variable| UnexpandedVar::unset(variable, "and codex will not connect without it")))
    }

    /// A server's table without a command stops codex from loading at all, so nothing is written in a layer that may
    /// be read without the one that has the command.
    pub(super) fn place_in(&self, server: &str, field: &[&str]) -> &Arc<Layer> {
        self.settings.place_beside(&key(server, field), |tree| defines(tree, server))
    }

    fn unset(&self, server: &str, field: &[&str]) -> Vec<Fix> {
        self.settings.iter().filter_map(|layer| layer.unset(&key(server, field))).collect()
    }

    fn define(&self, server: &str, declared: &Mcp) -> Fix {
        let (field, value, foreign): (_, _, &[&str]) = match (&declared.command, &declared.url) {
            (Some(command), _) => ("command", command.as_str(), &["url", "bearer_token_env_var"]),
            (None, url) => ("url", url.as_deref().unwrap_or_default(), &["command", "args", "env_vars", "cwd"]),
        };
        let mut fixes = vec![self.place_in(server, &[field]).set(&key(server, &[field]), value)];
        fixes.extend(foreign.iter().flat_map(|field| self.unset(server, &[field])));
        let args = declared.args_over(self.table(server));
        fixes.extend(args.map(|args| self.place_in(server, &["args"]).set(&key(server, &["args"]), args)));
        Fix::all(fixes)
    }

    /// Since 0.115, `codex exec` cancels a call that it would have asked about.
    fn would_ask(&self, server: &str, tool: &Tool) -> bool {
        let table = self.table(server);
        let never = self.settings.text(&["approval_policy"]) == Some("never") || !self.install.is_at_least(0, 143);
        let unguarded = self.flags.has(BYPASS) || (never && self.mode().value == FULL_ACCESS);
        let hints = &tool.entry["annotations"];
        let harmless =
            hints["readOnlyHint"] == true || (hints["destructiveHint"] == false && hints["openWorldHint"] == false);
        let mode =
            table["tools"][&tool.name]["approval_mode"].as_str().or(table["default_tools_approval_mode"].as_str());
        let asks = match mode {
            Some("approve") => false,
            Some("prompt") => true,
            Some("writes") => hints["readOnlyHint"] != true,
            _ => !harmless,
        };
        asks && !unguarded && !self.flags.has(&["--approve-for-me"]) && self.install.is_at_least(0, 115)
    }
}
