//! The first turn of work, in which the model runs a command, reads a file and searches a folder.

use super::{
    folder::Folder,
    runner::{JobRunner, failed, no_tool},
};
use crate::{
    agent::driver::ToolUse,
    api::ModelCall,
    check::{CheckId, Finding, Status},
    host::{Command, Env},
    profile::Work,
};

/// Only a shell turns these three spaces into one; a refusal that repeats the command does not.
const COMMAND: &str = "echo shell   works";
const READ: (&str, &str) = ("to-read.txt", "The file was read.");
const FOUND_BY_WORD: (&str, &str) = ("holds-the-word.txt", "needle");
const FOUND_BY_NAME: (&str, &str) = ("matches-the-pattern.text", "Only its name is asked for.");

/// What came of one call. The error is its result, which lacks what a success would hold.
type Outcome = Result<(), String>;

impl JobRunner<'_> {
    /// Returns whether a command ran.
    pub fn try_tools(&mut self, folder: Option<&Folder>) -> bool {
        let agent = self.setup.agent;
        if self.pending.is_none() {
            self.step(CheckId::REHEARSE_SHELL, agent.as_str(), |_| no_tool("runs a command"));
            return false;
        }
        let files = [READ, FOUND_BY_WORD, FOUND_BY_NAME];
        let folder =
            folder.filter(|folder| files.iter().all(|(name, text)| folder.add(name, &format!("{text}\n")).is_ok()));
        let [shell, read, grep, glob] = self.call_together([
            (self.toolbox.shell(COMMAND), "shell works"),
            (folder.and_then(|folder| self.toolbox.call_for(ToolUse::Read(&folder.path.join(READ.0)))), READ.1),
            (folder.and_then(|folder| self.grep(folder)), FOUND_BY_WORD.0),
            (
                folder.and_then(|it| self.toolbox.call_for(ToolUse::Glob { dir: &it.path, pattern: "*.text" })),
                FOUND_BY_NAME.0,
            ),
        ]);
        let has_shell = shell == Some(Ok(()));
        let can_read = read == Some(Ok(()));
        let shell = self.judge_shell(shell, can_read);
        let is_explained = shell.status.blocks();
        self.findings.push(shell.of(CheckId::REHEARSE_SHELL, agent));
        let Some(folder) = folder else { return has_shell };

        let search = match (grep, glob) {
            (Some(Err(result)), _) | (_, Some(Err(result))) => Some(Err(result)),
            (grep, glob) => grep.or(glob),
        };
        let steps = [
            (CheckId::REHEARSE_READ, read, "It read a file.", "Its tool for reading files fails."),
            (CheckId::REHEARSE_SEARCH, search, "It found files by a search.", "A search misses a file that is there."),
        ];
        for (step, outcome, passed, message) in steps {
            let finding = match outcome {
                None => continue,
                Some(Ok(())) => Finding::pass(passed),
                Some(Err(_)) if is_explained => Finding::skip("It cannot run a command either."),
                Some(Err(_)) if self.is_ignored(folder) => Finding::skip("git ignores the files that it was given."),
                Some(Err(result)) => tool_warning(message, result, self.env),
            };
            self.findings.push(finding.of(step, agent));
        }
        has_shell
    }

    fn grep(&self, folder: &Folder) -> Option<ModelCall> {
        let word = FOUND_BY_WORD.1;
        let command = format!("{} {word} {}", self.setup.agent.spec().driver.shell_search, folder.name);
        self.toolbox.call_for(ToolUse::Grep { dir: &folder.path, word }).or_else(|| self.toolbox.shell(&command))
    }

    /// Makes the calls in one turn. Each comes with a text that only its success puts in a result.
    fn call_together<const N: usize>(&mut self, calls: [(Option<ModelCall>, &str); N]) -> [Option<Outcome>; N] {
        let made: Vec<_> = calls.iter().filter_map(|(call, _)| call.clone()).collect();
        let count = made.len();
        let results = self.call_each(made).unwrap_or_else(|ending| vec![ending]);
        let mut in_order = results.iter().filter(|_| results.len() == count);
        calls.map(|(call, proof)| {
            call?;
            let own = in_order.next();
            if results.iter().any(|result| result.contains(proof)) {
                return Some(Ok(()));
            }
            Some(Err(own.cloned().unwrap_or_else(|| results.join("\n"))))
        })
    }

    /// An agent that can read may have been denied a shell on purpose. Only a commit cannot do without one.
    fn judge_shell(&self, outcome: Option<Outcome>, can_read: bool) -> Finding {
        let has_tool = outcome.is_some();
        let failure = match outcome {
            Some(Ok(())) => return Finding::pass("It ran a command."),
            Some(Err(result)) if self.pending.is_none() => {
                failed("The run ended at a command, a read or a search.", Err(result))
            }
            Some(Err(result)) => failed("A shell command did not run.", Err(result)),
            None => no_tool("runs a command"),
        };
        if !can_read || failure.cause != Some(CheckId::AGENT_PERMISSIONS) {
            return failure;
        }
        match self.setup.job.work {
            Some(Work::Read | Work::Edit) => Finding::skip("It is not allowed a shell, and run.work asks for none."),
            Some(Work::Commit) if !has_tool => failure,
            // git may be among the few commands that it is allowed, which the commit will show.
            _ => Finding { status: Status::Warn, ..failure },
        }
    }

    pub fn shell_is_broken(&self) -> bool {
        self.findings.iter().any(|step| step.id == CheckId::REHEARSE_SHELL && step.status.blocks())
    }

    /// Agents pass over what git ignores, and some repositories ignore all that they do not name.
    fn is_ignored(&self, folder: &Folder) -> bool {
        let files = [READ, FOUND_BY_WORD, FOUND_BY_NAME].map(|(name, _)| format!("{}/{name}", folder.name));
        let ask = Command::new("git", self.env).arg("check-ignore").args(files).dir(&self.setup.dir);
        ask.run().is_ok_and(|ignored| ignored.ok())
    }
}

/// The model has a way round each of these tools, so their failures only warn.
fn tool_warning(message: &str, result: String, env: &Env) -> Finding {
    let lacks_ripgrep = result.contains("ripgrep") || result.contains("rg: ") || result.contains(": rg");
    let failure = failed(message, Err(result));
    if failure.status == Status::Skip {
        return failure;
    }
    let warning = Finding { status: Status::Warn, ..failure };
    if warning.cause != Some(CheckId::AGENT_PERMISSIONS) && env.non_empty("RIPGREP_CONFIG_PATH").is_some() {
        return warning.advice("try it without RIPGREP_CONFIG_PATH, whose file changes what ripgrep finds");
    } else if lacks_ripgrep {
        return warning
            .cause(None)
            .advice("put a working ripgrep (`rg`) on the run's PATH, as tools.conda.ripgrep = \"*\" does");
    }
    warning
}
