//! Files. Every call is [watched](super::watch), every error names its path, and no call lets another user's symlink
//! lead root anywhere that the user could not go.

#[cfg(feature = "cli")]
pub mod glob;
mod owner;
mod replace;
mod resolve;

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File, Metadata, Permissions},
    io::{self, ErrorKind, Read, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt, fchown},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use nix::unistd::{AccessFlags, access, getegid, geteuid, getgroups};
pub use owner::{Owner, give_own, give_tree, hand_over_dir};
pub use replace::{RenameObstacles, Staged, is_staging, overwrite, replace, staging_path};
use resolve::EntryAt;
pub use resolve::{dir_of, open};
pub use rustix::fs::OFlags;
use rustix::{
    fs::{AtFlags, Dir, FileType, Mode, linkat, mkdirat, readlinkat, renameat, statat, symlinkat, unlinkat},
    io::Errno,
};

use super::{background::retry, watch};
use crate::{Error, Result, bail, error::ErrorContext, text};

/// The largest file that is read whole.
pub const MAX_FILE_SIZE: u64 = 64 << 20;

/// Runs one call on `path` under watch. `verb` completes "cannot …", and `operation` is as for [`watch::on`].
pub fn attempt<T>(verb: &str, operation: &'static str, path: &Path, call: impl FnOnce() -> io::Result<T>) -> Result<T> {
    watch::on(operation, path, call).context(|| format!("cannot {verb} {}", path.display()))
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

/// Follows symlinks. `None` if nothing is there.
pub fn metadata(path: &Path) -> Result<Option<Metadata>> {
    attempt("look at", "a look-up", path, || {
        unless_missing(open(path, OFlags::PATH).and_then(|found| found.metadata()))
    })
}

/// Whether a path names a descriptor of whoever opens it, as the shell's `<(…)` does.
pub fn is_descriptor(path: &Path) -> bool {
    ["/dev/fd", "/dev/stdin", "/proc/self/fd"].iter().any(|start| path.starts_with(start))
}

/// As [`metadata`], for a path that must exist.
pub fn stat(path: &Path) -> Result<Metadata> {
    attempt("read", "a look-up", path, || open(path, OFlags::PATH)?.metadata())
}

/// An error means that it is not known, as behind a directory that may not be entered.
pub fn exists(path: &Path) -> Result<bool> {
    Ok(metadata(path)?.is_some())
}

pub fn is_dir(path: &Path) -> Result<bool> {
    Ok(metadata(path)?.is_some_and(|found| found.is_dir()))
}

pub fn is_file(path: &Path) -> Result<bool> {
    Ok(metadata(path)?.is_some_and(|found| found.is_file()))
}

/// What `test -e` says: false also where it is not known. It is for following another program's search for a file, and
/// must never be the ground for a pass by itself.
pub fn is_visible(path: &Path) -> bool {
    exists(path).unwrap_or(false)
}

/// The number of the file system that holds `path`.
pub fn device(path: &Path) -> Option<u64> {
    Some(metadata(path).ok()??.dev())
}

/// The path with every symlink resolved, or as given if it does not exist. It follows anybody's links, so the
/// result is for comparing and showing: root opens the path that it was given.
pub fn canonical(path: &Path) -> PathBuf {
    watch::on("a look-up", path, || fs::canonicalize(path)).unwrap_or_else(|_| path.into())
}

/// Where a change to `path` lands: the path with every symlink resolved, even if nothing is there yet.
/// For root, a link that another user could have placed is an error.
pub fn real_path(path: &Path) -> Result<PathBuf> {
    attempt("change", "a look-up", path, || resolve::real_path(path))
}

/// The user whose link makes [`real_path`] fail, if there is one.
pub fn link_placer(path: &Path) -> Result<Option<u32>> {
    attempt("look at", "a look-up", path, || resolve::link_placer(path))
}

/// What the symlink at `path` says. `None` if there is none.
pub fn read_link(path: &Path) -> Option<PathBuf> {
    let read = || EntryAt::at(path).and_then(|entry| Ok(readlinkat(&entry.dir, &entry.name, Vec::new())?));
    watch::on("a look-up", path, read).ok().map(|target| OsStr::from_bytes(target.as_bytes()).into())
}

/// A regular file's bytes and metadata. A pipe or device is refused, since reading it might never end.
pub fn read_with_metadata(path: &Path) -> Result<Option<(Vec<u8>, Metadata)>> {
    attempt("read", "a read", path, || {
        let Some(file) = unless_missing(open(path, OFlags::RDONLY | OFlags::NONBLOCK))? else { return Ok(None) };
        let metadata = file.metadata()?;
        if !metadata.is_file() && path != Path::new("/dev/null") {
            let what = if metadata.is_dir() { "it is a folder" } else { "it is not a regular file" };
            return Err(io::Error::other(what));
        }
        if metadata.len() > MAX_FILE_SIZE {
            return Err(io::Error::other(format!("it is larger than the limit of {} MiB", MAX_FILE_SIZE >> 20)));
        }
        let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
        file.take(MAX_FILE_SIZE).read_to_end(&mut bytes)?;
        Ok(Some((bytes, metadata)))
    })
}

pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    Ok(read_with_metadata(path)?.map(|(bytes, _)| bytes))
}

