//! The entries of a work tree's index that are more than a plain file.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{config::GitConfig, git_in, top};
use crate::{
    Result,
    check::{Context, settings},
};

/// Its paths start at the top of the work tree.
#[derive(Default)]
pub struct Index {
    pub entries: usize,
    pub submodules: Vec<PathBuf>,
    pub symlinks: Vec<PathBuf>,
    /// Every `.gitattributes`.
    pub attributes: Vec<PathBuf>,
    /// What is marked `skip-worktree`, as by a sparse checkout. It is in none of the other lists.
    pub skipped: Vec<PathBuf>,
}

impl Index {
    /// Reads that of the workspace, or of a submodule in it. git is asked, since libgit2 reads no split or sparse index.
    pub fn read(cx: &Context, top: &Path) -> Result<Self> {
        let mut index = Self::default();
        list_files(cx, top, &["-t", "--stage"], |record| index.add(record))?;
        Ok(index)
    }

    /// A record is a tag, a mode, an id and a stage, and after a tab the path.
    fn add(&mut self, record: &[u8]) {
        let Some(tab) = memchr::memchr(b'\t', record) else { return };
        let path = &record[tab + 1..];
        self.entries += 1;
        let list = match record {
            [b'S', ..] => &mut self.skipped,
            [b'H', b' ', b'1', b'6', ..] => &mut self.submodules,
            [b'H', b' ', b'1', b'2', ..] => &mut self.symlinks,
            _ if path.ends_with(b".gitattributes") => &mut self.attributes,
            _ => return,
        };
        list.push(OsStr::from_bytes(path).into());
    }
}

/// Lists the workspace's tracked files that their attributes send through this filter.
pub fn filtered_by(cx: &Context, filter: &str) -> Result<Vec<PathBuf>> {
    // A pathspec can name no other value.
    if !filter.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        return Ok(Vec::new());
    }
    let mut files = Vec::new();
    let pathspec = format!(":(attr:filter={filter})");
    list_files(cx, &top(cx), &["--", &pathspec], |path| files.push(OsStr::from_bytes(path).into()))?;
    Ok(files)
}

fn list_files(cx: &Context, top: &Path, arguments: &[&str], sink: impl FnMut(&[u8])) -> Result<()> {
    let mut words = vec!["ls-files", "-z"];
    // Without it git would expand a sparse index. git before 2.35 lacks the option, so it is given only where needed.
    if GitConfig::of(cx)?.is_on("index.sparse") {
        words.push("--sparse");
    }
    words.extend(arguments);
    let git = git_in(cx, &cx.launch.env, top).timeout(cx.profile.setting(&settings::git_responsive::LIMIT)?.0);
    git.command(&words)?.start()?.stream(0, sink).success().map(drop)
}
