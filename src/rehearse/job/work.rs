//! The steps that are a task in small: look around, write a long file, and commit it.

use std::path::PathBuf;

use super::{
    environment::Survey,
    folder::Folder,
    runner::{JobRunner, failed, no_tool},
};
use crate::{
    api::{BYTES_PER_TOKEN, ModelCall},
    check::{CheckId, Finding, Status},
    host::{Command, fs},
    profile::Work,
    rehearse::{
        cap,
        repository::{self, FILE_PREFIX},
    },
};

/// The causes that say that somebody forbade a call, and not that the machine is broken.
const POLICIES: [CheckId; 3] = [CheckId::AGENT_PERMISSIONS, CheckId::AGENT_SANDBOX, CheckId::GIT_HOOKS];

impl JobRunner<'_> {
    pub fn try_work(&mut self) {
        let folder = Folder::create(&self.setup.dir).ok();
        let survey = folder.as_ref().and_then(|folder| Survey::start(self.setup, self.env, folder).ok());
        let has_shell = self.try_tools(folder.as_ref());
        self.try_write(has_shell);
        // The survey comes last, since some agents end the run at a command that they may not run.
        let survey = survey.filter(|_| self.can_try_commands());
        let call = survey.as_ref().and_then(|survey| self.toolbox.shell(&survey.command));
        let printed = self.try_commit(call);
        let findings = match survey {
            Some(survey) => survey.judge(&printed),
            None => vec![Finding::skip("No script could be run in its shell.")],
        };
        self.record(CheckId::REHEARSE_ENVIRONMENT, findings);
    }

    /// Takes only the steps that depend on what a server passes on to its child.
    pub fn try_work_as_child(&mut self) {
        let has_shell = self.try_tools(None);
        self.try_write(has_shell);
        self.try_commit(None);
    }

    /// Turns a refusal into a warning where the profile does not say that the run needs what was refused.
    pub fn soften_refusals(&mut self) {
        // A hook's refusal has no known cause. Neither has a crash or a hang, but the agent does not outlive those.
        let is_running = self.pending.is_some();
        let job = &self.setup.job;
        for finding in self.findings.iter_mut().filter(|finding| finding.status == Status::Fail) {
            let is_policy = finding.cause.is_some_and(|cause| POLICIES.contains(&cause));
            let step =
                finding.seen.as_ref().and_then(|seen| seen["failed_step"].as_str()).unwrap_or(finding.id.as_str());
            let is_work = [CheckId::REHEARSE_WRITE, CheckId::REHEARSE_COMMIT].iter().any(|id| id.as_str() == step);
            if is_work && job.work.is_none() && (is_policy || is_running && finding.cause.is_none()) {
                finding.status = Status::Warn;
                finding.message += "\nThis fails once run.work says that the run needs it.";
            }
        }
    }

    fn can_try_commands(&self) -> bool {
        self.pending.is_some() && self.toolbox.shell("").is_some() && !self.shell_is_broken()
    }

    fn try_write(&mut self, has_shell: bool) {
        self.step(CheckId::REHEARSE_WRITE, self.setup.agent.as_str(), |job| {
            if !job.setup.job.may_need(Work::Edit) {
                return Finding::skip("run.work asks for no edit.");
            }
            job.write_long_file(has_shell)
        });
    }

    /// Makes `also` in the same turn, and returns that turn's results.
    fn try_commit(&mut self, also: Option<ModelCall>) -> String {
        let file = self.file();
        let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let skipped = if self.pending.is_none() {
            Some("The agent had already ended.")
        } else if !self.setup.job.may_need(Work::Commit) {
            Some("run.work asks for no commit.")
        } else if !self.can_try_commands() {
            Some("It cannot run a command.")
        // A failed write need not hide how a commit would go.
        } else if !fs::is_visible(&file) && fs::replace(&file, b"rehearsal\n", None).is_err() {
            Some("There is nothing to commit.")
        } else {
            None
        };
        if let Some(why) = skipped {
            self.record(CheckId::REHEARSE_COMMIT, [Finding::skip(why)]);
            return self.call(also).unwrap_or_default();
        }
        let command = format!("git add -f {name} && git commit -q -m 'chore: rehearse a commit'");
        let results = self.call_each(self.toolbox.shell(&command).into_iter().chain(also));
        let (env, dir) = (self.env, &self.setup.dir);
        let is_committed = || {
            let find = Command::new("git", env).args(["cat-file", "-e", &format!("HEAD:./{name}")]);
            find.dir(dir).run().is_ok_and(|found| found.ok())
        };
        let mut said = results.clone().map(|all| all.into_iter().next().unwrap_or_default());
        let mut is_done = is_committed();
        if !is_done && self.pending.is_some() && repository::make_way_for_commit(dir, env) {
            said = self.call(self.toolbox.shell(&command));
            is_done = is_committed();
        }
        let finding =
            if is_done { Finding::pass("It made a commit.") } else { failed("The work was not committed.", said) };
        self.record(CheckId::REHEARSE_COMMIT, [finding]);
        results.unwrap_or_default().join("\n")
    }

    fn write_long_file(&mut self, has_shell: bool) -> Finding {
        let file = self.file();
        let need = self.scenario.output_tokens;
        let sent = self.pending.as_ref().and_then(|pending| pending.request.output_cap);
        let content = long_text(cap::longest_call(need));
        let Some(call) = self.toolbox.write(&file, &content) else { return no_tool("writes a file") };
        let tokens = call.tokens();
        let result = self.call([call]);
        let is_written = || fs::read_text(&file).ok().flatten().is_some_and(|found| found.trim() == content.trim());
        let written = is_written();
        let failure = match cap::judge(sent, need) {
            Some(too_low) if written || too_low.status == Status::Fail => return too_low,
            _ if written => return Finding::pass(format!("It wrote a file in one call of {tokens} tokens.")),
            _ => failed(&format!("A file was not written in {}.", self.setup.dir.display()), result),
        };
        if self.shell_is_broken() && failure.cause.is_none() {
            return Finding::skip("It cannot run a command either.");
        } else if has_shell && failure.cause == Some(CheckId::AGENT_PERMISSIONS) {
            let _ = self.call(self.toolbox.write_by_shell(&file, &content));
            if is_written() {
                return Finding { status: Status::Warn, ..failure }.append("It can still write through its shell.");
            }
        }
        failure
    }

    fn file(&self) -> PathBuf {
        self.setup.dir.join(format!("{FILE_PREFIX}-{}.txt", std::process::id()))
    }
}

/// Returns text that stays within `tokens` once it is wrapped in any tool's call.
fn long_text(tokens: u64) -> String {
    const LINE: &str = "A long report, as a model would write it at the end of a task, in a single call of one tool.\n";
    // Each line gains an escape and a patch's sign.
    LINE.repeat((tokens.saturating_sub(200) as usize * BYTES_PER_TOKEN / (LINE.len() + 3)).max(1))
}
