//! What keeps an account from logging in with any key. Somebody may have meant it, so it is never undone.

use std::{path::Path, time::SystemTime};

use nix::unistd::geteuid;

use super::Named;
use crate::{Result, check::Finding, host::fs, profile::Account, text::shell_word};

/// An account's line in `/etc/shadow`. A date is a number of days since 1970.
#[derive(Default)]
pub struct Shadow {
    pub password: String,
    last_change: Option<u64>,
    max_days: Option<u64>,
    expires: Option<u64>,
}

impl Shadow {
    /// It is empty without root, and for an account from a directory.
    pub fn of(name: &str) -> Result<Self> {
        if !geteuid().is_root() {
            return Ok(Self::default());
        }
        let file = fs::read(Path::new("/etc/shadow"))?.unwrap_or_default();
        let file = String::from_utf8_lossy(&file);
        let prefix = format!("{name}:");
        let fields: Vec<_> =
            file.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap_or("").split(':').collect();
        let days = |index: usize| fields.get(index)?.parse().ok();
        Ok(Self { password: fields[0].into(), last_change: days(1), max_days: days(3), expires: days(6) })
    }

    fn has_password_expired(&self, today: u64) -> bool {
        let is_too_old = |changed| self.max_days.is_some_and(|max| today.saturating_sub(changed) > max);
        // `passwd --expire` writes 0.
        self.last_change.is_some_and(|changed| changed == 0 || is_too_old(changed))
    }
}

/// Returns a failure if sshd would take the key, and then refuse the account.
pub fn refusal(named: &Named, account: &Account, shadow: &Shadow) -> Result<Option<Finding>> {
    let today = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 86_400;
    let shell = &named.login_shell;
    let new_shell = "usermod --shell /bin/bash";
    // A tunnel needs no shell, and its account often has none on purpose.
    let is_for_tunnels = |line: &str| {
        line.split([',', ' ', '=']).any(|option| matches!(option, "port-forwarding" | "permitopen" | "permitlisten"))
    };
    let (message, command) = if shadow.expires.is_some_and(|day| day <= today) {
        ("The account has expired, so sshd refuses its keys.".into(), "chage --expiredate -1")
    } else if shadow.has_password_expired(today) {
        let message = "Its password has expired, so an sshd with PAM runs no command for its keys.";
        (message.into(), "chage --lastday $(date +%F) --maxdays -1")
    } else if shell.is_absolute() && !fs::is_file(shell)? {
        (format!("Its shell, {}, does not exist, so sshd refuses its keys.", shell.display()), new_shell)
    } else if (shell.ends_with("nologin") || shell.ends_with("false")) && !account.keys().all(is_for_tunnels) {
        (format!("Its shell is {}, so its keys can run no command.", shell.display()), new_shell)
    } else {
        return Ok(None);
    };
    let advice = format!("if that is no longer meant, run `{command} {}` as root", shell_word(&named.user.name));
    Ok(Some(Finding::fail(message).advice(advice)))
}
