//! How a variable reaches a user's shells: a snippet of ours, and one line in each start-up file that reads it.

use std::path::PathBuf;

use serde_json::Value;

use super::{Edit, Fix, Format};
use crate::{
    host::{User, fs},
    text,
};

pub const SNIPPET: &str = "~/.config/preflight/env.sh";

pub fn snippet(user: &User) -> PathBuf {
    user.expand(SNIPPET)
}

/// `value` is the variable's text, or `true` to read it from its stored secret.
pub fn export(user: &User, name: &str, value: impl Into<Value>) -> Edit {
    Edit::key(&snippet(user), Format::Exports, &[name], value)
}

/// The lines that make login shells and `ssh host cmd` read the snippet.
pub fn hooks(user: &User) -> Vec<Edit> {
    let line = format!("[ ! -r {SNIPPET} ] || . {SNIPPET} # added by preflight");
    let hook = |file: &str, format| Edit::key(&user.home.join(file), format, &[&line], true);
    // `ssh host cmd` reads only .bashrc, and a stock one returns early when the shell is not interactive.
    let mut hooks = vec![hook(".profile", Format::LastLines), hook(".bashrc", Format::FirstLines)];
    // bash reads the first of these that exists, in place of .profile.
    let own_profile = [".bash_profile", ".bash_login"].into_iter().find(|file| fs::is_visible(&user.home.join(file)));
    hooks.extend(own_profile.map(|file| hook(file, Format::LastLines)));
    if user.shell.ends_with("zsh") || fs::is_visible(&user.home.join(".zshrc")) {
        hooks.push(hook(".zshenv", Format::LastLines));
    }
    hooks
}

/// Gives these variables to the user's later shells, and to `preflight run`.
pub fn give(user: &User, variables: &[(&str, &str)]) -> Fix {
    let assignments = variables.iter().map(|(name, value)| format!("{name}={}", text::shell_word(value)));
    let exports = variables.iter().map(|&(name, value)| export(user, name, value));
    Fix::safe(format!("export {} in {SNIPPET}", text::list(assignments)), exports.chain(hooks(user)))
}
