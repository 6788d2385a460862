//! `[commands]`, and the order in which their fixes run.

use std::collections::HashSet;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Profile;
use crate::{
    Error, Result, bail,
    text::{self, Period},
};

/// A check of your own, and its fix. Both are shell commands.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CommandCheck {
    /// Passes if it exits 0.
    pub check: Option<String>,
    /// What `apply` runs when the check fails.
    pub fix: Option<String>,
    /// For each of the two. Default: 10s for the check, 10m for the fix.
    pub timeout: Option<Period>,
    /// "root" runs both as root, in `/`. Default: the run's user, in the workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The commands that must pass before its fix runs. Default: all those above it that have a fix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Vec<String>>,
    /// How many commands are written above it, counting those of the imports. The loader sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub place: Option<usize>,
}

impl CommandCheck {
    pub fn is_roots(&self) -> bool {
        self.user.as_deref() == Some("root")
    }

    pub(super) fn validate(&self, profile: &Profile) -> Result<()> {
        if self.check.is_none() {
            bail!("a command needs a `check`");
        }
        if let Some(user) = self.user.as_ref().filter(|_| !self.is_roots() && self.user != profile.run.user) {
            return Err(Error::new(format!("a command is root's or the run's user's, and `{user}` is neither"))
                .hint(format!("make it root's, and start it with `runuser -u {} --`", text::shell_word(user))));
        }
        if let Some(unknown) = self.after.iter().flatten().find(|name| !profile.commands.contains_key(*name)) {
            let error = Error::new(format!("`after` names `{unknown}`, which is not under [commands]"));
            return Err(match text::nearest(unknown, profile.commands.keys().map(String::as_str)) {
                Some(near) => error.hint(format!("did you mean `{near}`?")),
                None => error,
            });
        }
        Ok(())
    }
}

/// Commands each of which is `after` the next. The last is the first again.
pub struct Cycle<'a>(pub Vec<&'a str>);

impl From<Cycle<'_>> for Error {
    fn from(Cycle(names): Cycle) -> Self {
        Self::new(format!("`after` makes a cycle: {}", names.join(" after ")))
    }
}

impl Profile {
    /// Numbers the commands, given their names as they are written. A lone command needs no number.
    pub(super) fn place_commands(&mut self, written: impl Iterator<Item = String>) {
        let is_lone = self.commands.len() == 1;
        for (place, name) in written.unique().enumerate() {
            if let Some(command) = self.commands.get_mut(&name) {
                command.place = (!is_lone).then_some(place);
            }
        }
    }

    /// The commands' names in the order of the file, except that each comes behind those that it is `after`.
    pub fn command_order(&self) -> Result<Vec<&str>, Cycle<'_>> {
        // A profile that an early release recorded has no places, and its fixes ran in the order of their text.
        let written = self.commands.iter().sorted_by_key(|(_, command)| (command.place, &command.fix));
        let mut order = Vec::new();
        let mut ordered = HashSet::new();
        for (name, _) in written {
            let mut path = vec![name.as_str()];
            while let Some(&name) = path.last() {
                let after = self.commands.get(name).and_then(|command| command.after.as_ref());
                let Some(earlier) = after.into_iter().flatten().find(|name| !ordered.contains(name.as_str())) else {
                    if ordered.insert(name) {
                        order.push(name);
                    }
                    path.pop();
                    continue;
                };
                if let Some(start) = path.iter().position(|name| name == earlier) {
                    return Err(Cycle([&path[start..], &[earlier.as_str()]].concat()));
                }
                path.push(earlier);
            }
        }
        Ok(order)
    }
}