/// A UTF-8 file's text, without its byte-order mark.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    read(path)?
        .map(|bytes| Ok(text::without_bom(utf8(&bytes).map_err(|e| e.at(path.display()))?).to_owned()))
        .transpose()
}

pub fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|error| {
        Error::new(format!("line {} is not UTF-8 text", text::line_at(bytes, error.valid_up_to())))
            .hint("save the file as UTF-8")
    })
}

/// The paths in a directory, sorted. Empty if the directory is missing.
pub fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    Ok(list_with_types(dir)?.into_iter().map(|(path, _)| path).collect())
}

/// As [`list`], with the type of each, which for a symlink is not that of its target.
pub fn list_with_types(dir: &Path) -> Result<Vec<(PathBuf, FileType)>> {
    attempt("list", "a listing", dir, || {
        let Some(opened) = unless_missing(open(dir, OFlags::RDONLY | OFlags::DIRECTORY))? else {
            return Ok(Vec::new());
        };
        Ok(entries_of(&opened)?.into_iter().map(|(name, kind)| (dir.join(name), kind)).collect())
    })
}

/// Sorted by name.
fn entries_of(dir: &File) -> io::Result<Vec<(OsString, FileType)>> {
    let mut entries = Vec::new();
    for entry in Dir::new(dir.try_clone()?)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let kind = match entry.file_type() {
            // Not every file system lists types.
            FileType::Unknown => statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)
                .map_or(FileType::Unknown, |found| FileType::from_raw_mode(found.st_mode)),
            kind => kind,
        };
        if name != "." && name != ".." {
            entries.push((name.to_owned(), kind));
        }
    }
    entries.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(entries)
}

/// Makes one directory, with no more than `mode`. False if the name is taken.
pub fn create_dir(path: &Path, mode: u32) -> Result<bool> {
    attempt("create", "a new folder", path, || {
        let entry = EntryAt::at(path)?;
        unless_taken(mkdirat(&entry.dir, &entry.name, Mode::from_raw_mode(mode)))
    })
}

fn unless_taken(result: rustix::io::Result<()>) -> io::Result<bool> {
    match result {
        Err(Errno::EXIST) => Ok(false),
        other => Ok(other.map(|()| true)?),
    }
}

/// Lists the directories that must be made for `path` to exist, the outermost first.
pub fn missing_dirs(path: &Path) -> Result<Vec<&Path>> {
    let mut missing = Vec::new();
    for dir in path.ancestors().filter(|dir| !dir.as_os_str().is_empty()) {
        match metadata(dir)? {
            None => missing.insert(0, dir),
            Some(found) if found.is_dir() => break,
            Some(_) => bail!("cannot create {}: {} is not a folder", path.display(), dir.display()),
        }
    }
    Ok(missing)
}

/// Makes a directory and its parents, with no more than `mode`.
pub fn create_dirs(path: &Path, mode: u32) -> Result<()> {
    missing_dirs(path)?.into_iter().try_for_each(|dir| create_dir(dir, mode).map(drop))
}

/// Makes a directory and its parents, open to their owner alone.
pub fn create_private_dir(path: &Path) -> Result<()> {
    create_dirs(path, 0o700)
}

/// Makes a directory and its parents, open for everybody to read whatever the umask: another user must be able to enter
/// them.
pub fn create_open_dir(path: &Path) -> Result<()> {
    for dir in missing_dirs(path)? {
        if create_dir(dir, 0o755)? {
            set_dir_mode(dir, 0o755)?;
        }
    }
    Ok(())
}

