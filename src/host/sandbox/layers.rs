//! Builds the copy's tree of files: one overlay for each mount.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink},
    path::{Path, PathBuf},
};

use itertools::Itertools;
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    unistd::{AccessFlags, access, getegid, geteuid, pivot_root},
};

use super::{
    namespaces::refusal,
    paths::{BINARY, STORE, under},
    spec::{Network, SandboxSpec},
    system::{self, bind, bind_read_only, mount_new},
    written,
};
use crate::{
    Result, bail,
    error::ErrorContext,
    host::{
        Actor,
        fs::{dir_of, overwrite, real_path},
        mounts::{self, Mount},
    },
};

/// The work is done in a tmpfs over `/dev/pts`: every machine has that directory, and the copy needs nothing from it.
const STAGING: &str = "/dev/pts";
/// These are made anew, not copied.
pub(super) const KERNEL_DIRS: [&str; 3] = ["/proc", "/sys", "/dev"];
/// Mounts that hold no files of the machine's, or that would mount something when looked at.
const NOT_COPIED: [&str; 9] =
    ["autofs", "binfmt_misc", "cgroup", "cgroup2", "devpts", "devtmpfs", "nsfs", "proc", "sysfs"];
/// A file that cannot be overlaid is copied up to this size, and read-only beyond it.
const LARGEST_COPY: u64 = 1 << 20;

pub(super) struct RootBuilder {
    /// The root that is copied.
    source: PathBuf,
    /// Where the copy is put together.
    root: PathBuf,
    store: PathBuf,
    /// The visible mounts, by their paths in the copy.
    mounts: BTreeMap<PathBuf, Mount>,
    /// Where each layer appears in the copy. A layer's directory in the store is named by its index.
    points: Vec<PathBuf>,
    /// Whether the namespaces were made without a user namespace.
    privileged: bool,
    /// Where the program is likely to write.
    writable_dirs: Vec<PathBuf>,
    /// The caller's home and XDG directories, which an image is unlikely to have.
    homes: Vec<PathBuf>,
}

