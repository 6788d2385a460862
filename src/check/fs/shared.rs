//! An agent's SQLite databases lie on a file system that other machines share.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::{
    Result,
    agent::{Agent, Databases, Setter},
    change::{Desired, Edit, Fix},
    check::{Context, Finding, Probe},
    host::{
        fs,
        mounts::{self, Mount},
    },
};

/// As the mount table names them, with or without `fuse.` in front.
const SHARED: &str = "nfs nfs4 cifs smb3 afs ceph ceph-fuse lustre gpfs beegfs glusterfs 9p drvfs virtiofs vboxsf \
                      sshfs s3fs gcsfuse rclone juicefs";

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let probe = |agent: &'static dyn Agent| {
        let Databases { dir, move_to } = agent.storage().databases?;
        let observe = move || {
            let name = agent.name();
            let shown = cx.show(&dir);
            let mounts = mounts::all()?;
            let real = fs::real_path(&dir)?;
            // In a chroot, the table leaves out the mount that holds the root.
            if mounts::holding(&mounts, &real).is_none() {
                return Ok(Finding::skip(format!("The mount table does not say what holds {shown}, as in a chroot.")));
            }
            Ok(match shared_mount(&mounts, &real) {
                None => Finding::pass(format!("Its databases in {shown} are on a local file system.")),
                Some(mount) => Finding::warn(format!(
                    "{name} keeps SQLite databases in {shown}, on {mount}. Their locks and shared memory do not reach \
                     other machines, so sessions can end in \"database disk image is malformed\"."
                ))
                .fix(move_away(cx, agent, move_to)?),
            })
        };
        Some(Probe::new(agent.name(), observe).of_agent(agent.name()))
    };
    Ok(cx.agents().filter_map(probe).collect())
}

/// Goes by the type of file system, since a trial write from one process could never meet this fault.
fn shared_mount<'a>(mounts: &'a [Mount], dir: &Path) -> Option<&'a Mount> {
    let is_shared = |mount: &&Mount| SHARED.split(' ').any(|kind| kind == mount.kind.trim_start_matches("fuse."));
    mounts::holding(mounts, dir).filter(is_shared)
}

/// Points the agent at a local directory. The old databases stay behind, and with them what the agent remembers.
fn move_away(cx: &Context, agent: &dyn Agent, move_to: Setter<PathBuf>) -> Result<Fix> {
    let uid = cx.launch.user.uid;
    let dir = cx.launch.system_dir("var/tmp").join(format!("{}-{uid}", agent.name()));
    let moved = move_to(dir.clone());
    let is_anothers = dir.symlink_metadata().is_ok_and(|found| !found.is_dir() || found.uid() != uid);
    if is_anothers || shared_mount(&mounts::all()?, &fs::real_path(&dir)?).is_some() {
        return Ok(Fix::advice(format!("{}, or another local folder", moved.summary)));
    }

    if moved.changes.is_empty() {
        return Ok(moved);
    }
    let summary = format!("create {}", dir.display());
    Ok(Fix::all([Fix::safe(summary, [Edit::new(dir, Desired::Dir { mode: Some(0o700) })]), moved]).disposable())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_home_is_shared_and_a_local_mount_inside_it_is_not() {
        let mounts = mounts::parse(
            "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
             2 1 0:52 / /home rw,relatime - nfs4 files:/home rw,vers=4.2,hard\n\
             3 2 0:53 / /home/a/.agent rw - tmpfs none rw\n\
             4 1 0:54 / /mnt/c rw - 9p C:\\134 rw,aname=drvfs\n",
        );
        for (dir, shared) in [("/home/b/.agent", true), ("/home/a/.agent", false), ("/mnt/c/x", true), ("/root", false)]
        {
            assert_eq!(shared_mount(&mounts, Path::new(dir)).is_some(), shared, "{dir}");
        }
    }
}