/// The directory itself, never one that a symlink of that name leads to.
fn open_dir(path: &Path) -> io::Result<File> {
    EntryAt::at(path)?.open(OFlags::RDONLY | OFlags::DIRECTORY, 0)
}

#[expect(clippy::disallowed_methods, reason = "root does not take that branch")]
pub fn set_dir_mode(path: &Path, mode: u32) -> Result<()> {
    attempt("set the mode of", "a mode change", path, || match geteuid().is_root() {
        true => open_dir(path)?.set_permissions(Permissions::from_mode(mode)),
        // Its owner may be unable to open it.
        false => fs::set_permissions(path, Permissions::from_mode(mode)),
    })
}

pub fn give_dir(path: &Path, uid: u32, gid: u32) -> Result<()> {
    attempt("give away", "a change of owner", path, || fchown(open_dir(path)?, Some(uid), Some(gid)))
}

/// Makes a file where nothing is, with no more than `mode`.
pub fn create_new(path: &Path, mode: u32) -> Result<File> {
    attempt("create", "a new file", path, || {
        EntryAt::at(path)?.open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode)
    })
}

/// As [`create_new`], with this content.
pub fn write_new(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    copy(&mut &*bytes, &mut create_new(path, mode)?, path).map(drop)
}

/// False if the name is taken.
pub fn symlink(target: &Path, path: &Path) -> Result<bool> {
    attempt("create", "a new link", path, || {
        let entry = EntryAt::at(path)?;
        unless_taken(symlinkat(target, &entry.dir, &entry.name))
    })
}

pub fn hard_link(original: &Path, path: &Path) -> Result<()> {
    attempt("create", "a new link", path, || {
        let (from, to) = (EntryAt::at(original)?, EntryAt::at(path)?);
        Ok(linkat(&from.dir, &from.name, &to.dir, &to.name, AtFlags::empty())?)
    })
}

fn unlink(path: &Path, flags: AtFlags) -> Result<()> {
    attempt("remove", "a removal", path, || {
        unless_missing(EntryAt::at(path).and_then(|entry| Ok(unlinkat(&entry.dir, &entry.name, flags)?))).map(drop)
    })
}

/// Removes a file or a symlink, if there is one.
pub fn remove(path: &Path) -> Result<()> {
    unlink(path, AtFlags::empty())
}

/// Removes an empty directory, if there is one.
pub fn remove_dir(path: &Path) -> Result<()> {
    unlink(path, AtFlags::REMOVEDIR)
}

/// Removes a file, or a directory with all that it holds. It follows no symlink.
pub fn remove_tree(path: &Path) -> Result<()> {
    match attempt("remove", "a removal", path, || unless_missing(EntryAt::at(path)))? {
        Some(entry) => remove_entry(&entry, path),
        None => Ok(()),
    }
}

/// Each step is watched on its own, since a large tree takes longer than a hung disk is given.
fn remove_entry(entry: &EntryAt, path: &Path) -> Result<()> {
    let opened = attempt("remove", "a removal", path, || match unlinkat(&entry.dir, &entry.name, AtFlags::empty()) {
        Err(Errno::ISDIR) => {
            let dir = entry.open(OFlags::RDONLY | OFlags::DIRECTORY, 0)?;
            // A read-only directory cannot be emptied. If it is not ours to open up, the removal says so.
            if dir.metadata()?.mode() & 0o200 == 0 {
                let _ = dir.set_permissions(Permissions::from_mode(0o700));
            }
            Ok(Some((entries_of(&dir)?, dir)))
        }
        Ok(()) | Err(Errno::NOENT) => Ok(None),
        Err(error) => Err(error.into()),
    })?;
    let Some((names, dir)) = opened else { return Ok(()) };
    let mut child = EntryAt { dir: dir.into(), name: Default::default() };
    for (name, _) in names {
        child.name = name;
        remove_entry(&child, &path.join(&child.name))?;
    }
    attempt("remove", "a removal", path, || Ok(unlinkat(&entry.dir, &entry.name, AtFlags::REMOVEDIR)?))
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    attempt("move", "a rename", from, || {
        let (from, to) = (EntryAt::at(from)?, EntryAt::at(to)?);
        Ok(renameat(&from.dir, &from.name, &to.dir, &to.name)?)
    })
}

/// Gives each of two paths the other's name, in one step.
pub fn exchange(one: &Path, other: &Path) -> Result<()> {
    attempt("move", "a rename", one, || {
        let (one, other) = (EntryAt::at(one)?, EntryAt::at(other)?);
        Ok(rustix::fs::renameat_with(&one.dir, &one.name, &other.dir, &other.name, rustix::fs::RenameFlags::EXCHANGE)?)
    })
}

