//! Seals a directory: makes it read-only, and records all that it holds, so that any later change can be found.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
    ffi::{OsStr, OsString},
    fs::{File, Permissions},
    io::{self, Read, Write},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use rustix::{
    fs::{AtFlags, FileType, Stat, statat},
    io::Errno,
};
use serde::{Deserialize, Serialize};

use super::{
    fs::{self, OFlags},
    parallel,
    watch::WatchedFile,
};
use crate::{Result, error::ErrorContext};

/// The record's name, in the directory that it describes. The number is its format's version.
pub const RECORD: &str = ".preflight-manifest-1";

/// Python run by root adds these, and files in them, even where all is read-only. Such additions are no drift.
const CACHE_DIR: &str = "__pycache__";

/// The time of last change, in seconds, of each directory and of each file that the build wrote: 1 January 2000.
const FIXED_TIME: i64 = 946_684_800;

type Hash = [u8; blake3::OUT_LEN];

/// A name or a hash. It is borrowed from the record, since every check reads thousands.
#[derive(Serialize, Deserialize)]
struct Bytes<'a>(#[serde(borrow)] Cow<'a, [u8]>);

impl Bytes<'_> {
    fn of(name: impl Into<OsString>) -> Self {
        Self(name.into().into_vec().into())
    }

    fn name(&self) -> &OsStr {
        OsStr::from_bytes(&self.0)
    }
}

#[derive(Serialize, Deserialize)]
struct Dir<'a> {
    /// From the sealed directory.
    #[serde(borrow)]
    path: Bytes<'a>,
    entries: Vec<(Bytes<'a>, Entry<'a>)>,
}

#[derive(Serialize, Deserialize)]
enum Entry<'a> {
    Dir,
    Symlink(#[serde(borrow)] Bytes<'a>),
    File { size: u64, mode: u32, time: i64, hash: Bytes<'a> },
}

/// What differs from the record. Its text is an adjective.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Drift {
    #[display("missing")]
    Missing,
    #[display("altered")]
    Altered,
    #[display("added")]
    Added,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compare {
    /// A file is read only if its time has changed, as a copy's does.
    Metadata,
    Contents,
}

/// The hashes of sealed files, by inode, size and time, so that a hard link to one is not read again.
#[derive(Default)]
pub struct KnownFiles(Mutex<HashMap<(u64, u64, i64), Hash>>);

impl KnownFiles {
    /// Writes a new read-only file, and hashes it on the way. `time` is that of its last change, in seconds.
    pub fn write(&self, mut source: impl Read, path: &Path, mode: u32, time: i64) -> Result<()> {
        let file = fs::create_new(path, 0o600)?;
        let mut copy = Hashing { file: &file, hasher: blake3::Hasher::new() };
        fs::copy(&mut source, &mut copy, path)?;
        freeze(&file, path, read_only(mode), time)?;
        let written = fs::attempt("look at", "a look-up", path, || file.metadata())?;
        self.0.lock().insert((written.ino(), written.len(), written.mtime()), copy.hasher.finalize().into());
        Ok(())
    }
}

struct Hashing<'a> {
    file: &'a File,
    hasher: blake3::Hasher,
}

impl Write for Hashing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.file.write(bytes)?;
        self.hasher.update(&bytes[..length]);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn read_only(mode: u32) -> u32 {
    if mode & 0o100 == 0 { 0o444 } else { 0o555 }
}

/// Makes `root` read-only, for everybody to read, and writes its record into it. The files that are not
/// `known` get a time that is the same on every machine.
pub fn seal(root: &Path, known: &KnownFiles) -> Result<()> {
    let mut dirs = Vec::new();
    let mut pending = vec![PathBuf::new()];
    while let Some(relative) = pending.pop() {
        let dir = root.join(&relative);
        let opened = open(&dir)?;
        let mut entries = Vec::new();
        for (path, kind) in fs::list_with_types(&dir)? {
            let name = path.file_name().unwrap_or_default().to_owned();
            let entry = match kind {
                FileType::Directory => {
                    pending.push(relative.join(&name));
                    Entry::Dir
                }
                FileType::Symlink => Entry::Symlink(Bytes::of(fs::read_link(&path).unwrap_or_default())),
                FileType::RegularFile => seal_file(&opened, &path, known)?,
                _ => {
                    fs::remove(&path)?;
                    continue;
                }
            };
            entries.push((Bytes::of(name), entry));
        }
        if !relative.as_os_str().is_empty() {
            freeze(&opened, &dir, 0o555, FIXED_TIME)?;
        }
        dirs.push(Dir { path: Bytes::of(relative), entries });
    }
    let record = root.join(RECORD);
    let mut bytes = postcard::to_allocvec(&dirs).expect("a manifest is plain data");
    bytes.extend(blake3::hash(&bytes).as_bytes());
    fs::write_new(&record, &bytes, 0o444)?;
    freeze(&open(&record)?, &record, 0o444, FIXED_TIME)?;
    freeze(&open(root)?, root, 0o555, FIXED_TIME)
}

