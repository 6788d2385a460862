//! `[users]` and `[services]`.

use std::{collections::BTreeSet, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Profile, provision};
use crate::{Error, Result, bail};

/// The longest line of `authorized_keys` that sshd's manual allows.
const MAX_KEY_LINE: usize = 8 << 10;

/// An account. It is created if it is missing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Account {
    /// Groups to join. A missing one is created, and other memberships stay.
    pub groups: BTreeSet<String>,
    /// Public keys that may log in over ssh, as lines of `~/.ssh/authorized_keys`. Other lines stay.
    pub authorized_keys: BTreeSet<String>,
}

/// A systemd unit that must be enabled and running.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Service {
    /// Files or folders. It is restarted if one has changed since it started.
    pub restart_on: BTreeSet<PathBuf>,
    /// Names from `[commands]` that must pass before it is enabled or started.
    pub after: BTreeSet<String>,
}

impl Account {
    /// The lines of its keys, without the line end that a paste brings along.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.authorized_keys.iter().map(|line| line.trim())
    }
}

/// The parts of a line of `authorized_keys` that decide who gets in, and to do what.
#[derive(Debug, PartialEq)]
pub struct PublicKey<'a> {
    pub options: &'a str,
    pub base64: &'a str,
}

impl<'a> PublicKey<'a> {
    /// Reads `[OPTIONS] TYPE BASE64 [COMMENT]`. `None` for a comment, and for a key that is not whole.
    pub fn parse(line: &'a str) -> Option<Self> {
        let line = line.trim();
        if line.starts_with('#') {
            return None;
        }
        let after = |length: usize| {
            let (options, rest) = line.split_at(length);
            let mut words = rest.split_ascii_whitespace();
            let (kind, base64) = (words.next()?, words.next()?);
            is_key_of_type(&BASE64_STANDARD.decode(base64).ok()?, kind).then_some(Self { options, base64 })
        };
        after(0).or_else(|| after(end_of_options(line)?))
    }
}

/// Options end at the first white space outside double quotes.
fn end_of_options(line: &str) -> Option<usize> {
    let mut is_quoted = false;
    for (index, letter) in line.char_indices() {
        match letter {
            '"' if !line[..index].ends_with('\\') => is_quoted = !is_quoted,
            ' ' | '\t' if !is_quoted => return Some(index),
            _ => {}
        }
    }
    None
}

/// A public key is a number of strings, each after its length. The first names its type.
fn is_key_of_type(mut bytes: &[u8], kind: &str) -> bool {
    let mut fields = Vec::new();
    while let Some((length, rest)) = bytes.split_first_chunk() {
        let Some((field, rest)) = rest.split_at_checked(u32::from_be_bytes(*length) as usize) else { return false };
        fields.push(field);
        bytes = rest;
    }
    let is_whole = match kind {
        "ssh-ed25519" => matches!(fields[..], [_, point] if point.len() == 32),
        "ssh-rsa" | "ecdsa-sha2-nistp256" | "ecdsa-sha2-nistp384" | "ecdsa-sha2-nistp521" => fields.len() == 3,
        _ => fields.len() >= 2,
    };
    is_whole && bytes.is_empty() && fields[0] == kind.as_bytes()
}

/// The error never quotes the line, which may be a private key.
pub(super) fn authorized_key(line: &str) -> Result<()> {
    let problem = if line.contains("PRIVATE KEY") || line.starts_with("PuTTY-User-Key-File") {
        "a private key"
    } else if line.contains(|letter: char| letter.is_control() && letter != '\t') {
        "more than one line"
    } else if line.len() > MAX_KEY_LINE {
        "longer than sshd's limit of 8 KiB"
    } else if PublicKey::parse(line).is_none() {
        "not a whole public key"
    } else {
        return Ok(());
    };
    Err(Error::new(format!("one of the authorized_keys is {problem}"))
        .hint("give each as the line of its .pub file: [OPTIONS] TYPE BASE64 [COMMENT]"))
}

pub(super) fn group_name(name: &str) -> Result<()> {
    provision::user_name(name).map_err(|_| Error::new(format!("`{name}` cannot be a group's name")))
}

/// systemctl would take some other names for a path, a pattern or an option.
pub(super) fn unit_name(name: &str) -> Result<()> {
    let kind = name.rsplit_once('.').map_or("", |(_, kind)| kind);
    if !provision::is_word(name, ":-_.\\@") || name.len() > 240 {
        bail!("`{name}` cannot be a unit's name");
    } else if ["target", "mount", "automount", "swap", "device", "slice", "scope"].contains(&kind) {
        bail!("`{name}` is a {kind} unit, and only a service, socket, timer or path can be declared");
    } else if name.ends_with('@') || name.ends_with(&format!("@.{kind}")) {
        return Err(Error::new(format!("`{name}` is a template")).hint("name an instance of it, after the `@`"));
    }
    Ok(())
}

impl Profile {
    /// A note for each membership and service that `earlier` declared and this one does not, since those stay.
    pub fn left_in_place(&self, earlier: &Self) -> Vec<String> {
        let mut notes = Vec::new();
        for (name, account) in &earlier.users {
            let is_kept = |group: &String| self.users.get(name).is_some_and(|kept| kept.groups.contains(group));
            for group in account.groups.iter().filter(|group| !is_kept(group)) {
                notes.push(format!(
                    "No longer declared, and not undone: {name} in the group {group}. To end it: `gpasswd -d {name} {group}`."
                ));
            }
        }
        for name in earlier.services.keys().filter(|name| !self.services.contains_key(*name)) {
            let word = crate::text::shell_word(name);
            notes.push(format!(
                "No longer declared, and not undone: the service {name}. To end it: `systemctl disable --now {word}`."
            ));
        }
        notes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

    #[test]
    fn a_key_may_have_options_and_a_comment() {
        for options in ["", "restrict", r#"command="echo \"a b\" ssh-rsa",no-pty"#] {
            let line = format!("{options} ssh-ed25519\t{KEY} a comment");
            assert_eq!(PublicKey::parse(&line), Some(PublicKey { options, base64: KEY }));
        }
    }

    #[test]
    fn a_key_that_sshd_would_pass_over_is_refused() {
        for line in [
            String::new(),
            KEY.into(),
            format!("ssh-rsa {KEY}"),
            format!("ssh-ed25519 {}", &KEY[..64]),
            format!("# ssh-ed25519 {KEY}"),
            format!("command=\"open ssh-ed25519 {KEY}"),
            format!("ssh-ed25519 {KEY}\nssh-ed25519 {KEY}"),
            format!("ssh-ed25519 {KEY} {}", "x".repeat(MAX_KEY_LINE)),
        ] {
            assert!(authorized_key(&line).is_err(), "{line}");
        }
    }

    #[test]
    fn a_unit_is_never_an_option_a_path_a_pattern_or_a_template() {
        for name in ["", "--now", "/etc/a.service", "a*", "a b", "getty@", "getty@.service", "reboot.target"] {
            assert!(unit_name(name).is_err(), "{name}");
        }
        for name in ["ssh", "docker.socket", "postgresql@15-main", "php8.2-fpm"] {
            assert!(unit_name(name).is_ok(), "{name}");
        }
    }
}
