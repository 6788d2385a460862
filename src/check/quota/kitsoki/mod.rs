//! The state file of Kitsoki's limiter, which outlives the run that spoilt it. The facts are those of Kitsoki 7f89662a.

mod config;
mod state;

use std::{
    collections::{BTreeMap, BTreeSet},
    os::unix::fs::{MetadataExt, fchown},
    path::{Path, PathBuf},
    time::Duration,
};

use config::{Config, DEFAULT_STATE};
use jiff::Timestamp;
use state::Examined;

use crate::{
    Error, Result,
    agent::Transport,
    change::{Action, Fix, Stage},
    check::{Context, Outcome, Probe, Status},
    host::fs,
    text,
};

/// Kitsoki holds its lock only while it rewrites the file.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let (mut probes, mut files) = (Vec::new(), BTreeMap::new());
    for folder in working_folders(cx)? {
        let config = Config::read(&folder).unwrap_or_else(|error| {
            probes.push(Probe::judged(cx.show(&folder), Outcome::of_error(Status::Unknown, error)));
            Config::default()
        });
        probes.extend(config.oversized_reserves().map(|(profile, message)| {
            let outcome = Outcome::warn(message).advice("lower reserve_tokens, or raise tokens_per_window");
            Probe::judged(format!("kitsoki/{profile}"), outcome)
        }));
        for path in config.state_paths().map(|path| folder.join(path).components().collect::<PathBuf>()) {
            if fs::exists(&path)? || fs::exists(&lock_of(&path))? {
                files.entry(path).or_insert_with(|| config.clone());
            }
        }
    }
    let probe = |(path, config): (PathBuf, _)| {
        let file = StateFile { shown: cx.show(&path), path, config };
        Probe::new(file.shown.clone(), || file.judge())
    };
    probes.extend(files.into_iter().map(probe));
    Ok(probes)
}

/// Kitsoki finds its configuration and its state from its working folder.
fn working_folders(cx: &Context) -> Result<BTreeSet<PathBuf>> {
    let named: Vec<PathBuf> = cx.profile.stated("quota.state", "kitsoki_folders")?.unwrap_or_default();
    let of_servers =
        cx.servers().filter(|(_, server)| server.trusted).filter_map(|(_, server)| match &server.transport {
            Transport::Stdio { command, folder, .. }
                if server.name.contains("kitsoki") || command.contains("kitsoki") =>
            {
                Some(folder.clone())
            }
            _ => None,
        });
    let folders = (named.iter().map(|folder| cx.launch.user.expand(folder)))
        .chain(cx.launch.env.non_empty("KITSOKI_ROOT").map(PathBuf::from))
        .chain(of_servers)
        .chain([PathBuf::new()]);
    Ok(folders.map(|folder| fs::canonical(&cx.launch.workspace.join(folder))).collect())
}

struct StateFile {
    path: PathBuf,
    shown: String,
    config: Config,
}

impl StateFile {
    fn judge(self) -> Result<Outcome> {
        let bytes = fs::read(&self.path)?.unwrap_or_default();
        let Examined { faults, .. } = state::examine(&bytes, &self.config, Timestamp::now());
        if faults.is_empty() {
            return Ok(Outcome::pass("Kitsoki's limiter can admit calls."));
        }
        let messages: Vec<_> = faults.iter().map(|fault| fault.message.as_str()).collect();
        let mut message = messages[..messages.len().min(5)].join("\n");
        if messages.len() > 5 {
            message += &format!("\nIt has {}.", text::count(messages.len() - 5, "more fault"));
        }
        let outcome = Outcome::fail_if(faults.iter().any(|fault| fault.in_use), message);
        Ok(match self.is_kitsokis(&bytes) {
            true => outcome.fix(Fix::perform(self)),
            false => outcome.advice("correct state_path in Kitsoki's configuration, or remove the file"),
        })
    }

    /// A workspace's configuration can name any file as the state, and a repair must not touch another program's.
    fn is_kitsokis(&self, bytes: &[u8]) -> bool {
        let names_the_format = || memchr::memmem::find(bytes, b"\"kitsoki/provider-quota/").is_some();
        self.path.ends_with(DEFAULT_STATE) || (bytes.trim_ascii_start().starts_with(b"{") && names_the_format())
    }

    fn lock(&self) -> Result<std::fs::File> {
        let path = lock_of(&self.path);
        let is_new = !fs::exists(&path)?;
        let lock = fs::lock(&path, LOCK_PATIENCE)?.ok_or_else(|| {
            Error::new(format!("a process keeps {} locked", path.display())).hint("end that Kitsoki, and apply again")
        })?;
        // Kitsoki opens it for writing, so root must not leave its own there.
        if is_new && let Some(state) = fs::metadata(&self.path)? {
            let _ = fchown(&lock, Some(state.uid()), Some(state.gid()));
        }
        Ok(lock)
    }
}

impl Action for StateFile {
    fn summary(&self) -> String {
        format!("repair {}, keeping its sound entries", self.shown)
    }

    fn stage(&self) -> Stage {
        Stage::Files
    }

    /// Looks again under the lock, since Kitsoki may have written meanwhile.
    fn perform(&self) -> Result<()> {
        let _lock = self.lock()?;
        let Some(bytes) = fs::read(&self.path)?.filter(|bytes| self.is_kitsokis(bytes)) else { return Ok(()) };
        match state::examine(&bytes, &self.config, Timestamp::now()) {
            Examined { faults, .. } if faults.is_empty() => Ok(()),
            Examined { repaired: Some(state), .. } => fs::replace(&self.path, format!("{state:#}\n").as_bytes(), None),
            Examined { repaired: None, .. } => set_aside(&self.path),
        }
    }
}

fn lock_of(state: &Path) -> PathBuf {
    state.with_added_extension("lock")
}

/// To Kitsoki, no file is an empty state.
fn set_aside(path: &Path) -> Result<()> {
    fs::rename(path, &path.with_added_extension("damaged"))
}
