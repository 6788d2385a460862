//! The files that a service reads as it starts, and which of them have changed since.

use std::{
    collections::BTreeMap,
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

use crate::{
    Result,
    agent::Launch,
    bail,
    host::{
        Actor, fs,
        stored::{self, Stored},
        systemd::Unit,
    },
    profile::Service,
};

/// It is outside root's state folder, so that a check by the run's user comes to the same answer.
const RECORDS: &str = "/var/lib/preflight/services";
const FORMAT: u32 = 1;

/// The most files and folders under one path of `restart_on`.
const MAX_ENTRIES: usize = 10_000;

/// The most symlinks that Linux follows in one path.
const MAX_LINKS: usize = 40;

/// Which inputs existed when preflight last started the unit. A file that has gone has no time of its own, and its
/// folder's time moves for other reasons too.
#[derive(Default, Serialize, Deserialize)]
struct LastStart {
    existed: BTreeMap<PathBuf, bool>,
}

pub struct Input {
    pub path: PathBuf,
    /// It is systemd that reads it, so a change takes a reload.
    pub is_of_unit: bool,
    /// Whether it is taken to have existed, where no record says.
    is_expected: bool,
    actor: Actor,
}

pub struct Inputs {
    all: Vec<Input>,
    record: PathBuf,
}

impl Inputs {
    pub fn of(unit: &Unit, service: &Service, launch: &Launch) -> Self {
        let of_unit = |path, is_expected| Input { path, is_of_unit: true, is_expected, actor: Actor::Caller };
        let mut all: Vec<_> = unit.files.iter().map(|path| of_unit(path.clone(), true)).collect();
        // systemd lists neither an override that it has yet to read, nor one that was gone at its last reload.
        let overrides = ["", ".d"].map(|suffix| PathBuf::from(format!("/etc/systemd/system/{}{suffix}", unit.name)));
        all.extend(overrides.into_iter().filter(|path| !unit.files.contains(path)).map(|path| of_unit(path, false)));
        for path in service.restart_on.iter().map(|path| launch.user.expand(path)) {
            let actor = if launch.actor.controls(&path) { launch.actor.clone() } else { Actor::Caller };
            all.push(Input { path, is_of_unit: false, is_expected: true, actor });
        }
        Self { all, record: Path::new(RECORDS).join(format!("{}.json", unit.name)) }
    }

    /// Whether one of them is at this real path, is a folder around it, or is reached through a link there.
    pub fn include(&self, path: &Path) -> bool {
        let holds = |input: &Input| {
            let real = input.actor.act(|| fs::real_path(&input.path));
            let is_on_the_way = || {
                let is_gone = input.path.starts_with(path) && !fs::exists(path)?;
                Ok(is_gone || links_on_the_way(&input.path).iter().any(|link| link == path))
            };
            path.starts_with(&input.path)
                || real.is_ok_and(|real| path.starts_with(real))
                || input.actor.act(is_on_the_way) == Ok(true)
        };
        self.all.iter().any(holds)
    }

    /// The paths of `restart_on` that do not exist.
    pub fn missing(&self) -> Result<Vec<&Input>> {
        let mut missing = Vec::new();
        for input in self.all.iter().filter(|input| !input.is_of_unit) {
            if !input.actor.act(|| fs::exists(&input.path))? {
                missing.push(input);
            }
        }
        Ok(missing)
    }

    pub fn changed_since(&self, started: SystemTime) -> Result<Vec<&Input>> {
        let last = match stored::read_state(&self.record, FORMAT)? {
            Stored::Whole(last) => last,
            Stored::Missing | Stored::Damaged(_) => LastStart::default(),
        };
        let mut changed = Vec::new();
        for input in &self.all {
            let existed = last.existed.get(&input.path).copied().unwrap_or(input.is_expected);
            if input.actor.act(|| has_changed(&input.path, existed, started))? {
                changed.push(input);
            }
        }
        Ok(changed)
    }

    /// Records which of them exist, for a unit that has just been started.
    pub fn record(&self) -> Result<()> {
        let mut last = LastStart::default();
        for Input { path, actor, .. } in &self.all {
            last.existed.insert(path.clone(), actor.act(|| fs::exists(path))?);
        }
        fs::create_open_dir(Path::new(RECORDS))?;
        fs::replace(&self.record, &stored::encode(&last, FORMAT), Some(0o644))
    }
}

fn has_changed(path: &Path, existed: bool, started: SystemTime) -> Result<bool> {
    if !fs::exists(path)? {
        let missing = fs::missing_dirs(path)?;
        let nearest = fs::dir_of(missing.first().copied().unwrap_or(path));
        let is_emptied = fs::metadata(nearest)?.is_some_and(|dir| is_newer(&dir, started));
        return Ok(existed && (is_emptied || has_newer_link(path, started)));
    } else if has_newer_link(path, started) {
        return Ok(true);
    }
    let mut waiting = vec![(path.to_owned(), true)];
    for _ in 0..MAX_ENTRIES {
        let Some((path, may_enter)) = waiting.pop() else { return Ok(false) };
        let Some(found) = fs::metadata(&path)? else { continue };
        if is_newer(&found, started) {
            return Ok(true);
        } else if found.is_dir() && may_enter {
            for (path, kind) in fs::list_with_types(&path)? {
                if kind.is_symlink() && has_newer_link(&path, started) {
                    return Ok(true);
                }
                waiting.push((path, kind.is_dir()));
            }
        }
    }
    bail!("{} holds more than {MAX_ENTRIES} files, which is the limit for restart_on", path.display())
}

/// A symlink may have been turned to files that are older than the service.
fn has_newer_link(path: &Path, than: SystemTime) -> bool {
    let look = |link: &PathBuf| fs::attempt("look at", "a look", link, || link.symlink_metadata());
    links_on_the_way(path).iter().any(|link| look(link).is_ok_and(|found| is_newer(&found, than)))
}

/// The real path of each symlink that is followed to reach `path`, those in other links' targets included.
fn links_on_the_way(path: &Path) -> Vec<PathBuf> {
    let (mut links, mut reached, mut ahead) = (Vec::new(), PathBuf::new(), path.to_owned());
    while links.len() < MAX_LINKS {
        let mut names = ahead.components();
        let Some(name) = names.next() else { break };
        let mut rest = names.as_path().to_owned();
        if name == Component::ParentDir {
            reached.pop();
        } else if name != Component::CurDir {
            let next = reached.join(name);
            match fs::read_link(&next) {
                Some(target) => {
                    rest = target.join(rest);
                    links.push(next);
                }
                None => reached = next,
            }
        }
        ahead = rest;
    }
    links
}

/// It goes by the inode's time, which `cp -p`, `mv` and dpkg cannot keep. A time that is yet to come was set by another
/// clock, such as that of an image's builder, and no restart could get past it.
fn is_newer(found: &Metadata, than: SystemTime) -> bool {
    let changed = SystemTime::UNIX_EPOCH + Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32);
    than < changed && changed <= SystemTime::now()
}
