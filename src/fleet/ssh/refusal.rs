//! Why a host could not be reached, in plain words and with the way out. The phrases matched are OpenSSH 9.2's.

use crate::{Error, Result};

const NAMES: &str = "a host is an alias, USER@ADDRESS or ssh://USER@ADDRESS:PORT";

/// ssh puts a destination into a `ProxyCommand` as it is, and only since 9.6 refuses special characters itself.
pub fn validate_destination(destination: &str) -> Result<()> {
    let (user, host) = destination.rsplit_once('@').unwrap_or(("", destination));
    let special = |c: char| c.is_whitespace() || c.is_control() || "'\"`;&<>|(){}".contains(c);
    let dashed = user.starts_with('-') || host.starts_with('-');
    if host.is_empty() || dashed || destination.contains(special) || host.contains(['$', '\\']) {
        return Err(Error::new("this is not a host's name").hint(NAMES));
    }
    Ok(())
}

/// With `StrictHostKeyChecking no`, ssh only warns of a changed key, and logs in.
pub fn changed_key(log: &str) -> Option<Error> {
    log.contains("REMOTE HOST IDENTIFICATION HAS CHANGED").then(|| {
        // Debian's ssh prints the whole command.
        let command = log.lines().map(str::trim).find(|line| line.starts_with("ssh-keygen "));
        Error::new("the host's key has changed since ssh recorded it, so this may be another machine").hint(format!(
            "if you rebuilt it, forget the old key and add --accept-new-hosts: {}",
            command.unwrap_or("ssh-keygen -R ADDRESS")
        ))
    })
}

/// An sshd with many logins under way drops new connections (`MaxStartups`), as a shared jump host soon does.
pub fn is_transient(log: &str) -> bool {
    log.contains("exchange_identification: ") && !log.contains("Host key") && !log.contains("Permission denied")
}

/// Turns the log of an ssh that ended without logging in into an error.
pub fn explain(log: &str) -> Error {
    let after = |phrase: &str| log.split_once(phrase).and_then(|(_, rest)| rest.lines().next());
    if let Some(error) = changed_key(log) {
        error
    } else if log.contains("Host key verification failed") && !log.contains("REVOKED") {
        Error::new("the host's key is not known to ssh")
            .hint("for a new machine, add --accept-new-hosts; or compare its fingerprint when `ssh` asks")
    } else if let Some(methods) = after("Permission denied (") {
        Error::new(format!("the host refused the login; it takes {}", methods.trim_end_matches([')', '.'])))
            .hint("`ssh` must log in without asking: check the user's name, and load your key with ssh-add")
    } else if let Some((_, cause)) = after("Could not resolve hostname ").and_then(|rest| rest.rsplit_once(": ")) {
        Error::new(format!("cannot find the host's address: {cause}")).hint(NAMES)
    } else if let Some((_, cause)) = after("ssh: connect to host ").and_then(|rest| rest.rsplit_once(": ")) {
        Error::new(format!("cannot connect: {cause}"))
    } else {
        Error::new("ssh could not log in").with_output(log.as_bytes(), 4)
    }
}
