//! A process's environment, as a value.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

use super::{Actor, metered, watch, xdg};
use crate::text::secret;

/// It may hold secrets, so it cannot be printed.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Env {
    pub(super) variables: BTreeMap<OsString, OsString>,
    /// The user who could have chosen its values. A [`Command`](super::Command) that is given it is found and run with their rights.
    actor: Actor,
}

impl Env {
    /// This process's environment. Values under secret-looking names are hidden from output from here on.
    pub fn current() -> Self {
        let env = Self { variables: std::env::vars_os().collect(), actor: Actor::Caller };
        env.iter().for_each(|(name, value)| secret::remember_if_named(name, value));
        env
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(OsStr::new(name))?.to_str()
    }

    /// The value, unless it is empty, which most programs take for unset.
    pub fn non_empty(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.variables.insert(name.into(), value.into());
    }

    pub fn with(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.set(name, value);
        self
    }

    pub fn remove(&mut self, name: &str) {
        self.variables.remove(OsStr::new(name));
    }

    /// A copy with only the variables whose names pass.
    pub fn filtered(&self, keep: impl Fn(&str) -> bool) -> Self {
        let mut copy = self.clone();
        copy.variables.retain(|name, _| keep(&name.to_string_lossy()));
        copy
    }

    /// Marks it, and every copy, as the environment of `actor`.
    pub fn belonging_to(self, actor: &Actor) -> Self {
        Self { actor: actor.clone(), ..self }
    }

    pub fn actor(&self) -> &Actor {
        &self.actor
    }

    /// The variables that are text.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.variables.iter().filter_map(|(name, value)| Some((name.to_str()?, value.to_str()?)))
    }

    /// Every variable, for a child process.
    pub fn raw(&self) -> &BTreeMap<OsString, OsString> {
        &self.variables
    }

    /// The directories on PATH, or those that `execvp` tries when there is none.
    pub fn path(&self) -> Vec<PathBuf> {
        std::env::split_paths(
            self.variables.get(OsStr::new("PATH")).map_or(OsStr::new("/bin:/usr/bin"), OsString::as_os_str),
        )
        .collect()
    }

    /// A copy that also finds the machine's own tools, which `su` and cron leave off PATH.
    pub fn with_system_path(&self) -> Self {
        let dirs = self.path().into_iter().chain(["/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from));
        self.clone().with("PATH", std::env::join_paths(dirs).unwrap_or_default())
    }

    /// `/etc`, unless `$PREFLIGHT_SYSCONFDIR` moves it.
    pub fn sysconf(&self) -> PathBuf {
        self.non_empty("PREFLIGHT_SYSCONFDIR").unwrap_or("/etc").into()
    }

    /// Every executable that `program` could mean when started from `dir`, the winner first.
    pub fn which_all<'a>(&self, program: &'a str, dir: &'a Path) -> impl Iterator<Item = PathBuf> + use<'a> {
        let mut entries = if program.contains('/') { vec![PathBuf::new()] } else { self.path() };
        // A meter's shims go with its run, and only lead on to the programs behind them.
        entries.retain(|entry| !metered::is_meter_dir(entry));
        // `which` gets one entry at a time, so that one on a hung disk can be named.
        entries.into_iter().filter_map(move |entry| {
            // After `./` it expands no `~`, and neither does `execvp`.
            let search = || which::which_in(program, Some(Path::new(".").join(&entry)), dir).ok();
            watch::on("a look-up", &dir.join(&entry).join(program), search)
        })
    }

    pub fn which(&self, program: &str, dir: &Path) -> Option<PathBuf> {
        self.which_all(program, dir).next()
    }

    /// `$XDG_{kind}_HOME`, or else `default` under `home`.
    pub fn xdg(&self, kind: &str, home: &Path, default: &str) -> PathBuf {
        xdg::base_dir(self.get(&format!("XDG_{kind}_HOME")), home, default)
    }

    pub fn temp_dir(&self) -> PathBuf {
        self.non_empty("TMPDIR").unwrap_or("/tmp").into()
    }

    /// Where preflight keeps generations, quota state and receipts.
    pub fn state_dir(&self) -> PathBuf {
        xdg::state_dir(self.get("XDG_STATE_HOME"), &self.home())
    }
}

impl<N: Into<OsString>, V: Into<OsString>> Extend<(N, V)> for Env {
    fn extend<I: IntoIterator<Item = (N, V)>>(&mut self, variables: I) {
        self.variables.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
    }
}
