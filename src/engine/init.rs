//! `init`: a first profile, from what this host has.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use minijinja::value::{Serde, Value};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Engine;
use crate::{
    Error, Result,
    agent::{Launch, find_version, workspace::repository_around},
    change::format::{dotted, toml_value},
    error::ErrorContext,
    fleet::{Nothing, Task, WorkerRequest, WorkerResponse},
    host::{Command, command::GuardedGit, fs},
    profile::{AgentName, NODE_PACKAGE, Selection},
};

#[derive(Serialize, Deserialize)]
pub struct Init;

#[derive(Default, Serialize, Deserialize)]
pub struct FirstProfile {
    pub text: String,
}

impl Task for Init {
    const NAME: &'static str = "init";
    type Detail = FirstProfile;

    fn perform(self, request: WorkerRequest) -> Result<WorkerResponse<FirstProfile>> {
        let selection = Selection { reference: Some("auto".into()), ..Selection::default() };
        let engine = Engine::open(WorkerRequest { selection, ..request })?;
        let cx = engine.context(engine.launch()?);
        let Launch { env, workspace, .. } = cx.launch;
        let answer = |command: Result<Command>| cx.launch.actor.act(|| command?.run()?.success()).ok();
        // Not in the workspace, where a version manager would do what the checkout's files say.
        let version = |program| find_version(&answer(Ok(Command::new(program, env).arg("--version")))?);
        let setting = |key| answer(GuardedGit::new("git", env, workspace).command(&["config", key]));
        let programs: BTreeMap<_, _> = ["git", "node"]
            .into_iter()
            .filter(|name| env.which(name, Path::new("/")).is_some())
            .filter_map(|name| Some((name, format!(">={}", version(name)?.major))))
            .collect();
        let mut conda = BTreeMap::new();
        for (program, package) in [("git", "git"), ("jq", "jq"), ("node", NODE_PACKAGE), ("rg", "ripgrep")] {
            if env.which(program, Path::new("/")).is_some() {
                // Only node's major version decides what runs.
                let major = if package == NODE_PACKAGE { version(program).map(|version| version.major) } else { None };
                conda.insert(package, major.map_or("*".into(), |major| major.to_string()));
            }
        }
        let pinned = |name: AgentName| {
            (name.spec().npm_package, cx.install(name).version().map_or("latest".into(), ToString::to_string))
        };
        let npm: BTreeMap<_, _> = cx.agents().map(|agent| cx.as_user(|| pinned(agent.name()))).collect();
        let servers: BTreeSet<_> = cx.servers().map(|(_, server)| dotted(&["mcp", &server.name])).collect();
        let facts = json!({
            "agents": cx.agents().map(|agent| agent.name()).collect::<Vec<_>>(),
            "workspace": repository_around(workspace).map(|top| cx.show(top)),
            "name": setting("user.name"),
            "email": setting("user.email"),
            "programs": programs,
            "conda": conda,
            "npm": npm,
            "servers": servers,
            "disposable": cx.options.disposable,
        });
        let mut jinja = minijinja::Environment::new();
        jinja.add_filter("toml", |value: Value| toml_value(&serde_json::to_value(value).unwrap_or_default()));
        let text = jinja.render_str(include_str!("../../templates/first-profile.toml.j2"), Serde(facts));
        Ok(WorkerResponse::new(FirstProfile { text: text.context(|| "cannot make the profile")? + "\n" }))
    }
}

/// Writes the first profile on the caller's machine. A worker does it, so that a hung disk cannot hold the caller.
#[derive(Serialize, Deserialize)]
pub struct SaveProfile {
    pub file: PathBuf,
    pub text: String,
}

impl Task for SaveProfile {
    const NAME: &'static str = "save-profile";
    type Detail = Nothing;

    fn perform(self, _: WorkerRequest) -> Result<WorkerResponse> {
        let Self { file, text } = self;
        let absolute = std::path::absolute(&file).context(|| format!("cannot write {}", file.display()))?;
        if fs::metadata(&absolute)?.is_some() {
            return Err(Error::new(format!("{} exists already", file.display()))
                .hint("name another file, or - to print the profile"));
        }
        // A file with no name comes first: if the disk hangs here, its thaw leaves no empty profile behind.
        let _ = fs::attempt("write", "a write", &absolute, || tempfile::tempfile_in(fs::dir_of(&absolute)));
        fs::write_new(&absolute, text.as_bytes(), 0o644)?;
        Ok(WorkerResponse::new(Nothing {}))
    }
}