fn seal_file(dir: &File, path: &Path, known: &KnownFiles) -> Result<Entry<'static>> {
    let name = path.file_name().unwrap_or_default();
    let found = fs::attempt("look at", "a look-up", path, || Ok(statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?))?;
    let (size, mode) = (found.st_size as u64, read_only(found.st_mode));
    let known = known.0.lock().get(&(found.st_ino, size, found.st_mtime)).copied();
    let (time, hash) = match known.filter(|_| found.st_mode & 0o7777 == mode) {
        Some(hash) => (found.st_mtime, hash),
        None => {
            let file = open(path)?;
            freeze(&file, path, mode, FIXED_TIME)?;
            (FIXED_TIME, hash_of(file, path)?)
        }
    };
    Ok(Entry::File { size, mode, time, hash: Bytes(hash.to_vec().into()) })
}

fn freeze(file: &File, path: &Path, mode: u32, time: i64) -> Result<()> {
    fs::attempt("set the mode of", "a mode change", path, || {
        file.set_permissions(Permissions::from_mode(mode))?;
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(time.unsigned_abs()))
    })
}

fn open(path: &Path) -> Result<File> {
    fs::attempt("read", "an open", path, || fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK))
}

fn hash_of(file: File, path: &Path) -> Result<Hash> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(WatchedFile(file, path.into())).context(|| format!("cannot read {}", path.display()))?;
    Ok(hasher.finalize().into())
}

/// Lists what has changed in a sealed directory. The files that have not changed are added to `known`, if it is given.
pub fn drift(root: &Path, compare: Compare, known: Option<&KnownFiles>) -> Result<Vec<(PathBuf, Drift)>> {
    let record = root.join(RECORD);
    let Some(bytes) = fs::read(&record)? else {
        return Ok(vec![(if fs::exists(root)? { record } else { root.into() }, Drift::Missing)]);
    };
    let whole = bytes.split_last_chunk().filter(|(body, hash)| blake3::hash(body) == **hash as Hash);
    let Some(dirs) = whole.and_then(|(body, _)| postcard::from_bytes::<Vec<Dir>>(body).ok()) else {
        return Ok(vec![(record, Drift::Altered)]);
    };
    // All of it belongs to whoever owns the directory around it.
    let owner = fs::stat(fs::dir_of(root))?.uid();
    let threads = if dirs.len() < 50 && compare == Compare::Metadata { 1 } else { parallel::cores() };
    let mut drift = Vec::new();
    for found in parallel::map(&dirs, threads, |dir| dir.drift(root, owner, compare, known)) {
        drift.extend(found?);
    }
    drift.sort();
    drift.dedup_by(|later, earlier| later.0.starts_with(&earlier.0));
    Ok(drift)
}

