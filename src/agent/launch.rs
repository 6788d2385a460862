//! How the run will be started: as whom, where, and with what environment.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::Value;

use super::{dotenv, keys, workspace};
use crate::{
    Result,
    change::{
        Fix, Format,
        format::{PATH_PREFIX, TOOLS_LINK},
        shell,
    },
    error::ErrorContext,
    host::{Actor, Env, User, credentials, fs},
    profile::{AgentName, Profile, stored_secret_path},
    store::{Environment, Toolset},
    text::Secret,
};

#[derive(Clone)]
pub struct Launch {
    /// If the account does not exist yet, as it will be made.
    pub user: User,
    pub user_exists: bool,
    /// Acts as that user. Until the account exists, root acts as nobody in its place.
    pub actor: Actor,
    /// What the run's first process gets: what a new shell has, with the profile's variables and secrets.
    pub env: Env,
    /// The profile's secrets, from their sources or else as `apply` stored them.
    pub secrets: BTreeMap<String, Secret>,
    pub workspace: PathBuf,
    /// The profile names the workspace, and so trusts what it holds.
    pub workspace_named: bool,
    /// `/etc`, unless `$PREFLIGHT_SYSCONFDIR` moves it.
    pub sysconf: PathBuf,
    /// The agents that are started by their path, and not from PATH.
    pub programs: BTreeMap<AgentName, PathBuf>,
    /// Files as a plan would leave them, which agents then read in place of the disk's.
    pub drafted: BTreeMap<PathBuf, Arc<[u8]>>,
    /// The profile's `[tools]`.
    pub toolset: Option<Arc<Toolset>>,
    /// The environment that is first on PATH: the profile's, or else the one that a new shell would have.
    pub tools: Option<Environment>,
    /// The link by which the user's shells find the tools in force. The user can make it lead anywhere.
    pub tools_link: Option<PathBuf>,
}

impl Launch {
    /// `own` is this process's environment, and `secrets` are those whose sources could be read.
    pub fn new(profile: &Profile, own: &Env, secrets: BTreeMap<String, Secret>) -> Result<Self> {
        Self::working_in(None, profile, own, secrets)
    }

    /// Like [`Self::new`], for a command whose arguments may send it to `dir`, which is a real path. Unless the
    /// profile's workspace holds that directory, the directory becomes the workspace, and is not trusted.
    pub fn working_in(
        dir: Option<&Path>,
        profile: &Profile,
        own: &Env,
        secrets: BTreeMap<String, Secret>,
    ) -> Result<Self> {
        let caller = User::current(own);
        let mut other = profile.run.user.as_deref().filter(|name| *name != caller.name);
        let mut account = other.and_then(User::named);
        // The profile may spell the caller's own name another way.
        if account.take_if(|account| account.name == caller.name).is_some() {
            other = None;
        }
        if account.is_some() && !caller.is_root() {
            let message =
                format!("the run belongs to {}, and only root can act for another user", other.unwrap_or_default());
            return Err(crate::Error::new(message).hint("run preflight as that user, or as root"));
        }
        let user_exists = other.is_none() || account.is_some();
        let actor = match &account {
            Some(account) => Actor::of(account)?,
            None if !user_exists && credentials::can_become(credentials::NOBODY) => Actor::with_id(credentials::NOBODY),
            None => Actor::Caller,
        };
        let user = account.or_else(|| other.map(User::future)).unwrap_or(caller);
        let workspace = match &profile.run.workspace {
            Some(workspace) if user.expand(workspace).is_absolute() => user.expand(workspace),
            Some(relative) => std::path::absolute(relative).context(|| "cannot find the current folder")?,
            // The caller's directory may well be closed to another user.
            None if other.is_some() => user.home.clone(),
            None => std::env::current_dir().context(|| "cannot find the current folder")?,
        };
        let mut workspace_named = profile.run.workspace.is_some();
        let mut workspace = match dir.map_or_else(std::env::current_dir, |dir| Ok(dir.into())) {
            Ok(here) if workspace_named => actor.act(|| Ok(workspace::choose(workspace, &here)))?,
            _ => workspace,
        };
        if let Some(dir) = dir {
            workspace_named &= actor.act(|| Ok(dir.starts_with(fs::canonical(&workspace))))?;
            if !workspace_named {
                workspace = dir.into();
            }
        }
        let mut launch = Self {
            env: if other.is_some() { login_env(&user, own).belonging_to(&actor) } else { own.clone() },
            user,
            user_exists,
            actor: actor.clone(),
            secrets,
            workspace,
            workspace_named,
            sysconf: own.sysconf(),
            programs: BTreeMap::new(),
            drafted: BTreeMap::new(),
            toolset: None,
            tools: None,
            tools_link: None,
        };
        if other.is_some() {
            launch.read_system_environment();
        }
        actor.act(|| {
            launch.read_snippet();
            launch.add(profile);
            Ok(())
        })?;
        keys::remember_delivered(&launch, profile);
        Ok(launch)
    }

