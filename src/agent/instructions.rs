//! Where an agent finds its instructions, rules and skills. A receipt records a digest of them.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::bytes::Regex;

use super::Launch;

/// The names of files and directories are parted by spaces.
pub struct InstructionFiles {
    /// In each of its own directories: the user's, the system's, and a project's `.AGENT`.
    pub own: &'static str,
    /// In the user's home.
    pub home: &'static str,
    /// In the run's directory and those above it.
    pub project: &'static str,
    /// Its settings files in a project's `.AGENT`.
    pub own_settings: &'static str,
    /// Its settings files in a project's directory itself.
    pub project_settings: &'static str,
    /// The name of its directory under `/etc`.
    pub system_dir: &'static str,
    /// Returns the user's directories that it reads, besides those in which it keeps its state.
    pub more_user_dirs: fn(&Launch) -> Vec<PathBuf>,
    /// Returns the directory, below the user's, that holds its `memory` of a project.
    pub project_memory: Option<fn(project: &Path) -> PathBuf>,
    /// Whether it looks above the top of the repository.
    pub leaves_repository: bool,
    /// Whether `@path` in a Markdown file brings in another.
    pub imports: bool,
    /// A JSON Pointer to the setting that gives other names for its main file of instructions.
    pub renamed_by: Option<&'static str>,
    /// The settings that hold paths, besides those whose names end in `_file`.
    pub path_settings: &'static [&'static str],
    pub path_options: &'static [&'static str],
    pub path_variables: &'static [&'static str],
}

/// Returns each path that `@path` may bring into a Markdown text, without the punctuation that follows it.
pub fn imports(markdown: &[u8]) -> impl Iterator<Item = String> {
    static IMPORT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)(?:^|[\s*_(\[])@((?:\\ |[^\s#])+)").expect("a tested pattern"));
    IMPORT.captures_iter(markdown).map(|found| {
        let written = String::from_utf8_lossy(&found[1]).replace("\\ ", " ");
        written.trim_end_matches(['.', ',', ';', ':', '*', '_', ')', ']']).into()
    })
}