/// Copies a stream of any length to `sink`, which is at `path`, and returns the length.
pub fn copy(source: &mut impl Read, sink: &mut impl Write, path: &Path) -> Result<u64> {
    let mut piece = Vec::with_capacity(128 << 10);
    let mut length = 0;
    while source.take(128 << 10).read_to_end(&mut piece).context(|| "cannot read it to its end")? > 0 {
        attempt("write", "a write", path, || sink.write_all(&piece))?;
        length += piece.len() as u64;
        piece.clear();
    }
    Ok(length)
}

/// Whether this thread could make `dir`, or something in it.
pub fn may_write_under(dir: &Path) -> bool {
    let nearest = dir.ancestors().find(|dir| is_visible(dir)).unwrap_or(dir);
    watch::on("a look-up", nearest, || access(nearest, AccessFlags::W_OK).is_ok())
}

/// Whether this thread could not change `path` and keep its owner and group.
pub fn belongs_to_another(path: &Path) -> Result<bool> {
    let user = geteuid();
    if user.is_root() {
        return Ok(false);
    }
    let Some(found) = metadata(path)? else { return Ok(false) };
    let inherited = metadata(dir_of(path))?.filter(|dir| dir.mode() & 0o2000 != 0).map(|dir| dir.gid());
    let keeps_group = is_in_group(found.gid()) || inherited == Some(found.gid());
    Ok(found.uid() != user.as_raw() || found.is_file() && !keeps_group)
}

fn is_in_group(gid: u32) -> bool {
    getgroups().unwrap_or_default().into_iter().chain([getegid()]).any(|group| group.as_raw() == gid)
}

/// Makes the creation, renaming and removal of a directory's entries durable.
pub fn sync_dir(dir: &Path) -> Result<()> {
    attempt("sync", "a sync", dir, || open(dir, OFlags::RDONLY | OFlags::DIRECTORY)?.sync_all())
}

/// Opens a file to append to, and makes it with `mode` if it is missing.
pub fn append(path: &Path, mode: u32) -> Result<File> {
    attempt("open", "an open", path, || EntryAt::at(path)?.open(OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE, mode))
}

/// Takes an exclusive `flock` on the file at `path`, which is made if it is missing. The lock lasts while the file is
/// open. `None` if `timeout` runs out.
pub fn lock(path: &Path, timeout: Duration) -> Result<Option<File>> {
    let open = || EntryAt::at(path)?.open(OFlags::RDWR | OFlags::APPEND | OFlags::CREATE, 0o644);
    wait_for_lock(path, timeout, File::try_lock, open)
}

/// As [`lock`], but many may hold it at once. A file that exists need not be writable.
pub fn lock_shared(path: &Path, timeout: Duration) -> Result<Option<File>> {
    let open = || EntryAt::at(path)?.open(OFlags::RDONLY | OFlags::CREATE, 0o644);
    wait_for_lock(path, timeout, File::try_lock_shared, open)
}

/// As [`lock`], for a file that exists and need not be writable.
pub fn lock_existing(path: &Path, timeout: Duration) -> Result<Option<File>> {
    wait_for_lock(path, timeout, File::try_lock, || open(path, OFlags::RDONLY | OFlags::NONBLOCK))
}

fn wait_for_lock(
    path: &Path,
    timeout: Duration,
    try_lock: fn(&File) -> Result<(), fs::TryLockError>,
    open: impl Fn() -> io::Result<File>,
) -> Result<Option<File>> {
    let mut file = attempt("open", "an open", path, &open)?;
    let locked = retry(timeout, || {
        match watch::on("a lock", path, || try_lock(&file)) {
            Err(fs::TryLockError::WouldBlock) => return Ok(None),
            locked => locked.map_err(io::Error::from).context(|| format!("cannot lock {}", path.display()))?,
        }
        // The last holder may have removed or replaced the file, and one without a name keeps nobody out.
        let held = attempt("look at", "a look-up", path, || file.metadata())?;
        if metadata(path)?.is_some_and(|named| (named.dev(), named.ino()) == (held.dev(), held.ino())) {
            return Ok(Some(()));
        }
        file = attempt("open", "an open", path, &open)?;
        Ok(None)
    })?;
    Ok(locked.map(|()| file))
}