impl Dir<'_> {
    fn drift(
        &self,
        root: &Path,
        owner: u32,
        compare: Compare,
        known: Option<&KnownFiles>,
    ) -> Result<Vec<(PathBuf, Drift)>> {
        let dir = if self.path.0.is_empty() { root.into() } else { root.join(self.path.name()) };
        let opened =
            fs::attempt("look in", "a look-up", &dir, || match fs::open(&dir, OFlags::PATH | OFlags::DIRECTORY) {
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory | io::ErrorKind::PermissionDenied
                    ) =>
                {
                    Ok(None)
                }
                opened => opened.and_then(|opened| Ok(Some((opened.metadata()?, opened)))),
            })?;
        let Some((metadata, opened)) = opened else { return Ok(vec![(dir, Drift::Missing)]) };
        // The mode that we gave it lets everybody read, and nobody else write.
        if metadata.mode() & 0o577 != 0o555 || metadata.uid() != owner {
            return Ok(vec![(dir, Drift::Altered)]);
        }
        // Adding, removing or replacing a name sets the directory's time.
        let has_same_names = compare == Compare::Metadata && metadata.mtime() == FIXED_TIME;
        let entries = self.entries.iter().filter(|(_, entry)| !has_same_names || matches!(entry, Entry::File { .. }));
        let look_up = |name: &OsStr| match statat(&opened, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            found => found.map(Some),
        };
        let found: Vec<_> = fs::attempt("look in", "a look-up", &dir, || {
            entries.map(|(name, entry)| Ok((name.name(), entry, look_up(name.name())?))).collect()
        })?;
        let mut drift = Vec::new();
        for (name, entry, found) in found {
            match found {
                None => drift.push((dir.join(name), Drift::Missing)),
                Some(found) if found.st_uid != owner || !entry.matches(&found, || dir.join(name), compare)? => {
                    drift.push((dir.join(name), Drift::Altered));
                }
                Some(found) => {
                    if let (Entry::File { size, hash, .. }, Some(known)) = (entry, known)
                        && let Ok(hash) = Hash::try_from(&*hash.0)
                    {
                        known.0.lock().insert((found.st_ino, *size, found.st_mtime), hash);
                    }
                }
            }
        }
        if !has_same_names && !dir.ends_with(CACHE_DIR) {
            let mut names: BTreeSet<_> = self.entries.iter().map(|(name, _)| name.name()).collect();
            names.extend([RECORD, CACHE_DIR].map(OsStr::new));
            let is_new = |path: &PathBuf| !names.contains(path.file_name().unwrap_or_default());
            drift.extend(fs::list(&dir)?.into_iter().filter(is_new).map(|path| (path, Drift::Added)));
        }
        Ok(drift)
    }
}

impl Entry<'_> {
    fn matches(&self, found: &Stat, path: impl Fn() -> PathBuf, compare: Compare) -> Result<bool> {
        Ok(match (self, FileType::from_raw_mode(found.st_mode)) {
            (Self::Dir, FileType::Directory) => true,
            (Self::Symlink(target), FileType::Symlink) => {
                fs::read_link(&path()).is_some_and(|found| found == target.name())
            }
            (Self::File { size, mode, time, hash }, FileType::RegularFile) => {
                let is_untouched = compare == Compare::Metadata && found.st_mtime == *time;
                // Its owner may have made it writable, which changes nothing yet.
                found.st_size as u64 == *size
                    && found.st_mode & 0o7577 == *mode
                    && (is_untouched || hash_of(open(&path())?, &path())? == *hash.0)
            }
            _ => false,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::{Command, Env};

    /// What each way of comparing finds, once a script has been at a sealed directory.
    fn after(script: &str) -> [Vec<String>; 2] {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().join("tool");
        let run = |script: &str| Command::shell(script, &Env::default()).dir(scratch.path()).run().unwrap().success();
        run("mkdir -p tool/lib/deep tool/__pycache__; cd tool; touch __pycache__/a.pyc").unwrap();
        run("cd tool; echo one >lib/a; echo two >lib/deep/b; chmod +x lib/a; ln -s lib/a c").unwrap();
        seal(&root, &KnownFiles::default()).unwrap();
        run(&format!("chmod -R u+w tool; cd tool; {script}")).unwrap();
        let shown =
            |(path, drift): (PathBuf, Drift)| format!("{} {drift}", path.strip_prefix(&root).unwrap().display());
        [Compare::Metadata, Compare::Contents]
            .map(|how| drift(&root, how, None).unwrap().into_iter().map(shown).collect())
    }

    #[test]
    fn every_kind_of_change_is_found() {
        for (script, expected) in [
            ("echo ONE >lib/a", "lib/a altered"),
            ("chmod -x lib/a", "lib/a altered"),
            ("chmod o+w lib/a", "lib/a altered"),
            ("rm lib/deep/b", "lib/deep/b missing"),
            ("rm -r lib", "lib missing"),
            ("echo >__pycache__/a.pyc", "__pycache__/a.pyc altered"),
            ("touch lib/new", "lib/new added"),
            ("ln -sf lib/deep/b c", "c altered"),
            ("mv lib/deep ../deep; ln -s ../../deep lib/deep", "lib/deep altered"),
            ("echo >>.preflight-manifest-1", ".preflight-manifest-1 altered"),
        ] {
            assert_eq!(after(script), [[expected]; 2], "{script}");
        }
    }

    #[test]
    fn new_times_and_new_bytecode_are_no_change() {
        assert_eq!(after("touch lib lib/a __pycache__/b.pyc; mkdir lib/__pycache__").concat(), [""; 0]);
    }

    #[test]
    fn an_edit_that_keeps_size_and_time_takes_a_hash_to_find() {
        assert_eq!(after("echo ONE >lib/a; touch -r lib/deep/b lib/a"), [vec![], vec!["lib/a altered"]]);
    }
}
