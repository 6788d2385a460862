//! The steps that are a task in small: run a command, write a long file, and commit it.

use std::path::PathBuf;

use super::runner::{JobRunner, failed};
use crate::{
    api::BYTES_PER_TOKEN,
    check::{CheckId, Finding, Status},
    host::{Command, fs},
    rehearse::{cap, repository::FILE_PREFIX},
};

impl JobRunner<'_> {
    pub fn try_work(&mut self) {
        let agent = self.setup.agent.as_str();
        let shell = self.step(CheckId::REHEARSE_SHELL, agent, Self::run_command);
        self.step(CheckId::REHEARSE_WRITE, agent, Self::write_long_file);
        self.step(CheckId::REHEARSE_COMMIT, agent, |job| match shell {
            Status::Pass => job.commit(),
            _ => Finding::skip("It cannot run a command."),
        });
    }

    fn run_command(&mut self) -> Finding {
        // Only a shell turns these three spaces into one; a refusal that repeats the command does not.
        let Some(call) = self.toolbox.shell("echo shell   works") else { return no_tool("runs a command") };
        match self.call([call]) {
            Ok(result) if result.contains("shell works") => Finding::pass("It ran a command."),
            result => failed("A shell command did not run.", result),
        }
    }

    fn write_long_file(&mut self) -> Finding {
        let file = self.file();
        let need = self.scenario.output_tokens;
        let sent = self.pending.as_ref().and_then(|pending| pending.request.output_cap);
        let content = long_text(cap::longest_call(need));
        let Some(call) = self.toolbox.write(&file, &content) else { return no_tool("writes a file") };
        let tokens = call.tokens();
        let result = self.call([call]);
        let written = fs::read_text(&file).ok().flatten().is_some_and(|found| found.trim() == content.trim());
        match cap::judge(sent, need) {
            Some(too_low) if written || too_low.status == Status::Fail => too_low,
            _ if written => Finding::pass(format!("It wrote a file in one call of {tokens} tokens.")),
            _ => failed(&format!("A file was not written in {}.", self.setup.dir.display()), result),
        }
    }

    fn commit(&mut self) -> Finding {
        let file = self.file();
        // A failed write need not hide how a commit would go.
        if !fs::is_visible(&file) && fs::replace(&file, b"rehearsal\n", None).is_err() {
            return Finding::skip("There is nothing to commit.");
        }
        let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let command = format!("git add -f {name} && git commit -q -m 'chore: rehearse a commit'");
        let result = self.call(self.toolbox.shell(&command));
        let found = Command::new("git", self.env).args(["cat-file", "-e", &format!("HEAD:./{name}")]);
        if found.dir(&self.setup.dir).run().is_ok_and(|found| found.ok()) {
            Finding::pass("It made a commit.")
        } else {
            failed("The work was not committed.", result)
        }
    }

    fn file(&self) -> PathBuf {
        self.setup.dir.join(format!("{FILE_PREFIX}-{}.txt", std::process::id()))
    }
}

fn no_tool(purpose: &str) -> Finding {
    Finding::fail(format!("The model is offered no tool that {purpose}.")).cause(CheckId::AGENT_PERMISSIONS)
}

/// Returns text that stays within `tokens` once it is wrapped in any tool's call.
fn long_text(tokens: u64) -> String {
    const LINE: &str = "A long report, as a model would write it at the end of a task, in a single call of one tool.\n";
    // Each line gains an escape and a patch's sign.
    LINE.repeat((tokens.saturating_sub(200) as usize * BYTES_PER_TOKEN / (LINE.len() + 3)).max(1))
}
