//! What the checks of one inspection share.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::SystemTime,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    Result,
    agent::{self, Agent, Installation, Launch, Server, Transport},
    change::{Desired, Edit, Fix, Format, Node, format::Document, shell},
    host::{Actor, Env, fs, process::Process},
    profile::{AgentName, Pins, Profile},
    text,
};

/// What the command line says, beyond the profile.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CheckOptions {
    /// `--disposable` was given, or the profile says so.
    pub disposable: bool,
    pub offline: bool,
    /// Whatever differs from the lock is a failure.
    pub locked: bool,
    /// The files of the tools and of the declared apt packages are hashed.
    pub verify: bool,
    /// The caller's standard input is an open pipe with nothing in it.
    pub idle_stdin: bool,
    /// `preflight run` is about to hand over the profile's variables and secrets, so no shell has to.
    pub run_provides_env: bool,
    /// The agent that `preflight run` is about to start, if its command is one.
    pub command: Option<AgentName>,
    /// The command is `preflight rehearse`.
    pub is_rehearsal: bool,
    /// The command is `preflight converge`, which needs each finding's excuse.
    #[serde(default)]
    pub is_trial: bool,
    /// The files and directories in which the run's traces and output will be written.
    #[serde(default)]
    pub outputs: Vec<PathBuf>,
    /// The files to which preflight's standard output and error are redirected.
    pub streams: Vec<PathBuf>,
}

/// Holds a `T` for each key, observed at most once for each context. Declare one as a `static` in the function that
/// fills it, and read it with [`Context::cached`].
pub struct Cache<T: 'static, K = ()>(Mutex<BTreeMap<(u64, K), &'static OnceLock<T>>>);

impl<T, K> Cache<T, K> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }
}

static NEXT_EPOCH: AtomicU64 = AtomicU64::new(0);

/// What a check may know of the run and the host. It is leaked, since a thread that is stuck on a disk may outlive any
/// scope.
pub struct Context {
    pub profile: &'static Profile,
    pub pins: Option<&'static Pins>,
    pub launch: &'static Launch,
    pub options: CheckOptions,
    /// The environment of preflight itself, for work that is the machine's and not the run's. Nothing in it leads to
    /// what the run's user controls.
    pub own_env: Env,
    /// preflight's state directory.
    pub state: PathBuf,
    /// When the inspection began.
    pub started: SystemTime,
    /// Tells its entries in each [`Cache`] from those of earlier contexts.
    epoch: AtomicU64,
}

