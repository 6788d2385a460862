//! How each agent is started for the job, and pointed at the scripted model. One file for each.

mod claude;
mod codex;
mod gemini;
mod opencode;
mod redirect;

use std::{collections::BTreeMap, path::PathBuf};

pub use redirect::environment;
use redirect::{Edit, Redirect};
use serde_json::Value;

use super::{
    endpoint,
    plan::{Behind, Role, Server},
    probe::Id,
    withhold,
};
use crate::{
    Result,
    agent::{self, Agent, Flags, Launch, Transport},
    host::fs,
    profile::AgentName,
};

/// The name of the probe that an agent without servers is given.
const OWN_PROBE: &str = "preflight";

/// What a driver works from.
struct Brief<'a> {
    agent: &'a dyn Agent,
    launch: &'a Launch,
    /// The launcher's, with every inline configuration redirected.
    words: Vec<String>,
    flags: Flags,
    url: String,
    redirect: Redirect<'a>,
    /// The command of a probe, if the agent has no server and needs one added.
    own_probe: Option<Vec<String>>,
}

/// What a driver decides.
#[derive(Default)]
struct Direction {
    arguments: Vec<String>,
    env: BTreeMap<String, String>,
    /// For the user's own settings file.
    settings: Vec<Edit>,
    /// Files that hold a login, and what they hold in its place. Missing ones stay missing.
    logins: Vec<(PathBuf, String)>,
    /// Where it works, from the workspace.
    folder: Option<String>,
    /// Completes "It cannot be rehearsed, since …".
    obstacle: Option<&'static str>,
}

/// The flags that people give an agent which nobody watches. None are assumed where its settings take a stand.
pub fn assumed_flags(agent: &dyn Agent) -> Vec<String> {
    let (flag, settings): (_, &[&[&str]]) = match agent.name() {
        AgentName::Claude => ("--dangerously-skip-permissions", &[&["permissions", "defaultMode"]]),
        AgentName::Codex => {
            ("--dangerously-bypass-approvals-and-sandbox", &[&["sandbox_mode"], &["default_permissions"]])
        }
        AgentName::Gemini => ("--yolo", &[&["general", "defaultApprovalMode"]]),
        AgentName::Opencode => return Vec::new(),
    };
    if settings.iter().any(|key| agent.settings().get(key).is_some()) { Vec::new() } else { vec![flag.into()] }
}

/// Works out how to start `agent`, and adds to `covered` the files that must read differently for it.
pub fn prepare(
    agent: &dyn Agent,
    launch: &Launch,
    flags: &[String],
    covered: &mut BTreeMap<PathBuf, String>,
) -> Result<Role> {
    let name = agent.name();
    let mut servers: Vec<_> = agent.servers().iter().map(behind_probe).collect();
    let own_probe = (!servers.iter().any(Server::is_started)).then(|| Id(name, servers.len()).command());
    let (url, redirect) = (endpoint::of(name), Redirect { agent: name, servers: agent.servers() });
    let words: Vec<_> = flags.iter().map(|word| redirect.word(word)).collect();
    let brief = Brief { agent, launch, flags: Flags::new(&words), words, url, redirect, own_probe };
    let direction = match name {
        AgentName::Claude => claude::direct(&brief),
        AgentName::Codex => codex::direct(&brief),
        AgentName::Gemini => gemini::direct(&brief),
        AgentName::Opencode => opencode::direct(&brief),
    };
    let home = agent.settings().home();
    let files = agent
        .settings()
        .iter()
        .chain(agent.server_layers())
        .filter_map(|layer| Some((layer.path.clone()?, layer.format)));
    for (path, format) in files.collect::<BTreeMap<_, _>>() {
        let added = if home.path.as_ref() == Some(&path) { &direction.settings[..] } else { &[] };
        // What cannot be read is left for the agent to stumble over.
        let Ok(real) = fs::read_text(&path) else { continue };
        if real.is_some() || !added.is_empty() {
            let real = real.unwrap_or_default();
            let edited = brief.redirect.document(&real, format, added).map_err(|error| error.at(path.display()))?;
            covered.extend((edited != real).then_some((path, edited)));
        }
    }
    covered.extend(direction.logins.into_iter().filter(|(path, _)| fs::is_visible(path)));
    covered.extend(agent.state_folders().into_iter().filter_map(|folder| withhold::file(folder.join(".env"))));
    servers.extend(brief.own_probe.map(|_| Server {
        name: OWN_PROBE.into(),
        behind: Behind::Nothing,
        starts_worker: false,
    }));
    Ok(Role {
        agent: name,
        arguments: direction.arguments,
        assumed: Vec::new(),
        env: direction.env,
        folder: launch.workspace.join(direction.folder.unwrap_or_default()).components().collect(),
        servers,
        obstacle: direction.obstacle.map(str::to_owned),
    })
}

fn behind_probe(server: &agent::Server) -> Server {
    let behind = match &server.transport {
        Transport::Http { .. } | Transport::Sse { .. } => Behind::Skipped("it is reached over the network".into()),
        _ if !server.trusted => {
            Behind::Skipped("it is the project's, and run.workspace does not vouch for that".into())
        }
        Transport::Stdio { command, args, .. } => {
            let arguments = args.iter().map(|word| withhold::value("", word).unwrap_or_else(|| word.clone()));
            Behind::Command { program: command.clone(), arguments: arguments.collect() }
        }
    };
    Server { name: server.name.clone(), behind, starts_worker: false }
}

impl Brief<'_> {
    /// These words, unless the launcher has given the first of them.
    fn unless_given(&self, words: &[&str]) -> Vec<String> {
        let given = self.flags.has(&words[..1]) || self.flags.value(&words[..1]).is_some();
        if given { Vec::new() } else { words.iter().map(|&word| word.into()).collect() }
    }

    /// The launcher's words, led by the subcommand if they lack it.
    fn under(&self, subcommand: &str) -> Vec<String> {
        let missing = !self.words.iter().any(|word| word == subcommand);
        missing.then(|| subcommand.to_owned()).into_iter().chain(self.words.iter().cloned()).collect()
    }

    fn probe_table(&self) -> Option<Value> {
        self.own_probe.as_ref().map(|probe| serde_json::json!({"command": probe[0], "args": probe[1..]}))
    }
}

fn variables<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.map(|(name, value)| (name.into(), value.into())).into()
}
