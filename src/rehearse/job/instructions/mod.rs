//! Compares what the user wrote for the model with the first request.

mod document;
mod skills;

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use document::{Document, SentText};
use itertools::Itertools;

use super::{remedy, runner::JobRunner};
use crate::{
    agent::{driver::Remedy, workspace},
    check::{CheckId, Finding},
    host::fs,
    profile::AgentName,
    rehearse::scenario::AgentSetup,
    text::{self, count},
};

/// Bounds the work, where files import each other without end or a directory of rules is huge.
const MAX_FILES: usize = 500;
const MAX_WARNINGS: usize = 5;
/// Near misses of the usual names. Listing the directory instead would make each new file in it spoil a proof.
const MISSPELLINGS: &str = "AGENT.md AGENTS.MD Agents.md agents.md CLAUDE.MD Claude.md claude.md Gemini.md gemini.md";

impl JobRunner<'_> {
    pub fn judge_instructions(&mut self) {
        let Some(first) = &self.first_texts else { return };
        let findings = compare(self.setup, &SentText::new(first));
        self.record(CheckId::REHEARSE_INSTRUCTIONS, findings);
    }
}

fn compare(setup: &AgentSetup, sent: &SentText) -> Vec<Finding> {
    let expected = &setup.agent.spec().driver.expected;
    let dir = fs::canonical(&setup.dir);
    let top = workspace::top_of(&dir);
    let project_dirs: Vec<_> = dir.ancestors().take_while(|above| above.starts_with(&top)).collect();
    let mut comparison =
        Comparison { setup, sent, top: &top, project_bytes: 0, seen: HashSet::new(), arrived: 0, warnings: Vec::new() };
    for dir in &setup.job.user_dirs {
        comparison.files(&existing(dir, expected.user), false);
    }
    let chosen: Vec<_> = project_dirs.iter().rev().map(|dir| comparison.choose(dir)).collect();
    let sizes = chosen.iter().flatten().filter_map(|file| fs::metadata(file).ok().flatten());
    comparison.project_bytes = sizes.map(|file| file.len()).sum();
    for files in chosen {
        comparison.files(&files, true);
    }
    comparison.main_checkout();
    for listed in &setup.job.listed_instructions {
        match project_dirs.iter().map(|dir| dir.join(listed)).find(|file| fs::is_visible(file)) {
            Some(file) => comparison.files(&[file], false),
            None => comparison.warn(
                format!("Its settings list {} among the instructions, and there is no such file.", listed.display()),
                "correct the path, or remove it",
            ),
        }
    }
    for notice in expected.cut_notices.iter().filter_map(|notice| sent.passage(notice)) {
        comparison.warn(format!("The model gets only the start of a text.\n{notice}"), "shorten it");
    }
    let Comparison { arrived, mut warnings, .. } = comparison;
    warnings.truncate(MAX_WARNINGS);
    warnings.extend(skills::judge(setup, &project_dirs, sent));
    warnings.extend(skills::judge_subagents(setup, &project_dirs, sent));
    if warnings.is_empty() {
        return vec![Finding::pass(format!("The model gets {} of instructions, whole.", count(arrived, "file")))];
    }
    warnings
}

/// Returns the files with these names in `dir`, and the Markdown files below those that are directories. A symlink that
/// leads nowhere counts.
fn existing(dir: &Path, names: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in names.split_whitespace().map(|name| dir.join(name)) {
        if fs::is_dir(&path) == Ok(true) {
            let below =
                walkdir::WalkDir::new(path).max_depth(4).sort_by_file_name().into_iter().flatten().take(MAX_FILES);
            files.extend(
                below.map(|entry| entry.path().to_owned()).filter(|file| file.extension() == Some("md".as_ref())),
            );
        } else if fs::is_visible(&path) || fs::read_link(&path).is_some() {
            files.push(path);
        }
    }
    files
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

struct Comparison<'a> {
    setup: &'a AgentSetup,
    sent: &'a SentText<'a>,
    /// The top of the repository.
    top: &'a Path,
    /// The size of all the project's files of instructions, which an agent may limit.
    project_bytes: u64,
    seen: HashSet<PathBuf>,
    arrived: usize,
    warnings: Vec<Finding>,
}

