//! Gives a file new content, and keeps all else that it had.

use std::{
    ffi::OsString,
    fs::{File, Permissions},
    io,
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use rustix::{
    buffer::spare_capacity,
    fs::{
        AtFlags, FallocateFlags, IFlags, OFlags, RenameFlags, StatxAttributes, StatxFlags, XattrFlags, fallocate,
        fgetxattr, flistxattr, fremovexattr, fsetxattr, ioctl_getflags, ioctl_setflags, renameat, renameat_with, statx,
        symlinkat,
    },
    io::Errno,
};

use super::{Owner, attempt, copy, dir_of, real_path, remove, resolve::EntryAt, sync_dir, unless_missing};
use crate::{Result, host::mounts, text};

/// Replaces a file atomically and durably, through symlinks. It keeps its mode too, unless one is given.
/// Writers of one path must hold a lock, since they share [`staging_path`].
pub fn replace(path: &Path, bytes: &[u8], mode: Option<u32>) -> Result<()> {
    let target = real_path(path)?;
    Staged::write(&target, bytes, mode)?.commit()?;
    sync_dir(dir_of(&target))
}

/// Where the next version of `target` is written first. The name is fixed, so what a crash leaves can be found.
/// Writers that share no lock keep apart by their `writer`.
pub fn staging_path(target: &Path, writer: &Path) -> PathBuf {
    let name = writer.join(target.file_name().unwrap_or_default());
    let hash = text::sha256(name.as_os_str().as_encoded_bytes());
    target.with_file_name(OsString::from(format!(".preflight-{}.tmp", &hash[..12])))
}

pub fn is_staging(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".preflight-"))
        && path.extension().is_some_and(|end| end == "tmp")
}

/// A file's next version, beside it. Dropping it leaves the file as it was.
pub struct Staged {
    target: PathBuf,
    staging: PathBuf,
}

impl Staged {
    /// The new version has the owner, ACL and extended attributes of the old, and is synced.
    pub fn write(target: &Path, bytes: &[u8], mode: Option<u32>) -> Result<Self> {
        Self::write_as(Path::new(""), target, bytes, mode, None)
    }

    /// As [`write`](Self::write), under the [`staging_path`] of `writer`. An `owner` is given to the new version alone, so
    /// no file that somebody else has put there ever changes hands.
    pub fn write_as(
        writer: &Path,
        target: &Path,
        bytes: &[u8],
        mode: Option<u32>,
        owner: Option<Owner>,
    ) -> Result<Self> {
        let (staged, file) = Self::stage(writer, target, bytes, mode, owner)?;
        attempt("write", "a write", target, || file.sync_all())?;
        Ok(staged)
    }

    /// As [`write_as`](Self::write_as), but leaves the sync to the caller, who is given the file.
    pub fn write_unsynced(writer: &Path, target: &Path, bytes: &[u8], mode: Option<u32>) -> Result<(Self, File)> {
        Self::stage(writer, target, bytes, mode, None)
    }