impl Context {
    pub fn new(
        profile: &'static Profile,
        pins: Option<&'static Pins>,
        launch: Launch,
        options: CheckOptions,
        own_env: Env,
        state: PathBuf,
    ) -> &'static Self {
        let own_env = own_env.out_of_reach_of(&launch.actor);
        let launch = Box::leak(Box::new(launch));
        let epoch = NEXT_EPOCH.fetch_add(1, Ordering::Relaxed).into();
        Box::leak(Box::new(Self { profile, pins, launch, options, own_env, state, started: SystemTime::now(), epoch }))
    }

    /// The same inspection, of a run that is launched in another way.
    pub fn with_launch(&self, launch: Launch) -> &'static Self {
        Self::new(self.profile, self.pins, launch, self.options.clone(), self.own_env.clone(), self.state.clone())
    }

    /// Observes something once for all the checks that want it.
    pub fn cached<T, K: Ord>(&self, cache: &Cache<T, K>, key: K, observe: impl FnOnce() -> T) -> &'static T {
        let mut cells = cache.0.lock();
        // The cell is leaked, so that the map's lock need not be held while it is filled.
        let cell = *cells.entry((self.epoch.load(Ordering::Relaxed), key)).or_insert_with(|| Box::leak(Box::default()));
        drop(cells);
        cell.get_or_init(observe)
    }

    /// Like [`cached`](Self::cached), for an observation that can fail. Each caller then gets the same error.
    pub fn try_cached<T, K: Ord>(
        &self,
        cache: &Cache<Result<T>, K>,
        key: K,
        observe: impl FnOnce() -> Result<T>,
    ) -> Result<&'static T> {
        self.cached(cache, key, observe).as_ref().map_err(Clone::clone)
    }

    /// Forgets all that is cached, so that nobody waits for an observer who is stuck on a disk.
    pub fn clear_caches(&self) {
        self.epoch.store(NEXT_EPOCH.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
    }

    /// Observes with the rights of the run's user.
    pub fn as_user<T>(&self, observe: impl Fn() -> T) -> T {
        // Making the launch has shown that the switch works.
        self.launch.actor.act(|| Ok(observe())).expect("this thread can act as the run's user")
    }

    /// Every process that this thread may see, which under `hidepid` depends on whom it acts for.
    pub fn processes(&self) -> &'static [Process] {
        static BY_UID: Cache<Vec<Process>, u32> = Cache::new();
        self.cached(&BY_UID, nix::unistd::geteuid().as_raw(), || Process::all().collect()).as_slice()
    }

    pub fn install(&self, name: AgentName) -> &'static Installation {
        static INSTALLS: Cache<Installation, AgentName> = Cache::new();
        self.cached(&INSTALLS, name, || self.as_user(|| Installation::find(name, self.launch)))
    }

    /// Reads an agent's configuration, whether or not it is installed.
    pub fn agent(&self, name: AgentName) -> &'static dyn Agent {
        static AGENTS: Cache<Box<dyn Agent>, AgentName> = Cache::new();
        let flags = self.profile.run.flags.get(&name).map(Vec::as_slice).unwrap_or_default();
        let load = || agent::load(self.install(name), self.launch, name.flags(flags));
        self.cached(&AGENTS, name, || self.as_user(load)).as_ref()
    }

    /// The agents on which the run is judged.
    pub fn agents(&self) -> impl Iterator<Item = &'static dyn Agent> {
        self.installed_agents().filter(|agent| self.may_start(agent.name()))
    }

    /// Whether the run may start this agent. If its command is another agent, only that one's servers could.
    pub fn may_start(&self, name: AgentName) -> bool {
        let Some(command) = self.options.command.filter(|&command| command != name) else { return true };
        let is_usual_child = command.spec().driver.chain.as_ref().is_some_and(|chain| chain.child == name);
        self.agent(command).servers().iter().any(|server| match &server.transport {
            Transport::Stdio { command, .. } => {
                is_usual_child || self.relies_on(name) || Path::new(command).ends_with(name.as_str())
            }
            Transport::Http { .. } => false,
        })
    }

    /// The profile's agents that are installed.
    pub fn installed_agents(&self) -> impl Iterator<Item = &'static dyn Agent> {
        let named = |name: &AgentName| self.profile.run.agents.as_ref().is_none_or(|agents| agents.contains(name));
        let installed = AgentName::ALL.into_iter().filter(named).filter(|&name| self.install(name).program.is_some());
        installed.map(|name| self.agent(name))
    }

    pub fn servers(&self) -> impl Iterator<Item = (&'static dyn Agent, &'static Server)> {
        self.agents().flat_map(|agent| agent.servers().iter().map(move |server| (agent, server)))
    }

    /// Whether the profile says that the run uses this agent, rather than its merely being installed.
    pub fn relies_on(&self, name: AgentName) -> bool {
        let run = &self.profile.run;
        run.flags.contains_key(&name) || run.agents.as_ref().is_some_and(|agents| agents.contains(&name))
    }

    /// Whether somebody has vouched for the workspace, so that its own code, hooks and servers may be run.
    pub fn is_vouched_for(&self, agent: &dyn Agent) -> bool {
        let workspace = &self.launch.workspace;
        let home = &self.launch.user.home;
        // A home is the user's own, and a directory above it, such as `/`, is the machine's unless it is a checkout.
        let is_own = || {
            workspace == home
                || home.starts_with(workspace) && matches!(fs::metadata(&workspace.join(".git")), Ok(None))
        };
        // These commands are about to start the agent there.
        let is_asked_for = self.options.run_provides_env || self.options.is_rehearsal;
        self.launch.workspace_named || is_asked_for || self.as_user(|| agent.trust().granted || is_own())
    }

    /// Whether the host is already as the edit wants. A file that holds many parts is parsed once.
    pub fn is_met(&self, edit: &Edit) -> Result<bool> {
        static TREES: Cache<Result<Document>, (Format, PathBuf)> = Cache::new();
        let path = &edit.path;
        let actor = self.launch.actor.with(edit.rights);
        let (Desired::Part(part, value), None, None) = (&edit.want, edit.owner, edit.file_mode) else {
            return actor.act(|| edit.is_met());
        };
        let parse = || Node::read(path)?.parse(part.format).map_err(|error| error.at(path.display()));
        let tree = self.try_cached(&TREES, (part.format, path.clone()), || actor.act(parse))?;
        Ok(part.holds(tree, value.as_ref()))
    }

    pub fn are_met<'a>(&self, edits: impl IntoIterator<Item = &'a Edit>) -> Result<bool> {
        edits.into_iter().try_fold(true, |all, edit| Ok(all && self.is_met(edit)?))
    }

    /// The environment in which root fetches what the profile declares.
    pub fn fetching_env(&self) -> Env {
        self.profile.fetching_env(&self.own_env).out_of_reach_of(&self.launch.actor)
    }

    /// Who reads and writes a path that the profile declares.
    pub fn actor_at(&self, path: &Path) -> Actor {
        self.launch.actor.with(self.launch.actor.rights_at(path))
    }

    /// A fix that exports variables in the user's shells. It is only advice if the run would inherit another value.
    pub fn export(&self, variables: &[(&str, &str)]) -> Fix {
        let differs = |&(name, value): &(&str, &str)| self.own_env.get(name).is_some_and(|set| set != value);
        if self.launch.actor != Actor::Caller || !variables.iter().any(differs) {
            return shell::give(&self.launch.user, variables);
        }
        let assignments = variables.iter().map(|(name, value)| format!("{name} = {value:?}"));
        Fix::advice(format!("set {} under [env], to override this shell's", text::list(assignments)))
    }

    /// A fix that needs the network, which `--offline` leaves to a later apply.
    pub fn if_online(&self, fix: Fix) -> Fix {
        if self.options.offline { Fix::advice(format!("{}, without --offline", fix.summary)) } else { fix }
    }

    /// Whether the path is in the home of a user who does not exist yet.
    pub fn awaits_user(&self, path: &Path) -> bool {
        !self.launch.user_exists && path.starts_with(&self.launch.user.home)
    }

    /// A path as the run's user would type it.
    pub fn show(&self, path: &Path) -> String {
        self.launch.user.shorten(path)
    }

    pub fn workspace_name(&self) -> String {
        self.show(&self.launch.workspace)
    }
}
