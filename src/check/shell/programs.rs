//! The programs that a run needs, and which files their names resolve to on a given PATH.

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

/// A name, and the file that it resolves to.
pub struct Lookup {
    pub name: String,
    pub file: Option<PathBuf>,
}

impl Lookup {
    pub fn on(env: &Env, name: &str) -> Self {
        Self { name: name.into(), file: env.which(name, Path::new("/")) }
    }

    /// The directory of PATH in which it was found.
    pub fn dir(&self) -> Option<&Path> {
        if self.name.contains('/') { None } else { self.file.as_deref().map(fs::dir_of) }
    }
}

/// What starting `program` looks up: itself, then its interpreter, if it is a script.
pub fn lookups(env: &Env, program: &str) -> Vec<Lookup> {
    let first = Lookup::on(env, program);
    let interpreters = first.file.as_deref().map(shebang::interpreters).unwrap_or_default();
    [first].into_iter().chain(interpreters.iter().map(|name| Lookup::on(env, name))).collect()
}

/// A name that the run finds, and that another PATH does not find, or resolves to another file.
#[derive(PartialEq)]
pub struct Mismatch {
    pub name: String,
    pub here: PathBuf,
    pub there: Option<PathBuf>,
}

pub fn mismatches<'a>(programs: impl IntoIterator<Item = &'a str>, here: &Env, there: &Env) -> Vec<Mismatch> {
    if here.path() == there.path() {
        return Vec::new();
    }
    let mut seen = BTreeSet::new();
    let user = here.actor();
    let lookups = programs.into_iter().flat_map(|program| lookups(here, program));
    let mismatch = |Lookup { name, file }| {
        let here = file?;
        let there = Lookup::on(there, &name).file;
        (!there.as_deref().is_some_and(|there| is_same(&here, there, user))).then_some(Mismatch { name, here, there })
    };
    let searched = lookups.filter(|lookup| !lookup.name.contains('/') && seen.insert(lookup.name.clone()));
    searched.filter_map(mismatch).collect()
}

fn is_same(here: &Path, there: &Path, user: &Actor) -> bool {
    // A venv's python is a link to the system's, and yet has other packages.
    let in_venv = || fs::is_visible(&fs::dir_of(here).with_file_name("pyvenv.cfg"));
    let stands_in = || {
        let forwarder = forwarder::script(here, user);
        let is_as_long = matches!(fs::metadata(there), Ok(Some(found)) if found.len() == forwarder.len() as u64);
        is_as_long && fs::read(there).ok().flatten() == Some(forwarder.into_bytes())
    };
    here == there || (fs::canonical(here) == fs::canonical(there) && !in_venv()) || stands_in()
}
