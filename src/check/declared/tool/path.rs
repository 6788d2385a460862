//! Another copy of a declared program comes first on PATH, in the run or in new shells.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{STORE, shells};
use crate::{
    Result,
    change::{Fix, shell},
    check::{CheckId, Context, Finding, Probe, Status, settings::Launcher},
    host::{Env, fs},
    profile::Declaration,
    store::{Contents, Environment, Toolset},
    text,
};

pub fn probe(
    cx: &'static Context,
    toolset: &'static Toolset,
    environment: &'static Environment,
    contents: Contents,
) -> Probe {
    let programs = Programs { cx, toolset, environment, contents };
    // Start-up files are the user's code.
    let probe = Probe::new("PATH", move || cx.launch.actor.act(|| programs.observe()));
    Probe {
        part_of: Some(Declaration::Tools),
        ..probe.needs(CheckId::TOOL, STORE).needs(CheckId::TOOL, shells::SUBJECT)
    }
}

struct Programs {
    cx: &'static Context,
    toolset: &'static Toolset,
    environment: &'static Environment,
    contents: Contents,
}

impl Programs {
    fn observe(&self) -> Result<Finding> {
        let cx = self.cx;
        if let Some(problem) = self.problem_on(&cx.launch.env) {
            let finding = Finding::fail(format!("In the run, {problem}."));
            return Ok(finding.advice("leave the start of PATH as `preflight run` gives it to the command"));
        }
        if cx.options.run_provides_env {
            return Ok(Finding::pass("The tools come first in the run."));
        }
        let mut problems = Vec::new();
        for launcher in [Launcher::Login, Launcher::Ssh, Launcher::Terminal].into_iter().filter(|it| it.is_present(cx))
        {
            match launcher.env(cx) {
                Ok(there) => problems.extend(self.problem_on(there).map(|problem| (launcher, problem))),
                Err(error) => return Ok(Finding::of_error(Status::Warn, error)),
            }
        }
        if problems.is_empty() {
            return Ok(Finding::pass("The tools come first in the run and in new shells."));
        }
        let mut sentences = problems.chunk_by(|one, other| one.1 == other.1).map(|alike| {
            text::sentence(&format!("{}, {}", text::list(alike.iter().map(|(launcher, _)| launcher)), alike[0].1))
        });
        let files = problems.iter().filter_map(|(launcher, _)| launcher.last_file(cx)).unique().collect_vec();
        Ok(Finding::fail_if(!files.is_empty(), sentences.join("\n")).fix(self.fix(&files)?))
    }

    /// Says which programs this PATH takes from elsewhere, or does not find.
    fn problem_on(&self, env: &Env) -> Option<String> {
        let bin = self.environment.bin();
        if env.path().first().is_some_and(|first| fs::canonical(first) == fs::canonical(&bin)) {
            return None;
        }
        let (mut clauses, mut missing) = (Vec::new(), Vec::new());
        for name in self.contents.programs.keys() {
            match env.which(name, Path::new("/")) {
                Some(found) if fs::canonical(&found) == fs::canonical(&bin.join(name)) => {}
                Some(found) => clauses.push(format!("`{name}` is {}", self.cx.show(&found))),
                None => missing.push(format!("`{name}`")),
            }
        }
        if !missing.is_empty() {
            return Some(format!("PATH lacks the tools, such as {}", missing[0]));
        }
        (!clauses.is_empty()).then(|| format!("{}, in place of the store's", text::some_of(&clauses, 3)))
    }

    /// `files` are those that the shells read last. A shell that reads none of ours has no such file.
    fn fix(&self, files: &[PathBuf]) -> Result<Fix> {
        let bin = self.cx.show(&self.toolset.link().join("bin"));
        if files.is_empty() {
            return Ok(Fix::advice(format!(
                "put {bin} first on that shell's PATH, or start commands with `preflight shell`"
            )));
        }
        let edits: Vec<_> = files.iter().map(|file| shell::tools_first_again(file)).flatten_ok().try_collect()?;
        if edits.is_empty() {
            let files = text::list(files.iter().map(|file| self.cx.show(file)));
            return Ok(Fix::advice(format!("in {files}, move what sets PATH above the first of preflight's lines")));
        }
        let files = text::list(edits.iter().map(|edit| self.cx.show(&edit.path)));
        Ok(Fix::safe(format!("put {bin} first on PATH again at the end of {files}"), edits))
    }
}
