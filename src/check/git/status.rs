//! `git status` in the workspace, run once for all checks.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use super::git;
use crate::{
    Result, bail,
    check::{Cache, Context, settings},
    host::command::Output,
};

/// A file that differs from the index or from `HEAD`.
pub struct Changed {
    /// The two letters of git-status(1): the state in the index, and that in the work tree.
    pub code: [u8; 2],
    /// From the top of the work tree.
    pub path: &'static Path,
}

impl Changed {
    pub fn is_conflicted(&self) -> bool {
        self.code.contains(&b'U') || matches!(&self.code, b"AA" | b"DD")
    }

    pub fn is_untracked(&self) -> bool {
        self.code == *b"??"
    }
}

/// An error means that git could not be started, or could not show its settings.
pub fn output(cx: &Context) -> Result<&'static Output> {
    static STATUS: Cache<Result<Output>> = Cache::new();
    cx.try_cached(&STATUS, (), || {
        let git = git(cx, &cx.launch.env).timeout(cx.profile.setting(&settings::git_responsive::LIMIT)?.0);
        // In a partial clone, the search for renames would need the network.
        git.command(&["status", "--porcelain", "-z", "--no-renames"])?.run()
    })
}

/// Returns `None` if git must first fetch from the origin, which `git.responsive` reports.
pub fn changes(cx: &Context) -> Result<Option<Vec<Changed>>> {
    let output = output(cx)?;
    if wanted_to_fetch(output) {
        return Ok(None);
    }
    if !output.ok() {
        bail!("`git status` {}\n{}", output.exit, output.stderr_tail());
    }
    let parse = |record: &'static [u8]| match record {
        [staged, unstaged, b' ', path @ ..] => {
            Some(Changed { code: [*staged, *unstaged], path: Path::new(OsStr::from_bytes(path)) })
        }
        _ => None,
    };
    Ok(Some(output.stdout.split(|byte| *byte == 0).filter_map(parse).collect()))
}

/// A check allows git no transport, so it cannot fetch the objects that a partial clone lacks.
pub fn wanted_to_fetch(output: &Output) -> bool {
    let stderr = String::from_utf8_lossy(&output.stderr);
    !output.ok() && stderr.lines().any(|line| line.contains("transport '") && line.ends_with("not allowed"))
}
