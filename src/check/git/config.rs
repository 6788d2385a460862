//! git's effective configuration in the workspace, read once for all checks.

use std::path::{Path, PathBuf};

use super::{run_git, top};
use crate::{
    Result,
    change::{Desired, Edit, Fix, Format, Part},
    check::{Cache, Context},
    host::{fs, git_dirs::GitDirs},
};

/// Its entries are in the order in which git reads them, includes followed.
pub struct GitConfig(Vec<ConfigEntry>);

pub struct ConfigEntry {
    /// In lower case, but for a subsection.
    pub key: String,
    pub value: String,
    /// `None` if it comes from the environment.
    pub file: Option<PathBuf>,
}

impl GitConfig {
    pub fn of(cx: &Context) -> Result<&'static Self> {
        static CONFIG: Cache<Result<GitConfig>> = Cache::new();
        cx.try_cached(&CONFIG, (), || {
            let listing = run_git(cx, &cx.launch.env, &["config", "--list", "--null", "--show-origin"])?.success()?;
            Ok(Self::parse(&listing, &top(cx)))
        })
    }

    /// git names a repository's own file from the `top` of the work tree.
    pub fn parse(listing: &str, top: &Path) -> Self {
        let fields: Vec<_> = listing.split('\0').collect();
        let entry = |pair: &[&str]| {
            let (key, value) = pair[1].split_once('\n').unwrap_or((pair[1], "true"));
            let file = pair[0].strip_prefix("file:").map(|file| top.join(file));
            ConfigEntry { key: key.into(), value: value.into(), file }
        };
        Self(fields.chunks_exact(2).map(entry).collect())
    }

    /// Returns the last entry for a key, which is the one that git uses.
    pub fn get(&self, key: &str) -> Option<&ConfigEntry> {
        self.0.iter().rfind(|entry| entry.key == key)
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|entry| entry.flag() == Some(true))
    }

    /// Whether a setting is the repository's: in one of its own files, or in any file that those include.
    pub fn is_of(&self, repository: &GitDirs, entry: &ConfigEntry) -> bool {
        let own_files = [repository.common.join("config"), repository.own.join("config.worktree")];
        let own_files = own_files.map(|file| fs::canonical(&file));
        let is_in_own_file =
            |it: &ConfigEntry| it.file.as_ref().is_some_and(|file| own_files.contains(&fs::canonical(file)));
        // git reads those files last, so all that follows their first line and has a file comes from them.
        let mut read_last = self.0.iter().skip_while(|it| !is_in_own_file(it));
        let Some(file) = &entry.file else { return false };
        repository.holds(file) || read_last.any(|it| std::ptr::eq(it, entry))
    }

    /// Returns the entry that git uses, for each key with this start and end.
    pub fn matching<'a>(&'a self, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a ConfigEntry> {
        let matching = self.0.iter().filter(move |entry| entry.key.starts_with(start) && entry.key.ends_with(end));
        matching.filter(|entry| self.get(&entry.key).is_some_and(|winner| std::ptr::eq(winner, *entry)))
    }
}

impl ConfigEntry {
    /// The middle of its key, such as `origin` in `remote.origin.url`.
    pub fn subsection(&self) -> Option<&str> {
        Some(self.key.split_once('.')?.1.rsplit_once('.')?.0)
    }

    /// `None` if git would not take it for a boolean.
    pub fn flag(&self) -> Option<bool> {
        match self.value.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" | "" => Some(false),
            number => number.parse::<i64>().ok().map(|number| number != 0),
        }
    }

    /// Names the key and its file, as in "diff.noprefix in ~/.gitconfig".
    pub fn describe(&self, cx: &Context) -> String {
        format!("{} in {}", self.key, self.file.as_ref().map_or("a GIT_CONFIG_* variable".into(), |file| cx.show(file)))
    }

    /// Changes it, or with `None` removes it, where it is set: a later include would override any other place.
    pub fn change(&self, cx: &Context, value: Option<&str>) -> Fix {
        let summary = match value {
            Some(value) => format!("set {} to {value}", self.describe(cx)),
            None => format!("remove {}", self.describe(cx)),
        };
        let (Some(file), Some((section, rest))) = (&self.file, self.key.split_once('.')) else {
            return Fix::advice(summary);
        };
        let key =
            rest.rsplit_once('.').map_or(vec![section, rest], |(subsection, name)| vec![section, subsection, name]);
        let want = Desired::Part(Part::key(Format::Git, &key), value.map(Into::into));
        Fix::safe(summary, [Edit::new(file.clone(), want)]).disposable()
    }
}