impl Comparison<'_> {
    /// Returns the files in one directory of the project that are meant for the model. Where the agent has no file of
    /// its own there, that is the one which was written for other agents.
    fn choose(&mut self, dir: &Path) -> Vec<PathBuf> {
        let names = self.setup.agent.spec().driver.expected.project;
        let mut own = existing(dir, names);
        let usual = names.split(' ').next().unwrap_or_default();
        if own.iter().any(|file| file.ends_with(usual)) {
            return own;
        }
        let usual_names =
            AgentName::ALL.iter().filter_map(|agent| agent.spec().driver.expected.project.split(' ').next());
        let others =
            self.setup.job.renamed_instructions.iter().map(String::as_str).chain(usual_names.sorted()).join(" ");
        let others = existing(dir, &format!("{others} {MISSPELLINGS}"));
        let read = |file: &PathBuf| Some((file.clone(), Document::read(file).ok()?.coverage(self.sent)));
        let others: Vec<_> = others.iter().filter_map(read).filter(|(_, coverage)| coverage.lines > 0).collect();
        if let Some((file, _)) = others.iter().find(|(_, coverage)| !coverage.is_absent()) {
            own.push(file.clone());
        } else if let Some((file, _)) = others.first() {
            let (agent, name) = (self.setup.agent, file_name(file));
            let warning =
                Finding::warn(format!("{} never reaches the model: {agent} looks for {usual}.", self.show(file)));
            let warning = warning.advice(format!("make {usual} a symlink to {name}"));
            self.warnings.push(remedy::carrying(warning, Remedy::InstructionFile(name)));
        }
        own
    }

    /// A linked worktree gets only tracked files, and people often keep their instructions out of git.
    fn main_checkout(&mut self) {
        let main = workspace::project_of(self.top);
        if main == self.top || !workspace::is_work_tree(&main) {
            return;
        }
        for name in self.setup.agent.spec().driver.expected.project.split(' ') {
            let is_absent =
                || Document::read(&main.join(name)).is_ok_and(|document| document.coverage(self.sent).is_absent());
            if !fs::is_visible(&self.top.join(name)) && is_absent() {
                let message =
                    format!("{} never reaches the model: this worktree has no {name}.", self.show(&main.join(name)));
                self.warn(message, "commit it, or link to it from each worktree");
            }
        }
    }

    /// Compares files that lie side by side, of which one may hide another.
    fn files(&mut self, files: &[PathBuf], is_projects: bool) {
        for file in files {
            let is_rival = |other: &&PathBuf| *other != file && file_name(other).contains(".override.");
            self.file(file, files.iter().find(is_rival), is_projects);
        }
    }

    fn file(&mut self, file: &Path, rival: Option<&PathBuf>, is_projects: bool) {
        if self.seen.len() >= MAX_FILES || !self.seen.insert(fs::canonical(file)) {
            return;
        }
        let shown = self.show(file);
        let document = match Document::read(file) {
            Ok(document) if document.is_conditional => return,
            Ok(document) => document,
            Err(why) => {
                return self.warn(format!("{shown} never reaches the model: {why}."), "repair the file, or remove it");
            }
        };
        if let Some(target) = document.sole_word().filter(|word| fs::is_file(&fs::dir_of(file).join(word)) == Ok(true))
        {
            let message =
                format!("{shown} holds only the name {target}, as a symlink does that git checked out as a file.");
            return self.warn(message, "set git's core.symlinks to true, and check it out again");
        }
        let coverage = document.coverage(self.sent);
        let Some(first) = coverage.first_missing else {
            self.arrived += 1;
            return self.imports(file, &document);
        };
        if let Some(rival) = rival {
            // An override that names the file has the model read it.
            if !fs::read_text(rival).ok().flatten().is_some_and(|text| text.contains(&file_name(file))) {
                let message = format!("{shown} never reaches the model: {} takes its place.", self.show(rival));
                self.warn(message, "remove the override, or copy into it what should still hold");
            }
            return;
        }
        let warning = if coverage.is_absent() {
            Finding::warn(format!("{shown} never reaches the model."))
                .advice("look for a flag, a setting or a lack of trust that leaves it out")
        } else {
            let (missing, lines) = (coverage.missing, coverage.lines);
            Finding::warn(format!(
                "The model gets only part of {shown}: {missing} of {lines} lines are lost, from line {first}."
            ))
            .advice("shorten it")
        };
        let remedy = Remedy::InstructionBytes(self.project_bytes);
        self.warnings.push(if is_projects { remedy::carrying(warning, remedy) } else { warning });
    }

    fn imports(&mut self, file: &Path, document: &Document) {
        let (agent, shown) = (self.setup.agent, self.show(file));
        let real = fs::canonical(file);
        for import in document.imports() {
            let path = self.setup.job.user.expand(Path::new(&import));
            let found = [fs::dir_of(file), fs::dir_of(&real)]
                .into_iter()
                .map(|dir| dir.join(&path))
                .find(|path| fs::is_file(path) == Ok(true));
            // Anything else may be a package, a person or a picture.
            if ![".md", ".mdc", ".txt"].iter().any(|extension| import.ends_with(extension)) {
                continue;
            }
            let target = found.as_ref().and_then(|found| Document::read(found).ok());
            let is_absent = target.is_some_and(|target| target.coverage(self.sent).is_absent());
            if !agent.spec().instructions.imports {
                // In a sentence, it tells the model what to read.
                if is_absent && document.has_line(&format!("@{import}")) {
                    let message =
                        format!("{import} never reaches the model: {agent} does not follow the `@` in {shown}.");
                    self.warn(message, "put its text there, or tell the model in words to read it");
                }
                continue;
            }
            // A project may offer each person a file of their own, which few of them have.
            let is_optional = file.starts_with(self.top) && (import.starts_with('~') || import.contains(".local."));
            match found {
                Some(_) if is_absent => self.warn(
                    format!("{import} never reaches the model, though {shown} imports it."),
                    "move it into the repository, import it from nearer the top, and put a space after its name",
                ),
                Some(found) => self.file(&found, None, false),
                None if is_optional => {}
                None => self.warn(
                    format!("{shown} imports {import}, and there is no such file."),
                    "correct the path, or remove it",
                ),
            }
        }
    }

    fn warn(&mut self, message: String, advice: &str) {
        let message = text::printable(&message);
        if self.warnings.iter().all(|earlier| earlier.message != message) {
            self.warnings.push(Finding::warn(message).advice(advice));
        }
    }

    fn show(&self, file: &Path) -> String {
        self.setup.job.user.shorten(file)
    }
}
