//! Turns paths into descriptors, so that root follows no symlink that another user could have placed.
//!
//! Root checks each link on the very descriptor that it then follows, so a directory that is swapped meanwhile gains
//! nothing. At another user's link, a read goes on with that user's rights, and a change is refused.

use std::{
    collections::VecDeque,
    ffi::OsString,
    fs::File,
    io,
    os::{fd::OwnedFd, unix::ffi::OsStringExt},
    path::{Component, Path, PathBuf},
};

use nix::unistd::geteuid;
use rustix::{
    fs::{CWD, FileType, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fstat, fstatfs, openat, openat2, readlinkat},
    io::Errno,
};

use crate::host::credentials::{self, Credentials};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

const DIR: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub fn dir_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Opens what exists at `path`, through symlinks. A file that `TMPFILE` makes there is private.
pub fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::CLOEXEC;
    let mode = if flags.contains(OFlags::TMPFILE) { Mode::RUSR | Mode::WUSR } else { Mode::empty() };
    if !geteuid().is_root() {
        return Ok(openat(CWD, path, flags, mode)?.into());
    }
    if let Some(opened) = open_without_links(path, flags, mode) {
        return Ok(opened?.into());
    }
    let walk = Walk::along(path, Purpose::Read)?;
    let Stop::Link { placer } = walk.stop else { return walk.into_entry()?.open(flags, mode.bits()) };
    let open_rest = || openat(&walk.dir, walk.rest(), flags, mode);
    if !credentials::can_become(placer) {
        return Ok(open_rest()?.into());
    }
    Ok(Credentials::without_groups(placer).run(open_rest)??.into())
}

/// One system call settles the usual case. `None` if the path has a link, or the kernel has no `openat2`.
fn open_without_links(path: &Path, flags: OFlags, mode: Mode) -> Option<io::Result<OwnedFd>> {
    match openat2(CWD, path, flags, mode, ResolveFlags::NO_SYMLINKS) {
        // Some sandboxes answer a call that they do not know with EPERM.
        Err(Errno::LOOP | Errno::NOSYS | Errno::PERM) => None,
        opened => Some(opened.map_err(Into::into)),
    }
}

/// A name in an open directory. Every change is made through one.
pub struct EntryAt {
    pub dir: OwnedFd,
    pub name: OsString,
}

impl EntryAt {
    /// The last name of `path` itself, even if that is a symlink. Its directory must exist.
    pub fn at(path: &Path) -> io::Result<Self> {
        let Some(name) = path.file_name() else { return Walk::along(path, Purpose::Change)?.into_entry() };
        let dir = match open_without_links(dir_of(path), DIR, Mode::empty()) {
            Some(dir) => dir?,
            None => Walk::along(dir_of(path), Purpose::Change)?.into_entry()?.open(DIR, 0)?.into(),
        };
        Ok(Self { dir, name: name.into() })
    }

    /// Fails if it is a symlink. `mode` is that of a file which `flags` create.
    pub fn open(&self, flags: OFlags, mode: u32) -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(openat(&self.dir, &self.name, flags, Mode::from_raw_mode(mode))?.into())
    }

    /// Whether this thread is root, and another user may add names to the directory.
    pub fn is_open_to_others(&self) -> io::Result<bool> {
        let dir = fstat(&self.dir)?;
        Ok(geteuid().is_root() && (credentials::is_other_user(dir.st_uid) || dir.st_mode & 0o022 != 0))
    }
}

/// Where a change to `path` lands: the path with every symlink resolved, as far as it exists.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    let walk = Walk::along(path, Purpose::Change)?;
    match walk.stop {
        Stop::Link { placer } => Err(walk.refusal(placer)),
        _ => Ok(walk.reached.join(walk.rest()).components().collect()),
    }
}

