//! The limits that control groups put on this process and its children, under version 1 or 2.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use super::mounts::{self, Mount};
use crate::{Result, error::ErrorContext};

/// Version 1 shows "no limit" as the largest number that it can hold, rounded down to a page.
const UNLIMITED: u64 = 1 << 62;

/// This process's groups. A limit on any group above it binds too, so each answer is the tightest in sight.
/// `None` means that no limit is set. One that cannot be read is an error.
#[derive(Debug, Clone)]
pub struct Cgroups {
    membership: Result<String>,
    mounts: Result<Vec<Mount>>,
}

/// A limit, and how much of it all the processes under it are using.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Allowance {
    pub limit: u64,
    pub used: u64,
}

impl Cgroups {
    pub fn current() -> Self {
        // A kernel without control groups has no such file.
        let membership = read(Path::new("/proc/self/cgroup")).map(Option::unwrap_or_default);
        Self { membership, mounts: mounts::all() }
    }

    /// Whether this controller's limits can be seen at all. A sandbox may leave `/sys/fs/cgroup` out.
    pub fn is_mounted(&self, controller: &str) -> bool {
        self.groups_of(controller).is_ok_and(|groups| !groups.is_empty())
    }

    /// In bytes. `used` leaves out the page cache, which the kernel drops before it kills.
    pub fn memory(&self) -> Result<Option<Allowance>> {
        let limit = |group: &Path| number(group, &["memory.max", "memory.limit_in_bytes"]);
        let Some((limit, group)) = self.tightest("memory", limit)? else { return Ok(None) };
        let charged = number(&group, &["memory.current", "memory.usage_in_bytes"])?.unwrap_or(0);
        let stat = group.join("memory.stat");
        let cache = |name: &str| counter(&stat, &format!("total_{name}")).or_else(|| counter(&stat, name)).unwrap_or(0);
        Ok(Some(Allowance { limit, used: charged.saturating_sub(cache("active_file") + cache("inactive_file")) }))
    }

    /// Processes and threads.
    pub fn tasks(&self) -> Result<Option<Allowance>> {
        let Some((limit, group)) = self.tightest("pids", |group| number(group, &["pids.max"]))? else {
            return Ok(None);
        };
        Ok(Some(Allowance { limit, used: number(&group, &["pids.current"])?.unwrap_or(0) }))
    }

    /// How many cores' worth of time the quota allows.
    pub fn cpu_quota(&self) -> Result<Option<f64>> {
        let thousandths = |group: &Path| {
            let Some(quota) = number(group, &["cpu.max", "cpu.cfs_quota_us"])? else { return Ok(None) };
            let period = match read(&group.join("cpu.max"))? {
                Some(line) => line.split_whitespace().nth(1).and_then(|period| period.parse().ok()),
                None => number(group, &["cpu.cfs_period_us"])?,
            };
            let share = period.and_then(|period| quota.saturating_mul(1000).checked_div(period));
            share
                .map(Some)
                .ok_or("it has no period")
                .context(|| format!("cannot read the quota of {}", group.display()))
        };
        Ok(self.tightest("cpu", thousandths)?.map(|(quota, _)| quota as f64 / 1000.0))
    }

    /// How many processes the kernel has killed for memory: in this group, or where that is not counted, on the host.
    pub fn memory_kills(&self) -> Option<u64> {
        let groups = self.groups_of("memory").ok()?;
        let files = groups.iter().flat_map(|group| [group.join("memory.events"), group.join("memory.oom_control")]);
        files.chain(["/proc/vmstat".into()]).find_map(|file| counter(&file, "oom_kill"))
    }

    /// The systemd service that this process is part of, with the flag by which `systemctl` reaches its manager.
    pub fn service(&self) -> Option<(&str, &'static str)> {
        let lines = self.membership.as_ref().ok()?.lines();
        let lines = lines.filter(|line| line.starts_with("0::") || line.contains(":name=systemd:"));
        let (above, unit) =
            lines.filter_map(|line| line.rsplit_once('/')).find(|(_, unit)| unit.ends_with(".service"))?;
        Some((unit, if above.contains("/user@") { "--user" } else { "--system" }))
    }

    fn tightest(
        &self,
        controller: &str,
        limit: impl Fn(&Path) -> Result<Option<u64>>,
    ) -> Result<Option<(u64, PathBuf)>> {
        let mut limits = Vec::new();
        for group in self.groups_of(controller)? {
            if let Some(limit @ ..UNLIMITED) = limit(&group)? {
                limits.push((limit, group));
            }
        }
        Ok(limits.into_iter().min())
    }

