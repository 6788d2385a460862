//! The files that a rehearsal depended on, each with a stamp that changes when the file does.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::{OsStr, OsString},
    fs::{self, Metadata},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use itertools::Itertools;
use nix::unistd::{AccessFlags, eaccess};
use serde::{Deserialize, Serialize};

use super::staleness::{Change, Staleness};
use crate::host::{
    fs::{glob::glob, is_staging},
    sandbox::{Access, AccessKind},
    shebang,
    stored::AnyPath,
    watch,
};

/// The kernel's limit on scripts that are each other's interpreters.
const MAX_INTERPRETERS: usize = 5;
/// npm adds a log here at each start, and lists the others to remove the oldest. Every check of a server starts it.
const NPM_LOGS: &str = "_logs";

/// A path, the most that was done with it, and its stamp.
#[derive(Serialize, Deserialize)]
struct Input(AnyPath, AccessKind, Stamp);

/// A hash of what a path's metadata says. `None` if nothing is there, or nothing that makes a difference.
type Stamp = Option<u64>;

/// The stamps that one inspection has taken. Most of one agent's inputs are another's too.
pub type KnownStamps = HashMap<(&'static OsStr, AccessKind), Stamp>;

/// Its methods must be called as the run's user, to whom a closed directory makes a difference.
#[derive(Serialize, Deserialize)]
pub struct Inputs(Vec<Input>);

/// What the rehearsal did with one path.
#[derive(Clone, Copy)]
struct Use {
    kind: AccessKind,
    existed: bool,
}

impl Inputs {
    /// Stamps the paths that a rehearsal accessed, but for those in the `ignored` directories. It is an error if one has
    /// changed since the rehearsal `started`, since the agent may have seen it as it was before.
    pub fn stamp(accesses: Vec<Access>, ignored: &[&Path], started: SystemTime) -> Result<Self, Staleness> {
        let mut inputs = Vec::new();
        let mut missing: Option<PathBuf> = None;
        for (path, used) in paths_used(accesses) {
            let is_ignored =
                ignored.iter().any(|dir| path.starts_with(dir)) || path.iter().any(|name| name == NPM_LOGS);
            // Paths are sorted, so what lies below a missing directory follows it, and cannot appear without it.
            if is_ignored || missing.as_ref().is_some_and(|dir| path.starts_with(dir)) {
                continue;
            }
            let stamp = watch::on("a look-up", &path, || stamp(&path, used.kind));
            let matters = used.kind > AccessKind::Write || stamp.is_some();
            if matters && watch::on("a look-up", &path, || has_changed_since(&path, used, started)) {
                return Err(Staleness::ChangedMeanwhile(path.into()));
            }
            if stamp.is_none() {
                missing = Some(path.clone());
            }
            inputs.push(Input(path.into(), used.kind, stamp));
        }
        Ok(Self(inputs))
    }

    /// Returns the first path that is no longer as it was stamped.
    pub fn staleness(&'static self, known: &mut KnownStamps) -> Option<Staleness> {
        self.0.iter().find_map(|Input(path, kind, then)| {
            let look = || watch::on("a look-up", path, || stamp(path, *kind));
            let now = known.entry((path.as_os_str(), *kind)).or_insert_with(look);
            Some(Staleness::Path(path.clone(), Change::between(then.as_ref(), now.as_ref())?))
        })
    }
}

/// Adds to the accesses what the kernel uses without being asked: the directories above a path, a script's interpreter,
/// and the dynamic loader.
fn paths_used(accesses: Vec<Access>) -> BTreeMap<PathBuf, Use> {
    let mut paths = BTreeMap::<PathBuf, Use>::new();
    let mut implied = glob(Path::new("/"), "lib*/ld-*", false).map(|found| found.files).unwrap_or_default();
    for Access { kind, existed, path } in accesses {
        if kind == AccessKind::Run && existed {
            let interpreter = |script: &PathBuf| shebang::interpreters(script).first().map(PathBuf::from);
            let programs = std::iter::successors(Some(path.to_path_buf()), interpreter);
            implied.extend(programs.take(MAX_INTERPRETERS).filter(|program| program.is_absolute()));
        }
        // The first access says whether it existed, since the sandbox may have made it by a later one.
        let used = paths.entry(path.to_path_buf()).or_insert(Use { existed, kind });
        used.kind = used.kind.max(kind);
    }
    let named = paths.keys().chain(&implied).flat_map(|path| path.ancestors());
    for path in named.unique().map(Path::to_owned).collect_vec() {
        paths.entry(path).or_insert(Use { existed: false, kind: AccessKind::Lookup });
    }
    paths
}

fn stamp(path: &Path, kind: AccessKind) -> Stamp {
    let mut hasher = DefaultHasher::new();
    let mut found = fs::symlink_metadata(path);
    match &found {
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        Ok(link) if link.is_symlink() => {
            fs::read_link(path).ok().hash(&mut hasher);
            found = fs::metadata(path);
        }
        _ => {}
    }
    // Only the kernel knows what an ACL, an attribute or a mount's options forbid.
    let allows = |flags| eaccess(path, flags).is_ok();
    match found {
        Err(error) => error.raw_os_error().hash(&mut hasher),
        // A directory's times change with any entry, and an entry that the agent looked for has a stamp of its own.
        Ok(dir) if dir.is_dir() => {
            let names = (kind == AccessKind::List).then(|| entries(path).ok());
            (dir.mode(), dir.uid(), dir.gid(), allows(AccessFlags::W_OK), names).hash(&mut hasher);
        }
        Ok(file) if kind == AccessKind::Write && file.is_file() && allows(AccessFlags::W_OK) => return None,
        // No program can set the time of the last change, and every write, chmod and chown moves it.
        Ok(file) => {
            let runs = file.mode() & 0o111 != 0 && allows(AccessFlags::X_OK);
            (file.ino(), file.len(), file.ctime(), file.ctime_nsec(), runs).hash(&mut hasher);
        }
    }
    Some(hasher.finish())
}

/// Sorted, and without the files that another preflight has there for a moment.
fn entries(dir: &Path) -> io::Result<Vec<OsString>> {
    let names: Vec<_> = fs::read_dir(dir)?.map_ok(|entry| entry.file_name()).try_collect()?;
    Ok(names.into_iter().filter(|name| !is_staging(name.as_ref())).sorted_unstable().collect())
}

fn has_changed_since(path: &Path, used: Use, start: SystemTime) -> bool {
    let was_touched = |path: &Path| fs::metadata(path).is_ok_and(|found| is_since(changed_at(&found), start));
    let is_new = |path: &Path| {
        let mut link_and_target = [fs::symlink_metadata(path), fs::metadata(path)].into_iter().flatten();
        link_and_target.any(|found| is_since(own_change_at(&found), start))
    };
    if !path.exists() && used.existed {
        // Either the sandbox made it, or it has just been removed from the machine.
        return path.parent().is_some_and(was_touched);
    }
    is_new(path)
        || (used.kind == AccessKind::List
            && was_touched(path)
            && entries(path).into_iter().flatten().any(|name| is_new(&path.join(name))))
}

fn changed_at(found: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32)
}

