//! `allowedMcpServers` and `deniedMcpServers`, whose entries name a server, its whole command, or its address.

use itertools::Itertools;
use serde_json::Value;

use super::Claude;
use crate::{
    agent::{Owner, Problem, Server, Transport, tree::strings},
    change::Fix,
};

const ALLOWED: &str = "allowedMcpServers";

impl Claude {
    /// A server that is denied is so on purpose, which is no fault.
    pub(super) fn is_denied(&self, server: &Server) -> bool {
        let lists = self.settings.iter().filter_map(|layer| layer.tree["deniedMcpServers"].as_array());
        lists.flatten().any(|entry| entry["serverName"] == server.name || self.describes(entry, server))
    }

    /// The problem of a server that the list of allowed servers leaves out. Once any entry describes a server of this
    /// one's kind, its name is no longer enough.
    pub(super) fn unlisted(&self, server: &Server) -> Option<Problem> {
        let only_managed = self.settings.is_true(&["allowManagedMcpServersOnly"]);
        let layers = self.settings.iter().filter(|layer| !only_managed || layer.owner == Owner::Administrator);
        let lists: Vec<_> = layers.filter_map(|layer| layer.get(&[ALLOWED])?.and_then(Value::as_array)).collect();
        let origin = &lists.last()?.origin;
        let entries = || lists.iter().flat_map(|list| list.value);
        let field = if server.is_stdio() { "serverCommand" } else { "serverUrl" };
        let (field, is_listed) = match entries().any(|entry| entry.get(field).is_some()) {
            true => (field, entries().any(|entry| self.describes(entry, server))),
            false => ("serverName", entries().any(|entry| entry["serverName"] == server.name)),
        };
        (!is_listed).then(|| {
            let effect = format!("claude-code will leave out the server {:?}", server.name);
            Problem::serious(&effect, origin, format!("{ALLOWED} does not list it"))
                .fix(Fix::advice(format!("have its {field} added to {ALLOWED} at {origin}, or remove the server")))
        })
    }

    fn describes(&self, entry: &Value, server: &Server) -> bool {
        let expand = |text| self.expand(text, &mut Vec::new());
        match &server.transport {
            Transport::Stdio { command, args, .. } => {
                strings(&entry["serverCommand"]).map(expand).eq([command].into_iter().chain(args).cloned())
            }
            Transport::Http { url, .. } => {
                entry["serverUrl"].as_str().is_some_and(|pattern| covers(&expand(pattern), url))
            }
        }
    }
}

/// `*` stands for anything, and a pattern with no path takes every path.
fn covers(pattern: &str, url: &str) -> bool {
    let has_path = pattern.splitn(4, '/').count() == 4;
    let url = if has_path { url.into() } else { url.split('/').take(3).join("/") };
    let glob = glob::Pattern::escape(&pattern.to_lowercase()).replace("[*]", "*");
    glob::Pattern::new(&glob).is_ok_and(|glob| glob.matches(&url.to_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_of_addresses() {
        for (pattern, covered) in [
            ("https://*.example.com/*", true),
            ("https://MCP.example.com", true),
            ("https://mcp.example.com/v1?a=[1]", true),
            ("https://mcp.example.com/v2*", false),
            ("https://mcp.example.co", false),
        ] {
            assert_eq!(covers(pattern, "https://mcp.example.com/v1?a=[1]"), covered, "{pattern}");
        }
    }
}
