//! `apply -H` and `apply --install` leave preflight on the host's PATH.

use std::path::Path;

use super::Engine;
use crate::{
    Result,
    change::{Fix, shell},
    check::{CheckId, Context, Finding},
    host::{
        fs,
        install::{Found, Installation, NAME, USER_DIR},
    },
    text,
};

impl Engine {
    /// Installs or updates preflight if the request says so, and returns what the user should know. A failure is only
    /// a note, since the host can be ready without it. The caller holds the journal's lock.
    pub(super) fn install(&self) -> Option<String> {
        self.describe_install(|installation| {
            installation.write()?;
            let path = &installation.path;
            Ok(match self.env.which(&path.to_string_lossy(), Path::new("/")) {
                Some(_) => format!("preflight {} is now {}.", env!("CARGO_PKG_VERSION"), path.display()),
                None => format!("preflight is now {}, and cannot run there, as on a noexec mount.", path.display()),
            })
        })
    }

    /// Returns the note that a plan has in place of that of [`Self::install`].
    pub(super) fn plan_install(&self) -> Option<String> {
        self.describe_install(|installation| {
            Ok(format!("An apply would put this preflight in {}.", installation.path.display()))
        })
    }

    fn describe_install(&self, install: impl FnOnce(&Installation) -> Result<String>) -> Option<String> {
        let attempt = || {
            let installation = Installation::find(&self.env)?;
            let path = &installation.path;
            if let Found::Foreign(other) = &installation.found {
                return Ok(Some(format!(
                    "{} is another build, which no apply installed, so it is left alone. Remove it to get this one.",
                    other.display()
                )));
            } else if installation.found == Found::Current {
                return Ok(None);
            }
            let launch = self.launch()?;
            if self.profile.files.keys().any(|declared| launch.user.expand(declared) == *path) {
                return Ok(None);
            } else if launch.actor.controls(fs::dir_of(path)) {
                return Ok(Some(format!(
                    "preflight is not installed in {}, since {} could change it there.",
                    fs::dir_of(path).display(),
                    launch.user.name
                )));
            }
            install(&installation).map(Some)
        };
        if !self.request.install {
            return None;
        }
        let note: Result<_> = attempt();
        note.unwrap_or_else(|error| Some(format!("preflight could not be installed: {error}.")))
            .map(|note| text::safe(&note))
    }

    /// Returns a warning if `ssh HOST preflight` would not find the copy in the home of a login that is not root.
    pub(super) fn install_off_path(&self, cx: &Context) -> Option<Finding> {
        if !self.request.install || nix::unistd::geteuid().is_root() || !self.selects(CheckId::ENV) {
            return None;
        }
        let installation = Installation::find(&self.env).ok().filter(Installation::is_ours)?;
        // A session's PATH is that of `ssh HOST CMD`.
        if self.env.path().iter().any(|dir| dir == fs::dir_of(&installation.path)) {
            return None;
        }
        let user = &cx.launch.user;
        let edits = shell::user_bin_on_path(user);
        let fix = if edits.is_empty() {
            let shell = user.shell.display();
            Fix::advice(format!(
                "{shell} reads no start-up file there: use `ssh HOST {USER_DIR}/{NAME}`, or apply as root"
            ))
        } else if cx.are_met(&edits) == Ok(true) {
            return None;
        } else {
            let files = text::list(edits.iter().map(|edit| cx.show(&edit.path)));
            Fix { due: true, ..Fix::safe(format!("add ~/{USER_DIR} to the end of PATH in {files}"), edits) }
        };
        let message = format!("`ssh HOST {NAME}` would not find {}.", cx.show(&installation.path));
        Some(Finding::warn(message).fix(fix).of(CheckId::ENV, NAME))
    }
}
