//! Whether the kernel offers what sandboxes are built on.

use std::path::Path;

use nix::{
    errno::Errno,
    libc,
    sched::{CloneFlags, unshare},
    sys::wait::{WaitStatus, waitpid},
    unistd::{ForkResult, fork},
};

use super::{Command, Env, command::orphans::Running, fs};
use crate::{Result, error::Doing};

/// Why this user gets no namespaces of their own, and the cure, in whole sentences. A real `bwrap` is the best judge,
/// since AppArmor can make an exception for it.
pub fn namespace_refusal(bwrap: Option<&Path>) -> Result<Option<String>> {
    let symptom = match bwrap {
        Some(bwrap) => {
            // codex tries the same as it starts.
            let words = "--unshare-user --unshare-net --ro-bind / / /bin/sh -c :".split(' ');
            let output = Command::new(bwrap, &Env::default()).args(words).run()?;
            match output.timed_out() {
                true => return output.success().map(|_| None),
                false => (!output.ok()).then(|| output.last_words()),
            }
        }
        None => own_attempt()?.map(|error| format!("unshare: {}", error.desc())),
    };
    let read = |file: &str| fs::read_text(&Path::new("/proc").join(file)).ok().flatten().unwrap_or_default();
    Ok(symptom.map(|symptom| format!("{symptom}\n{}", cause(read))))
}

/// The second step needs the rights that the first gives, and that AppArmor takes away.
fn own_attempt() -> Result<Option<Errno>> {
    // Without it, the end of another probe's command could reap this child.
    let _running = Running::begin(false);
    // SAFETY: the child makes only plain system calls, and then exits.
    match unsafe { fork() }.doing(|| "cannot start a process")? {
        ForkResult::Child => {
            let made = unshare(CloneFlags::CLONE_NEWUSER)
                .and_then(|()| unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET));
            // SAFETY: it runs none of the parent's exit handlers.
            unsafe { libc::_exit(made.err().map_or(0, |error| error as i32)) }
        }
        ForkResult::Parent { child } => Ok(match waitpid(child, None).doing(|| "cannot try a user namespace")? {
            WaitStatus::Exited(_, 0) => None,
            WaitStatus::Exited(_, error) => Some(Errno::from_raw(error)),
            // A seccomp filter may kill in place of refusing.
            _ => Some(Errno::EPERM),
        }),
    }
}

/// `read` gives a file under `/proc`. bwrap's own message blames a sysctl, whatever the cause.
fn cause(read: impl Fn(&str) -> String) -> &'static str {
    let is = |file, value| read(file).trim() == value;
    if is("sys/user/max_user_namespaces", "0") {
        "User namespaces are turned off: raise the sysctl user.max_user_namespaces."
    } else if is("sys/kernel/unprivileged_userns_clone", "0") {
        "User namespaces are for root alone: set the sysctl kernel.unprivileged_userns_clone to 1."
    } else if read("self/status").lines().any(|line| line.split_whitespace().eq(["Seccomp:", "2"])) {
        "A seccomp filter is in force, and Docker's default one forbids user namespaces: give the container another."
    } else if is("sys/kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor restricts user namespaces: install bubblewrap and apparmor-profiles, and load bwrap-userns-restrict."
    } else {
        "This host does not allow user namespaces."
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
            cause(|file| facts.iter().find(|(name, _)| file.ends_with(name)).map_or("", |(_, text)| text).into())
        };
        let ubuntu = ("apparmor_restrict_unprivileged_userns", "1\n");
        assert!(
            with(&[ubuntu, ("unprivileged_userns_clone", "1\n"), ("status", "Seccomp:\t0\n")]).contains("AppArmor")
        );
        assert!(with(&[ubuntu, ("status", "Seccomp:\t2\nSeccomp_filters:\t1\n")]).contains("Docker"));
        assert!(with(&[("max_user_namespaces", "0\n")]).contains("max_user_namespaces"));
    }
}
