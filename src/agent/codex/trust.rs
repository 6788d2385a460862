//! Where codex runs at all, and where it reads a project's own configuration.

use std::path::PathBuf;

use super::config::{BYPASS, Codex};
use crate::{
    agent::{Fails, Layer, Owner, Problem, workspace},
    catalogue::CheckId,
    change::{Fix, Format},
    text::shell_word,
};

impl Codex {
    /// The entry that 0.142 would add as soon as it may write. It rewrites the file to do so, and loses its line ends.
    pub(super) fn own_trust(&self) -> Option<Fix> {
        (self.entry.level.is_none() && !self.install.is_at_least(0, 143)).then(|| self.grant_trust())
    }

    fn grant_trust(&self) -> Fix {
        let has_servers = |file: &PathBuf| {
            Layer::file(self.launch, file, Format::Toml, Owner::Project).tree.get("mcp_servers").is_some()
        };
        let starts_its_code = self.project_files.iter().any(has_servers);
        self.launch.trusting(self.settings.set(&self.entry.key(), "trusted"), starts_its_code)
    }

    pub(super) fn trust_problems(&self) -> Vec<Problem> {
        let bypassed = self.flags.has(BYPASS);
        let shown = self.launch.user.shorten(&self.dir);
        let mut problems = Vec::new();
        if workspace::repository_around(&self.dir).is_none() && !bypassed && !self.flags.has(&["--skip-git-repo-check"])
        {
            let message = format!("codex will not start in {shown}, since that is not in a git repository.");
            let dir = shell_word(&self.dir);
            let advice = format!("pass --skip-git-repo-check, or run `git init {dir}`");
            problems
                .push(Problem::new(Fails::UnlessFlagged, message, Fix::advice(advice)).stops(CheckId::REHEARSE_START));
        }
        if self.entry.will_be_trusted(self.install, &self.flags) {
            return problems;
        }

        let asks = self.settings.get(&["approval_policy"]).is_none() && self.install.is_at_least(0, 177) && !bypassed;
        match (self.settings.get(&self.entry.key()), self.project_files.first()) {
            (Some(marked), _) if asks => {
                let origin = marked.origin;
                let message =
                    format!("codex will refuse every command in {shown}, which is marked untrusted ({origin}).");
                problems.push(
                    Problem::new(Fails::UnlessFlagged, message, self.grant_trust()).stops(CheckId::REHEARSE_COMMIT),
                );
            }
            (None, Some(file)) => {
                let file = self.launch.user.shorten(file);
                let message = format!("codex will ignore {file}, since it does not trust this project.");
                let fails = if self.launch.workspace_named { Fails::UnlessFlagged } else { Fails::Never };
                problems.push(Problem::new(fails, message, self.grant_trust()));
            }
            _ => {}
        }
        problems
    }
}