    /// The files that a profile's glob matches. It is relative to the workspace, unless it starts with `~/`.
    pub fn glob(&self, pattern: &str, hidden: bool) -> Result<fs::glob::Matches> {
        let (base, rest) =
            pattern.strip_prefix("~/").map_or((&self.workspace, pattern), |rest| (&self.user.home, rest));
        fs::glob::glob(base, rest, hidden)
    }

    /// Adds what a login gets from `/etc/environment`. PAM reads it as root, so it need not be open to the user.
    fn read_system_environment(&mut self) {
        let variables = dotenv::read_as_pam(self).into_iter();
        self.env.extend(variables.filter(|(name, _)| !matches!(name.as_str(), "HOME" | "USER" | "LOGNAME" | "SHELL")));
        self.prepend_to_path(vec![self.user.home.join(".local/bin")]);
    }

    /// Adds the variables that earlier applies gave to this user's shells. A damaged snippet is for the `env` check to report.
    fn read_snippet(&mut self) {
        let text = fs::read_text(&shell::snippet(&self.user)).ok().flatten().unwrap_or_default();
        let Ok(Value::Object(exports)) = Format::Exports.parse(&text) else { return };
        for (name, value) in exports {
            match value {
                Value::String(dirs) if name == PATH_PREFIX => {
                    self.prepend_to_path(std::env::split_paths(&dirs).collect())
                }
                Value::String(link) if name == TOOLS_LINK => self.tools_link = Some(link.into()),
                // A shell that has the variable has read the snippet already, or has overridden it on purpose.
                _ if self.env.get(&name).is_some() => {}
                Value::String(value) => self.env.set(name, value),
                _ => self.env.extend(self.stored_secret(&name).map(|secret| (&name, secret.expose().to_owned()))),
            }
        }
    }

    fn add(&mut self, profile: &Profile) {
        self.env.extend(&profile.env);
        self.prepend_to_path(profile.run.path.iter().map(|dir| self.user.expand(dir)).collect());
        for name in profile.secrets.keys() {
            if let Some(secret) = self.secrets.get(name).cloned().or_else(|| self.stored_secret(name)) {
                self.env.set(name, secret.expose());
                self.secrets.insert(name.clone(), secret);
            }
        }
    }

    fn stored_secret(&self, name: &str) -> Option<Secret> {
        fs::read_text(&stored_secret_path(&self.user.home, name)).ok()?.map(Secret::from)
    }

    fn prepend_to_path(&mut self, mut dirs: Vec<PathBuf>) {
        if !dirs.is_empty() {
            let rest: Vec<_> = self.env.path().into_iter().filter(|dir| !dirs.contains(dir)).collect();
            dirs.extend(rest);
            self.env.extend(std::env::join_paths(dirs).ok().map(|path| ("PATH", path)));
        }
    }

    /// Reads one of an agent's files, or the draft of it.
    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        if !self.drafted.is_empty()
            && let Ok(real) = fs::real_path(path)
            && let Some(content) = self.drafted.get(&real)
        {
            return Ok(Some(content.to_vec()));
        }
        fs::read(path)
    }

    /// The path that a variable holds, as the run would take it.
    pub fn named_path(&self, variable: &str) -> Option<PathBuf> {
        self.env.non_empty(variable).map(|path| self.workspace.join(path))
    }

    /// Whether an edit there would show in the run's diff.
    pub fn is_in_work_tree(&self, path: &Path) -> bool {
        path.starts_with(&self.workspace) && !self.user.home.starts_with(&self.workspace)
    }

    /// The fix that exports a variable. It is only advice if the shell has the variable already, since that would win.
    pub fn export(&self, name: &str, value: &str) -> Fix {
        match self.env.get(name) {
            Some(_) => Fix::advice(format!("change {name} to {value} where it is exported")),
            None => shell::give(&self.user, &[(name, value)]),
        }
    }

    /// A fix that makes an agent trust the workspace. Where that would start the workspace's own code, as the next
    /// check would, the profile must name it first.
    pub fn trusting(&self, fix: Fix, starts_its_code: bool) -> Fix {
        match starts_its_code && !self.workspace_named {
            true => Fix::advice(format!("name the folder in run.workspace and apply, or {}", fix.summary)),
            false => fix.disposable(),
        }
    }

    /// A directory of the system, such as `usr/local/bin`. They lie beside `/etc`, wherever that is.
    pub fn system_dir(&self, dir: &str) -> PathBuf {
        fs::dir_of(&self.sysconf).join(dir)
    }

    pub fn temp_dir(&self) -> PathBuf {
        self.env.temp_dir()
    }
}

/// What `su --login` itself gives on Debian. Nothing of the caller's is passed on but the locale and the terminal.
fn login_env(user: &User, own: &Env) -> Env {
    own.filtered(|name| matches!(name, "LANG" | "LC_ALL" | "TERM" | "TZ"))
        .with("HOME", &user.home)
        .with("USER", &user.name)
        .with("LOGNAME", &user.name)
        .with("SHELL", &user.shell)
        .with("PATH", format!("{}/.local/bin:/usr/local/bin:/usr/bin:/bin", user.home.display()))
}