    fn stage(
        writer: &Path,
        target: &Path,
        bytes: &[u8],
        mode: Option<u32>,
        owner: Option<Owner>,
    ) -> Result<(Self, File)> {
        let staged = Self { target: target.into(), staging: staging_path(target, writer) };
        remove(&staged.staging)?;
        let (mut file, mode, capabilities) = attempt("write", "a write", target, || {
            let old = unless_missing(EntryAt::at(target)?.open(OFlags::RDONLY | OFlags::NONBLOCK, 0))?;
            // It gets its final owner and mode while it is private and empty.
            let at_first = if mode.is_some() || old.is_some() { 0o600 } else { 0o644 };
            let file = EntryAt::at(&staged.staging)?.open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, at_first)?;
            let was = old.as_ref().map(File::metadata).transpose()?.as_ref().map(Owner::of);
            // An ACL that one user has set must not open a file that passes to another.
            let keeps_attributes = owner.zip(was).is_none_or(|(owner, was)| was.uid == 0 || was.uid == owner.uid);
            let old = old.filter(|_| keeps_attributes);
            if let Some(owner) = owner.or(was)
                && owner != Owner::of(&file.metadata()?)
            {
                fchown(&file, Some(owner.uid), Some(owner.gid))?;
            }
            let old_mode = old.as_ref().map(|old| copy_attributes(old, &file)).transpose()?;
            // chown(2) drops capabilities too.
            let old = old.filter(|_| owner.is_none() || owner == was);
            if let Some(mode) = mode.or(old_mode) {
                file.set_permissions(Permissions::from_mode(mode))?;
            }
            Ok((file, mode.or(old_mode), old.and_then(|old| attribute(&old, CAPABILITIES).ok())))
        })?;
        copy(&mut &*bytes, &mut file, target)?;
        attempt("write", "a write", target, || restore_privileges(&file, mode.unwrap_or(0), capabilities))?;
        Ok((staged, file))
    }

    /// Stages a symlink to `leads_to`, under the [`staging_path`] of `writer`.
    pub fn link(writer: &Path, target: &Path, leads_to: &Path, owner: Option<Owner>) -> Result<Self> {
        let staged = Self { target: target.into(), staging: staging_path(target, writer) };
        remove(&staged.staging)?;
        attempt("create", "a new link", target, || {
            let entry = EntryAt::at(&staged.staging)?;
            symlinkat(leads_to, &entry.dir, &entry.name)?;
            Ok(owner.map_or(Ok(()), |owner| owner.take(&entry))?)
        })?;
        Ok(staged)
    }

    /// Swaps it in. The swap is durable once the directory is synced.
    pub fn commit(self) -> Result<()> {
        self.rename(|from, to| renameat(&from.dir, &from.name, &from.dir, to).map(|()| true)).map(drop)
    }

    /// Swaps it in unless something has that name already, and says whether it did.
    pub fn commit_new(self) -> Result<bool> {
        self.rename(|from, to| {
            match renameat_with(&from.dir, &from.name, &from.dir, to, RenameFlags::NOREPLACE) {
                Err(Errno::EXIST) => Ok(false),
                // NFS cannot promise it.
                Err(Errno::INVAL | Errno::NOSYS) => renameat(&from.dir, &from.name, &from.dir, to).map(|()| true),
                other => other.map(|()| true),
            }
        })
    }

    fn rename(mut self, rename: impl FnOnce(&EntryAt, &Path) -> rustix::io::Result<bool>) -> Result<bool> {
        let name = Path::new(self.target.file_name().unwrap_or_default());
        let done = attempt("replace", "a rename", &self.target, || Ok(rename(&EntryAt::at(&self.staging)?, name)?))?;
        if done {
            self.staging.clear();
        }
        Ok(done)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if !self.staging.as_os_str().is_empty() {
            let _ = remove(&self.staging);
        }
    }
}

/// Gives `new` the extended attributes of `old`, among which is its ACL. Returns the mode of `old`.
fn copy_attributes(old: &File, new: &File) -> io::Result<u32> {
    // The kernel itself drops or renews these at a write.
    const OF_CONTENT: [&[u8]; 3] = [CAPABILITIES, b"security.ima", b"security.evm"];
    const ACL: &[u8] = b"system.posix_acl_access";

    // What `chattr` sets. Few file systems have these flags, and some can be set only while the file is empty.
    let kept = IFlags::NODUMP | IFlags::NOATIME | IFlags::SYNC | IFlags::NOCOW | IFlags::COMPRESSED;
    if let Ok(flags) = ioctl_getflags(old)
        && flags.intersects(kept)
    {
        ioctl_setflags(new, ioctl_getflags(new)? | flags & kept)?;
    }
    let mut names = attribute_names(old)?;
    names.retain(|name| !OF_CONTENT.contains(&name.as_slice()));
    // The ACL comes last, since it sets the mode, and the other attributes need a file that can be written.
    names.sort_by_key(|name| name == ACL);
    for name in &names {
        let value = attribute(old, name)?;
        if attribute(new, name).ok().as_ref() != Some(&value) {
            fsetxattr(new, name.as_slice(), &value, XattrFlags::empty()).map_err(|error| {
                io::Error::other(format!("cannot keep its attribute {}: {error}", name.escape_ascii()))
            })?;
        }
    }
    // A new file gets its directory's default ACL.
    if !names.iter().any(|name| name == ACL) && attribute(new, ACL).is_ok() {
        fremovexattr(new, ACL)?;
    }
    Ok(old.metadata()?.mode() & 0o7777)
}