/// Like [`changed_at`], but a directory does not change with its entries. Those move both of its times alike, where a
/// chmod or a rename moves only one.
fn own_change_at(found: &Metadata) -> SystemTime {
    let is_by_an_entry = found.is_dir() && found.modified().is_ok_and(|modified| modified == changed_at(found));
    if is_by_an_entry { found.created().unwrap_or(SystemTime::UNIX_EPOCH) } else { changed_at(found) }
}

/// A time in the future is from a clock that has since been set back, or from a file server's.
fn is_since(time: SystemTime, start: SystemTime) -> bool {
    // Some file systems keep whole seconds only, and FAT only the even ones.
    let is_rounded = time.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|age| age.subsec_nanos() == 0);
    let latest = if is_rounded { time + Duration::from_secs(2) } else { time };
    latest >= start && time <= SystemTime::now() + Duration::from_secs(60)
}

/// Returns a moment that parts the changes made so far from all later ones. Files get their times from a clock that lags
/// by up to a tick, so this waits for that clock.
pub fn moment() -> SystemTime {
    let now = SystemTime::now();
    let coarse =
        || nix::time::ClockId::CLOCK_REALTIME_COARSE.now().map(|time| SystemTime::UNIX_EPOCH + Duration::from(time));
    crate::host::background::poll_until(Duration::from_millis(50), || coarse().is_ok_and(|coarse| coarse >= now));
    now
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::{Command, Env};

    const MACHINE: &str = "mkdir dir listed; echo a >file; echo a >other; echo a >listed/one; ln -s file link
        cp /bin/sh shell; printf '#!%s/shell\\n' \"$PWD\" >script; chmod +x script";

    fn sh(script: &str, dir: &Path) {
        assert!(Command::shell(script, &Env::default()).dir(dir).run().unwrap().ok(), "{script}");
    }

    fn accesses(dir: &Path) -> Vec<Access> {
        use AccessKind::*;
        let used = [(Lookup, "file"), (Lookup, "link"), (Lookup, "dir/no"), (Lookup, "no/such/file"), (List, "listed")];
        let access = |(kind, name)| Access { kind, existed: dir.join(name).exists(), path: dir.join(name).into() };
        used.into_iter().chain([(Run, "script"), (Write, "log")]).map(access).collect()
    }

    #[test]
    fn a_change_is_noticed_whether_it_comes_during_the_rehearsal_or_after() {
        for (change, matters) in [
            ("touch -r file was; echo b >file; touch -r was file", true),
            ("chmod 600 file", true),
            ("rm file", true),
            ("ln -sf other link", true),
            ("touch dir/no", true),
            ("mkdir -p no/such; touch no/such/file", true),
            ("chmod 500 dir", true),
            ("touch listed/two", true),
            ("echo >>shell", true),
            ("mkdir log", true),
            ("echo b >log", false),
            ("echo b >other", false),
            ("touch dir/unrelated", false),
            ("touch listed/.preflight-0.tmp", false),
        ] {
            let dir = tempfile::tempdir().unwrap();
            sh(MACHINE, dir.path());
            let (started, seen, seen_again) = (moment(), accesses(dir.path()), accesses(dir.path()));
            let Ok(before) = Inputs::stamp(seen, &[], started) else { panic!("nothing has changed yet") };
            sh(change, dir.path());
            assert_eq!(
                Box::leak(Box::new(before)).staleness(&mut HashMap::new()).is_some(),
                matters,
                "after: {change}"
            );
            assert_eq!(Inputs::stamp(seen_again, &[], started).is_err(), matters, "during: {change}");
        }
    }
}