impl RootBuilder {
    /// Builds the copy and makes it this process's root.
    pub fn build(spec: &SandboxSpec, user: &Actor, privileged: bool) -> Result<()> {
        let source = spec.image.as_deref().unwrap_or(Path::new("/"));
        let source = source.canonicalize().context(|| format!("cannot open the image {}", source.display()))?;
        if !source.join("etc").is_dir() {
            bail!("{} is not a root file system: it has no etc folder", source.display());
        }
        let resolver = match spec.network {
            // With no name server in reach, a look-up should fail at once.
            Network::Loopback => Some("nameserver 127.0.0.1\n".into()),
            Network::Host => spec.image.as_ref().and_then(|_| fs::read_to_string("/etc/resolv.conf").ok()),
        };
        mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>).map_err(refusal)?;
        let mut builder = Self::new(source, &spec.dir, privileged)?;
        mount_new("tmpfs", Path::new(STAGING), "mode=755").map_err(refusal)?;
        builder.assemble().context(|| "cannot make a throwaway copy of the machine")?;
        if let Some(resolver) = resolver {
            let path = Path::new("/etc/resolv.conf");
            // It may be a symlink to what an image's /run does not hold.
            if !path.exists() {
                let _ = fs::remove_file(path);
            }
            let _ = builder.override_file(path, &resolver, &Actor::Caller);
        }
        // Packages' scripts take this directory for a running systemd, and fail when it does not answer.
        let _ = fs::remove_dir_all("/run/systemd/system");
        for (path, content) in &spec.overrides {
            builder
                .override_file(path, content, user)
                .context(|| format!("cannot replace {} in the copy", path.display()))?;
        }
        written::record_points(&builder.points)
    }

    fn new(source: PathBuf, dir: &Path, privileged: bool) -> Result<Self> {
        let mut mounts = BTreeMap::new();
        for mount in mounts::all()? {
            if let Ok(rest) = mount.point.strip_prefix(&source) {
                mounts.insert(Path::new("/").join(rest), mount);
            }
        }
        let named = std::env::vars_os()
            .filter(|(name, _)| ["HOME", "DIR"].iter().any(|end| name.to_string_lossy().ends_with(end)))
            .map(|(_, value)| PathBuf::from(value));
        let likely = named.chain([dir.into(), "/tmp".into(), "/var/tmp".into()]);
        let writable_dirs = likely.filter_map(|path| path.canonicalize().ok()).collect();
        let homes = ["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"];
        let homes = homes.into_iter().filter_map(std::env::var_os).map(PathBuf::from);
        let homes = homes.filter(|home| source != Path::new("/") && !home.iter().any(|part| part == "..")).collect();
        let staging = Path::new(STAGING);
        Ok(Self {
            source,
            root: staging.join("root"),
            store: staging.join("store"),
            mounts,
            points: vec![],
            privileged,
            writable_dirs,
            homes,
        })
    }

    fn assemble(&mut self) -> io::Result<()> {
        for dir in [&self.root, &self.store] {
            fs::create_dir(dir)?;
        }
        mount_new("tmpfs", &self.store, "mode=755")?;
        fs::create_dir(self.store.join("layers"))?;
        fs::set_permissions(self.store.join("layers"), Permissions::from_mode(0o700))?;
        let binary = self.store.join(Path::new(BINARY).file_name().unwrap_or_default());
        fs::copy("/proc/self/exe", &binary)?;
        fs::set_permissions(&binary, Permissions::from_mode(0o755))?;
        self.copy(Path::new("/")).map_err(|cause| io::Error::other(format!("overlayfs refuses its root: {cause}")))?;
        system::mount_kernel_dirs(&self.root, &self.store)?;
        std::env::set_current_dir(&self.root)?;
        pivot_root(".", ".")?;
        umount2(".", MntFlags::MNT_DETACH)?;
        self.store = STORE.into();
        std::env::set_current_dir("/")
    }

    /// Makes `path` and all below it appear in the copy. What cannot be copied, such as another user's FUSE mount, is
    /// left out, and never passed through.
    fn copy(&mut self, path: &Path) -> io::Result<()> {
        let mount = self.mounts.get(path);
        if KERNEL_DIRS.iter().any(|dir| path.starts_with(dir)) {
            return Ok(());
        } else if mount.is_some_and(|mount| NOT_COPIED.contains(&mount.kind.as_str())) {
            self.mounts_below(path).iter().for_each(|below| drop(self.copy(below)));
            return Ok(());
        }
        let (source, target) = (under(&self.source, path), under(&self.root, path));
        // FAT compares names in its own way, which overlayfs refuses. It cannot hold a socket.
        if mount.is_some_and(|mount| mount.kind.ends_with("fat")) {
            return bind_read_only(&source, &target);
        }
        let found = fs::symlink_metadata(&source)?;
        if found.is_file() {
            return self.copy_file(path, &found);
        } else if !found.is_dir() {
            return Ok(());
        }
        let below = self.mounts_below(path);
        let rest = match self.overlay(path, &source, &found) {
            Ok(()) => below,
            // In a user namespace the kernel will not uncover what a mount hides, so a directory with mounts below it
            // cannot be a layer. Its entries are then copied one by one.
            Err(_) if !below.is_empty() => self.overlay_skeleton(path, &found)?,
            Err(error) => return Err(error),
        };
        rest.iter().for_each(|path| drop(self.copy(path)));
        Ok(())
    }

    /// The nearest mounts below `path`.
    fn mounts_below(&self, path: &Path) -> Vec<PathBuf> {
        let mut nearest: Vec<PathBuf> = Vec::new();
        for point in self.mounts.keys().filter(|point| point.starts_with(path) && *point != path) {
            if !nearest.last().is_some_and(|last| point.starts_with(last)) {
                nearest.push(point.clone());
            }
        }
        nearest
    }

    fn new_layer(&mut self, point: &Path) -> io::Result<PathBuf> {
        let layer = written::layer(&self.store, self.points.len());
        fs::create_dir(&layer)?;
        self.points.push(point.into());
        Ok(layer)
    }

    fn overlay(&mut self, path: &Path, lower: &Path, found: &Metadata) -> io::Result<()> {
        let layer = self.new_layer(path)?;
        for part in ["lower", "upper", "work"] {
            fs::create_dir(layer.join(part))?;
        }
        bind_read_only(lower, &layer.join("lower"))?;
        self.prepare_writable_dirs(path, &layer.join("upper"));
        self.copy_permissions(&under(&self.source, path), found, &layer.join("upper"))?;
        // With these features off, the upper layer holds plain files, which is what `written` expects.
        let options = format!(
            "lowerdir={0}/lower,upperdir={0}/upper,workdir={0}/work,index=off,metacopy=off,redirect_dir=nofollow{1}",
            layer.display(),
            if self.privileged { "" } else { ",userxattr" },
        );
        let real = self.mounts.iter().rfind(|(point, _)| path.starts_with(point)).map(|(_, mount)| mount);
        let flags = [("ro", MsFlags::MS_RDONLY), ("noexec", MsFlags::MS_NOEXEC), ("nosuid", MsFlags::MS_NOSUID)]
            .into_iter()
            .filter(|(option, _)| real.is_some_and(|mount| mount.has(option)))
            .fold(MsFlags::MS_NODEV, |flags, (_, flag)| flags | flag);
        Ok(mount(Some("overlay"), &under(&self.root, path), Some("overlay"), flags, Some(options.as_str()))?)
    }

    /// Overlays a skeleton of the directory, with its symlinks, its small files, and a mount point for each other
    /// entry. Returns the paths of those other entries, which are still to be copied.
    fn overlay_skeleton(&mut self, path: &Path, found: &Metadata) -> io::Result<Vec<PathBuf>> {
        let skeleton = self.new_layer(path)?.join("skeleton");
        fs::create_dir(&skeleton)?;
        let source = under(&self.source, path);
        // A directory that may be crossed but not listed still leads to its mounts and to the user's own directories.
        let listed = fs::read_dir(&source).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let known = self.mounts.keys().chain(&self.writable_dirs);
        let known = known.filter_map(|known| Some(known.strip_prefix(path).ok()?.iter().next()?.to_owned()));
        let names: BTreeSet<_> = listed.chain(known).collect();
        let mut entries = Vec::new();
        for name in names {
            let (real, place) = (source.join(&name), skeleton.join(&name));
            let Ok(entry) = fs::symlink_metadata(&real) else { continue };
            if entry.is_symlink() {
                symlink(fs::read_link(&real)?, place)?;
            } else if entry.is_dir() {
                fs::create_dir(place)?;
                entries.push(path.join(name));
            } else if entry.is_file() && !self.mounts.contains_key(&path.join(&name)) && may_copy(&real, &entry) {
                fs::copy(&real, &place)?;
                self.copy_permissions(&real, &entry, &place)?;
            } else if entry.is_file() {
                File::create(place)?;
                entries.push(path.join(name));
            }
        }
        self.overlay(path, &skeleton, found)?;
        Ok(entries)
    }

    /// A file that is a mount of its own, as `/etc/hosts` is in a container, or is too large for a skeleton.
    fn copy_file(&mut self, path: &Path, found: &Metadata) -> io::Result<()> {
        let (source, target) = (under(&self.source, path), under(&self.root, path));
        if !may_copy(&source, found) || self.mounts.get(path).is_some_and(|mount| mount.has("ro")) {
            return bind_read_only(&source, &target);
        }
        let layer = self.new_layer(path)?;
        for part in ["lower", "upper"] {
            fs::copy(&source, layer.join(part))?;
            self.copy_permissions(&source, found, &layer.join(part))?;
        }
        bind(&layer.join("upper"), &target)
    }

    /// Gives a file other content. The user may have chosen the path, and root in the copy is still root. So root
    /// replaces only a file that they cannot, and only if no link of theirs leads to it.
    fn override_file(&mut self, path: &Path, content: &str, user: &Actor) -> Result<()> {
        let write = || fs::create_dir_all(dir_of(path)).and_then(|()| fs::write(path, content));
        if user.act(|| Ok(write().is_ok() || !path.exists()))? {
            return Ok(());
        }
        let Ok(real) = real_path(path) else {
            return user
                .act(|| fs::remove_file(path).and_then(|()| write()).context(|| "its symlink cannot be replaced"));
        };
        let found = fs::symlink_metadata(&real).context(|| real.display())?;
        // A mount point cannot be replaced by a rename, as programs do with their own files, so it is the last resort.
        if overwrite(&real, content.as_bytes(), found.mode() & 0o7777).is_ok() {
            return Ok(());
        }
        let mut mount = || {
            let file = self.new_layer(&real)?.join("override");
            fs::write(&file, content)?;
            self.copy_permissions(&real, &found, &file)?;
            bind(&file, &real)
        };
        mount().context(|| "nothing can be mounted over it")
    }

    /// Before a write, overlayfs copies every directory above the file, which fails if a directory's owner is not in
    /// the user namespace. So the directories of others that lead to the likely places are made beforehand. So
    /// is a home that the image lacks, since the caller could not make it there.
    fn prepare_writable_dirs(&self, point: &Path, upper: &Path) {
        if self.privileged {
            return;
        }
        // In the upper layer, a directory would hide whatever else the image has under its name, such as a symlink.
        let is_missing = |home: &&PathBuf| {
            let found = home.ancestors().map(|dir| fs::symlink_metadata(under(&self.source, dir))).collect_vec();
            found[0].as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
                && found.iter().flatten().all(Metadata::is_dir)
        };
        let missing = self.homes.iter().filter(is_missing).collect_vec();
        for home in missing.iter().filter_map(|home| home.strip_prefix(point).ok()) {
            let _ = fs::create_dir_all(upper.join(home));
        }
        let below = self.writable_dirs.iter().chain(missing).filter_map(|dir| dir.strip_prefix(point).ok());
        for dir in below.flat_map(Path::ancestors).filter(|dir| *dir != Path::new("")).sorted().rev() {
            let real = under(&self.source, &point.join(dir));
            if let Some(found) = fs::metadata(&real).ok().filter(Metadata::is_dir) {
                let _ = fs::create_dir_all(upper.join(dir));
                let _ = self.copy_permissions(&real, &found, &upper.join(dir));
            }
        }
    }

    /// Gives `copy` the owner and mode of `real`. In a user namespace it can only be ours, so it gets as its owner's
    /// rights those that we have on the real one.
    fn copy_permissions(&self, real: &Path, found: &Metadata, copy: &Path) -> io::Result<()> {
        let mut mode = found.mode() & 0o7777;
        let ours = (found.uid(), found.gid()) == (geteuid().as_raw(), getegid().as_raw());
        if !ours && lchown(copy, Some(found.uid()), Some(found.gid())).is_err() {
            let rights = [(AccessFlags::R_OK, 0o400), (AccessFlags::W_OK, 0o200), (AccessFlags::X_OK, 0o100)];
            let held = rights.into_iter().filter(|(right, _)| access(real, *right).is_ok());
            mode = held.fold(mode & !0o700, |mode, (_, bit)| mode | bit);
        }
        fs::set_permissions(copy, Permissions::from_mode(mode))
    }
}

fn may_copy(file: &Path, found: &Metadata) -> bool {
    found.len() <= LARGEST_COPY && access(file, AccessFlags::R_OK).is_ok()
}
