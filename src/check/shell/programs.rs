//! The programs that a run needs, and what their names come to on a given PATH.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use crate::{
    agent::Transport,
    check::{Cache, Context},
    host::{Actor, Env, forwarder, fs, shebang},
};

/// The agents, the profile's programs, and the commands of the servers that search the run's own PATH.
pub fn needed(cx: &Context) -> &'static BTreeSet<String> {
    static NEEDED: Cache<BTreeSet<String>> = Cache::new();
    let find = || {
        let named = cx.profile.run.agents.iter().flatten().copied();
        let agents = named.chain(cx.agents().map(|agent| agent.name())).map(|agent| agent.to_string());
        let servers = cx.servers().filter_map(|(_, server)| match &server.transport {
            Transport::Stdio { command, .. } if server.trusted && server.env.path() == cx.launch.env.path() => {
                Some(command.clone())
            }
            _ => None,
        });
        let names = agents.chain(cx.profile.programs.keys().cloned()).chain(servers);
        names.filter(|name| Path::new(name).is_absolute() || !name.contains('/')).collect()
    };
    cx.cached(&NEEDED, (), find)
}

/// A name, and the file that it comes to.
pub struct Step {
    pub name: String,
    pub file: Option<PathBuf>,
}

impl Step {
    pub fn on(env: &Env, name: &str) -> Self {
        Self { name: name.into(), file: env.which(name, Path::new("/")) }
    }

    /// The folder of PATH in which it was found.
    pub fn folder(&self) -> Option<&Path> {
        self.file.as_deref().filter(|_| !self.name.contains('/')).map(fs::folder_of)
    }
}

/// What starting `program` looks up: itself, then its interpreter, if it is a script.
pub fn steps(env: &Env, program: &str) -> Vec<Step> {
    let first = Step::on(env, program);
    let interpreters = first.file.as_deref().map(shebang::interpreters).unwrap_or_default();
    [first].into_iter().chain(interpreters.iter().map(|name| Step::on(env, name))).collect()
}

/// A name that the run finds, and that comes to nothing or to another file elsewhere.
#[derive(PartialEq)]
pub struct Gap {
    pub name: String,
    pub here: PathBuf,
    pub there: Option<PathBuf>,
}

impl Gap {
    /// The folder of the run's PATH that has it.
    pub fn folder(&self) -> &Path {
        fs::folder_of(&self.here)
    }
}

pub fn gaps<'a>(programs: impl IntoIterator<Item = &'a str>, here: &Env, there: &Env) -> Vec<Gap> {
    if here.path() == there.path() {
        return Vec::new();
    }
    let (mut seen, user) = (BTreeSet::new(), here.actor());
    let steps = programs.into_iter().flat_map(|program| steps(here, program));
    let gap = |Step { name, file }| {
        let (here, there) = (file?, Step::on(there, &name).file);
        (!there.as_deref().is_some_and(|there| is_same(&here, there, user))).then_some(Gap { name, here, there })
    };
    steps.filter(|step| !step.name.contains('/') && seen.insert(step.name.clone())).filter_map(gap).collect()
}

fn is_same(here: &Path, there: &Path, user: &Actor) -> bool {
    // A venv's python is a link to the system's, and yet has other packages.
    let in_venv = || fs::is_visible(&fs::folder_of(here).with_file_name("pyvenv.cfg"));
    let stands_in = || {
        let forwarder = forwarder::script(here, user);
        let is_as_long = matches!(fs::metadata(there), Ok(Some(found)) if found.len() == forwarder.len() as u64);
        is_as_long && fs::read(there).ok().flatten() == Some(forwarder.into_bytes())
    };
    here == there || (fs::canonical(here) == fs::canonical(there) && !in_venv()) || stands_in()
}
