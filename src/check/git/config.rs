//! git's effective configuration in the workspace, read once for all checks.

use std::path::{Path, PathBuf};

use super::ask;
use crate::{
    Result,
    agent::workspace::repository_around,
    change::{Edit, Fix, Format, Part, Want},
    check::{Cache, Context},
    host::{fs, git_dirs::GitDirs},
};

/// In the order in which git reads them, includes followed.
pub struct Config(Vec<Setting>);

pub struct Setting {
    /// In lower case, but for a subsection.
    pub key: String,
    pub value: String,
    /// `None` if it comes from the environment.
    pub file: Option<PathBuf>,
}

impl Config {
    pub fn of(cx: &Context) -> Result<&'static Self> {
        static CONFIG: Cache<Result<Config>> = Cache::new();
        let read = || -> Result<Self> {
            let listing = ask(cx, &cx.launch.env, &["config", "--list", "--null", "--show-origin"])?.success()?;
            let workspace = fs::canonical(&cx.launch.workspace);
            Ok(Self::parse(&listing, repository_around(&workspace).unwrap_or(&workspace)))
        };
        cx.try_cached(&CONFIG, (), read)
    }

    /// git names a repository's own file from the `top` of the work tree.
    fn parse(listing: &str, top: &Path) -> Self {
        let fields: Vec<_> = listing.split('\0').collect();
        let setting = |pair: &[&str]| {
            let (key, value) = pair[1].split_once('\n').unwrap_or((pair[1], "true"));
            Setting { key: key.into(), value: value.into(), file: pair[0].strip_prefix("file:").map(|f| top.join(f)) }
        };
        Self(fields.chunks_exact(2).map(setting).collect())
    }

    /// The one that wins.
    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.0.iter().rfind(|setting| setting.key == key)
    }

    /// Whether a setting is the repository's: in one of its own files, or in any file that those include.
    pub fn is_of(&self, repository: &GitDirs, setting: &Setting) -> bool {
        let own_files = [repository.common.join("config"), repository.own.join("config.worktree")];
        let own_files = own_files.map(|file| fs::canonical(&file));
        let is_in_own_file =
            |it: &Setting| it.file.as_ref().is_some_and(|file| own_files.contains(&fs::canonical(file)));
        // git reads those files last, so all that follows their first line and has a file comes from them.
        let mut read_last = self.0.iter().skip_while(|it| !is_in_own_file(it));
        let Some(file) = &setting.file else { return false };
        repository.holds(file) || read_last.any(|it| std::ptr::eq(it, setting))
    }

    /// The winner for each key that starts and ends like this.
    pub fn like<'a>(&'a self, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a Setting> {
        let matching =
            self.0.iter().filter(move |setting| setting.key.starts_with(start) && setting.key.ends_with(end));
        matching.filter(|setting| self.get(&setting.key).is_some_and(|winner| std::ptr::eq(winner, *setting)))
    }
}

impl Setting {
    /// `None` if git would not take it for a boolean.
    pub fn flag(&self) -> Option<bool> {
        match self.value.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" | "" => Some(false),
            number => number.parse::<i64>().ok().map(|number| number != 0),
        }
    }

    /// "diff.noprefix in ~/.gitconfig".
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
        let want = Want::Part(Part::key(Format::Git, &key), value.map(Into::into));
        Fix::safe(summary, [Edit::new(file.clone(), want)]).disposable()
    }
}