/// The user who could have placed the first link on the way to `path` that a change would refuse to follow.
pub fn link_placer(path: &Path) -> io::Result<Option<u32>> {
    Ok(match Walk::along(path, Purpose::Change)?.stop {
        Stop::Link { placer } => Some(placer),
        _ => None,
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Read,
    Change,
}

/// A path, followed one name at a time for as long as that is possible and safe.
struct Walk {
    dir: OwnedFd,
    /// The real path of `dir`.
    reached: PathBuf,
    /// The names that lie ahead. There is always one.
    names: VecDeque<OsString>,
    stop: Stop,
}

#[derive(Clone, Copy)]
enum Stop {
    /// One name is left, and it is no symlink.
    Arrived,
    /// The next name cannot be entered.
    Blocked(Errno),
    /// The next name is a symlink that this thread must not follow by itself.
    Link { placer: u32 },
}

impl Walk {
    fn along(path: &Path, purpose: Purpose) -> io::Result<Self> {
        let (start, reached) = match path.is_absolute() {
            true => ("/", "/".into()),
            false => (".", std::env::current_dir()?),
        };
        let dir = openat(CWD, start, DIR, Mode::empty())?;
        let mut walk = Self { dir, reached, names: VecDeque::new(), stop: Stop::Arrived };
        walk.prepend(path);
        for _ in 0..=MAX_LINKS {
            let Some(link) = walk.up_to_link()? else { return Ok(walk) };
            if let Some(placer) = walk.placer(&link, purpose)? {
                return Ok(Self { stop: Stop::Link { placer }, ..walk });
            }
            let target = PathBuf::from(OsString::from_vec(readlinkat(&link, "", Vec::new())?.into_bytes()));
            if target.is_absolute() {
                walk.dir = openat(CWD, "/", DIR, Mode::empty())?;
                walk.reached = "/".into();
            }
            walk.names.pop_front();
            walk.prepend(&target);
        }
        Err(Errno::LOOP.into())
    }

    fn prepend(&mut self, path: &Path) {
        for part in path.components().rev().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir)) {
            self.names.push_front(part.as_os_str().into());
        }
        if self.names.back().is_none_or(|last| last == "..") {
            self.names.push_back(".".into());
        }
    }

    /// Enters directories until the next name is a symlink, which it returns, or the walk is over.
    fn up_to_link(&mut self) -> io::Result<Option<OwnedFd>> {
        loop {
            let name = &self.names[0];
            if self.names.len() > 1 {
                match openat(&self.dir, name, DIR | OFlags::NOFOLLOW, Mode::empty()) {
                    Ok(next) => {
                        if name == ".." {
                            self.reached.pop();
                        } else {
                            self.reached.push(name);
                        }
                        self.dir = next;
                        self.names.pop_front();
                        continue;
                    }
                    Err(error) => self.stop = Stop::Blocked(error),
                }
            }
            let itself = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let Ok(found) = openat(&self.dir, name, itself, Mode::empty()) else { return Ok(None) };
            if FileType::from_raw_mode(fstat(&found)?.st_mode) != FileType::Symlink {
                return Ok(None);
            }
            self.stop = Stop::Arrived;
            return Ok(Some(found));
        }
    }

    /// Who could have put this link in `self.dir`, if that is a reason not to follow it.
    fn placer(&self, link: &OwnedFd, purpose: Purpose) -> io::Result<Option<u32>> {
        let owner = fstat(link)?.st_uid;
        let dir = fstat(&self.dir)?;
        let me = geteuid();
        if !me.is_root() {
            // The kernel's rule for directories like /tmp, which does not apply to a link that is followed by hand.
            let is_shared = dir.st_mode & 0o1002 == 0o1002;
            return Ok((is_shared && owner != me.as_raw() && owner != dir.st_uid).then_some(owner));
        }
        if credentials::is_other_user(owner) {
            return Ok(Some(owner));
        }
        Ok(match purpose {
            // The owner of a directory can give any link in it another name.
            Purpose::Change => credentials::is_other_user(dir.st_uid).then_some(dir.st_uid),
            // Only the kernel can follow a link such as /proc/self/fd/1.
            Purpose::Read => (fstatfs(&self.dir)?.f_type == PROC_SUPER_MAGIC).then_some(owner),
        })
    }

    fn rest(&self) -> PathBuf {
        self.names.iter().collect()
    }

    fn refusal(&self, placer: u32) -> io::Error {
        let link = self.reached.join(&self.names[0]);
        let message =
            format!("{} is a symlink that user {placer} could have placed, so it is not followed", link.display());
        io::Error::new(io::ErrorKind::PermissionDenied, message)
    }

    fn into_entry(mut self) -> io::Result<EntryAt> {
        match self.stop {
            Stop::Arrived => Ok(EntryAt { name: std::mem::take(&mut self.names[0]), dir: self.dir }),
            Stop::Blocked(error) => Err(error.into()),
            Stop::Link { placer } => Err(self.refusal(placer)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;

    #[test]
    fn a_walk_ends_where_the_kernel_does() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        std::fs::create_dir_all(top.join("a/b")).unwrap();
        std::fs::write(top.join("a/file"), "").unwrap();
        for (link, target) in [("up", "a/b/.."), ("a/b/chain", "../../up/file"), ("loop", "loop"), ("a/here", ".")] {
            symlink(target, top.join(link)).unwrap();
        }
        symlink(top.join("a/b"), top.join("absolute")).unwrap();
        let names = ["a", "b", "file", "up", "chain", "loop", "here", "absolute", "missing", ".."];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut path = top.clone();
            path.extend((0..random.usize(1..5)).map(|_| names[random.usize(..names.len())]));
            let walked = Walk::along(&path, Purpose::Read).and_then(|walk| walk.into_entry()?.open(OFlags::PATH, 0));
            let found = walked.and_then(|file| file.metadata()).map(|found| found.ino()).map_err(|e| e.kind());
            assert_eq!(found, path.metadata().map(|found| found.ino()).map_err(|e| e.kind()), "{path:?}");
            if let Ok(canonical) = path.canonicalize() {
                assert_eq!(real_path(&path).unwrap(), canonical);
            }
        }
    }
}
