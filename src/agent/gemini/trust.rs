//! Which directories gemini-cli trusts. Headless, it will not run in any other.

use std::path::Path;

use super::config::{Gemini, trust_rule, trust_veto};
use crate::{
    agent::{Fails, Problem},
    catalogue::CheckId,
    change::Fix,
    host::fs,
};

pub const LEVELS: &[&str] = &["TRUST_FOLDER", "TRUST_PARENT", "DO_NOT_TRUST"];

impl Gemini {
    pub(super) fn trust_problem(&self) -> Option<Problem> {
        let launch = self.launch;
        let shown = launch.user.shorten(&launch.workspace);
        let own = self.distrusted.as_ref().filter(|layer| layer.exists());
        // The flag is read after the settings, and so comes too late for the project's.
        let (fails, message) = match (self.flags.has(&["--skip-trust"]), own) {
            _ if self.trusted => return None,
            (true, own) => (Fails::Never, format!("gemini-cli will ignore {}, in spite of --skip-trust.", own?.label)),
            (false, _) => (
                Fails::IfUsed,
                format!("Without --skip-trust, gemini-cli exits with status 55: it does not trust {shown}."),
            ),
        };
        let dir = fs::canonical(&launch.workspace).to_string_lossy().into_owned();
        let has_variables = |dir: &Path| [".env", ".gemini/.env"].iter().any(|file| fs::is_visible(&dir.join(file)));
        let fix = match (trust_veto(launch), trust_rule(&launch.workspace, &self.dirs)) {
            (Some(variable), _) => Fix::advice(format!("unset {variable}")),
            (_, Some((entry, _))) => Fix::advice(format!("change the entry for {entry} in {}", self.dirs.label)),
            _ => launch.trusting(self.dirs.set(&[&dir], LEVELS[0]), own.is_some() || has_variables(&launch.workspace)),
        };
        let problem = Problem::new(fails, message, fix);
        Some(if fails == Fails::Never { problem } else { problem.stops(CheckId::REHEARSE_START) })
    }
}
