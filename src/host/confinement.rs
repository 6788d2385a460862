//! Whether the kernel offers what sandboxes are built on.

use std::path::Path;

use nix::{
    errno::Errno,
    libc,
    sched::{CloneFlags, unshare},
    sys::wait::{WaitStatus, waitpid},
    unistd::{ForkResult, fork},
};

use super::{Command, Env, command::orphans::CommandGuard, fs, sys};
use crate::{Result, error::ErrorContext};

const COVERED_PROC: &str = "The kernel refuses a new /proc while a mount covers part of the old one, as in most \
                            containers. Docker uncovers it with --security-opt systempaths=unconfined.";

/// Why this user gets no namespaces of their own, and the cure, in whole sentences. A real `bwrap` is the best judge,
/// since AppArmor can make an exception for it.
pub fn namespace_refusal(bwrap: Option<&Path>, mounts_proc: bool) -> Result<Option<String>> {
    let symptom = match bwrap {
        Some(bwrap) if mounts_proc => match try_bwrap(bwrap, &["--unshare-pid", "--proc", "/proc"])? {
            Some(symptom) if try_bwrap(bwrap, &[])?.is_none() => return Ok(Some(format!("{symptom}\n{COVERED_PROC}"))),
            symptom => symptom,
        },
        Some(bwrap) => try_bwrap(bwrap, &[])?,
        None => try_unshare()?.map(|error| format!("unshare: {}", error.desc())),
    };
    Ok(symptom.map(|symptom| format!("{symptom}\n{}", Restrictions::find().cure_for_an_agent())))
}

/// Returns bwrap's error. An agent that uses bwrap tries the same as it starts.
fn try_bwrap(bwrap: &Path, more: &[&str]) -> Result<Option<String>> {
    let env = Env::default();
    let command = Command::new(bwrap, &env).args(["--unshare-user", "--unshare-net", "--ro-bind", "/", "/"]);
    let output = command.args(more).args(["/bin/sh", "-c", ":"]).run()?;
    if output.timed_out() {
        return output.success().map(|_| None);
    }
    Ok((!output.ok()).then(|| output.stderr_tail()))
}

/// Has a child enter a user namespace and then others, and returns its error. AppArmor allows only the first step.
fn try_unshare() -> Result<Option<Errno>> {
    // Without it, the end of another probe's command could reap this child.
    let _running = CommandGuard::begin(false);
    // SAFETY: the child makes only plain system calls, and then exits.
    match unsafe { fork() }.context(|| "cannot start a process")? {
        ForkResult::Child => {
            let made = unshare(CloneFlags::CLONE_NEWUSER)
                .and_then(|()| unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET));
            sys::exit_now(made.err().map_or(0, |error| error as i32))
        }
        ForkResult::Parent { child } => Ok(match waitpid(child, None).context(|| "cannot try a user namespace")? {
            WaitStatus::Exited(_, 0) => None,
            WaitStatus::Exited(_, error) => Some(Errno::from_raw(error)),
            // A seccomp filter may kill in place of refusing.
            _ => Some(Errno::EPERM),
        }),
    }
}

/// What may make the kernel refuse user namespaces. bwrap's own message blames a sysctl, whatever the cause.
pub(super) struct Restrictions {
    disabled: bool,
    root_only: bool,
    seccomp: bool,
    apparmor: bool,
}

impl Restrictions {
    pub fn find() -> Self {
        Self::from_proc(|file| fs::read_text(&Path::new("/proc").join(file)).ok().flatten().unwrap_or_default())
    }

    fn from_proc(read: impl Fn(&str) -> String) -> Self {
        Self {
            disabled: read("sys/user/max_user_namespaces").trim() == "0",
            root_only: read("sys/kernel/unprivileged_userns_clone").trim() == "0",
            seccomp: read("self/status").lines().any(|line| line.split_whitespace().eq(["Seccomp:", "2"])),
            apparmor: read("sys/kernel/apparmor_restrict_unprivileged_userns").trim() == "1",
        }
    }

    fn cure_for_an_agent(self) -> &'static str {
        match self {
            Self { disabled: true, .. } => "User namespaces are turned off: raise the sysctl user.max_user_namespaces.",
            Self { root_only: true, .. } => {
                "User namespaces are for root alone: set the sysctl kernel.unprivileged_userns_clone to 1."
            }
            Self { seccomp: true, .. } => {
                "A seccomp filter is in force, and Docker's default one forbids user namespaces: give the container another."
            }
            Self { apparmor: true, .. } => {
                "AppArmor restricts user namespaces, and can exempt only /usr/bin/bwrap: declare bubblewrap and \
                 apparmor-profiles in packages.apt, and load bwrap-userns-restrict."
            }
            _ => "This host does not allow user namespaces.",
        }
    }

    /// Unlike an agent, preflight can build its own sandbox as root. AppArmor is named before seccomp, since it is sure
    /// to stop any other user, and a filter may well allow namespaces.
    pub fn cure_for_preflight(self, is_root: bool) -> &'static str {
        match self {
            Self { disabled: true, .. } => "user.max_user_namespaces is 0; raise it with sysctl, or run as root",
            Self { root_only: true, .. } => {
                "kernel.unprivileged_userns_clone is 0; set it to 1 with sysctl, or run as root"
            }
            Self { apparmor: true, .. } if !is_root => {
                "AppArmor restricts user namespaces here; run as root, with `run.user` set to the run's user"
            }
            Self { seccomp: true, .. } => {
                "a seccomp filter is in force, as in a container; Docker needs --privileged for this"
            }
            _ => "it needs root with CAP_SYS_ADMIN, or unprivileged user namespaces and Linux 5.11",
        }
    }
}

/// Asks the kernel itself, since the list of security modules is wrong under WSL.
pub fn has_landlock() -> bool {
    const ONLY_THE_VERSION: u32 = 1;
    // SAFETY: with this flag, the call reads no memory and makes nothing.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ONLY_THE_VERSION) > 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_cause_from_what_proc_says() {
        let with = |facts: &[(&str, &str)]| {
            Restrictions::from_proc(|file| {
                facts.iter().find(|(name, _)| file.ends_with(name)).map_or("", |(_, text)| text).into()
            })
            .cure_for_an_agent()
        };
        let ubuntu = ("apparmor_restrict_unprivileged_userns", "1\n");
        assert!(
            with(&[ubuntu, ("unprivileged_userns_clone", "1\n"), ("status", "Seccomp:\t0\n")]).contains("AppArmor")
        );
        assert!(with(&[ubuntu, ("status", "Seccomp:\t2\nSeccomp_filters:\t1\n")]).contains("Docker"));
        assert!(with(&[("max_user_namespaces", "0\n")]).contains("max_user_namespaces"));
    }

    #[test]
    fn under_apparmor_and_seccomp_a_user_is_told_of_the_first_and_root_of_the_second() {
        let both = || Restrictions { disabled: false, root_only: false, seccomp: true, apparmor: true };
        assert!(both().cure_for_preflight(false).contains("AppArmor"));
        assert!(both().cure_for_preflight(true).contains("seccomp"));
    }
}