    /// The directory of this process's group under `controller`, then those above it. The formats are in cgroups(7).
    fn groups_of(&self, controller: &str) -> Result<Vec<PathBuf>> {
        let membership = self.membership.as_ref().map_err(Clone::clone)?;
        let mounts = self.mounts.as_ref().map_err(Clone::clone)?;
        let under = |name: &str, holds: &dyn Fn(&Mount) -> bool| {
            let mut lines = membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
            let (_, group) = lines.find(|(names, _)| names.split(',').any(|listed| listed == name))?;
            // A container may have only its own part of the hierarchy mounted.
            mounts.iter().rev().filter(|mount| holds(mount)).find_map(|mount| {
                let below = Path::new(group).strip_prefix(&mount.root).ok()?;
                Some(below.ancestors().map(|group| mount.point.join(group)).collect())
            })
        };
        Ok(under(controller, &|mount| mount.kind == "cgroup" && mount.has(controller))
            .or_else(|| under("", &|mount| mount.kind == "cgroup2"))
            .unwrap_or_default())
    }
}

/// `None` if there is no such file, as where a controller is not turned on.
fn read(file: &Path) -> Result<Option<String>> {
    match fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => text.map(Some).context(|| format!("cannot read {}", file.display())),
    }
}

/// The first word of the first of these files that exists. `None` for "max" and "-1" too, which both mean no limit.
fn number(group: &Path, names: &[&str]) -> Result<Option<u64>> {
    for file in names.iter().map(|name| group.join(name)) {
        let Some(text) = read(&file)? else { continue };
        return match text.split_whitespace().next().unwrap_or_default() {
            "max" | "-1" => Ok(None),
            word => word.parse().map(Some).context(|| format!("cannot read a number in {}", file.display())),
        };
    }
    Ok(None)
}

fn counter(file: &Path, name: &str) -> Option<u64> {
    fs::read_to_string(file).ok()?.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn staged(membership: &str, table: &str, files: &[(&str, &str)]) -> (Cgroups, tempfile::TempDir) {
        let root = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{content}\n")).unwrap();
        }
        let mounts = mounts::parse(&table.replace('@', root.path().to_str().unwrap()));
        (Cgroups { membership: Ok(membership.into()), mounts: Ok(mounts) }, root)
    }

    #[test]
    fn version_2_takes_the_tightest_limit_above() {
        let (groups, _root) = staged(
            "0::/ci/job\n",
            "1 0 0:1 / @ rw - cgroup2 cgroup2 rw\n",
            &[
                ("ci/memory.max", "1000"),
                ("ci/memory.current", "700"),
                ("ci/memory.stat", "anon 400\ninactive_file 200\nactive_file 100"),
                ("ci/cpu.max", "max 100000"),
                ("ci/job/memory.max", "2000"),
                ("ci/job/memory.events", "oom 3\noom_kill 2\noom_group_kill 0"),
                ("ci/job/cpu.max", "150000 100000"),
                ("ci/job/pids.max", "max"),
            ],
        );
        assert_eq!(groups.memory(), Ok(Some(Allowance { limit: 1000, used: 400 })));
        assert_eq!((groups.cpu_quota(), groups.tasks(), groups.memory_kills()), (Ok(Some(1.5)), Ok(None), Some(2)));
    }

    #[test]
    fn a_limit_that_cannot_be_read_is_not_taken_for_none() {
        let files = [("memory.max/folder", ""), ("pids.max", "many"), ("cpu.max", "50000")];
        let (groups, _root) = staged("0::/\n", "1 0 0:1 / @ rw - cgroup2 cgroup2 rw\n", &files);
        assert!(groups.memory().is_err() && groups.tasks().is_err() && groups.cpu_quota().is_err());
    }

    #[test]
    fn a_service_is_the_systems_or_a_users() {
        for (membership, unit) in [
            ("0::/system.slice/agents.service\n", Some(("agents.service", "--system"))),
            ("0::/user.slice/user-1000.slice/session-3.scope\n", None),
            (
                "0::/user.slice/user-1000.slice/user@1000.service/app.slice/tmux.service\n",
                Some(("tmux.service", "--user")),
            ),
        ] {
            assert_eq!(staged(membership, "", &[]).0.service(), unit);
        }
    }

    #[test]
    fn version_1_in_a_container_sees_only_its_own_group() {
        let (groups, _root) = staged(
            "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n2:pids:/docker/a\n0::/\n",
            "1 0 0:1 /docker/a @/memory ro - cgroup cgroup rw,memory\n\
             2 0 0:2 /docker/a @/cpu ro - cgroup cgroup rw,cpu,cpuacct\n\
             3 0 0:3 /docker/a @/pids ro - cgroup cgroup rw,pids\n",
            &[
                ("memory/memory.limit_in_bytes", "9223372036854771712"),
                ("memory/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 5"),
                ("cpu/cpu.cfs_quota_us", "50000"),
                ("cpu/cpu.cfs_period_us", "100000"),
                ("pids/pids.max", "64"),
                ("pids/pids.current", "7"),
            ],
        );
        assert_eq!((groups.memory(), groups.cpu_quota(), groups.memory_kills()), (Ok(None), Ok(Some(0.5)), Some(5)));
        assert_eq!(groups.tasks(), Ok(Some(Allowance { limit: 64, used: 7 })));
    }
}
