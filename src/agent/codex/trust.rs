//! Where codex runs at all, and where it reads a project's own configuration.

use std::path::{Path, PathBuf};

use super::{BYPASS, Codex};
use crate::{
    agent::{Flags, Install, Launch, Layer, Owner, Problem, Repository, Risk},
    change::{Fix, Format, format::lookup},
    host::fs,
    text::shell_word,
};

/// The entry under `projects` that counts for a folder.
pub struct Entry {
    pub project: String,
    pub level: Option<String>,
}

impl Entry {
    /// A parent folder's does not count. `layers` are those outside the project, the weakest first.
    pub fn of<'a>(folder: &Path, layers: impl DoubleEndedIterator<Item = &'a Layer> + Clone) -> Self {
        let (top, main) = (Launch::repository_around(folder), Repository::project_of(folder));
        let names = [folder].into_iter().chain(top).flat_map(|name| [fs::canonical(name), name.into()]);
        let entry = |name: PathBuf| {
            let project = name.to_str()?;
            let level =
                layers.clone().rev().find_map(|layer| lookup(&layer.tree, &["projects", project, "trust_level"]));
            Some(Self { project: project.into(), level: Some(level?.as_str()?.into()) })
        };
        let found = names.chain([main.clone()]).find_map(entry);
        found.unwrap_or_else(|| Self { project: main.to_string_lossy().into(), level: None })
    }

    pub fn is_trusted(&self) -> bool {
        self.level.as_deref() == Some("trusted")
    }

    /// 0.142 trusts an unknown project by itself, once it may write there.
    pub fn will_be_trusted(&self, install: &Install, flags: &Flags) -> bool {
        let writes = flags.has(BYPASS) || flags.value(&["-s", "--sandbox"]).is_some_and(|mode| mode != "read-only");
        self.is_trusted() || flags.has(&["--trust"]) || (self.level.is_none() && writes && !install.is_at_least(0, 143))
    }
}

/// From the top of the repository down to `folder`.
pub fn project_files(folder: &Path, home: &Path) -> Vec<PathBuf> {
    let top = Launch::repository_around(folder).unwrap_or(folder);
    let folders = folder.ancestors().take_while(|folder| folder.starts_with(top)).map(|folder| folder.join(".codex"));
    let files = folders.filter(|folder| folder != home).map(|folder| folder.join("config.toml"));
    let mut files: Vec<_> = files.filter(|file| fs::is_visible(file)).collect();
    files.reverse();
    files
}

impl Codex {
    /// The entry that 0.142 would add as soon as it may write. It rewrites the file to do so, and loses its line ends.
    pub(super) fn own_trust(&self) -> Option<Fix> {
        let key = ["projects", &self.entry.project, "trust_level"];
        (self.entry.level.is_none() && !self.install.is_at_least(0, 143)).then(|| self.trust(&key))
    }

    fn trust(&self, key: &[&str]) -> Fix {
        let has_servers = |file: &PathBuf| {
            Layer::file(self.launch, file, Format::Toml, Owner::Project).tree.get("mcp_servers").is_some()
        };
        let starts_its_code = project_files(&self.folder, &self.home).iter().any(has_servers);
        self.launch.trusting(self.settings.place(key).set(key, "trusted"), starts_its_code)
    }

    pub(super) fn trust_problems(&self) -> Vec<Problem> {
        let (bypassed, shown) = (self.flags.has(BYPASS), self.launch.user.shorten(&self.folder));
        let mut problems = Vec::new();
        if Launch::repository_around(&self.folder).is_none() && !bypassed && !self.flags.has(&["--skip-git-repo-check"])
        {
            let message = format!("codex will not start in {shown}, since that is not in a git repository.");
            let folder = shell_word(&self.folder.to_string_lossy()).into_owned();
            let advice = format!("pass --skip-git-repo-check, or run `git init {folder}`");
            problems.push(Problem::new(Risk::UnlessFlagged, message, Fix::advice(advice)));
        }
        if self.entry.will_be_trusted(self.install, &self.flags) {
            return problems;
        }
        let key = ["projects", &self.entry.project, "trust_level"];
        let files = project_files(&self.folder, &self.home);
        let asks = self.settings.get(&["approval_policy"]).is_none() && self.install.is_at_least(0, 177) && !bypassed;
        match (self.settings.get(&key), files.first()) {
            (Some(marked), _) if asks => {
                let message = format!(
                    "codex will refuse every command in {shown}, which is marked untrusted ({}).",
                    marked.origin
                );
                problems.push(Problem::new(Risk::UnlessFlagged, message, self.trust(&key)));
            }
            (None, Some(file)) => {
                let file = self.launch.user.shorten(file);
                let message = format!("codex will ignore {file}, since it does not trust this project.");
                let risk = if self.launch.workspace_named { Risk::UnlessFlagged } else { Risk::Slight };
                problems.push(Problem::new(risk, message, self.trust(&key)));
            }
            _ => {}
        }
        problems
    }
}
