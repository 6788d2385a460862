//! What a running systemd knows of a unit.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use jiff::{civil::DateTime, tz::TimeZone};

use super::Systemd;
use crate::{Result, bail, error::ErrorContext};

const PROPERTIES: &str = "--property=Id,LoadState,ActiveState,SubState,Result,Job,Type,RemainAfterExit,KillMode,\
                          NRestarts,NeedDaemonReload,FragmentPath,SourcePath,DropInPaths,ExecMainStartTimestamp,\
                          ActiveEnterTimestamp,ConditionResult,ConditionTimestamp,After,Triggers,TriggeredBy,WantedBy,\
                          RequiredBy,UnitFileState";

#[derive(Debug, Clone, PartialEq)]
pub enum State {
    Up,
    /// It is a oneshot service, and its last run went well.
    Finished,
    /// It has a job, or is on its way up or down.
    Changing,
    /// It has ended, and systemd is about to start it again.
    Restarting,
    /// With systemd's word for the reason, such as `exit-code`.
    Failed(String),
    /// systemd did not start it, since one of its `Condition…=` lines does not hold.
    Skipped,
    Down,
}

#[derive(Debug, Clone)]
pub struct Unit {
    /// Its own name, whichever alias was asked for.
    pub name: String,
    pub state: State,
    /// systemd's word for a unit that it could not load, such as `not-found` or `bad-setting`.
    pub load_error: Option<String>,
    /// systemd has not read the current version of its files.
    pub needs_reload: bool,
    /// The unit file and the drop-ins that systemd has read. For a generated unit, what it was generated from.
    pub files: Vec<PathBuf>,
    /// When its main process started, or else when it became active.
    pub started: Option<SystemTime>,
    /// It has a process that is meant to stay.
    pub is_daemon: bool,
    /// It is a oneshot service that nothing ever starts, so systemd forgets each of its runs at once.
    pub leaves_no_trace: bool,
    /// How often systemd has started it again since anybody else did.
    pub restarts: u32,
    /// Stopping it ends all of its processes, and not only the main one.
    pub(super) kills_all: bool,
    pub(super) after: Vec<String>,
    triggers: Vec<String>,
}

impl Systemd {
    pub fn unit(&self, name: &str) -> Result<Unit> {
        Unit::parse(&self.call(&["show", "--timestamp=us+utc", PROPERTIES, "--", name])?)
    }
}

impl Unit {
    fn parse(shown: &str) -> Result<Self> {
        let properties: BTreeMap<_, _> = shown.lines().filter_map(|line| line.split_once('=')).collect();
        let get = |name: &str| properties.get(name).copied().unwrap_or_default();
        // A name with a backslash is shown in quotes.
        let words = |name: &str| -> Vec<String> {
            get(name).split_whitespace().map(|word| word.trim_matches('"').replace(r"\\", r"\")).collect()
        };
        if get("Id").is_empty() {
            bail!("systemctl gave no answer about the unit");
        }
        let main_started = time(get("ExecMainStartTimestamp"))?;
        let is_oneshot = get("Type") == "oneshot" && get("RemainAfterExit") == "no";
        let state = match (get("ActiveState"), get("SubState")) {
            (_, "auto-restart" | "auto-restart-queued") => State::Restarting,
            _ if !matches!(get("Job"), "" | "0") => State::Changing,
            ("active" | "reloading" | "refreshing", _) => State::Up,
            ("failed", _) => State::Failed(get("Result").into()),
            ("inactive", _) if get("ConditionResult") == "no" && time(get("ConditionTimestamp"))?.is_some() => {
                State::Skipped
            }
            ("inactive", _) if is_oneshot && main_started.is_some() && get("Result") == "success" => State::Finished,
            ("inactive", _) => State::Down,
            _ => State::Changing,
        };
        let mut files = [words("FragmentPath"), words("SourcePath"), words("DropInPaths")].concat();
        // Each reload writes the generated ones anew, and `set-property` puts its own in force as it writes them.
        files.retain(|path| !path.starts_with("/run/systemd/generator") && !path.contains("/system.control/"));
        let is_unwanted = ["WantedBy", "RequiredBy", "TriggeredBy"].iter().all(|name| get(name).is_empty());
        Ok(Self {
            name: get("Id").into(),
            state,
            load_error: Some(get("LoadState").to_owned()).filter(|state| state != "loaded"),
            needs_reload: get("NeedDaemonReload") == "yes",
            files: files.into_iter().map(PathBuf::from).collect(),
            started: main_started.or(time(get("ActiveEnterTimestamp"))?),
            is_daemon: get("Id").ends_with(".service") && get("SubState") == "running",
            leaves_no_trace: is_oneshot && is_unwanted && get("UnitFileState") == "static",
            restarts: get("NRestarts").parse().unwrap_or(0),
            kills_all: !matches!(get("KillMode"), "process" | "none"),
            after: words("After"),
            triggers: words("Triggers"),
        })
    }

    /// Zero if it has not started, or if the clock has been set back since.
    pub fn uptime(&self) -> Duration {
        self.started.and_then(|started| started.elapsed().ok()).unwrap_or_default()
    }

    /// The service that a socket starts, unless it starts one for each connection.
    pub(super) fn socket_services(&self) -> impl Iterator<Item = &String> {
        let is_socket = self.name.ends_with(".socket");
        self.triggers.iter().filter(move |name| is_socket && !name.contains('@'))
    }
}

fn time(shown: &str) -> Result<Option<SystemTime>> {
    if matches!(shown, "" | "n/a") {
        return Ok(None);
    }
    let parsed =
        DateTime::strptime("%a %Y-%m-%d %H:%M:%S%.f UTC", shown).and_then(|time| TimeZone::UTC.to_timestamp(time));
    let time = parsed.context(|| format!("cannot understand systemd's time `{shown}`"))?;
    Ok(Some(SystemTime::UNIX_EPOCH + time.as_duration().unsigned_abs()))
}
