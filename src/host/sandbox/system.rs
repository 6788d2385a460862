//! The copy's view of the kernel: `/proc`, `/sys`, `/dev`, the network, and what even root may not do.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::fs::symlink,
    },
    path::Path,
};

use nix::{
    errno::Errno,
    libc,
    mount::{MsFlags, mount},
    sys::statvfs::{FsFlags, statvfs},
};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use super::{
    paths::{STORE, under},
    spec::Network,
};
use crate::{Result, error::ErrorContext, host::mounts};

const NONE: Option<&str> = None;

pub(super) fn mount_new(kind: &str, target: &Path, options: &str) -> io::Result<()> {
    Ok(mount(Some(kind), target, Some(kind), MsFlags::MS_NOSUID, Some(options))?)
}

pub(super) fn bind(source: &Path, target: &Path) -> io::Result<()> {
    Ok(mount(Some(source), target, NONE, MsFlags::MS_BIND, NONE)?)
}

pub(super) fn bind_read_only(source: &Path, target: &Path) -> io::Result<()> {
    bind(source, target)?;
    make_read_only(target).inspect_err(|_| _ = nix::mount::umount(target))
}

fn make_read_only(point: &Path) -> io::Result<()> {
    // In a user namespace, a remount that would drop one of these flags is refused.
    let kept = FsFlags::ST_NOSUID | FsFlags::ST_NODEV | FsFlags::ST_NOEXEC;
    let kept = MsFlags::from_bits_truncate((statvfs(point)?.flags() & kept).bits());
    Ok(mount(NONE, point, NONE, MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY | kept, NONE)?)
}

pub(super) fn mount_kernel_dirs(root: &Path, store: &Path) -> io::Result<()> {
    let [proc, sys, dev] = ["proc", "sys", "dev"].map(|name| root.join(name));
    for dir in [&proc, &sys, &dev] {
        fs::create_dir_all(dir)?;
    }
    let no_proc = |cause| io::Error::other(format!("a new /proc is refused, as in a container that masks it: {cause}"));
    mount_new("proc", &proc, "").map_err(no_proc)?;
    for name in ["sys", "sysrq-trigger"].into_iter().filter(|name| proc.join(name).exists()) {
        bind_read_only(&proc.join(name), &proc.join(name))?;
    }
    // An agent's own sandbox may mount a /proc only while the namespace has one that nothing covers.
    fs::create_dir(store.join("layers/proc"))?;
    mount_new("proc", &store.join("layers/proc"), "")?;

    mount(Some("/sys"), &sys, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?;
    make_read_only(&sys)?;
    let mounts = mounts::all().map_err(io::Error::other)?;
    for below in mounts.iter().filter(|mount| mount.point.starts_with(&sys) && mount.kind != "autofs") {
        // One that we cannot reach, the program cannot reach either.
        let _ = make_read_only(&below.point);
    }

    mount_new("tmpfs", &dev, "mode=755")?;
    for name in ["null", "zero", "full", "random", "urandom", "tty", "fuse"] {
        let real = Path::new("/dev").join(name);
        if real.exists() {
            File::create(dev.join(name))?;
            bind(&real, &dev.join(name))?;
        }
    }
    for (name, target) in [("fd", "/proc/self/fd"), ("stdin", "fd/0"), ("stdout", "fd/1"), ("stderr", "fd/2")] {
        symlink(target, dev.join(name))?;
    }
    symlink("pts/ptmx", dev.join("ptmx"))?;
    for (name, kind, options) in [("pts", "devpts", "newinstance,ptmxmode=666,mode=620"), ("shm", "tmpfs", "")] {
        fs::create_dir(dev.join(name))?;
        mount_new(kind, &dev.join(name), options)?;
    }
    let inside = under(root, Path::new(STORE));
    fs::create_dir(&inside)?;
    Ok(mount(Some(store), &inside, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?)
}

/// Takes away what would reach the real machine through the kernel that the two share.
pub(super) fn confine(network: Network) -> Result<()> {
    let mut denied = CapabilitySet::SYS_TIME | CapabilitySet::SYS_MODULE | CapabilitySet::SYS_BOOT;
    match network {
        Network::Loopback => raise_loopback().context(|| "cannot bring up the copy's loopback interface")?,
        Network::Host => {
            denied |= CapabilitySet::NET_ADMIN;
            hide_abstract_sockets();
        }
    }
    denied.iter().try_for_each(remove_capability_from_bounding_set).context(|| "cannot drop the copy's capabilities")
}

pub(super) fn raise_loopback() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: an `ifreq` is plain data, for which zeroes are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    // SAFETY: this request reads one `ifreq`, which outlives the call.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) })?;
    Ok(())
}

/// Sockets without a path belong to the network namespace. Landlock can hide them from Linux 6.12 on.
fn hide_abstract_sockets() {
    // A `landlock_ruleset_attr` that handles no file and no port, with LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET.
    let rules: [u64; 3] = [0, 0, 1];
    // SAFETY: the kernel reads `rules` for the length given, and a descriptor that it returns is ours alone.
    unsafe {
        let made = libc::syscall(libc::SYS_landlock_create_ruleset, &rules, size_of_val(&rules), 0);
        if made >= 0 {
            let ruleset = OwnedFd::from_raw_fd(made as i32);
            libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0);
        }
    }
}