const CAPABILITIES: &[u8] = b"security.capability";

/// Gives back the set-id bits and the capabilities that a write takes away. Only root can give a file capabilities.
fn restore_privileges(file: &File, mode: u32, capabilities: Option<Vec<u8>>) -> io::Result<()> {
    if mode & 0o6000 != 0 {
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    match capabilities.map(|value| fsetxattr(file, CAPABILITIES, &value, XattrFlags::empty())) {
        None | Some(Ok(()) | Err(Errno::PERM)) => Ok(()),
        Some(Err(error)) => Err(error.into()),
    }
}

/// The kernel's limit on an attribute, and on a file's list of them.
const LARGEST_ATTRIBUTE: usize = 64 << 10;

fn attribute_names(file: &File) -> io::Result<Vec<Vec<u8>>> {
    let mut list = Vec::with_capacity(LARGEST_ATTRIBUTE);
    match flistxattr(file, spare_capacity(&mut list)) {
        Ok(_) | Err(Errno::NOTSUP) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(list.split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(Vec::from).collect())
}

fn attribute(file: &File, name: &[u8]) -> io::Result<Vec<u8>> {
    let mut value = Vec::with_capacity(LARGEST_ATTRIBUTE);
    fgetxattr(file, name, spare_capacity(&mut value))?;
    Ok(value)
}

/// What stands in the way of replacing a file or directory by a rename.
#[derive(Default, Clone, Copy)]
pub struct RenameObstacles {
    pub hard_links: bool,
    pub mounted: bool,
    /// By `chattr +i` or `+a`.
    pub immutable: bool,
}

impl RenameObstacles {
    /// `path` is a real path. A missing file has no obstacles.
    pub fn of(path: &Path) -> Result<Self> {
        let found = attempt("look at", "a look-up", path, || {
            let Some(entry) = unless_missing(EntryAt::at(path))? else { return Ok(None) };
            match statx(&entry.dir, &entry.name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BASIC_STATS) {
                Err(Errno::NOENT | Errno::NOSYS) => Ok(None),
                found => Ok(Some(found?)),
            }
        })?;
        let Some(found) = found else { return Ok(Self::default()) };
        let is_file = rustix::fs::FileType::from_raw_mode(found.stx_mode.into()).is_file();
        // Linux marks a mount point from 5.8 on.
        let mounted = match found.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT) {
            true => found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
            false => is_file && mounts::all()?.iter().any(|mount| mount.point == path),
        };
        let immutable = found.stx_attributes.intersects(StatxAttributes::IMMUTABLE | StatxAttributes::APPEND);
        Ok(Self { hard_links: is_file && found.stx_nlink > 1, mounted, immutable })
    }

    /// Whether only [`overwrite`] can change the file and leave it the same file.
    pub fn need_overwrite(self) -> bool {
        self.hard_links || self.mounted
    }
}

/// Writes a file in place, and syncs it. A crash can leave the start of the new content before the end of the old.
pub fn overwrite(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    attempt("write", "a write", path, || {
        let entry = EntryAt::at(path)?;
        let file = entry.open(OFlags::WRONLY | OFlags::NONBLOCK, 0)?;
        let old = file.metadata()?;
        if old.nlink() > 1 && entry.is_open_to_others()? {
            return Err(io::Error::other("it is a hard link that another user could have placed"));
        }
        let capabilities = attribute(&file, CAPABILITIES).ok();
        // Room is claimed first, so that a full disk leaves the file as it was. Not every file system can.
        if let Err(error @ (Errno::NOSPC | Errno::DQUOT)) =
            fallocate(&file, FallocateFlags::KEEP_SIZE, 0, bytes.len() as u64)
        {
            return Err(error.into());
        }
        // The mode comes first, since the new content may be more private than the old.
        if old.mode() & 0o7777 != mode {
            file.set_permissions(Permissions::from_mode(mode))?;
        }
        file.write_all_at(bytes, 0)?;
        file.set_len(bytes.len() as u64)?;
        restore_privileges(&file, mode, capabilities)?;
        file.sync_all()
    })
}
