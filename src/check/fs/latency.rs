//! A disk is slow, or hung.

use std::{
    io::{self, Write},
    path::Path,
    time::{Duration, Instant},
};

use crate::{
    Result,
    check::{CheckId, Context, Excuse, Finding, Probe, settings},
    host::{
        fs,
        mounts::{self, Mount},
        watch::PendingCall,
    },
    text::{self, human},
};

/// How long each step took.
type Timings = Vec<(&'static str, Duration)>;

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let slow = cx.profile.setting(&settings::fs_latency::SLOW)?.0;
    let stated = cx.profile.states(&settings::fs_latency::SLOW);
    let probe = |dir: &'static std::path::PathBuf| {
        let observe = move || {
            // One slow timing may be another program's burst.
            let mut best = time(cx, dir)?;
            for _ in 0..2 {
                if (slow..slow * 4).contains(&total(&best)) {
                    best = std::cmp::min_by_key(best, time(cx, dir)?, total);
                }
            }
            let mounts = mounts::all()?;
            let mount = mounts::holding(&mounts, &fs::canonical(dir));
            Ok(judge(&best, slow, stated, mount, mount.is_some_and(is_spinning)))
        };
        Probe::new(cx.show(dir), observe).explained_by_any(CheckId::FS_SPACE)
    };
    Ok(super::sampled_dirs(cx)?.iter().map(probe).collect())
}

fn total(timings: &Timings) -> Duration {
    timings.iter().map(|(_, took)| *took).sum()
}

fn time(cx: &Context, dir: &Path) -> Result<Timings> {
    let mut timings = Timings::new();
    let mut step = |name, operation, call: &mut dyn FnMut() -> io::Result<()>| -> Result<()> {
        let started = Instant::now();
        fs::attempt(&format!("{name} a file in"), operation, dir, call)?;
        timings.push((name, started.elapsed()));
        Ok(())
    };
    let mut file = None;
    step("create", "a write", &mut || super::unnamed_file(cx, dir).map(|made| file = made))?;
    if let Some(mut open) = file.as_ref() {
        step("write", "a write", &mut || open.write_all(&[0; 4096]))?;
        step("sync", "a sync", &mut || open.sync_all())?;
        step("lock", "a lock", &mut || open.lock())?;
        // Closing frees its blocks, which can hang like any other write.
        step("remove", "a removal", &mut || {
            file = None;
            Ok(())
        })?;
    } else {
        // Where no file may be made, the directory itself still has to answer.
        step("list", "a listing", &mut || std::fs::read_dir(dir)?.next().transpose().map(drop))?;
        step("sync", "a sync", &mut || match fs::open(dir, fs::OFlags::RDONLY)?.sync_all() {
            // Some file systems do not sync directories, which is an answer too.
            Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => Ok(()),
            synced => synced,
        })?;
        timings.remove(0);
    }
    Ok(timings)
}

fn judge(timings: &Timings, slow: Duration, stated: bool, mount: Option<&Mount>, spinning: bool) -> Finding {
    let steps = text::list(timings.iter().map(|(name, took)| format!("{name} {}", human(*took))));
    let on = mount.map(|mount| format!(" on {mount}")).unwrap_or_default();
    if total(timings) >= slow {
        let message = format!("A few small file operations take {}{on}: {steps}.", human(total(timings)));
        return Finding::fail_if(stated, message)
            .advice("move the folder to a local SSD or a tmpfs")
            .excusable(Excuse::Machine);
    }
    let copies_on_write =
        |mount: &Mount| matches!(mount.kind.as_str(), "btrfs" | "zfs" | "bcachefs") && !mount.has("nodatacow");
    if spinning && mount.is_some_and(copies_on_write) {
        return Finding::warn(format!(
            "It is{on}, which copies on write, on a spinning disk: a database there can stall for minutes."
        ))
        .advice("move the folder to an SSD, or on btrfs run `chattr +C` on it while it is empty");
    }
    Finding::pass(format!("It answers{on}: {steps}."))
}

fn is_spinning(mount: &Mount) -> bool {
    let device = fs::canonical(Path::new(&mount.source));
    let block = Path::new("/sys/class/block").join(device.file_name().unwrap_or_default());
    // A partition has no queue of its own.
    ["queue/rotational", "../queue/rotational"]
        .iter()
        .any(|flag| std::fs::read(block.join(flag)).is_ok_and(|flag| flag == b"1\n"))
}

/// The finding for a path that hung, in this check or in any other work.
pub fn hung(wait: &PendingCall) -> Finding {
    let mounts = mounts::all().unwrap_or_default();
    let on = mounts::holding(&mounts, &wait.path).map(|mount| format!(" It is on {mount}.")).unwrap_or_default();
    Finding::fail(format!("{wait}.{on}")).advice("thaw or remount the file system, or move the run off it")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::Status;

    #[test]
    fn copy_on_write_is_flagged_on_a_spinning_disk_alone() {
        let quick = vec![("sync", Duration::from_millis(9))];
        for (kind, spinning, status) in
            [("btrfs", true, Status::Warn), ("btrfs", false, Status::Pass), ("ext4", true, Status::Pass)]
        {
            let mounts = mounts::parse(&format!("1 0 0:30 / / rw - {kind} /dev/sda2 rw"));
            assert_eq!(judge(&quick, Duration::from_secs(1), false, mounts.first(), spinning).status, status);
        }
    }
}
