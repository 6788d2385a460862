//! Edits an agent's configuration for the sandbox: its endpoints, its keys and its servers' commands, and nothing else.

use serde_json::{Value, json};

use super::{endpoint, mailbox::ProxyId, scrub};
use crate::{
    Result,
    agent::{
        Server,
        driver::{DUMMY_KEY, Driver, Mocks, SettingEdit},
    },
    change::{Format, format::KeyEdit},
    host::Env,
    profile::AgentName,
};

pub struct Redirect<'a> {
    driver: &'static Driver,
    servers: &'a [Server],
    pub mocks: Mocks,
}

impl<'a> Redirect<'a> {
    pub fn new(agent: AgentName, servers: &'a [Server]) -> Self {
        let proxies =
            servers.iter().zip(0..).map(|(server, index)| (server.name.clone(), ProxyId(agent, index).command()));
        let mocks = Mocks { url: endpoint::url(agent), proxies: proxies.collect() };
        Self { driver: &agent.spec().driver, servers, mocks }
    }

    /// Returns `text` redirected, with `added` made in it. A document that does not parse only loses its secrets.
    pub fn document(&self, text: &str, format: Format, added: &[SettingEdit]) -> Result<String> {
        let Ok(tree) = format.parse(text) else { return Ok(scrub::text(text)) };
        let apply = |text: &str, edit: &SettingEdit| {
            format.edit(text, &edit.key, edit.value.as_ref().map_or(KeyEdit::Remove, KeyEdit::Set))
        };
        let text = self.edits(&tree).iter().try_fold(text.to_owned(), |text, edit| apply(&text, edit))?;
        // An addition fails only where a table is of another type, which the agent will complain of itself.
        Ok(added.iter().fold(text, |text, edit| apply(&text, edit).unwrap_or(text)))
    }

    /// Redirects one of the launcher's arguments, which may be a JSON document or end in one.
    pub fn argument(&self, word: &str) -> String {
        if let Some(start) = word.find('{')
            && let (flag, json) = word.split_at(start)
            && (flag.is_empty() || flag.starts_with("--") && flag.ends_with('='))
            && let Ok(edited) = self.document(json, Format::Json, &[])
        {
            return format!("{flag}{edited}");
        }
        scrub::value("", word).unwrap_or_else(|| word.into())
    }

    pub fn edits(&self, tree: &Value) -> Vec<SettingEdit> {
        let mut edits = Vec::new();
        self.visit(&mut Vec::new(), tree, &mut edits);
        edits
    }

    fn visit<'t>(&self, key: &mut Vec<&'t str>, value: &'t Value, edits: &mut Vec<SettingEdit>) {
        let own = self.edits_at(key, value);
        let is_removed = own.iter().any(|edit| edit.value.is_none());
        edits.extend(own);
        if is_removed {
            return;
        }
        for (name, inner) in value.as_object().into_iter().flatten() {
            key.push(name);
            self.visit(key, inner, edits);
            key.pop();
        }
    }

    fn edits_at(&self, key: &[&str], value: &Value) -> Vec<SettingEdit> {
        match (key, value) {
            ([.., table, name], Value::Object(_)) if *table == self.driver.servers.key => self.server(key, name, value),
            ([.., "env" | "environment" | "set" | "headers" | "http_headers" | "query_params", name], _) => {
                match value.as_str().and_then(|value| variable(name, value)) {
                    _ if endpoint::selects_gateway(name) => vec![SettingEdit::remove(key)],
                    Some(new) => vec![SettingEdit::set(key, new)],
                    None => Vec::new(),
                }
            }
            ([.., "apiKey" | "clientSecret"], Value::String(_)) => vec![SettingEdit::set(key, DUMMY_KEY)],
            _ => Vec::from_iter((self.driver.redirect)(key, value, &self.mocks)),
        }
    }

    /// Puts a proxy in the server's place, or turns the server off if it is not to be started.
    fn server(&self, key: &[&str], name: &str, table: &Value) -> Vec<SettingEdit> {
        let mut known = self.servers.iter().zip(&self.mocks.proxies);
        let Some((server, (_, proxy))) = known.find(|(server, _)| server.name == name) else { return Vec::new() };
        let set = |field, value: Value| SettingEdit::set(&[key, &[field]].concat(), value);
        let form = &self.driver.servers;
        if !server.is_stdio() || !server.trusted {
            return vec![if form.has_enabled { set("enabled", json!(false)) } else { SettingEdit::remove(key) }];
        }
        match (&table["command"], &table["args"]) {
            (Value::Array(_), _) if form.command_is_list => vec![set("command", json!(proxy))],
            (Value::String(_), Value::Array(_) | Value::Null) => {
                vec![set("command", json!(proxy[0])), set("args", json!(proxy[1..]))]
            }
            (Value::Null, Value::Array(_)) => vec![set("args", json!(proxy[1..]))],
            _ => Vec::new(),
        }
    }
}

/// Returns the value that a variable has in the sandbox, or `None` if it keeps its own.
fn variable(name: &str, value: &str) -> Option<String> {
    match name {
        "NO_PROXY" | "no_proxy" => Some(endpoint::without_proxy(value)),
        _ => endpoint::for_variable(name).or_else(|| scrub::value(name, value)),
    }
}

/// Returns the run's environment for the sandbox. Each key keeps its name, so that it is still seen to arrive or not.
pub fn environment(real: &Env) -> Env {
    let mut env = real.clone();
    for (name, value) in real.iter() {
        if endpoint::selects_gateway(name) {
            env.remove(name);
        } else if let Some(new) = variable(name, value) {
            env.set(name, new);
        }
    }
    env
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_endpoints_and_keys_change() {
        let redirect = Redirect::new(AgentName::Codex, &[]);
        let real = "\u{feff}# mine\r\ncli_auth_credentials_store = \"ephemeral\"\r\n[model_providers.x]\r\n\
                    base_url = 'https://example.com'\r\nenv_key = \"PROVIDERKEY\"\r\n\
                    http_headers = { X-Api-Key = \"a1b2c3d4e5f6\", X-Team = \"platform\" }\r\n";
        let wanted = real.replace("'https://example.com'", &format!("\"{}/v1\"", redirect.mocks.url));
        let wanted = wanted.replace("a1b2c3d4e5f6", DUMMY_KEY);
        assert_eq!(redirect.document(real, Format::Toml, &[]).unwrap(), wanted);
    }
}
