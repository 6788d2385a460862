//! Where a server's program is started.
//!
//! A program loads code from its working directory: `python3 -m` imports from it, and `npx` prefers its `node_modules`.
//! So where nobody has vouched for the workspace, the user's own server gets an empty repository in its place.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    Result,
    agent::{Agent, Owner, Server, Transport},
    check::{Cache, Context, Scratch},
    host::{Env, fs},
    profile::AgentName,
};

/// A server's command line, as it is to be started.
pub struct ServerCommand {
    pub command: String,
    pub args: Vec<String>,
    pub dir: PathBuf,
    pub env: Env,
    /// What stands in for the workspace, if anything does.
    pub scratch: Option<Scratch>,
    /// Its definition refers to files of the workspace that it does not get.
    pub misses_files: bool,
}

impl ServerCommand {
    pub fn of(cx: &Context, server: &Server) -> Result<Self> {
        let Transport::Stdio { command, args, dir } = server.transport.clone() else {
            unreachable!("only a program is started")
        };
        let mut start = Self { command, args, dir, env: server.env.clone(), scratch: None, misses_files: false };
        // Otherwise npx leaves a log and a time stamp in ~/.npm at every check.
        start.env.extend([("npm_config_logs_dir", "/dev/null"), ("npm_config_update_notifier", "false")]);
        let agent = cx.agent(server.agent);
        if !cx.is_vouched_for(agent) {
            start.leave_workspace(cx, agent)?;
        }
        Ok(start)
    }

    /// Replaces the workspace wherever the server would get it merely for being started there, as through `${PWD}`.
    /// A path that the user wrote out in full is their own choice, and stays.
    fn leave_workspace(&mut self, cx: &Context, agent: &dyn Agent) -> Result<()> {
        let workspace = &cx.launch.workspace;
        let chosen = written_out(cx, agent);
        let scratch = Scratch::repository(cx)?;
        let was_found = self.env.which(&self.command, &self.dir).is_some();
        let spellings = spellings(cx);
        let new = scratch.path().to_string_lossy();
        let moved = |text: &str| {
            if chosen.contains(text) {
                return text.to_owned();
            }
            spellings.iter().fold(text.to_owned(), |text, dir| replace_dir(&text, dir, &new))
        };
        let is_inside = spellings.iter().any(|dir| self.dir.starts_with(dir));
        if is_inside && !chosen.iter().any(|text| Path::new(text) == self.dir) {
            let words = self.args.iter().flat_map(|arg| arg.split([' ', '='])).map(Path::new);
            let mut files = words.filter(|word| word.is_relative() && word.file_name().is_some());
            let is_there = |file| matches!(fs::metadata(&workspace.join(file)), Ok(Some(_)));
            let is_top = spellings.iter().any(|dir| self.dir == Path::new(dir));
            self.misses_files = !is_top || files.any(is_there);
            self.dir = scratch.path().into();
        }
        self.command = moved(&self.command);
        for arg in &mut self.args {
            let new = moved(arg);
            self.misses_files |= new != *arg;
            *arg = new;
        }
        let names_workspace =
            |name: &str| AgentName::ALL.iter().any(|agent| agent.spec().workspace_variable == Some(name));
        for (name, value) in self.env.clone().iter() {
            // What the agent merely passes on, such as the PATH of an active venv, was the user's choice too.
            if name == "PWD" {
                self.env.set(name, scratch.path());
            } else if agent.env().get(name) != Some(value) || names_workspace(name) {
                self.env.set(name, moved(value));
            }
        }
        self.misses_files |= was_found && self.env.which(&self.command, &self.dir).is_none();
        self.scratch = Some(scratch);
        Ok(())
    }
}

/// The workspace's path, and the one by which the caller's shell came there through a symlink.
fn spellings(cx: &Context) -> Vec<String> {
    let workspace = &cx.launch.workspace;
    let mut spellings = vec![workspace.to_string_lossy().into_owned()];
    if let Some(typed) = cx.launch.env.non_empty("PWD")
        && Path::new(typed) != workspace
        && fs::canonical(Path::new(typed)) == *workspace
    {
        spellings.push(typed.into());
    }
    spellings
}

/// The values in the user's own configuration that hold the workspace's path, before any variable is expanded.
fn written_out(cx: &Context, agent: &dyn Agent) -> &'static HashSet<String> {
    static WRITTEN_OUT: Cache<HashSet<String>, AgentName> = Cache::new();
    let find = || {
        let layers = agent.settings().iter().chain(agent.server_layers());
        let mut values: Vec<_> =
            layers.filter(|layer| layer.owner != Owner::Project).map(|layer| &layer.tree).collect();
        let spellings = spellings(cx);
        let mut found = HashSet::new();
        while let Some(value) = values.pop() {
            match value {
                Value::String(text) if spellings.iter().any(|dir| text.contains(dir)) => {
                    found.insert(text.clone());
                }
                Value::Array(items) => values.extend(items),
                Value::Object(table) => values.extend(table.values()),
                _ => {}
            }
        }
        found
    };
    cx.cached(&WRITTEN_OUT, agent.name(), find)
}

/// Replaces a directory where it is a whole path or the start of one, so that `/app` is not found in `/srv/app2`.
fn replace_dir(text: &str, dir: &str, new: &str) -> String {
    let is_in_a_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let mut replaced = String::new();
    let mut copied = 0;
    for (at, _) in text.match_indices(dir) {
        let end = at + dir.len();
        if !text[..at].ends_with(is_in_a_name) && !text[end..].starts_with(is_in_a_name) {
            replaced.extend([&text[copied..at], new]);
            copied = end;
        }
    }
    replaced + &text[copied..]
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_whole_dirs_are_replaced() {
        let text = "/app --root=/app/src /app2 /srv/app /lib:/app";
        assert_eq!(super::replace_dir(text, "/app", "/new"), "/new --root=/new/src /app2 /srv/app /lib:/new");
    }
}
