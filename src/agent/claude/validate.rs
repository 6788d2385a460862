//! What claude-code refuses in its configuration, and what it ignores.

use std::{path::Path, time::Duration};

use super::{
    config::Claude,
    schema::{REFUSES, server_problems},
};
use crate::{
    agent::{Fails, Layer, Owner, Problem, Spelling, problem::is_comment, tree::entries},
    change::Fix,
    host::fs,
    text::{self, shell_word},
};

const TOP: Spelling = Spelling {
    known: "permissions apiKeyHelper enableAllProjectMcpServers enabledMcpjsonServers disabledMcpjsonServers sandbox",
    mistakes: &[
        ("allowedTools", "permissions.allow"),
        ("defaultMode", "permissions.defaultMode"),
        ("environment", "env"),
    ],
};
const PERMISSIONS: Spelling = Spelling { known: "allow ask deny defaultMode additionalDirectories", mistakes: &[] };

/// How long a corrupted copy of `.claude.json` is taken for a sign that it will happen again.
const RECENT: Duration = Duration::from_secs(7 * 24 * 3600);

impl Claude {
    pub(super) fn validate(&self) -> Vec<Problem> {
        let mut problems = self.dropped.clone();
        problems.extend(self.corruption());
        problems.extend(TOP.ignored("claude-code", &self.settings, &[]));
        problems.extend(PERMISSIONS.ignored("claude-code", &self.settings, &["permissions"]));
        for layer in &self.server_layers {
            let defined = entries(&layer.tree).filter(|(name, table)| !is_comment(name, table));
            problems.extend(defined.flat_map(|(name, _)| server_problems(layer, name)));
        }
        problems.extend(self.wanted_servers().filter_map(|server| self.unlisted(&server)));
        let in_settings = self.settings.get(&["mcpServers"]).map(|servers| servers.origin.to_string());
        problems.extend(in_settings.map(|place| Problem {
            stops: None,
            fails: Fails::Never,
            message: format!("claude-code does not look for servers in {place}."),
            fix: Fix::advice(format!("move them to mcpServers in {}", self.state.label)),
        }));
        problems
    }

    /// Workers that share `.claude.json` can corrupt it. claude-code keeps backups, and each corrupted version.
    fn corruption(&self) -> Option<Problem> {
        let copies = fs::list(&self.home.join("backups")).unwrap_or_default();
        let of_kind = |kind: &'static str| copies.iter().filter(move |copy| copy.to_string_lossy().contains(kind));
        let Some(problem) = Problem::unreadable(REFUSES, &self.state) else {
            let age = |copy: &Path| fs::metadata(copy).ok()??.modified().ok()?.elapsed().ok();
            let corrupted = of_kind(".json.corrupted.").filter(|copy| age(copy).is_none_or(|age| age < RECENT)).count();
            let message = format!(
                "{} was found corrupted {} this week, as happens when workers share it, and claude-code then stops.",
                self.state.label,
                text::count(corrupted, "time")
            );
            let advice = Fix::advice("give each worker a CLAUDE_CONFIG_DIR of its own");
            return (corrupted > 0).then(|| Problem::new(Fails::Never, message, advice));
        };
        let is_whole = |copy: &Path| Layer::file(self.launch, copy, self.state.format, Owner::User).error.is_none();
        let word = |path: &Path| shell_word(path);
        Some(match of_kind(".json.backup.").rfind(|copy| is_whole(copy)).zip(self.state.path.as_ref()) {
            Some((copy, path)) => {
                problem.fix(Fix::advice(format!("while no claude runs: cp {} {}", word(copy), word(path))))
            }
            None => problem,
        })
    }
}
